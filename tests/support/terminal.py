"""A terminal for programs that want one."""

import os
import pty
import re
import select
import termios
from contextlib import suppress

from tests.support.waiting import wait_for

_CONTROLS = re.compile(r"\x1b\[[0-9;?<>=]*[ $]?[a-zA-Z]|\x1b\][^\x07\x1b]*(\x07|\x1b\\)|\s")


class Terminal:
    def __enter__(self):
        self._ours, self._theirs = pty.openpty()
        termios.tcsetwinsize(self._theirs, (50, 250))
        self._printed = b""
        self.streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        return self

    def __exit__(self, *_):
        os.close(self._ours)
        os.close(self._theirs)
        print(self._printed.decode(errors="replace")[-3000:])

    def shows(self, text):
        """White space is left out of the comparison, since programs move the cursor instead."""
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self._printed += os.read(self._ours, 65536)
        return _CONTROLS.sub("", text) in _CONTROLS.sub("", self._printed.decode(errors="replace"))

    def await_text(self, text):
        wait_for(lambda: self.shows(text), f"the terminal to show {text!r}")

    def type(self, line):
        os.write(self._ours, line.encode())
        self.await_text(line)  # or else Enter is taken as part of a paste
        os.write(self._ours, b"\r")

    def press(self, key):
        os.write(self._ours, key.encode())
