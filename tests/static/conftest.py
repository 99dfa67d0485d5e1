import pytest

from jaxops import static


@pytest.fixture
def program():
    main = static.Program()
    with static.program_guard(main, static.Program()), static.scope_guard(static.Scope()):
        yield main
