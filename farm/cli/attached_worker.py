"""The worker that `farm run` and `farm resume` bring with them."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import typer

from farm.core.errors import FarmError
from farm.core.installation import stop_searching
from farm.core.text import printable, quoted

if TYPE_CHECKING:
    from farm.client.api import Api
    from farm.core.model.flow import Flow
    from farm.core.model.run_report import RunReport

_QUIT_SECONDS = 10


class AttachedWorker:
    def __init__(self, process: subprocess.Popen[bytes], output: IO[bytes], directory: Path, slots: int) -> None:
        self._process, self._output, self._directory, self._slots = process, output, directory, slots
        self._interrupts = 0

    def serve(self, api: "Api", start: Callable[[], str], sandbox: str, as_json: bool) -> "RunReport":
        """Serves the run whose id `start` gives, until that ends or waits.

        Ctrl-C cancels it, a second ends `always` steps too, and a third leaves.
        """
        from farm.cli.expiring import note_what_expires
        from farm.cli.views.run_details import explain_cancel
        from farm.cli.views.watch import watch
        from farm.client.address import find_redis

        redis_url = find_redis(api.settings)
        signal.signal(signal.SIGINT, self._note_interrupt)  # before the run exists, or Ctrl-C could leave it behind
        run_id = start()
        if sandbox == "sandboxed":
            stop_searching(self._directory)
        job = {"run": run_id, "redis_url": redis_url, "slots": self._slots, "task_events": api.settings.task_events}
        job["sandbox"] = sandbox
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(job).encode() + b"\n")
        cancels = 0

        def keep_going() -> bool:
            nonlocal cancels
            while cancels < self._interrupts:
                canceled = api.cancel(run_id, after=cancels)
                cancels += 1
                if spared := explain_cancel(canceled, "press Ctrl-C again"):
                    print(f"\n{spared}", file=sys.stderr)  # the live tree makes room for what goes to `sys.stderr`
            return cancels > 0 or self._process.poll() is None

        note_what_expires(api.settings)
        report = watch(api, run_id, on_stderr=as_json, keep_going=keep_going, ask=not as_json, attached=True)
        if report.status == "running":
            self._output.seek(0)
            typer.echo(self._output.read()[-4096:].decode(errors="replace"), err=True, nl=False)
            typer.echo(f"The run's worker has stopped. Go on with `farm resume {run_id}`.", err=True)
            raise typer.Exit(1)
        return report

    def _note_interrupt(self, *_: object) -> None:
        self._interrupts += 1
        if self._interrupts > 2:
            raise KeyboardInterrupt


@contextmanager
def attached_worker(directory: Path, slots: int) -> Iterator[AttachedWorker]:
    """It has a session of its own, so Ctrl-C reaches only this process, and it quits when its input closes."""
    with ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile())
        try:
            process = subprocess.Popen(
                [sys.executable, "-Xutf8", "-P", "-m", "farm.tasks.attached"],
                cwd=directory,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            raise FarmError(f"cannot start a worker in {directory}: {error.strerror}") from None
        try:
            yield AttachedWorker(process, output, directory, slots)
        finally:
            try:
                process.communicate(timeout=_QUIT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def cautions_about(flow: "Flow") -> Iterator[str]:
    """What this worker does differently from the farm's."""
    if any(step.labels for _, step in flow.all_steps()):
        yield "`farm run` runs every step here and ignores `labels`; `farm submit` heeds them"
    for _, step in flow.all_steps():
        parts = [it for _, it in step.child.all_steps()] if step.child else [step]
        if step.for_each and step.max_parallel != 1 and any(it.checkout == "own" for it in parts):
            yield (
                f"`farm run` makes no copies for `checkout: own`, so the items of {printable(quoted(step.id))} "
                "take turns here; `farm submit` runs them at once"
            )
            return
