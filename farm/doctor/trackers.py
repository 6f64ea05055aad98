"""Checks of the repositories: their logins, and the trackers and forges that the coordinator polls."""

from collections.abc import Iterable, Iterator

from sqlalchemy import Connection

from farm.doctor.findings import Finding, broken, warning
from farm.journal import repositories
from farm.journal.vault import KeyMissing


def check_logins(connection: Connection) -> Iterator[Finding]:
    for row in repositories.listed(connection):
        try:
            repositories.login_of(row)
        except KeyMissing as error:
            yield broken("repositories", str(error), "mend that, and farm goes on by itself")


def check_polls(failures: Iterable[tuple[str, str]]) -> Iterator[Finding]:
    """By repository. A warning, since an outage or a rate limit passes by itself."""
    for repo, cause in failures:
        yield warning("trackers", f"cannot poll {repo}: {cause}", "mend that, and farm goes on by itself")
