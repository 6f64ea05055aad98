"""What farm writes in a tracker. The markers are added when it is sent."""

from farm.tickets.model import Report
from farm.tickets.situation import Situation


def mailbox_description(situation: Situation) -> str:
    raise NotImplementedError


def summary_comment(situation: Situation, report: Report) -> str:
    raise NotImplementedError


def feedback_comment(situation: Situation, report: Report) -> str:
    """For the node that the report names."""
    raise NotImplementedError


def question_comment(situation: Situation, question: str) -> str:
    """Says that a person is needed, and what to type."""
    raise NotImplementedError


def cancellation_comment(reason: str) -> str:
    raise NotImplementedError


def cancellation_marker(situation: Situation) -> str:
    raise NotImplementedError
