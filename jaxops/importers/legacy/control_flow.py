"""Turns blocks of ops that overwrite variables into blocks in which each Value is defined once."""

from collections.abc import Iterator

from jaxops.errors import JaxopsError
from jaxops.importers.graph import MISREADINGS, Block, Node, Value
from jaxops.importers.legacy import quantisation, retired  # noqa: F401  they add to the table
from jaxops.importers.legacy.description import BlockDescription, OpDescription
from jaxops.importers.legacy.scope import Call, Scope
from jaxops.importers.legacy.table import TRANSLATIONS
from jaxops.static.block import MOST_NESTED

_BRANCHES = ("conditional_block", "conditional_block_infer")
_COPIES = ("assign", "memcpy", "memcpy_d2h", "memcpy_h2d", "depend", "print")
_WITHOUT_RESULTS = ("feed", "fetch", "fetch_v2", "assert")
SUPPORTED = {*TRANSLATIONS, *_BRANCHES, *_COPIES, *_WITHOUT_RESULTS, "while", "select_input"}


class _OpError(JaxopsError):
    """It already names the op at fault."""


class Translator:
    def __init__(self, blocks: list[BlockDescription]) -> None:
        self._blocks = blocks
        self._writes: dict[int, list[str]] = {}
        self._note_writes(0, depth=0)
        self._masks: dict[Value, Value] = {}
        """The condition that an integer was cast from."""
        self._negated: dict[Value, Value] = {}
        """The condition that another is the negation of."""

    def _note_writes(self, index: int, depth: int) -> None:
        """Find the outer variables that each block writes, and check that the blocks are a tree."""
        if depth > MOST_NESTED:
            raise JaxopsError(f"control flow nests more than {MOST_NESTED} deep")
        if type(index) is not int or not 0 <= index < len(self._blocks) or index in self._writes:
            raise JaxopsError(f"it is truncated or damaged: block {index!r} is missing or reused")
        block, names = self._blocks[index], self._writes.setdefault(index, [])
        for op in block.ops:
            if op.type in (*_BRANCHES, "while"):
                self._note_writes(inner := op.attributes.get("sub_block", -1), depth + 1)
                names += self._writes[inner]
            else:
                names += [name for slot in op.outputs.values() for name in slot]
        names[:] = [name for name in dict.fromkeys(names) if name not in block.variables]

    def run(self, index: int, scope: Scope) -> None:
        """Translate a block's ops into ``scope``."""
        for op, otherwise in _paired(self._blocks[index].ops):
            try:
                self._translate(Call(op, scope), otherwise)
            except _OpError:
                raise
            except MISREADINGS as error:
                cause = error if isinstance(error, JaxopsError) else f"it is malformed ({error})"
                written = [name for slot in op.outputs.values() for name in slot]
                raise _OpError(f"at the {op.type} op that writes {written[:3]}, {cause}") from None

    def _translate(self, call: Call, otherwise: OpDescription | None) -> None:
        type = call.op.type
        if type in _BRANCHES:
            self._branch(call, otherwise)
        elif type == "while":
            self._loop(call)
        elif type == "select_input":
            self._select(call)
        elif type in _COPIES:
            _copy(call)
        elif type not in _WITHOUT_RESULTS:
            TRANSLATIONS[type](call)
            call.require_all_taken()
            if type in ("cast", "logical_not"):
                node = next(reversed(call.scope.nodes))
                sources = self._masks if type == "cast" else self._negated
                if node.inputs[0].dtype == "bool":
                    sources[call.scope.values[call.target()]] = node.inputs[0]

    def _outer_writes(self, scope: Scope, *indices: int | None) -> list[str]:
        names = (name for index in indices if index is not None for name in self._writes[index])
        return [name for name in dict.fromkeys(names) if name in scope.declared]

    def _branch(self, call: Call, otherwise: OpDescription | None) -> None:
        if not call.attribute("is_scalar_condition", False):
            raise JaxopsError("a condition that tests whether tensors are empty is not supported")
        outer, condition = call.scope, call.input("Cond")
        indices = [op.attributes["sub_block"] if op else None for op in (call.op, otherwise)]
        names, blocks = self._outer_writes(outer, *indices), []
        for index in indices:
            scope = Scope({} if index is None else self._blocks[index].variables, outer)
            if index is not None:
                self.run(index, scope)
            results = [scope.read(name, may_be_unset=True) for name in names]
            blocks.append(Block([], list(scope.nodes), results))
        node = Node("if", [condition], {}, [], blocks)
        outer.add(node)
        for name, if_true, if_false in zip(names, *(b.results for b in blocks), strict=True):
            _add_output(node, name, outer)
            if if_true is if_false:
                outer.values[name] = if_true

    def _select(self, call: Call) -> None:
        """Each branch writes variables of its own, and this op picks from the one that ran.

        It becomes one more output of their ``if``, since what the other branch gives is unknown.
        """
        scope, mask = call.scope, call.input("Mask")
        if len(names := call.op.inputs.get("X", [])) != 2:
            raise JaxopsError(f"slot X must hold two variables, and holds {len(names)}")
        condition = self._masks.get(mask) or call.step("cast", mask, dtype="bool")
        choices = [scope.peek(name) for name in reversed(names)]  # for true, then for false
        node = self._joinable(choices, condition, scope)
        if node is None:
            node = Node("if", [condition], {}, [], [Block([], [], []), Block([], [], [])])
        blocks = node.blocks if node.inputs[0] is condition else node.blocks[::-1]
        for block, choice, name in zip(blocks, choices, reversed(names), strict=True):
            source, place = scope.forks.get(choice, (None, 0))
            if source is not node:  # it may have been made after the node
                scope.add(node)
            block.results.append(block.results[place] if source is node else scope.read(name))
        _add_output(node, call.target(), scope)

    def _joinable(self, choices: list[Value], condition: Value, scope: Scope) -> Node | None:
        """The ``if`` on this condition, or its negation, that gives one or both of the choices."""
        sources = [scope.forks[choice][0] for choice in choices if choice in scope.forks]
        for node in sources:
            is_same_test = condition in (node.inputs[0], self._negated.get(node.inputs[0]))
            can_see_both = sources == [node, node] or node not in scope.pinned
            if node in scope.nodes and is_same_test and can_see_both:
                return node
        return None

    def _loop(self, call: Call) -> None:
        outer, condition = call.scope, call.input("Condition")
        index, flag = call.attribute("sub_block"), call.op.inputs["Condition"][0]
        names = self._outer_writes(outer, index)
        first = [outer.read(name, may_be_unset=True) for name in names]
        scope = Scope(self._blocks[index].variables, outer)
        arguments = [outer.fresh(name) for name in names]
        scope.values.update(zip(names, arguments, strict=True))
        self.run(index, scope)
        results = [scope.read(name) for name in (flag, *names)]
        last = [outer.fresh(name) for name in names]
        for value, result in zip(last, results[1:], strict=True):
            if (len(value.shape), value.dtype) != (len(result.shape), result.dtype):
                value.shape, value.dtype = result.shape, result.dtype  # it began as a placeholder
        body = Block(arguments, list(scope.nodes), results)
        outer.add(Node("while", [condition, *first], {}, list(last), [body]))
        for name, value, argument, result in zip(names, last, arguments, results[1:], strict=True):
            if result is not argument:
                outer.values[name] = value


