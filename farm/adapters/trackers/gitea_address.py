"""Where a repository's Gitea or Forgejo is, and which token may go there."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from farm.adapters.trackers.settings import BadSetting
from farm.adapters.trackers.tracker import TrackerError

_HOST = r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*|\[[0-9a-f:]+\])"
_SERVER = re.compile(rf"(https?)://({_HOST})(?::(\d{{1,5}}))?((?:/[\w.~%-]+)*)/*", re.IGNORECASE | re.ASCII)
_PROJECT = r"\w[\w.-]*/(?!\.\.?(?:/|$))[\w.-]+?"
_OVER_HTTP = re.compile(rf"(https?://.+)/({_PROJECT})(?:\.git)?/*", re.IGNORECASE | re.ASCII)
_OVER_SSH = re.compile(
    rf"(?:ssh://(?:[^@/]+@)?({_HOST})(?::\d+)?/|(?:[^@/:]+@)?({_HOST}):/?)({_PROJECT})(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Address:
    server: str
    project: str  # owner/name
    variable: str  # of the token

    @classmethod
    def of(cls, kind: str, git_url: str, settings: Mapping[str, str]) -> "Address":
        """`git_url` is without its login."""
        server = project = ""
        if found := _OVER_HTTP.fullmatch(git_url):
            server, project = found.groups()
        elif found := _OVER_SSH.fullmatch(git_url):
            server, project = f"https://{found[1] or found[2]}", found[3]
        server, project = settings.get("serverUrl", server).strip(), settings.get("repository", project).strip()
        if not _is_server(server):
            raise BadSetting(f"say where {kind} is, with no login: --set serverUrl=https://git.example.com")
        if not re.fullmatch(_PROJECT, project, re.ASCII):
            raise BadSetting("say whose issues are meant: --set repository=OWNER/NAME")
        # Any other variable would let an operator send one of the coordinator's other secrets to any host.
        prefix = f"FARM_{kind.upper()}"
        variable = settings.get("tokenVariable", f"{prefix}_TOKEN").strip()
        if not re.fullmatch(rf"{prefix}(_[A-Z0-9]+)*_TOKEN", variable):
            raise BadSetting(f"tokenVariable must be the name of a variable like {prefix}_WORK_TOKEN")
        return cls(server.rstrip("/").removesuffix("/api/v1"), project, variable)

    @property
    def scope(self) -> str:
        return f"gitea {_normal(self.server).partition('://')[2]}/{self.project}".lower()

    def token(self) -> str:
        token = os.environ.get(self.variable, "").strip()
        if not token:
            raise TrackerError(
                f"the coordinator has no {self.variable}; set it, and start the coordinator again "
                "(the local farm: `farm down`, then `farm up`)"
            )
        if not re.fullmatch("[!-~]+", token):
            raise TrackerError(f"the coordinator's {self.variable} has a character that no token has")
        binding = self.variable.removesuffix("TOKEN") + "URL"
        if (only := os.environ.get(binding, "").strip()) and _normal(only) != _normal(self.server):
            raise TrackerError(f"{self.variable} is only for the server that {binding} names, and not {self.server}")
        return token

    def git_login(self, git_url: str) -> tuple[str, str] | None:
        """Only for a repository on the token's own server. A token that is missing is the tracker's to report."""
        found = _OVER_HTTP.fullmatch(git_url)
        if not found or _normal(found[1]) != _normal(self.server):
            return None
        try:
            return "farm", self.token()
        except TrackerError:
            return None


def _is_server(server: str) -> bool:
    try:
        return bool(_SERVER.fullmatch(server)) and urlsplit(server).port != 0
    except ValueError:
        return False


def _normal(server: str) -> str:
    if not (found := _SERVER.fullmatch(server)):
        return ""
    scheme, host, port, path = found.groups()
    usual = "443" if scheme.lower() == "https" else "80"
    return f"{scheme}://{host}".lower() + ("" if port in (None, usual) else f":{port}") + path
