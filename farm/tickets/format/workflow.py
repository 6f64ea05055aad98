"""How a workflow file is written: its routes, its nodes and its top-level keys, and the JSON Schema of them all.

A work node's entry is that of a step too.
"""

from dataclasses import replace
from typing import get_args

from farm.core import limits
from farm.core.model.pull_request import MergeMethod
from farm.core.model.ticket import DEFAULT_ROUTE_LIMIT, END, START, Cause
from farm.core.text import quoted
from farm.flows.document import Node
from farm.flows.format.dialect import Dialect
from farm.flows.format.flow import FLOW
from farm.flows.format.shapes import Entry, Invalid, Json, Key, Keys, ListOf, Reading, RefusedKey, Writing, entries_of
from farm.flows.format.steps import KINDS
from farm.flows.format.values import BOOLEAN, POSITIVE, Text, choice
from farm.tickets.format.values import BRANCH_PREFIX, LINE, NODE_NAME, NUDGE, TASK_CONFIG, WORKFLOW_NAME, AsTyped, Prose
from farm.worker.visit_reports.parser import squeezed

PULL_REQUEST, MERGE = "pullRequest", "merge"
_SAYS_WHAT_TO_DO = ("description", "instruction", "flow", "prompt")

_ROUTE_KEYS = {
    "target": Key(NODE_NAME, "The node to go to.", required=True),
    "when": Key(AsTyped(), "Prose that helps the agent choose. It is never evaluated."),
}
_ROUTE = Keys(
    "route",
    {
        **_ROUTE_KEYS,
        "limit": Key(
            POSITIVE, f"How often a ticket takes it before a person is asked; {DEFAULT_ROUTE_LIMIT} if unsaid."
        ),
    },
    {
        "status": RefusedKey('is for the routes of "start"; to set a status, give the target a "transitionTo"'),
        "cause": RefusedKey('is for the failure routes of a node of "type: pullRequest" or "type: merge"'),
    },
)
_WAY_BACK = Keys(
    "route of a pull request",
    {
        **{name: _ROUTE.keys[name] for name in ("target", "limit")},
        "cause": Key(choice(*get_args(Cause)), "What it is taken for; if unsaid, whatever no other route names."),
    },
    dict.fromkeys(
        ("when", "on", "for"), RefusedKey('is called "cause" here, and is checks, review, conflict or integration')
    ),
)
_WAY_BACK_FROM_A_MERGE = Keys(
    "route of a merge node",
    {**_WAY_BACK.keys, "cause": replace(_WAY_BACK.keys["cause"], shape=choice("conflict", "integration"))},
    dict.fromkeys(("when", "on", "for"), RefusedKey('is called "cause" here, and is conflict or integration')),
)
_ENTRY = Keys(
    "route of start",
    {**_ROUTE_KEYS, "status": Key(LINE, "A ticket with this status enters here.")},
    {"limit": RefusedKey('is not for the routes of "start", which a ticket takes once')},
)


_STATE_LABELS = Keys(
    "stateLabels map",
    {
        "working": Key(LINE, "The ticket's label while agents work on it."),
        "waiting": Key(LINE, "Its label while it waits for a person."),
    },
)
_OLD = "is from relay-flow's format before its rewrite"


class _Routes(ListOf):
    def read(self, node: Node, name: str, reading: Reading) -> list[Entry | None]:
        if node.value is None:
            return []
        if bare := next((it for it in node.items or [node] if isinstance(it.value, str)), None):
            raise Invalid(f"must be a list of routes, such as [{{target: {quoted(bare.text)}}}]")
        return super().read(node, name, reading)


