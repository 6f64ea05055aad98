"""The `pullRequest` step, on a real Gitea."""

from pathlib import Path

import psycopg
import pytest

from farm.client.submit import read_submission, with_files
from farm.core.errors import FarmError
from tests.support.attempts import HANDSHAKE
from tests.support.browser import signed_in
from tests.support.checkouts import REPOSITORY, shell
from tests.support.gitea import USER, gitea
from tests.support.http_relay import HttpRelay
from tests.support.signing import EMAIL, new_key
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("gitea")

EXAMPLE = Path(__file__).parents[2] / "examples/fix-and-ship.yaml"
AGENT = f"""#!/bin/sh
[ "$1" = auth ] && exit
{HANDSHAKE}
rm request.json
echo "$FARM_RUN_ID" > a.txt
git add -A; git -c user.name=Agent -c user.email=agent@example.com commit -qm 'Mend it'
echo more > b.txt
echo Done.
"""


@pytest.fixture
def relay(monkeypatch):
    with HttpRelay(gitea().url) as relay:
        monkeypatch.setenv("FARM_GITEA_RELAYED_TOKEN", gitea().token)
        monkeypatch.setenv("FARM_GITEA_RELAYED_URL", relay.url)
        yield relay


@pytest.fixture
def project(cluster, monkeypatch):
    gitea().admit(monkeypatch)
    cluster.start_coordinator()
    cluster.start_workers("only")
    return gitea().new_repository({"Makefile": "install:\ntest:\n\ttest -s a.txt\n"})


def add(cluster, url, **settings):
    cluster.remote.connection.request("PUT", "/repositories/shop", json={"url": url, "settings": settings})


def shipping(**pull):
    return [{"id": "fix", "command": "echo 1 > a.txt"}, {"id": "ship", "dependsOn": ["fix"], "pullRequest": pull}]


def submit(cluster, flow):
    submission = read_submission(cluster.write(flow), ())[0]
    submission = with_files(submission, cluster.remote, "shop", None, warn=print, tell=print)
    return cluster.remote.submit(submission)


def test_the_example_publishes_a_working_trees_run_and_its_retry_updates_the_same_pull_request(
    cluster, project, tmp_path
):
    (agent := tmp_path / "agent").write_text(AGENT)
    agent.chmod(0o755)
    with_login = project.url.replace("://", f"://{USER}:{gitea().token}@")
    shell(cluster.directory, f"git clone -q {with_login} .; echo private > notes.txt")
    flow = cluster.write(EXAMPLE.read_text().replace("cli: claude", f"cli: {agent}"))
    with pytest.raises(FarmError, match="farm repo add NAME"):
        cluster.submit_tree(shipping())
    add(cluster, project.url, forge="gitea")
    shell(cluster.directory, "echo >> Makefile")
    with pytest.raises(FarmError, match="uncommitted changes, such as those to Makefile"):
        cluster.submit_tree(shipping())
    shell(cluster.directory, "git commit -qam Mine")

    submitted = cluster.command("submit", flow, "-p", "issue=Fixes #1, says @all")
    assert all(it in submitted.stderr for it in ("stay here", "notes.txt", "1 unpushed commit"))
    run = submitted.stdout.strip()
    assert cluster.remote.wait(run, timeout=120).status == "waiting"
    assert project.branches() == ["main"]
    cluster.command("approve", run, "ask")
    output = cluster.wait(run).steps[2].output
    pull = project.ask("GET", "/pulls/1")
    assert output == {"number": 1, "url": pull["html_url"], "branch": f"farm/{run}", "commit": pull["head"]["sha"]}
    assert all(it in pull["body"] for it in ("subprocess_gate: passed", "approved by", "Spend"))
    assert not any(it in pull["title"] for it in ("#1", "@all"))
    files = project.ask("GET", f"/git/trees/{output['commit']}")["tree"]
    assert [it["path"] for it in files] == ["Makefile", "a.txt", "b.txt"]
    assert pull["html_url"] in cluster.command("status", run).stdout
    assert f"url={pull['html_url']}" in cluster.command("journal", run).stdout
    page = signed_in(cluster).get(f"/runs/{run}?step=ship").text
    assert all(it in page for it in (f'href="{pull["html_url"]}"', ">Pull request"))

    again = cluster.remote.connection.request("POST", f"/runs/{run}/retry", json={"from_step": "fix"}).json()["id"]
    cluster.remote.wait(again, timeout=120)
    cluster.command("approve", again, "ask")
    assert cluster.wait(again).steps[2].output["number"] == 1
    assert project.read("a.txt", f"farm/{run}") == f"{again}\n"
    assert again in project.ask("GET", "/pulls/1")["body"]
    assert gitea().token not in f"{cluster.remote.journal(run)}{cluster.log_of('coordinator')}"


