"""An Executor skips what it checked on the last run. It must notice all that has changed since."""

import weakref

import numpy as np
import pytest

import jaxops as jo
from jaxops import static
from jaxops.errors import JaxopsError

ONES = np.ones((2, 3), np.float32)


@pytest.fixture
def step():
    """Adds the sum of ``x`` to a total, after a few runs that leave that at 0."""
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup):
        total = static.create_global_var([], 0.0, "float32", persistable=True, name="total")
        total.store(total + jo.sum(static.data("x", [None, 3])))
    executor = static.Executor()
    executor.run(startup, scope=scope)

    def run(**feed):
        return executor.run(main, feed, ["total"], scope=scope)[0].item()

    for _ in range(3):
        run(x=0 * ONES)
    run.scope = scope
    return run


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": ONES.astype(np.float64)}, "must have dtype"),
        ({"x": ONES.T}, "must have shape"),
        ({"y": ONES}, "feed names 'y'"),
        ({"x": ONES, "y": ONES}, "feed names 'y'"),
        ({}, "has no value"),
    ],
)
def test_a_bad_feed_after_good_ones(step, feed, message):
    with pytest.raises(JaxopsError, match=message):
        step(**feed)
    assert step(x=ONES) == 6


def test_feeds_and_state_that_change_between_runs(step):
    x = ONES.copy()
    assert [step(x=x), step(x=x[:1]), step(x=x.tolist()), step(x=x)] == [6, 9, 15, 21]
    x[:] = 2
    assert step(x=x) == 33
    step.scope.var("total").set(np.float32(100))
    assert [step(x=x), step(x=x, total=np.float32(1)), step(x=x)] == [112, 13, 25]


def test_a_feed_that_is_changed_in_place_between_inferences():
    main, executor, x = static.Program(), static.Executor(), ONES.copy()
    with static.program_guard(main):
        y = jo.sum(static.data("x", [2, 3]))
    for fill in range(4):
        x[:] = fill
        assert executor.run(main, {"x": x}, [y]) == [6 * fill]


def test_replaced_state_is_freed_by_the_next_run(step):
    old = weakref.ref(step.scope.value("total"))
    step(x=ONES), step(x=ONES)
    assert old() is None