_NOT_ON_NODES = {
    "id": RefusedKey("is not needed: a node's name is its key"),
    "dependsOn": RefusedKey('is for the steps of a flow; nodes are ordered by "onSuccess" and "onFailure"'),
    "when": RefusedKey("belongs on a route, as prose; a visit is never skipped"),
    **dict.fromkeys(
        ("forEach", "maxParallel"), RefusedKey('is for the steps of a flow; let the node run one with "flow: FILE"')
    ),
    "allowFailure": RefusedKey('is for the steps of a flow; a node\'s failure follows "onFailure"'),
    "always": RefusedKey("is for the steps of a flow; a node is visited when a route leads to it"),
    "input": RefusedKey("is for the steps of a flow; an agent is shown the earlier reports anyway"),
    "surfaces": RefusedKey("is for the steps of a flow; a ticket's visits never overlap"),
    "output": RefusedKey("cannot be set on a node, whose output is its report"),
    **dict.fromkeys(
        ("command", "onNonZero", "lease_ms"),
        RefusedKey('is for the steps of a flow; run a command as a gate under "verification", or in a "flow"'),
    ),
    "prompt": RefusedKey('is called "description" here'),
    "approval": RefusedKey('is for the steps of a flow; "type: hitl" has a person approve the node\'s report'),
    "pullRequest": RefusedKey('is for the steps of a flow; write a node of "type: pullRequest"'),
    **dict.fromkeys(("merge", "draft", "checks"), RefusedKey('is for a node of "type: pullRequest"')),
    **dict.fromkeys(
        ("mergeMethod", "deleteBranch"), RefusedKey('is for a node of "type: pullRequest" or "type: merge"')
    ),
    "setup": RefusedKey("belongs at the top of the workflow"),
    **dict.fromkeys(("filters", "transitionTo", "assignee"), RefusedKey('belongs under "taskConfig"')),
}
_STEP_KEYS = {
    kind: {name: key for name, key in KINDS[kind].keys.items() if name not in _NOT_ON_NODES}
    for kind in ("agent", "flow")
}
_STEP_KEYS["agent"]["agent"] = Key(LINE, "One of the workflow's agents, or else a profile of the CLI.")

