"""A walk is known by its repository's name and its ticket's key, so a name must not pass to other tickets."""

from contextlib import closing

from sqlalchemy import Engine

from farm.adapters.trackers.jira.settings import Site
from farm.adapters.trackers.settings import FORGES, JIRA, LOCAL, BadSetting, listed
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.forge_access import Row
from farm.coordinator.requests import Conflict
from farm.journal import repositories, walks
from farm.ticketing.installations import NotConnected
from farm.ticketing.trackers import Connected, connect
from farm.walks.state import Walk

_WALKS_COMPARED = 10  # several, since a ticket may have been edited or deleted


def require_same_tickets(database: Engine, row: Row) -> None:
    """Of a repository whose tickets are somewhere new. It asks the tracker, since one that has moved is the same."""
    with database.connect() as connection:
        walked = repositories.walked_keys(connection, row["name"])
    if not walked:
        return
    try:
        with closing(repo := connect(database, row)), database.connect() as connection:
            repo.tracker.check_access()
            prefixes = _key_prefixes(repo, row)
            clashing = [id for id, key in walked if _prefix(key) in prefixes][:_WALKS_COMPARED]
            earlier = list(filter(None, (walks.load(connection, id) for id in clashing)))
            if earlier and not any(_still_has_ticket(repo, row, walk) for walk in earlier):
                raise Conflict(
                    f"{repo.name} has walked other tickets, such as {earlier[0].ticket.key} of the tracker "
                    f"{earlier[0].terms.tracker}, and these would have the same keys; add it under another name"
                )
    except NotConnected:
        return  # only a repository that is stored can be connected
    except TrackerError as error:
        raise BadSetting(f"cannot use the tracker of {row['name']}: {error}") from None


def _key_prefixes(repo: Connected, row: Row) -> set[str]:
    if repo.kind in (LOCAL, *FORGES):
        return {repo.name.lower()}
    named = listed(row["settings"].get("project") or row["settings"].get("teams", ""))
    return {*map(str.lower, named), *(_prefix(it.key) for it in repo.tracker.candidates())}


def _prefix(key: str) -> str:
    return key.rpartition("-")[0].lower()


def _still_has_ticket(repo: Connected, row: Row, walk: Walk) -> bool:
    if LOCAL in (repo.kind, walk.terms.tracker):  # whose tickets stay with the name
        return repo.kind == walk.terms.tracker
    if repo.kind == JIRA and (walk.ticket.url or "").startswith(f"{Site.of(row['settings']).account.server}/"):
        return True  # even if it is of another component, which the tracker would not show
    try:
        then, now = walk.ticket, repo.tracker.ticket(walk.ticket.key)
    except Refused:
        return False
    return bool(then.url and then.url == now.url) or (then.title, then.body) == (now.title, now.body)
