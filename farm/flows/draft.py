"""Reading a flow file, merging its `defaults` into its steps, and judging it, which needs nothing but the file."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from farm.core.model.flow import Options
from farm.flows.checks import rules
from farm.flows.checks.expressions import Endings, Mentions, Use, check_types
from farm.flows.checks.graph import check_graph
from farm.flows.document import Document, Node, read_document
from farm.flows.format.dialect import Dialect, detect_dialect, is_relayflows
from farm.flows.format.flow import FLOW
from farm.flows.format.shapes import Entry, Reading
from farm.flows.format.steps import calls_a_model, checkout_of, kind_of, needs_a_worker
from farm.flows.format.triggers import check_trigger
from farm.flows.problems import Problems
from farm.flows.size import excess

_HOW_TO_USE_A_WORKFLOW = 'add it with "farm workflow add FILE", and the tickets that it matches will start it'
_OLDER_PRODUCT = (
    "this file is for Relayflows' predecessor (version '1.0'), which farm does not read;"
    ' list its steps under a top-level "steps", each with an "id", and remove "version", "swarm" and "workflows"'
)

# A step that has one of these has made up its own mind about the default.
_OVERRIDDEN_BY = {
    "timeout": ("timeoutMs", "lease_ms"),
    "timeoutMs": ("timeout", "lease_ms"),
    "lease_ms": ("timeout", "timeoutMs"),
    "cli": ("agent",),
    "model": ("agent",),
    "transport": ("checkout", "cwd"),
}
_DEPEND_ON_OTHER_KEYS = ("cwd", "keep", "protect", "permissions", "budget", "maxParallel")


@dataclass(frozen=True, eq=False)
class Draft:
    """As much of a flow as could be read, with its defaults merged into its steps."""

    path: Path
    dialect: Dialect
    top: Entry
    steps: list[Entry]
    triggers: list[Entry]
    uses: list[Use]  # its expressions
    values: int  # its size, with aliases and defaults written out
    characters: int

    @property
    def options(self) -> Options:
        return self.dialect.options


def read_draft(path: Path, problems: Problems, *, is_child: bool = False) -> Draft | None:
    """Of this file alone; `children.with_children` goes on to the flows that it names."""
    document = read_document(path, problems)
    return draft_of(path, document, problems, is_child=is_child) if document else None


def draft_of(path: Path, document: Document, problems: Problems, *, is_child: bool = False) -> Draft | None:
    root = document.root
    if is_workflow(root):
        remedy = "a node or step can run only a flow" if is_child else _HOW_TO_USE_A_WORKFLOW
        problems.error(root, f"this file is a ticket workflow, not a flow; {remedy}", "not_a_flow")
        return None
    if _is_from_the_older_product(root):
        problems.error(root.entries.get("version", root), _OLDER_PRODUCT)
        return None
    if not is_relayflows(root):
        document.merge(problems)
    reading = Reading(problems, detect_dialect(root))
    if (top := reading.read(FLOW, root, "a flow file")) is None:
        return None
    steps, triggers = ([entry for entry, _ in top.each(key)] for key in ("steps", "triggers"))
    mentions = Mentions(top, reading)
    if (size := complete_steps(steps, top, mentions, reading)) is None:
        return None
    mentions.note_concurrency()
    for trigger in triggers:
        check_trigger(trigger, reading)
    rules.check_unique_ids(steps, "step", problems)
    rules.check_unique_ids(triggers, "trigger", problems)
    rules.check_generated_ids(steps, problems)
    check_graph(steps, reading)
    by_id = {step["id"]: step for step in steps if "id" in step}
    check_types(mentions.uses, top, by_id, problems)
    Endings(by_id, reading).check()
    mentions.check_unused_params()
    return Draft(path, reading.dialect, top, steps, [] if is_child else triggers, mentions.uses, *size)


def complete_steps(steps: list[Entry], top: Entry, mentions: Mentions, reading: Reading) -> tuple[int, int] | None:
    """Merges the defaults in and judges each step. Gives the file's size then, or None if it is too large."""
    problems, values, characters = reading.problems, top.node.values, top.node.characters
    if "defaults" in top:
        defaults = top.nodes["defaults"]
        values, characters = values + defaults.values * len(steps), characters + defaults.characters * len(steps)
        if limit := excess(values, characters):
            problems.error(defaults, f'with "defaults" written out in every step, the flow passes the limit of {limit}')
            return None
        for step in steps:
            _apply_defaults(step, top["defaults"], mentions)
    for step in steps:
        rules.check_step(step, reading)
        mentions.note_step(step)
    rules.check_agent_names(steps, top, problems)
    rules.check_secrets(steps, top, problems)
    return values, characters


