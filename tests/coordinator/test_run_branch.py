"""What a `pullRequest` step does to a branch, with real git."""

import pytest

from farm.adapters.trackers.tracker import Refused
from tests.support.branches import BRANCH, Parties, commit, publish


@pytest.fixture
def parties(tmp_path, git_config):
    parties = Parties(tmp_path)
    parties.start = parties.sync().snapshot
    return parties


def added(parties):
    return parties.git(f"diff --name-only main {BRANCH}").split()


def test_farms_earlier_work_is_replaced_a_persons_is_kept_and_a_conflict_pushes_nothing(parties):
    assert publish(parties, "git commit -q --allow-empty -m Nothing") is None
    first = publish(parties, f"{commit('one', 1)}; echo 1 > left")
    assert publish(parties) == first == parties.tip
    assert parties.git(f"rev-list --count main..{BRANCH}").strip() == "2"
    publish(parties, "echo 2 > two")
    assert added(parties) == ["two"]

    parties.person(commit("theirs", 1))
    theirs = parties.tip
    merged = publish(parties, "echo 3 > three")
    assert publish(parties) == merged
    publish(parties, "echo 4 > four")
    assert added(parties) == ["four", "theirs", "two"]
    parties.git(f"merge-base --is-ancestor {theirs} {BRANCH}")

    tip = parties.tip
    with pytest.raises(Refused, match=r"conflicts with people's commits on .*, in theirs"):
        publish(parties, "echo other > theirs")
    assert parties.tip == tip


def test_a_persons_unpushed_commit_that_farm_published_outlasts_another_run(parties):
    parties.works(commit("unpushed", 1))
    publish(parties, "echo 1 > one", start=parties.snapshot)
    publish(parties, "echo 2 > two")
    assert added(parties) == ["two", "unpushed"]


def test_a_host_that_declines_the_branch_is_not_asked_for_ever(parties):
    parties.hook("echo protected; exit 1")
    with pytest.raises(Refused, match="protected"):
        publish(parties, "echo 1 > one")


def test_what_a_person_has_taken_off_the_branch_is_not_pushed_again(parties):
    publish(parties, f"{commit('good', 1)}; {commit('leak', 1)}")
    parties.git(f"update-ref refs/heads/{BRANCH} {BRANCH}~")

    with pytest.raises(Refused, match="rewritten"):
        publish(parties)
    assert added(parties) == ["good"]
