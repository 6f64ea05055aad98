"""A step's memory, processes and disk. Every hog here stops by itself at a small size."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from farm.core.disk import Room
from farm.core.model.flow import Flow, Sandbox, Service, SubprocessGate
from farm.core.model.roster import Needs
from farm.worker.processes.bounds import WorkersBounds, default_disk_bound
from farm.worker.processes.cgroups import NoCgroups, locate
from tests.support import attempts
from tests.support.attempts import HANDSHAKE, agent, command, linux_only
from tests.support.cgroups import claimed_cgroups
from tests.support.disks import small_disk
from tests.support.flow_files import errors_of, load
from tests.support.waiting import wait_for

LIMIT = 64 * 2**20
PAST = "went past its `memoryLimit` of 64M, so it was killed"
PYTHON = f"{shlex.quote(os.path.realpath(sys.executable))} -ISc"
HOG = f"{PYTHON} 'import time; held = b\"x\" * 200 * 2**20; time.sleep(20)'"
# Six processes with the same 30 MiB.
SHARERS = f"""{PYTHON} 'import os, time
held = b"x" * 30 * 2**20
all(os.fork() for _ in range(5))
time.sleep(0.6)'"""

pytestmark = linux_only
slot = attempts.slot


@pytest.fixture(params=["cgroups", "measured"])
def bounded(request, slot):
    slot.guardian.bounds = WorkersBounds(claimed_cgroups() if request.param == "cgroups" else None)
    return slot


def test_a_step_its_gate_its_service_and_its_agent_each_fail_past_the_limit_and_say_so(bounded):
    slot = bounded
    outcome = slot.run(command(f"echo before; {HOG} || true; sleep 20", memory_limit=LIMIT, on_non_zero="record"))
    assert (outcome.reason, outcome.error, outcome.retryable) == ("verification_failed", PAST, True)
    assert "before" in outcome.excerpt
    assert PAST in slot.log

    outcome = slot.run(command("true", memory_limit=LIMIT, gates=(SubprocessGate(command=HOG),)))
    assert outcome.error.startswith("gate subprocess_gate failed")
    assert outcome.error.endswith(PAST)

    assert slot.run(command("sleep 20", memory_limit=LIMIT, services={"db": Service(command=HOG)})).error == PAST
    assert slot.run(agent(slot.program(f"{HANDSHAKE}\n{HOG}"), memory_limit=LIMIT)).error == PAST
    assert slot.run(command(SHARERS, memory_limit=LIMIT)).reason == "success"


@pytest.mark.sandbox
def test_the_limit_holds_in_a_sandbox(bounded):
    hog = "head -c 200M /dev/zero | (tail -c 200M | sleep 20)"
    assert bounded.run(command(hog, memory_limit=LIMIT, sandbox=Sandbox(always=True))).error == PAST
    assert bounded.run(command("true", memory_limit=LIMIT, sandbox=Sandbox(always=True))).reason == "success"


def test_a_step_that_raises_its_own_cgroups_limit_is_still_held_to_it_and_no_cgroup_is_left(slot):
    slot.guardian.bounds = WorkersBounds(cgroups := claimed_cgroups())
    script = f"cp /proc/self/cgroup within; echo $$ > pids; until [ -e go ]; do sleep 0.05; done; {HOG}"
    with slot.running(command(script, memory_limit=LIMIT)) as (_, outcome):
        slot.pids()
        own = locate((slot.directory / "within").read_text(), Path("/proc/self/mountinfo").read_text())
        assert own.folders["memory"].parent == cgroups.top.folders["memory"]
        for name in ("memory.memsw.limit_in_bytes", "memory.limit_in_bytes", "memory.max"):
            if (file := own.folders["memory"] / name).exists():
                file.write_text(str(2**30))
        (slot.directory / "go").touch()
        assert outcome.result().error == PAST
    slots = locate(
        slot.run(command("cat /proc/self/cgroup")).output["stdout_tail"], Path("/proc/self/mountinfo").read_text()
    )
    assert slots.folders["pids"].parent == cgroups.top.folders["pids"]
    slot.guardian.close()
    assert not any(it.exists() for it in (*own.folders.values(), slots.folders["pids"]))


def test_a_step_gets_no_more_processes_than_its_bound_and_its_slot_goes_on(slot):
    slot.guardian.bounds = WorkersBounds(claimed_cgroups(processes=20))
    forks = f"""exec {PYTHON} 'import os, time
for number in range(60):
    if not os.fork():
        time.sleep(20)
        os._exit(0)
    print(number, flush=True)'"""
    for limit in (None, 4 * LIMIT):
        outcome = slot.run(command(forks, memory_limit=limit))
        assert "on its worker, it was refused more than 20 processes and threads" in outcome.error
        assert 10 < len(outcome.output["stdout_tail"].split()) < 20
    assert slot.run(command("true | true; exit 3")).error.startswith("exited with code 3")
    assert "refused" not in slot.log


def test_without_cgroups_a_step_with_too_many_processes_is_killed(slot):
    slot.guardian.bounds = WorkersBounds(processes=20)
    outcome = slot.run(command("for _ in $(seq 30); do sleep 20 & done; wait"))
    assert outcome.error.startswith("had more than 20 processes and threads, so it was killed")


