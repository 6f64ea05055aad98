"""A real receiver of traces: otel-tui, which is OpenTelemetry's Collector with a screen. tmux reads that screen."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager

from tests.support.cluster import answers, is_alive, reserve_port
from tests.support.selection import needs
from tests.support.tools import on_path, tool
from tests.support.waiting import wait_for

LOGIN = "the-receivers-token"
_SPAN = re.compile(r"^││( *└)?[▼ ](\[!\] )?(\w[^│]*)│", re.MULTILINE)
_DURATION = re.compile(r" \d[\d.]*[mµ]?s? *$")
_DETAIL = re.compile(r"──([a-z][\w. ]*): ([^│]*?) *│$", re.MULTILINE)


@needs("tools")
@contextmanager
def otel_tui(home):
    home.mkdir()
    with reserve_port() as http, reserve_port() as grpc:
        receiver = OtelTui(home, port := http.getsockname()[1])
        places = ["--host=127.0.0.1", f"--http={port}", f"--grpc={grpc.getsockname()[1]}"]
        command = [tool("otel-tui", "otel-tui"), *places, "--disable-internal-metrics"]
        pid = int(receiver.tmux("new", "-dPF#{pane_pid}", "-x250", "-y120", *command))
        try:
            wait_for(lambda: answers(receiver.url), "otel-tui")
            yield receiver
        finally:
            print(receiver.screen)
            os.kill(pid, signal.SIGKILL)  # it would outlast a hang-up; tmux ends with it
            wait_for(lambda: not is_alive(pid), "otel-tui to end")


class OtelTui:
    def __init__(self, home, port):
        self._home, self.url = home, f"http://127.0.0.1:{port}"

    def tmux(self, *arguments):
        env = {"HOME": str(self._home), "LANG": "C.UTF-8", "AUTH_TOKEN": LOGIN}
        command = [on_path("tmux"), "-S", "socket", "-f", "/dev/null", *arguments]
        return subprocess.run(command, cwd=self._home, env=env, check=True, capture_output=True, text=True).stdout

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p")

    def open_the_only_trace(self, root):
        """Once its `root` has come. Gives its spans from the top, each indented by its depth, with ! if it failed."""
        wait_for(lambda: root in self.screen, "the root span")
        traces = re.findall(r"^║.* \d{4}-\d\d-\d\d ", self.screen, re.MULTILINE)
        assert len(traces) == 1
        self.tmux("send-keys", "Enter")
        wait_for(lambda: "toggle filter by span" in self.screen, "the last line of the timeline's page")
        return [
            " " * len(indent) + _DURATION.sub("", name).strip() + "!" * bool(failed)
            for indent, failed, name in _SPAN.findall(self.screen)
        ]

    @property
    def details(self):
        """Of the trace or the span that is chosen."""
        return dict(_DETAIL.findall(self.screen))

    def details_of_next_span(self):
        before = self.details["span id"]
        self.tmux("send-keys", "Down")
        # The screen is drawn from the top, so it is whole once two readings agree.
        wait_for(lambda: before != (it := self.details).get("span id", before) and it == self.details, "the next span")
        return self.details
