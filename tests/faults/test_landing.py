"""Tickets on one repository land while the coordinator and a worker are killed, and its base stays green."""

import os
import shlex
import subprocess

import pytest

from tests.support.attempts import HANDSHAKE
from tests.support.browser import signed_in
from tests.support.checkouts import shell
from tests.support.gitea import WRITER, gitea
from tests.support.reports import labelled
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

GATE = "sh test.sh"
FILES = {
    "test.sh": 'set -e\nfor file in lib/* tests/*; do . "./$file"; done\n',
    "lib/cart": "old_cart() { :; }\n",
    "lib/tax": "old_tax() { :; }\n",
    "tests/all": "old_cart\n\n\n\n\nold_tax\n",
    "NOTES": "none\n",
}
# Two pairs pass alone and fail together, and one pair conflicts.
CLASHING = ["rename cart", "use cart", "use tax", "rename tax", "note red", "note blue"]
OTHERS = [f"add {it}" for it in range(int(os.environ.get("LANDING_TICKETS", 8)) - len(CLASHING))]
TITLES = [*OTHERS[::2], *CLASHING, *OTHERS[1::2]]
AGENT = r"""#!/bin/sh -e
[ "$1" = auth ] && exit
{handshake}
mv request.json "{directory}/$RELAY_FLOW_TICKET.$RELAY_FLOW_NODE"
set -- $(cat "{directory}/$RELAY_FLOW_TICKET")
until [ -e "{directory}/released" ]; do sleep 0.2; done
case $RELAY_FLOW_NODE-$1 in
    work-add) echo "new_$2() {{ :; }}" > "lib/$2" ;;
    work-use) echo "old_$2" > "tests/$2" ;;
    work-note) echo "$2" > NOTES ;;
    work-rename | repair-*) sed -i "s/old_$2/new_$2/" lib/* tests/* ;;
    settle-note) git merge origin/HEAD >&2 || {{ echo red and blue > NOTES; git commit -qam 'Keep both'; }} ;;
esac
cat "{directory}/reply"
"""


