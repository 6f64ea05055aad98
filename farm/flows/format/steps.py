"""How each kind of step is written, and its defaults. Each key goes to the model's field of its name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

from farm.core.model.flow import AnyStep, ApprovalStep, CommandStep, FlowStep, ModelStep, PullRequestStep
from farm.flows.document import Node
from farm.flows.expressions.templates import fill, spans
from farm.flows.format import values
from farm.flows.format.gates import SchemaShape, Verification
from farm.flows.format.params import GIVEN
from farm.flows.format.sandbox import Grants, Host, SandboxShape
from farm.flows.format.services import SERVICES
from farm.flows.format.shapes import Entry, Invalid, Json, Key, Keys, ListOf, MapOf, Reading, RefusedKey, Writing
from farm.flows.format.step_values import BudgetShape, Condition, Glob, Items, Script
from farm.flows.format.values import BODY, BOOLEAN, NAME, POSITIVE, Text, choice, exactly
from farm.flows.names import objection_to_branch

_LONGEST_LEASE_MS = 900_000

_BINDING = Keys(
    "input binding",
    {
        "step": Key(NAME, "The step whose output is passed.", required=True),
        "path": Key(values.VALUE_PATH, "The keys and indexes that lead to a part of that output."),
    },
)
_CHOOSES_NO_WORKER = 'in farm; choose workers with "labels"'
_REQUIREMENTS = Keys(
    "requirements map",
    {
        "network": Key(
            BOOLEAN, "false: the step runs in a sandbox that reaches only its model. true: any public host."
        ),
        **{
            name: Key(shape, "No effect.", no_effect=_CHOOSES_NO_WORKER)
            for name, shape in {
                "execution": choice("batch", "interactive"),
                "workspace": BOOLEAN,
                "expectedDurationMs": POSITIVE,
                "preference": choice("cost", "latency", "reliability", "balanced"),
            }.items()
        },
    },
)
_RETRY = Keys(
    "retry map",
    {
        name: Key(exactly(value), "Back-off is fixed.", required=True)
        for name, value in {
            "initialBackoffMs": 100,
            "maxBackoffMs": 60_000,
            "multiplier": 2,
            "jitterPercent": 20,
        }.items()
    },
)
_SURFACES = Keys(
    "surfaces map",
    {
        "workspace": Key(
            ListOf(Keys("workspace surface", {"surface": Key(values.SURFACE, "A path.", required=True)})),
            "Parts of the workspace.",
        ),
        "streams": Key(ListOf(Keys("stream surface", {"stream": Key(Text(), "A name.", required=True)})), "Streams."),
        "external": Key(ListOf(values.SURFACE), "Things outside the checkout, such as pr://github/shop."),
    },
)
_PERMISSIONS = Keys(
    "permissions map",
    {
        "fileGlobs": Key(ListOf(Glob(upstream=True)), "Globs of all that the agent may change."),
        "networkAllowlist": Key(Grants(Host(upstream=True)), "All the hosts that it may reach, besides its model."),
        "accessPreset": Key(choice("readonly", "readwrite"), "readonly: the agent may change no file."),
    },
)


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def globs_in(written: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """Each item of a list of `Glob` stands for several."""
    return _distinct(chain.from_iterable(written))


def _surfaces(declared: Entry) -> tuple[str, ...]:
    workspace = (f"workspace:{item['surface']}" for item in declared.get("workspace", ()))
    streams = (f"stream:{item['stream']}" for item in declared.get("streams", ()))
    return _distinct((*workspace, *streams, *(f"external:{path}" for path in declared.get("external", ()))))


def _directory(doc: str) -> Key:
    return Key(values.RelativePath(directory=True), doc, convert=lambda path: path or None)


def _time_limit(doc: str) -> dict[str, Key]:
    return {
        "timeout": Key(values.duration(least_ms=1), f"{doc}, such as 90s, 10m or 1h30m."),
        "timeoutMs": Key(POSITIVE, f"{doc}, in milliseconds."),
    }


_ID = {"id": Key(values.OWN_NAME, "The step's name, unique in the flow.", required=True)}
_ORDER_KEYS = {
    "dependsOn": Key(ListOf(NAME), "The steps that must succeed first.", convert=_distinct),
    "when": Key(Condition(), "An expression. If it is false the step is skipped, and its dependents still run."),
    "forEach": Key(Items(), "A list, or an expression that gives one. The step runs once for each item."),
    "maxParallel": Key(POSITIVE, "How many items may run at once."),
    "allowFailure": Key(BOOLEAN, "Its failure, or an item's, is shown but stops nothing."),
    "always": Key(BOOLEAN, "It runs once its dependencies have ended or never will start, even after a cancel."),
}
_FANNING_OUT = ("forEach", "maxParallel")
_GRANT_KEYS = {
    "sandbox": Key(
        SandboxShape(),
        "false: it runs in no sandbox. true: in one, even before any agent. A map: likewise, and adds to the flow's.",
    ),
    "secrets": Key(values.SECRETS, "Variables of the worker's environment that the step and its gates get."),
    "services": Key(
        SERVICES, "Programs, by name, that run beside it and its gates, besides the flow's. {} goes without those."
    ),
}
_SHARED_KEYS = {
    **_ORDER_KEYS,
    **_GRANT_KEYS,
    "input": Key(MapOf(NAME, _BINDING), "Outputs of other steps, by the names under which this step gets them."),
    "output": Key(SchemaShape(boolean=False), "A JSON Schema. The reply or stdout is parsed as JSON and must fit it."),
    "verification": Key(Verification(), "A gate, or a list of gates that must all pass."),
    "maxIterations": Key(POSITIVE, "How many judged attempts the step gets, the first included."),
    **_time_limit("The time limit of one attempt"),
    "memoryLimit": Key(values.MEMORY, "The most memory that it may use with its services, such as 512M or 4G."),
    "cwd": _directory("The directory to work in, inside the checkout."),
    "env": Key(values.ENVIRONMENT, "Environment variables."),
    "labels": Key(ListOf(values.TRIMMED_NAME), "Only a worker with all of these takes the step.", convert=_distinct),
    "checkout": Key(
        choice("shared", "read", "own", "none"),
        "shared: takes its turn in the run's checkout. read: runs beside other readers."
        " own: a private copy, merged back. none: an empty directory.",
    ),
    "keep": Key(ListOf(Glob()), "Globs of ignored files, such as builds, that follow the run.", convert=globs_in),
    "budget": Key(BudgetShape(), "What the step may spend, over all its attempts.", code="budget_syntax_invalid"),
    "requirements": Key(_REQUIREMENTS, "Whether the step may use the network."),
    "retry": Key(_RETRY, "The back-off between attempts, which is fixed.", snake_only=True),
}
_MODEL_KEYS = {
    "cli": Key(values.CLI, "claude, codex, opencode, pi or a wrapper: a name on PATH, or a path from this file."),
    "model": Key(values.MODEL, "The model that the CLI is asked for."),
    "args": Key(values.ARGUMENTS, "More arguments for the CLI."),
    "idleTimeout": Key(
        values.duration(least_ms=1), "How long the CLI may print nothing before it is stopped.", field="idle_ms"
    ),
}


@dataclass(frozen=True)
class Kind:
    """All that the loader knows of one kind of step."""

    name: str  # its "type"
    model: type[AnyStep]  # which has the traits that a run needs too
    text_key: str  # the key that says what to do, and by which the kind is told
    text: Key
    keys: Mapping[str, Key]  # the optional ones
    refused: Mapping[str, RefusedKey] = field(default_factory=dict)
    output: Mapping[str, str] = field(default_factory=dict)  # its keys and their JSON types, where farm decides them
    checkout: str = "shared"  # by default
    needs_type: bool = False  # its text key alone would be a slip
    stands_alone: str | None = None  # what to say where its text key is taken for an option of another step

    @property
    def has_a_model(self) -> bool:
        return "cli" in self.keys

    @property
    def has_tools(self) -> bool:
        return "permissions" in self.keys

    @property
    def has_exit_code(self) -> bool:
        return "exit_code" in self.output

    @cached_property
    def shape(self) -> Keys:
        keys = {
            **_ID,
            "type": Key(choice(self.name), "The kind of step.", required=self.needs_type),
            self.text_key: replace(self.text, required=True),
            **self.keys,
        }
        foreign = {
            name: RefusedKey(f"is for {_kinds_with(name)} steps, not {self.name} ones")
            for name in _ALL_OPTIONAL_KEYS
            if name not in keys
        }
        foreign |= {
            it.text_key: RefusedKey(
                it.stands_alone or f'is for {it.name} steps; {self.name} ones take "{self.text_key}"'
            )
            for it in KINDS.values()
            if it is not self
        }
        return Keys(f"{self.name} step", keys, {**_REFUSED, **foreign, **self.refused})


_COMMAND = Kind(
    "deterministic",
    CommandStep,
    "command",
    Key(Script(), "A script, which stops at its first failure. A #! line chooses another language."),
    {
        **_SHARED_KEYS,
        "onNonZero": Key(choice("fail", "record"), "record: an exit code above 0 is kept as a success."),
        "lease_ms": Key(values.whole_number(1, _LONGEST_LEASE_MS), "A second time limit; the smaller one holds."),
    },
    output={"exit_code": "integer", "stdout_tail": "string", "stderr_tail": "string"},  # unless it has "output"
)
_AGENT = Kind(
    "agent",
    ModelStep,
    "instruction",
    Key(BODY, "The task for an agent, which has tools and may edit files.", field="prompt"),
    {
        **_SHARED_KEYS,
        **_MODEL_KEYS,
        "agent": Key(NAME, "One of the flow's agents, whose CLI and model the step uses."),
        "transport": Key(choice("direct", "relay"), "relay means checkout: none."),
        "recoveryMode": Key(
            choice("reset", "inspect", "manual"),
            "reset: every attempt starts from the step's first files. inspect: the next attempt keeps the files and"
            " is told what happened. manual: after a lost attempt, a person decides.",
            field="recovery",
        ),
        "surfaces": Key(
            _SURFACES, "What the step works on. Steps that declare the same surface never overlap.", convert=_surfaces
        ),
        "permissions": Key(_PERMISSIONS, "What the agent may change and reach."),
        "protect": Key(
            ListOf(Glob()),
            "Globs of files that the agent must leave as they were, besides the default ones.",
            convert=globs_in,
        ),
    },
)
_LLM = Kind(
    "llm",
    ModelStep,
    "prompt",
    Key(BODY, "The question for a model that only answers."),
    _SHARED_KEYS | _MODEL_KEYS,
    checkout="read",
    needs_type=True,
)
_APPROVAL = Kind(
    "approval",
    ApprovalStep,
    "approval",
    Key(BODY, "A question that a person answers with farm approve or farm reject.", field="question"),
    _ORDER_KEYS | _time_limit("How long to wait for the answer"),
    output={"approved": "boolean", "by": "string", "message": "string"},
    checkout="none",
    stands_alone='makes a step of its own; name that one in this step\'s "dependsOn"',
)
_CHILD_FLOW = Kind(
    "flow",
    FlowStep,
    "flow",
    Key(Text(trimmed=True, templates="fixed"), "Another flow file to run, by its path from this one."),
    {
        **_ORDER_KEYS,
        **_GRANT_KEYS,
        **_time_limit("The time limit of the whole child flow"),
        "params": Key(GIVEN, "Values for the child flow's parameters."),
        "env": Key(values.ENVIRONMENT, "Environment variables, beneath those of the child's steps."),
        "cwd": _directory("The directory that the child's steps start from."),
        "budget": Key(BudgetShape(), "What the whole child flow may spend.", code="budget_syntax_invalid"),
    },
    checkout="none",
)


def _check_branch(text: str) -> None:
    """What its expressions give is judged when the step runs."""
    if cause := objection_to_branch(fill(text, {expression: "x" for _, _, expression in spans(text)})):
        raise Invalid(cause)


_BRANCH = Text(check=_check_branch, templates="filled")

_PULL_REQUEST_KEYS = Keys(
    "pull request",
    {
        "title": Key(Text(templates="filled"), "One line. By default the flow's name."),
        "body": Key(Text(templates="filled"), "Markdown. By default what ran, with the gates' verdicts and the spend."),
        "base": Key(_BRANCH, "The branch to merge into. By default that of --ref, or the repository's base."),
        "branch": Key(_BRANCH, "The branch to push to. By default farm/ and the run's id."),
        "draft": Key(BOOLEAN, "Open it as a draft."),
    },
    {"merge": RefusedKey('is for a workflow\'s "type: pullRequest" node; a step only opens the pull request')},
)
_ONE_SET_OF_FILES = RefusedKey(
    "is not for a pullRequest step, since a run has one set of files; submit a run for each pull request"
)
_PULL_REQUEST = Kind(
    "pullRequest",
    PullRequestStep,
    "pullRequest",
    Key(_PULL_REQUEST_KEYS, "Pushes the run's changes, and opens or updates a pull request.", inline=True),
    {name: key for name, key in _ORDER_KEYS.items() if name not in _FANNING_OUT}
    | _time_limit("How long to keep trying the forge"),
    refused=dict.fromkeys(_FANNING_OUT, _ONE_SET_OF_FILES),
    output={"number": "integer", "url": "string", "branch": "string", "commit": "string"},
    checkout="none",
    stands_alone='makes a step of its own; name this one in that step\'s "dependsOn"',
)

KINDS = {kind.name: kind for kind in (_COMMAND, _AGENT, _LLM, _APPROVAL, _CHILD_FLOW, _PULL_REQUEST)}
# For a step whose kind could not be told. That has its error, so it is judged as a worker's step, and no further.
UNKNOWN = Kind("", CommandStep, "", _COMMAND.text, {})


def kind_of(step: Entry) -> Kind:
    return KINDS.get(step.get("type", ""), UNKNOWN)


def needs_a_worker(step: Entry) -> bool:
    return kind_of(step).model.runner == "worker"


def checkout_of(step: Entry) -> str:
    return "none" if step.get("transport") == "relay" else str(step.get("checkout", kind_of(step).checkout))


def reviews_of(step: Entry) -> list[Entry]:
    return [gate for gate in step.get("verification", ()) if gate["type"] == "review"]


def gets_flows_services(step: Entry) -> bool:
    """Their commands are among the run's files, and a model that only answers has no use for them."""
    kind = kind_of(step)
    has_programs = any(gate["type"] == "subprocess_gate" for gate in step.get("verification", ()))
    can_use_them = kind.has_tools or kind.has_exit_code or has_programs
    return kind.model.runner == "child" or (can_use_them and checkout_of(step) != "none")


