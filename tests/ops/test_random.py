from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxops as jo
from jaxops.core.registry import OPS
from jaxops.ops.bits import _normal_quantile
from tests.ops.table import Refusal, Row, run
from tests.samples import bf16, draw, f16, f32, f64, integers, positive

key = jax.random.key(7)


def uniforms(shape):
    return np.array(jax.random.uniform(key, shape, f32), f64)


def normals(shape):
    return special.ndtri(uniforms(shape) + 2.0**-24)


def open_uniforms(shape):
    return uniforms(shape) + 2.0**-24


def words(shape):
    return np.array(jax.random.bits(key, shape, np.uint32), np.int64)


def first_arrivals(rates, count):
    waits = -np.log(jax.random.uniform(key, rates.shape, f64)) / rates
    return np.argsort(waits)[:, :count]


def fill(name, *parameters, ref):
    """A row for the pure op behind an in-place fill."""
    row = Row(OPS[name], draw(3, 4), *parameters, key=key, ref=lambda _, *rest: ref(*rest))
    return row.using(dtypes=[f32])


def certain(op, *args, ref):
    """A row whose parameters leave one outcome. ``test_law`` covers the others."""
    return Row(op, *args, key=key, ref=ref).using(dtypes=[f64])


x32 = draw(3, 4, dtype=f32)
u, z = open_uniforms((3, 4)), normals((3, 4))
last_uniforms = np.array(jax.random.uniform(jax.random.split(key)[1], (3, 4), f32))

ROWS = [
    Row(jo.rand, [3, 4], key=key, ref=uniforms),
    Row(jo.randn, [3, 4], key=key, ref=normals),
    Row(
        jo.uniform,
        [3, 4],
        min=np.array(-2.0),
        max=np.array(3.0),
        key=key,
        ref=lambda s: 5 * uniforms(s) - 2,
    ),
    Row(jo.gaussian, [3, 4], draw(), positive(), key=key, ref=lambda s, m, d: m + d * normals(s)),
    Row(
        jo.normal, draw(3, 1), positive(4), key=key, ref=lambda m, d: m + d * normals((3, 4))
    ).using(dtypes=[f32, f16, bf16]),
    Row(jo.rand_like, x32, key=key, ref=lambda _: u).using(dtypes=[f32, f16]),
    Row(jo.randn_like, x32, key=key, ref=lambda _: z).using(dtypes=[f32, f16]),
    Row(jo.log_normal, x32, positive(), key=key, ref=lambda m, d: np.exp(m + d * z)).using(
        dtypes=[f32, bf16]
    ),
    Row(jo.randint, -3, 5, [9], key=key, ref=lambda *_: words([9]) % 8 - 3),
    Row(jo.randint_like, integers(0, 2, 9), 4, key=key, ref=lambda *_: words([9]) % 4),
    Row(jo.randperm, 9, key=key, ref=lambda n: words([n]).argsort()),
    Row(jo.bernoulli, positive(3, 4) / 2, key=key, ref=lambda p: 1.0 * (u < p)).using(dtypes=[f32]),
    Row(jo.multinomial, positive(3, 4), 2, key=key, ref=first_arrivals).using(dtypes=[f64]),
    Row(
        jo.poisson, positive(3, 4), key=key, ref=lambda x: stats.poisson.ppf(last_uniforms, x)
    ).using(dtypes=[f32]),
    certain(jo.binomial, integers(0, 99, 2), np.array([0, 1]), ref=np.multiply),
    certain(jo.standard_gamma, np.array([0, 1e20]), ref=lambda x: x),
    fill("normal_", draw(), positive(), ref=lambda mean, std: mean + std * z),
    fill("log_normal_", draw(), positive(), ref=lambda mean, std: np.exp(mean + std * z)),
    fill("uniform_", np.array(-1.5), positive(), ref=lambda low, high: low + (high - low) * u),
    fill("exponential_", positive(), ref=lambda rate: stats.expon.isf(u) / rate),
    fill("cauchy_", draw(), positive(), ref=lambda loc, scale: stats.cauchy.ppf(u, loc, scale)),
    fill("geometric_", 0.3, ref=lambda p: stats.geom.isf(u, p)),
    fill("bernoulli_", 0.3, ref=lambda p: 1.0 * (u < p)),
    fill("random_", 2, 6, ref=lambda *_: words([3, 4]) % 4 + 2.0),
    Refusal(jo.randint, 3, 3, says="high must be at least 4"),
    Refusal(jo.randint, 0, 2**40, says="does not fit int32"),
    Refusal(jo.randperm, 300, "uint8", says="does not fit uint8"),
    Refusal(jo.bernoulli, np.array([1.5], f32), says=r"x must be in \[0, 1\]"),
    Refusal(jo.multinomial, np.array([1, 0], f32), 2, says="2 or more positive weights"),
    Refusal(jo.multinomial, np.array([1, -1], f32), says="x must be finite and not negative"),
    Refusal(jo.poisson, np.array([np.nan], f32), says="x must be finite"),
    Refusal(jo.binomial, -1, 0.5, says="count must be finite and not negative"),
    Refusal(jo.geometric_, jo.to_tensor(x32), 0.0, says="probs must be in"),
    Refusal(jo.exponential_, jo.to_tensor(x32), -1.0, says="lam must be positive"),
    Refusal(jo.normal_, jo.to_tensor([1]), says="x must have a floating-point dtype"),
    Refusal(jo.normal_, x32, says="x must be a Tensor to be changed in place"),
    Refusal(jo.randn, [2], "int32", says="dtype must have a floating-point dtype"),
    Refusal(jo.normal, 0.0, -1.0, [2], says="std must not be negative"),
    Refusal(jo.uniform, [2], min=1.0, max=0.0, says="min must not exceed max"),
    Refusal(jo.rand, [2], key=5, says="key must be one key"),
]
test_row = run(ROWS)


