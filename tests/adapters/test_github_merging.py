"""GitHub's checks, rules and merge queue, against a stand-in that answers as its manual and its users' reports say."""

from contextlib import closing

import pytest

from farm.adapters.forges.forge import NotMerged, Outdated
from farm.adapters.forges.github.api import login_at
from farm.adapters.forges.github.forge import GitHubForge
from farm.adapters.forges.github.tracker import GitHubTracker
from farm.adapters.trackers.tracker import TrackerError
from farm.core.model.pull_request import MergeRules, Proposal, PullStatus, PullTerms
from farm.tickets.rules.pull_state import awaited
from tests.support.adapters import address_of
from tests.support.github import TOKEN, WRITER, GitHub
from tests.support.standin import Answer

CI = ".github/workflows/ci.yml"


@pytest.fixture
def github(monkeypatch):
    """With a pull request that is approved."""
    with GitHub() as server:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", server.url)
        server.address = address_of("github", server.git_url, {})
        with closing(GitHubForge(server.address)) as server.forge:
            server.commit = server.push("work", "a.txt")
            server.number = server.forge.open(Proposal(branch="work", base="main", title="Mend it", body="")).number
            server.review(server.number, WRITER, server.commit, True)
            yield server
    login_at.cache_clear()


def states(github, commit=None):
    return {it.name: it.state for it in github.forge.checks(commit or github.commit)}


def lack(github, were_red=(), **terms):
    forge, pull = github.forge, github.forge.get(github.number)
    checks = forge.checks_under(forge.rules("main"), pull.head)
    status = PullStatus(pull=pull, checks=checks, reviews=forge.reviews(pull.number))
    return (it := awaited(PullTerms(merge=True, **terms), status, were_red)) and it.what


@pytest.mark.parametrize("conclusion", ["failure", "startup_failure", "cancelled", None, "action_required"])
def test_a_workflow_that_has_no_job_holds_up_the_merge_until_it_has_run(github, conclusion):
    github.report(github.commit, "other", "success")
    github.run_workflow(github.commit, "ci.yml", conclusion, "push")

    check, _ = github.forge.checks(github.commit)

    is_red = conclusion not in (None, "action_required")
    assert (check.state, "may be invalid" in check.output) == ("failed" if is_red else "pending", is_red)
    assert lack(github).startswith(f"{CI} to pass")
    github.run_workflow(mended := github.push("work", "b.txt"), "ci.yml", "success", unit="success")
    github.review(github.number, WRITER, mended, True)
    assert lack(github, were_red=[CI]) is None


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([("ci.yml", "pull_request", "failure"), ("ci.yml", "pull_request", "success")], "passed"),
        ([("ci.yml", "pull_request", "success"), ("ci.yml", "pull_request", "failure")], "failed"),
        ([("ci.yml", "pull_request", "failure"), ("ci.yml", "pull_request", None)], "pending"),
        ([("ci.yml", "pull_request", "failure"), ("ci.yml", "pull_request", "skipped")], "failed"),
        ([("ci.yml", "push", "failure"), ("ci.yml", "pull_request", "success")], "failed"),
        ([("ci.yml", "push", "cancelled"), ("ci.yml", "pull_request", "success")], "passed"),
        ([("ci.yml", "push", "failure"), ("nightly.yml", "push", "success")], "failed"),
        ([("codeql", "dynamic", "failure"), ("codeql", "dynamic", "success")], "failed"),
    ],
)
def test_a_job_gives_way_only_to_a_later_run_of_its_workflow_for_the_same_event(github, runs, expected):
    for file, event, result in runs:
        github.run_workflow(github.commit, file, result, event, **({"unit": result} if result else {}))

    found = set(states(github).values())

    assert next(it for it in ("failed", "pending", "passed") if it in found) == expected


def test_a_failed_job_comes_with_its_notes_and_its_log_and_a_later_skip_does_not_hide_it(github):
    github.run_workflow(github.commit, "ci.yml", "failure", unit="failure", lint="failure")
    github.run_workflow(github.commit, "ci.yml", "success", unit="skipped", lint="success")
    for result in ("failure", "success"):
        github.report(github.commit, "cover", result, app={"slug": "another"})

    assert states(github) == {CI: "passed", "cover": "passed", "lint": "passed", "unit": "failed"}
    assert (
        github.forge.checks(github.commit)[-1].output == "Summed up\nsum.py:3: Off by one\nFAILED sum\n##[error]Exit 1"
    )
    assert github.count("GET /logs") == 1