def is_workflow(root: Node) -> bool:
    """`repos` tells one whose `nodes` is missing or misspelt."""
    keys = root.entries
    return "steps" not in keys and ("nodes" in keys or bool("repos" in keys and keys["repos"].items))


def _is_from_the_older_product(root: Node) -> bool:
    keys = root.entries
    return "steps" not in keys and ("swarm" in keys or ("workflows" in keys and "version" in keys))


def _apply_defaults(step: Entry, defaults: Entry, mentions: Mentions) -> None:
    """A default that names a step is not for that step."""
    own = set(step.nodes)
    keys = kind_of(step).keys
    for key in sorted(defaults.nodes, key=lambda key: key in _DEPEND_ON_OTHER_KEYS):
        if (
            key in keys
            and key not in own
            and own.isdisjoint(_OVERRIDDEN_BY.get(key, ()))
            and key != "env"
            and _suits(step, key, defaults)
            and not _is_named_in(step, mentions.of_key(defaults, key))
        ):
            step.nodes[key] = defaults.nodes[key]
            if key in defaults:
                step[key] = defaults[key]
    if "protect" in own and step.get("protect") and defaults.get("protect"):
        _add_default_protect(step, defaults, mentions)
    if "permissions" in keys and "permissions" in defaults:
        _keep_default_permissions(step, defaults, mentions)
    if "env" in keys and "env" in defaults:
        step.nodes.setdefault("env", defaults.nodes["env"])
        step["env"] = _merged_env(step, defaults["env"], mentions)


def _add_default_protect(step: Entry, defaults: Entry, mentions: Mentions) -> None:
    taken = [it for it in defaults.each("protect") if not _is_named_in(step, mentions.of_text("protect", it[1]))]
    if taken:
        globs, nodes = zip(*taken, *step.each("protect"), strict=True)
        step["protect"], step.nodes["protect"] = list(globs), replace(step.nodes["protect"], value=list(nodes))


def _keep_default_permissions(step: Entry, defaults: Entry, mentions: Mentions) -> None:
    """A map that speaks only of hosts lifts no limit on files, nor the other way round. An empty one lifts both."""
    own, default = step.get("permissions", Entry(step.node)), defaults["permissions"]
    if own is default or (step.was_written("permissions") and not own.nodes):
        return
    kept = {"networkAllowlist"}
    if set(own.nodes) == kept and _suits(step, "permissions", defaults):
        kept = kept if _is_named_in(step, mentions.of_key(defaults, "permissions")) else set(default.nodes)
    if kept := kept.intersection(default.nodes).difference(own.nodes):
        step["permissions"] = merged = Entry(own.node, default.templated)
        merged.update({key: default[key] for key in default if key in kept} | own)
        merged.nodes = {key: default.nodes[key] for key in default.nodes if key in kept} | own.nodes
        step.nodes.setdefault("permissions", defaults.nodes["permissions"])


def _merged_env(step: Entry, default: Entry, mentions: Mentions) -> Entry:
    own = step.get("env", Entry(step.node))
    merged = Entry(own.node)
    taken = (name for name in default if not _is_named_in(step, mentions.of_text("env", default.nodes[name])))
    merged.update({name: default[name] for name in taken} | own)
    merged.nodes = default.nodes | own.nodes
    return merged


def _is_named_in(step: Entry, uses: Iterable[Use]) -> bool:
    return any(step.get("id") in use.analysis.steps for use in uses)


def _suits(step: Entry, key: str, defaults: Entry) -> bool:
    match key:
        case "cwd" | "protect":
            return checkout_of(step) != "none" or kind_of(step).model.runner == "child"
        case "timeout" | "timeoutMs":
            return needs_a_worker(step)  # a limit that is meant for one attempt suits no person and no whole flow
        case "maxParallel":
            return "forEach" in step.nodes
        case "keep":
            return checkout_of(step) in ("shared", "own")
        case "permissions":
            return checkout_of(step) != "read"
        case "budget":
            return calls_a_model(step) or (key in defaults and defaults[key].wallclock_ms is not None)
        case "checkout":
            return step.get("transport") != "relay"
        case "dependsOn":
            return step.get("id") not in defaults.get(key, ())
        case "input":
            return all(binding.get("step") != step.get("id") for binding in defaults.get(key, {}).values())
    return True
