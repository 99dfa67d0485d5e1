"""The training steps that are timed: one SGD update of a small model, whose loss is compared."""

import functools
import math

from workloads import ids, normal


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


def mlp(lib, take, x):
    for size in (64, 64):
        x = lib.relu(lib.linear(x, take(x.shape[-1], size), take(size)))
    return lib.linear(x, take(64, 10), take(10))


_MODELS = {
    "step: tiny MLP": (mlp, lambda: [normal(32, 20), ids(10, 32)]),
    "step: MobileNet": (mobilenet, lambda: [normal(16, 3, 32, 32), ids(10, 16)]),
    "step: ResNet": (resnet, lambda: [normal(32, 3, 32, 32), ids(10, 32)]),
    "step: transformer": (transformer, lambda: [ids(500, 12, 128), ids(500, 12 * 128)]),
}
STEPS = {name: functools.partial(_training_step, *parts) for name, parts in _MODELS.items()}
