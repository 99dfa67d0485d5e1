"""The ops: pure JAX functions, one module for each family. Importing a family registers it."""

from jaxops.ops import (  # noqa: F401
    activation,
    amp,
    arithmetic,
    attention,
    conv,
    creation,
    dropout,
    indexing,
    logic,
    lookup,
    loss,
    manipulation,
    norm,
    pool,
    products,
    random,
    reduction,
    unary,
)
from jaxops.ops.indexing import getitem, setitem
from jaxops.ops.lookup import embedding, embedding_renorm
from jaxops.ops.norm import batch_norm

__all__ = ["batch_norm", "embedding", "embedding_renorm", "getitem", "setitem"]
