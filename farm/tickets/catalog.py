"""What a workflow must pass to be added, the terms on which tickets are offered, and why one is not taken."""

from collections.abc import Iterator, Mapping

from pydantic import ValidationError

from farm.adapters.trackers.tracker import TrackerError
from farm.core import limits
from farm.core.errors import BadInput, FarmError
from farm.core.model.flow import Budget
from farm.core.model.ticket import START, Terms, Ticket, Workflow
from farm.core.model.ticket_report import Untaken
from farm.core.text import either, quoted
from farm.git.command import GitError
from farm.tickets import merge_rules
from farm.tickets.format.definitions import objections, with_default_cli
from farm.tickets.local_tracker import LocalTracker
from farm.tickets.needs import needs_of
from farm.tickets.sync.branches import Branches, branch_name
from farm.tickets.sync.connections import ConnectedRepo, Trackers
from farm.tickets.sync.poll_rules import CURRENT_USER, Begin, ClaimedWithoutWalk, LeaveAlone, RepoWorkflow, choose
from farm.tickets.task_config import Filters, task_config


def terms_of(repo: ConnectedRepo, workflow: Workflow, ticket: Ticket) -> Terms:
    return Terms(
        repo=repo.name,
        tracker=repo.kind.name,
        statuses=repo.tracker.statuses,
        has_mailboxes=repo.tracker.has_mailboxes,
        has_sessions=repo.tracker.has_sessions,
        repo_config=repo.task_config,
        agent_env=repo.tracker.agent_env(),
        workflow=_bound(workflow, repo),
        branch=branch_name(workflow, ticket),
        judges_merges=True,
    )


def offers_in(repo: ConnectedRepo, added: Mapping[str, Workflow]) -> dict[str, RepoWorkflow]:
    own = {name: it for name, it in added.items() if repo.name in it.repos}
    filters = {name: task_config(repo.task_config, it).filters for name, it in own.items()}
    user = repo.tracker.current_user() if any(it.assignees for it in filters.values()) else ""
    return {name: RepoWorkflow(it, filters[name], user) for name, it in own.items()}


