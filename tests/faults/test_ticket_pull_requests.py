"""From an issue to a merged pull request, on a real Gitea and with the example workflow."""

import json
from pathlib import Path

import pytest

from tests.support.attempts import HANDSHAKE
from tests.support.browser import send_form, signed_in
from tests.support.gitea import WRITER, gitea
from tests.support.reports import labelled
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("gitea")

EXAMPLE = Path(__file__).parents[2] / "examples/workflows/pull-request.yaml"
AGENT = """#!/bin/sh
[ "$1" = auth ] && exit
{handshake}
mv request.json "{directory}/$RELAY_FLOW_NODE.prompt"
if [ "$RELAY_FLOW_NODE" = update ]; then
    git merge origin/HEAD >&2 || {{ echo settled > a.txt; git commit -qam 'Merge the base'; }}
else
    echo "$RELAY_FLOW_NODE" >> a.txt
fi
cat "{directory}/reply"
"""


def test_an_issue_goes_through_a_red_check_a_review_and_a_conflict_to_a_merge_of_the_approved_commit(
    cluster, monkeypatch, tmp_path
):
    project = gitea().new_repository({"Makefile": "install:\ntest:\n\ttest -s a.txt\n"})
    project.let_write(WRITER)
    (agent := tmp_path / "agent").write_text(AGENT.format(handshake=HANDSHAKE, directory=tmp_path))
    agent.chmod(0o755)
    (tmp_path / "reply").write_text(labelled("success", "pr", completed="The sum is mended."))
    gitea().admit(monkeypatch)
    cluster.start_coordinator()
    cluster.start_workers("only")
    settings = {"pollIntervalSeconds": "0.3"}
    wanted = {"url": project.url, "tracker": "gitea", "cli": str(agent), "settings": settings}
    cluster.remote.connection.request("PUT", "/repositories/shop", json=wanted)
    cluster.command("workflow", "add", EXAMPLE)
    issue = project.new_issue("2 + 3 is not 6", labels=["farm"])

    def story():
        return cluster.remote.connection.request("GET", f"/tickets/shop-{issue}?repo=shop").json()

    def until(words, visits):
        def found():
            it = story()
            return it["visits"] == visits and words in (it["waiting_for"] or {}).get("detail", "") and it

        return wait_for(found, f"the ticket to wait for {words} after {visits} visits")["pull_request"]

    def prompt(node):
        return json.dumps(json.loads((tmp_path / f"{node}.prompt").read_text()))

    first = until("a person to approve", 1)
    number = first["number"]
    body = project.ask("GET", f"/pulls/{number}")["body"]
    assert all(it in body for it in ("is mended", "Command check: passed", "Spend"))
    project.report(first["commit"], "ci", "failure", "test_sum: 5 is not 6")
    repaired = until("ci to pass", 2)["commit"]
    assert "test_sum: 5 is not 6" in prompt("repair")

    # Checks that finish late for the older commit: neither a second repair, nor a merge.
    project.report(first["commit"], "ci", "success")
    project.report(first["commit"], "slow", "failure", "late")
    project.review(number, WRITER, repaired, True)
    wait_for(lambda: story()["pull_request"]["approved_by"], "farm to look again")
    assert until("ci to pass", 2)["checks"] == []

    project.review(number, WRITER, repaired, False, "Nearly.", "Say why.")
    until("ci to pass", 3)
    assert all(it in prompt("fix") for it in ("Nearly.", "a.txt, line 1", "Say why."))

    browser, url = signed_in(cluster), f"/tickets/shop/shop-{issue}"
    assert f'href="{first["url"]}" rel="noreferrer">{first["url"]}' in browser.get(url).text
    assert "waits for ci to pass" in cluster.command("ticket", "approve", f"shop-{issue}", status=2).stderr
    send_form(browser, url, "changes", text="And rename it.").raise_for_status()
    fixed = until("ci to pass", 4)["commit"]
    assert "And rename it." in prompt("fix")

    cluster.kill_coordinator()
    monkeypatch.delenv("FARM_GITEA_TOKEN")
    cluster.start_coordinator()
    until("but farm cannot poll its pull requests: the coordinator has no FARM_GITEA_TOKEN", 4)
    findings = cluster.remote.connection.request("GET", "/doctor").json()["findings"]
    assert any("cannot poll shop: its pull requests" in it["detail"] for it in findings)

    cluster.kill_coordinator()
    gitea().admit(monkeypatch)
    project.commit({"a.txt": "Another's.\n"})
    cluster.start_coordinator()
    updated = until("ci to pass", 5)["commit"]
    assert "conflicts with main, in a.txt" in prompt("update")
    project.review(number, WRITER, fixed, True)
    project.report(updated, "ci", "success")
    until(f"a person to approve {updated[:8]}", 5)
    assert cluster.json("ticket", "wait", f"shop-{issue}", status=3)["waiting_for"]["kind"] == "review"
    assert project.issue(issue)["state"] == "open"

    project.review(number, WRITER, updated, True)
    try:
        wait_for(lambda: (it := story())["status"] == "succeeded" and not it["unsent_writes"], "the ticket to end")
    finally:
        print(shown := cluster.command("ticket", "show", f"shop-{issue}").stdout)  # a refused merge is in no log

    (pull,) = project.ask("GET", "/pulls?state=all")
    assert (pull["merged"], pull["head"]["sha"], project.issue(issue)["state"]) == (True, updated, "closed")
    assert project.read("a.txt") == "settled\n"
    assert [it["node"] for it in story()["history"] if it["kind"] == "visit"] == [
        "implement",
        "repair",
        "fix",
        "fix",
        "update",
    ]
    assert sum(comment.startswith("Opened a pull request") for comment in project.comments(issue)) == 1
    assert pull["html_url"] in shown
    assert gitea().token not in cluster.log_of("coordinator") + cluster.log_of("only")
