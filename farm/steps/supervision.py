"""A dialogue within an attempt: its spend is reported and limited, its silence timed, and people may speak in it."""

import math
import socket
import time
from contextlib import closing
from dataclasses import replace

from farm.adapters.agents.conversation import Request
from farm.attempts import Agent, Progress, Spend
from farm.flows.model import ModelStep
from farm.steps import prompts
from farm.steps.dialogue import Dialogue, find_cli
from farm.steps.failures import Failure, Interrupted, LaunchFailure
from farm.steps.guardian import Ending
from farm.steps.isolation import isolated
from farm.steps.meter import Meter
from farm.steps.pipes import Doorbell
from farm.steps.prices import is_priced
from farm.steps.versions import version_of
from farm.steps.workbench import Workbench

# How long, and how much, the log waits for the CLI to name its model, so that it can open with that.
_HEADING_SECONDS = 30
_HEADING_BYTES = 8192


class SupervisedDialogue(Dialogue):
    def __init__(self, cli: str, request: Request, bench: Workbench, role: str = "agent") -> None:
        request = replace(isolated(cli, request, bench), waits=bench.order.refusals, waited_for=bench.order.refusal)
        self._bench = bench
        self._cli = cli
        self._role = role
        self._path = find_cli(cli, request.environ)
        self._earlier_spend = bench.findings.spend
        self._meter = Meter(request.model)
        self._held: list[str] | None = []  # what came before the log's heading
        self._verdict: Failure | None = None  # why farm stopped the CLI
        self._was_over = self._warned = False
        self._reported = self._progress()
        self._version: str | None = None
        self._started = self._heard_at = time.monotonic()
        step = bench.order.step
        self._idle_seconds = step.idle_ms / 1000 if isinstance(step, ModelStep) and step.idle_ms else math.inf
        super().__init__(self._path, request, self._log, bench.secrets)

    def hold(self) -> None:
        """Run the CLI to its end. Raises `Failure` unless it has replied, and closes the log with the cause."""
        try:
            self._hold()
        except Failure as failure:
            self._bench.note(f"[farm] {failure}")
            raise
        except Interrupted:
            self._bench.note(f"[farm] {self.name} was stopped, since its attempt was canceled or lost its lease")
            raise

    def _hold(self) -> None:
        bench, conversation, model = self._bench, self.conversation, self.conversation.request.model
        if self._is_over():
            raise Failure(f"the budget is spent, so the {self._role}, {self.name}, was not started", "budget_exceeded")
        ending = self._run()
        if self._verdict:
            raise self._verdict
        if ending.timed_out and (conversation.ends_by_exiting or not conversation.finished):
            raise Failure(ending.describe(bench.time_limit), "timeout")
        if failure := self.failure(ending):
            raise failure
        if conversation.usage is None:
            if is_priced(self._path, model):
                raise Failure(f"{self.name} reported no token counts, so the cost of {model or 'its model'} is unknown")
            self._warn_of(f"{self.name} reports no token counts")

    def on_stdout(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        super().on_stdout(data)

    def on_stderr(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        super().on_stderr(data)

    def attend(self) -> None:
        conversation, now = self.conversation, time.monotonic()
        if conversation.model or conversation.in_handshake or (self._held and now > self._started + _HEADING_SECONDS):
            self._open_log()
        called_again = self._count()
        if conversation.undercounts and self._bench.order.allowance and not conversation.finished:
            conversation.ask_for_totals()
        if not conversation.finished and not self._verdict:
            if self._is_over() and (conversation.goes_on or called_again):
                self._stop(Failure(f"{self.name} was stopped, since the budget is spent", "budget_exceeded"))
            elif now >= self._heard_at + self._idle_seconds:
                silence = f"{self.name} printed nothing for {self._idle_seconds:.10g} s, so it was stopped"
                self._stop(Failure(f"{silence}; if its work needs longer, raise `idleTimeout`", "timeout"))
        self.attend_at = math.inf if conversation.finished or self._verdict else self._heard_at + self._idle_seconds
        self._note_progress()
        if (progress := self._progress()) != self._reported:
            self._reported = progress
            self._bench.liaison.report(progress)

    def _run(self) -> Ending:
        bench = self._bench
        with closing(Doorbell()) as self.doorbell:
            bench.liaison.on_news = self.doorbell.ring
            try:
                self._version = version_of(self._path, self.conversation.request.environ, bench)
                self._started = self._heard_at = time.monotonic()
                return bench.run(self.program(bench.time_limit), self)
            except LaunchFailure as failure:
                self._held = None
                raise LaunchFailure(f"{self.name} {failure}", retryable=failure.retryable) from None
            finally:
                bench.liaison.on_news = lambda: None
                self._open_log()
                bench.findings.excerpt = self.excerpt()

    def _count(self) -> bool:
        """Bring the spend up to date, and say whether a call has followed one that used up the budget."""
        conversation, before = self.conversation, self._meter.spend
        grew = self._meter.read(conversation.usage)
        if (spend := self._meter.spend) is None or spend is before:
            return False
        self._bench.findings.spend = (self._earlier_spend or Spend()) + spend
        if spend.unmetered:
            if grew and not conversation.finished:
                conversation.ask_for_totals()
            if not conversation.reports_dollars or conversation.finished:
                self._warn_of(f"no price is known for {self._model() or f'the model of {self.name}'}")
        was_over, self._was_over = self._was_over, self._is_over()
        return grew and was_over

    def _is_over(self) -> bool:
        allowance, spend = self._bench.order.allowance, self._bench.findings.spend or Spend()
        return self._bench.liaison.out_of_budget or bool(allowance and not allowance.covers(spend))

    def _limits_dollars(self) -> bool:
        return (allowance := self._bench.order.allowance) is not None and allowance.dollars is not None

    def _warn_of(self, cause: str) -> None:
        if self._limits_dollars() and not self._warned:
            self._warned = True
            self._note(f"WARNING: {cause}, so the dollar limit does NOT bind this {self._role}")

    def _stop(self, verdict: Failure) -> None:
        self._verdict, self.stop_at = verdict, -math.inf

    def _note_progress(self) -> None:
        """Bring the findings up to date, beyond the spend."""

    def _progress(self) -> Progress:
        findings = self._bench.findings
        return Progress(spend=findings.spend, agent=findings.agent, heard=findings.heard)

    def _model(self) -> str | None:
        return self.conversation.model or self.conversation.request.model

    def _note(self, line: str) -> None:
        self._open_log()
        self._bench.note(f"[farm] {line}")

    def _log(self, text: str) -> None:
        if self._held is None:
            self._bench.log(text)
            return
        self._held.append(text)
        if self.stdout.size or self.stderr.size > _HEADING_BYTES:
            self._open_log()

    def _open_log(self) -> None:
        if self._held is None:
            return
        held, self._held = self._held, None
        version, model = self.conversation.version or self._version, self._model()
        program = f"{self.name} {version}" if version else self.name
        resuming = ", resuming its conversation" if self.conversation.request.resume else ""
        self._note(f"the {self._role} is {program}, with {f'model {model}' if model else 'its own model'}{resuming}")
        for text in held:
            self._bench.log(text)


class StepDialogue(SupervisedDialogue):
    """With the step's own agent, which the attempt records and which is given the step's messages."""

    def __init__(self, cli: str, request: Request, bench: Workbench) -> None:
        super().__init__(cli, request, bench)
        self._host = socket.gethostname()
        self._heard_before = bench.order.previous.heard if bench.order.previous and request.resume else 0
        # How many of the step's messages had been sent with the prompt, and then with each steer.
        self._sent = [len(bench.order.messages)]

    def _note_progress(self) -> None:
        conversation, findings, clean = self.conversation, self._bench.findings, self._bench.secrets.clean
        request, version, model = conversation.request, conversation.version or self._version, self._model()
        self._steer()
        answered = self.used_tokens or conversation.steered > 0
        findings.heard = self._sent[conversation.steered] if answered else self._heard_before
        findings.agent = Agent(
            cli=self._cli,
            version=clean(str(version)) if version else None,
            model=clean(str(model)) if model else None,
            conversation=clean(str(conversation.id)) if conversation.id else request.resume,
            host=self._host,
            directory=clean(request.directory),
            totals=conversation.totals or request.totals,
            answered=answered or bool(request.resume),
        )

    def hold(self) -> None:
        super().hold()
        self._bench.findings.heard = self._sent[self.conversation.steered]  # a reply shows it, with or without tokens

    def _steer(self) -> None:
        messages = self._bench.liaison.messages
        new = messages[self._sent[-1] :]
        if new and not self.said_all and not self._is_over() and self.conversation.steer(prompts.interjection(new)):
            self._sent.append(len(messages))
            for message in new:
                self._note(f"{message.by} says: {message.text}")
