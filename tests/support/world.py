"""Plays the engine over a random flow, with messages duplicated, delayed and lost, and workers that come and go."""

import hashlib
import random
from contextlib import suppress

import pytest

from farm.attempts import Outcome, Progress, Spend
from farm.engine.decision import Answer, Cancel, Refusal, Send, Tell, Vanished
from farm.engine.orders import order_for
from farm.messages import Finished, HandedBack, Holder, Progressed, Started
from tests.support.engine import Driver, step, worker


def random_agent(chance):
    return {
        "cli": "agent",
        "recovery": chance.choice([None, "reset", "inspect", "manual"]),
        "surfaces": chance.sample(["external:a", "external:b", "stream:a"], chance.randint(0, 2)),
    }


def random_steps(chance):
    ids = [f"s{n}" for n in range(chance.randint(1, 14))]
    steps = [
        step(
            id,
            *chance.sample(ids[:position], min(position, chance.randint(0, 3))),
            checkout=chance.choice(["none", "none", "shared", "read", "own"]),
            max_iterations=chance.randint(1, 3),
            labels=["gpu"] if chance.random() < 0.2 else [],
            budget={"tokens": chance.randint(0, 6)} if chance.random() < 0.05 else None,
            **(random_agent(chance) if chance.random() < 0.4 else {}),
        )
        for position, id in enumerate(ids)
    ]
    chance.shuffle(steps)
    return steps


class World:
    """Workers, a network and a reaper, none of them dependable."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.everyone = [worker(name, labels=("gpu",), clis=("agent",)) for name in ("w1", "w3")] + [
            worker("w2", slots=1)
        ]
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
        elif chance.random() < 0.04 or farm.run.status == "waiting":
            self.a_person_acts()
        elif self.in_flight and chance.random() < 0.93:
            self.tell(self.in_flight.pop(chance.randrange(len(self.in_flight))))
        elif farm.run.attempts and chance.random() < 0.5:
            # The reaper's findings can be out of date, too.
            self.tell(Vanished(chance.choice(list(farm.run.open or farm.run.attempts))))
        else:
            farm.now += chance.choice([1, 150, 60_000])
            self.carry_out(farm.see(*self.everyone))

    def a_person_acts(self):
        chance = self.chance
        words = (chance.choice(self.farm.run.steps).id, str(chance.getrandbits(8)), "person", chance.choice(["", "so"]))
        with suppress(Refusal):
            self.tell(Tell(*words) if chance.random() < 0.3 else Answer(*words, approved=chance.random() < 0.9))

    def tell(self, event):
        if isinstance(event, Finished | Progressed):
            spend = event.outcome.spend if isinstance(event, Finished) else event.progress.spend
            self.spend_heard[event.token] = max(spend.tokens_in, self.spend_heard.get(event.token, 0))
        self.carry_out(self.farm.tell(event))

    def carry_out(self, commands):
        for token in (token for command in commands if isinstance(command, Send) for token in command.tokens):
            for message in self.what_a_worker_says(token):
                self.in_flight += [message] * self.chance.choices([0, 1, 2, 3], [1, 12, 3, 1])[0]

    def what_a_worker_says(self, token):
        name = self.chance.choice(self.everyone).name
        about = {"run": "run", "token": token, "worker": Holder(id=name, name=name)}
        order = order_for(self.farm.run, token)
        files, is_agent = order.files, order.step.clis and not (order.files and order.files.merge)
        spend = Spend(tokens_in=0 if files and files.merge else self.chance.randint(0, 3))
        on_the_way = [
            Progressed(**about, serial=tokens, progress=Progress(spend=Spend(tokens_in=tokens)))
            for tokens in range(1, spend.tokens_in + 1 if is_agent else 0)
        ]
        if self.chance.random() < self.deadly:
            return [Started(**about), *on_the_way]
        if self.chance.random() < 0.1:
            return [Started(**about), HandedBack(**about, cause="renewal_expired")]
        reason = "verification_failed" if self.chance.random() < self.failing else "success"
        if is_agent and self.chance.random() < 0.15:
            reason = "rate_limited"
        elif order.allowance and not order.allowance.covers(spend) and self.chance.random() < 0.7:
            reason = "budget_exceeded"
        outcome = Outcome(
            reason=reason, output=token, spend=spend, snapshot=self.write(token, files), heard=len(order.messages)
        )
        return [Started(**about), *on_the_way, Finished(**about, outcome=outcome)]

    def write(self, token, files):
        if files is None or files.checkout == "read":
            return None
        added = self.writes_in[files.merge.theirs] - self.writes_in[files.merge.base] if files.merge else {token}
        snapshot = hashlib.sha1(token.encode()).hexdigest()
        self.writes_in[snapshot] = self.writes_in[files.snapshot] | added
        return snapshot
