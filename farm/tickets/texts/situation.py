"""Where a walk stands, as far as the texts for its agents and its tracker need to know."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from farm.core.model.attempt import Message
from farm.core.model.ticket import Node, NodeReport, Route, Terms, Ticket, Workflow, mailbox_title


@dataclass(frozen=True)
class PastVisit:
    """Or a turn of a `pullRequest` node, which needs no run."""

    node: str
    report: NodeReport | None  # none if it ended without one that counted
    error: str | None = None  # why not, with the end of the output that shows it
    verdicts: tuple[tuple[str, bool], ...] = ()  # each gate, and whether it passed
    refused: str = ""  # by its sandboxes
    tree: str | None = None  # that its verdicts judged
    is_outdated: bool = False  # its node has been changed since

    @property
    def has_succeeded(self) -> bool:
        return self.report is not None and self.report.status == "success"

    def under(self, old: Workflow, new: Workflow, *, has_lost_gates: bool) -> "PastVisit":
        """Once its walk has taken a changed workflow, which may allow what was refused."""
        is_outdated = self.is_outdated or old.nodes.get(self.node) != new.nodes.get(self.node)
        return replace(self, refused="", is_outdated=is_outdated, verdicts=() if has_lost_gates else self.verdicts)


@dataclass(frozen=True)
class Asking:
    """A question, as a person is shown it."""

    id: str
    text: str
    on_approve: str
    on_reject: str


@dataclass(frozen=True)
class Situation:
    terms: Terms
    ticket: Ticket
    attempt: int  # 1, and one more for each restart
    node: str
    past: Sequence[PastVisit] = ()  # the oldest first; the last one led here
    messages: Sequence[Message] = ()  # from people, for this visit: a rejection's reason, or queued input
    refusals: Sequence[str] = ()  # of farm's writes to the git host, the forge and the tracker

    @property
    def definition(self) -> Node:
        return self.terms.workflow.nodes.get(self.node) or Node()

    @property
    def run_id(self) -> str:
        """What relay-flow would call the walk."""
        parts = (self.terms.repo, self.terms.workflow.name, self.ticket.key)
        first = "/".join(quote(part, safe="$&+:=@", errors="replace") for part in parts)
        return f"{first}~attempt~{self.attempt}" if self.attempt > 1 else first

    def mailbox(self, node: str) -> str:
        """The title of the node's mailbox, or the ticket's key where comments go on the ticket itself."""
        terms, key = self.terms, self.ticket.key
        return mailbox_title(key, node) if terms.has_mailboxes and terms.workflow.mailboxes else key

    def placeholder_values(self) -> dict[str, str]:
        """What relay-flow's names in templates stand for: all those that need no report."""
        terms, node = self.terms, self.definition
        return {
            "runID": self.run_id,
            "ticket": self.ticket.key,
            "workflow": terms.workflow.name,
            "repo": terms.repo,
            "taskSystem": terms.tracker,
            "node": self.node,
            "nodeType": node.type or "",
            "agent": node.agent or "",
            "nodeDescription": node.description,
            "nextSteps": "; ".join(map(describe_route, (*node.on_success, *node.on_failure))),
            "successRoutes": "; ".join(map(describe_route, node.on_success)),
            "failureRoutes": "; ".join(map(describe_route, node.on_failure)),
            "mailbox": self.mailbox(self.node),
        }


def describe_route(route: Route) -> str:
    return f"{route.target} (when: {route.when.strip()})" if route.when.strip() else route.target
