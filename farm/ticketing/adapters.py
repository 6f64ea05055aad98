"""Which adapters serve a repository. Each is imported by the first repository that needs it."""

from sqlalchemy import Engine

from farm.adapters.forges.forge import Forge
from farm.adapters.trackers import settings
from farm.adapters.trackers.address import Address
from farm.adapters.trackers.tracker import Tracker
from farm.adapters.trackers.trust import Trust
from farm.coordinator.forge_access import Row, forge_address
from farm.ticketing.local_tracker import LocalTracker


def tracker_for(database: Engine, row: Row) -> Tracker:
    name, kind, given, url = row["name"], row["tracker"], row["settings"], row["url"]
    if kind == settings.GITHUB:
        from farm.adapters.trackers.github.tracker import GitHubTracker

        return GitHubTracker(name, Address.of(kind, url, given), Trust.of(given))
    if kind in settings.GITEAS:
        from farm.adapters.trackers.gitea import GiteaTracker

        return GiteaTracker(name, Address.of(kind, url, given), Trust.of(given))
    if kind == settings.LINEAR:
        from farm.adapters.trackers.linear.tracker import LinearTracker
        from farm.ticketing.linear_login import login_for

        return LinearTracker(given, login_for(database, row))
    if kind == settings.JIRA:
        from farm.adapters.trackers.jira.tracker import JiraTracker

        return JiraTracker(given)
    if kind == settings.BEADS:
        from farm.adapters.trackers.beads import BeadsTracker

        return BeadsTracker(given["beadsDir"])
    return LocalTracker(database, name, settings.listed(given.get("statuses", "")))


def forge_for(row: Row) -> Forge | None:
    if (address := forge_address(row)) is None:
        return None
    if address.kind == settings.GITHUB:
        from farm.adapters.forges.github import GitHubForge

        return GitHubForge(address)
    from farm.adapters.forges.gitea import GiteaForge

    return GiteaForge(address)
