"""Reading the flows that `flow` steps name, each file once, and holding each step against its child."""

import os
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from farm.core import limits
from farm.core.model.flow import Param
from farm.core.text import Speller, quoted, shortened
from farm.flows.checks.expressions import check_wake_variables
from farm.flows.checks.graph import BindingPaths
from farm.flows.document import Node
from farm.flows.draft import Draft, read_draft
from farm.flows.expressions.templates import sole_expression
from farm.flows.format.params import value_for
from farm.flows.format.shapes import Entry, Reading, Scalar
from farm.flows.format.steps import publishing_kind
from farm.flows.problems import Problems
from farm.flows.size import excess

_ONLY_AT_THE_TOP = {
    "setup": "the checkout is its parent's",
    "concurrency": "it runs in its parent's slot",
    "priority": "it has its parent's",
    "triggers": "only its parent starts it",
}


@dataclass
class _Size:
    """With child flows written out, as they are in the definition that a run keeps."""

    steps: int
    values: int
    characters: int
    depth: int = 0
    flows: int = 1

    def add(self, child: "_Size") -> None:
        self.steps += child.steps
        self.values += child.values
        self.characters += child.characters
        self.flows += child.flows
        self.depth = max(self.depth, child.depth + 1)

    @property
    def excess(self) -> str | None:
        return f"{limits.STEPS:,} steps" if self.steps > limits.STEPS else excess(self.values, self.characters)


def with_children(root: Draft | None, problems: Problems, *, has_ticket: bool = False) -> list[Draft]:
    """The draft, then those of all flows below it. A `flow` step's entry gets its own as "child"."""
    if root is None:
        return []
    reader = _ChildReader(root, problems)
    reader.add_children(root, ())
    _check_secrets(reader.drafts, problems)
    for draft in reader.drafts:
        check_wake_variables(draft.uses, problems, has_triggers=bool(root.triggers), has_ticket=has_ticket)
    for draft in reader.drafts[1:] if has_ticket else ():
        for step in draft.steps:
            if kind := publishing_kind(step):
                cause = f"a ticket's flow cannot open a {kind.model.publishes}"
                problems.error(step.nodes[kind.text_key], f'{cause}; give the workflow a node of "type: {kind.name}"')
    return reader.drafts


def _size_of(draft: Draft) -> _Size:
    return _Size(len(draft.steps), draft.values, draft.characters)


class _ChildReader:
    def __init__(self, root: Draft, problems: Problems) -> None:
        self.drafts = [root]
        self._problems = problems
        # By a file's real directory and its name there, since its own children are found from that directory.
        self._known: dict[tuple[str, str], tuple[Draft, _Size] | None] = {}
        self._read = _size_of(root)
        self._too_large = False
        self._names_in = cache(_names_in)

    def add_children(self, parent: Draft, above: tuple[Draft, ...]) -> _Size:
        size = _size_of(parent)
        for step in parent.steps:
            if "flow" in step and not self._too_large and (found := self._child(step, (*above, parent))):
                _check_call(step, found[0], Reading(self._problems, parent.dialect))
                size.add(found[1])
                if secrets := parent.top.nodes.get("secrets"):  # each flow below gets a copy
                    size.characters += secrets.characters * found[1].flows
                self._hold_to_limits(size, step)
                if not self._too_large:  # so that whoever follows every path through the children is within the limits
                    step["child"] = found[0]
        _check_bindings(parent, self._problems)
        return size

    def _child(self, step: Entry, chain: tuple[Draft, ...]) -> tuple[Draft, _Size] | None:
        path, place = chain[-1].path.parent / step["flow"], step.nodes["flow"]
        if not os.path.isfile(path):  # noqa: PTH113 (Path raises for a name that is too long)
            self._problems.error(place, self._why_no_file(path, step["flow"]), "flow_missing")
            return None
        path, real = _tidy(path), os.path.realpath(path)
        if real in (reals := [os.path.realpath(draft.path) for draft in chain]):
            names = " -> ".join((*(str(draft.path) for draft in chain[reals.index(real) :]), str(path)))
            self._problems.error(place, f"a flow cannot run itself: {names}", "flow_recursive")
            return None
        key = (os.path.realpath(path.parent), path.name)
        if key not in self._known and len(chain) <= limits.FLOW_DEPTH:
            self._known[key] = self._first_reading(path, step, chain)
        found = self._known.get(key)
        if len(chain) + (found[1].depth if found else 0) > limits.FLOW_DEPTH:
            message = f"child flows are nested deeper here than the limit of {limits.FLOW_DEPTH} levels"
            self._problems.error(place, message)
            return None
        return found

    def _first_reading(self, path: Path, step: Entry, chain: tuple[Draft, ...]) -> tuple[Draft, _Size] | None:
        if (child := read_draft(path, self._problems, is_child=True)) is None:
            return None
        self.drafts.append(child)
        for key, cause in _ONLY_AT_THE_TOP.items():
            if key in child.top and child.top[key] != []:
                message = f'"{key}" has no effect when {quoted(str(chain[-1].path))} runs this as a child flow: {cause}'
                self._problems.warn(child.top.node.key(key), message, "no_effect")
        self._read.add(_size_of(child))
        self._hold_to_limits(self._read, step)
        return child, self.add_children(child, chain)

    def _why_no_file(self, path: Path, written: str) -> str:
        if os.path.exists(path):  # noqa: PTH110
            return f"{quoted(written)} is not a file"
        hint = self._names_in(path.parent).hint(path.name)
        return f"there is no flow file {quoted(written)}" + (hint or "; its path starts from this file's folder")

    def _hold_to_limits(self, size: _Size, step: Entry) -> None:
        if not self._too_large and (limit := size.excess):
            self._too_large = True
            message = f"with its child flows written out, the flow passes the limit of {limit}"
            self._problems.error(step.nodes["flow"], f'{message}; to run one many times, use "forEach"')


