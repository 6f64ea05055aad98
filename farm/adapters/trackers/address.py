"""Where a repository's GitHub, Gitea or Forgejo is, and which token may go there."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from farm.adapters.trackers.credentials import HOST, Account, normal
from farm.adapters.trackers.http import JsonApi
from farm.adapters.trackers.settings import GITHUB, Unsaid
from farm.adapters.trackers.tracker import TrackerError

_GITHUB_COM = "https://github.com"
_PROJECT = r"\w[\w.-]*/(?!\.\.?(?:/|$))[\w.-]+?"
_OVER_HTTP = re.compile(rf"(https?://.+)/({_PROJECT})(?:\.git)?/*", re.IGNORECASE | re.ASCII)
_OVER_SSH = re.compile(
    rf"(?:ssh://(?:[^@/]+@)?({HOST})(?::\d+)?/|(?:[^@/:]+@)?({HOST}):/?)({_PROJECT})(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Address:
    kind: str
    account: Account
    project: str  # owner/name

    @classmethod
    def of(cls, kind: str, git_url: str, settings: Mapping[str, str]) -> "Address":
        """`git_url` is without its login."""
        server, project = _server_and_project(git_url)[0], project_of(git_url, settings)
        if kind == GITHUB:
            # Not its namesake on the server of FARM_GITHUB_URL. Any other host over SSH may be an alias of that.
            if "repository" not in settings and (_OVER_HTTP.fullmatch(git_url) or normal(server) == _GITHUB_COM):
                settings = {"serverUrl": server, **settings}
            account = Account.of(kind, settings, server or _GITHUB_COM, r"https://github\.com", "/api/v3")
        else:
            account = Account.of(kind, settings, server, api="/api/v1")
        if not re.fullmatch(_PROJECT, project, re.ASCII):
            raise Unsaid(f"which repository on {kind} is meant", "repository=OWNER/NAME")
        return cls(kind, account, project)

    @property
    def server(self) -> str:
        return self.account.server

    @property
    def variable(self) -> str:
        return self.account.variable

    @property
    def scope(self) -> str:
        return f"issues {normal(self.server).partition('://')[2]}/{self.project}".lower()

    def token(self) -> str:
        return self.account.token()

    def connect(self) -> JsonApi:
        """To Gitea or Forgejo."""
        return JsonApi(self.server, "/api/v1", lambda: f"token {self.token()}", f"the coordinator's {self.variable}")

    def git_login(self, git_url: str, token: Callable[[], str]) -> tuple[str, str] | None:
        """Only for a repository on the token's own server. A token that is missing is the tracker's to report."""
        found = _OVER_HTTP.fullmatch(git_url)
        if not found or normal(found[1]) != normal(self.server):
            return None
        try:
            return "x-access-token", token()
        except TrackerError:
            return None


def project_of(git_url: str, settings: Mapping[str, str]) -> str:
    return settings.get("repository", _server_and_project(git_url)[1]).strip()


def _server_and_project(git_url: str) -> tuple[str, str]:
    if found := _OVER_HTTP.fullmatch(git_url):
        return found[1], found[2]
    if found := _OVER_SSH.fullmatch(git_url):
        return f"https://{found[1] or found[2]}", found[3]
    return "", ""
