"""What a farm that `farm up` started uses while it has nothing to do, after a burst of work."""

import time

from benchmarks.on_farm import on_farm
from benchmarks.processes import cpu_seconds, everything_in
from benchmarks.rig import throw_away_home
from benchmarks.tables import at_most, print_table
from benchmarks.workloads import FAN_OUT
from farm import Client
from farm.client.local import control
from farm.core.settings import Settings
from farm.tasks.attempt import GUARDIAN_IDLE_SECONDS

SECONDS = 60
_SHARING = ("Postgres", "coordinator", "API")
PERCENT_TARGET, WORKER_MB_TARGET = 2, 100


def main() -> None:
    with throw_away_home() as layout:
        control.bring_up(Settings(), workers=1)
        with Client() as client:
            on_farm(client, layout.home.parent)(FAN_OUT)
        time.sleep(GUARDIAN_IDLE_SECONDS + 5)
        parts = everything_in(layout)
        before = {name: cpu_seconds(processes) for name, processes in parts.items()}
        time.sleep(SECONDS)
        percent = {name: 100 * (cpu_seconds(processes) - before[name]) / SECONDS for name, processes in parts.items()}
        # Postgres's buffers, and what the coordinator had imported before it forked, would count once for each.
        megabytes = {
            name: sum(it.memory_full_info().pss if name in _SHARING else it.memory_info().rss for it in processes) / 1e6
            for name, processes in parts.items()
        }
    shown = {
        name: at_most(it, WORKER_MB_TARGET, 0) if name == "worker" else f"{it:.0f}" for name, it in megabytes.items()
    }
    print_table(
        f"An idle farm, over {SECONDS} s",
        ["", *parts, "all"],
        [
            ["% of a core", *(f"{it:.2f}" for it in percent.values()), at_most(sum(percent.values()), PERCENT_TARGET)],
            ["resident MB", *shown.values(), f"{sum(megabytes.values()):.0f}"],
        ],
    )


if __name__ == "__main__":
    main()
