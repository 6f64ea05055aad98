"""What a workflow will ask of a tracker. No I/O."""

from collections.abc import Iterable, Iterator

from farm.adapters.trackers.tracker import Needs
from farm.core.model.ticket import END, START, Settings, Statuses, Workflow
from farm.tickets.task_config import task_config

Move = tuple[str, str]


def needs_of(workflow: Workflow, repo_config: Settings, statuses: Statuses, *, has_mailboxes: bool) -> Needs:
    configs = {name: task_config(repo_config, workflow, name) for name, node in workflow.nodes.items() if node.type}
    boxed = [it for name, it in configs.items() if workflow.nodes[name].step and workflow.mailboxes and has_mailboxes]
    working, done = [it.transition_to.task_status or statuses.working for it in boxed], statuses.done_of_mailboxes
    labels = workflow.claim, workflow.state_labels.working, workflow.state_labels.waiting
    return Needs(
        labels=tuple(filter(None, labels)),
        types=task_config(repo_config, workflow).filters.issue_types,
        moves=_changes(_moves(workflow, repo_config, statuses)),
        mailbox_moves=_changes(it for at in working for it in ((statuses.open, at), (at, done), (done, at))),
        assigns=any(it.assignee for it in configs.values()),
        links=any(node.type == "pullRequest" for node in workflow.nodes.values()),
    )


def _moves(workflow: Workflow, repo_config: Settings, statuses: Statuses) -> Iterator[Move]:
    """Along every route, as `tracker_updates` sets them."""

    def status_at(node: str) -> str | None:
        return task_config(repo_config, workflow, node).transition_to.parent_status

    entries, filters = workflow.nodes[START].on_success, task_config(repo_config, workflow).filters
    started = status_at(START) or (None if any(it.status for it in entries) else statuses.started or statuses.working)
    arrivals: list[tuple[str, str]] = []  # a node, and the status with which a ticket comes to it
    for route in entries:
        for first in [route.status] if route.status else filters.parent_statuses or [statuses.open]:
            yield first, started or first
            arrivals.append((route.target, started or first))
    for name, before in arrivals:
        node = workflow.nodes[name]
        status = status_at(name) or (statuses.done if name == END else before)
        yield before, status
        onward = [(it.target, status) for it in (*node.on_success, *node.on_failure)]
        if node.fallback_status:
            yield status, node.fallback_status
            onward.append((name, node.fallback_status))
        arrivals += (it for it in dict.fromkeys(onward) if it not in arrivals)


def _changes(moves: Iterable[Move]) -> tuple[Move, ...]:
    return tuple(dict.fromkeys(it for it in moves if it[0].casefold() != it[1].casefold()))
