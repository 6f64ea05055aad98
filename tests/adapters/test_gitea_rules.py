"""A real Gitea's protection of a branch: what it tells, and what becomes of an approval when the base comes in."""

from base64 import b64decode, b64encode
from contextlib import closing

import pytest

from farm.adapters.forges.gitea.forge import GiteaForge
from farm.adapters.trackers.tracker import TrackerError
from farm.core.model.pull_request import Proposal
from tests.support.adapters import address_of
from tests.support.gitea import USER, WRITER, gitea
from tests.support.waiting import wait_for

pytestmark = pytest.mark.xdist_group("gitea")

LINES = [f"Line {it}.\n" for it in range(20)]


@pytest.fixture
def project(monkeypatch):
    project = gitea().new_repository({"a.txt": "".join(LINES)})
    project.let_write(WRITER)
    gitea().admit(monkeypatch)
    with closing(GiteaForge(address_of("gitea", project.url, {}))) as project.forge:
        yield project


def test_a_writer_is_told_the_required_checks_and_its_right_to_merge_but_no_more(project, monkeypatch):
    patterns = ["ci / * (pull_request)", "{lint,vet}", r"odd\*"]
    only_the_owner = {"enable_merge_whitelist": True, "merge_whitelist_usernames": [USER]}
    project.protect(enable_status_check=True, status_check_contexts=patterns, **only_the_owner)
    monkeypatch.setenv("FARM_GITEA_TOKEN", gitea().new_token(WRITER, "read:repository", "read:user"))
    with pytest.raises(TrackerError, match="write:repository"):
        project.forge.check_access()

    rules, commit = project.forge.rules("main"), project.commit({"b.txt": "One.\n"}, new_branch="work")

    assert (rules.up_to_date, rules.may_merge, project.forge.rules("missing").checks) == (None, False, None)
    for name in ("ci / unit (pull_request)", "vet", "odder"):
        project.report(commit, name, "success")
    assert {it.name: (it.state, it.required) for it in project.forge.checks_under(rules, commit)} == {
        "ci / unit (pull_request)": ("passed", True),
        "vet": ("passed", True),
        "odder": ("passed", False),
        r"odd\*": ("pending", True),
    }


def test_a_merge_of_the_base_that_alters_a_file_of_the_change_costs_its_approval_only_by_a_rule(project):
    def change(line, **where):
        file = project.ask("GET", "/contents/a.txt?ref=main")
        text = b64encode(b64decode(file["content"]).replace(LINES[line].encode(), b"Changed.\n")).decode()
        return project.ask("PUT", "/contents/a.txt", sha=file["sha"], content=text, **where)["commit"]["sha"]

    def merge_main(line):
        change(line, branch="main")
        project.merge_main_into(number, "work")

    def approved():
        return [it.commit for it in project.forge.reviews(number)]

    first = change(0, new_branch="work")
    project.protect(required_approvals=1)
    number = project.forge.open(Proposal(branch="work", base="main", title="Mend it", body="")).number
    project.review(number, WRITER, first, True)

    merge_main(10)
    wait_for(lambda: project.ask("GET", f"/pulls/{number}/reviews")[0]["stale"], "Gitea to compare")
    assert approved() == [first]
    project.ask("PATCH", "/branch_protections/main", ignore_stale_approvals=True)
    assert approved() == []

    project.ask("PATCH", "/branch_protections/main", ignore_stale_approvals=False, dismiss_stale_approvals=True)
    assert approved() == [first]
    merge_main(19)
    wait_for(lambda: not approved(), "Gitea to dismiss it")
