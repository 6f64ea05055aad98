"""Holds an adapter's conversation with its running CLI."""

import math
import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from farm.adapters.agents.conversation import Breach, Request
from farm.adapters.agents.registry import adapter_for
from farm.steps.failures import LaunchFailure
from farm.steps.guardian import Ending, Program
from farm.steps.streams import Capture, Secrets, storable

HANDSHAKE_SECONDS = 10
FAREWELL_SECONDS = 3  # for a CLI to exit once it has given its last word


def find_cli(cli: str, env: Mapping[str, str]) -> str:
    if "\0" not in cli and (path := shutil.which(cli, path=env.get("PATH", os.defpath))):
        return str(Path(path).absolute())
    raise LaunchFailure(f"{cli} is not an executable file" if "/" in cli else f"{cli} was not found on PATH")


class Dialogue(Capture):
    """Its `stdout` is the adapter's readable account, in place of what the CLI printed there."""

    def __init__(self, path: str, request: Request, log: Callable[[str], None], secrets: Secrets) -> None:
        super().__init__(log, secrets)
        self.conversation = adapter_for(path)(request, self._tell)
        self._argv = [path, *self.conversation.open()]
        self.unsent = self.conversation.unsent
        self._breach: str | None = None
        self._executable = _identity(path)
        if self.conversation.in_handshake:
            self.stop_at = time.monotonic() + HANDSHAKE_SECONDS

    def program(self, time_limit: float) -> Program:
        request = self.conversation.request
        env = {**self.conversation.variables, **request.environ}
        return Program(self._argv, env, Path(request.directory), time_limit)

    def on_stdout(self, data: bytes) -> None:
        self._pass_on(self.conversation.hear, data)
        if not data:
            self.stdout.feed(b"")

    def on_stderr(self, data: bytes) -> None:
        self.stderr.feed(data)
        self._pass_on(self.conversation.overhear, data)

    def failure(self, ending: Ending) -> str | None:
        """Why there is no reply to trust, in words that follow the CLI's name."""
        conversation = self.conversation
        if self._breach:
            return self._breach
        if conversation.error is not None:
            return f"failed: {conversation.error}"
        if conversation.in_handshake and ending.stopped:
            return f"did not finish its handshake within {HANDSHAKE_SECONDS} s"
        if conversation.reply is None:
            return f"{ending.describe(math.inf)} before {'its handshake' if conversation.in_handshake else 'replying'}"
        return ending.describe(math.inf) if ending.code and conversation.ends_by_exiting else None

    def _tell(self, text: str) -> None:
        if text:
            self.stdout.feed(storable(text).encode())

    def _pass_on(self, hear: Callable[[bytes], None], data: bytes) -> None:
        if self._breach:
            return
        conversation = self.conversation
        was_in_handshake, had_finished = conversation.in_handshake, conversation.finished
        try:
            hear(data)
            if was_in_handshake and not self.said_all and _identity(self._argv[0]) != self._executable:
                raise Breach("was replaced on disk during its handshake")
        except Breach as breach:
            self._breach, self.stop_at, self.said_all = str(breach), -math.inf, True
            conversation.unsent.clear()
            return
        self.said_all = conversation.said_all or conversation.finished
        if was_in_handshake and not conversation.in_handshake:
            self.stop_at = math.inf
        if conversation.finished and not had_finished and not conversation.ends_by_exiting:
            self.stop_at = time.monotonic() + FAREWELL_SECONDS


def _identity(path: str) -> tuple[int, ...]:
    try:
        found = Path(path).stat()
    except OSError:
        return ()
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns
