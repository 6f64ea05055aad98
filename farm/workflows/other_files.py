"""Files that come with workflows and are none: what to type instead."""

from farm.flows.document import Node
from farm.flows.problems import Report


def refuse_other_file(root: Node, report: Report) -> bool:
    if "taskPlugin" not in root.entries:
        return False
    report.error(root, "this is relay-flow's root config, not a workflow; use farm repo add", "not_a_workflow")
    return True
