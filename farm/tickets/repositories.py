"""What is checked and tried before a repository is added or changed."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import Field
from sqlalchemy import Engine, RowMapping

from farm.adapters.forges.kind import FORGES, any_forge, check_forge
from farm.adapters.trackers.kind import LOCAL, TRACKERS, RepoConfig, checked_tracker, key_prefix
from farm.adapters.trackers.settings import FORGE, BadSetting
from farm.adapters.trackers.tracker import Needs, Refused, Tracker, TrackerError
from farm.coordinator.forge_access import Row, forge_address
from farm.coordinator.journal import repositories
from farm.core import limits
from farm.core.errors import Refusal
from farm.core.model.record import Record
from farm.git.command import Git, GitError
from farm.git.remote import committer_for
from farm.git.repository import Repository, refs_of
from farm.git.source import Source, checked_ref, git_for
from farm.git.store import Store
from farm.tickets.rules.state import Walk
from farm.tickets.store import walk_queries
from farm.tickets.sync.connections import ConnectedRepo
from farm.tickets.sync.linear_installations import NotConnected
from farm.tickets.task_config import TaskConfig

_WALKS_COMPARED = 10  # several, since a ticket may have been edited or deleted


class Wanted(Record):
    """What is left out stays as it was, and what is empty goes back to its default."""

    url: str = Field(repr=False)
    base: str | None = None
    tracker: str | None = None
    cli: str | None = None
    settings: dict[str, str] = Field(default_factory=dict, repr=False)


def row_for(name: str, wanted: Wanted, old: RowMapping | None) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name, "base": None, "tracker": LOCAL, "cli": None, "settings": {}}
    row |= dict(old or {})
    if wanted.base is not None:
        row["base"] = checked_ref(wanted.base) if wanted.base else None
    row["base"] = row["base"] or _checked_out_in(wanted.url)
    if wanted.cli is not None:
        if not wanted.cli.isprintable() or len(wanted.cli) > limits.NAME_CHARACTERS:
            raise BadSetting("--cli takes the name or path of an agent CLI, such as claude")
        row["cli"] = wanted.cli.strip() or None
    kind = TRACKERS[row["tracker"] if wanted.tracker is None else checked_tracker(wanted.tracker or LOCAL)]
    kind.check_settings(wanted.settings)
    kept = {key: value for key, value in row["settings"].items() if key in kind.keys}
    with kind.blamed():
        given = kind.normalized({key: value for key, value in (kept | wanted.settings).items() if value.strip()})
        source = Source.of(wanted.url)
        scope = kind.scope(RepoConfig(name, source.url, given))
    check_forge(kind.name, source.url, given)
    login = repositories.sealed_login(source.url, source.login) if source.login else row.get("sealed_login")
    return row | {"url": source.url, "sealed_login": login, "tracker": kind.name, "settings": given, "scope": scope}


def _checked_out_in(url: str) -> str | None:
    """A working copy's `HEAD` is no default branch: it moves whenever its owner looks at another."""
    if not url.startswith("/") or not os.path.exists(own := Path(url, ".git")):  # noqa: PTH110 - it raises nothing
        return None
    said = Git(own).ask("rev-parse", "--symbolic-full-name", "HEAD", codes=(0, 128)).stdout.decode(errors="replace")
    _, is_branch, name = said.strip().partition("refs/heads/")  # a detached or unborn one is not
    return checked_ref(name) if is_branch else None


def require_named_site(database: Engine, row: Row) -> None:
    """Where anybody can have a site, as on Jira Cloud, its address does not show that the owner meant it."""
    kind = TRACKERS[row["tracker"]]
    if not kind.tenant_servers or (account := kind.account(row["settings"])).has("URL"):
        return
    with database.connect() as connection:
        added = [it["settings"] for it in repositories.listed(connection) if it["tracker"] == kind.name]
    if account not in (kind.account(it) for it in added if "serverUrl" in it):
        raise BadSetting(
            f"only the owner may name a new site for {account.variable}; "
            f"add the repository with the owner's token, or start the coordinator with {account.name_of('URL')}"
        )