def _tidy(path: Path) -> Path:
    """Without `..`, unless that passes through a link."""
    tidy = Path(os.path.normpath(path))
    return tidy if os.path.realpath(tidy.parent) == os.path.realpath(path.parent) else path


def _names_in(folder: Path) -> Speller:
    try:
        return Speller(sorted(file.name for file in folder.iterdir()))
    except (OSError, ValueError):
        return Speller(())


def _check_secrets(drafts: list[Draft], problems: Problems) -> None:
    """A flow's secrets go down to its children, and so does the `env` of a `flow` step."""
    owners = {name: draft for draft in drafts for name, _ in draft.top.each("secrets")}
    for draft in drafts if len(drafts) > 1 and owners else ():
        own = {name for name, _ in draft.top.each("secrets")}
        for env in (step["env"] for step in draft.steps if "env" in step):
            for name in (name for name in env if name in owners and name not in own):
                message = f"{quoted(name)} is a secret of {quoted(owners[name].path.name)}, so its value comes from"
                problems.error(env.nodes[name], f'{message} the worker\'s environment; remove it from "env"')


def _check_bindings(parent: Draft, problems: Problems) -> None:
    """Only now are the keys of a `flow` step's output known."""
    if sources := {step.get("id"): step for step in parent.steps if "child" in step}:
        paths = BindingPaths(problems)
        for binding in (binding for step in parent.steps for binding in step.get("input", {}).values()):
            if "step" in binding and binding["step"] in sources:
                paths.check(binding, sources[binding["step"]])


def _check_call(step: Entry, child: Draft, reading: Reading) -> None:
    """Leaves the step's `params` read as the child declares them, under "given"."""
    whose = quoted(step["flow"])
    if step.is_faulty("params") or child.top.is_faulty("params"):
        return
    declared, given = child.top.get("params", Entry(child.top.node)), step.get("params", Entry(step.node))
    step["given"], meant = {}, set(given.nodes)
    speller = Speller(declared.nodes)
    for name, node in given.items():
        if name in declared:
            shape = Scalar({}, partial(_given_value, declared[name], reading))
            step["given"][name] = reading.read(shape, node, f"the parameter {quoted(name)} of {whose}")
        elif name not in declared.nodes:
            meant.add(speller.nearest(name) or name)
            known = f"; it takes {shortened(', '.join(declared.nodes)) or 'none'}"
            message = f"{whose} has no parameter {quoted(name)}{speller.hint(name) or known}"
            reading.error(given.node.key(name), message)
    if missing := [name for name, param in declared.items() if param.default is None and name not in meant]:
        message = f'{whose} needs a value for {shortened(", ".join(missing))}; give it under "params"'
        reading.error(step.nodes["flow"], message)


def _given_value(param: Param, reading: Reading, node: Node) -> object:
    # A value that is one template has the type of its expression, which only the run can tell.
    if reading.dialect.options.templates and sole_expression(node.text) is not None:
        return node.text
    return value_for(param, node, reading)
