"""Slow steps that end one at a time, when the test says so, and the order in which they start."""

import shlex

from tests.support.waiting import wait_for


class Turns:
    def __init__(self, cluster):
        self._cluster, self._log = cluster, cluster.root / "starts"
        self._log.touch()

    def step(self, name, **keys):
        """It sleeps at least once, and so is never one of the quick steps that are queued ahead."""
        log = shlex.quote(str(self._log))
        command = f"echo {name} $$ >> {log}; until sleep 0.15; [ -e {log}.$$ ]; do :; done"
        return {"id": "item", "checkout": "none", "command": command, **keys}

    def flow(self, name, size, **keys):
        items = {"type": "array", "default": list(range(size))}
        return {"params": {"items": items}, "steps": [self.step(name, forEach="${{ params.items }}", **keys)]}

    def submit(self, flow):
        """Returns once the coordinator has shared out the busy slots' next turns."""
        run = self._cluster.submit(flow)
        wait_for(lambda: (it := self._cluster.remote.status(run).waiting_for) and it.kind == "slot", "its attempts")
        self.settle()
        return run

    def settle(self):
        lists = ("farm.any*", "farm.needs.*", "farm.worker.*")
        wait_for(lambda: not any(map(self._cluster.redis.keys, lists)), "what was queued ahead to be taken back")

    @property
    def starts(self):
        return [line.split() for line in self._log.read_text().splitlines()]

    def await_starts(self, count):
        wait_for(lambda: len(self.starts) >= count, f"{count} starts")

    def after_ending(self, *names):
        """Ends one step of each of these runs in turn, and returns who got each slot."""
        first = len(self.starts)
        for count, name in enumerate(names, first + 1):
            ends = (self._log.with_suffix(f".{pid}") for whose, pid in self.starts if whose == name)
            next(it for it in ends if not it.exists()).touch()
            self.await_starts(count)
        return [name for name, _ in self.starts[first:]]
