"""How much those who look slow the chain: ten pages and a large `status`, each asked again as soon as it has come."""

import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event
from statistics import median

import httpx

from benchmarks.on_farm import on_farm, write_flow
from benchmarks.rig import throw_away_farm
from benchmarks.tables import at_most, print_table
from benchmarks.workloads import CHAIN, FAN_OUT, System, interleaved, spread, warm
from farm import Client
from farm.client.local import control
from farm.core.settings import Settings

ROUNDS, TARGET = 9, 1.2
LARGE = FAN_OUT.times(10)


def read(url: str, token: str, paths: list[str], busy: Event, answers: "Synchronized[int]") -> None:
    """In a process of its own, so that it takes no time from the client that is timed."""

    def keep_asking(path: str) -> None:
        with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=120) as browser:
            browser.post("/login", data={"token": token})
            headers = {"Authorization": f"Bearer {token}"} if path.startswith("/api/") else {}
            while busy.wait():
                browser.get(path, headers=headers).raise_for_status()
                with answers.get_lock():
                    answers.value += 1

    with ThreadPoolExecutor(len(paths)) as readers:
        list(readers.map(keep_asking, paths))


def chain_beside(farm: System, busy: Event, answers: "Synchronized[int]", rates: list[float]) -> float:
    busy.set()
    farm(CHAIN)
    before, seconds = answers.value, farm(CHAIN)
    rates.append((answers.value - before) / seconds)
    busy.clear()
    time.sleep(2)  # for the last answers
    return seconds


def main() -> None:
    context, rates = multiprocessing.get_context("spawn"), list[float]()
    busy, answers = context.Event(), context.Value("i", 0)
    with throw_away_farm() as rig, Client() as client:
        farm, local = on_farm(client, rig.directory), control.ensure_running(Settings())
        large, small = (client.wait(client.submit(write_flow(it, rig.directory))).id for it in (LARGE, CHAIN))
        pages = ["/", "/runs", "/workers", f"/runs/{large}", f"/runs/{small}"] * 2
        readers = context.Process(
            target=read, args=(local.url, local.token, [*pages, f"/api/runs/{large}"], busy, answers), daemon=True
        )
        readers.start()
        trials = {"alone": partial(warm, farm, CHAIN), "beside": partial(chain_beside, farm, busy, answers, rates)}
        times = interleaved(trials, ROUNDS)
        readers.kill()
    if min(rates) == 0:
        raise SystemExit("the readers got no answers")
    print_table(
        f"Seconds for the {CHAIN}: median (least to most) of {ROUNDS} rounds",
        ["alone", "beside the readers", "ratio", "their answers a second"],
        [
            [
                *map(spread, times.values()),
                at_most(median(times["beside"]) / median(times["alone"]), TARGET),
                f"{median(rates):.0f}",
            ]
        ],
    )


if __name__ == "__main__":
    main()
