"""What every forge does alike. To add one, write a fixture that gives a `Host`, and name it in `HOSTS`."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from farm.adapters.forges.forge import Forge, NotMerged, Outdated
from farm.adapters.forges.gitea.forge import GiteaForge
from farm.adapters.forges.github.forge import GitHubForge
from farm.adapters.forges.gitlab.forge import GitLabForge
from farm.core.model.pull_request import MergeRules, Proposal, Remark
from tests.support import github, gitlab
from tests.support.adapters import address_of
from tests.support.gitea import PAGE_SIZE, READER, WRITER, gitea
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("gitea")

HOSTS = ("gitea_host", "github_host", "gitlab_host")
PROPOSAL = Proposal(branch="farm/shop-1", base="main", title="Mend the sum", body="--help <b>it</b> {{x}} 世界")


@dataclass
class Host:
    """A forge with a public repository, and what people and CI do in it."""

    forge: Forge
    push: Callable  # (branch, path) to a commit that adds that file; a new branch starts from main
    report: Callable  # (commit, name, "pending" or "success" or "failure", output)
    review: Callable  # (number, by, commit, approves, text, remark on a.txt or None) to its id
    dismiss: Callable  # (number, id)
    writer: str
    stranger: str
    page_size: int
    edit: Callable | None = None  # (number, title=, body=), as a person
    protect: Callable | None = None  # main takes only squashes, of branches that are up to date and have passed "ci"
    update: Callable | None = None  # (number, branch) to a commit that merges main into it
    whole: str | None = None  # a check that stands for all the others, and is required in place of "ci"


@pytest.fixture
def gitea_host(monkeypatch):
    project = gitea().new_repository({"README.md": "A shop.\n"}, private=False)
    project.let_write(WRITER)
    gitea().admit(monkeypatch)

    def push(branch, path):
        where = {"branch": branch} if branch in project.branches() else {"new_branch": branch}
        return project.commit({path: "One line.\n"}, **where)

    def dismiss(number, id):
        project.ask("POST", f"/pulls/{number}/reviews/{id}/dismissals", message="Outdated")

    def edit(number, **texts):
        project.ask("PATCH", f"/pulls/{number}", **texts)

    def protect():
        project.allow_only("squash")
        project.protect(block_on_outdated_branch=True, enable_status_check=True, status_check_contexts=["ci"])

    forge = GiteaForge(address_of("gitea", project.url, {}))
    deeds = {"edit": edit, "protect": protect, "update": project.merge_main_into}
    return Host(forge, push, project.report, project.review, dismiss, WRITER, READER, PAGE_SIZE, **deeds)


@pytest.fixture
def github_host(monkeypatch):
    with github.GitHub(private=False) as server:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", github.TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", server.url)
        forge, deeds = (
            GitHubForge(address_of("github", server.git_url, {})),
            (server.push, server.report, server.review, server.dismiss),
        )

        def protect():
            server.methods = ["squash"]
            server.protect("ci", strict=True)

        yield Host(
            forge,
            *deeds,
            github.WRITER,
            github.STRANGER,
            2 * github.PAGE_SIZE,
            edit=lambda number, **texts: server.pulls[number].update(texts),
            protect=protect,
            update=lambda _, branch: server.merge_main_into(branch),
        )


@pytest.fixture
def gitlab_host(monkeypatch):
    strict = {"squash_option": "always", "merge_method": "ff", "only_allow_merge_if_pipeline_succeeds": True}
    with gitlab.GitLab() as server:
        server.admit(monkeypatch)
        yield Host(
            GitLabForge(address_of("gitlab", server.git_url, {})),
            *(server.push, server.report, server.review, server.dismiss),
            gitlab.WRITER,
            gitlab.STRANGER,
            gitlab.PAGE_SIZE,
            edit=lambda number, title, body: server.merge_requests[number].update(title=title, description=body),
            protect=lambda: server.project.update(strict),
            update=lambda _, branch: server.merge_main_into(branch),
            whole="pipeline",
        )


@pytest.fixture(params=HOSTS)
def host(request):
    host = request.getfixturevalue(request.param)
    yield host
    host.forge.close()


def test_proposing_twice_opens_one_and_a_draft_stays_one(host):
    forge, commit = host.forge, host.push(PROPOSAL.branch, "a.txt")
    forge.check_access()
    assert (forge.default_branch(), forge.find(PROPOSAL.branch)) == ("main", None)

    first = forge.propose(PROPOSAL.model_copy(update={"draft": True}))
    second = forge.propose(PROPOSAL.model_copy(update={"title": "Long " * 100}))

    assert (second.number, second.url, second.draft) == (first.number, first.url, True)
    pull = forge.get(first.number)
    assert (pull.state, pull.head, pull.base, forge.find("main")) == ("open", commit, "main", None)


def test_checks_are_the_latest_of_each_name_for_that_commit_alone_on_any_page(host):
    old, new = host.push("work", "a.txt"), host.push("work", "b.txt")
    names = [f"part {number:03}" for number in range(host.page_size)]
    for name in names:
        host.report(new, name, "success", "")
    for name, *states in (("flaky", "failure", "success"), ("rerun", "success", "pending"), ("unit", "failure")):
        for state in states:
            host.report(new, name, state, "2 + 3 is not 6")
    host.report(old, "flaky", "failure", "late")

    checks = {check.name: check for check in host.forge.checks(new) if check.name != host.whole}

    states = dict.fromkeys([*names, "flaky"], "passed") | {"rerun": "pending", "unit": "failed"}
    assert {name: check.state for name, check in checks.items()} == states
    assert "2 + 3 is not 6" in checks["unit"].output


def test_only_a_writers_latest_verdict_counts_and_only_the_named_commit_is_merged(host):
    forge, old = host.forge, host.push(PROPOSAL.branch, "a.txt")
    number = forge.propose(PROPOSAL).number
    host.review(number, host.stranger, old, True, "Fine by me.", None)
    host.review(number, host.writer, old, False, "Not yet.", "Why this?")
    (review,) = forge.reviews(number)
    assert (review.by, review.approves, review.commit, review.text) == (host.writer, False, old, "Not yet.")
    assert forge.remarks(number, review) == [Remark(path="a.txt", line=1, text="Why this?")]

    new = host.push(PROPOSAL.branch, "b.txt")
    wait_for(lambda: (it := forge.get(number)).head == new and it.mergeable, "the forge to see the push")
    approval = host.review(number, host.writer, new, True, "", None)
    assert [(it.approves, it.commit) for it in forge.reviews(number)] == [(True, new)]
    host.dismiss(number, approval)
    assert not any(it.approves for it in forge.reviews(number))

    with pytest.raises(NotMerged):
        forge.merge(number, old, "merge")
    assert forge.get(number).state == "open"

    def merged():
        try:
            forge.merge(number, new, "squash")
        except NotMerged:  # while it works out whether it can
            return False
        return True

    wait_for(merged, "the merge")
    assert (forge.get(number).state, forge.find(PROPOSAL.branch)) == ("merged", None)


def test_only_farms_own_part_of_the_title_and_body_is_rewritten(host):
    forge, _ = host.forge, host.push(PROPOSAL.branch, "a.txt")
    number = forge.propose(PROPOSAL.model_copy(update={"body": "/close\nFirst words.", "draft": True})).number
    forge.propose(PROPOSAL.model_copy(update={"title": "Mend it better", "body": "/close\nSecond words."}))
    texts = forge.texts(number)
    assert texts.title == "Mend it better"

    host.edit(number, title="A person's title", body=f"Above.\n\n{texts.body}\nBelow.".replace("\n", "\r\n"))
    forge.propose(PROPOSAL.model_copy(update={"body": "Third words."}))

    texts = forge.texts(number)
    shown = [it for it in texts.body.splitlines() if it and "farm's part" not in it]
    assert (texts.title, shown) == ("A person's title", ["Above.", "Third words.", "Below."])


def test_it_tells_its_rules_and_refuses_an_outdated_branch_until_the_base_is_merged_in(host):
    forge, old = host.forge, host.push(PROPOSAL.branch, "a.txt")
    number, rules = forge.propose(PROPOSAL).number, forge.rules("main")
    assert (rules.method_for(None), rules.checks, rules.up_to_date, rules.queue) == ("merge", (), False, False)
    host.protect()
    rules, ci = forge.rules("main").model_copy(update={"may_merge": None}), host.whole or "ci"
    assert rules == MergeRules(methods=["squash"], checks=[ci], up_to_date=True, queue=False)
    assert [(it.name, it.state, it.required) for it in forge.checks_under(rules, old)] == [(ci, "pending", True)]
    host.report(old, "ci", "success", "")
    host.review(number, host.writer, old, True, "", None)
    stamp = forge.stamps()[number]

    def outcome(commit):
        try:
            forge.merge(number, commit, rules.method_for(None))
        except Outdated:
            return "outdated"
        except NotMerged:
            return None
        return "merged"

    host.push("main", "b.txt")
    assert wait_for(lambda: outcome(old), "the forge to compare") == "outdated"
    new = host.update(number, PROPOSAL.branch)
    wait_for(lambda: forge.get(number).head == new, "the forge to see the push")
    assert (outcome(old), forge.stamps()[number] != stamp) == (None, True)
    assert [(it.approves, it.commit) for it in forge.reviews(number)] == [(True, old)]
    host.report(new, "ci", "success", "")
    assert wait_for(lambda: outcome(new), "the merge") == "merged"
