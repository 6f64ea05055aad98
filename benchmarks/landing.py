"""Twenty independent tickets land through a `merge` node whose gate sleeps for 10 s: together, and one by one."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.rig import throw_away_farm
from benchmarks.tables import at_most, print_table
from farm.client.api import Api
from farm.core.settings import Settings
from farm.tickets.format.load import load_workflow

TICKETS, GATE_SECONDS, TARGET = 20, 10, 0.2

_WORK = {"steps": [{"id": "change", "command": 'echo done > "$KEY"', "env": {"KEY": "${{ ticket.key }}"}}]}
_NODES = {
    "start": {"onSuccess": [{"target": "work"}]},
    "work": {"type": "hitl", "flow": "work.json", "onSuccess": [{"target": "land"}], "onFailure": [{"target": "work"}]},
    "land": {
        "type": "merge",
        "verification": {"type": "subprocess_gate", "command": f"sleep {GATE_SECONDS}"},
        "onSuccess": [{"target": "end"}],
    },
    "end": {},
}


def git(directory: Path, *arguments: str) -> str:
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.com")
    return subprocess.run(
        ["git", "-C", directory, *identity, *arguments], check=True, capture_output=True
    ).stdout.decode()


def until(condition: Callable[[], bool]) -> None:
    while not condition():
        time.sleep(0.1)


def seconds_to_land(api: Api, directory: Path, name: str, at_once: int) -> float:
    """From the first approval of finished work, until the last ticket has ended."""
    git(directory, "clone", "--quiet", "--bare", "first", name)
    ask = api.connection.request
    ask("PUT", f"/repositories/{name}", json={"url": str(directory / name), "tracker": "local"})
    (path := directory / f"{name}.json").write_text(json.dumps({"name": name, "repos": [name], "nodes": _NODES}))
    ask("POST", "/workflows", json=load_workflow(path)[0].model_dump(mode="json"))
    keys = [ask("POST", "/tickets", json={"repo": name, "title": "Add"}).json()["key"] for _ in range(TICKETS)]
    until(lambda: len(api.tickets(TICKETS, name, None, "waiting")) == TICKETS)
    began = time.perf_counter()
    for number, key in enumerate(keys, 1):
        ask("POST", f"/tickets/{key}/approve", json={"id": key})
        if number % at_once == 0:
            until(lambda: not api.tickets(TICKETS, name, None, "running"))
    seconds = time.perf_counter() - began
    if len(git(directory / name, "ls-tree", "main").splitlines()) != TICKETS:
        raise SystemExit("not all have landed")
    return seconds


def main() -> None:
    with throw_away_farm(slots=TICKETS) as rig:
        (rig.directory / "work.json").write_text(json.dumps(_WORK))
        git(rig.directory, "init", "--quiet", "--initial-branch=main", "first")
        git(rig.directory / "first", "commit", "--quiet", "--allow-empty", "--message=Begin")
        api = Api(Settings())
        together, apart = (seconds_to_land(api, rig.directory, *it) for it in (("together", TICKETS), ("apart", 1)))
    print_table(
        f"Seconds for {TICKETS} tickets to land, with a gate of {GATE_SECONDS} s",
        ["side by side", "one by one", "ratio"],
        [[f"{together:.1f}", f"{apart:.1f}", at_most(together / apart, TARGET)]],
    )


if __name__ == "__main__":
    main()