def try_access(store: Store, database: Engine, row: Row, *, must_push: bool) -> list[str]:
    """Changes nothing in the repository or its tracker. It returns warnings."""
    warnings = []
    with closing(repo := ConnectedRepo(database, row)):
        try:
            warnings += _try_tracker(repo.tracker, TaskConfig.model_validate(repo.task_config))
        except NotConnected as error:
            warnings.append(str(error))
        except TrackerError as error:
            raise BadSetting(f"cannot use the tracker of {repo.name}: {error}") from None
        if FORGE in row["settings"]:
            if problem := _problem_with_forge(repo):
                raise BadSetting(problem)
            if (forge := forge_address(row)) and forge.project.lower() not in repo.url.lower():
                warnings.append(
                    f"branches are pushed to {repo.url}, and pull requests need them in {forge.project}; "
                    "unless one mirrors the other, add the repository by the forge's git URL"
                )
        elif row["tracker"] in FORGES and (problem := _problem_with_forge(repo)):  # its tickets may need none
            warnings.append(problem)
    try:
        Repository(store, repo.name, repo.source, repo.base).try_fetching(repo.base)
    except GitError as error:
        if repo.forge or not repo.url.lower().startswith(("http://", "https://")) or repo.source.login:
            raise
        hint = f"If it is private on {any_forge()}, --set {FORGE}=KIND gives git that token"
        raise GitError(f"{error}\n{hint}") from None
    try:
        _try_pushing(store, repo.name, repo.source)
    except GitError as error:
        cause = f"the coordinator cannot push to {repo.url}, as tickets' branches need: {error}"
        if must_push:
            raise GitError(cause) from None
        warnings.append(f"{cause}. Flows need no push")
    try:
        committer_for(store, repo.source.url).try_signing()
    except GitError as error:
        warnings.append(f"no branch can be pushed yet: {error}")
    return warnings


def _try_tracker(tracker: Tracker, config: TaskConfig) -> list[str]:
    tracker.check_access()
    statuses = (*config.filters.parent_statuses, config.transition_to.parent_status, config.transition_to.task_status)
    if objections := tracker.objections([*filter(None, statuses)], [*filter(None, [config.assignee])]):
        raise BadSetting("\n".join(objections))
    return tracker.prepare(Needs(assigns=bool(config.assignee)))


def _problem_with_forge(repo: ConnectedRepo) -> str | None:
    try:
        repo.try_forge()
    except TrackerError as error:
        return f"cannot use the pull requests of {repo.name}: {error}"
    return None


def _try_pushing(store: Store, name: str, source: Source) -> None:
    """A host asks for the right to write before it hears what is to be pushed, so a dry run tries that right."""
    git = git_for(store, source, limits.TRACKER_SECONDS)
    git.run("push", "--dry-run", "--no-verify", "--quiet", "--", source.url, f"+{refs_of(name)}/last:refs/heads/farm/-")
    place = Path(source.url.removeprefix("file://"))
    for objects in (place / "objects", place / ".git/objects") if place.is_absolute() else ():
        if objects.is_dir() and not os.access(objects, os.W_OK):
            raise GitError(f"its user may not write to {objects}")


def require_same_tickets(database: Engine, row: Row) -> None:
    """Of a repository whose tickets are somewhere new. It asks the tracker, since one that has moved is the same."""
    with database.connect() as connection:
        walked = repositories.walked_keys(connection, row["name"])
    if not walked:
        return
    try:
        with closing(repo := ConnectedRepo(database, row)), database.connect() as connection:
            repo.tracker.check_access()
            prefixes = repo.kind.key_prefixes(repo.config, repo.tracker)
            clashing = [id for id, key in walked if key_prefix(key) in prefixes][:_WALKS_COMPARED]
            earlier = list(filter(None, (walk_queries.WALKS.load(connection, id) for id in clashing)))
            if earlier and not any(_still_has_ticket(repo, walk) for walk in earlier):
                raise Refusal(
                    f"{repo.name} has walked other tickets, such as {earlier[0].ticket.key} of the tracker "
                    f"{earlier[0].terms.tracker}, and these would have the same keys; add it under another name"
                )
    except NotConnected:
        return  # only a repository that is stored can be connected
    except TrackerError as error:
        raise BadSetting(f"cannot use the tracker of {row['name']}: {error}") from None


def _still_has_ticket(repo: ConnectedRepo, walk: Walk) -> bool:
    if LOCAL in (repo.kind.name, walk.terms.tracker):  # whose tickets stay with the name
        return repo.kind.name == walk.terms.tracker
    if repo.kind.is_home_of(repo.config, walk.ticket):
        return True
    try:
        then, now = walk.ticket, repo.tracker.ticket(walk.ticket.key)
    except Refused:
        return False
    return bool(then.url and then.url == now.url) or (then.title, then.body) == (now.title, now.body)
