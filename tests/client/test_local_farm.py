import json
import os
import shutil
import signal
import time
from types import SimpleNamespace

import pytest

from farm.client.address import find_running_coordinators
from farm.client.local import control, sockets
from farm.client.local.control import ensure_running, keep_alive
from farm.client.local.programs import stop_farm
from tests.support.browser import visitor
from tests.support.local_farm import LocalShell, get, is_alive
from tests.support.waiting import wait_for

CORE = {"supervisor", "postgres", "redis", "coordinator"}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith("FARM_") and name != "FARM_CACHE":
            monkeypatch.delenv(name)
    project = tmp_path / "project"
    (project / "farm").mkdir(parents=True)
    (project / "farm" / "__init__.py").write_text("raise SystemExit('the package was shadowed')")
    shell = LocalShell(tmp_path / ("la ferme d'été " * 8) / "home", project)
    yield shell
    stop_farm(shell.layout)


def submit(shell, command):
    flow = {"name": "one", "steps": [{"id": "only", "command": command}]}
    (shell.directory / "flow.yaml").write_text(json.dumps(flow))
    return shell.json("submit", "flow.yaml")["id"]


def doctor_on_coordinator(shell):
    return [(it["status"], it["detail"]) for it in shell.json("doctor") if it["check"] == "coordinator"]


def serving(shell):
    return {worker["name"] for worker in shell.json("workers") if worker["state"] == "serving"}


def test_commands_that_start_together_share_one_detached_farm_that_gains_a_worker_on_submit(shell):
    rivals = [shell.start("runs", "--json", stdin=-1) for _ in range(3)]
    assert [json.loads(rival.communicate()[0]) for rival in rivals] == [[], [], []]
    processes = shell.processes()
    assert set(processes) == CORE
    assert shell.layout.log("supervisor").read_text().count("starting Postgres") == 1
    assert processes["supervisor"].cwd() == "/"
    assert os.getsid(processes["supervisor"].pid) != os.getsid(0)

    run = submit(shell, "echo hello")
    assert shell.json("wait", run)["steps"][0]["attempts"][0]["worker"] == "local-1"
    assert set(shell.processes()) == CORE | {"local-1"}

    assert "has stopped" in shell.run("down").stdout
    assert shell.survivors() == []
    assert not sockets.short_name(shell.layout.root).is_symlink()
    assert "not running" in shell.run("down").stdout
    assert shell.json("status", run)["status"] == "succeeded"


@pytest.mark.slow
def test_up_adds_workers_and_flower_to_what_runs_and_keeps_secrets_from_workers(shell):
    token = {"FARM_TOKEN": "chosen-token"}
    shell.run("runs", env=token)
    before = shell.processes()
    farm = shell.json("up", "--workers", 2, env=token)
    assert set(farm) == {"url", "token", "redis_url", "flower_url"}
    assert farm["token"] == "chosen-token"
    assert get(farm["flower_url"]).status_code == get(farm["url"] + "/api/workers").status_code == 401
    assert get(farm["flower_url"], auth=("farm", farm["token"])).status_code == 200
    assert serving(shell) == {"local-1", "local-2"}
    processes = shell.processes()
    assert before.items() <= processes.items()
    assert not {"FARM_TOKEN", "FARM_DATABASE_URL"} & set(processes["local-1"].environ())

    again = shell.run("up", env={"FARM_LEASE_SECONDS": "5"})
    assert "2 workers" in again.stdout
    assert farm["flower_url"] in again.stdout
    assert "FARM_LEASE_SECONDS" in again.stderr
    assert farm["token"] not in again.stdout + again.stderr
    with visitor(SimpleNamespace(url=farm["url"]), follow_redirects=True) as browser:
        browser.get(next(word for word in again.stdout.split() if "/login?" in word))
        assert f'href="{farm["flower_url"]}"' in browser.get("/workers").text
    assert shell.processes() == processes
    assert "another token" in shell.run("runs", env={"FARM_TOKEN": "wrong"}, status=2).stderr

    shell.run("up", "--workers", 0)
    wait_for(lambda: set(shell.processes()) == CORE | {"flower"}, "the workers to leave")
    run = submit(shell, "true")
    assert "It waits for now: no worker is serving" in shell.run("submit", "flow.yaml").stderr
    assert ensure_running(shell.settings).workers == 0
    assert "`farm worker` starts one" in shell.run("status", run).stdout
    shell.layout.kept_workers.unlink()  # as if it started its own, and that had yet to report
    status = shell.run("status", run).stdout
    assert (status.count("the local farm is starting a worker"), "`farm worker`" in status) == (2, False)

    shell.run("down", env={"FARM_URL": farm["url"], "FARM_REDIS_URL": farm["redis_url"]})
    assert shell.survivors() == []
    assert not any(farm["token"] in log.read_text() for log in shell.layout.logs.iterdir())


@pytest.mark.parametrize(
    ("command", "name"),
    [("up", "FARM_URL"), ("down", "FARM_URL"), ("up", "FARM_DATABASE_URL"), ("up", "FARM_REDIS_URL")],
)
def test_up_and_down_refuse_while_the_settings_name_another_farm(shell, command, name):
    refusal = shell.run(command, env={name: "unix:///another/farm"}, status=2)
    assert f"unset {name}" in refusal.stderr
    assert not shell.layout.root.exists()


@pytest.mark.slow
def test_every_part_is_started_again_when_it_is_killed_and_the_addresses_stay(shell):
    farm = shell.json("up")
    killed = shell.processes()
    del killed["supervisor"]
    for process in killed.values():
        process.kill()
    wait_for(lambda: not any(map(is_alive, killed.values())) and set(killed) <= set(shell.processes()), "restarts")
    assert shell.json("wait", submit(shell, "true"))["status"] == "succeeded"
    assert shell.json("up") == farm


