"""What is tried in Jira before a repository or a workflow is added. Nothing is changed."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from urllib.parse import urlencode

from pydantic import Field, TypeAdapter

from farm.adapters.trackers.jira.api import PAGE_SIZE, ApiModel, IssueType, JiraApi, ScreenField, jql_text
from farm.adapters.trackers.tracker import Needs, Refused, find_ignoring_case, unknown_status
from farm.core.text import either, quoted

_RIGHTS = ("BROWSE_PROJECTS", "EDIT_ISSUES", "TRANSITION_ISSUES", "ADD_COMMENTS")
_WRITTEN = ("summary", "description", "labels")  # of a mailbox
_GIVEN = (*_WRITTEN, "project", "parent", "issuetype", "reporter")
_WITHOUT = "or say `mailboxes: false` in the workflow"


class _Right(ApiModel):
    have_permission: bool


class _Rights(ApiModel):
    permissions: dict[str, _Right]


class _Component(ApiModel):
    name: str


class _CreateScreen(ApiModel):
    fields: list[ScreenField] = Field(default_factory=list)
    total: int = 0


class _EditScreen(ApiModel):
    fields: dict[str, ScreenField] = Field(default_factory=dict)


_GRANTED, _COMPONENTS = TypeAdapter(_Rights), TypeAdapter(list[_Component])
_CREATE_SCREEN, _EDIT_SCREEN = TypeAdapter(_CreateScreen), TypeAdapter(_EditScreen)


def require_access(api: JiraApi) -> None:
    project = api.site.project
    _require_rights(api, _RIGHTS)
    # A token's scopes are checked before the ticket is looked for, and none has this number.
    api.ask("PUT", f"/issue/{project}-0", {"fields": {}}, expecting=(400, 404))
    if wanted := api.site.component:
        known = [it.name for it in api.ask("GET", f"/project/{project}/components").read(_COMPONENTS)]
        if not find_ignoring_case(wanted, known):
            raise Refused(f"{project} has no component {quoted(wanted)}; it has {either(known) if known else 'none'}")


def check_needs(api: JiraApi, needs: Needs, mailbox: IssueType | None) -> Iterator[str]:
    if needs.assigns:
        _require_rights(api, ["ASSIGN_ISSUES"], ", or name no `assignee`")
    if needs.links and _lacking(api, ["LINK_ISSUES"]):
        yield f"{api.user} lacks LINK_ISSUES in {api.site.project}, so only a comment will name a pull request"
    if needs.moves:
        kinds = [it for it in api.issue_types() if not it.subtask]
        taken = [it for it in kinds if it.name in needs.types] or kinds
        yield from _check_statuses(needs.moves, taken, "in `transitionTo` or `statusDefaults`")
        yield from _check_moves(api, needs.moves, taken, "where a ticket would be blocked")
    if needs.labels and (key := _sample(api, "statusCategory != Done", subtask=False)):
        editable = api.about(key, "GET", "/editmeta").read(_EDIT_SCREEN).fields
        if "labels" not in editable:
            yield f"farm cannot label {key}, and claims tickets by a label; add Labels to the project's edit screen"
    if needs.mailbox_moves and mailbox:
        _require_rights(api, ["CREATE_ISSUES"], f", {_WITHOUT}")
        _require_plain_screen(api, mailbox)
        yield from _check_statuses(needs.mailbox_moves, [mailbox], f"as `taskStatus`, {_WITHOUT}")
        yield from _check_moves(api, needs.mailbox_moves, [mailbox], "where a mailbox would keep its status")


def _lacking(api: JiraApi, rights: Collection[str]) -> list[str]:
    query = urlencode({"projectKey": api.site.project, "permissions": ",".join(rights)})
    reply = api.ask("GET", f"/mypermissions?{query}", expecting=(404,))
    if reply.status == 404:
        raise Refused(f"{api.server} shows {api.user} no project {api.site.project}")
    return [name for name, it in reply.read(_GRANTED).permissions.items() if not it.have_permission]


def _require_rights(api: JiraApi, rights: Collection[str], otherwise: str = "") -> None:
    user = api.user  # first, since Jira takes a wrong login for a stranger without rights
    if lacking := _lacking(api, rights):
        raise Refused(f"{user} lacks {', '.join(lacking)} in the project {api.site.project}; grant that{otherwise}")


def _require_plain_screen(api: JiraApi, kind: IssueType) -> None:
    fields: list[ScreenField] = []
    while True:
        path = f"/issue/createmeta/{api.site.project}/issuetypes/{kind.id}?startAt={len(fields)}&maxResults=200"
        fields += (page := api.ask("GET", path).read(_CREATE_SCREEN)).fields
        if not page.fields or len(fields) >= page.total:
            break
    if asked := [it.name for it in fields if it.needs_a_value and it.key not in _GIVEN]:
        raise Refused(f"a {kind.name} requires {', '.join(asked)}; make that optional or give it a default, {_WITHOUT}")
    if absent := [name for name in _WRITTEN if all(it.key != name for it in fields)]:
        raise Refused(f"the screen that creates a {kind.name} lacks {', '.join(absent)}; add that, {_WITHOUT}")


def _check_statuses(moves: Collection[tuple[str, str]], kinds: list[IssueType], remedy: str) -> Iterator[str]:
    for status in dict.fromkeys(target for _, target in moves):
        without = [it.name for it in kinds if not find_ignoring_case(status, it.status_names)]
        if kinds and len(without) == len(kinds):
            known = list(dict.fromkeys(name for it in kinds for name in it.status_names))
            raise Refused(f"for the type {either(without)}, {unknown_status(status, known)} {remedy}")
        if without:
            yield f"the type {either(without)} has no status {quoted(status)}; leave it out with `filters.issueTypes`"


def _check_moves(api: JiraApi, moves: Collection[tuple[str, str]], kinds: list[IssueType], harm: str) -> Iterator[str]:
    """Jira shows its workflows only to those who manage them, so an issue that has the status stands for all."""
    known = [name for it in kinds for name in it.status_names]

    @cache
    def sample(status: str) -> str | None:
        name = find_ignoring_case(status, known)
        return name and _sample(api, f"status = {jql_text(name)}", kinds[0].subtask, [it.name for it in kinds])

    transitions = cache(api.transitions)
    for source, target in moves:
        if key := sample(source):
            ways = [it for it in transitions(key) if find_ignoring_case(target, [it.to.name])]
            move = f"{key} from {quoted(source)} to {quoted(target)}"
            if not ways:
                yield f"Jira offers no transition of {move}, {harm}; add one, or name another status"
            elif all(it.asks_for for it in ways):
                yield f"to move {move} takes {', '.join(ways[0].asks_for)}, {harm}; make that optional"


def _sample(api: JiraApi, condition: str, subtask: bool, types: Collection[str] = ()) -> str | None:
    kind = f"issuetype {'in' if subtask else 'not in'} subTaskIssueTypes()"
    found = islice(api.search(f"{kind} AND {condition}", ("issuetype",)), PAGE_SIZE)
    return next((it.key for it in found if not types or it.fields.issuetype.name in types), None)
