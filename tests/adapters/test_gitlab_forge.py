"""Where GitLab's merge requests, approvals and pipelines differ from those of the other forges."""

from contextlib import closing
from datetime import timedelta

import pytest

from farm.adapters.forges.forge import NotMerged, Outdated
from farm.adapters.forges.gitlab.forge import GitLabForge
from farm.adapters.forges.gitlab.pipelines import readable_log
from farm.core.model.pull_request import MergeRules, Proposal
from tests.support.adapters import address_of
from tests.support.gitlab import BOT, FARM, REPORTER, WRITER, GitLab, user

PROPOSAL = Proposal(branch="work", base="main", title="Mend the sum", body="It is mended.")
TRAINS = {"merge_pipelines_enabled": True, "merge_trains_enabled": True}


@pytest.fixture
def server(monkeypatch):
    with GitLab() as server:
        server.admit(monkeypatch)
        yield server


@pytest.fixture
def forge(server):
    with closing(GitLabForge(address_of("gitlab", server.git_url, {}))) as forge:
        yield forge


@pytest.fixture
def head(server, forge):
    """Of the merge request 1."""
    commit = server.push("work", "a.txt")
    forge.propose(PROPOSAL)
    return commit


def states(forge, commit):
    return {it.name: "skipped" if it.skipped else it.state for it in forge.checks(commit)}


@pytest.mark.parametrize("tells_time", [True, False])
def test_an_approval_needs_a_writer_and_stays_with_the_commit_of_its_time(server, forge, head, tells_time):
    server.tells_time_of_approval = tells_time
    assert forge.reviews(1) == []  # although GitLab calls it approved
    for by in (REPORTER, BOT, FARM, WRITER):
        server.review(1, by, head, True)
    newer = server.push("work", "b.txt")  # which on the free plan resets nothing

    (old,) = forge.reviews(1)
    assert (old.by, old.approves, old.commit) == (WRITER, True, head)
    server.review(1, WRITER, newer, True)
    (new,) = forge.reviews(1)
    assert (new.commit, new.id != old.id) == (newer, True)
    server.approvals[1].clear()  # as a push does on Premium
    assert forge.reviews(1) == []


def test_each_request_for_changes_has_its_own_words_and_outlasts_a_new_request_for_review(server, forge, head):
    server.review(1, REPORTER, head, False, "No.")
    server.say(1, "requested changes", WRITER, "MergeRequest")  # a comment, and no record
    server.reviewers[1][WRITER] = "unreviewed"
    assert forge.reviews(1) == []
    server.review(1, WRITER, head, False, "First.", "Why?")
    (first,) = forge.reviews(1)
    server.say(1, "Between us.", WRITER, "MergeRequest", internal=True)
    server.review(1, WRITER, head, False, "Second.", "And this?")
    server.reviewers[1][WRITER] = "unreviewed"

    (second,) = forge.reviews(1)
    assert (second.approves, second.text, second.id != first.id) == (False, "Second.", True)
    assert [it.text for it in forge.remarks(1, second)] == ["And this?"]
    del server.reviewers[1][WRITER]
    assert forge.reviews(1) == []


def test_a_title_makes_no_draft_a_fork_is_not_found_and_a_merge_under_way_is_open(server, forge):
    server.push("work", "a.txt")
    assert not forge.propose(PROPOSAL.model_copy(update={"title": "[Draft] (draft) DRAFT: it"})).draft
    request = server.merge_requests[1]
    request["title"] = "Draft: it"  # as after a push of a `fixup!` commit
    assert (forge.get(1).draft, forge.texts(1).title) == (True, "it")
    request["source_project_id"] = 99
    assert forge.find("work") is None

    for status, mergeable in (("checking", False), ("conflict", False), ("not_approved", True), ("new_one", True)):
        request |= {"state": "locked", "detailed_merge_status": status}
        assert ((it := forge.get(1)).state, it.mergeable) == ("open", mergeable)


def test_a_stamp_is_steady_only_once_a_review_would_move_it(server, forge):
    server.age = timedelta(hours=1)
    head = server.push("work", "a.txt")
    forge.propose(PROPOSAL)
    server.age = timedelta()
    assert (quiet := forge.stamps()) == forge.stamps()

    server.say(1, "Looking.", WRITER, "MergeRequest")
    commented = forge.stamps()
    server.review(1, WRITER, head, True)  # so soon, that does not move its time of change
    assert quiet != commented != forge.stamps()


def test_jobs_are_checks_and_so_is_a_pipeline_that_fails_with_none(server, forge, head):
    assert forge.checks(head) == []  # just after a push
    server.new_pipeline(head, status="failed", yaml_errors="jobs:unit config has no script")
    assert [(it.name, it.state, it.output) for it in forge.checks(head)] == [
        ("pipeline", "failed", "jobs:unit config has no script")
    ]

    pipeline = server.new_pipeline(head)
    for name, status in (("stopped", "canceled"), ("gate", "manual"), ("new", "waiting_for_callback")):
        server.run(pipeline, name, status)
    for name, status in (("excused", "failed"), ("optional", "manual")):
        server.run(pipeline, name, status, allow_failure=True)
    server.run(pipeline, "jenkins", "failed", description="3 tests failed", target_url="https://ci.example.com/1")
    server.run(server.new_pipeline(head, source="ondemand_dast_scan"), "scan", "success")

    pending, failed = dict.fromkeys(("gate", "new"), "pending"), dict.fromkeys(("stopped", "jenkins"), "failed")
    assert states(forge, head) == pending | failed | {"excused": "skipped", "optional": "skipped", "pipeline": "failed"}
    outside = next(it for it in forge.checks(head) if it.name == "jenkins")
    assert (outside.url, outside.output) == ("https://ci.example.com/1", "3 tests failed")
    assert server.count("/trace") == 2  # each once