def run_tickets(cluster, directory, repository, land, meanwhile=lambda _: None):
    """Returns each ticket's report, by its title."""
    (agent := directory / "agent").write_text(AGENT.format(handshake=HANDSHAKE, directory=directory))
    agent.chmod(0o755)
    (directory / "reply").write_text(labelled("success", "land", completed="It is done."))
    cluster.start_coordinator()
    cluster.start_workers("w1", "w2", slots=3)
    ask = cluster.remote.connection.request
    ask("PUT", "/repositories/shop", json=repository | {"cli": str(agent)})
    back = [{"cause": "conflict", "target": "settle"}, {"cause": "integration", "target": "repair"}]
    nodes = {
        name: {"type": "agent", "description": "Do it.", "onSuccess": [{"target": "land"}]}
        | {"onFailure": [{"target": name}], "verification": {"type": "subprocess_gate", "command": GATE}}
        for name in ("work", "repair", "settle")
    }
    nodes |= {"start": {"onSuccess": [{"target": "work"}]}, "end": {}}
    nodes["land"] = land | {"deleteBranch": True, "onSuccess": [{"target": "end"}], "onFailure": back}
    keys = {title: f"shop-{number}" for number, title in enumerate(TITLES, 1)}
    for title, key in keys.items():
        (directory / key).write_text(title)
        assert ask("POST", "/tickets", json={"repo": "shop", "title": title, "id": key}).json()["key"] == key
    cluster.command(
        "workflow", "add", cluster.write({"name": "ship", "repos": ["shop"], "mailboxes": False, "nodes": nodes})
    )

    def tickets():
        meanwhile(listed := cluster.remote.tickets(100, None, None, None))
        return listed

    def await_landed(count):
        """Each may take a while on a busy machine."""
        for least in range(1, count + 1):
            wait_for(lambda n=least: sum(it.status == "succeeded" for it in tickets()) >= n, f"{least} to land", 120)

    wait_for(lambda: sum(it.visits for it in tickets()) == len(TITLES), "all to begin from one base")
    (directory / "released").touch()
    browser = signed_in(cluster)
    try:
        wait_for(lambda: tickets() and "in the queue for main; it waits for" in browser.get("/tickets").text, "a queue")
        await_landed(2)
        cluster.kill_coordinator()
        cluster.start_coordinator()
        await_landed(len(TITLES) // 2)
        cluster.workers["w1"].kill()
        await_landed(len(TITLES))
    finally:
        for key in (it.key for it in tickets() if it.status != "succeeded"):
            print(key, ask("GET", f"/tickets/{key}").json()["waiting_for"])
    assert "Traceback" not in cluster.log_of("coordinator") + cluster.log_of("w2")
    return {title: ask("GET", f"/tickets/{key}").json() for title, key in keys.items()}


def judge(clone, directory, reports):
    commits = shell(clone, "git rev-list --first-parent --reverse origin/main").split()
    assert len(commits) == 1 + len(TITLES)
    shell(clone, f"for it in {shlex.join(commits)}; do git checkout -q $it; {GATE} || exit 1; done")
    assert (clone / "NOTES").read_text() == "red and blue\n"
    assert [(clone / "tests" / it).read_text() for it in ("cart", "tax")] == ["new_cart\n", "new_tax\n"]
    assert len(list((clone / "lib").iterdir())) == 2 + len(OTHERS)
    assert shell(clone, "git branch -r --list 'origin/farm/*'") == ""
    assert {it["delivery"] for it in reports.values()} == {"merged"}

    repairs = {
        title: (visit["node"], (directory / f"{report['key']}.{visit['node']}").read_text())
        for title, report in reports.items()
        for visit in report["history"]
        if visit["kind"] == "visit" and visit["node"] != "work"
    }
    assert len(repairs) == 3
    for pair in zip(CLASHING[::2], CLASHING[1::2], strict=True):
        [later], [earlier] = set(pair) & set(repairs), set(pair) - set(repairs)
        node, prompt = repairs[later]
        cause = "conflicts with main, in NOTES" if "note" in later else f"old_{later.split()[1]}: not found"
        assert (node, cause in prompt, earlier in prompt) == ("settle" if "note" in later else "repair", True, True)


def test_with_git_alone(cluster, tmp_path):
    for name, text in FILES.items():
        (tmp_path / "first" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "first" / name).write_text(text)
    shell(tmp_path / "first", "git init -qb main; git add -A; git commit -qm Begin; git clone -q --bare . ../host.git")

    reports = run_tickets(cluster, tmp_path, {"url": str(tmp_path / "host.git"), "tracker": "local"}, {"type": "merge"})

    shell(tmp_path, "git clone -q host.git clone")
    judge(tmp_path / "clone", tmp_path, reports)


@pytest.mark.xdist_group("gitea")
@pytest.mark.timeout(45 * len(TITLES))
def test_on_gitea_with_its_rule_against_outdated_branches(cluster, tmp_path, monkeypatch):
    project = gitea().new_repository(FILES, private=False)
    project.let_write(WRITER)
    project.ask("POST", "/branch_protections", rule_name="main", block_on_outdated_branch=True, required_approvals=1)
    gitea().admit(monkeypatch)
    approved = set()

    def approve(tickets):
        """As a reviewer does: what an agent has written, and never farm's merges of the base."""
        for it in (it for it in tickets if it.status == "waiting" and (it.key, it.visits) not in approved):
            pull = cluster.remote.connection.request("GET", f"/tickets/{it.key}").json()
            if "a person to approve" in (pull["waiting_for"] or {}).get("detail", ""):
                approved.add((it.key, pull["visits"]))
                project.review(pull["pull_request"]["number"], WRITER, pull["pull_request"]["commit"], True)

    repository = {"url": project.url, "tracker": "local", "settings": {"forge": "gitea", "pollIntervalSeconds": "1"}}
    reports = run_tickets(cluster, tmp_path, repository, {"type": "pullRequest", "merge": True, "checks": []}, approve)

    subprocess.run(["git", "clone", "-q", project.url, tmp_path / "clone"], check=True)
    judge(tmp_path / "clone", tmp_path, reports)
    assert len(approved) == len(TITLES) + 3
