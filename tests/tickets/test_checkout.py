"""A ticket's checkout across its visits, and what `farm gc` does with its files."""

import os
from pathlib import Path

import pytest

from farm.core.model.run_journal import Visit
from farm.engine.placement import to_recall
from farm.git.store import Store
from tests.support.attempts import HANDSHAKE
from tests.support.checkouts import shell
from tests.support.engine import Driver, step, worker
from tests.support.intake import Shop
from tests.support.reports import labelled
from tests.support.waiting import wait_for


def visit_after(last, *workers, held, **keys):
    """`held` counts each worker's live checkouts."""
    start = {"visit": Visit(walk="walk", ticket={}, worker_id=last)}
    farm = Driver([step("work", checkout="shared", **keys)], workers=[], start=start)
    farm.roster.workers.update({it.id: it for it in workers})
    farm.roster.checkouts_held.update(held)
    farm.pass_time(1)
    return farm


@pytest.mark.parametrize(
    ("last", "held", "chosen"),
    [
        (worker("last"), {"last": 3}, "last"),
        (worker("last"), {"last": 9, "other": 6}, "last"),
        (worker("last"), {"last": 4, "other": 3}, "other"),
        (worker("last"), {"last": 40, "other": 6}, "other"),
        (worker("last", state="draining"), {}, "other"),
    ],
)
def test_a_visit_goes_to_the_last_ones_worker_unless_that_is_full_while_another_is_not(last, held, chosen):
    checkout = visit_after("last", last, worker("other"), held=held).run.checkout
    assert (checkout.worker_id, checkout.directory) == (chosen, "/checkouts/walk")


def test_a_visit_leaves_a_worker_that_lacks_what_it_needs():
    farm = visit_after("last", worker("last"), worker("other", labels={"gpu"}), held={}, labels=["gpu"])
    assert farm.run.checkout.worker_id == "other"


def test_a_visit_that_waits_for_its_worker_is_recalled_when_another_comes_free():
    farm = visit_after("last", worker("last", 1), worker("other", 1), held={"last": 1, "other": 1})
    farm.roster.checkouts_held["last"] += 1
    assert to_recall(farm.run, farm.roster) == []
    farm.roster.checkouts_held["other"] = 0
    assert to_recall(farm.run, farm.roster) == [farm.token("work")]


class Ticket:
    """Its agent runs each script that it is handed, and prints the report that comes with it."""

    def __init__(self, shop, **node):
        self.shop, self.cluster, self.turns = shop, shop.cluster, 0
        turn = f'"{shop.directory}/turn"'
        waiting = f"until [ -e {turn} ]; do sleep 0.05; done; mv {turn} {turn}.taken; . {turn}.taken"
        shop.agent.write_text(f'#!/bin/sh\n[ "$1" = auth ] && exit\n{HANDSHAKE}\nrm request.json; {waiting}\n')
        routes = {"onSuccess": [{"target": "work"}, {"target": "end"}], "onFailure": [{"target": "work"}]}
        work = {"type": "agent", "description": "Do it.", **routes, **node}
        nodes = {"start": {"onSuccess": [{"target": "work"}]}, "work": work, "end": {}}
        makes = "mkdir -p deps; echo built > deps/cache; echo '#setup' | tee -a .gitignore > made"
        shop.add(nodes, setup=f"{makes}; pwd >> '{shop.directory}/setups'")
        self.key = shop.new()

    def turn(self, script, then="work"):
        self.turns += 1
        said = self.shop.directory / f"said-{self.turns}"
        report = f"cat <<END\n{labelled(next_step=then)}\nEND" if then else "exit 1"
        (self.shop.directory / "draft").write_text(f"({script}) > '{said}.draft'; mv '{said}.draft' '{said}'\n{report}")
        (self.shop.directory / "draft").rename(self.shop.directory / "turn")
        wait_for(said.exists, f"turn {self.turns}")
        return said.read_text().split()

    def visit(self, number):
        return self.shop.reaches(self.key, visits=number, chores=0)["run"]

    @property
    def setups(self):
        return [Path(line) for line in (self.shop.directory / "setups").read_text().splitlines()]


@pytest.mark.slow
def test_a_tickets_checkout_lasts_from_visit_to_visit_and_its_files_until_its_walk_is_over(cluster):
    cluster.start_coordinator()
    cluster.start_workers("w1", "w2")
    store = Store(cluster.root / "home")

    def gc(days):
        for arrival in (store.path / "arrivals").iterdir():
            os.utime(arrival, (0, 0))
        removal = shop.ask("POST", "/gc", params={"days": days})
        return removal["runs"], removal["leftovers"]

    with Shop(cluster) as shop:
        origin = Path(shop.url)
        shell(origin, "echo deps/ > .gitignore; git add -A; git commit -qm ignore")
        ticket = Ticket(shop, recoveryMode="reset", maxIterations=2)
        branch, first = f"farm/{ticket.key}", ticket.visit(1)
        ticket.turn("echo one > work.txt; echo own > deps/own")

        # A reset goes back to where this visit began, and not the first.
        ticket.visit(2)
        shell(origin, f"git switch -q {branch}; echo mine > p; git add p; git commit -qm mine; git switch -q main")
        ticket.turn("echo spoilt | tee work.txt > deps/cache", then=None)
        assert ticket.turn("cat work.txt deps/cache") == ["one", "built"]

        ticket.visit(3)
        assert ticket.turn("cat p deps/*; git status --short; git branch --show-current") == [
            "mine",
            "built",
            branch,
        ]
        [home] = ticket.setups

        ticket.visit(4)
        assert gc(0) == ([], [])
        assert "+one" in cluster.command("diff", first).stdout
        cluster.command("pull", first, cwd=origin)
        assert shell(origin, f"git show farm/{first}:work.txt") == "one\n"

        name = home.relative_to(cluster.root.resolve()).parts[0]
        cluster.workers[name].kill()
        wait_for(lambda: len(ticket.setups) == 2, "the checkout to move")
        seen = ticket.turn("git status -s; cat .gitignore made work.txt p; ls deps; echo two >> work.txt", then="end")
        assert seen == ["deps/", "#setup", "#setup", "one", "mine", "cache"]
        walk = shop.ended(ticket.key)["id"]
        assert shell(origin, f"git show {branch}:work.txt") == "one\ntwo\n"
        assert shell(origin, f"git diff --name-only main {branch}").split() == ["p", "work.txt"]

        assert home.exists()
        cluster.start_workers(name)
        wait_for(lambda: not any(place.exists() for place in ticket.setups), "both workers to remove the checkout")
        assert (gc(1), walk in store.run_ids()) == (([], []), True)
        assert (len(gc(0)[0]), store.run_ids()) == (4, {})
