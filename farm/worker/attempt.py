"""One attempt as its stages share it: its order, what it is given, where it runs programs, and what it has found."""

import json
import math
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol, Self

from pydantic import JsonValue

from farm.core import limits
from farm.core.disk import full_disk
from farm.core.json_values import compact
from farm.core.model.attempt import (
    Agent,
    Allowance,
    Message,
    Order,
    PartKind,
    Progress,
    SandboxUse,
    SetupUse,
    Spend,
    Verdict,
    Work,
    idempotency_key,
)
from farm.core.model.flow import Sandbox, Schema
from farm.core.model.messages import HandBackCause
from farm.core.tracing import traceparent
from farm.worker.failures import Failure, LaunchFailure, PastBound
from farm.worker.file_trees import has_files
from farm.worker.hard_links import may_have_new_hard_links
from farm.worker.layers import Layers
from farm.worker.processes.bounds import Bounds
from farm.worker.processes.guardian import PlainLauncher
from farm.worker.processes.launcher import Exit, Launcher, Program
from farm.worker.processes.output import Capture, Secrets
from farm.worker.processes.pipes import Listener
from farm.worker.stopwatch import Part, Stopwatch
from farm.worker.variables import Variables, WorkerEnvironment, if_it_fits, masked, misfit

if TYPE_CHECKING:
    from farm.worker.agents.spending import Spending
    from farm.worker.sandbox.launcher import Sandboxes

_QUICK_SAVE_SECONDS = 1
_CHEAP_CHECK = 10**8  # a schema's length times a value's
# With these, checking a value can take far longer than reading it.
_COSTLY_KEYWORDS = re.compile(r'"(pattern(Properties)?|\$(ref|dynamicRef|recursiveRef)|uniqueItems|unevaluated\w+)":')


class Lease(Protocol):
    @property
    def loss(self) -> HandBackCause | None:
        """Why it was lost, once it is."""

    @property
    def cleanup_deadline(self) -> float:
        """Until when, on the monotonic clock, nobody else gets the directory of an interrupted attempt."""


class SnapshotStore(Protocol):
    """Each call waits out an outage until `launcher` is interrupted, and raises `FarmError` if it is refused."""

    def fetch(self, snapshot: str, haves: Sequence[str], into: BinaryIO, launcher: Launcher) -> None:
        """Writes a pack of what the snapshot has beyond `haves`."""

    def push(self, snapshot: str, pack: BinaryIO, launcher: Launcher) -> None:
        """Returns once the store has it."""


class AttemptChannel:
    """What passes between a running attempt and the coordinator.

    The worker's listening thread brings the news, and the attempt's own thread reads it.
    """

    def __init__(
        self,
        report: Callable[[Progress], None] = lambda _: None,
        send_log: Callable[[str], object] = lambda _: None,
        share_spend: Callable[[], Sequence[Allowance] | None] = tuple,
    ) -> None:
        self.report, self.send_log = report, send_log  # neither blocks
        # Waits until the last report is safe. Gives what is left of each shared budget, or None if it cannot tell.
        self.share_spend = share_spend
        self.reported, self.reporting = Progress(), threading.Lock()
        self.messages: tuple[Message, ...] = ()  # all of the step's once a new one has come, so the order's are first
        self.out_of_budget = False  # other attempts have spent what this one was allowed
        self.on_news: Callable[[], None] = lambda: None  # must not block
        self._in_mid_line = False
        self._logging = threading.RLock()  # the gateway's thread logs too

    def log(self, text: str) -> None:
        """Log text that is masked already."""
        with self._logging:
            self._in_mid_line = not text.endswith("\n")
            self.send_log(text)

    def log_line(self, line: str) -> None:
        with self._logging:
            self.log(("\n" if self._in_mid_line else "") + line + "\n")

    def bring(self, messages: Sequence[Message] = (), *, out_of_budget: bool = False) -> None:
        if len(messages) > len(self.messages):
            self.messages = tuple(messages)
        self.out_of_budget |= out_of_budget
        self.on_news()


@dataclass
class AttemptResults:
    """What is known of an attempt so far. Its outcome is made of this, however it ends."""

    output: JsonValue = None
    exit_code: int | None = None
    excerpt: str = ""
    verdicts: list[Verdict] = field(default_factory=list)
    made: tuple[str, ...] = ()
    spend: Spend | None = None  # of the step's agent and its gates' together
    spending: "Spending | None" = None  # which keeps that up to date, for the last agent that was started
    agent: Agent | None = None
    heard: int = 0
    sandbox: SandboxUse | None = None
    setup: SetupUse | None = None
    setup_runs: int = 0
    has_begun: bool = False  # a program of the flow's has been started
    saving: bool = False
    full_disk: str | None = None  # in words, if one was found so at a failure
    shortage: str | None = None  # that of its last program, if it failed
    left_elsewhere: list[str] = field(default_factory=list)  # some of the files that its agent left in its home or /tmp
    work: Work | None = None
    snapshot: str | None = None  # of a writer's files, once the store has it
    tree: str | None = None  # of those, or of the files that a reader was given
    services_seconds: float = 0  # that its programs have waited for their services, which is no part of `timeout`
    state_of_files: str = ""  # for the agent, where the kept files are not quite as `order.previous` left them
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def progress(self) -> Progress:
        return Progress(
            spend=self.spend,
            agent=self.agent,
            heard=self.heard,
            sandbox=self.sandbox,
            setup=self.setup,
            saving=self.saving,
        )


