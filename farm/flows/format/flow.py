"""How a flow file is written: its top-level keys, and the JSON Schema that follows from them."""

from dataclasses import replace

from farm.flows.document import Node
from farm.flows.format import values
from farm.flows.format.dialect import RELAYFLOWS_VERSION, Dialect
from farm.flows.format.params import DECLARATIONS
from farm.flows.format.sandbox import SandboxShape
from farm.flows.format.services import SERVICES
from farm.flows.format.setup import SetupShape
from farm.flows.format.shapes import Invalid, Json, Key, Keys, ListOf, MapOf, RefusedKey, Scalar, Writing
from farm.flows.format.step_values import BudgetShape
from farm.flows.format.steps import DEFAULTS, StepShape
from farm.flows.format.triggers import TRIGGER
from farm.flows.format.values import ANY_TEXT, NAME
from farm.flows.format.workspace import TOOLS, WORKSPACE


def _version(node: Node) -> str:
    if node.value != RELAYFLOWS_VERSION and not (node.text == "1" and node.value == 1):
        raise Invalid(
            f"must be 1 (or left out) for farm's own form, or '{RELAYFLOWS_VERSION}' for a Relayflows file,"
            f" not {node.describe()}"
        )
    return node.text


def _check_key(key: str) -> None:
    if not key.isprintable():
        raise Invalid("must be one line of printable characters")


_AGENT = Keys(
    "named agent",
    {
        "cli": Key(values.CLI, "Its CLI.", required=True),
        "model": Key(values.MODEL, "Its model.", required=True),
    },
)
_CONCURRENCY = Keys(
    "concurrency map",
    {
        "key": Key(
            replace(NAME, templates="filled", check=_check_key),
            "Runs with the same key share the limit; by default the flow's name.",
        ),
        "limit": Key(values.POSITIVE, "How many such runs may go on at once; by default 1."),
    },
    {
        "group": RefusedKey('is called "key" here'),
        "cancel-in-progress": RefusedKey("is not supported: a later run waits for its turn"),
    },
)

FLOW = Keys(
    "flow",
    {
        "version": Key(
            Scalar({"enum": [1, RELAYFLOWS_VERSION]}, _version),
            f"Leave it out for farm's own form; '{RELAYFLOWS_VERSION}' marks a Relayflows file.",
        ),
        "name": Key(values.OWN_NAME, "What the flow's runs are called; by default the file's name."),
        "description": Key(ANY_TEXT, "What the flow is for."),
        "cli": Key(values.CLI, "The CLI of llm and agent steps that name none."),
        "agents": Key(MapOf(values.TRIMMED_NAME, _AGENT), "Named pairs of a CLI and a model."),
        "budget": Key(BudgetShape(), "What a run may spend, such as $5/run.", code="budget_syntax_invalid"),
        "setup": Key(
            SetupShape(), "A command that installs dependencies. As {command, inputs}, runs share its result."
        ),
        "services": Key(SERVICES, "Programs, by name, that run beside each command and agent that has a checkout."),
        "secrets": Key(
            values.SECRETS, "Variables of the worker's environment for setup, and for steps that run in no sandbox."
        ),
        "sandbox": Key(
            SandboxShape(),
            "What every sandbox is granted. true: every step runs in one. false: none does, unless it says so.",
        ),
        "workspace": WORKSPACE,
        "tools": Key(TOOLS, 'Its "fs" means the same as "workspace".'),
        "defaults": Key(DEFAULTS, "Step keys, for every step that can take them."),
        "params": Key(DECLARATIONS, "The flow's parameters, which expressions read as params.NAME."),
        "concurrency": Key(_CONCURRENCY, "How many runs may go on at once."),
        "priority": Key(values.choice("low", "normal", "high"), "Whose steps get free slots first; by default normal."),
        "triggers": Key(ListOf(TRIGGER), "The events and schedules that start a run, after farm flow add."),
        "steps": Key(ListOf(StepShape(), filled=True), "The steps.", required=True),
    },
    {
        **dict.fromkeys(("cron", "timezone"), RefusedKey("belongs in a trigger: triggers: [{id: nightly, cron: ...}]")),
        **dict.fromkeys(
            ("env", "model", "timeout", "idleTimeout", "memoryLimit", "labels", "protect", "permissions", "args"),
            RefusedKey('is a step key; put it under "defaults"'),
        ),
        "handlerOn": RefusedKey('is a step here, with "always: true" and a "when" such as steps.ID.status == "failed"'),
        "inputs": RefusedKey('is called "params" here'),
        "nodes": RefusedKey('belongs to ticket workflows, which have no "steps"; a node runs a flow with "flow: FILE"'),
        "communication": RefusedKey(
            "needs Relayflows' hosted service; let the agents take turns, and pass each one's output on with \"input\""
        ),
    },
)


def json_schema() -> Json:
    definitions: Json = {}
    camel_case = FLOW.schema(Writing(Dialect(), definitions))
    snake_case = FLOW.schema(Writing(Dialect("relayflows", snake=True), definitions))
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "farm flow",
        "if": {"properties": {"version": {"const": RELAYFLOWS_VERSION}}, "required": ["version"]},
        "then": {"anyOf": [camel_case, snake_case]},
        "else": camel_case,
        "$defs": definitions,
    }