def test_a_project_without_ci_has_no_checks(server, forge):
    server.project["jobs_enabled"] = False
    forge.check_access()
    assert forge.checks("a" * 40) == []


def test_a_pipeline_of_merged_results_counts_for_its_own_commit_and_hides_no_other(server, forge):
    server.project |= TRAINS
    old = server.push("work", "a.txt")
    forge.propose(PROPOSAL)

    def merged_result(commit, stage, status):
        server.parents[result := f"{stage}-{commit}"] = ["base", commit]
        pipeline = server.new_pipeline(result, f"refs/merge-requests/1/{stage}", "merge_request_event")
        server.run(pipeline, "unit", status)

    merged_result(old, "merge", "success")
    assert states(forge, old) == {"unit": "passed", "pipeline": "passed"}
    new = server.push("work", "b.txt")
    assert forge.checks(new) == []
    merged_result(new, "merge", "success")
    merged_result(new, "train", "failed")
    assert states(forge, new) == {"unit": "passed", "pipeline": "passed"}
    server.run(server.new_pipeline(new), "unit", "failed")
    assert states(forge, new) == {"unit": "failed", "pipeline": "failed"}


def test_a_trigger_job_gives_its_childs_logs_but_not_another_projects(server, forge, head):
    parent = server.new_pipeline(head)
    for name, project in (("own", 7), ("other", 8)):
        child = server.new_pipeline(head, source="parent_pipeline", project_id=project)
        server.run(child, "unit", "failed", f"log of {name}".encode())
        job = server.run(parent, name, "failed")
        server.bridges.append({"id": job["id"], "name": name, "status": "failed", "downstream_pipeline": child})

    outputs = {it.name: it.output for it in forge.checks(head)}

    assert outputs.keys() == {"own", "other", "pipeline"}
    assert ("unit:\nlog of own" in outputs["own"], "log of" in outputs["other"]) == (True, False)


def test_a_log_is_plain_text_that_ends_with_the_script():
    lines = [
        b"00O section_start:17:step_script[collapsed=true]\r\x1b[0K\x1b[32;1m$ make test\x1b[0;m",
        b"01E FAILED sum",
        b"00O section_end:18:step_script\r\x1b[0K",
        *[b"01O tidying"] * 9000,
        b"00O \x1b[31;1mERROR: Job failed: exit code 2\x1b[0;m",
    ]
    log = b"".join(b"2026-01-01T00:00:00.123456Z " + it + b"\n" for it in lines)
    assert readable_log(log) == "$ make test\nFAILED sum\n\nERROR: Job failed: exit code 2"


def test_the_projects_settings_are_its_rules(server, forge):
    def rules(**settings):
        server.project |= settings
        return forge.rules("release/1")

    assert rules() == MergeRules(methods=("merge", "squash"), checks=(), up_to_date=False, queue=False, may_merge=True)
    strict = rules(merge_method="ff", squash_option="never", only_allow_merge_if_pipeline_succeeds=True)
    assert (strict.methods, strict.checks, strict.up_to_date) == (("rebase",), ("pipeline",), True)
    assert ((it := rules(squash_option="always", **TRAINS)).methods, it.queue) == (("squash",), True)
    for allowed, may_merge in (
        ({"access_level": 40}, False),
        ({"access_level": 0}, False),
        ({"access_level": 30}, True),
        ({"access_level": 40, "user_id": user(FARM)["id"]}, True),
        ({"access_level": 30, "user_id": user(WRITER)["id"]}, False),
        ({"access_level": 40, "group_id": 5}, None),
    ):
        server.protections = [{"name": "release/*", "merge_access_levels": [allowed]}]
        assert rules().may_merge is may_merge


def test_a_refused_merge_says_why_and_only_a_branch_that_is_behind_is_outdated(server, forge, head):
    def refusal(method="merge"):
        with pytest.raises(NotMerged) as raised:
            forge.merge(1, head, method)
        return type(raised.value), str(raised.value)

    assert refusal("rebase") == (NotMerged, 'team/web/shop allows only the mergeMethod "merge" or "squash"')
    for status, expected in (
        ("need_rebase", (Outdated, "the branch is behind main")),
        ("discussions_not_resolved", (NotMerged, "its threads must be resolved")),
        ("new_one", (NotMerged, "its merge status is new_one")),
    ):
        server.merge_requests[1]["detailed_merge_status"] = status
        assert refusal() == expected
    server.may_merge = False  # a 401, as if the token were bad
    assert refusal() == (NotMerged, "farm may not merge into main; allow that in the branch's rules")


def test_a_train_takes_a_commit_once_and_tells_why_it_dropped_it(server, forge, head):
    server.project |= TRAINS
    for _ in range(2):
        forge.merge(1, head, "merge")
    assert ((it := forge.get(1)).state, it.queued, server.count("POST /gitlab/api/v4/projects")) == ("open", True, 2)

    server.merge_requests[1]["merge_when_pipeline_succeeds"] = False
    removed = "removed this merge request from the merge train because"
    server.record(1, f"{removed} the pipeline did not succeed. [Learn more](https://example.com).")
    with pytest.raises(NotMerged, match=r"because the pipeline did not succeed\.$"):
        forge.merge(1, head, "merge")

    newer = server.push("work", "b.txt")
    server.record(1, f"{removed} source branch was updated")
    with pytest.raises(NotMerged, match="has moved"):
        forge.merge(1, head, "merge")
    assert not forge.get(1).queued
    forge.merge(1, newer, "merge")
    assert forge.get(1).queued
