import numpy as np

import jaxops as jo
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw

ROWS = [
    Row(jo.shape, draw(2, 3), ref=lambda x: np.array(x.shape)),
    Row(jo.numel, draw(2, 3), ref=np.size),
    Row(jo.rank, draw(2, 3), ref=np.ndim),
    Row(jo.is_empty, draw(2, 0), ref=lambda x: np.array(True)),
    Refusal(jo.is_complex, 1j, says="x must be an array"),
    Refusal(jo.tolist, [1], says="x must be an array"),
    Refusal(jo.broadcast_shape, [2], [3], says="must broadcast together"),
    Refusal(jo.broadcast_shapes, [1.5], says="must hold integers"),
]
test_row = run(ROWS)


def test_each_dtype_is_of_one_kind():
    tensors = [jo.to_tensor([1], dtype) for dtype in ("bool", "uint8", bf16, "complex64")]
    answers = [[x.is_integer(), jo.is_floating_point(input=x), x.is_complex()] for x in tensors]
    assert answers == np.eye(4, 3, -1, bool).tolist()


def test_shapes_broadcast_with_unknown_and_empty_sizes():
    assert jo.broadcast_shapes([-1, -1, 1, 1], (3, 0, 1), []) == [-1, 3, 0, 1]
    assert jo.broadcast_shapes() == []


def test_shape_in_a_program_is_that_of_the_feed():
    with jo.static.program_guard(program := jo.static.Program()):
        shape = jo.shape(jo.static.data("x", [None, 2], "float32"))
    (got,) = jo.static.Executor().run(program, {"x": np.ones((5, 2), "float32")}, [shape])
    assert got.tolist() == [5, 2]