def test_a_cancel_during_an_outage_opens_nothing_and_a_crash_after_a_lost_reply_opens_one(cluster, relay, project):
    with_login = project.url.replace("://", f"://{USER}:{gitea().token}@")
    add(
        cluster,
        with_login,
        forge="gitea",
        **{"forge.serverUrl": relay.url, "forge.tokenVariable": "FARM_GITEA_RELAYED_TOKEN"},
    )
    fix, ship = shipping(branch="shared", title="Canceled")
    canceled = submit(cluster, [cluster.held("gate", checkout="none"), fix | {"dependsOn": ["gate"]}, ship])
    relay.down = True
    cluster.release("gate")
    wait_for(lambda: cluster.entries(canceled, "pull.delayed"), "the forge to fail")
    assert cluster.remote.status(canceled).waiting_for.kind == "forge"
    cluster.remote.cancel(canceled)
    assert cluster.wait(canceled).status == "canceled"

    relay.down, relay.lose_reply_to = False, "/pulls"
    run = submit(cluster, shipping(branch="shared", draft=True))
    wait_for(lambda: not relay.lose_reply_to, "a reply to be lost")
    cluster.kill_coordinator()
    cluster.start_coordinator()
    output = cluster.wait(run).steps[1].output
    (pull,) = project.ask("GET", "/pulls?state=all")
    assert (pull["number"], pull["head"]["sha"], pull["draft"]) == (output["number"], output["commit"], True)
    assert "Canceled" not in pull["title"]

    project.ask("PATCH", f"/pulls/{pull['number']}", title="Ready")
    failing = [
        fix | {"command": "echo 2 > a.txt; false"},
        shipping(branch="shared", draft=True)[1] | {"always": True},
    ]
    assert "is no draft" in cluster.wait(submit(cluster, failing)).steps[1].error

    tip = project.ask("GET", "/branches/main")["commit"]["id"]
    assert "never pushes" in cluster.wait(submit(cluster, shipping(branch="main", base="shared"))).error
    assert "no branch absent" in cluster.wait(submit(cluster, shipping(base="absent"))).error
    walk = "'w', 'shop', 'ship', 'shop-1', '', '', 'waiting', 'pr', 'taken', 1, NULL, 1, 0, 0, NULL"
    with psycopg.connect(cluster.database_url) as connection:
        connection.execute(f"INSERT INTO farm_walks VALUES ({walk})")
    assert "of the ticket shop-1" in cluster.wait(submit(cluster, shipping(branch="taken"))).error
    assert (project.branches(), project.ask("GET", "/branches/main")["commit"]["id"]) == (["main", "shared"], tip)


