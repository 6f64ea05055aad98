"""How much a step that prints 1 GB grows the worker, Redis and the coordinator. It reads Linux's /proc."""

import re
from pathlib import Path

from benchmarks.processes import parts_of
from benchmarks.rig import throw_away_farm
from farm import Client

GIGABYTE = 10**9


def kilobytes(pids: list[int], field: str) -> int:
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return sum(int(number) for status in statuses for number in re.findall(rf"{field}:\s+(\d+)", status))


def run(client: Client, path: Path, command: str) -> int:
    """Returns the size of the stored log."""
    path.write_text(f"steps:\n  - id: print\n    checkout: none\n    command: {command}\n")
    report = client.wait(client.submit(path))
    if report.status != "succeeded":
        raise SystemExit(f"the step did not succeed: {report.error}")
    return report.steps[0].attempts[0].log_bytes


def main() -> None:
    with throw_away_farm() as rig, Client() as client:
        run(client, rig.directory / "small.yaml", "echo warm")
        found = {name: [it.pid for it in processes] for name, processes in parts_of(rig).items()}
        parts = {"worker, with its guardian": found["worker"] + found["guardians and steps"]}
        parts |= {name: found[name] for name in ("Redis", "coordinator")}
        before = {name: kilobytes(pids, "VmRSS") for name, pids in parts.items()}
        stored = run(client, rig.directory / "large.yaml", f"yes a line of a very long log | head -c {GIGABYTE}")
        peaks = {name: kilobytes(pids, "VmHWM") for name, pids in parts.items()}
    print(f"\nResident MB while a step prints 1 GB, of which {stored / 1e6:.0f} MB is stored\n")
    print("| Process | before | peak | growth |\n|---|---|---|---|")
    for name in parts:
        cells = (f"{kb * 1024 / 1e6:.0f}" for kb in (before[name], peaks[name], peaks[name] - before[name]))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
