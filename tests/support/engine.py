"""Drives the pure engine by hand."""

from farm.attempts import Outcome
from farm.engine import entries
from farm.engine.decision import Tick
from farm.engine.rules import decide
from farm.engine.state import RunState
from farm.flows.model import Flow
from farm.messages import Finished, HandedBack, Holder, Started
from farm.roster import Roster, Worker


def step(id, *depends_on, checkout="none", **keys):
    kind = {"type": "agent", "prompt": "p"} if "cli" in keys else {"type": "deterministic", "command": "true"}
    return {"id": id, "depends_on": depends_on, "checkout": checkout, **kind, **keys}


def worker(name, slots=4, **keys):
    return Worker(id=name, name=name, host="host", pid=1, slots=slots, checkouts="/checkouts", **keys)


def roster_of(*workers, settled=True):
    return Roster({it.id: it for it in workers}, settled)


class Driver:
    def __init__(self, steps, workers=None, attachment=None, now=0, **flow):
        start = entries.RunStarted(
            at=now, flow=Flow(name="flow", steps=steps, **flow), started_by="test", attachment=attachment
        )
        self.now, self.journal = now, [start]
        self.run = RunState.begin("run", start)
        self.roster = roster_of(*([worker("w1")] if workers is None else workers))
        self.commands = self.tell(Tick())

    def tell(self, event):
        decision = decide(self.run, event, self.now, self.roster)
        self.journal += decision.entries
        return decision.commands

    def see(self, *workers, settled=True):
        self.roster = roster_of(*workers, settled=settled)
        return self.tell(Tick())

    def pass_time(self, ms):
        self.now += ms
        return self.tell(Tick())

    @property
    def out(self):
        """The steps that have a current attempt."""
        return sorted(self.run.steps[attempt.step].id for attempt in self.run.open.values())

    def token(self, id):
        return self.run.by_id[id].current.token

    def _about(self, id, by):
        return {"run": "run", "token": self.token(id), "worker": Holder(id=by, name=by)}

    def start(self, id, by="w1"):
        return self.tell(Started(**self._about(id, by)))

    def finish(self, id, reason="success", by="w1", **outcome):
        return self.tell(Finished(**self._about(id, by), outcome=Outcome(reason=reason, **outcome)))

    def hand_back(self, id, cause, by="w1", **more):
        return self.tell(HandedBack(**self._about(id, by), cause=cause, **more))
