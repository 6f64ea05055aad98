"""From an issue to a merged merge request, on a real farm and the stand-in for GitLab."""

import json
import subprocess

import httpx
import pytest

from tests.support.attempts import HANDSHAKE
from tests.support.gitlab import PROJECT, TOKEN, WRITER, GitLab
from tests.support.intake import new_origin
from tests.support.reports import labelled
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

WORKFLOW = """
name: ship
repos: [shop]
taskConfig: {filters: {labels: [farm]}}
nodes:
  start: {onSuccess: [{target: implement}]}
  implement: {type: agent, description: Do it., onSuccess: [{target: pr}], onFailure: [{target: implement}]}
  pr: {type: pullRequest, merge: true, onSuccess: [{target: end}], onFailure: [{target: implement, limit: 3}]}
  end: {}
"""
AGENT = """#!/bin/sh
[ "$1" = auth ] && exit
{handshake}
mv request.json "{directory}/prompt"
echo done >> a.txt
cat "{directory}/reply"
"""


def test_an_issue_goes_through_a_red_job_and_a_review_to_a_merge_of_the_approved_commit(cluster, monkeypatch, tmp_path):
    origin = str(tmp_path / "origin.git")
    subprocess.run(["git", "clone", "-q", "--bare", new_origin(tmp_path / "first"), origin], check=True)
    (agent := tmp_path / "agent").write_text(AGENT.format(handshake=HANDSHAKE, directory=tmp_path))
    agent.chmod(0o755)
    (tmp_path / "reply").write_text(labelled("success", "pr", completed="The sum is mended.\n\n/merge\n\n/close"))
    (workflow := tmp_path / "ship.yaml").write_text(WORKFLOW)

    with GitLab(origin, only_allow_merge_if_pipeline_succeeds=True) as gitlab:
        gitlab.admit(monkeypatch)
        monkeypatch.setenv("FARM_GITLAB_WEBHOOK_SECRET", "a-secret")
        cluster.start_coordinator()
        cluster.start_workers("only")
        api, settings = cluster.remote.connection, {"pollIntervalSeconds": "0.3", "repository": PROJECT}
        wanted = {"url": origin, "tracker": "gitlab", "cli": str(agent), "settings": settings}
        api.request("PUT", "/repositories/shop", json=wanted)
        gitlab.protections = [{"name": "main", "merge_access_levels": [{"access_level": 40}]}]  # GitLab's default
        assert "merge into main" in cluster.command("workflow", "add", workflow, status=2).stderr
        gitlab.protections = []
        cluster.command("workflow", "add", workflow)
        with gitlab.lock:
            gitlab.new_issue("2 + 3 is not 6", labels=["farm"])

        def story():
            return api.request("GET", "/tickets/shop-1?repo=shop").json()

        def until(words, visits):
            def found():
                it = story()
                return it["visits"] == visits and words in (it["waiting_for"] or {}).get("detail", "") and it

            return wait_for(found, f"the ticket to wait for {words} after {visits} visits")["pull_request"]["commit"]

        def does(deed, *arguments):
            with gitlab.lock:
                deed(*arguments)

        def prompt():
            return json.dumps(json.loads((tmp_path / "prompt").read_text()))

        does(gitlab.report, until("pipeline to pass", 1), "unit", "failure", "\x1b[31mtest_sum: 5 is not 6")
        repaired = until("to pass", 2)
        assert "test_sum: 5 is not 6" in prompt()
        does(gitlab.review, 1, WRITER, repaired, False, "Nearly.", "Say why.")
        fixed = until("to pass", 3)
        assert all(it in prompt() for it in ("Nearly.", "a.txt, line 1", "Say why."))
        does(gitlab.report, fixed, "unit", "success")
        until("another review by writer", 3)
        does(gitlab.review, 1, WRITER, fixed, True)

        event = {"object_kind": "merge_request", "project": {"path_with_namespace": PROJECT}}
        for secret, status in (("wrong", 401), ("a-secret", 200)):
            headers = {"X-Gitlab-Token": secret, "Idempotency-Key": "1"}
            assert httpx.post(f"{cluster.url}/webhooks/gitlab", json=event, headers=headers).status_code == status
        wait_for(lambda: (it := story())["status"] == "succeeded" and not it["unsent_writes"], "the ticket to end")

        (request,) = gitlab.merge_requests.values()
        assert (request["state"], request["sha"], gitlab.issues[1]["state"]) == ("merged", fixed, "closed")
        assert subprocess.check_output(["git", "-C", origin, "show", "main:a.txt"]) == b"done\n" * 3
        assert ("/merge" in request["description"], gitlab.quick_actions) == (True, [])
        assert TOKEN not in cluster.log_of("coordinator") + cluster.log_of("only")