@dataclass(frozen=True)
class Attempt:
    """What there is before it has a directory: enough to restore, guard, save or merge files."""

    order: Order
    lease: Lease
    launcher: Launcher
    channel: AttemptChannel
    worker_env: WorkerEnvironment
    store: SnapshotStore | None = None  # for an order that names files
    # Raises `Failure` where none can be made. A worker that was told to go without has none of this.
    sandboxes: "Callable[[], Sandboxes] | None" = None
    results: AttemptResults = field(default_factory=AttemptResults)
    secrets: Secrets = field(default_factory=Secrets)  # of every environment that its programs have been given

    @property
    def messages(self) -> tuple[Message, ...]:
        """All that people have told the step so far."""
        return self.channel.messages or self.order.messages

    def note(self, line: str) -> None:
        """Log a line of its own."""
        self.channel.log_line(self.secrets.clean(line))

    def masked(self, text: str | Exception) -> str:
        """For text that may name the files of earlier steps, whether or not this one has been given its secrets."""
        return masked(self.secrets.clean(str(text)), self.worker_env, self.secret_names)

    @property
    def secret_names(self) -> tuple[str, ...]:
        return (*self.order.secrets, *self.order.step.secrets)

    @property
    def trace_variables(self) -> dict[str, str]:
        return {"TRACEPARENT": traceparent(self.order.run, self.order.token)} if self.order.traced else {}

    def timing(self, kind: PartKind, name: str = "") -> AbstractContextManager[Part]:
        """Gives this part a span in the run's trace, if that has one."""
        if not self.order.traced:
            return nullcontext(Part())
        return self.results.stopwatch.timing(kind, name if self.secrets.clean(name) == name else "")

    def note_sandbox(self, **news: object) -> None:
        """Updates what the attempt has asked of its sandboxes, and tells the coordinator."""
        use = (self.results.sandbox or SandboxUse()).model_copy(update=news)
        if use != self.results.sandbox:
            self.results.sandbox = use
            self.report_progress()

    def report_progress(self) -> None:
        """If there is any. The gateway's threads report too, and the latest must go last."""
        with self.channel.reporting:
            if (progress := self.results.progress) != self.channel.reported:
                self.channel.reported = progress
                self.channel.report(progress)

    @contextmanager
    def shown_as_saving(self) -> Iterator[None]:
        """A quick save costs no report."""

        def show(saving: bool) -> None:
            self.results.saving = saving
            self.report_progress()

        (timer := threading.Timer(_QUICK_SAVE_SECONDS, show, [True])).start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            if self.results.saving:
                show(False)

    def note_full_disk(self, folder: Path) -> None:
        """At a failure, before anything is cleared away. Many programs fail on a full disk without saying so."""
        if not self.results.full_disk and (cause := full_disk(folder)):
            self.results.full_disk = cause
            self.note(f"[farm] On this worker, {cause}.")

    def cleanup_window(self) -> AbstractContextManager[Launcher]:
        """A little more time after an interruption, to undo a breach or to save partial files."""
        return self.launcher.cleanup_window(self.lease.cleanup_deadline)


