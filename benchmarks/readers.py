"""How much ten pages and the `status` of a large run slow the chain, when each is asked for over and over."""

import multiprocessing
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_double, c_int
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from statistics import median

import httpx

from benchmarks.on_farm import on_farm, write_flow
from benchmarks.rig import throw_away_farm
from benchmarks.tables import at_most, print_table
from benchmarks.workloads import CHAIN, FAN_OUT, interleaved, spread
from farm import Client
from farm.client.local import control
from farm.core.settings import Settings

ROUNDS, TARGET = 7, 1.2
TIMED, LARGE = CHAIN.times(4), FAN_OUT.times(10)
NOBODY = -1
PAUSES = {"never": NOBODY, "a second after each answer, as a live page does": 1, "at once": 0}


def read(url: str, token: str, paths: list[str], pause: Synchronized, answers: Synchronized) -> None:
    """In a process of its own, so that it takes no time from the client that is timed."""

    def keep_asking(path: str) -> None:
        with httpx.Client(base_url=url, trust_env=False, verify=False, timeout=120) as browser:
            browser.post("/login", data={"token": token})
            headers = {"Authorization": f"Bearer {token}"} if path.startswith("/api/") else {}
            while True:
                if (seconds := pause.value) != NOBODY:
                    browser.get(path, headers=headers).raise_for_status()
                    with answers.get_lock():
                        answers.value += 1
                time.sleep(abs(seconds))

    with ThreadPoolExecutor(len(paths)) as readers:
        list(readers.map(keep_asking, paths))


def main() -> None:
    context, rates = multiprocessing.get_context("spawn"), defaultdict(list)
    pause, answers = context.Value(c_double, NOBODY), context.Value(c_int, 0)

    def chain_while_asked(when: str) -> float:
        pause.value = PAUSES[when]
        time.sleep(2)  # until all have heard
        before, seconds = answers.value, farm(TIMED)
        rates[when].append((answers.value - before) / seconds)
        return seconds

    with throw_away_farm() as rig, Client() as client:
        farm, local = on_farm(client, rig.directory), control.ensure_running(Settings())
        large, small = (client.wait(client.submit(write_flow(it, rig.directory))).id for it in (LARGE, CHAIN))
        paths = [*["/", "/runs", "/workers", f"/runs/{large}", f"/runs/{small}"] * 2, f"/api/runs/{large}"]
        readers = context.Process(target=read, args=(local.url, local.token, paths, pause, answers), daemon=True)
        readers.start()
        times = interleaved({when: partial(chain_while_asked, when) for when in PAUSES}, ROUNDS)
        readers.kill()
    if not all(rates["at once"]):
        raise SystemExit("the readers got no answers")
    ratios = {when: at_most(median(times[when]) / median(times["never"]), TARGET) for when in PAUSES} | {"never": ""}
    print_table(
        f"Seconds for a {TIMED}: median (least to most) of {ROUNDS} rounds",
        ["They ask again", "answers a second", "seconds", "ratio"],
        ([when, f"{median(rates[when]):.0f}", spread(times[when]), ratios[when]] for when in PAUSES),
    )


if __name__ == "__main__":
    main()
