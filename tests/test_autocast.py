import dataclasses
import importlib
import json
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxops as jo
import jaxops.nn.functional as F
from jaxops import static
from jaxops.amp import auto_cast
from jaxops.core import autocast
from jaxops.core.registry import OPS
from jaxops.errors import JaxopsError
from tests.ops.table import Row
from tests.samples import bf16, f16, f32, f64

pytestmark = pytest.mark.usefixtures("quick_compiles")
X = np.random.default_rng(0).normal(size=(4, 4)).astype(f32)
OP_TABLES = sorted(Path(__file__).parent.glob("ops/**/test_*.py"))
LOWEST = dict(level="O2", use_promote=False)
CALLS = {
    "matmul": lambda x: jo.matmul(x, x),
    "conv": lambda x: F.conv1d(x[None], x[..., None], x[0]),
    "einsum": lambda x: jo.einsum("ij,jk", x, x),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[:, None]] * 3),
    "softmax": F.softmax,
    "norm": lambda x: F.layer_norm(x, 4),
    "loss": lambda x: F.mse_loss(x, x),
    "sum": jo.sum,
    "add": lambda x: jo.add(x, 1.0),
    "view": lambda x: jo.reshape(x, [-1]),
    "inverse": jo.linalg.inv,
    "update": lambda x: jo.optimizer.sgd(x, x).params,
}
PRODUCTS, STABLE = "matmul conv einsum attention", "softmax norm loss"


@pytest.mark.parametrize(
    ("options", "given", "changed"),
    [
        ({}, f32, PRODUCTS),
        ({}, f16, f"{STABLE} sum"),
        (dict(level="O2"), f16, STABLE),
        (LOWEST, f32, f"{PRODUCTS} sum add"),
        (dict(level="OD"), f16, f"{STABLE} sum add"),
        (dict(enable=False), f32, ""),
        (LOWEST, f64, ""),
        (
            dict(custom_white_list={"elementwise_add", "softmax"}, custom_black_list=["matmul_v2"]),
            f32,
            "conv einsum attention add softmax",
        ),
    ],
)
def test_which_ops_change_dtype(x64, options, given, changed):
    with auto_cast(**options):
        results = {name: jax.eval_shape(call, X.astype(given)) for name, call in CALLS.items()}
    found = {name: y.dtype for name, y in results.items() if y.dtype != given}
    assert found == dict.fromkeys(changed.split(), f32 if given == f16 else f16)


def test_arrays_tensors_and_programs_agree():
    rounded = X.astype(bf16).astype(f32)
    with auto_cast(dtype=jo.bfloat16):
        results = [jo.matmul(X, X), (jo.to_tensor(X) @ X).numpy()]
    with static.program_guard(program := static.Program()):
        x = static.data("x", [None, 4])
        with auto_cast(dtype="bfloat16"):
            low = x @ X
        full = x @ X
    *low, full = static.Executor().run(program, {"x": X}, [low, full])
    assert_allclose(full, X @ X, atol=1e-6)
    for result in [*results, *low]:
        assert_array_equal(result, (rounded @ rounded).astype(bf16), strict=True)


def test_compiled_code_belongs_to_one_policy():
    traces = []
    square = jax.jit(lambda x: traces.append(1) or jo.matmul(x, x))
    for _ in range(2):
        for dtype in (f32, f16, bf16):
            with auto_cast(dtype != f32, dtype=dtype):
                assert square(X).dtype == dtype
        with auto_cast(custom_black_list=["matmul"]):
            assert square(X).dtype == f32
    assert len(traces) == 4


def test_the_policy_is_the_threads_own_and_survives_an_error():
    seen = []
    with auto_cast():
        outer = autocast.current()
        with pytest.raises(JaxopsError), auto_cast(dtype="bfloat16"):
            jo.matmul(X, X[:1])
        assert autocast.current() == outer
        thread = threading.Thread(target=lambda: seen.append(jo.matmul(X, X).dtype))
        thread.start()
        thread.join()
    assert seen == [f32] and autocast.current() is None


def test_gradients_that_are_traced_after_the_block_are_those_of_the_cast_function():
    def loss(w, cast):
        def layer(x, _):
            return F.softmax(F.gelu(F.linear(x, cast(w))).astype(f32)).astype(f16), None

        return jax.lax.scan(jax.checkpoint(layer), X.astype(f16), length=2)[0][0, 0].astype(f32)

    automatic = jax.jit(auto_cast()(lambda w: loss(w, lambda w: w)))
    got, want = jax.grad(automatic)(X), jax.jit(jax.grad(lambda w: loss(w, jnp.float16)))(X)
    assert want.all()
    assert_array_equal(got, want, strict=True)


def test_a_policy_comes_back_from_json():
    with auto_cast(custom_white_list=["add"], custom_black_list=["linear", "mm"], **LOWEST):
        policy = autocast.current()
    assert autocast.Policy(**json.loads(json.dumps(dataclasses.asdict(policy)))) == policy


def test_every_name_in_the_default_lists_is_an_op_or_a_family():
    groups = ("_LOW", "_FLOAT32", "_FLOAT32_AT_O1", "_ORDINARY", "_NEVER")
    for name in set().union(*(getattr(autocast, group) for group in groups)):
        assert any(autocast._belongs(call.op, {name}) for call in OPS.values()), name


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (dict(custom_white_list=["matmull"]), "did you mean 'matmul'"),
        (dict(custom_white_list="matmul"), "must be a list"),
        (dict(custom_white_list=["reshape2"]), "keeps the dtype"),
        (dict(custom_white_list=["add"], custom_black_list=["elementwise_add"]), "in common"),
        (dict(level="O3"), "level must be"),
        (dict(dtype="float32"), "dtype must be"),
    ],
)
def test_refusals(options, says):
    with pytest.raises(JaxopsError, match=f"^auto_cast: .*{says}"), auto_cast(**options):
        pass


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:.* is complex128")
@pytest.mark.parametrize("path", OP_TABLES, ids=lambda path: path.stem)
def test_every_op_that_traces_in_float32_traces_under_a_policy(path):
    """Derivative rules are traced after their op's body, so the policy is in force again."""
    name = ".".join(path.relative_to(Path(__file__).parent.parent).with_suffix("").parts)
    for row in getattr(importlib.import_module(name), "ROWS", ()):
        if isinstance(row, Row) and traces(row, enable=False):
            assert traces(row, dtype="bfloat16", **LOWEST), row.op.__name__


def traces(row, **policy):
    leaves, structure = jax.tree.flatten((row.args, row.kwargs))
    floats = {i: x.astype(f32) for i, x in enumerate(leaves) if getattr(x, "dtype", 0) == f64}

    def call(floats):
        args, kwargs = structure.unflatten([floats.get(i, x) for i, x in enumerate(leaves)])
        return row.op(*args, **kwargs)

    def both_passes(floats):
        result, pullback = jax.vjp(call, floats)
        return pullback(result)

    try:
        with auto_cast(**policy):
            jax.eval_shape(both_passes, floats)
    except Exception:
        if policy.get("enable", True):
            raise
        return False
    return True
