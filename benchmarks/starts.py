"""How long short commands take on a warm local farm, each beside its yardstick."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.peers.on_celery import WORKER, broker
from benchmarks.rig import running, throw_away_farm
from benchmarks.tables import at_most, print_table
from benchmarks.workloads import interleaved, timed

ROUNDS, TARGET = 15, 2
IMPORTS, CELERY = '`python -c "import typer, httpx, rich"`', "a bare Celery worker, until its first result"
FARM = Path(sys.executable).with_name("farm")


def seconds_for(*command: str | Path, cwd: Path) -> float:
    # The commands find the local farm as a user's do, with no address given.
    env = {name: it for name, it in os.environ.items() if name not in ("FARM_URL", "FARM_TOKEN", "FARM_REDIS_URL")}
    return timed(lambda: subprocess.run(command, cwd=cwd, env=env, capture_output=True, check=True))


def start_celery(log: Path) -> float:
    from benchmarks.peers.celery_app import step

    result = step.delay()
    with running(*WORKER, log=log):
        return timed(result.get)


def main() -> None:
    with throw_away_farm() as rig, broker(rig.directory):
        (here := rig.directory / "project").mkdir()
        (here / "one.yaml").write_text("steps: [{id: only, command: 'true'}]\n")
        command = partial(partial, seconds_for, cwd=here)
        trials = {
            "`farm run` of one step": command(FARM, "run", "one.yaml"),
            "`farm status`": command(FARM, "status", "last"),
            "`farm --help`": command(FARM, "--help"),
            IMPORTS: command(sys.executable, "-c", "import typer, httpx, rich"),
            CELERY: partial(start_celery, rig.directory / "celery.log"),
        }
        for warm_up in trials.values():
            warm_up()
        seconds = {name: median(times) for name, times in interleaved(trials, ROUNDS).items()}
    yardsticks = {"`farm --help`": IMPORTS, "`farm status`": IMPORTS, "`farm run` of one step": CELERY}
    print_table(
        f"Seconds: the median of {ROUNDS} rounds",
        ["Command", "seconds", "Yardstick", "seconds", "ratio"],
        (
            [
                name,
                f"{seconds[name]:.3f}",
                other,
                f"{seconds[other]:.3f}",
                at_most(seconds[name] / seconds[other], TARGET),
            ]
            for name, other in yardsticks.items()
        ),
    )


if __name__ == "__main__":
    main()