_CONFIG = {"taskConfig": Key(TASK_CONFIG, "Settings for the tracker, over those of the workflow.")}
_WORK_KEYS = {
    "type": Key(
        choice("agent", "hitl"), "hitl: a person approves each report. See also pullRequest, merge.", required=True
    ),
    "description": Key(Prose(Text()), "The work to do."),
    **_CONFIG,
    "onSuccess": Key(_Routes(_ROUTE), "Where the ticket may go after a success."),
    "onFailure": Key(_Routes(_ROUTE), "Where it may go after a failure. A failed gate takes the first."),
    "fallbackStatus": Key(LINE, "The ticket's status while the node cannot go on without a person."),
}
_AGENT_KEYS = {
    **_WORK_KEYS,
    "instruction": Key(Prose(Text()), "Added to the description."),
    "nudgePrompt": Key(NUDGE, "Added to the prompt of each visit, with {{name}} filled in."),
    **_STEP_KEYS["agent"],
}
_FLOW_KEYS = {
    **_WORK_KEYS,
    "type": replace(_WORK_KEYS["type"], required=False),
    "flow": Key(Text(trimmed=True, templates="fixed"), "The flow file to run, by its path from this one.", True),
    **_STEP_KEYS["flow"],
}
_AGENT_NODE = Keys("work node", _AGENT_KEYS, _NOT_ON_NODES | {"params": RefusedKey('is for a node with a "flow"')})
_FLOW_NODE = Keys(
    "flow node",
    _FLOW_KEYS,
    _NOT_ON_NODES
    | {
        name: RefusedKey('is for a node with an agent; this one runs a "flow", so set it on the steps there')
        for name in _AGENT_KEYS
        if name not in _FLOW_KEYS
    },
)
_PULL_KEYS = {
    "type": Key(choice(PULL_REQUEST), "It opens or updates the ticket's pull request, and waits for it.", True),
    "merge": Key(BOOLEAN, "true: farm merges the commit that is green and that a person has approved."),
    "mergeMethod": Key(choice(*get_args(MergeMethod)), "How; if unsaid, one that the forge allows."),
    "draft": Key(BOOLEAN, "true: it is opened as a draft."),
    "checks": Key(ListOf(NODE_NAME, distinct=True), "The checks that count. If unsaid all do, and there must be one."),
    "verification": replace(
        _STEP_KEYS["agent"]["verification"], doc="The gates for the merged tree; if unsaid, the ticket's own."
    ),
    "deleteBranch": Key(BOOLEAN, "true: the ticket's branch is deleted once it is merged."),
    "description": Key(Prose(Text()), "For the file's readers."),
    **_CONFIG,
    "onSuccess": Key(_Routes(_ROUTE), "Where the ticket goes once it is merged."),
    "onFailure": Key(_Routes(_WAY_BACK), "Where it goes after red checks, requested changes or a conflict."),
    "fallbackStatus": _WORK_KEYS["fallbackStatus"],
}
_MERGE_KEYS = {name: key for name, key in _PULL_KEYS.items() if name not in ("merge", "draft", "checks")} | {
    "type": Key(choice(MERGE), "It merges the ticket's branch into its base, with git alone.", True),
    "onFailure": Key(_Routes(_WAY_BACK_FROM_A_MERGE), "Where it goes after a conflict, or if the merged tree fails."),
}
_LANDING_NODES = {
    kind: Keys(
        f"{kind} node",
        keys,
        {
            name: RefusedKey(f"is not for a {kind} node, which runs no step")
            for name in (*_NOT_ON_NODES, *_AGENT_KEYS, *_FLOW_KEYS)
            if name not in keys
        }
        | dict.fromkeys(("title", "body"), RefusedKey("follows from the ticket and its reports"))
        | dict.fromkeys(
            ("base", "branch"), RefusedKey('follows from the repository\'s --base and from "branchPrefix"')
        ),
    )
    for kind, keys in ((PULL_REQUEST, _PULL_KEYS), (MERGE, _MERGE_KEYS))
}
_NO_WORK = dict.fromkeys(
    (*_AGENT_KEYS, *_FLOW_KEYS), RefusedKey('is for work nodes; nothing runs at "start" and "end"')
)
# The routes that these two must not have are read, so that the graph's rules speak of them.
_TERMINALS = {
    START: Keys(
        "start node",
        {
            **_CONFIG,
            "onSuccess": Key(_Routes(_ENTRY), "Where a ticket begins."),
            "onFailure": Key(_Routes(_ROUTE), "Must be empty."),
        },
        _NO_WORK,
    ),
    END: Keys(
        "end node",
        {**_CONFIG, **dict.fromkeys(("onSuccess", "onFailure"), Key(_Routes(_ROUTE), "Must be empty."))},
        _NO_WORK,
    ),
}

DEFAULTS = Keys(
    "node defaults map",
    {name: key for name, key in _STEP_KEYS["agent"].items() if name != "services"},
    _NOT_ON_NODES
    | {
        name: RefusedKey("has no default; each node states its own")
        for name in (*_AGENT_KEYS, *_FLOW_KEYS)
        if name not in _STEP_KEYS["agent"]
    }
    | dict.fromkeys(
        ("taskConfig", "services", "priority"),
        RefusedKey("belongs at the top of the workflow, from where every node inherits it"),
    ),
)


def lands(node: Entry) -> bool:
    """Whether it is a `pullRequest` or a `merge` node."""
    return "type" in node.nodes and _landing_keys(node.nodes["type"]) is not None


class Nodes:
    def read(self, node: Node, name: str, reading: Reading) -> Entry:
        nodes, written = Entry(node), entries_of(node, reading)
        if len(written) > limits.NODES:
            raise Invalid(f"has {len(written):,} nodes, more than the limit of {limits.NODES:,}")
        for key, child in written.items():
            nodes.nodes[key] = child
            reading.read(LINE, replace(node.key(key), value=key), f"the node name {quoted(key)}")
            if child.value is None:
                child = replace(node.key(key), value={}, keys={})
            if (entry := self._read_node(key, child, reading)) is not None:
                nodes[key] = entry
        return nodes

    def schema(self, writing: Writing) -> Json:
        start, end = (keys.schema(writing) for keys in _TERMINALS.values())
        return {
            "type": "object",
            "properties": {START: start, END: {"anyOf": [end, {"type": "null"}]}},
            "required": [START, END],
            "additionalProperties": {
                "anyOf": [it.schema(writing) for it in (_AGENT_NODE, _FLOW_NODE, *_LANDING_NODES.values())]
            },
        }

    def _read_node(self, name: str, node: Node, reading: Reading) -> Entry | None:
        what, keys = f"the node {quoted(name)}", _TERMINALS.get(name) or _keys_of(node)
        entry: Entry | None = reading.read(keys, node, what)
        if entry is not None and keys is _AGENT_NODE and not any(map(entry.was_written, _SAYS_WHAT_TO_DO)):
            reading.error(node, f'{what} needs "description", which tells its agent what to do')
        return entry


