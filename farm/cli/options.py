"""Arguments that several verbs share."""

import os
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from farm.core import limits
from farm.core.errors import FarmError

if TYPE_CHECKING:
    from farm.client.api import Api
    from farm.core.model.run_report import RunReport

DEFAULT_SLOTS = max(4, os.cpu_count() or 1)

Run = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, the start of one, or `last`.")]
Step = Annotated[str, typer.Argument(metavar="STEP", help="The step's id.")]
FlowFile = Annotated[Path, typer.Argument(metavar="FLOW", help="A flow file.", readable=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and all else on stderr.")]
Slots = Annotated[int, typer.Option(min=1, max=limits.SLOTS, metavar="N", help="How many steps may run at once.")]
NoSandbox = Annotated[
    bool, typer.Option("--no-sandbox", help="Run agents, and what follows them, with all of this user's rights.")
]
Timeout = Annotated[
    str | None, typer.Option(metavar="T", help="Give up after so long (90, 90s, 10m), with exit code 124.")
]
Ref = Annotated[
    str | None, typer.Option("--ref", metavar="REF", help="With --repo: a branch, a tag or a commit's full id.")
]
Params = Annotated[
    list[str] | None,
    typer.Option("-p", "--param", metavar="NAME=VALUE", help="A value for one of the flow's parameters."),
]
Text = Annotated[str, typer.Argument(metavar="TEXT", help="What to say; - reads it from stdin.")]
Question = Annotated[
    str | None,
    typer.Option("--question", metavar="ID", help="Answer only this question, and refuse if it has changed."),
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow the run to its end.")]


def connect() -> "Api":
    from farm.client.api import Api
    from farm.core.settings import read_settings

    return Api(read_settings())


def directory_of(report: "RunReport", works: str, verb: str) -> Path | None:
    """Where `farm run` ran it, if it did. That must be on this host."""
    from farm.core.model.run_report import is_attached

    if not (report.checkout and is_attached(report)):
        return None
    host, directory = report.checkout.host, report.checkout.directory
    if host != socket.gethostname():
        raise FarmError(f"run {report.id} {works} in {directory} on {host}; {verb} it there")
    return Path(directory)


def read_text(text: str) -> str:
    if text == "-":
        text = sys.stdin.buffer.read(4 * limits.MESSAGE_CHARACTERS + 4).decode("utf-8-sig", errors="replace")
    return checked_text(text)


def checked_text(text: str) -> str:
    if len(text) > limits.MESSAGE_CHARACTERS:
        raise FarmError(f"the text is over the limit of {limits.MESSAGE_CHARACTERS:,} characters; put it in a file")
    return text


def seconds_of(timeout: str | None, option: str = "--timeout") -> float:
    from farm.flows.format.values import duration_ms

    if timeout is None:
        return float("inf")
    milliseconds = duration_ms(timeout.strip() if timeout.strip()[-1:].isalpha() else f"{timeout.strip()}s")
    if milliseconds is None:
        raise FarmError(f"{option} {timeout!r} is not a duration; write it like 90, 90s or 10m")
    return milliseconds / 1000