def check(workflow: Workflow, trackers: Trackers, branches: Branches) -> list[str]:
    """Returns what a person should know before it is left to run. The loader says much of this better."""
    if not can_name_a_workflow(workflow.name):
        raise BadInput(f"a workflow's name is up to {limits.ADDED_NAME_CHARACTERS} letters and digits")
    if found := objections(workflow):
        raise BadInput("; ".join(found))
    warnings = []
    if (it := workflow.budget) is None or it == Budget(window=it.window, default_price=it.default_price):
        warnings.append("the workflow has no budget, and nobody will be watching; give it one, such as `budget: $20`")
    for name in workflow.repos:
        try:
            repo = trackers.of(name)
            _bound(workflow, repo)
            warnings += _check_pull_requests(workflow, repo)
            found = repo.tracker.objections(*_named_in(workflow, repo)) + _objections_to_filters(workflow, repo)
            if any(node.type == "merge" for node in workflow.nodes.values()):
                found += filter(None, [branches.objection_to_merging(name)])
            if not found:
                warnings += _prepare(workflow, repo)
        except (TrackerError, GitError) as error:
            raise BadInput(f"repository {quoted(name)}: {error}") from None
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(f"taskConfig.{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
        if found:
            raise BadInput(f"repository {quoted(name)}: {'; '.join(found)}")
        warnings += _cautions_about_filters(workflow, repo)
    return warnings


def can_name_a_workflow(name: str) -> bool:
    return name.isprintable() and 0 < len(name) <= limits.ADDED_NAME_CHARACTERS


def _bound(workflow: Workflow, repo: ConnectedRepo) -> Workflow:
    try:
        return with_default_cli(workflow, repo.cli)
    except FarmError as error:
        raise BadInput(f"workflow {workflow.name} in repository {repo.name}: {error}") from None


def _prepare(workflow: Workflow, repo: ConnectedRepo) -> list[str]:
    tracker = repo.tracker
    needs = needs_of(workflow, repo.task_config, tracker.statuses, has_mailboxes=tracker.has_mailboxes)
    return [f"repository {quoted(repo.name)}: {it}" for it in tracker.prepare(needs)]


def _check_pull_requests(workflow: Workflow, repo: ConnectedRepo) -> list[str]:
    nodes = {name: it.pull for name, it in workflow.nodes.items() if it.pull and it.type == "pullRequest"}
    if not nodes:
        return []
    base, rules = repo.try_forge()
    for name, terms in nodes.items():
        if objection := merge_rules.objection(terms, rules, base):
            raise BadInput(f"repository {quoted(repo.name)}, node {quoted(name)}: {objection}")
    caution = any(it.merge for it in nodes.values()) and merge_rules.caution(rules, repo.name, base)
    return [caution] if caution else []


def _named_in(workflow: Workflow, repo: ConnectedRepo) -> tuple[list[str], list[str]]:
    """Its statuses, and its assignees."""
    filters = task_config(repo.task_config, workflow).filters
    statuses: list[str | None] = [*filters.parent_statuses]
    assignees = [it for it in filters.assignees if it != CURRENT_USER]
    for name, node in workflow.nodes.items():
        config = task_config(repo.task_config, workflow, name)
        statuses += [config.transition_to.parent_status, node.fallback_status, *(it.status for it in node.on_success)]
        if node.type:
            assignees.append(config.assignee)
            if node.step and workflow.mailboxes and repo.tracker.has_mailboxes:
                statuses.append(config.transition_to.task_status)
    return list(dict.fromkeys(filter(None, statuses))), list(dict.fromkeys(filter(None, assignees)))


def _objections_to_filters(workflow: Workflow, repo: ConnectedRepo) -> list[str]:
    filters = task_config(repo.task_config, workflow).filters
    idle = {"delegated": filters.delegated and not repo.tracker.has_sessions}
    idle["comment"] = bool(filters.comment) and not repo.kind.reads_comments
    return [
        f'the tracker {repo.kind.name} cannot meet the filter "{name}"; remove it' for name, it in idle.items() if it
    ]


def _cautions_about_filters(workflow: Workflow, repo: ConnectedRepo) -> Iterator[str]:
    filters = task_config(repo.task_config, workflow).filters
    if filters == Filters() and not all(route.status for route in workflow.nodes[START].on_success):
        yield (
            f"the workflow has no filter, so it claims every open ticket of {repo.name}; "
            "give it one, such as `taskConfig: {filters: {labels: [farm]}}`"
        )
    for status in filters.parent_statuses:
        for own in (repo.tracker.statuses.open, repo.tracker.statuses.working):
            if status != own and status.casefold() == own.casefold():
                yield f"filters heed letter case, so {quoted(status)} matches nothing in {repo.name}; write {own}"


def why_untaken(repo: ConnectedRepo, ticket: Ticket, added: Mapping[str, Workflow], live: Mapping[str, int]) -> Untaken:
    """Why a ticket has no walk, for the person who wonders. `live` counts each workflow's walks."""
    if not (offers := offers_in(repo, added)):
        return Untaken(why=f"no workflow names the repository {repo.name}; `farm workflow add` adds one", soon=False)
    choice = choose(ticket, offers, ())
    if isinstance(choice, LeaveAlone):
        return Untaken(why=choice.why, soon=False)
    if not isinstance(choice, Begin | ClaimedWithoutWalk):
        return Untaken(why="; ".join(map(_what_it_takes, offers.values())), soon=False)
    if not _is_offered(repo, ticket):
        if not ticket.vouched_for:
            return Untaken(why="it is closed or blocked, or a trusted person must label it again", soon=False)
        return Untaken(why=f"it is closed, set aside or blocked (its status is {quoted(ticket.status)})", soon=False)
    name, most = choice.workflow.name, choice.workflow.max_tickets
    if not choice.workflow.has_room(live.get(name, 0)):
        return Untaken(why=f"it waits its turn, since {name} is at its maxTickets of {most}", soon=True)
    unless = ", unless farm has worked on it before; then `farm ticket recover` does" * isinstance(
        choice, ClaimedWithoutWalk
    )
    return Untaken(why=f"the next poll hands it to {name}{unless}", soon=True)


def _is_offered(repo: ConnectedRepo, ticket: Ticket) -> bool:
    if isinstance(repo.tracker, LocalTracker) and ticket.status == repo.tracker.statuses.open:
        return True  # which spares each new ticket a listing of all the others
    return any(it.key == ticket.key for it in repo.tracker.candidates(lambda it: it.key == ticket.key))


def _what_it_takes(offer: RepoWorkflow) -> str:
    filters, entries = offer.filters, [route.status for route in offer.workflow.nodes[START].on_success]
    conditions = [f"the label {quoted(label)}" for label in filters.labels]
    choices = (
        ("no label", filters.without_labels),
        ("the status", filters.parent_statuses),
        ("the status", list(filter(None, entries)) if all(entries) else ()),
        ("the type", filters.issue_types),
        ("the assignee", filters.assignees),
    )
    conditions += [f"{what} {either(values)}" for what, values in choices if values]
    conditions += ["farm as their delegate"] * filters.delegated
    conditions += [f"a comment that begins with {quoted(filters.comment)}"] * bool(filters.comment)
    return f"{offer.workflow.name} takes only those with {' and '.join(conditions)}"
