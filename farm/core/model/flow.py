"""A flow as farm runs it: one model for every form of file, with defaults resolved.

A run keeps this as its definition, so it is a stored format: add fields with defaults, and rename none.
"""

import glob
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache
from graphlib import CycleError, TopologicalSorter
from operator import not_
from typing import Annotated, ClassVar, Literal, Self, TypeVar

from pydantic import Field, JsonValue, model_validator

from farm.core import limits
from farm.core.model.record import Record

Name = Annotated[str, Field(pattern=r"^[^\x00]+$")]
Schema = dict[str, JsonValue] | bool
ValuePath = tuple[str | int, ...]
Form = Literal["farm", "relayflows"]
Shell = Literal["sh", "bash"]  # `/bin/sh -c` and no more; or bash that stops at a failure, or the script's `#!` line
Priority = Literal["high", "normal", "low"]  # in the order of their turns
Checkout = Literal["shared", "read", "own", "none"]
Recovery = Literal["reset", "inspect", "manual"]
# Who carries a step out: a worker, a person, the steps of a child flow, or the coordinator, by a job in its outbox.
Runner = Literal["worker", "person", "child", "job"]
Snapshot = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]  # the id of a commit in the snapshot store
MemoryLimit = Annotated[int | None, Field(ge=limits.LEAST_MEMORY_BYTES, lt=2**63, exclude_if=not_)]  # in bytes

_Value = TypeVar("_Value")
Templated = Annotated[_Value, "templated"]  # a `${{ }}` in any text within is filled in before the step runs
Globs = Annotated[_Value, "templated", "globs"]


@cache
def fields_marked(model: type[Record], mark: Literal["templated", "globs"]) -> tuple[str, ...]:
    return tuple(name for name, it in model.model_fields.items() if mark in it.metadata)


@dataclass(frozen=True)
class Options:
    """All that a file's form means once it has been read. The defaults are those of farm's own."""

    templates: bool = True  # if not, a `${{ }}` in a text is just text
    shell: Shell = "bash"
    command_timeout_ms: int = 3_600_000
    model_timeout_ms: int | None = 3_600_000
    default_models: Mapping[str, str] = field(default_factory=dict)  # by the CLI's name
    stale_after_ms: int | None = None  # for a trigger that names none

    # How a reply becomes an output.
    json_among_prose: bool = True  # a fenced block counts though there is text around it
    agents_keep_to_schemas: bool = True  # if not, an agent's reply is JSON only if it begins with a brace
    narration: bool = False  # the reply includes what the model said on its way
    artifacts_by_content: bool = False  # a file that was written again as it was has not changed

    # What gates judge.
    gates_read_output: bool = False  # a model's output, which may be JSON, in place of its reply
    contains_reads_stdout_tail: bool = False  # of any output that has one
    artifacts_from_output: bool = False  # `artifact_exists` looks in its list, and not at the files
    nul_fails_gate: bool = False  # since it cannot be in `$INPUT`, though it can be in the file
    gate_seconds: float | None = None  # the limit of a gate's command, if not the step's own


# Runs, added flows and the orders of protocol 1 hold a form, so this is where one becomes options.
OPTIONS: Mapping[Form, Options] = {
    "farm": Options(),
    "relayflows": Options(
        templates=False,
        shell="sh",
        command_timeout_ms=30_000,
        model_timeout_ms=None,
        default_models={"claude": "claude-opus-5"},
        stale_after_ms=300_000,
        json_among_prose=False,
        agents_keep_to_schemas=False,
        narration=True,
        artifacts_by_content=True,
        gates_read_output=True,
        contains_reads_stdout_tail=True,
        artifacts_from_output=True,
        nul_fails_gate=True,
        gate_seconds=30,
    ),
}


_Grants = Annotated[tuple[str, ...], Field(exclude_if=not_)]


class Sandbox(Record):
    """What a step or a gate is granted in its sandbox. One that has none of these never runs in one.

    Nearly every step has one, so the journal and the orders leave its defaults out.
    """

    always: bool = Field(default=False, exclude_if=not_)  # a command's too that comes before any agent
    network: _Grants = ()  # `host`, `*.host`, `host:port` or `*`, in lower case
    setup_hosts: bool = Field(default=True, exclude_if=bool)  # it may also reach those that `setup` has used
    read: _Grants = ()  # paths on the host: absolute, or from `~/`
    write: _Grants = ()


