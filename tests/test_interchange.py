import jax.numpy as jnp
import numpy as np
import pytest

import jaxops as jo
from tests.ops.table import Refusal, run
from tests.samples import bf16, f32

ROWS = [
    Refusal(jo.as_tensor, [1], pin_memory=True, says="pin_memory must be False"),
    Refusal(jo.asarray, f32([1]), copy=False, says="copy must not be False"),
    Refusal(jo.asarray, jo.to_tensor([1]), dtype=f32, copy=False, says="copy must not be False"),
    Refusal(jo.from_numpy, [1], says="ndarray must be a NumPy array"),
    Refusal(jo.from_dlpack, [1], says="must have a __dlpack__ method"),
    Refusal(jo.from_dlpack, np.array([2**40]).__dlpack__(), says="does not fit int32"),
    Refusal(jo.to_dlpack, [1], says="x must be a Tensor"),
    Refusal(jo.is_tensor, x=1, obj=1, says="under two names"),
]
test_row = run(ROWS)

IMPORTS = [jo.as_tensor, jo.asarray, jo.from_numpy, lambda x: jo.from_dlpack(x.__dlpack__())]


@pytest.mark.parametrize("convert", IMPORTS)
def test_foreign_memory_is_copied(convert):
    source = np.arange(6, dtype=f32)[::2]
    tensor = convert(source)
    source += 1
    assert isinstance(tensor, jo.Tensor) and tensor.tolist() == [0, 2, 4]


@pytest.mark.parametrize("dtype", [f32, bf16, "bool", "complex64"])
def test_a_capsule_can_be_used_once(dtype):
    capsule = jo.to_dlpack(jo.to_tensor([1, 0], dtype))
    tensor = jo.from_dlpack(capsule)
    assert (tensor.dtype, tensor.tolist()) == (np.dtype(dtype), [1, 0])
    with pytest.raises(TypeError, match="still unused"):
        jo.from_dlpack(capsule)


def test_a_tensor_is_shared_only_where_that_is_promised():
    x = jo.to_tensor([1.0])
    shared = [jo.asarray(x, copy=False), jo.from_dlpack(x)]
    copied = [jo.asarray(x), jo.as_tensor(x), jo.from_dlpack(x, copy=True)]
    x.zero_()
    assert [y.item() for y in shared + copied] == [0, 0, 1, 1, 1]


def test_is_tensor_knows_what_ops_return():
    given = [jo.to_tensor(1), jnp.ones(1), np.ones(1), 1]
    assert [jo.is_tensor(obj=x) for x in given] == [True, True, False, False]
