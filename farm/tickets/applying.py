"""Gives a workflow, as it is defined now, to its tickets that are under way."""

from collections.abc import Iterator
from functools import partial

from farm.coordinator.leader import Leader
from farm.core.errors import FarmError, NotLeading
from farm.core.model.ticket import ApplyOutcome, Ticket, Workflow
from farm.core.model.ticket_report import Applied
from farm.tickets.catalog import terms_of
from farm.tickets.open_walks import OpenWalks
from farm.tickets.rules import events, new_terms
from farm.tickets.sync.connections import Trackers


def apply_to_live(leader: Leader, trackers: Trackers, workflow: Workflow, by: str) -> Iterator[Applied]:
    """Each ticket's change is a commit of its own, and a repeat takes up those that were not reached."""
    for id, repo, ticket in leader.ask(OpenWalks, partial(_live, workflow.name)).result():
        told: tuple[ApplyOutcome, str] = "left", f'the workflow no longer has {repo} among its "repos"'
        try:
            if repo in workflow.repos:
                event = events.Apply(terms_of(trackers.of(repo), workflow, ticket), by)
                told = leader.ask(OpenWalks, partial(_apply, id, event)).result()
        except NotLeading:
            raise
        except FarmError as error:
            told = "left", f"{error}; put that right, and apply it again"
        yield Applied(repo=repo, key=ticket.key, outcome=told[0], detail=told[1])


def _live(workflow: str, walks: OpenWalks) -> list[tuple[str, str, Ticket]]:
    found = (it for it in walks.live.values() if it.terms.workflow.name == workflow and not it.ending)
    return [(it.id, it.terms.repo, it.ticket) for it in sorted(found, key=lambda it: it.started_at)]


def _apply(id: str, event: events.Apply, walks: OpenWalks) -> tuple[ApplyOutcome, str]:
    if (walk := walks.live.get(id)) is None:
        return "unchanged", "it has ended"
    if objection := new_terms.objection(walk, event.terms):
        return objection
    node, question = walk.node, walk.open_question.id if walk.question and walk.open_question else None
    walks.apply(id, event)
    return new_terms.outcome(walk, node, question)
