"""Convolution and pooling over seeded geometries. Case ``i`` fixes the rank, layout and padding.

Set ``JAXOPS_PARITY_SCALE`` to run that many times more cases.
"""

import os

import numpy as np
import pytest

from tests.parity.oracle import agree
from tests.samples import draw, integers, lattice, positive

SCALE = int(os.environ.get("JAXOPS_PARITY_SCALE", "1"))


def cases(count):
    return pytest.mark.parametrize("case", range(count * SCALE))


def pick(low, high, *shape):
    return integers(low, high + 1, *shape).tolist()


class Geometry:
    def __init__(self, case, *, ranks=(1, 2, 3), last=True, symmetric=False):
        self.rank = rank = ranks[case % len(ranks)]
        self.last = last and bool(case // len(ranks) % 2)
        letters = ["L", "HW", "DHW"][rank - 1]
        self.layout = f"N{letters}C" if self.last else f"NC{letters}"
        self.plane = pick(5, 7, rank)
        self.size, self.stride = pick(2, 3, rank), pick(1, 2 if rank == 3 else 3, rank)
        pairs = pick(0, 1, rank, 2)
        forms = [1, pick(0, 1, rank)]
        if not symmetric:
            forms += ["same", np.ravel(pairs).tolist(), self.laid_out([0, 0], [0, 0], pairs)]
        self.padding = forms[case % 5 % len(forms)]

    def laid_out(self, batch, channels, spatial):
        return [batch, *spatial, channels] if self.last else [batch, channels, *spatial]

    def image(self, channels, fill=draw):
        return fill(*self.laid_out(2, channels, self.plane))

    def agree(self, name, *args, **kwargs):
        if self.last:
            kwargs["data_format"] = self.layout
        agree("nn.functional." + name.format(self.rank), *args, **kwargs)

    def ceil_mode(self):
        """At random, unless Paddle could add a window that starts beyond the input."""
        return bool(pick(0, 1)) and all(s < k for s, k in zip(self.stride, self.size, strict=True))


def convolution(case):
    g = Geometry(case)
    groups, width = [(1, 3), (2, 2), (3, 1), (1, 2)][case % 4]
    # With "same", Paddle drops the dilation.
    dilation = 1 if g.padding == "same" else pick(1, 2, g.rank)
    return g, width, dict(stride=g.stride, padding=g.padding, dilation=dilation, groups=groups)


@cases(6)
def test_conv(case):
    g, width, options = convolution(case)
    channels, filters = width * options["groups"], 2 * options["groups"]
    g.agree("conv{}d", g.image(channels), draw(filters, width, *g.size), draw(filters), **options)


@cases(6)
def test_conv_transpose(case):
    g, width, options = convolution(case)
    channels, filters = width * options["groups"], 2 * options["groups"]
    extra = [pick(0, s - 1) for s in g.stride]
    x, weight = g.image(channels), draw(channels, 2, *g.size)
    g.agree("conv{}d_transpose", x, weight, draw(filters), output_padding=extra, **options)


def test_conv_transpose_to_a_given_size():
    x, weight = draw(1, 2, 3, 3), draw(2, 2, 3, 2)
    agree("nn.functional.conv2d_transpose", x, weight, None, [2, 3], 1, output_size=[6, 8])


@cases(6)
def test_max_pool(case):
    has_mask = case % 5 < 2 and case % 6 < 3
    g = Geometry(case, last=case % 3 > 0)
    g.agree(
        "max_pool{}d", g.image(2, lattice), g.size, g.stride, g.padding, has_mask, g.ceil_mode()
    )


@cases(6)
def test_avg_pool(case):
    # Paddle counts the padding before an axis in place of that after it.
    exclusive = case % 2 == 0
    g = Geometry(case, last=case % 3 > 0, symmetric=not exclusive)
    options = dict(exclusive=exclusive, ceil_mode=g.ceil_mode())
    g.agree("avg_pool{}d", g.image(2), g.size, g.stride, g.padding, **options)


@cases(5)
def test_lp_pool(case):
    g, p = Geometry(case, ranks=(2, 1), symmetric=True), [2, 1, 2.5, np.inf, -3][case % 5]
    x = g.image(2, draw if p in (1, 2, np.inf) else positive)
    g.agree("lp_pool{}d", x, p, g.size, g.stride, g.padding, g.ceil_mode(), tolerance=1e-5)


@cases(6)
def test_adaptive_avg_pool(case):
    g = Geometry(case, last=case % 3 > 0)
    g.agree("adaptive_avg_pool{}d", g.image(2), pick(1, 8, g.rank))


@cases(3)
def test_adaptive_max_pool(case):
    g = Geometry(case, last=False)
    g.agree("adaptive_max_pool{}d", g.image(2, lattice), pick(1, 8, g.rank), True)


@cases(4)
def test_fractional_max_pool(case):
    g = Geometry(case, ranks=(2, 3), last=False)
    size, u = g.size if case % 4 > 1 else None, pick(1, 9) / 10
    counts = [pick(1, n - 2 if size else n) for n in g.plane]
    g.agree("fractional_max_pool{}d", g.image(2, lattice), counts, size, u, True)


@cases(3)
def test_max_unpool(case):
    g = Geometry(case, last=False, symmetric=True)
    x = g.image(2)
    indices = np.argsort(draw(2, 2, x[0, 0].size)).reshape(x.shape)
    g.agree("max_unpool{}d", x, indices, 3, [s + 1 for s in g.stride], g.padding)


@cases(3)
def test_unfold_and_fold(case):
    g = Geometry(case, ranks=(2,), last=False, symmetric=True)
    dilation, pads = pick(1, 2, 2), pick(0, 2, 2)
    g.agree("unfold", g.image(2), g.size, g.stride, pick(0, 2, 4), dilation)
    extent = (np.array(g.size) - 1) * dilation + 1
    counts = (g.plane + 2 * np.array(pads) - extent) // g.stride + 1
    columns = draw(2, 2 * np.prod(g.size), counts.prod())
    g.agree("fold", columns, g.plane, g.size, g.stride, pads, dilation)
