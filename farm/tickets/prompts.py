"""What a node's agent is told."""

from farm.flows.model import ReportForm
from farm.tickets.situation import Situation


def prompt(situation: Situation) -> str:
    raise NotImplementedError


def variables(situation: Situation) -> dict[str, str]:
    """Relay-flow's nine, over the tracker's own."""
    raise NotImplementedError


def report_form(situation: Situation) -> ReportForm:
    raise NotImplementedError
