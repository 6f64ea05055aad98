"""Reading a flow file and judging its format, which needs nothing but the file."""

from dataclasses import dataclass
from pathlib import Path

from farm.flows import rules
from farm.flows.defaults import apply_defaults
from farm.flows.dialect import detect_dialect, is_relayflows
from farm.flows.document import Node, excess, read_document
from farm.flows.format import FLOW
from farm.flows.graph import check_graph
from farm.flows.model import Form
from farm.flows.problems import Report
from farm.flows.shapes import Entry, Reading

_OLDER_PRODUCT = (
    "this file is for Relayflows' predecessor (version '1.0'), which farm does not read;"
    ' list its steps under a top-level "steps", each with an "id", and remove "version", "swarm" and "workflows"'
)


@dataclass(frozen=True)
class Draft:
    """As much of a flow as could be read, with its defaults merged into its steps."""

    path: Path
    form: Form
    top: Entry
    steps: list[Entry]
    triggers: list[Entry]


def read_draft(path: Path, report: Report) -> Draft | None:
    if (document := read_document(path, report)) is None:
        return None
    root = document.root
    if _is_from_the_older_product(root):
        report.error(root.entries.get("version", root), _OLDER_PRODUCT)
        return None
    if not is_relayflows(root):
        document.merge(report)
    reading = Reading(report, detect_dialect(root))
    if (top := reading.read(FLOW, root, "a flow file")) is None:
        return None
    steps, triggers = ([entry for entry, _ in top.each(key)] for key in ("steps", "triggers"))
    if "defaults" in top:
        defaults, times = top.nodes["defaults"], len(steps)
        if limit := excess(root.values + defaults.values * times, root.characters + defaults.characters * times):
            report.error(defaults, f'with "defaults" written out in every step, the flow passes the limit of {limit}')
            return None
        for step in steps:
            apply_defaults(step, top["defaults"])
    for step in steps:
        rules.check_step(step, reading)
    for trigger in triggers:
        rules.check_trigger(trigger, reading)
    rules.check_unique_ids(steps, "step", report)
    rules.check_unique_ids(triggers, "trigger", report)
    rules.check_agent_names(steps, top, report)
    rules.check_secrets(steps, top, report)
    check_graph(steps, reading)
    return Draft(path, reading.dialect.form, top, steps, triggers)


def _is_from_the_older_product(root: Node) -> bool:
    keys = root.entries
    return "steps" not in keys and ("swarm" in keys or ("workflows" in keys and "version" in keys))
