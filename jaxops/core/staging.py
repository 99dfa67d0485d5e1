"""What is being recorded right now: a jaxpr by JAX, or a Program by us."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxops.errors import UnknownValueError


class Recorder(Protocol):
    """A Program, as the dispatcher sees it."""

    is_capturing: bool
    """Whether a function is being captured, so that ops on Tensors are recorded too."""

    def record(self, kernel: Any, operands: list[Any]) -> Any: ...


recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


@contextlib.contextmanager
def recording(program: Recorder | None) -> Iterator[None]:
    """Record ops in ``program`` inside the block, or with ``None`` run them."""
    token = recorder.set(program)
    try:
        yield
    finally:
        recorder.reset(token)


_probe = jax.jit(lambda: False)
with jax.core.eval_context():
    _NO_TRANSFORM = get_opaque_trace_state()


def is_staging() -> bool:
    """Whether calls are being staged (``jit``, ``scan``, ``checkpoint``) rather than run."""
    return isinstance(_probe(), jax.core.Tracer)


def concrete(value: Any) -> np.ndarray | None:
    """The value on the host, or ``None`` when it is absent or not known yet.

    Nor is an array known if other processes hold a part of it. Checking only the local part would
    raise in one process and leave the others waiting.
    """
    if isinstance(value, jax.core.Tracer):
        value = value.to_concrete_value()
    if value is None or isinstance(value, jax.ShapeDtypeStruct):
        return None
    if isinstance(value, jax.Array) and not (
        value.is_fully_addressable or value.is_fully_replicated
    ):
        return None
    return np.asarray(value)


def known(value: Any, argument: str, fix: str = "pass size=") -> np.ndarray:
    """The value on the host, for a ``dynamic`` op whose result's shape depends on it."""
    values = concrete(value)
    if values is None:
        raise UnknownValueError(
            f"the result's shape depends on the values of {argument}, which are not known under "
            f"jit or vmap, or when other processes hold some of them: {fix}"
        )
    return values


def outermost_jit(
    fn: Callable[..., Any], *, forks: bool = True, **options: Any
) -> Callable[..., Any]:
    """``jax.jit`` with the CPU's widest vectors: up to twice as fast elementwise, with AVX-512.

    Unless it ``forks``, each CPU loop runs on one thread. JAX refuses such options, with a
    ``ValueError``, inside another ``jit``.
    """
    chosen: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    if not forks:
        chosen["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return jax.jit(fn, compiler_options=chosen, **options)


def is_outermost() -> bool:
    """Whether no JAX transform is active."""
    return bool(get_opaque_trace_state() == _NO_TRANSFORM)
