"""Programs in Graphviz's DOT language."""

import itertools
from collections.abc import Mapping, Sequence

from jaxops.static.operation import Operation
from jaxops.static.variable import Variable

# In a quoted label, Graphviz still acts on backslashes and on entities such as &lt;.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})


def to_dot(ops: Sequence[Operation], variables: Mapping[str, Variable]) -> str:
    """A box for each op, and an oval for each value that a Variable holds in turn."""
    lines: list[str] = []
    numbers = itertools.count()

    def node(label: str, style: str) -> str:
        name = f"n{next(numbers)}"
        lines.append(f'{name} [label="{label.translate(_ESCAPES)}" {style}]')
        return name

    def value(name: str) -> str:
        variable = variables[name]
        known = f"\n{variable.dtype}{variable.known_shape}" if variable.spec else ""
        return node(name + known, "shape=oval" + " style=filled" * variable.persistable)

    def draw(ops: Sequence[Operation], latest: dict[str, str]) -> None:
        def read(name: str) -> str:
            return latest.get(name) or latest.setdefault(name, value(name))

        for op in ops:
            box = node(op.type, "shape=box")
            lines.extend([f"{read(name)} -> {box}" for name in op.input_arg_names])
            for body in op.bodies:
                lines.append(f"subgraph cluster{next(numbers)} {{")
                inner = latest | {name: value(name) for name in body.parameters}
                draw(body.ops, inner)
                lines.append("}")
                lines.extend(f"{inner[name]} -> {box} [style=dashed]" for name in body.results)
            for name in op.output_arg_names:
                latest[name] = value(name)
                lines.append(f"{box} -> {latest[name]}")

    draw(ops, {})
    return "\n".join(["digraph program {", *(f"  {line}" for line in lines), "}\n"])