class Service(Record):
    """A program that runs beside a step and its gates."""

    command: str
    ready: str | None = None  # exits with 0 once it can be used


class OutputContains(Record):
    type: Literal["output_contains"] = "output_contains"
    value: Templated[str]


class JsonSchema(Record):
    type: Literal["json_schema"] = "json_schema"
    json_schema: Schema


class ReferencesInput(Record):
    type: Literal["references_input"] = "references_input"
    input_key: str
    at: ValuePath | None = None


class SubprocessGate(Record):
    type: Literal["subprocess_gate"] = "subprocess_gate"
    command: str
    at: ValuePath | None = None
    sandbox: Sandbox | None = None


class WordCountBounds(Record):
    type: Literal["word_count_bounds"] = "word_count_bounds"
    min: int | None = None
    max: int | None = None


class RegexMatch(Record):
    type: Literal["regex_match"] = "regex_match"
    pattern: str
    flags: str = ""
    at: ValuePath | None = None


class ArtifactExists(Record):
    type: Literal["artifact_exists"] = "artifact_exists"
    path: Templated[str]


class StepsGreen(Record):
    type: Literal["steps_green"] = "steps_green"
    ids: tuple[str, ...]


class Review(Record):
    type: Literal["review"] = "review"
    instruction: Templated[str]
    cli: str
    model: str | None = None
    args: Templated[tuple[str, ...]] = ()
    sandbox: Sandbox | None = None


class ExitCode(Record):
    type: Literal["exit_code"] = "exit_code"


Gate = Annotated[
    ExitCode
    | OutputContains
    | JsonSchema
    | ReferencesInput
    | SubprocessGate
    | WordCountBounds
    | RegexMatch
    | ArtifactExists
    | StepsGreen
    | Review,
    Field(discriminator="type"),
]


class Binding(Record):
    step: str
    path: ValuePath = ()


class Price(Record):
    """Dollars for a million tokens."""

    input: Decimal
    output: Decimal
    cached: Decimal  # input that is read from the cache


class Budget(Record):
    tokens: int | None = None
    tokens_in: int | None = None
    tokens_out: int | None = None
    dollars: Decimal | None = Field(default=None, max_digits=60)
    wallclock_ms: int | None = None
    window: Literal["run", "day"] = "run"
    # For a model with no known price. "cautious" yields to any other budget's price. With none, such a model is free.
    default_price: Price | Literal["cautious"] | None = None


class Param(Record):
    type: Literal["string", "integer", "number", "boolean", "array", "object"] = "string"
    default: JsonValue = None  # without one, it is required
    description: str = ""


class Concurrency(Record):
    key: str | None = None  # a template; the flow's name if there is none
    limit: int = Field(default=1, ge=1)


class Trigger(Record):
    id: Name
    event_type: str | None = None
    pattern: dict[str, JsonValue] | None = None
    dedupe_key_template: str | None = None
    stale_after_ms: int | None = Field(default=None, ge=1)
    cron: str | None = None
    timezone: str = "UTC"


class ReportForm(Record):
    """The report with which an agent must end a visit to a workflow's node. The step's output is that report."""

    style: Literal["labelled", "handoff"] = "labelled"
    node: str
    on_success: tuple[str, ...]  # the targets; the first is the default of a hand-off
    on_failure: tuple[str, ...]
    aliases: dict[str, str] = Field(default_factory=dict)  # other names of nodes, such as their statuses


