"""What an issue's author has put on it. On Gitea a reader can choose labels and assignees as they open one."""

from pydantic import TypeAdapter

from farm.adapters.trackers.http import JsonApi
from farm.adapters.trackers.issue_signals import User
from farm.records import Record

_MOST_PAGES = 100


class _Label(Record):
    id: int


class _Event(Record):
    user: User | None = None
    label: _Label | None = None
    assignee: User | None = None


_EVENTS: TypeAdapter[list[_Event] | None] = TypeAdapter(list[_Event] | None)


def put_on_by(author: User, api: JsonApi, issue_path: str) -> tuple[set[int], set[int]]:
    """The ids of the labels, and of the assignees, that nobody else has changed since."""
    events: list[_Event] = []
    for page in range(1, _MOST_PAGES):
        if not (more := api.ask("GET", f"{issue_path}/timeline?limit=50&page={page}").read(_EVENTS)):
            break
        events += more
    labels = {it.label.id: it.user and it.user.id for it in events if it.label}
    assignees = {it.assignee.id: it.user and it.user.id for it in events if it.assignee}
    return {id for id, by in labels.items() if by == author.id}, {id for id, by in assignees.items() if by == author.id}