def _keys_of(node: Node) -> Keys:
    if "type" in node.entries and (keys := _landing_keys(node.entries["type"])):
        return keys
    return _FLOW_NODE if "flow" in node.entries else _AGENT_NODE


def _landing_keys(kind: Node) -> Keys | None:
    """However it is spelt, so that only its spelling gets an error."""
    return next((keys for name, keys in _LANDING_NODES.items() if squeezed(kind.text) == name.lower()), None)


WORKFLOW = Keys(
    "workflow",
    {
        "name": Key(WORKFLOW_NAME, "Its name. Its tickets get the label wf:NAME.", required=True),
        "repos": Key(ListOf(NODE_NAME, filled=True, distinct=True), "Repositories from farm repo add.", required=True),
        "taskConfig": Key(TASK_CONFIG, "Settings for the tracker, over those of the repository."),
        "nodes": Key(Nodes(), "start, end and the work nodes between them.", required=True),
        "cli": replace(FLOW.keys["cli"], doc="The CLI of nodes that name none; by default the repository's."),
        **{name: FLOW.keys[name] for name in ("agents", "setup", "services", "secrets", "sandbox", "priority")},
        "defaults": Key(DEFAULTS, "Step keys, for every work node that can take them."),
        "budget": replace(FLOW.keys["budget"], doc="What one ticket may spend, over all its visits."),
        "maxTickets": Key(POSITIVE, "How many tickets may be in progress at once."),
        "report": Key(choice("labelled", "handoff"), "The form of report with which agents end a visit."),
        "mailboxes": Key(BOOLEAN, "false: nodes get no child tickets, and comments go on the ticket itself."),
        "branchPrefix": Key(BRANCH_PREFIX, "Branches are called PREFIX/KEY-title, in place of farm/KEY."),
        "stateLabels": Key(_STATE_LABELS, "Labels that show where a ticket stands."),
        "cleanupRunnerOnEnd": Key(BOOLEAN, "Either way, an ended walk's checkout is removed; its branch stays."),
    },
    {
        "tasks": RefusedKey(f'{_OLD}; the tracker is set with farm repo add, and filters go under "taskConfig"'),
        "runner": RefusedKey(f"{_OLD}; remove it, since agents run on farm's workers"),
        "closeOn": RefusedKey(f'{_OLD}; a ticket is closed when a route takes it to "end"'),
        "pollIntervalSeconds": RefusedKey("is not a workflow's to set; remove it"),
        "version": RefusedKey("is for flows; remove it"),
        **dict.fromkeys(("triggers", "params"), RefusedKey("is for flows; a workflow is started by tickets")),
        "concurrency": RefusedKey('is called "maxTickets" here'),
        "filters": RefusedKey('belongs under "taskConfig"'),
        **dict.fromkeys(
            ("env", "model", "timeout", "idleTimeout", "memoryLimit", "protect", "permissions", "args", "verification"),
            RefusedKey('is a node\'s key; put it under "defaults"'),
        ),
        "labels": RefusedKey(
            'belongs under "taskConfig.filters" to choose tickets, or under "defaults" to choose workers'
        ),
    },
)


def json_schema() -> Json:
    definitions: Json = {}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "farm workflow",
        **WORKFLOW.schema(Writing(Dialect(), definitions)),
        "$defs": definitions,
    }