@dataclass(frozen=True, kw_only=True)
class AttemptContext(Attempt):
    """An attempt whose files and environment are in place, so that it can run programs.

    It shares its results and secrets with the `Attempt` that it is made of. `setup` and the step have one each.
    """

    top: Path  # of its workspace
    directory: Path  # where its programs start
    variables: Variables
    own_variables: dict[str, str]
    input_json: str = ""
    kept_files: bool = True  # false where what `order.previous` did is not in this workspace
    layers: Layers = field(default_factory=Layers)
    memory_limit: int | None = None

    @classmethod
    def for_step(cls, attempt: Attempt, top: Path, layers: Layers, *, kept_files: bool) -> Self:
        """Raises `Failure` if nothing of the step can be started."""
        order, step = attempt.order, attempt.order.step
        if order.input_error:
            raise Failure(order.input_error, retryable=False)
        directory, input_json = top if step.cwd is None else _inside(top, step.cwd), compact(order.input)
        own = {
            **attempt.trace_variables,
            **step.env,
            "PWD": str(directory),
            "FARM_RUN_ID": order.run,
            "FARM_STEP_ID": step.id,
            "FARM_ATTEMPT": str(order.number),
            "FARM_IDEMPOTENCY_KEY": idempotency_key(order.run, step.id),
            "FARM_INPUT_FILE": attempt.launcher.write_file(input_json.encode(), ".json"),
        }
        for name, value in own.items():
            if cause := misfit(name, value):
                raise LaunchFailure(f"could not be started: {cause}", retryable=False)
        paths = attempt.worker_env.without_the_agents_files if step.checkout == "none" and step.sandbox else {}
        env = Variables(attempt.worker_env, paths | own, step.clis, attempt.secret_names)
        attempt.secrets.add(env.secrets)
        more = {"own_variables": own, "input_json": input_json, "kept_files": kept_files, "layers": layers}
        more["memory_limit"] = step.memory_limit
        return cls(**vars(attempt), top=top, directory=directory, variables=env, **more)  # type: ignore[arg-type]

    @classmethod
    def for_setup(cls, attempt: Attempt, top: Path) -> Self:
        """`setup` serves every step of the run, so it gets nothing of the one that happens to come first."""
        own = {"PWD": str(top), "FARM_RUN_ID": attempt.order.run, **attempt.trace_variables}
        env = Variables(attempt.worker_env, own, (), attempt.order.secrets)
        attempt.secrets.add(env.secrets)
        limit = attempt.order.files.setup_memory_limit if attempt.order.files else None
        return cls(**vars(attempt), top=top, directory=top, variables=env, own_variables=own, memory_limit=limit)

    def confined(self, grants: Sandbox | None, *, distrusted: bool, may_write: bool = True) -> Self:
        """For the work of a step or a gate, which is `distrusted` if it is an agent's or runs on an agent's files."""
        if not (distrusted or (grants and grants.always)):
            return self._among_its_layers()
        if not (grants and self.sandboxes):
            self.note_sandbox(went_without=True)
            return self._among_its_layers()
        from farm.worker.sandbox.launcher import SandboxLauncher

        self.note_sandbox()
        step = self.order.step
        withheld = set(self.order.secrets) - set(step.secrets)
        env = Variables(self.worker_env, self.own_variables, step.clis, step.secrets, withheld)
        self.secrets.add(env.secrets)  # `setup` has not had the step's own before
        launcher = SandboxLauncher(self, self.sandboxes(), grants, self.top, may_write, self.layers)
        return replace(self, launcher=launcher, variables=env)

    def _among_its_layers(self) -> Self:
        if not (self.layers.seen_at or (self.layers.installed and has_files(self.layers.installed))):
            return self
        from farm.worker.sandbox.unconfined import UnconfinedLauncher

        assert self.sandboxes
        return replace(self, launcher=UnconfinedLauncher(self, self.sandboxes(), self.top, self.layers))

    @property
    def time_limit(self) -> float:
        return self.order.step.timeout_ms / 1000 if self.order.step.timeout_ms else math.inf

    def input_variable(self, command: str = "") -> dict[str, str]:
        return if_it_fits("FLOWS_INPUT", self.input_json, command, "FARM_INPUT_FILE") if self.order.input else {}

    def run(self, program: Program, listener: Listener) -> Exit:
        had_begun, self.results.has_begun = self.results.has_begun, True
        if not program.trusted:
            folders = (self.top, self.layers.above) if self.layers.above else (self.top,)
            program = replace(program, bounds=Bounds(self.memory_limit, folders))
        try:
            ending = self.launcher.run(program, listener)
        except PastBound as failure:
            self.note(f"[farm] It {failure}.")
            raise
        except (LaunchFailure, OSError):
            self.results.has_begun = had_begun
            raise
        finally:
            if isinstance(self.launcher, PlainLauncher) and not program.trusted:
                may_have_new_hard_links(self.top)
        self.results.shortage = ending.shortage if ending.code else None
        if ending.shortage:
            self.note(f"[farm] On this worker, {ending.shortage}.")
        if ending.survivors:
            self.note("[farm] the step left processes that this worker cannot end")
        return ending

    def check_schema(self, schema: Schema, value: JsonValue) -> str | None:
        rules, data = compact(schema), compact(value)
        if len(rules) * len(data) < _CHEAP_CHECK and not _COSTLY_KEYWORDS.search(rules):
            from farm.worker.output_schema import mismatch

            return mismatch(schema, value)
        # A thread cannot be stopped, and a backtracking pattern would hold up the heartbeats too.
        question = self.launcher.write_file(f"[{rules},{data}]".encode(), trusted=True)
        argv = [sys.executable, "-Pm", "farm.worker.output_schema", question]
        env = {name: os.environ[name] for name in os.environ if name.startswith(("PYTHON", "LD_", "HOME"))}
        capture = Capture(lambda _: None, Secrets(), keep=limits.INPUT_BYTES)
        ending = self.run(Program(argv, env, Path("/"), limits.SCHEMA_CHECK_SECONDS, trusted=True), capture)
        if ending.code:
            self.results.excerpt = capture.excerpt()
            return f"the check against the schema {ending.describe(limits.SCHEMA_CHECK_SECONDS)}"
        complaint: str | None = json.loads(capture.stdout.tail(limits.INPUT_BYTES))
        return complaint


def _inside(root: Path, cwd: str) -> Path:
    if "\0" in cwd or not os.path.isdir(root / cwd):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        raise LaunchFailure(f"cwd {cwd} is not a directory in the checkout")
    if not (directory := (root / cwd).resolve()).is_relative_to(root):
        raise LaunchFailure(f"cwd {cwd} leads outside the checkout")
    return directory
