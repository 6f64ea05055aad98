"""The three workloads on farm, bare Celery, DBOS and Temporal, interleaved in one run."""

import argparse
import os
from functools import partial
from statistics import median

from benchmarks.on_farm import on_farm
from benchmarks.peers.apart import apart
from benchmarks.peers.on_celery import on_celery
from benchmarks.processes import busy_and_stolen
from benchmarks.rig import throw_away_farm
from benchmarks.tables import at_least, at_most, print_table
from benchmarks.workloads import CHAIN, FAN_OUT, MANY_RUNS, WORKLOADS, interleaved, spread, warm
from farm import Client

PEERS_OVER_FARM = {CHAIN: 2, FAN_OUT: 2.5, MANY_RUNS: 5}
FARM_OVER_CELERY = {CHAIN: 1.5, FAN_OUT: 1.2, MANY_RUNS: 1.5}
IN_TURN = "farm, submitted one by one"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with throw_away_farm() as rig, Client() as client, on_celery(rig.directory) as celery:
        systems = {
            "farm": partial(warm, on_farm(client, rig.directory)),
            "bare Celery": partial(warm, celery),
            "DBOS": apart("benchmarks.peers.on_dbos"),
            "Temporal": apart("benchmarks.peers.on_temporal"),
        }
        trials = {(name, it): partial(systems[name], it) for name in systems for it in WORKLOADS}
        trials[IN_TURN, MANY_RUNS] = partial(warm, on_farm(client, rig.directory, submitters=1), MANY_RUNS)
        before = busy_and_stolen()
        times = interleaved(trials, rounds)
        busy, stolen = (now - then for now, then in zip(busy_and_stolen(), before, strict=True))
    middle = {trial: median(seconds) for trial, seconds in times.items()}
    peer = {it: min(middle["DBOS", it], middle["Temporal", it]) for it in WORKLOADS}
    in_turn = middle[IN_TURN, MANY_RUNS] / middle["bare Celery", MANY_RUNS]
    print_table(
        f"Seconds from submit to result: median (least to most) of {rounds} rounds, on {os.cpu_count()} cores, "
        f"with {stolen / (busy + stolen):.1%} of their working time stolen",
        ["", *map(str, WORKLOADS)],
        [
            *([name, *(spread(times[name, it]) for it in WORKLOADS)] for name in systems),
            [IN_TURN, "", "", spread(times[IN_TURN, MANY_RUNS])],
            [
                "the faster of DBOS and Temporal ÷ farm",
                *(at_least(peer[it] / middle["farm", it], PEERS_OVER_FARM[it]) for it in WORKLOADS),
            ],
            [
                "farm ÷ bare Celery",
                *(at_most(middle["farm", it] / middle["bare Celery", it], FARM_OVER_CELERY[it]) for it in WORKLOADS),
            ],
            ["the same, submitted one by one", "", "", at_most(in_turn, FARM_OVER_CELERY[MANY_RUNS])],
        ],
    )


if __name__ == "__main__":
    main()