def test_a_fine_grained_token_reads_the_jobs_of_actions_and_merges_over_no_check_that_it_cannot_see(github):
    forge, commit, github.denied = github.forge, github.commit, ["/check-runs"]
    github.protect("cover")
    forge.check_access()
    github.run_workflow(other := github.push("other", "b.txt"), "ci.yml", "failure", unit="failure")
    assert [(it.name, "FAILED sum" in it.output) for it in forge.checks(other)] == [("unit", True)]

    github.run_workflow(commit, "ci.yml", "success", unit="success")
    github.report(commit, "cover", "failure", app={"slug": "another"})
    assert lack(github) is None
    with pytest.raises(NotMerged, match="token cannot read"):
        forge.merge(github.number, commit, "merge")
    github.runs[-1]["conclusion"] = "success"
    forge.merge(github.number, commit, "merge")
    assert (forge.get(github.number).state, github.count("/check-runs")) == ("merged", 1)


def test_each_permission_that_a_token_lacks_is_named_before_it_is_needed(github):
    with closing(GitHubTracker("shop", github.address)) as tracker:
        for denied, party, needs in (
            ("POST .*/issues", tracker, "write issues"),
            ("POST .*/pulls", github.forge, "write pull requests"),
            ("POST .*/git/refs", github.forge, "write contents"),
            ("/actions/runs", github.forge, "read Actions"),
            ("/status", github.forge, "read commit statuses"),
        ):
            github.issues, github.denied = {1: {"number": 1, "state": "closed"}}, [denied]
            with pytest.raises(TrackerError, match=f"FARM_GITHUB_TOKEN, which needs the permission to {needs}$"):
                party.check_access()


def test_a_rate_limit_is_not_taken_for_a_lack_of_rules_or_of_rights(github):
    for words, ask in (("/rules/", lambda: github.forge.rules("main")), ("/check-runs", lambda: states(github))):
        github.fail(words, Answer(403, {"message": "You have exceeded a secondary rate limit"}))
        with pytest.raises(TrackerError, match="rate limited"):
            ask()
    github.fail("/graphql", Answer(200, {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}))
    with pytest.raises(TrackerError, match="rate limited"):
        github.forge.rules("main")


def test_the_settings_the_rulesets_and_classic_protection_all_count(github):
    rules = lambda: github.forge.rules("main")  # noqa: E731
    github.classic = {"contexts": ["unit"], "strict": True, "linear": True}
    github.protect("lint")
    assert rules() == MergeRules(methods=["squash", "rebase"], checks=["unit", "lint"], up_to_date=None, queue=False)
    assert lack(github, checks=[]).startswith("lint, unit to pass")

    github.rule("pull_request", allowed_merge_methods=["merge", "rebase"])
    github.rule("update")
    assert (rules().methods, rules().may_merge) == (("rebase",), False)
    github.is_admin = True
    assert (rules().up_to_date, rules().may_merge) == (True, None)

    github.classic = {}
    github.fail("/rules/", Answer(403, {"message": "Upgrade to GitHub Pro or make this repository public"}))
    github.fail("/graphql", Answer(200, {"errors": [{"message": "Field 'mergeQueue' doesn't exist"}]}))
    assert rules() == MergeRules(methods=["merge", "squash", "rebase"], checks=[], up_to_date=False, queue=False)


@pytest.mark.parametrize("is_admin", [False, True])
def test_a_branch_is_outdated_only_if_it_is_behind_and_must_not_be_even_for_who_could_pass_over_that(github, is_admin):
    github.classic, github.is_admin = {"contexts": ["unit"], "strict": True}, is_admin
    github.push("main", "b.txt")
    with pytest.raises(Outdated):
        github.forge.merge(github.number, github.commit, "merge")

    commit = github.merge_main_into("work")
    github.pulls[github.number]["mergeable_state"] = "behind"  # which lags
    github.forge.merge(github.number, commit, "merge")
    assert github.forge.get(github.number).state == "merged"


def test_a_required_queue_gets_each_commit_once_and_says_why_it_dropped_one(github):
    forge, number, github.classic = github.forge, github.number, {"queue": True}
    assert (forge.rules("main").queue, forge.rules("main").methods, forge.get(number).queued) == (
        True,
        ("squash",),
        False,
    )
    for _ in range(2):
        forge.merge(number, github.commit, "squash")
    assert (github.queue, forge.get(number).queued, forge.get(number).state) == ([number], True, "open")

    github.run_workflow(tested := "1" * 40, "ci.yml", "failure", "merge_group", unit="failure")
    github.drop(number, "failed_checks", tested)
    with pytest.raises(NotMerged, match=r"dropped \w{8} \(failed checks: unit\)"):
        forge.merge(number, github.commit, "squash")
    assert not forge.get(number).queued

    forge.merge(number, github.push("work", "b.txt"), "squash")
    assert (github.queue, github.count("PUT")) == ([number], 0)
