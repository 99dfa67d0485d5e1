"""What is timed. A workload takes a library and returns a call, whose result is compared."""

import functools
import math

import numpy as np

WORKLOADS = {}


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).normal(size=shape) * scale).astype(np.float32)


def ids(count, *shape):
    return np.random.default_rng(shape).integers(0, count, shape, np.int32)


def _forward(fn, make_inputs, lib):
    inputs, run = [lib.array(x) for x in make_inputs()], lib.compiled(functools.partial(fn, lib))
    return lambda: run(*inputs)


def _backward(fn, make_inputs, lib):
    floats = [lib.array(x, learnt=True) for x in make_inputs() if x.dtype.kind == "f"]
    integers = [lib.array(x) for x in make_inputs() if x.dtype.kind != "f"]
    weights = lib.array(normal(1, *fn(lib, *floats, *integers).shape)[0])  # unlike any input
    run = lib.with_gradients(
        lambda floats, weights, *rest: (fn(lib, *floats, *rest) * weights).sum()
    )
    # The loss is returned as well, so that no library can skip the forward pass.
    return lambda: run(floats, weights, *integers)[::-1]


def op(name, fn, make_inputs, grad=True):
    WORKLOADS[name] = functools.partial(_forward, fn, make_inputs)
    if grad:
        WORKLOADS[f"{name} + grad"] = functools.partial(_backward, fn, make_inputs)


def _image():
    return normal(16, 48, 36, 36)


def _rows():
    return normal(1536, 640)


def _conv(stride, pad, groups):
    return lambda lib, x, w: lib.conv2d(x, w, stride, pad, groups)


op("exp", lambda lib, x: lib.exp(x), lambda: [_rows()], grad=False)
op("rsqrt", lambda lib, x: lib.rsqrt(x), lambda: [abs(_rows()) + 0.1], grad=False)
op("add_n", lambda lib, *xs: lib.add_n(list(xs)), lambda: [_rows()] * 4, grad=False)
op("argmax", lambda lib, x: lib.argmax(x, 1), lambda: [_rows()], grad=False)
op("cumsum", lambda lib, x: lib.cumsum(x, 1), lambda: [_rows()], grad=False)
op("gelu", lambda lib, x: lib.gelu(x), lambda: [_rows()])
op("softmax", lambda lib, x: lib.softmax(x), lambda: [_rows()])
op("matmul", lambda lib, x, y: lib.matmul(x, y), lambda: [_rows(), normal(640, 384)])
op("layer_norm", lambda lib, *xs: lib.layer_norm(*xs), lambda: [_rows(), normal(640), normal(640)])
op("batch_norm", lambda lib, *xs: lib.batch_norm(*xs), lambda: [_image(), normal(48), normal(48)])
op("conv 3x3", _conv(1, 1, 1), lambda: [_image(), normal(48, 48, 3, 3)])
op("conv 1x1", _conv(1, 0, 1), lambda: [_image(), normal(96, 48, 1, 1)])
op("conv depthwise", _conv(1, 1, 48), lambda: [_image(), normal(48, 1, 3, 3)])
op("max_pool", lambda lib, x: lib.max_pool(x, 3, 2), lambda: [_image()])
op("avg_pool", lambda lib, x: lib.avg_pool(x, 2, 2), lambda: [_image()])
op("embedding", lambda lib, table, x: lib.embedding(x, table), lambda: [_rows(), ids(1536, 24, 96)])
op("cross_entropy", lambda lib, x, y: lib.cross_entropy(x, y), lambda: [_rows(), ids(640, 1536)])
op("attention", lambda lib, *qkv: lib.attention(*qkv), lambda: list(normal(3, 6, 192, 6, 48)))


def mobilenet(lib, take, images):
    def block(x, filters, size, stride, groups=1):
        weight = take(filters, x.shape[1] // groups, size, size)
        return lib.relu(
            lib.batch_norm(
                lib.conv2d(x, weight, stride, size // 2, groups), take(filters), take(filters)
            )
        )

    x = block(images, 32, 3, 1)
    for filters, stride in [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1)]:
        x = block(block(x, x.shape[1], 3, stride, groups=x.shape[1]), filters, 1, 1)
    return lib.linear(lib.mean(x, (2, 3)), take(256, 10), take(10))


def resnet(lib, take, images):
    def conv(x, filters, size, stride):
        weight = take(filters, x.shape[1], size, size)
        return lib.batch_norm(
            lib.conv2d(x, weight, stride, size // 2, 1), take(filters), take(filters)
        )

    x = lib.relu(conv(images, 16, 3, 1))
    for filters, stride in [(16, 1), (32, 2), (64, 2)]:
        shortcut = x if stride == 1 else conv(x, filters, 1, stride)
        x = lib.relu(conv(lib.relu(conv(x, filters, 3, stride)), filters, 3, 1) + shortcut)
    return lib.linear(lib.mean(x, (2, 3)), take(64, 10), take(10))


def transformer(lib, take, tokens, width=192, heads=4):
    def dense(x, size):
        return lib.linear(x, take(x.shape[-1], size), take(size))

    x = lib.embedding(tokens, take(500, width))
    for _ in range(2):
        h = lib.layer_norm(x, take(width), take(width))
        qkv = [lib.reshape(dense(h, width), (*tokens.shape, heads, -1)) for _ in range(3)]
        x = x + dense(lib.reshape(lib.attention(*qkv), x.shape), width)
        x = x + dense(
            lib.gelu(dense(lib.layer_norm(x, take(width), take(width)), 4 * width)), width
        )
    return lib.reshape(dense(x, 500), (-1, 500))


def _training_step(model, make_batch, lib):
    params, batch = [], [lib.array(x) for x in make_batch()]

    def create(*shape):
        values = normal(*shape, scale=min(math.prod(shape[1:]), shape[0]) ** -0.5 / 2)
        params.append(lib.array(values, learnt=True))
        return params[-1]

    def loss(params, inputs, labels):
        remaining = iter(params)
        return lib.cross_entropy(model(lib, lambda *shape: next(remaining), inputs), labels)

    model(lib, create, batch[0])
    step = lib.sgd_step(loss, 0.01)

    def run():
        params[:], value = step(params, *batch)
        return value

    run()  # the loss that is compared then depends on the gradients
    return run


STEPS = {
    "step: MobileNet": (mobilenet, lambda: [normal(16, 3, 32, 32), ids(10, 16)]),
    "step: ResNet": (resnet, lambda: [normal(32, 3, 32, 32), ids(10, 32)]),
    "step: transformer": (transformer, lambda: [ids(500, 12, 128), ids(500, 12 * 128)]),
}
WORKLOADS |= {name: functools.partial(_training_step, *parts) for name, parts in STEPS.items()}
