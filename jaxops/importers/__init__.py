"""Opening the models that Paddle saves."""

import os
from pathlib import Path

from jaxops.errors import JaxopsError
from jaxops.importers import adapters, arrays  # noqa: F401  saved Programs name their ops
from jaxops.static.model import Model


def load(prefix: str | os.PathLike[str]) -> Model:
    """The model in ``prefix.json`` or ``prefix.pdmodel``, with ``prefix.pdiparams``."""
    from jaxops.importers import builder, pir  # the rules are needed only now

    current, legacy, params = (
        Path(f"{os.fspath(prefix)}.{suffix}") for suffix in ("json", "pdmodel", "pdiparams")
    )
    if current.exists():
        path, graph = current, pir.read_graph(current, params)
    elif legacy.exists():
        from jaxops.importers.legacy import read_graph

        path, graph = legacy, read_graph(legacy, params)
    else:
        raise JaxopsError(f"there is no model at {prefix}: found neither {current} nor {legacy}")
    try:
        return builder.build(graph, path.name)
    except JaxopsError as error:
        raise JaxopsError(f"cannot load {path}: {error}") from error.__cause__
