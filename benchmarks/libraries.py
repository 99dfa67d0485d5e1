"""The libraries under test, behind one set of function names, so each workload is written once.

Only the library that a process times is imported there.
"""

import functools
from types import SimpleNamespace

import numpy as np


def _on_jax(**functions):
    import jax

    def with_gradients(loss):
        return jax.value_and_grad(loss)

    def sgd_step(loss, rate):
        @functools.partial(jax.jit, donate_argnums=0)
        def step(params, *batch):
            value, grads = jax.value_and_grad(loss)(params, *batch)
            return [p - rate * g for p, g in zip(params, grads, strict=True)], value

        return step

    return SimpleNamespace(
        array=lambda x, learnt=False: jax.numpy.array(x),
        numpy=np.asarray,
        wait=jax.block_until_ready,
        compiled=jax.jit,
        with_gradients=lambda loss: jax.jit(with_gradients(loss)),
        sgd_step=sgd_step,
        reshape=lambda x, shape: x.reshape(shape),
        mean=lambda x, axes: x.mean(axes),
        **functions,
    )


def _paddle_names(library):
    """jaxops and Paddle share these."""
    f = library.nn.functional
    return dict(
        exp=library.exp,
        rsqrt=library.rsqrt,
        add_n=library.add_n,
        matmul=library.matmul,
        argmax=library.argmax,
        cumsum=library.cumsum,
        relu=f.relu,
        gelu=f.gelu,
        softmax=f.softmax,
        linear=f.linear,
        embedding=f.embedding,
        cross_entropy=f.cross_entropy,
        attention=f.scaled_dot_product_attention,
        conv2d=lambda x, w, stride, pad, groups: f.conv2d(x, w, None, stride, pad, 1, groups),
        max_pool=f.max_pool2d,
        avg_pool=f.avg_pool2d,
        layer_norm=lambda x, w, b: f.layer_norm(x, x.shape[-1], w, b),
    )


def load_jaxops():
    import jaxops

    def batch_norm(x, w, b):
        return jaxops.nn.functional.batch_norm(x, None, None, w, b, training=True)

    library = _on_jax(batch_norm=batch_norm, **_paddle_names(jaxops))
    library.compiled = lambda fn: fn  # a single op is called as users call it
    return library


def load_jax():
    """What a JAX user would write."""
    import jax
    import jax.numpy as jnp
    from jax import lax

    def standardise(x, axes):
        return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)

    def pool(x, size, stride, identity, combine):
        shape, steps = (1, 1, size, size), (1, 1, stride, stride)
        return lax.reduce_window(x, identity, combine, shape, steps, "VALID")

    def conv2d(x, w, stride, pad, groups):
        return lax.conv_general_dilated(
            x, w, (stride,) * 2, [(pad, pad)] * 2, feature_group_count=groups
        )

    return _on_jax(
        exp=jnp.exp,
        rsqrt=lax.rsqrt,
        add_n=sum,
        matmul=jnp.matmul,
        argmax=jnp.argmax,
        cumsum=jnp.cumsum,
        relu=jax.nn.relu,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        softmax=jax.nn.softmax,
        linear=lambda x, w, b: x @ w + b,
        embedding=lambda ids, table: table[ids],
        cross_entropy=lambda x, y: (
            -jnp.take_along_axis(jax.nn.log_softmax(x), y[:, None], 1).mean()
        ),
        attention=jax.nn.dot_product_attention,
        conv2d=conv2d,
        max_pool=lambda x, size, stride: pool(x, size, stride, -np.inf, lax.max),
        avg_pool=lambda x, size, stride: pool(x, size, stride, 0.0, lax.add) / size**2,
        layer_norm=lambda x, w, b: standardise(x, -1) * w + b,
        batch_norm=lambda x, w, b: standardise(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None],
    )


def _on_tape(grad, no_grad, compile_loss=lambda loss: loss, **functions):
    def with_gradients(loss):
        loss = compile_loss(loss)

        def run(params, *batch):
            value = loss(params, *batch)
            return value, grad([value], params)

        return run

    def sgd_step(loss, rate):
        differentiate = with_gradients(loss)

        def step(params, *batch):
            value, grads = differentiate(params, *batch)
            with no_grad():
                for p, g in zip(params, grads, strict=True):
                    p.subtract_(g * rate)
            return params, value

        return step

    return SimpleNamespace(
        numpy=lambda x: x.detach().numpy().copy(),
        wait=lambda result: result,
        compiled=lambda fn: fn,
        with_gradients=with_gradients,
        sgd_step=sgd_step,
        reshape=lambda x, shape: x.reshape(shape),
        mean=lambda x, axes: x.mean(axes),
        **functions,
    )


def load_paddle():
    import paddle

    @functools.cache
    def statistics(channels):
        return paddle.zeros([channels]), paddle.ones([channels])

    def batch_norm(x, w, b):
        return paddle.nn.functional.batch_norm(x, *statistics(len(w)), w, b, training=True)

    return _on_tape(
        paddle.grad,
        paddle.no_grad,
        array=lambda x, learnt=False: paddle.to_tensor(x, stop_gradient=not learnt),
        batch_norm=batch_norm,
        **_paddle_names(paddle),
    )


def load_torch(compiled=False):
    import torch
    from torch.nn import functional as f

    def attention(*qkv):
        return f.scaled_dot_product_attention(*(x.transpose(1, 2) for x in qkv)).transpose(1, 2)

    def array(x, learnt=False):
        return torch.tensor(
            x, dtype=torch.long if x.dtype.kind == "i" else None, requires_grad=learnt
        )

    return _on_tape(
        torch.autograd.grad,
        torch.no_grad,
        torch.compile if compiled else lambda loss: loss,
        array=array,
        exp=torch.exp,
        rsqrt=torch.rsqrt,
        add_n=lambda xs: functools.reduce(torch.add, xs),
        matmul=torch.matmul,
        argmax=torch.argmax,
        cumsum=torch.cumsum,
        relu=f.relu,
        gelu=f.gelu,
        softmax=lambda x: f.softmax(x, -1),
        linear=lambda x, w, b: f.linear(x, w.T, b),
        embedding=f.embedding,
        cross_entropy=f.cross_entropy,
        attention=attention,
        conv2d=lambda x, w, stride, pad, groups: f.conv2d(x, w, None, stride, pad, 1, groups),
        max_pool=f.max_pool2d,
        avg_pool=f.avg_pool2d,
        layer_norm=lambda x, w, b: f.layer_norm(x, w.shape, w, b),
        batch_norm=lambda x, w, b: f.batch_norm(x, None, None, w, b, True),
    )


LIBRARIES = {
    "jaxops": load_jaxops,
    "jax": load_jax,
    "paddle": load_paddle,
    "torch": load_torch,
    "torch.compile": functools.partial(load_torch, compiled=True),
}
