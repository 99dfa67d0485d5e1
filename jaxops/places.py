"""Places: Paddle's names for devices."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax

from jaxops.errors import ArgumentTypeError, JaxopsError


@dataclass(frozen=True)
class Place:
    """A device, named without starting its backend."""

    platform: ClassVar[str]
    index: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.index, int) or self.index < 0:
            raise JaxopsError(
                f"{type(self).__name__}: index must be an integer from 0, received {self.index!r}"
            )

    @property
    def device(self) -> Any:
        """The ``jax.Device`` that this place names."""
        try:
            devices = jax.local_devices(backend=self.platform)
        except RuntimeError:
            devices = []
        if self.index >= len(devices):
            raise JaxopsError(
                f"{self} is not available: JAX sees {len(devices)} {self.platform} device(s)"
            )
        return devices[self.index]


class CPUPlace(Place):
    """The host CPU."""

    platform = "cpu"


class CUDAPlace(Place):
    """The NVIDIA GPU with this index."""

    platform = "cuda"


class TPUPlace(Place):
    """The TPU with this index."""

    platform = "tpu"


def as_place(place: Place | str | None) -> Place:
    """Accept a place, a name such as ``"gpu:1"``, or ``None`` for JAX's default device."""
    kinds = {"cpu": CPUPlace, "gpu": CUDAPlace, "cuda": CUDAPlace, "tpu": TPUPlace}
    if isinstance(place, Place):
        return place
    kind, _, index = str(jax.default_backend() if place is None else place).partition(":")
    if kind not in kinds or not (index or "0").isdigit():
        raise ArgumentTypeError(
            f"place must be a CPUPlace, CUDAPlace, TPUPlace or a name such as 'gpu:0', "
            f"received {place!r}"
        )
    return kinds[kind](int(index or 0))
