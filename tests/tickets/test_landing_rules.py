"""The pure rules of the landing queue, for many tickets at once."""

from itertools import combinations

import pytest

from farm.core import limits
from farm.tickets.rules import events, landing
from tests.support.landing import Repository


def queued(*keys, **pairs):
    """All have been worked on, beside each other, and have joined in this order."""
    repository = Repository(**pairs)
    repository.push("first")
    repository.start(*keys)
    repository.do_jobs()
    repository.push("since")
    for key in keys:
        end(repository, key)
    return repository


def end(repository, key):
    repository.end(repository.walks[key].run)
    repository.do_jobs()


def under_test(repository):
    runs = (it for id, it in repository.runs.items() if it[1].checks and id not in repository.canceled)
    return {key: "".join(sorted(repository.trees[start.snapshot] - {"first", "since"})) for key, start in runs}


def test_all_are_tested_side_by_side_and_once_and_land_in_order():
    repository = queued(*"abc")
    assert under_test(repository) == {"a": "a", "b": "ab", "c": "abc"}
    for key in "cb":
        end(repository, key)
    assert (repository.landed, landing.awaited(repository.walks["c"])) == ([], "its turn to be merged")

    end(repository, "a")

    assert (repository.landed, len(repository.tested), repository.runs) == (list("abc"), 3, {})
    assert {it.ending for it in repository.walks.values()} == {"succeeded"}


def test_one_that_fails_is_passed_over_and_goes_back_only_once_those_ahead_have_landed():
    repository = queued(*"abc", clashes=["ab"])
    end(repository, "b")
    assert landing.awaited(repository.walks["b"]) == "the changes ahead, with which it fails its gates"
    end(repository, "c")  # its run was canceled
    assert under_test(repository) == {"a": "a", "c": "ac"}

    end(repository, "a")

    _, visit = repository.runs[repository.walks["b"].run]
    assert ("a" in repository.trees[visit.snapshot], "a+b" in visit.flow.steps[0].prompt) == (True, True)
    end(repository, "c")
    assert repository.landed == ["a", "c"]


@pytest.mark.parametrize("kind", ["clashes", "conflicts"])
def test_no_agent_is_paid_for_a_clash_with_a_change_that_never_lands(kind):
    repository = queued(*"ab", **{kind: ["ab"]})
    if kind == "clashes":
        end(repository, "b")

    repository.tell("a", events.Stop("stop", "owner"))
    while repository.step():
        pass

    assert (repository.landed, len(repository.walks["b"].visits)) == (["b"], 1)


def test_a_persons_push_has_all_tested_anew():
    repository = queued(*"ab")
    end(repository, "b")
    repository.push("p")
    end(repository, "a")
    assert (repository.landed, under_test(repository)) == ([], {"a": "ap", "b": "abp"})


def test_one_that_the_host_refuses_holds_up_nobody_and_lands_by_itself_once_that_is_mended():
    repository = queued(*"ab")
    repository.refusing.add("a")
    while repository.step():
        pass
    refused = repository.walks["a"]
    assert (repository.landed, refused.status) == (["b"], "waiting")
    assert "a hook says no" in landing.awaited(refused)

    repository.refusing.clear()
    while repository.step():
        pass
    assert repository.landed == ["b", "a"]


def test_a_gate_with_no_sandbox_that_has_seen_no_agents_files_waits_until_those_ahead_have_landed():
    repository = Repository()
    repository.start(*"ab")
    repository.do_jobs()
    repository.push("since")
    end(repository, "a")
    repository.end(repository.walks["b"].run)
    repository.walks["b"].checks.passed[0].is_for_trusted_files = True
    repository.do_jobs()
    assert under_test(repository) == {"a": "a"}
    end(repository, "a")
    assert under_test(repository) == {"b": "ab"}


def test_only_so_many_are_tested_at_once(monkeypatch):
    monkeypatch.setattr(limits, "LANDING_CANDIDATES", 2)
    repository = queued(*"abc")
    assert list(under_test(repository)) == ["a", "b"]
    end(repository, "a")
    assert under_test(repository) == {"b": "ab", "c": "abc"}


@pytest.mark.parametrize("seed", range(30))
def test_the_base_moves_only_to_trees_that_have_passed_and_no_ticket_starves(seed):
    repository, keys = Repository(seed), list("abcdefg")
    random, pairs = repository.random, list(combinations(keys, 2))
    repository.clashes, repository.conflicts = random.sample(pairs, 4), random.sample(pairs, 2)
    repository.start(*keys)
    canceled = set()
    for number in range(400):
        chance, key = random.random(), random.choice(keys)
        if chance < 0.02:
            repository.push(f"person-{number}")
        elif chance < 0.03:
            repository.restart()
        elif chance < 0.035 and key not in repository.landed:
            canceled.add(key)
            repository.tell(key, events.Stop(f"stop-{number}", "owner"))
        elif chance < 0.05:
            repository.refusing ^= {key}
        else:
            repository.step()
        assert not repository.unmended([*repository.clashes, *repository.conflicts], repository.trees[repository.base])

    repository.refusing.clear()
    assert any(not repository.step() for _ in range(2000))

    assert sorted(repository.landed) == sorted(set(keys) - canceled)
    endings = {key: "canceled" if key in canceled else "succeeded" for key in keys}
    assert {key: it.ending for key, it in repository.walks.items()} == endings
