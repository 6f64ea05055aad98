"""`farm serve` and `farm worker`, forked from a process that has imported them.

Importing them takes more processor time than most tests do, and hundreds of tests start their own. What is forked is
a whole process like any other, which can be frozen and killed.
"""

import multiprocessing
import os
import subprocess
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "farm.cli.app", "farm.server.serve", "farm.tasks.launch"])


def _run(arguments, cwd, env, log):
    from farm.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv = ["farm", *arguments]
    main()


class Forked:
    """As much of `subprocess.Popen` as the tests use on a process that writes to a log."""

    def __init__(self, arguments, cwd, env, log):
        self.args = arguments
        log.touch()
        self._process = _context.Process(target=_run, args=(arguments, cwd, env, log))
        self._process.start()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wait()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)