def test_a_step_with_no_limit_that_the_kernel_kills_for_memory_says_so(slot):
    """The whole worker is short of memory, as in a small container."""
    small = claimed_cgroups().make(memory=4 * LIMIT)
    enter = "".join(f"echo 0 > {door}; " for door in {small.door(it) for it in small.folders})
    worker = slot.worker_command(command(HOG.replace("200", "400")))
    try:
        printed = os.popen(f"{enter} exec {shlex.join(worker)}").read()
    finally:
        wait_for(lambda: small.remove() or not small.folders["memory"].exists(), "the guardian to leave")
    assert "on its worker, the kernel killed a process for lack of memory while it ran" in printed


def test_a_step_is_killed_before_it_fills_the_disk_but_not_for_what_others_write(slot, tmp_path):
    with small_disk(slot.directory, 40):
        outcome = slot.run(command("head -c 25M /dev/zero > large; sleep 20"))
        assert outcome.error.startswith("wrote more than 0.02097 GB of files, so it was killed")
    with small_disk(tmp_path / "disk", 40) as disk:
        (directory := disk / "own").mkdir()
        slot.directory = directory
        assert slot.run(command("head -c 25M /dev/zero > ../other; sleep 1.3")).reason == "success"


def test_a_step_is_killed_before_it_fills_a_disk_that_was_mostly_full(slot, tmp_path):
    with small_disk(tmp_path / "disk", 40) as disk:
        (disk / "other").write_bytes(bytes(28 * 2**20))
        (directory := disk / "own").mkdir()
        slot.directory = directory
        outcome = slot.run(command("head -c 10M /dev/zero > large; sleep 20"))
        assert outcome.error.startswith("wrote more than 0.006291 GB of files, so it was killed")


@pytest.mark.parametrize(("before", "now", "most"), [(900, 500, 500), (300, 150, 500), (300, 50, 150), (150, 50, 500)])
def test_how_much_a_step_may_write_of_a_disk(before, now, most):
    assert default_disk_bound(Room(before, 1000), Room(now, 1000)) == most


@pytest.mark.slow
def test_on_a_farm_the_step_fails_and_its_neighbour_is_unharmed(cluster):
    cluster.start_coordinator()
    cluster.start_workers("one")
    neighbour = cluster.submit([cluster.held("neighbour")])
    cluster.started("neighbour")
    run = cluster.submit({"defaults": {"memoryLimit": "64M"}, "steps": [cluster.marking("hog", HOG)]})
    assert cluster.wait(run).status == "failed"
    assert PAST in " ".join(cluster.command("status", run).stdout.split())
    needy = {"id": "needy", "command": "true"}
    assert f"setup {PAST}" in cluster.finish({"setup": {"command": HOG, "memoryLimit": "64M"}, "steps": [needy]}).error
    cluster.release("neighbour")
    assert cluster.wait(neighbour).status == "succeeded"
    assert len(cluster.marks("neighbour")) == 1
    (worker,) = cluster.remote.workers()
    assert ("has no cgroups" in cluster.command("workers").stdout) == bool(worker.no_cgroups)


@pytest.mark.parametrize(("written", "size"), [("4G", 2**32), ("512Mi", 2**29), ("1.5 GB", 3 * 2**29), ("64m", LIMIT)])
def test_how_a_limit_is_written(tmp_path, written, size):
    assert load(tmp_path, f"steps: [{{id: a, command: 'true', memoryLimit: {written}}}]").steps[0].memory_limit == size


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        *[("512", "write 512M or 512G"), ("8", "write 8G"), ("536870912", "write 512M"), ("1.2.3", "such as 512M")],
        *[("lots", "such as 512M"), ("1M", "at least 16M"), ("999999999T", "too large")],
        *[(it, "for no limit, leave it out") for it in ("0", "0G", "-1", "none")],
    ],
)
def test_a_limit_that_is_refused(tmp_path, written, cause):
    assert cause in str(errors_of(tmp_path, f"steps: [{{id: a, command: 'true', memoryLimit: {written}}}]"))


@pytest.mark.parametrize(
    ("top", "size"),
    [
        ("setup: make", None),
        ("defaults: {memoryLimit: 64M}", None),
        ("setup: make\ndefaults: {memoryLimit: 64M}", LIMIT),
        ("setup: {command: make, memoryLimit: 4G}\ndefaults: {memoryLimit: 64M}", 2**32),
    ],
)
def test_which_limit_setup_has(tmp_path, top, size):
    assert load(tmp_path, f"{top}\nsteps: [{{id: a, command: 'true', memoryLimit: 1G}}]").setup_memory_limit == size


def test_a_worker_that_would_ignore_the_limit_does_not_get_the_step():
    steps = [command("true", shell="sh", memory_limit=limit) for limit in (None, LIMIT)]
    flow = Flow(name="flow", steps=steps[:1])
    assert [Needs.of(it, "never", flow, flow).protocol for it in steps] == [1, 2]
    flow = Flow(name="flow", steps=steps[:1], setup="make", setup_memory_limit=LIMIT)
    assert Needs.of(steps[0], "never", flow, flow).protocol == 2


def test_where_a_workers_cgroup_is():
    unified = "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
    found = locate("0::/system.slice/farm.service\n", "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + unified)
    assert (found.version, found.door("pids")) == (2, "/sys/fs/cgroup/system.slice/farm.service/cgroup.procs")
    docker = "".join(f"1 2 0:3 /docker/a /sys/fs/cgroup/{it} ro - cgroup cgroup rw,{it}\n" for it in ("memory", "pids"))
    found = locate("8:pids:/docker/a\n4:memory:/docker/a\n0::/\n", docker + unified)
    assert (found.version, found.door("memory")) == (1, "/sys/fs/cgroup/memory/tasks")
    with pytest.raises(NoCgroups):
        locate("0::/../outside\n", unified)
