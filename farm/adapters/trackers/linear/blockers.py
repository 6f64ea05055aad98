"""Which of Linear's issues are blocked, at a cost that does not grow with those that wait.

Linear may not count a new relation or a blocker's end as a change of the blocked issue, so one request asks for those.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from farm.adapters.trackers.linear.api import PAGE, ApiModel, LinearApi, Page, part_of_issue
from farm.adapters.trackers.linear.workspace import ENDED, Ref

_BLOCKER = "{ id archivedAt state { type } }"
_RELATION = f"{{ type issue {_BLOCKER} }}"
# Linear charges for the product of the pages' sizes, and refuses a query of over 10,000 points.
_RELATIONS = f"""query($after: String, $ids: [ID!]) {{
    it: issues(first: 50, after: $after, filter: {{id: {{in: $ids}}}}) {{
        nodes {{ id inverseRelations(first: 20) {{ nodes {_RELATION} {PAGE} }} }} {PAGE} }} }}"""
_NEWS = f"""query($ids: [ID!]) {{
    made: issueRelations(first: 50) {{ nodes {{ id relatedIssue {{ id }} }} {PAGE} }}
    changed: issues(first: 100, orderBy: updatedAt, includeArchived: true, filter: {{id: {{in: $ids}}}}) {{
        nodes {_BLOCKER} {PAGE} }} }}"""


class _State(ApiModel):
    type: str


class _Blocker(ApiModel):
    id: str
    state: _State
    archived_at: datetime | None = None

    @property
    def is_open(self) -> bool:
        return self.state.type not in ENDED and not self.archived_at


class _Relation(ApiModel):
    type: str
    issue: _Blocker


class _Related(ApiModel):
    id: str
    inverse_relations: Page[_Relation]


class _Made(ApiModel):
    id: str
    related_issue: Ref


class _News(ApiModel):
    made: Page[_Made]
    changed: Page[_Blocker]


@dataclass(frozen=True)
class _Known:
    version: datetime
    blockers: list[str]


class Blockers:
    """For one thread at a time."""

    def __init__(self, api: LinearApi) -> None:
        self._api = api
        self._known: dict[str, _Known] = {}  # by issue
        self._is_open: dict[str, bool] = {}  # by blocker
        self._newest: set[str] = set()  # relations

    def free_among(self, versions: Mapping[str, datetime]) -> set[str]:
        """Of issues' ids, each with its time of change. One that is gone meanwhile is not free."""
        if not versions:
            return set()
        self._hear_news()
        unknown = [id for id, at in versions.items() if id not in self._known or self._known[id].version != at]
        for id in unknown:
            self._known.pop(id, None)
        for issue in self._api.each(_Related, _RELATIONS, ids=unknown) if unknown else ():
            blockers = {it.issue.id: it.issue.is_open for it in self._relations_of(issue) if it.type == "blocks"}
            self._is_open |= blockers
            self._known[issue.id] = _Known(versions[issue.id], list(blockers))
        return {id for id in versions if (it := self._known.get(id)) and not any(map(self._is_open.get, it.blockers))}

    def forget(self) -> None:
        """Now and then, since nothing tells of a relation that was removed."""
        self._known, self._is_open = {}, {}

    def _hear_news(self) -> None:
        news = self._api.whole(_News, _NEWS, ids=list(self._is_open))
        self._is_open |= {it.id: it.is_open for it in news.changed.nodes}
        made = [it for it in news.made.nodes if it.id not in self._newest]
        if len(made) == len(news.made.nodes) and news.made.page_info.has_next_page:
            self.forget()
        for relation in made:
            self._known.pop(relation.related_issue.id, None)
        self._newest = {it.id for it in news.made.nodes}

    def _relations_of(self, issue: _Related) -> list[_Relation]:
        if not issue.inverse_relations.page_info.has_next_page:
            return issue.inverse_relations.nodes
        return list(self._api.each(_Relation, part_of_issue("inverseRelations", _RELATION), id=issue.id))
