"""Where a tracker's token and a git login may go. Only the tests' own servers are dialled."""

import pytest

from farm.adapters.trackers.kind import TRACKERS
from farm.adapters.trackers.tracker import TrackerError
from farm.coordinator.forge_access import forge_address, source_of
from farm.coordinator.journal import repositories
from farm.coordinator.journal.database import open_database
from farm.git.command import GitError
from farm.git.repository import Repository
from farm.git.source import Source
from farm.git.store import Store
from farm.tickets.repositories import Wanted, row_for
from tests.support.adapters import address_of
from tests.support.cluster import TOKEN
from tests.support.git_host import GitHost
from tests.support.intake import new_origin
from tests.support.tokens import ask, grant

NAMED = "https://git.example.com/forge"
OTHERS = [
    "http://git.example.com/forge",
    "https://git.example.com:8443/forge",
    "https://git.example.com",
    "https://git.example.com/forge/../other",
    "https://git.example.com/forge2",
    "https://git.example.com.example.org/forge",
]


def row(url, tracker=None, **settings):
    return row_for("shop", Wanted(url=url, tracker=tracker, settings=settings), None)


@pytest.mark.parametrize("kind", ["gitea", "forgejo", "github", "gitlab", "jira", "linear"])
def test_a_token_goes_to_no_other_scheme_host_port_or_path(kind, monkeypatch):
    monkeypatch.setenv(f"FARM_{kind.upper()}_TOKEN", "a-token")
    monkeypatch.setenv(f"FARM_{kind.upper()}_URL", NAMED)

    def token_for(server):
        given = {"serverUrl": server, "project": "SHOP", "repository": "team/shop"}
        if kind in ("jira", "linear"):
            return TRACKERS[kind].account(given).token()
        as_forge = row("/shop", forge=kind, **{"forge.serverUrl": server, "forge.repository": "team/shop"})
        return forge_address(as_forge).token()

    assert token_for("HTTPS://git.example.com:443/forge/") == "a-token"
    for server in OTHERS:
        with pytest.raises(TrackerError, match="only for the server that"):
            token_for(server)
        if kind not in ("jira", "linear"):
            assert source_of(row(f"{server}/team/shop.git", kind, serverUrl=NAMED, repository="a/b")).login is None


@pytest.mark.parametrize(
    ("named", "url"),
    [
        (NAMED, "https://github.com/team/shop.git"),
        (NAMED, "git@github.com:team/shop.git"),
        ("https://github.com", f"{NAMED}/team/shop.git"),
    ],
)
def test_a_repository_on_one_github_is_not_taken_for_its_namesake_on_another(named, url, monkeypatch):
    monkeypatch.setenv("FARM_GITHUB_TOKEN", "a-token")
    monkeypatch.setenv("FARM_GITHUB_URL", named)

    assert source_of(row(url, "github")).login is None
    with pytest.raises(TrackerError, match="only for the server that FARM_GITHUB_URL names"):
        address_of("github", url, {}).token()
    for meant in (address_of("github", url, {"serverUrl": named}), address_of("github", "git@alias:team/shop", {})):
        assert (meant.server, meant.token()) == (named, "a-token")


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_login_does_not_follow_gits_redirect_to_another_server(asks_first, tmp_path):
    origin = new_origin(tmp_path / "origin")
    with GitHost(origin, "me:password" if asks_first else None) as named, GitHost(origin) as other:
        named.moved["/shop.git"] = f"{other.url}/shop.git"
        repository = Repository(Store(tmp_path), "shop", Source(f"{named.url}/shop.git", ("me", "password")), None)
        asked = []
        for free in ((), ("GET",)):
            other.admits = lambda method, login, free=free: asked.append(method) or method in free or login
            with pytest.raises(GitError):
                repository.try_fetching(None)

    assert asked
    assert (bool(named.logins), other.logins) == (asks_first, set())


def test_only_the_owner_names_the_site_that_jiras_token_goes_to(cluster, tmp_path):
    cluster.start_coordinator()  # with no token of Jira's, so that no request is ever made
    operator, url = grant(cluster, "operator"), new_origin(tmp_path / "origin")

    def wanted(site, project="SHOP", **more):
        settings = {"serverUrl": f"https://{site}.atlassian.net", "project": project, **more}
        return {"url": url, "tracker": "jira", "settings": settings}

    def answer(token, *site, **more):
        return ask(cluster, token, "PUT", "/repositories/shop", json=wanted(*site, **more)).json()["detail"]

    passed, refused = "the coordinator has no FARM_JIRA_", "only the owner may"
    assert refused in answer(operator, "ours")
    assert passed in answer(TOKEN, "ours")
    database = open_database(cluster.database_url)
    with database.connect() as connection:
        repositories.add_unless_taken(connection, row_for("first", Wanted(**wanted("ours", "FIRST")), None))
    database.dispose()
    assert passed in answer(operator, "ours")
    assert refused in answer(operator, "theirs")
    assert refused in answer(operator, "ours", tokenVariable="FARM_JIRA_WORK_TOKEN")
