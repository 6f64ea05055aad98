import os
import signal
import socket
import subprocess
import sys

import pytest

from farm.client.local import programs, sockets
from farm.client.local.layout import HOST, Layout, end_of_log, trim_log
from farm.client.local.processes import RecordedProcess
from farm.core.errors import FarmError


@pytest.fixture
def sleeper(tmp_path):
    process = RecordedProcess(tmp_path / "record")
    process.spawn(["sleep", "300"], tmp_path / "log")
    yield process
    process.stop(signal.SIGKILL, 10)


def test_a_recorded_process_can_be_stopped_by_a_stranger_even_when_frozen(sleeper):
    os.kill(sleeper.pid, signal.SIGSTOP)
    RecordedProcess(sleeper.record).stop(signal.SIGTERM, 60)
    assert sleeper.exit_status == -signal.SIGTERM


def test_a_process_that_merely_has_a_recorded_number_is_left_alone(sleeper):
    pid, _started, *boot = sleeper.record.read_text().split()
    sleeper.record.write_text(" ".join([pid, "1", *boot]))
    RecordedProcess(sleeper.record).stop(signal.SIGKILL, 0)
    assert sleeper.pid == int(pid)


def test_a_program_that_keeps_failing_is_tried_ever_more_rarely_until_somebody_waits(tmp_path, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock, tries = Clock(), []

    def start():
        tries.append(clock.now)
        raise FarmError("no room")

    monkeypatch.setattr(programs, "time", clock)
    program = programs.Program("program", RecordedProcess(tmp_path / "record"), tmp_path / "log", start)
    for tick in range(400):
        clock.now = tick / 4
        program.keep_running()
    assert tries == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 32, 62, 92]
    program.hurry()
    program.keep_running()
    assert program.failure == programs.Failure(clock.now, "no room")


def test_a_failure_quotes_only_what_that_start_has_logged(tmp_path):
    log, process = tmp_path / "log", RecordedProcess(tmp_path / "record")
    log.write_text("an earlier start's error\n")
    commands = iter((["echo", "this one's"], ["true"], ["true"]))
    program = programs.Program("program", process, log, lambda: process.spawn(next(commands), log))
    program.keep_running()
    for said in (f"The end of {log}:\n  this one's", f"It wrote nothing in {log}."):
        process.wait(30)
        program.keep_running()
        assert program.failure.message == f"program ended with status 0. {said}"
    process.wait(30)
    assert "this one's" in end_of_log(log, since=10_000)


def test_a_keepalive_ends_with_its_block(tmp_path):
    layout = Layout(tmp_path)
    with layout.keep_alive(), layout.keep_alive("http://127.0.0.1:1"):
        assert len(layout.keepalives()) == 2
        assert layout.foreground_coordinators() == ["http://127.0.0.1:1"]
    assert layout.keepalives() == []


def test_a_keepalive_ends_when_its_process_is_killed(tmp_path):
    program = (
        "import sys; from farm.client.local.control import keep_alive; from farm.core.settings import Settings\n"
        "with keep_alive(Settings(home=sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        assert Layout(tmp_path).keepalives() == [""]
        holder.kill()
    assert Layout(tmp_path).keepalives() == []


def test_a_remembered_port_is_given_up_when_another_program_has_it(tmp_path):
    (layout := Layout(tmp_path)).create()
    with socket.create_server((HOST, 0)) as other:
        layout.port("program").write_text(str(other.getsockname()[1]))
        with layout.listen("program") as listener:
            assert listener.getsockname() == (HOST, layout.last_port("program")) != other.getsockname()


def test_sockets_are_not_linked_from_a_folder_that_others_may_change(tmp_path, monkeypatch):
    planted = tmp_path / "planted"
    planted.mkdir()
    planted.chmod(0o777)
    monkeypatch.setattr(sockets, "short_name", lambda folder: planted / "link")
    with pytest.raises(FarmError, match="not a private folder"):
        sockets.link(tmp_path)
    assert not list(planted.iterdir())


def test_a_long_log_is_set_aside_while_its_writer_carries_on(tmp_path):
    log = tmp_path / "program.log"
    with log.open("ab", buffering=0) as writer:
        writer.write(b"old\n" * 10)
        trim_log(log, limit=40)
        assert log.stat().st_size == 40
        trim_log(log, limit=39)
        writer.write(b"new \xff\n")
    assert (tmp_path / "program.log.1").read_bytes() == b"old\n" * 10
    assert end_of_log(log) == f"The end of {log}:\n  new \ufffd"


def test_finding_the_farm_imports_nothing_heavy():
    program = "import sys, farm.client.local.control; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"rattler", "psutil", "filelock", "pydantic", "httpx", "redis", "psycopg", "celery"}