class _Step(Record):
    """What all kinds share. Code that must treat kinds differently asks for these traits, and not for the type."""

    runner: ClassVar[Runner] = "worker"
    takes_messages: ClassVar[bool] = False
    sees_files: ClassVar[bool] = False  # the run's, as they stand, though it has no checkout
    publishes: ClassVar[str | None] = None  # what it opens on the repository's forge, with those files

    id: Name
    depends_on: tuple[str, ...] = ()
    input: dict[str, Binding] = Field(default_factory=dict)
    gates: Templated[tuple[Gate, ...]] = ()
    output: Schema | None = None
    max_iterations: int = Field(default=1, ge=1)
    timeout_ms: int | None = Field(default=None, ge=1)
    memory_limit: MemoryLimit = None
    cwd: Templated[str | None] = None
    env: Templated[dict[str, str]] = Field(default_factory=dict)
    shell: Shell = "sh"  # of its command and its gates'. All the steps of one file have the same.
    labels: tuple[str, ...] = ()
    checkout: Checkout = "shared"
    keep: Globs[tuple[str, ...]] = ()
    budget: Budget | None = None
    sandbox: Sandbox | None = None  # of its own work; each gate has its own
    secrets: tuple[str, ...] = ()  # names of variables, for it and its gates
    services: dict[str, Service] = Field(default_factory=dict, exclude_if=not_)  # the flow's too
    clean_gates: bool = Field(default=False, exclude_if=not_)  # false in what was started under earlier rules
    when: str | None = None  # these two are expressions
    for_each: str | None = None
    max_parallel: int | None = Field(default=None, ge=1)
    allow_failure: bool = False
    always: bool = False
    mentions: dict[str, bool] = Field(default_factory=dict)  # the steps that its expressions name: is the output read?

    @property
    def clis(self) -> tuple[str, ...]:
        """The agent CLIs that the step and its gates run."""
        return tuple(gate.cli for gate in self.gates if isinstance(gate, Review))

    @property
    def touches_files(self) -> bool:
        """Whether an agent of its own or of a gate's may write in the run's files."""
        return self.checkout != "none" and bool(self.clis)

    @property
    def drops_ignored_files(self) -> bool:
        """Whether it is an agent or a check, whose ignored files reach neither its gates nor later steps."""
        return False

    @property
    def kept(self) -> tuple[str, ...]:
        """Its `keep`, and the files that its gates ask for, which are delivered even if git ignores them."""
        asked = (it.path for it in self.gates if isinstance(it, ArtifactExists) and self.drops_ignored_files)
        paths = (posixpath.normpath(posixpath.join(self.cwd or "", it)) for it in asked)
        return (*self.keep, *(f"./{glob.escape(it)}" for it in paths if not it.startswith(("/", "../"))))

    @property
    def globs(self) -> tuple[str, ...]:
        return tuple(it for name in fields_marked(type(self), "globs") for it in getattr(self, name) or ())

    @property
    def child(self) -> "Flow | None":
        return None

    @property
    def command_gates(self) -> tuple[SubprocessGate, ...]:
        """Those that judge the run's files by a command, and so can judge what a merge makes of them."""
        return () if self.checkout == "none" else tuple(it for it in self.gates if isinstance(it, SubprocessGate))

    @property
    def green_ids(self) -> tuple[str, ...]:
        """The steps whose exit codes this step's gates judge."""
        return tuple(id for gate in self.gates if isinstance(gate, StepsGreen) for id in gate.ids)

    @property
    def dependencies(self) -> frozenset[str]:
        """Every step that must end first, declared or implied."""
        bound = (binding.step for binding in self.input.values())
        return frozenset((*self.depends_on, *bound, *self.green_ids, *self.mentions))


class CommandStep(_Step):
    noun: ClassVar[str] = "a command"

    type: Literal["deterministic"] = "deterministic"
    command: str
    on_non_zero: Literal["fail", "record"] = "fail"
    protect: tuple[str, ...] = Field(default=(), exclude_if=not_)  # only a check has it, as it does `clean_gates`

    @property
    def drops_ignored_files(self) -> bool:
        return self.clean_gates


class ModelStep(_Step):
    """An `llm` step, which only answers, or an `agent` step, which has tools."""

    takes_messages = True

    type: Literal["llm", "agent"]
    prompt: Templated[str]
    cli: str  # a bare name, or an absolute path
    model: str | None = None
    args: Templated[tuple[str, ...]] = ()
    idle_ms: int | None = Field(default=None, ge=1)  # how long its CLI may print nothing
    protect: Globs[tuple[str, ...]] = ()  # from the checkout's top: what it must leave as it was
    may_change: Globs[tuple[str, ...] | None] = None  # all that it may change; empty for a read-only agent
    recovery: Recovery | None = None
    surfaces: tuple[str, ...] = ()  # each is `workspace:`, `stream:` or `external:`, then what was declared
    profile: str | None = None  # for the CLIs that have named agents or roles
    report: ReportForm | None = None
    wrapped: bool = False  # its CLI is a wrapper, whose tools farm cannot take away

    @property
    def has_tools(self) -> bool:
        return self.type == "agent" or self.wrapped

    @property
    def touches_files(self) -> bool:
        return self.checkout != "none" and (self.has_tools or bool(super().clis))

    @property
    def drops_ignored_files(self) -> bool:
        return self.clean_gates and self.has_tools

    @property
    def access(self) -> Literal["none", "read", "write"]:
        """What its CLI may do with the files."""
        if self.type == "llm":
            return "none"
        return "read" if self.may_change == () or self.checkout == "read" else "write"

    @property
    def noun(self) -> str:
        return f"an {self.type} step"

    @property
    def clis(self) -> tuple[str, ...]:
        return (self.cli, *super().clis)


