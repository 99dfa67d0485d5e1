"""The examples that load Paddle's models. tests/parity runs them on pretrained ones."""

import numpy as np
import pytest

import jaxops
from tests.importers.legacy_support import example, extract, op, write

pytest.importorskip("google.protobuf")


def test_fine_tuning_lowers_the_loss_and_saves_what_it_learnt(tmp_path, quick_compiles):
    pytest.importorskip("optax")
    fine_tune, prefix = example("fine_tune"), extract("classifier", tmp_path)
    options = ["--shape", "1", "8", "8", "--rate", "0.02"]
    losses = fine_tune["main"]([str(prefix), str(tmp_path / "tuned"), *options])
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 3
    before, after = jaxops.jit.load(prefix), jaxops.jit.load(tmp_path / "tuned")
    inputs, labels = fine_tune["made_up_data"](before, (1, 8, 8))
    assert (before(inputs).argmax(1) == labels).mean() < 0.7
    assert (after(inputs).argmax(1) == labels).mean() > 0.9


def test_reading_merges_repeats_and_drops_blanks(tmp_path, capsys):
    pil = pytest.importorskip("PIL.Image")
    # A model that takes each column's colour for its class: blue is the blank, then green and red.
    ops = [
        op("reduce_mean", {"X": "x"}, "columns", dim=[2]),
        op("transpose2", {"X": "columns"}, axis=[0, 2, 1]),
    ]
    x = np.zeros((1, 3, 48, 60), np.float32)
    write(tmp_path, ops, x=x, columns=x[:, :, 0], y=x[:, :, 0].swapaxes(1, 2))
    (tmp_path / "made.pdiparams").touch()
    (tmp_path / "keys.txt").write_text("n\no\n")
    stripes = 255 * np.eye(3, dtype=np.uint8)[[1, 0, 0, 2, 0, 1]]
    pil.fromarray(np.tile(stripes.repeat(10, 0), (48, 1, 1))).save(tmp_path / "line.png")
    arguments = [tmp_path, tmp_path / "keys.txt", "--image", tmp_path / "line.png"]
    example("read_text")["main"](list(map(str, arguments)))
    assert capsys.readouterr().out == "noon\n"
