import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxops as jo
from jaxops.testing import GradientError, InconclusiveError, check_grad
from tests.samples import draw, f32, lattice, positive
from tests.testing.awkward import AWKWARD
from tests.testing.planted import BUGS, host, rule, sloped


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught_and_its_repair_passes(name):
    build, args = BUGS[name]
    with pytest.raises(GradientError):
        check_grad(build(True), *args)
    check_grad(build(False), *args)


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_gradient_passes(name):
    check_grad(*AWKWARD[name])


def failure(fn, *args, **options):
    with pytest.raises(GradientError) as caught:
        check_grad(fn, *args, **options)
    return caught.value


def sine_with(change):
    return rule(jnp.sin, lambda g, x: (change(g * jnp.cos(x), x),))


def test_a_failure_says_where_what_and_how_to_reproduce():
    sine = sine_with(lambda dx, x: dx.at[250, 123].multiply(1.01))
    error = failure(lambda n, params: sine(params["w"]) * n, 1, {"w": np.ones((400, 250))}, seed=3)
    assert (error.input, error.index) == ("params['w']", (250, 123))
    assert re.search(r"analytic 0\.54570532\d+, numeric 0\.54030230\d+ ± \d\.\de-1\d", str(error))
    assert "reproduce: check_grad(fn, *args, modes=['rev'], order=1, seed=3)" in str(error)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda dx, x: 0.5 * dx, "a constant factor of 0.5"),
        (lambda dx, x: -dx, "wrong sign"),
        (lambda dx, x: 0 * dx, "the gradient is zero"),
        (lambda dx, x: dx.T, "transposed"),
        (lambda dx, x: dx.at[37:].set(0), "only the last 3 row(s), from index 37"),
        (lambda dx, x: dx.at[2, 2].set(np.nan), "NaN in 1 of 1600 elements"),
        (lambda dx, x: dx * (x < 0), "only where x is above about"),
    ],
)
def test_patterns_are_named(change, pattern):
    assert pattern in failure(lambda x: sine_with(change)(x), draw(40, 40, low=-1, high=1)).pattern


def test_the_picture_shows_where_the_error_lies(tmp_path):
    error = failure(sine_with(lambda dx, x: dx.at[4:].set(0)), draw(6, 5, low=-1, high=1))
    shown = error.plot(tmp_path / "error.png").axes[0].images[0].get_array()
    assert shown[:4].max() < 1e-8 and shown[4:].min() > 0.1
    assert (tmp_path / "error.png").read_bytes().startswith(b"\x89PNG")


def test_a_pass_reports_its_resolution():
    report = check_grad(lambda x: jnp.tanh(x) + jnp.abs(x), np.array([0.0, 0.3, -1.2], f32))
    assert 0 < report.resolution < 1e-10 and report.tolerance < 1e-5
    assert (report.elements, report.kinks, report.unjudged) == (3, 1, 0)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: 1e18 + jnp.sin(x),
        lambda x: 1 + 1e-20 * jnp.sin(x),
        lambda x: (jnp.cos(x), 1e18 + jnp.sin(x)),
        lambda x: x * jo.rand([20]),
        lambda x: lax.stop_gradient(jnp.sin(1e18 * x)),
        lambda x: jnp.log(-x),
    ],
)
def test_what_cannot_be_judged_fails_as_inconclusive(fn):
    with pytest.raises(InconclusiveError, match="inconclusive"):
        check_grad(fn, positive(20))


@pytest.mark.parametrize(
    "name",
    [
        "factor_1e8_in_float64",
        "factor_1e5_in_float32",
        "one_wrong_kink",
        "overflow_to_nan",
        "pinned_scan_carry",
        "special_case_at_zero",
    ],
)
def test_forward_mode(name):
    build, args = BUGS[name]
    failure(build(True), *args, modes=["fwd"])
    check_grad(build(False), *args, modes=["fwd"])


def test_forward_mode_alone_handles_a_while_loop():
    def fn(x):
        return lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, jnp.sin(s[1])), (0, x))[1]

    assert check_grad(fn, draw(4), modes=["fwd"]).resolution < 1e-9


@pytest.mark.parametrize("mode", ["rev", "fwd"])
def test_second_order_catches_a_rule_that_is_right_only_once(mode):
    frozen, x = sloped(jnp.sin, lambda x: lax.stop_gradient(jnp.cos(x))), draw(5, dtype=f32)
    check_grad(frozen, x, modes=[mode])
    assert "order=2" in str(failure(frozen, x, modes=[mode], order=2))
    check_grad(lambda x: jax.nn.relu(x) ** 3 + jnp.abs(x), lattice(9), modes=[mode], order=2)


def test_tensors():
    check_grad(lambda x, ids: x[ids].exp_(), jo.to_tensor(draw(4, dtype=f32)), jo.to_tensor([1, 1]))
    failure(lambda x: x * x.detach(), jo.to_tensor([1.0]))


def test_argnums_and_rtol():
    def fn(x, y):
        return sine_with(lambda dx, x: 1.001 * dx)(x) * y

    args = draw(4), draw(4)
    assert failure(fn, *args).input == "x"
    check_grad(fn, *args, argnums=1)
    check_grad(fn, *args, rtol=0.002)


def test_max_step_bounds_how_far_the_function_is_probed():
    seen = []

    def fn(x):
        seen.append(float(lax.stop_gradient(x)))
        return x * x

    check_grad(fn, np.array(1.0), max_step=1e-4)
    assert np.abs(np.subtract(seen, 1)).max() <= 2e-4


@pytest.mark.parametrize("enabled", [False, True])
def test_settings_are_left_as_they_were(enabled):
    with jax.enable_x64(enabled), jax.debug_nans(True):
        before = dict(jax.config.values), jax.enable_x64.get_global()
        check_grad(sloped(lambda x: host(np.sin, x), jnp.cos), draw(3, dtype=f32))
        check_grad(jnp.log, positive(3) / 100)
        failure(sine_with(lambda dx, x: -dx), draw(3))
        assert before == (dict(jax.config.values), jax.enable_x64.get_global())


@pytest.mark.parametrize(
    ("fn", "arg", "options", "says"),
    [
        (jnp.sin, 1, {}, "no floating-point argument"),
        (jnp.argmax, np.ones(2), {}, "returns no floating-point array"),
        (jnp.sin, 1.0, {"modes": ["back"]}, "modes must be one of"),
        (jnp.sin, 1.0, {"order": 3}, "order must be one of"),
        (jnp.sin, 1.0, {"argnums": 1}, "argnums must be below 1"),
        (lambda x: x.reshape(7), np.ones(2), {}, "cannot reshape"),
    ],
)
def test_misuse_is_not_reported_as_a_wrong_gradient(fn, arg, options, says):
    with pytest.raises((ValueError, TypeError), match=says):
        check_grad(fn, arg, **options)
