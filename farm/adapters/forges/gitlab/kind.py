"""GitLab, as a tracker and as a forge."""

import re
from collections.abc import Mapping

from farm.adapters.forges.forge import Forge
from farm.adapters.forges.gitlab.webhooks import GitLabWebhooks
from farm.adapters.forges.kind import Address, ForgeWithIssues
from farm.adapters.http.service import HOST, normal_url
from farm.adapters.trackers.kind import RepoConfig
from farm.adapters.trackers.settings import BadSetting, MissingSetting, Trust
from farm.adapters.trackers.tracker import Tracker

_NAME = r"(?!\.\.?(?:/|$))[\w.][\w.-]*"
_PROJECT = re.compile(rf"{_NAME}(?:/{_NAME})+", re.ASCII)
_GIT_URL = re.compile(
    rf"(?:(?P<origin>https?://{HOST}(?::\d+)?)/|ssh://(?:[^@/]+@)?(?P<host>{HOST})(?::\d+)?/"
    rf"|(?:[^@/:]+@)?(?P<alias>{HOST}):(?!//)/?)(?P<path>.+?)(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


class _Address(Address):
    def holds(self, git_url: str) -> bool:
        origin, path = _origin_and_path(git_url)
        return bool(origin and _project_on(self.server, origin, path))


class GitLab(ForgeWithIssues):
    rank = 5
    public_server, api_path = "https://gitlab.com", "/api/v4"
    webhooks = GitLabWebhooks("x-gitlab-token", "idempotency-key", "x-gitlab-event")

    def connect_tracker(self, repo: RepoConfig) -> Tracker:
        from farm.adapters.forges.gitlab.tracker import GitLabTracker

        return GitLabTracker(repo.name, self.address(repo.url, repo.settings), Trust.of(repo.settings))

    def connect_forge(self, address: Address) -> Forge:
        from farm.adapters.forges.gitlab.forge import GitLabForge

        return GitLabForge(address)

    def hosts(self, git_url: str) -> bool:
        return _host_of(git_url) in ("gitlab.com", "altssh.gitlab.com")

    def address(self, git_url: str, settings: Mapping[str, str]) -> Address:
        """Groups nest, so only the server's own address shows where its path ends and the project's begins."""
        (origin, path), host = _origin_and_path(git_url), _host_of(git_url)
        own = self.public_server if self.hosts(git_url) else origin or (host and f"https://{host}")
        account = self.account(settings, own)
        project = _project_on(account.server, origin, path) if origin else ""
        # Not its namesake on the server of FARM_GITLAB_URL. Any other host over SSH may be an alias of that.
        is_elsewhere = not project if origin else self.hosts(git_url)
        if is_elsewhere and own and not {"serverUrl", "repository"} & settings.keys():
            account = self.account({**settings, "serverUrl": own})
        if not _PROJECT.fullmatch(project := settings.get("repository", project or path).strip()):
            raise MissingSetting(f"which repository on {self.name} is meant", "repository=GROUP/NAME")
        return _Address(self.name, account, project)

    def project(self, repo: RepoConfig) -> str:
        try:
            return self.address(repo.url, repo.settings).project
        except BadSetting:  # a variable has changed since it was added, which its polls tell
            return _origin_and_path(repo.url)[1]


def _origin_and_path(git_url: str) -> tuple[str, str]:
    """Over SSH there is no origin, and the path is the project's even where the server lies under one of its own."""
    found = _GIT_URL.fullmatch(git_url)
    return (found["origin"] or "", found["path"]) if found else ("", "")


def _host_of(git_url: str) -> str:
    found = _GIT_URL.fullmatch(git_url)
    return (found["host"] or found["alias"] or found["origin"].partition("://")[2]).lower() if found else ""


def _project_on(server: str, origin: str, path: str) -> str:
    whole, root = f"{normal_url(origin)}/{path}", f"{normal_url(server)}/"
    return whole[len(root) :] if whole.startswith(root) and _PROJECT.fullmatch(whole[len(root) :]) else ""