def _add_output(node: Node, name: str, scope: Scope) -> None:
    value = scope.values[name] = scope.fresh(name)
    scope.forks[value] = node, len(node.outputs)
    node.outputs.append(value)


def _paired(ops: list[OpDescription]) -> Iterator[tuple[OpDescription, OpDescription | None]]:
    """Each op, with its else branch if it has one: a branch on the negation that comes next."""
    at = 0
    while at < len(ops):
        op, following = ops[at], ops[at + 1 : at + 3]
        if op.type in _BRANCHES and len(following) == 2 and _is_else(op, *following):
            yield op, following[1]
            yield following[0], None
            at += 3
        else:
            yield op, None
            at += 1


def _is_else(branch: OpDescription, negation: OpDescription, other: OpDescription) -> bool:
    condition = branch.inputs.get("Cond", [])
    negated = negation.outputs.get("Out", [])
    written = {*branch.outputs.get("Out", []), *other.outputs.get("Out", [])}
    return (
        (negation.type, other.type) == ("logical_not", branch.type)
        and (negation.inputs.get("X"), other.inputs.get("Cond")) == (condition, negated)
        and other.attributes.get("is_scalar_condition", False)
        and written.isdisjoint([*condition, *negated])
        and set(other.inputs.get("Input", [])).isdisjoint(negated)
    )


def _copy(call: Call) -> None:
    """Copying a variable that has no value yet is allowed: to_static does it."""
    scope, sources = call.scope, call.op.inputs.get("In" if call.op.type == "print" else "X", [])
    if len(sources) != 1:
        raise JaxopsError(f"it must copy one variable, and is given {len(sources)}")
    value = scope.peek(sources[0])
    call.alias(call.step("assign_array", scope.read(sources[0])) if value.is_array else value)
