"""What holds of the engine in every world."""

import pytest
from pydantic import TypeAdapter

from farm.engine import entries
from farm.engine.transitions import replay
from tests.support.journal_audit import Audit
from tests.support.world import World

SEEDS = range(600)
ENTRY = TypeAdapter(entries.Entry)


@pytest.fixture(scope="module")
def worlds():
    worlds = [World(seed) for seed in SEEDS]
    for world in worlds:
        world.play()
    return worlds


def test_every_run_ends_with_one_outcome_a_step_and_none_before_its_dependencies(worlds):
    endings = {Audit(world.farm.journal).ending for world in worlds}
    assert endings == {"success", "step_failed", "budget_exceeded", "canceled"}


def test_a_runs_files_hold_the_writes_of_the_attempts_that_counted_and_no_others(worlds):
    for world in worlds:
        assert world.writes_in[world.farm.run.snapshot] == Audit(world.farm.journal).written


def test_the_worlds_reach_every_kind_of_entry(worlds):
    assert {entry.kind for world in worlds for entry in world.farm.journal} == set(
        ENTRY.json_schema()["discriminator"]["mapping"]
    )


def test_replaying_the_stored_journal_gives_the_same_state(worlds):
    for world in worlds:
        stored = [entry.model_dump_json(exclude_none=True) for entry in world.farm.journal]
        assert replay("run", map(ENTRY.validate_json, stored)) == world.farm.run


def test_spend_counts_once_from_any_token(worlds):
    for world in worlds:
        assert world.farm.run.used.tokens_in == sum(world.spend_heard.values())
        booked = [used.tokens_in for account, used in world.farm.daybook.accounts.items() if not account.step]
        assert sum(booked) == world.farm.run.used.tokens_in


def test_the_same_events_give_the_same_journal(worlds):
    for seed in SEEDS[:50]:
        again = World(seed)
        again.play()
        assert again.farm.journal == worlds[seed].farm.journal