@pytest.mark.parametrize("dtype", [f16, bf16, f32, f64])
def test_distributions(x64, dtype):
    normal, uniform = (np.array(op([50_000], dtype, key=key), f64) for op in (jo.randn, jo.rand))
    assert stats.kstest(normal, "norm").statistic < 0.01 and np.abs(normal).max() > 3.8
    assert stats.kstest(uniform, "uniform").statistic < 0.01
    assert uniform.min() >= 0 and uniform.max() < 1


def test_the_global_generator_advances_and_restarts():
    jo.seed(5)
    first, second = jo.randn([4]), jo.randn([4])
    jo.seed(5)
    assert (jo.randn([4]) == first).all() and (first != second).all()


def test_a_nonzero_seed_repeats_and_keeps_all_64_bits():
    assert (jo.gaussian([4], seed=9) == jo.gaussian([4], seed=9)).all()
    assert (jo.gaussian([4], seed=1) != jo.gaussian([4], seed=2**32 + 1)).all()
    assert (jo.gaussian([4], seed=0) != jo.gaussian([4], seed=0)).all()


def test_the_global_generator_refuses_to_freeze_under_jit():
    with pytest.raises(RuntimeError, match="pass key="):
        jax.jit(lambda: jo.randn([2]))()


def test_threads_draw_apart():
    jo.seed(1)
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(jo.rand, [4]).result() != jo.rand([4])).all()


COUNT = 40_000


def assert_follows(draws, law):
    """A chi-squared test, on up to 30 bins of about equal chance."""
    edges = np.unique(law.ppf(np.linspace(0.001, 0.999, 30)))
    chances = np.diff([0, *law.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, np.array(draws, f64)), minlength=len(chances))
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], chances[chances > 0] * len(draws)).pvalue > 1e-4


@pytest.mark.parametrize(
    ("op", "law", "cases"),
    [
        (jo.standard_gamma, stats.gamma, [[0.2], [1], [7], [1e7]]),
        (jo.poisson, stats.poisson, [[0.1], [9.9], [10], [300.5], [1e7]]),
        (jo.binomial, stats.binom, [[9, 0.4], [20, 0.5], [999, 0.9], [1e9, 3e-9], [1e9, 1e-7]]),
    ],
)
def test_law(op, law, cases):
    for case in cases:
        assert_follows(op(*(np.full(COUNT, value, f32) for value in case), key=key), law(*case))


@pytest.mark.parametrize("bounds", [(-2, 5), (-(2**31), 2**30), (-(2**63), 2**62)])
def test_integers_are_even_over_any_range(x64, bounds):
    low, high = bounds
    law = stats.randint(low, high) if high < 9 else stats.uniform(float(low), float(high - low))
    assert_follows(jo.randint(low, high, [COUNT], key=key), law)


def test_choices_follow_their_weights():
    weights = np.array([0, 1, 0, 3, 4, 0], f32)
    draws = jo.multinomial(weights * 8e37, COUNT, True, key=key)
    assert_follows(draws, stats.rv_discrete(values=(range(6), weights / 8)))
    assert set(draws.tolist()) == {1, 3, 4}


def test_a_long_permutation_is_whole_and_shows_no_pattern():
    order = np.array(jo.randperm(2**16, key=key))
    np.testing.assert_array_equal(np.sort(order), np.arange(2**16))
    for other in (np.arange(2**16), np.roll(order, 1), np.roll(order, 256)):
        for shift in (0, 12):
            cells = (order >> shift) % 16 * 16 + (other >> shift) % 16
            assert stats.chisquare(np.bincount(cells)).pvalue > 1e-4


def test_complex_draws_share_their_variance():
    draws = np.array(jo.normal(1 + 2j, 2.0, [COUNT], key=key))
    assert_follows(draws.real, stats.norm(1, 2**0.5))
    assert_follows(draws.imag, stats.norm(2, 2**0.5))


def test_a_fill_changes_its_tensor():
    x = jo.to_tensor(np.full((2, 3), np.nan, f32))
    x[0].geometric_(0.5)
    assert (x.numpy()[0] % 1 == 0).all() and np.isnan(x.numpy()[1]).all()


def test_traced_bad_parameters_give_nan():
    assert np.isnan(jax.jit(jo.bernoulli)(np.array([0.5, 2], f32), key=key)).tolist() == [
        False,
        True,
    ]


def test_negative_parameters_follow_paddle():
    signs = np.array([-1, 1], f32)
    assert (jo.normal(0.0, signs, key=key) == signs * jo.randn([2], key=key)).all()
    assert not jo.poisson(np.full(COUNT, -1, f32)).any()


def test_normal_quantiles_hold_in_both_tails():
    steps = np.r_[0:999, 999 : 2**23 : 997, 2**23 - 999 : 2**23]
    centred = (2 * steps + 1) / 2**23 - 1
    found = jax.jit(_normal_quantile)(centred.astype(f32))
    np.testing.assert_allclose(found, np.sqrt(2) * special.erfinv(centred), 1e-6)