def calls_a_model(step: Entry) -> bool:
    return not kind_of(step).has_exit_code or bool(reviews_of(step))


def publishing_kind(step: Entry) -> Kind | None:
    return next((kind for kind in KINDS.values() if kind.model.publishes and kind.text_key in step), None)


_ALL_OPTIONAL_KEYS = {name: _SHARED_KEYS.get(name, key) for it in KINDS.values() for name, key in it.keys.items()}
_TEXTS = {kind.text_key: kind.text for kind in KINDS.values()}
_HELPERS = ("slack", "github", "linear")
_REFUSED = {
    **dict.fromkeys(
        _HELPERS,
        RefusedKey("steps need Relayflows' hosted service; call the provider from a command", "helper_unsupported"),
    ),
    "setup": RefusedKey("belongs at the top of the flow; what one step alone needs can go in a step before it"),
    "priority": RefusedKey("belongs at the top of the flow, and holds for the whole run"),
    "concurrency": RefusedKey('belongs at the top of the flow; to limit the items of a step, use "maxParallel"'),
    "parallel": RefusedKey('is called "forEach" here, which takes the list; "maxParallel" limits how many run at once'),
    "memory": RefusedKey(
        'needs Relayflows\' hosted service; keep notes in a file, or pass them with "input". For RAM, use "memoryLimit"'
    ),
    "resume": RefusedKey('is not supported; pass what the earlier step found with "input"'),
    "transportRetries": RefusedKey('is not supported: a lost attempt restarts by itself; see also "maxIterations"'),
}


