"""The engine over random DAGs, with messages duplicated, delayed and lost, and workers that come and go."""

import hashlib
import random
from collections import Counter

import pytest
from pydantic import TypeAdapter

from farm.attempts import Outcome, Spend
from farm.engine import entries
from farm.engine.decision import Cancel, Send, Vanished
from farm.engine.orders import order_for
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
            checkout=chance.choice(["none", "none", "shared", "read", "own"]),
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
        self.deadly = chance.choice([0, 0, 0, 0, 0.7])
        self.writes_in = {None: frozenset()}  # by snapshot: the tokens whose writes it holds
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
        if self.chance.random() < self.deadly:
            return [Started(**about)]
        if self.chance.random() < 0.1:
            return [Started(**about), HandedBack(**about, cause="renewal_expired")]
        reason = "verification_failed" if self.chance.random() < self.failing else "success"
        files = order_for(self.farm.run, token).files
        spend = Spend(tokens_in=0 if files and files.merge else self.chance.randint(0, 3))
        outcome = Outcome(reason=reason, output=token, spend=spend, snapshot=self.write(token, files))
        return [Started(**about), Finished(**about, outcome=outcome)]

    def write(self, token, files):
        if files is None or files.checkout == "read":
            return None
        added = self.writes_in[files.merge.theirs] - self.writes_in[files.merge.base] if files.merge else {token}
        snapshot = hashlib.sha1(token.encode()).hexdigest()
        self.writes_in[snapshot] = self.writes_in[files.snapshot] | added
        return snapshot


def audit(journal):
    """Judges the journal by itself, without the engine's state. Returns the ending, and whose writes count."""
    steps = {it.id: it for it in journal[0].flow.steps}
    mode = {id: it.checkout for id, it in steps.items()}
    current, tokens, final, judged = {}, set(), {}, Counter()
    merging, copies, written = set(), {id: set() for id in steps}, set()
    halted, canceled, writer, ending = False, False, None, None
    for entry in journal[1:]:
        assert ending is None or isinstance(entry, entries.ReportRefused), "something happened after the end"
        in_checkout = [id for id in current if mode[id] in ("shared", "read")]
        match entry:
            case entries.CheckoutPlaced():
                assert not in_checkout, "the checkout moved from under an attempt"
            case entries.AttemptIssued(step=id, token=token):
                assert entry.merge == (id in merging)
                assert not (canceled if entry.merge else halted)
                assert token not in tokens, "a token was issued twice"
                assert id not in current, "two attempts at once"
                assert id not in final, "a finished step ran again"
                assert all(final.get(it) == "success" for it in steps[id].dependencies), "before its dependencies"
                if mode[id] in ("shared", "read"):
                    assert halted or writer in (None, id), "out of turn"
                if mode[id] == "shared":
                    assert not in_checkout, "a writer beside another step"
                    writer = id
                tokens.add(token)
                current[id] = token
            case entries.AttemptStarted(step=id, token=token):
                assert current[id] == token
            case entries.AttemptLost(step=id, token=token):
                assert current.pop(id) == token
            case entries.AttemptFinished(step=id, token=token, outcome=outcome):
                assert current.pop(id) == token == outcome.output, "a stale outcome was accepted"
                succeeded = outcome.reason == "success"
                if id in merging:
                    merging.remove(id)
                    written |= copies[id] if succeeded else set()
                else:
                    judged[id] += 1
                    {"shared": written, "own": copies[id]}.get(mode[id], set()).add(token)
                assert (entry.retry_at is None) == (succeeded or judged[id] == steps[id].max_iterations)
                if succeeded and mode[id] == "own":
                    merging.add(id)
                    mode[id] = "shared"
                elif entry.retry_at is None:
                    final[id], writer = outcome.reason, None if writer == id else writer
                    halted |= not succeeded
            case entries.StepCrashed(step=id):
                assert id not in final
                merging.discard(id)
                final[id], halted = "crashed", True
            case entries.CancelRequested():
                halted = canceled = True
            case entries.BudgetExceeded():
                halted = True
            case entries.RunEnded(reason=ending):
                assert not current, "it ended with an attempt still out"
                assert canceled or not merging, "it ended with finished work unmerged"
    if ending != "canceled":
        assert (ending == "success") == (list(final.values()) == ["success"] * len(steps))
        assert (ending == "step_failed") == any(reason != "success" for reason in final.values())
    return ending, written


@pytest.fixture(scope="module")
def worlds():
    worlds = [World(seed) for seed in SEEDS]
    for world in worlds:
        world.play()
    return worlds


def test_every_run_ends_with_one_outcome_a_step_and_none_before_its_dependencies(worlds):
    endings = {audit(world.farm.journal)[0] for world in worlds}
    assert endings == {"success", "step_failed", "budget_exceeded", "canceled"}


def test_a_runs_files_hold_the_writes_of_the_attempts_that_counted_and_no_others(worlds):
    for world in worlds:
        assert world.writes_in[world.farm.run.snapshot] == audit(world.farm.journal)[1]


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
