"""What an attempt asks of whoever watches over its directory."""

from collections.abc import Iterator
from contextlib import contextmanager

from farm.attempts import Outcome
from farm.flows.model import ModelStep, Review, Step
from farm.steps.workbench import Workbench


def is_guarded(step: Step) -> bool:
    """Whether it needs more than the `Oversight` that does nothing."""
    if any(isinstance(gate, Review) for gate in step.gates):
        return True
    if not isinstance(step, ModelStep):
        return step.checkout == "read"
    limited = step.checkout == "read" or bool(step.protect) or step.may_change is not None
    return step.type == "agent" and (limited or step.recovery == "reset")


class Oversight:
    """Watches nothing. Guards give their verdicts to the bench, and raise `Failure` for a breach."""

    in_order = True  # the directory is known to hold no breach, so it may be saved

    @contextmanager
    def over_work(self, bench: Workbench) -> Iterator[None]:
        yield

    @contextmanager
    def over_gates(self, bench: Workbench) -> Iterator[None]:
        yield

    def after_gate_command(self, bench: Workbench) -> None:
        pass

    @contextmanager
    def over_reviewer(self, bench: Workbench) -> Iterator[None]:
        yield

    def change(self) -> bytes:
        """The patch of all that the step's attempts have changed."""
        return b""

    def end(self, outcome: Outcome | None) -> None:
        pass
