"""Ops and their arguments as JSON. Arrays are kept beside it, under generated names."""

import dataclasses
import inspect
import math
from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.core.autocast import Policy
from jaxops.core.definition import Op
from jaxops.errors import ArgumentTypeError, JaxopsError
from jaxops.static.block import MOST_NESTED
from jaxops.static.evaluation import binding_for
from jaxops.static.operation import Body, Operation, Use, op_at

_DEEPEST = 2 * MOST_NESTED


class Encoder:
    """A value that JSON lacks becomes an object with one key, which names its kind."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def array(self, value: Any, name: str | None = None) -> str:
        if isinstance(value, jax.core.Tracer):
            raise ArgumentTypeError("a value that JAX is tracing cannot be saved")
        key = f"array/{len(self.arrays)}" if name is None else f"variable/{name}"
        self.arrays[key] = np.asarray(value)
        return key

    def value(self, x: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            raise JaxopsError(f"values may be nested only {_DEEPEST} deep")

        def each(items: Any) -> list[Any]:
            return [self.value(item, depth + 1) for item in items]

        match x:
            case jax.Array() if jax.numpy.issubdtype(x.dtype, jax.dtypes.prng_key):
                return {"key": [str(jax.random.key_impl(x)), self.array(jax.random.key_data(x))]}
            case np.ndarray() | np.generic() | jax.Array():
                dtypes.parse(x.dtype, "an array's dtype")
                return {"array": self.array(x)}
            case float() if not math.isfinite(x):
                return {"float": repr(x)}
            case None | bool() | int() | float() | str():
                return x
            case complex():
                return {"complex": each([x.real, x.imag])}
            case list():
                return each(x)
            case tuple():
                return {"tuple": each(x)}
            case dict():
                return {"dict": [each(pair) for pair in x.items()]}
            case slice():
                return {"slice": each([x.start, x.stop, x.step])}
            case EllipsisType():
                return {"ellipsis": None}
            case np.dtype() | type():
                return {"dtype": dtypes.parse(x).name}
            case Use():
                return {"variable": x.name}
            case Body():
                return {"body": [self.ops(x.ops, depth + 1), [*x.parameters], [*x.results]]}
        raise ArgumentTypeError(f"a {type(x).__name__} cannot be saved, received {x!r:.60}")

    def ops(self, ops: Sequence[Operation], depth: int = 0) -> list[Any]:
        records = []
        for op in ops:
            try:
                if op_at(op.op.path) is not op.op:
                    raise JaxopsError("only a registered op can be saved")
                arguments = {name: self.value(x, depth) for name, x in op.arguments.items()}
            except JaxopsError as error:
                op.blame(error)
                raise
            record: dict[str, Any] = {
                "op": op.op.path,
                "arguments": arguments,
                "outputs": op.outputs,
            }
            record |= {"type": op.type, "number": op.number, "origin": op.origin}
            records.append(
                record | ({"policy": dataclasses.asdict(op.policy)} if op.policy else {})
            )
        return records


class Decoder:
    """Undoes ``Encoder``. It builds only data, and calls nothing that a file names."""

    def __init__(self, arrays: Mapping[str, np.ndarray], variables: Mapping[str, Any]) -> None:
        self.arrays, self.variables = arrays, variables
        self.unknown_ops: set[str] = set()

    def name(self, name: str) -> str:
        if name not in self.variables:
            raise JaxopsError(f"it uses the variable {name!r:.60}, which it does not declare")
        return name

    def value(self, x: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            raise JaxopsError(f"its values are nested more than {_DEEPEST} deep")

        def each(items: Any) -> list[Any]:
            return [self.value(item, depth + 1) for item in items]

        match x:
            case None | bool() | int() | float() | str():
                return x
            case list():
                return each(x)
            case {"key": [impl, data]}:
                return jax.random.wrap_key_data(jax.device_put(self.arrays[data]), impl=impl)
            case {"array": key}:
                return self.arrays[key]
            case {"float": text}:
                return float(text)
            case {"complex": parts}:
                return complex(*each(parts))
            case {"tuple": items}:
                return tuple(each(items))
            case {"dict": pairs}:
                return dict(map(each, pairs))
            case {"slice": bounds}:
                return slice(*each(bounds))
            case {"ellipsis": None}:
                return ...
            case {"dtype": name}:
                return dtypes.parse(name)
            case {"variable": name}:
                return Use(self.name(name))
            case {"body": [ops, parameters, results]}:
                names = ([*map(self.name, group)] for group in (parameters, results))
                return Body(self.ops(ops, depth + 1), *names)
        raise JaxopsError(f"it holds a value of unknown kind, {x!r:.60}")

    def ops(self, records: Sequence[Any], depth: int = 0) -> list[Operation]:
        ops = []
        for record in records:
            arguments = {name: self.value(x, depth) for name, x in record["arguments"].items()}
            if (op := op_at(record["op"])) is None:
                self.unknown_ops.add(record["op"])
                continue
            if isinstance(op, Op):
                binding_for(op, tuple(arguments))
            else:
                inspect.signature(op.fn).bind(None, **arguments)
            outputs = [[*map(self.name, names)] for names in record["outputs"]]
            policy = Policy(**record["policy"]) if "policy" in record else None
            number, origin = int(record["number"]) % 2**32, str(record["origin"])
            ops.append(
                Operation(str(record["type"]), op, arguments, outputs, number, origin, policy)
            )
        return ops
