"""Train a small transformer to predict the next byte of a text, in each of three precisions.

The text is a file of yours, or by default the language reference that ships with Python. Its last
tenth is held out. Parameters stay in float32; auto_cast lowers the products and the attention.
"""

import argparse
import functools
import time
from pathlib import Path

import jax
import numpy as np

import jaxops
import jaxops.nn.functional as F
from jaxops import amp, optimizer

DTYPES = ("float32", "bfloat16", "float16")
VOCABULARY, HEAD_SIZE = 256, 32


def load_text(path=None):
    if path is None:
        from pydoc_data.topics import topics

        data = "\n".join(dict.fromkeys(topics[name] for name in sorted(topics))).encode()
    else:
        data = Path(path).read_bytes()
    return np.frombuffer(data, np.uint8)


def initialise(width, layers, context):
    def matrix(rows, columns):
        return 0.02 * jaxops.randn([rows, columns])

    def block():
        return {
            "gains": (jaxops.ones([width]), jaxops.ones([width])),
            "attention": (matrix(width, 3 * width), matrix(width, width)),
            "mlp": (matrix(width, 4 * width), matrix(4 * width, width)),
        }

    jaxops.seed(0)
    return {
        "bytes": matrix(VOCABULARY, width),
        "positions": matrix(context, width),
        "blocks": [block() for _ in range(layers)],
        "gain": jaxops.ones([width]),
        "head": matrix(width, VOCABULARY),
    }


def transformer(params, tokens):
    x = F.embedding(tokens, params["bytes"]) + params["positions"]
    width = x.shape[-1]
    for block in params["blocks"]:
        into, out_of = block["attention"]
        heads = F.linear(F.layer_norm(x, width, block["gains"][0]), into)
        query, key, value = jaxops.unbind(heads.reshape(*tokens.shape, 3, -1, HEAD_SIZE), 2)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + F.linear(mixed.reshape(x.shape), out_of)
        into, out_of = block["mlp"]
        x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, width, block["gains"][1]), into)), out_of)
    return F.linear(F.layer_norm(x, width, params["gain"]), params["head"])


@functools.partial(jax.jit, static_argnames="dtype")
def loss_of(params, windows, dtype):
    with amp.auto_cast(enable=dtype != "float32", dtype=dtype):
        return F.cross_entropy(transformer(params, windows[:, :-1]), windows[:, 1:])


def start(width, layers, context, dtype):
    """The parameters, the optimizer's state and the scaler, which only float16 needs."""
    params = initialise(width, layers, context)
    return params, optimizer.init(optimizer.adamw, params), amp.GradScaler(dtype == "float16")


@functools.partial(jax.jit, static_argnames="dtype", donate_argnums=0)
def train_step(carry, windows, rate, dtype):
    params, state, scaler = carry
    grads = jax.grad(lambda params: scaler.scale(loss_of(params, windows, dtype)))(params)
    clip = optimizer.ClipGradByGlobalNorm(1.0)
    return scaler.step(optimizer.adamw, params, grads, state, learning_rate=rate, grad_clip=clip)


def sample_windows(text, count, context, rng):
    starts = rng.integers(0, len(text) - context, (count, 1))
    return text[starts + np.arange(context + 1)].astype(np.int32)


def train(text, dtype, steps=1000, width=128, layers=2, context=64, batch=16):
    """The held-out loss after training, in nats per byte."""
    if len(text) // 10 <= context:
        raise SystemExit(f"the text has {len(text)} bytes and needs {10 * (context + 1)}")
    seen, held_out = np.split(text, [len(text) - len(text) // 10])
    rng, carry = np.random.default_rng(0), start(width, layers, context, dtype)
    for step in range(steps):
        rate = 5e-3 * min((step + 1) / (0.1 * steps), (1 - step / steps) / 0.9)
        carry = train_step(carry, sample_windows(seen, batch, context, rng), rate, dtype)
    batches = (sample_windows(held_out, batch, context, rng) for _ in range(20))
    return float(np.mean([loss_of(carry[0], windows, dtype) for windows in batches]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="a file to learn from")
    parser.add_argument("--dtype", choices=DTYPES, help="by default, each in turn")
    parser.add_argument("--steps", type=int, default=1000, choices=range(1, 10**9), metavar="N")
    arguments = parser.parse_args()
    try:
        text = load_text(arguments.text)
    except OSError as error:
        parser.error(str(error))
    for dtype in [arguments.dtype] if arguments.dtype else DTYPES:
        began, loss = time.perf_counter(), train(text, dtype, arguments.steps)
        print(
            f"{dtype:9} held-out loss {loss:.3f}  {time.perf_counter() - began:.0f} s", flush=True
        )
