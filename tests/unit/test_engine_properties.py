"""The engine over random DAGs, with messages duplicated, delayed and lost, and workers that come and go."""

import random
from collections import Counter

import pytest
from pydantic import TypeAdapter

from farm.attempts import Outcome, Spend
from farm.engine import entries
from farm.engine.decision import Cancel, Send, Vanished
from farm.engine.state import RunState
from farm.messages import Finished, HandedBack, Holder, Started
from tests.support.engine import Driver, step, worker

SEEDS = range(600)
ENTRY = TypeAdapter(entries.Entry)


def random_steps(chance):
    ids = [f"s{n}" for n in range(chance.randint(1, 14))]
    steps = [
        step(
            id,
            *chance.sample(ids[:position], min(position, chance.randint(0, 3))),
            checkout=chance.choice(["none", "none", "shared", "read"]),
            max_iterations=chance.randint(1, 3),
            labels=["gpu"] if chance.random() < 0.2 else [],
        )
        for position, id in enumerate(ids)
    ]
    chance.shuffle(steps)
    return steps


class World:
    """Workers, a network and a reaper, none of them dependable."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.everyone = [worker("w1", labels=("gpu",)), worker("w2", slots=1), worker("w3", labels=("gpu",))]
        budget = {"tokens": chance.randint(0, 20)} if chance.random() < 0.2 else None
        self.farm = Driver(random_steps(chance), self.everyone, budget=budget)
        self.failing, self.churn = chance.choice([0, 0.1, 0.4]), chance.choice([0, 0, 0.05])
        self.cancel_at = chance.randint(1, 40) if chance.random() < 0.15 else None
        self.in_flight, self.spend_heard = [], {}
        self.carry_out(self.farm.commands)

    def play(self):
        for turn in range(5000):
            if self.farm.run.reason and not self.in_flight:
                return
            if turn == self.cancel_at:
                self.tell(Cancel())
            self.one_thing_happens()
        pytest.fail("the run never ended")

    def one_thing_happens(self):
        chance, farm = self.chance, self.farm
        if chance.random() < self.churn:
            self.carry_out(farm.see(*chance.sample(self.everyone, chance.randint(0, 2)), settled=chance.random() < 0.5))
        elif self.in_flight and chance.random() < 0.93:
            self.tell(self.in_flight.pop(chance.randrange(len(self.in_flight))))
        elif farm.run.attempts and chance.random() < 0.5:
            # The reaper's findings can be out of date, too.
            self.tell(Vanished(chance.choice(list(farm.run.open or farm.run.attempts))))
        else:
            farm.now += chance.choice([1, 150, 60_000])
            self.carry_out(farm.see(*self.everyone))

    def tell(self, event):
        if isinstance(event, Finished):
            self.spend_heard[event.token] = event.outcome.spend.tokens_in
        self.carry_out(self.farm.tell(event))

    def carry_out(self, commands):
        for token in (token for command in commands if isinstance(command, Send) for token in command.tokens):
            for message in self.what_a_worker_says(token):
                self.in_flight += [message] * self.chance.choices([0, 1, 2, 3], [1, 12, 3, 1])[0]

    def what_a_worker_says(self, token):
        name = self.chance.choice(self.everyone).name
        about = {"run": "run", "token": token, "worker": Holder(id=name, name=name)}
        if self.chance.random() < 0.1:
            return [Started(**about), HandedBack(**about, cause="renewal_expired")]
        reason = "verification_failed" if self.chance.random() < self.failing else "success"
        outcome = Outcome(reason=reason, output=token, spend=Spend(tokens_in=self.chance.randint(0, 3)))
        return [Started(**about), Finished(**about, outcome=outcome)]


def audit(journal):
    """Judges the journal by itself, without the engine's state."""
    steps = {it.id: it for it in journal[0].flow.steps}
    current, tokens, final, judged = {}, set(), {}, Counter()
    halted, writer, ending = False, None, None
    for entry in journal[1:]:
        assert ending is None or isinstance(entry, entries.ReportRefused), "something happened after the end"
        match entry:
            case entries.AttemptIssued(step=id, token=token):
                assert not halted
                assert token not in tokens, "a token was issued twice"
                assert id not in current, "two attempts at once"
                assert id not in final, "a finished step ran again"
                assert all(final.get(it) == "success" for it in steps[id].dependencies), "before its dependencies"
                if steps[id].checkout != "none":
                    assert writer in (None, id), "out of turn"
                if steps[id].checkout == "shared":
                    assert all(steps[it].checkout == "none" for it in current), "a writer beside a reader"
                    writer = id
                tokens.add(token)
                current[id] = token
            case entries.AttemptStarted(step=id, token=token):
                assert current[id] == token
            case entries.AttemptLost(step=id, token=token):
                assert current.pop(id) == token
            case entries.AttemptFinished(step=id, token=token, outcome=outcome):
                assert current.pop(id) == token == outcome.output, "a stale outcome was accepted"
                judged[id] += 1
                assert (entry.retry_at is None) == (
                    outcome.reason == "success" or judged[id] == steps[id].max_iterations
                )
                if entry.retry_at is None:
                    final[id], writer = outcome.reason, None if writer == id else writer
                    halted |= outcome.reason != "success"
            case entries.StepCrashed(step=id):
                assert id not in final
                final[id], halted = "crashed", True
            case entries.CancelRequested() | entries.BudgetExceeded():
                halted = True
            case entries.RunEnded(reason=ending):
                assert not current, "it ended with an attempt still out"
    if ending != "canceled":
        assert (ending == "success") == (list(final.values()) == ["success"] * len(steps))
        assert (ending == "step_failed") == any(reason != "success" for reason in final.values())
    return ending


@pytest.fixture(scope="module")
def worlds():
    worlds = [World(seed) for seed in SEEDS]
    for world in worlds:
        world.play()
    return worlds


def test_every_run_ends_with_one_outcome_a_step_and_none_before_its_dependencies(worlds):
    assert {audit(world.farm.journal) for world in worlds} == {"success", "step_failed", "budget_exceeded", "canceled"}


def test_the_worlds_reach_every_kind_of_entry(worlds):
    assert {entry.kind for world in worlds for entry in world.farm.journal} == set(
        ENTRY.json_schema()["discriminator"]["mapping"]
    )


def test_replaying_the_stored_journal_gives_the_same_state(worlds):
    for world in worlds:
        stored = [entry.model_dump_json(exclude_none=True) for entry in world.farm.journal]
        assert RunState.replay("run", map(ENTRY.validate_json, stored)) == world.farm.run


def test_spend_counts_once_from_any_token(worlds):
    for world in worlds:
        assert world.farm.run.ledger.total.tokens_in == sum(world.spend_heard.values())


def test_the_same_events_give_the_same_journal(worlds):
    for seed in SEEDS[:50]:
        again = World(seed)
        again.play()
        assert again.farm.journal == worlds[seed].farm.journal
