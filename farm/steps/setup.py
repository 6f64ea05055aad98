"""A flow's `setup`, which runs once in each checkout that farm makes."""

from collections.abc import Callable
from pathlib import Path

from farm import limits
from farm.attempts import Order
from farm.steps.environment import Environment, Inheritance
from farm.steps.failures import Failure, LaunchFailure
from farm.steps.guardian import Watch
from farm.steps.scripts import run_script
from farm.steps.streams import Capture
from farm.steps.workbench import Workbench


def run_setup(
    command: str, order: Order, *, watch: Watch, directory: Path, inheritance: Inheritance, log: Callable[[str], None]
) -> None:
    """It serves every step of the run, so it gets nothing of the one that happens to come first."""
    assert order.files
    bench = Workbench(order, watch, log)
    bench.directory = directory
    bench.environment = Environment(inheritance, {"PWD": str(directory), "FARM_RUN_ID": order.run}, (), order.secrets)
    bench.secrets = bench.environment.secrets
    capture = Capture(bench.log, bench.secrets)
    bench.note("[farm] Running setup.")
    try:
        result = run_script(bench, command, order.files.setup_shell, {}, limits.SETUP_SECONDS, capture)
    except LaunchFailure as failure:
        raise Failure(f"setup {failure}") from None
    if result.ending.code or result.ending.timed_out:
        raise Failure(f"setup {result.description}", excerpt=bench.secrets.clean(capture.excerpt()))
    bench.note("[farm] Setup is done.")
