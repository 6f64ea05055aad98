"""Connects a repository's git host and forge, as its row says. Runs need no more; tickets add the tracker."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection, Engine, RowMapping

from farm.adapters.forges.forge import Forge
from farm.adapters.forges.kind import FORGES, Address, any_forge, forge_of, is_over_http
from farm.adapters.plugins import PluginError
from farm.adapters.trackers.settings import FORGE, BadSetting, MissingSetting
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.coordinator.journal import repositories
from farm.coordinator.journal.encryption import KeyMissing
from farm.coordinator.journal.repositories import login_of
from farm.core.errors import Refusal
from farm.core.model.flow import Flow
from farm.core.model.pull_request import MergeRules
from farm.core.text import quoted
from farm.git.command import GitError
from farm.git.source import Source

Row = Mapping[Any, Any]  # of the repositories' table, as it is or is about to be stored


def forge_settings(row: Row) -> tuple[str, dict[str, str]] | None:
    """With its name."""
    return forge_of(row["tracker"], row["url"], row["settings"])


def require_forge(connection: Connection, flow: Flow, repo: str | None, remedy: str) -> None:
    """Of a flow that publishes its files, before anything is spent. `remedy` is for having no repository."""
    if not (step := flow.publishing_step):
        return
    opens = f"step {quoted(step.id)} opens a {step.publishes}"
    if repo is None:
        raise Refusal(f"{opens}, and so needs a repository; {remedy}")
    if (row := repositories.named(connection, repo)) is None:
        raise Refusal(f"{opens}, but no repository is named {quoted(repo)}; `farm repo add` adds one")
    if not (forge := forge_settings(row)):
        raise Refusal(
            f"{opens}, but farm does not know where those of {repo} are; add it again with its other options, as in "
            f"`farm repo add {repo} {row['url']} --set forge=KIND`, where KIND is {any_forge()}"
        )
    try:
        FORGES[forge[0]]
    except PluginError as error:
        raise Refusal(f"{opens}, but the coordinator cannot connect {repo}: {error}") from None


def forge_address(row: Row) -> Address | None:
    """Raises `PluginError` and `BadSetting`."""
    if not (forge := forge_settings(row)):
        return None
    name, settings = forge
    try:
        return FORGES[name].address(row["url"], settings)
    except MissingSetting as lack:
        raise MissingSetting(lack.what, f"{FORGE}.{lack.setting}") from None


def source_of(row: Row) -> Source:
    """With the login that its URL was given with, or else its forge's token."""
    try:
        source = Source(row["url"], login_of(row))
    except KeyMissing as error:
        raise GitError(str(error)) from None
    if source.login or not is_over_http(source.url):
        return source
    try:
        if not (address := forge_address(row)):
            return source
        return Source(source.url, address.git_login(source.url, partial(FORGES[address.kind].git_token, address)))
    except PluginError as error:
        raise GitError(f"git has no login for {row['name']}: {error}") from None


class NoSuchRepository(Refused):
    def __init__(self, name: str) -> None:
        super().__init__(f"no repository is named {name}; `farm repo list` lists them, and `farm repo add` adds one")


class GitHost:
    """Where one repository's branches and pull requests go. Making one asks nobody."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.name: str = row["name"]
        self.url: str = row["url"]  # fit to be shown
        self.base: str | None = row["base"]
        self.forge: Forge | None = None
        if address := forge_address(row):
            with (kind := FORGES[address.kind]).blamed():
                self.forge = kind.connect_forge(address)

    @property
    def source(self) -> Source:
        """For git, with the URL's login or the forge's token, which may expire."""
        return source_of(self.row)

    def require_forge(self) -> Forge:
        if self.forge is None:
            raise Refused(
                f"farm does not know where the pull requests of {self.name} are; "
                f"add the repository again with --set forge=KIND, which is {any_forge()}"
            )
        return self.forge

    def try_forge(self) -> tuple[str, MergeRules]:
        """Tries each access that pull requests need. Gives the branch that they go into, and its rules."""
        forge = self.require_forge()
        forge.check_access()
        base = (self.base or "").removeprefix("refs/heads/") or forge.default_branch()
        return base, forge.rules(base)

    def close(self) -> None:
        if self.forge:
            self.forge.close()


Host_co = TypeVar("Host_co", bound=GitHost, covariant=True)


class Connections(Generic[Host_co]):
    """For any thread. A changed repository is noticed at once, whichever coordinator changed it."""

    def __init__(self, database: Engine, connect: Callable[[Row], Host_co]) -> None:
        self._database, self._connect = database, connect
        self._lock = threading.Lock()
        self._known: dict[str, Host_co] = {}

    def of(self, name: str) -> Host_co:
        """Asks only the database. Raises `TrackerError`."""
        with self._database.connect() as connection:
            found = repositories.named(connection, name)
        if found is None:
            self._known.pop(name, None)
            raise NoSuchRepository(name)
        return self.of_row(found)

    def of_row(self, found: RowMapping) -> Host_co:
        row, name = dict(found), found["name"]
        with self._lock:
            if (known := self._known.get(name)) is None or known.row != row:
                try:  # the old one is left open, since another thread may be in the middle of a request
                    known = self._known[name] = self._connect(row)
                except MissingSetting as lack:  # they were good when it was added, with the variables of that day
                    raise TrackerError(
                        f"{name} relied on a FARM_..._URL that the coordinator no longer has; set that again, or {lack}"
                    ) from None
                except (PluginError, BadSetting) as error:  # no refusal, so its writes wait until that is mended
                    raise TrackerError(f"the coordinator cannot connect {name}: {error}") from None
            return known

    def close(self) -> None:
        with self._lock:
            while self._known:
                self._known.popitem()[1].close()
