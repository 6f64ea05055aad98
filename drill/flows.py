"""The drill's flows, of seeded shapes, and its workflow."""

import json
import shlex
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from farm.client.preflight import prepare
from farm.core.model.flow import Flow

Step = dict[str, Any]

CHECKING_STEP = "check"

_SCRIPT = Path(__file__).with_name("step.sh")
_AGENT = Path(__file__).with_name("agent.sh")
_SECONDS = (*[0] * 20, *[0.1] * 10, *[0.4] * 6, 1, 1, 1, 4)  # the last outlasts a lease
_DISTINCT_FLOWS = 400  # loading one costs about as much as running it


class Flows:
    def __init__(self, draft: Path, ledger: Path, witness_port: int, random: Random) -> None:
        self._draft, self._ledger, self._port, self._random = draft, ledger, witness_port, random

    def varied(self, count: int, *, agents: bool) -> list[Flow]:
        """Steps with files cost many times what others do, and those in a sandbox many times that."""
        shapes = {"checkout": self._checkout, "chain": self._chain, "fan-out": self._fan_out, "retry": self._retry}
        shapes["agents"] = self._agents
        mix = ["checkout", *["chain", "fan-out", "retry"] * 2] * 7
        names = islice(cycle([*mix[:1], *["agents"] * agents, *mix[1:]]), min(count, _DISTINCT_FLOWS))
        return list(islice(cycle([self._load(name, shapes[name]()) for name in names]), count))

    def workflow(self) -> dict[str, Any]:
        def node(then: str) -> Step:
            routes = {"onSuccess": [{"target": then}], "onFailure": [{"target": "implement"}]}
            return self._agent(1) | routes | {"description": "Add to the trail."}

        nodes = {"start": {"onSuccess": [{"target": "implement"}]}, "implement": node("review"), "review": node("end")}
        return {"name": "drill", "taskConfig": {"filters": {"labels": ["farm"]}}, "nodes": nodes | {"end": {}}}

    def waiting(self) -> Flow:
        """One step, which ends when the drill releases it."""
        return self._load("late-outcome", [self._step("wait", [], "wait") | {"checkout": "none"}])

    def _chain(self) -> list[Step]:
        ids = self._ids(2, 5)
        return [self._free(id, ids[:n][-1:], self._random.choice(("", "litter"))) for n, id in enumerate(ids)]

    def _fan_out(self) -> list[Step]:
        ids = self._ids(2, 6)
        return [self._free("split", []), *(self._free(id, ["split"]) for id in ids), self._free("join", ids)]

    def _retry(self) -> list[Step]:
        flaky = self._free("flaky", [], "fail-before", str(self._random.randint(2, 3))) | {"maxIterations": 3}
        return [flaky, self._free("beside", []), self._free("after", ["flaky", "beside"])]

    def _checkout(self) -> list[Step]:
        ids = self._ids(2, 4)
        writers = [self._step(id, ids[:n][-1:], "append") for n, id in enumerate(ids)]
        return [*writers, self._check(ids)]

    def _agents(self) -> list[Step]:
        ids, task = self._ids(1, 2), {"instruction": "Add to the trail."}
        agents = [self._agent(self._seconds()) | task | {"id": id, "dependsOn": ids[:n]} for n, id in enumerate(ids)]
        return [*agents, self._check(ids) | {"sandbox": False}]

    def _check(self, ids: Sequence[str]) -> Step:
        return self._step(CHECKING_STEP, ids[-1:], "check", ",".join(ids)) | {"checkout": "read"}

    def _agent(self, seconds: float) -> Step:
        arguments = [str(self._ledger), str(self._port)]
        return {
            "type": "agent",
            "cli": str(_AGENT),
            "args": [*arguments, str(seconds)],
            "sandbox": {"network": [f"localhost:{self._port}"], "read": [str(_AGENT)]},
            "verification": {"type": "subprocess_gate", "command": shlex.join([str(_AGENT), "gate", *arguments])},
        }

    def _seconds(self) -> float:
        return self._random.choice(_SECONDS)

    def _ids(self, least: int, most: int) -> list[str]:
        return [f"s{n}" for n in range(self._random.randint(least, most))]

    def _free(self, id: str, after: Sequence[str], *action: str) -> Step:
        return self._step(id, after, *action) | {"checkout": "none"}

    def _step(self, id: str, after: Sequence[str], *action: str) -> Step:
        words = ["sh", str(_SCRIPT), str(self._ledger), str(self._seconds()), *action]
        return {"id": id, "dependsOn": after, "command": shlex.join(words)}

    def _load(self, name: str, steps: list[Step]) -> Flow:
        self._draft.write_text(json.dumps({"name": name, "steps": steps}, ensure_ascii=False), encoding="utf-8")
        return prepare(self._draft, probe=False).flow
