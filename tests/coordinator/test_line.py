"""The line over time: real runs, with the queues and the workers played by hand on a clock of the test's."""

import random
from collections import Counter, defaultdict, deque
from itertools import count

import pytest

from farm.coordinator.line import PASSED_OVER, Line
from farm.engine.decision import Send
from tests.support.engine import Driver, roster_of, step, worker

SLOW, QUICK = 5000, 5


class Farm:
    def __init__(self, *workers):
        self.workers, self.roster, self.line = workers, roster_of(*workers), Line()
        self.queues, self.running, self.starts = defaultdict(deque), [], []
        self.now, self.runs, self._serials = 0, {}, count()

    def submit(self, name, size, ms=SLOW, priority="normal", chain=False, **keys):
        steps = [step(f"s{n}", *[f"s{n - 1}"][: chain and n], **keys) for n in range(size)]
        self.submit_steps(name, steps, ms, priority)

    def submit_steps(self, name, steps, ms, priority="normal"):
        driver = Driver(steps, workers=[], priority=priority)
        driver.run.id, self.runs[name] = name, (driver, ms)
        self._issue(driver, driver.see(*self.workers))
        self._dispatch()

    def restart(self):
        self.line, self.queues = Line(), defaultdict(deque)
        for driver, _ in self.runs.values():
            self.line.add(driver.run, driver.run.open)
        self.line.drop(())
        self._dispatch()

    def turns(self, number):
        """The next attempts end. A worker looks at its queues before the coordinator hears of that."""
        first = len(self.starts)
        for _ in range(number):
            self.now, _, name, id, by = ending = min(self.running)
            self.running.remove(ending)
            self._consume()
            driver, ms = self.runs[name]
            self._issue(driver, driver.finish(id, by=by.id, duration_ms=ms))
            self._dispatch()
        return self.starts[first:]

    @property
    def slots(self):
        return Counter(name for _, _, name, _, _ in self.running)

    def _issue(self, driver, commands):
        for send in (it for it in commands if isinstance(it, Send)):
            self.line.add(driver.run, send.tokens)

    def _dispatch(self):
        while True:
            for queue in self.line.plan(self.roster, self.now).overfull:
                self.line.take_back([it.attempt.token for it in self.queues.pop(queue)])
            for entry in self.line.send(self.line.plan(self.roster, self.now)):
                self.queues[entry.attempt.queue].append(entry)
            if not self._consume():
                return

    def _consume(self):
        before = len(self.starts)
        for by in self.workers:
            while sum(it[-1] is by for it in self.running) < by.slots and (entry := self._pop(by)):
                (driver, ms), id = self.runs[entry.run.id], entry.run.steps[entry.attempt.step].id
                driver.now = self.now
                driver.start(id, by.id)
                self.running.append((self.now + ms, next(self._serials), entry.run.id, id, by))
                self.starts.append(entry.run.id)
        return len(self.starts) > before

    def _pop(self, by):
        for queue, entries in self.queues.items():
            if entries and by in self.roster.consumers_of(queue, entries[0].lane.needs):
                self.queues[queue] = self.queues.pop(queue)  # the queues take turns
                return entries.popleft()
        return None


def farm_of(*workers):
    """They say that all their slots are busy, so that the journal's word counts."""
    return Farm(*(worker(f"w{n}", slots, busy=slots, labels=labels) for n, (slots, labels) in enumerate(workers)))


def test_a_chain_keeps_its_slot_from_step_to_step_beside_a_big_run():
    farm = farm_of((4, ()))
    farm.submit("big", 50)
    farm.submit("chain", 10, ms=QUICK, chain=True, checkout="shared")
    assert farm.turns(4)[0] == "chain"
    assert farm.turns(9) == ["chain"] * 9


def test_shares_are_of_slots_and_not_of_starts():
    farm = farm_of((4, ()))
    farm.submit("quick", 600, ms=QUICK)
    farm.turns(100)
    farm.submit("slow", 50)
    farm.turns(300)
    assert farm.slots == {"quick": 2, "slow": 2}


def test_slots_that_a_run_holds_elsewhere_do_not_count_against_it():
    farm = farm_of((2, ("cpu",)), (8, ("gpu",)))
    farm.submit("rival", 50, labels=["cpu"])
    steps = [step(f"{label}{n}", labels=[label]) for label in ("cpu", "gpu") for n in range(20)]
    farm.submit_steps("wide", steps, ms=100 * SLOW)
    farm.turns(2)
    assert farm.slots == {"rival": 1, "wide": 9}


def test_a_low_priority_gets_every_tenth_start_but_never_gathers_slots():
    farm = farm_of((1, ()))
    farm.submit("high", 50, priority="high")
    for name in ("low", "lower"):
        farm.submit(name, 5, priority="low")
    assert farm.turns(20) == [*["high"] * PASSED_OVER, "low", *["high"] * PASSED_OVER, "lower"]

    farm = farm_of((4, ()))
    farm.submit("high", 100, priority="high")
    farm.submit("low", 5, ms=1000 * SLOW, priority="low")
    assert farm.turns(60).count("low") == 1


def test_a_worker_that_has_started_anew_gets_work_before_its_old_leases_lapse():
    farm = Farm(worker("w1", 2, busy=0))
    farm.submit("one", 5)
    farm.submit("other", 5)
    assert [len(farm.line.plan(farm.roster, now).send) for now in (0, 3000)] == [0, 2]


@pytest.mark.parametrize("seed", range(25))
def test_no_slot_idles_no_run_starves_and_every_step_starts_once(seed):
    rng = random.Random(seed)
    farm = farm_of((rng.randint(1, 4), ("gpu",)), *((rng.randint(1, 4), ()) for _ in range(rng.randint(0, 2))))
    slots, sizes = sum(it.slots for it in farm.workers), {"flood": 400}
    farm.submit("flood", 400, ms=rng.choice([QUICK, SLOW]), priority=rng.choice(["high", "normal"]))
    for name in "abc":
        farm.turns(rng.randint(0, 8))
        sizes[name], where = rng.choice([1, 3]), rng.choice([{}, {"labels": ["gpu"]}, {"checkout": "shared"}])
        farm.submit(name, sizes[name], ms=QUICK, priority=rng.choice(["high", "normal", "low"]), **where)
        if rng.random() < 0.3:
            farm.restart()
    while farm.running:
        left = sizes["flood"] - farm.starts.count("flood")
        assert len(farm.running) == slots or not left
        assert left or set(farm.starts) == set(sizes)
        farm.turns(1)
    assert Counter(farm.starts) == sizes