@pytest.mark.slow
def test_the_next_command_and_down_both_clear_up_after_a_killed_supervisor(shell):
    url = ensure_running(shell.settings).url
    first = shell.processes()
    first["supervisor"].kill()
    assert control.is_running(shell.settings)
    gone, leads = doctor_on_coordinator(shell)
    assert (gone[0], "supervisor is gone" in gone[1], leads[0]) == ("warning", True, "ok")
    first["coordinator"].kill()  # as a reboot leaves it
    wait_for(lambda: "coordinator" not in shell.processes(), "its end")
    assert doctor_on_coordinator(shell) == [gone]
    assert ensure_running(shell.settings).url == url
    assert shell.survivors() == []

    shell.processes()["supervisor"].kill()
    assert "has stopped" in shell.run("down").stdout
    assert shell.survivors() == []


@pytest.mark.slow
def test_a_step_that_down_cut_short_runs_again_after_the_next_start(shell, tmp_path, monkeypatch):
    monkeypatch.setenv("FARM_LEASE_SECONDS", "3600")  # so it cannot have waited for one
    began = tmp_path / "began"
    run = submit(shell, f"test -e {began} || {{ touch {began}; sleep 300; }}")
    wait_for(began.exists, "the step")
    shell.seen.update(shell.processes()["local-1"].children(recursive=True))
    shell.run("down")
    wait_for(lambda: not shell.survivors(), "the step's processes to end")
    assert shell.json("wait", run)["status"] == "succeeded"


@pytest.mark.slow
def test_a_viewers_token_stays_a_viewers_even_if_the_farm_starts_under_it(shell):
    viewer = {"FARM_TOKEN": shell.json("token", "create", "reader", "--role", "viewer")["token"]}
    shell.run("runs", env=viewer)
    shell.run("down")

    refusal = shell.run("token", "list", env=viewer, status=2)

    assert "the viewer token reader may not do this" in refusal.stderr
    assert "would become the owner's" in shell.run("serve", env=viewer, status=2).stderr
    shell.run("token", "revoke", "reader")
    assert "revoked" in shell.run("runs", env=viewer, status=2).stderr


@pytest.mark.slow
def test_the_farm_stops_only_once_it_has_neither_a_keepalive_nor_a_run(shell, tmp_path, monkeypatch):
    def outlasts_the_idle_period():
        time.sleep(2.5 * control.IDLE_SECONDS)
        return is_alive(supervisor)

    monkeypatch.setattr(control, "IDLE_SECONDS", 1)
    go = tmp_path / "go"
    with keep_alive(shell.settings):
        ensure_running(shell.settings)
        supervisor = shell.processes()["supervisor"]
        assert outlasts_the_idle_period()
        run = submit(shell, f"until test -e {go}; do sleep 0.1; done")
    assert outlasts_the_idle_period()
    shell.processes()
    go.touch()
    wait_for(lambda: not shell.survivors(), "the idle stop")
    assert shell.json("status", run)["status"] == "succeeded"


@pytest.mark.slow
def test_a_command_that_arrives_while_the_farm_is_stopping_gets_a_new_one(shell):
    ensure_running(shell.settings)
    old = shell.processes()
    old["supervisor"].send_signal(signal.SIGTERM)
    wait_for(lambda: "stopping" in shell.layout.log("supervisor").read_text(), "the stop to begin")
    assert not control.is_running(shell.settings)
    assert get(ensure_running(shell.settings).url + "/readyz").status_code == 200
    wait_for(lambda: not any(map(is_alive, old.values())), "the old farm to end")


@pytest.mark.slow
def test_a_home_that_is_deleted_and_made_again_is_a_fresh_farm(shell):
    submit(shell, "true")
    token = ensure_running(shell.settings).token
    old = shell.processes()
    shutil.rmtree(shell.layout.home.rename(shell.layout.home.with_name("deleted")), ignore_errors=True)
    assert shell.json("runs") == []
    assert ensure_running(shell.settings).token != token
    wait_for(lambda: not any(map(is_alive, old.values())), "the old farm to end")
    assert shell.json("runs") == []


@pytest.mark.slow
def test_a_part_that_cannot_start_is_reported_with_its_log_and_nothing_is_left_running(shell, tmp_path):
    (tmp_path / "uvicorn.py").write_text("raise ImportError('a broken installation')")
    refusal = shell.run("runs", env={"PYTHONPATH": str(tmp_path)}, status=2)
    assert "coordinator ended with status 2" in refusal.stderr
    assert "a broken installation" in refusal.stderr
    wait_for(lambda: not shell.processes(), "the farm to stop")


@pytest.mark.slow
def test_a_foreground_coordinator_serves_the_home_while_it_leads(shell):
    def offered():
        return shell.layout.foreground_coordinators()

    with shell.foreground("serve", "--port", 0):
        (first,) = wait_for(offered, "`farm serve`")
        assert ensure_running(shell.settings).url == first
        assert "coordinator" not in shell.processes()
        assert find_running_coordinators(shell.settings).urls == (first,)
    ((status, detail),) = doctor_on_coordinator(shell)
    assert (status, "the local farm has none" in detail) == ("warning", True)
    background = ensure_running(shell.settings).url
    assert background != first

    with shell.foreground("serve", "--port", 0):
        (standby,) = wait_for(offered, "`farm serve`")
        assert get(standby + "/readyz").status_code != 200
        assert ensure_running(shell.settings).url == background
