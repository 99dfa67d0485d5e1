"""The container of all that jaxops saves: one safetensors file, with JSON in its metadata."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxops import dtypes
from jaxops.errors import ArgumentTypeError, JaxopsError

FORMAT = 1
PathLike = str | os.PathLike[str]


def with_suffix(prefix: PathLike, suffix: str) -> Path:
    """``prefix`` may have the suffix already."""
    if not isinstance(prefix, str | os.PathLike):
        raise ArgumentTypeError(f"the path must be a string or a Path, received {prefix!r:.60}")
    text = os.fspath(prefix)
    if not os.path.basename(text):
        raise JaxopsError(f"the path must end in a file's name, received {text!r}")
    return Path(text.removesuffix(suffix) + suffix)


def _is_native(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype in dtypes.FLOATS


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write(path: Path, kind: str, content: Any, arrays: Mapping[str, Any]) -> None:
    """Replace the file in one step, so that it is at all times the old one or the new one."""
    stored = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    as_bytes = {name: x.dtype.name for name, x in stored.items() if not _is_native(x.dtype)}
    stored |= {name: stored[name][..., None].view(np.uint8) for name in as_bytes}
    header = {"format": FORMAT, "kind": kind, "as_bytes": as_bytes, "content": content}
    metadata = {"jaxops": json.dumps(header, allow_nan=False, separators=(",", ":"))}
    path = path.resolve()  # write through a link, rather than replace it
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        draft.touch(exist_ok=False)
        mode = (path if path.exists() else draft).stat().st_mode
        safetensors.numpy.save_file(stored, draft, metadata)
        _sync(draft)
        draft.chmod(mode)  # safetensors makes a file that only its owner can read
        draft.replace(path)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write {path}, which is as it was: {error}") from None
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """The content and the arrays. An error inside the block is put down to the file."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if "jaxops" not in (file.metadata() or {}):
                raise JaxopsError("it is a safetensors file that jaxops did not write")
            header = json.loads(file.metadata()["jaxops"])
            if header["format"] != FORMAT:
                raise JaxopsError(
                    f"it has format {header['format']!r:.20}, and this jaxops reads format "
                    f"{FORMAT}: upgrade jaxops"
                )
            if header["kind"] != kind:
                raise JaxopsError(f"it holds a {header['kind']!s:.20}, not a {kind}")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        for name, dtype in header["as_bytes"].items():
            arrays[name] = arrays[name].view(dtypes.parse(dtype)).squeeze(-1)
        yield header["content"], arrays
    except JaxopsError as error:
        raise JaxopsError(f"cannot load {path}: {error}") from None
    except safetensors.SafetensorError as error:
        raise JaxopsError(
            f"cannot load {path}: it is truncated or not jaxops's ({error})"
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise JaxopsError(f"cannot load {path}: it is damaged ({error!r:.200})") from None
