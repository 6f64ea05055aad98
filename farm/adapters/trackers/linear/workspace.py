"""What seldom changes in a Linear workspace: farm's user, the repository's teams, their states and the labels."""

import threading
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from itertools import product

from farm.adapters.trackers.linear.api import PAGE, ApiModel, LinearApi
from farm.adapters.trackers.tracker import Refused, TrackerError, find_ignoring_case
from farm.core.model.signals import Actor
from farm.core.model.ticket import Statuses
from farm.core.text import either, quoted

USER = "{ id name email app }"
ENDED = ("completed", "canceled", "duplicate")  # types of states


class Ref(ApiModel):
    id: str


class User(ApiModel):
    id: str
    name: str = ""
    email: str = ""
    app: bool = False

    @property
    def actor(self) -> Actor:
        return Actor(id=self.id, name=self.name, email=self.email)


class Team(ApiModel):
    id: str
    key: str


class _State(ApiModel):
    id: str
    name: str
    type: str
    position: float
    team: Ref


class _Label(ApiModel):
    id: str
    name: str
    team: Ref | None = None
    is_group: bool = False


_TEAMS = f"query($after: String) {{ it: teams(first: 250, after: $after) {{ nodes {{ id key }} {PAGE} }} }}"
_STATES = f"""query($after: String, $teams: [ID!]) {{
    it: workflowStates(first: 250, after: $after, filter: {{team: {{id: {{in: $teams}}}}}}) {{
        nodes {{ id name type position team {{ id }} }} {PAGE} }} }}"""
_LABELS = f"""query($after: String) {{
    it: issueLabels(first: 250, after: $after) {{ nodes {{ id name isGroup team {{ id }} }} {PAGE} }} }}"""
_USERS = f"""query($after: String, $is: StringComparator) {{
    it: users(after: $after, filter: {{or: [{{email: $is}}, {{displayName: $is}}]}}) {{ nodes {USER} {PAGE} }} }}"""


class Workspace:
    def __init__(self, api: LinearApi, teams: Collection[str]) -> None:
        self._api, self._named = api, teams
        self._labels: dict[str, _Label | None] = {}
        self._making_labels = threading.Lock()

    @cached_property
    def me(self) -> User:
        return self._api.one(User, f"{{ it: viewer {USER} }}")

    @cached_property
    def teams(self) -> dict[str, Team]:
        """The repository's, by id."""
        known = list(self._api.each(Team, _TEAMS))
        found = {
            name: next((it for it in known if find_ignoring_case(name, (it.key, it.id))), None) for name in self._named
        }
        for name in (name for name, team in found.items() if team is None):
            seen = either(it.key for it in known) if known else "none"
            raise TrackerError(f"Linear shows farm no team {quoted(name)}; it sees {seen}")
        return {team.id: team for team in found.values() if team}

    @cached_property
    def statuses(self) -> Statuses:
        """The first team's first of each type."""
        first = next(iter(self.teams.values()))
        states = sorted((it for it in self.states() if it.team.id == first.id), key=lambda it: -it.position)
        names = {it.type: it.name for it in states}
        if lacking := [it for it in ("unstarted", "started", "completed") if it not in names]:
            raise TrackerError(f"the team {first.key} has no state of the type {lacking[0]}")
        return Statuses(open=names["unstarted"], working=names["started"], done=names["completed"])

    def states(self) -> list[_State]:
        return list(self._api.each(_State, _STATES, teams=list(self.teams)))

    def states_by_name(self, team: str) -> dict[str, str]:
        return {it.name: it.id for it in self.states() if it.team.id == team}

    def user(self, name: str) -> User:
        """By e-mail address, or by the name that mentions take."""
        if found := next(self._api.each(User, _USERS, **{"is": {"eqIgnoreCase": name}}), None):
            return found
        raise Refused(f"Linear has no user {quoted(name)}; give an e-mail address or a user name")

    def label_names(self, ids: Collection[str]) -> list[str]:
        if not (labels := self._labels).keys() >= set(ids):
            labels = self._labels = dict.fromkeys({*labels, *ids}) | self.read_labels()  # none for an archived one
        return [label.name for id in ids if (label := labels.get(id))]

    def label_ids(self, team: str, names: Collection[str]) -> list[str]:
        """Of those that exist."""
        return [id for name in names if (id := self._label_id(team, name))]

    def make_labels(self, team: str, names: Collection[str]) -> None:
        """Those that are missing. An app may not make a team's own, but may perhaps make the workspace's."""
        with self._making_labels:
            if not all(self._label_id(team, name) for name in names):
                self.read_labels()
            for name, owner in product(names, ({"teamId": team}, {})):
                if not self._label_id(team, name):
                    with suppress(Refused):  # also if it was made meanwhile
                        self._api.write("issueLabelCreate", {"name": name, **owner})
                    self.read_labels()
            if missing := [quoted(name) for name in names if not self._label_id(team, name)]:
                raise Refused(
                    f"Linear does not let farm make the label {' or '.join(missing)}; "
                    f"make that in the settings of the team {self.teams[team].key}"
                )

    def read_labels(self) -> dict[str, _Label | None]:
        self._labels = {it.id: it for it in self._api.each(_Label, _LABELS)}
        return self._labels

    def _label_id(self, team: str, name: str) -> str | None:
        usable = (it for it in self._labels.values() if it and not it.is_group and (not it.team or it.team.id == team))
        return next((it.id for it in usable if find_ignoring_case(name, [it.name])), None)