class ApprovalStep(_Step):
    noun: ClassVar[str] = "an approval"
    runner = "person"
    sees_files = True

    type: Literal["approval"] = "approval"
    checkout: Literal["none"] = "none"
    question: Templated[str]


class PullRequestStep(_Step):
    noun: ClassVar[str] = "a pull request"
    runner = "job"
    sees_files = True
    publishes = "pull request"

    type: Literal["pullRequest"] = "pullRequest"
    checkout: Literal["none"] = "none"
    for_each: None = None
    title: Templated[str | None] = None
    body: Templated[str | None] = None
    base: Templated[str | None] = None
    branch: Templated[str | None] = None
    draft: bool = False


class FlowStep(_Step):
    """Its `env` and `cwd` lie beneath those of the child's steps, and its time limit and budget span them all."""

    noun: ClassVar[str] = "a child flow"
    runner = "child"

    type: Literal["flow"] = "flow"
    checkout: Literal["none"] = "none"
    flow: "Flow"
    params: Templated[dict[str, JsonValue]] = Field(default_factory=dict)

    @property
    def child(self) -> "Flow":
        return self.flow


Step = Annotated[CommandStep | ModelStep, Field(discriminator="type")]  # what a worker runs
AnyStep = Annotated[CommandStep | ModelStep | ApprovalStep | PullRequestStep | FlowStep, Field(discriminator="type")]


def generated_id_clashes(groups: Collection[str], ids: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Items are called `id[n]`, and a child flow's steps `id/step`. Gives each id that begins so, and its group."""
    for id in ids if groups else ():
        yield from ((id, id[:end]) for end, mark in enumerate(id) if mark in "[/" and id[:end] in groups)


def is_normal(priority: Priority) -> bool:
    return priority == "normal"


class Flow(Record):
    name: Name
    form: Form = "farm"
    description: str = ""
    budget: Budget | None = None
    setup: str | None = None
    setup_inputs: tuple[str, ...] = Field(default=(), exclude_if=not_)  # globs; with them, runs share its result
    setup_memory_limit: MemoryLimit = None
    secrets: tuple[str, ...] = ()  # names of variables
    params: dict[str, Param] = Field(default_factory=dict)
    concurrency: Concurrency | None = None
    priority: Priority = Field(default="normal", exclude_if=is_normal)
    triggers: tuple[Trigger, ...] = ()
    steps: tuple[AnyStep, ...] = Field(min_length=1, max_length=limits.STEPS)

    def all_steps(self) -> "Iterator[tuple[Flow, AnyStep]]":
        """Every step, those of child flows too, with the flow that holds it."""
        for step in self.steps:
            yield self, step
            if step.child:
                yield from step.child.all_steps()

    @property
    def options(self) -> Options:
        return OPTIONS[self.form]

    @property
    def shell(self) -> Shell:
        """Of its `setup`."""
        return self.steps[0].shell

    @property
    def publishing_step(self) -> AnyStep | None:
        """The first, of its own or a child's."""
        return next((step for _, step in self.all_steps() if step.publishes), None)

    @model_validator(mode="after")
    def _is_a_dag(self) -> Self:
        # The loader says all this better; this guards the engine from definitions that arrive over the API.
        graph = {step.id: step.dependencies for step in self.steps}
        if len(graph) < len(self.steps):
            raise ValueError("step ids must be unique")
        if unknown := {id for ids in graph.values() for id in ids} - graph.keys():
            raise ValueError(f"unknown step {min(unknown)!r}")
        if clash := next(generated_id_clashes({it.id for it in self.steps if it.for_each or it.child}, graph), None):
            raise ValueError(f"the id {clash[0]!r} could also be that of a part of step {clash[1]!r}")
        places = {id: place for place, id in enumerate(graph)}
        if all(places[it] < places[id] for id, ids in graph.items() for it in ids):
            return self  # as most flows are written, and much quicker to see
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            raise ValueError("the steps depend on each other in a cycle") from error
        return self
