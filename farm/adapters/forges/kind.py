"""What describes a forge, and which one holds a repository's pull requests, whichever tracker holds its tickets."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from farm.adapters.forges.forge import Forge
from farm.adapters.http.service import HOST, Account, Service, normal_url
from farm.adapters.plugins import Plugins
from farm.adapters.trackers.kind import RepoConfig, TrackerKind
from farm.adapters.trackers.settings import COMMENT, FORGE, FORGE_KEYS, STEERING, TRUST_KEYS, BadSetting, MissingSetting
from farm.adapters.trackers.tracker import Tracker, TrackerError
from farm.core.text import either

_PROJECT = r"\w[\w.-]*/(?!\.\.?(?:/|$))[\w.-]+?"
_OVER_HTTP = re.compile(rf"(https?://.+)/({_PROJECT})(?:\.git)?/*", re.IGNORECASE | re.ASCII)
_OVER_SSH = re.compile(
    rf"(?:ssh://(?:[^@/]+@)?({HOST})(?::\d+)?/|(?:[^@/:]+@)?({HOST}):/?)({_PROJECT})(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Address:
    """Where a repository is on its forge, and which token may go there."""

    kind: str
    account: Account
    project: str  # owner/name

    @property
    def server(self) -> str:
        return self.account.server

    @property
    def variable(self) -> str:
        return self.account.variable

    @property
    def scope(self) -> str:
        return f"issues {normal_url(self.server).partition('://')[2]}/{self.project}".lower()

    def token(self) -> str:
        return self.account.token()

    def holds(self, git_url: str) -> bool:
        """Whether that is a repository on this very server, over HTTP."""
        found = _OVER_HTTP.fullmatch(git_url)
        return bool(found and normal_url(found[1]) == normal_url(self.server))

    def git_login(self, git_url: str, token: Callable[[], str]) -> tuple[str, str] | None:
        """Only for a repository on the token's own server. A token that is missing is the tracker's to report."""
        if not self.holds(git_url):
            return None
        try:
            return "x-access-token", token()
        except TrackerError:
            return None


class ForgeKind(Service, ABC):
    """Its entry point has the name that `--set forge=` takes. Its settings are `FORGE_KEYS`."""

    @abstractmethod
    def connect_forge(self, address: Address) -> Forge:
        """Asks nobody yet."""

    def hosts(self, git_url: str) -> bool:
        """Whether the URL alone shows that this is the repository's forge."""
        return False

    def address(self, git_url: str, settings: Mapping[str, str]) -> Address:
        """`git_url` is without its login. Raises `BadSetting`."""
        account, project = self.account(settings, server_of(git_url)), project_of(git_url, settings)
        if not re.fullmatch(_PROJECT, project, re.ASCII):
            raise MissingSetting(f"which repository on {self.name} is meant", "repository=OWNER/NAME")
        return Address(self.name, account, project)

    def git_token(self, address: Address) -> str:
        return address.token()


class ForgeWithIssues(TrackerKind, ForgeKind):
    """One that is a tracker too, under the same name."""

    own_keys = (*FORGE_KEYS, *TRUST_KEYS[:2], STEERING, COMMENT)  # there, no e-mail address is proven

    def scope(self, repo: RepoConfig) -> str:
        return self.address(repo.url, repo.settings).scope

    def project(self, repo: RepoConfig) -> str:
        return project_of(repo.url, repo.settings)

    def where_to_edit(self, repo: RepoConfig) -> str:
        return f"among the issues of {repo.url}"

    def key_prefixes(self, repo: RepoConfig, tracker: Tracker) -> set[str]:
        return {repo.name.lower()}


FORGES = Plugins("farm.forges", ForgeKind, "forge")  # type: ignore[type-abstract]


def forge_of(tracker: str, git_url: str, settings: Mapping[str, str]) -> tuple[str, dict[str, str]] | None:
    """Its name, and its settings under the names that a tracker of that kind has for them."""
    name = settings.get(FORGE, "").strip().lower() or (tracker if tracker in FORGES else "")
    if not (name := name or next((it.name for it in FORGES.usable().values() if it.hosts(git_url)), "")):
        return None
    own = {key: settings[f"{FORGE}.{key}"] for key in FORGE_KEYS if f"{FORGE}.{key}" in settings}
    return name, (dict(settings) if name == tracker else {}) | own


def check_forge(tracker: str, git_url: str, settings: Mapping[str, str]) -> None:
    forge = forge_of(tracker, git_url, settings)
    if forge[0] not in FORGES if forge else any(key.startswith(f"{FORGE}.") for key in settings):
        raise BadSetting(f"say where its pull requests are with --set {FORGE}=KIND, which is {any_forge()}")


def any_forge() -> str:
    return either(FORGES.usable())


def is_over_http(git_url: str) -> bool:
    return bool(_OVER_HTTP.fullmatch(git_url))


def server_of(git_url: str) -> str:
    return _server_and_project(git_url)[0]


def project_of(git_url: str, settings: Mapping[str, str]) -> str:
    return settings.get("repository", _server_and_project(git_url)[1]).strip()


def _server_and_project(git_url: str) -> tuple[str, str]:
    if found := _OVER_HTTP.fullmatch(git_url):
        return found[1], found[2]
    if found := _OVER_SSH.fullmatch(git_url):
        return f"https://{found[1] or found[2]}", found[3]
    return "", ""