def _kinds_with(name: str) -> str:
    simplest_first = dict.fromkeys((_COMMAND.name, _LLM.name, *KINDS))
    *others, last = (kind for kind in simplest_first if name in KINDS[kind].keys)
    return f"{', '.join(others)} and {last}" if others else last


_UNKNOWN_STEP = Keys(
    "step",
    {
        **_ID,
        "type": Key(choice(*KINDS), "The kind of step."),
        **_TEXTS,
        **_ALL_OPTIONAL_KEYS,
    },
    _REFUSED,
)
_SAYS_WHAT_TO_DO = {"type", *_TEXTS, *_HELPERS}


class StepShape:
    """A step of any kind. Its entry has "type" whenever the kind could be told."""

    def read(self, node: Node, name: str, reading: Reading) -> Entry:
        if (kind := self._kind(node, reading)) is not None:
            step = kind.shape.read(node, name, reading)
            step["type"] = kind.name
            return step
        step = _UNKNOWN_STEP.read(node, name, reading)
        if "prompt" in step.nodes and not step.was_written("type"):
            message = '"prompt" needs "type: llm", a step that only answers; for an agent with tools, use "instruction"'
            reading.error(node.key("prompt"), message)
        elif not any(map(step.was_written, _SAYS_WHAT_TO_DO)):
            keys = ", ".join(f'"{it.text_key}"' for it in KINDS.values() if not it.needs_type)
            reading.error(node, f'the step needs {keys}, or "type: llm" and "prompt"')
        return step

    def schema(self, writing: Writing) -> Json:
        return {"anyOf": [kind.shape.schema(writing) for kind in KINDS.values()]}

    def _kind(self, node: Node, reading: Reading) -> Kind | None:
        if declared := node.entries.get("type"):
            return KINDS.get(declared.text)
        written = (it for it in KINDS.values() if reading.dialect.spell(it.text_key) in node.entries)
        return next((it for it in written if not it.needs_type), None)


DEFAULTS = Keys(
    "defaults map",
    {name: key for name, key in _ALL_OPTIONAL_KEYS.items() if name not in ("params", "services")},
    _REFUSED
    | dict.fromkeys(("id", "type", "params", *_TEXTS), RefusedKey("has no default; each step states its own"))
    | {"services": RefusedKey("belongs at the top of the flow, from where the steps get them")},
)
