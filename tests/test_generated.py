import runpy
from pathlib import Path


def test_stubs_and_the_op_reference_are_fresh():
    files = runpy.run_path(str(Path(__file__).parent.parent / "tools/generate.py"))[
        "generated_files"
    ]()
    stale = [path.name for path, text in files.items() if path.read_text() != text]
    assert not stale, "run python tools/generate.py"
