"""The rule that shares out slots, as a pure function."""

import random
from collections import Counter

import pytest

from farm.engine.shares import Demand, Host, share_out


def random_farm(rng):
    """Slow steps of several runs, on workers that each consume the common queue and some others."""
    hosts = [Host(rng.randint(1, 6)) for _ in range(rng.randint(1, 4))]
    hosts_of = {"any": hosts, "gpu": rng.sample(hosts, rng.randint(0, len(hosts))), "own": [rng.choice(hosts)]}
    turns, ranks = rng.sample(range(100), 100), {f"r{n}": rng.choice([0, 1, 1, 1, 2]) for n in range(rng.randint(2, 7))}
    demands = [
        Demand(run, queue, rank, turns.pop(), held=rng.choice([0, 1, 25, 3000]))
        for run, rank in ranks.items()
        for queue in hosts_of
        if queue == "any" or rng.random() < 0.3
    ]
    for host in hosts:
        host.busy = rng.randint(0, host.slots)
        host.running.update(rng.choices(list(ranks), k=host.busy))
    return demands, hosts_of


@pytest.mark.parametrize("seed", range(4))
def test_each_free_slot_goes_to_the_highest_priority_then_the_fewest_slots_then_the_longest_wait(seed):
    rng = random.Random(seed)
    for _ in range(300):
        demands, hosts_of = random_farm(rng)
        free = {host: host.slots - host.busy for host in hosts_of["any"]}
        plan, sent = share_out(demands, hosts_of, ()), Counter()

        def place(demand, hosts_of=hosts_of, sent=sent):
            hosts = set(hosts_of[demand.queue])
            coming = sum(n for it, n in sent.items() if it.run == demand.run and hosts & set(hosts_of[it.queue]))
            return demand.rank, sum(it.running[demand.run] for it in hosts) + coming, demand.turn

        for chosen in plan.send:
            # Whoever could use every slot that this one can was not passed over.
            able = [it for it in demands if set(hosts_of[it.queue]) >= set(hosts_of[chosen.queue])]
            assert place(chosen) == min(place(it) for it in able if sent[it] < it.held)
            sent[chosen] += 1
        for hosts in hosts_of.values():
            only_there = sum(n for it, n in sent.items() if set(hosts_of[it.queue]) <= set(hosts))
            assert only_there <= sum(map(free.get, hosts))
        if any(it.queue == "any" and sent[it] < it.held for it in demands):
            assert sent.total() == sum(free.values())
        assert not plan.overfull


def test_a_lone_run_queues_ahead_and_gives_that_back_when_another_comes():
    host, big = Host(4, 4, Counter(big=4)), Demand("big", "any", 1, 0, held=3000)
    big.queued = len(share_out([big], {"any": [host]}, ()).send)
    assert (big.queued, share_out([big], {"any": [host]}, ()).overfull) == (200, set())

    plan = share_out([big, Demand("small", "own", 1, 1, held=1)], {"any": [host, Host(0)], "own": [host]}, ())
    assert (plan.send, plan.overfull) == ([], {"any"})


def test_quick_steps_queue_ahead_at_their_pace_and_slow_ones_beside_them_only_up_to_their_share():
    host = Host(4, 4, Counter(quick=3, slow=1), quick=Counter(quick=30))
    demands = [Demand(run, "any", 1, turn, held=3000) for turn, run in enumerate(("quick", "slow"))]
    assert Counter(it.run for it in share_out(demands, {"any": [host]}, ()).send) == {"quick": 29, "slow": 1}


def test_an_overdue_priority_gets_one_slot():
    demands = [Demand(run, "any", rank, rank, held=9) for rank, run in enumerate(("high", "normal", "low"))]
    assert [it.run for it in share_out(demands, {"any": [Host(3)]}, [("any", 2)]).send] == ["low", "high", "high"]
