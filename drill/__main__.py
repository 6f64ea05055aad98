"""`python -m drill`: runs a farm of its own under seeded faults, and audits it. Exits 1 on a finding."""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from drill import summary
from drill.course import Course
from drill.disks import NoDisk
from drill.faults import DISK_KINDS, KINDS
from drill.ground import Ground
from farm.client.sandbox.finder import find_bubblewrap
from farm.client.sandbox.obstacles import NoSandbox
from farm.core.errors import FarmError


def main(
    seed: Annotated[int | None, typer.Option(help="Chooses the flows and the faults. By default a new one.")] = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs, besides visits and delayed outcomes.")] = 500,
    faults: Annotated[int, typer.Option(min=1, help="How many faults.")] = 100,
    at_once: Annotated[int, typer.Option(min=1, help="How many faults may be under way at once.")] = 4,
    only: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help=f"One of {', '.join(KINDS)}. May be repeated.")
    ] = None,
) -> None:
    """Run a farm of its own under seeded faults, and audit its journal against what the steps wrote down."""
    if unknown := [kind for kind in only or () if kind not in KINDS]:
        raise typer.BadParameter(f"{unknown[0]} is none of {', '.join(KINDS)}", param_hint="--only")
    seed = secrets.randbelow(10**6) if seed is None else seed
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory, began = Path(tempfile.mkdtemp(prefix="farm-drill-")).resolve(), time.monotonic()
    print(f"Seed {seed}: {runs} runs under {faults} faults, in {directory}", flush=True)
    try:
        with closing(Ground(directory)) as ground:
            kinds, agents = possible_kinds(only or list(KINDS), ground, runs), _has_sandboxes(ground)
            ground.start()
            result = Course(ground, seed).run(runs, faults, kinds, at_once, agents=agents)
            ground.keeps_files = bool(result.findings)
    except FarmError as error:
        print(f"The drill could not go on: {error}\nIts logs are in {directory}", file=sys.stderr)
        raise typer.Exit(2) from None
    print(*summary.lines(result), sep="\n")
    if result.findings:
        (directory / "findings.txt").write_text("".join(f"{summary.described(it)}\n" for it in result.findings))
        print(f"FAILED with seed {seed}. The logs, the journals and the steps' notes are in {directory}")
        raise typer.Exit(1)
    shutil.rmtree(directory)
    print(f"Passed with seed {seed}, in {time.monotonic() - began:.0f} s.")


def possible_kinds(kinds: list[str], ground: Ground, runs: int) -> list[str]:
    """Mounts the disks, if these kinds need them."""
    others = [kind for kind in kinds if kind not in DISK_KINDS]
    try:
        if others != kinds:
            ground.mount_disks(runs)
    except NoDisk as error:
        if not others:
            raise
        print(f"It leaves out {' and '.join(it for it in DISK_KINDS if it in kinds)}, since {error}", flush=True)
        return others
    return kinds


def _has_sandboxes(ground: Ground) -> bool:
    try:
        find_bubblewrap(ground.cache)
    except NoSandbox as error:
        print(f"It leaves out agents and tickets, since no sandbox can be made: {error}", flush=True)
        return False
    return True


if __name__ == "__main__":
    typer.run(main)