def test_peoples_commits_are_judged_with_the_runs_work_before_it_is_pushed(cluster, project):
    add(cluster, project.url.replace("://", f"://{USER}:{gitea().token}@"), forge="gitea")
    gate = {"type": "subprocess_gate", "command": "test ! -e wanted || cmp wanted a.txt"}
    fix, ship = shipping(branch="shared")
    project.commit({"wanted": "2\n"}, new_branch="shared")

    refused = cluster.wait(submit(cluster, [fix | {"verification": gate}, ship]))
    assert "fails the gates of fix, so nothing was pushed" in refused.error
    assert ("differ" in refused.steps[1].excerpt, project.ask("GET", "/pulls?state=all")) == (True, [])

    fixed, shipped = cluster.wait(
        submit(cluster, [fix | {"command": "echo 2 > a.txt", "verification": gate}, ship])
    ).steps
    assert (project.read("a.txt", "shared"), project.read("wanted", "shared")) == ("2\n", "2\n")
    body = project.ask("GET", f"/pulls/{shipped.output['number']}")["body"]
    assert (fixed.gates[-1].merged, body.count("subprocess_gate: passed"), "exit_code" in body) == (True, 1, False)


@pytest.mark.slow
def test_with_no_forge_nothing_is_journaled(farm):
    shell(farm.directory, REPOSITORY)
    farm.remote.connection.request("PUT", "/repositories/forgeless", json={"url": str(farm.directory)})
    flow = read_submission(farm.write(shipping()), ())[0].flow.model_dump(mode="json")
    runs = farm.remote.connection.request("GET", "/runs").json()
    try:
        with pytest.raises(FarmError, match=r"farm repo add forgeless .* --set forge=KIND"):
            farm.submit_tree(shipping())
        with pytest.raises(FarmError, match="--repo NAME"):
            farm.submit(shipping())
        with pytest.raises(FarmError, match="--set forge=KIND"):
            farm.remote.connection.request("POST", "/flows", json={"flow": flow, "repo": "forgeless"})
    finally:
        farm.remote.connection.request("DELETE", "/repositories/forgeless")
    assert [it["id"] for it in farm.remote.connection.request("GET", "/runs").json()] == [it["id"] for it in runs]


def test_a_branch_that_must_be_signed_gets_the_work_once_doctor_finds_the_key_sound(
    cluster, tmp_path, monkeypatch, git_config
):
    gitea().admit(monkeypatch)
    cluster.start_coordinator()
    cluster.start_workers("only")
    project = gitea().new_repository({"Makefile": ""})
    project.require_signatures()
    (agent := tmp_path / "agent").write_text(AGENT)
    agent.chmod(0o755)
    fix = {"id": "fix", "cli": str(agent), "instruction": "Mend the sum. It is wrong."}
    with new_key() as key:
        gitea().register(key)
        only_there = f'[includeIf "hasconfig:remote.*.url:{gitea().url}/**"]\npath = '
        git_config.write_text(f"{only_there}{key.config_file(**{'user.signingkey': '/nowhere'})}\n")
        assert "cannot sign" in cluster.command("repo", "add", "shop", project.url, "--set", "forge=gitea").stderr
        assert "nothing can be pushed to shop" in cluster.command("doctor", status=1).stdout
        run = submit(cluster, [fix, shipping(title="Put the sum right")[1]])
        assert "user.signingkey" in cluster.wait(run).steps[1].error

        key.config_file()
        assert f"<{EMAIL}>, and signed" in cluster.command("doctor").stdout
        again = cluster.remote.connection.request("POST", f"/runs/{run}/retry", json={}).json()["id"]
        head = cluster.wait(again).steps[1].output["commit"]

    own, agents = (it["commit"] for it in project.ask("GET", f"/commits?sha={head}&not=main"))
    assert (own["message"], agents["author"]["name"]) == (f"Put the sum right\n\nFarm-Run: {run}\n", "Agent")
    assert own["verification"]["verified"] is agents["verification"]["verified"] is True

    git_config.unlink()
    alone = submit(cluster, [fix])
    cluster.wait(alone)
    shell(clone := tmp_path / "clone", "git init -q")
    pulled = cluster.json("pull", alone, cwd=clone)["commit"]
    assert shell(clone, f"git log -1 --format='%ae %s' {pulled}") == "farm@localhost Mend the sum\n"
