"""`farm up`, `down`, `doctor` and `gc`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import AsJson, connect
from farm.cli.views.output import local_time, print_document
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.text import counted, printable

if TYPE_CHECKING:
    from farm.core.settings import Settings


def up(
    workers: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=limits.LOCAL_WORKERS,
            metavar="N",
            help="How many workers to keep running; 0 for none. By default one, or as many as run already.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print url, token, redis_url and flower_url.")] = False,
) -> None:
    """Start the local farm in the background, with workers and Flower."""
    from farm.client.local.control import bring_up
    from farm.client.sandbox.checks import RESTART, local_mismatch
    from farm.core.tokens import sign_in_link

    settings = _local_settings("up")
    farm = bring_up(settings, workers)
    if "lease_seconds" in settings.model_fields_set and settings.lease_seconds != farm.lease_seconds:
        typer.echo(
            f"The farm was already running, with leases of {farm.lease_seconds:g} s. "
            "FARM_LEASE_SECONDS takes effect after `farm down`.",
            err=True,
        )
    if mismatch := local_mismatch(settings):
        typer.echo(f"warning: {mismatch}; {RESTART}", err=True)
    if as_json:
        addresses = {"url": farm.url, "token": farm.token, "redis_url": farm.redis_url, "flower_url": farm.flower_url}
        typer.echo(json.dumps(addresses))
        return
    typer.echo(f"The local farm is up, with {counted(farm.workers, 'worker') if farm.workers else 'no workers'}.")
    typer.echo(f"  Pages   {sign_in_link(farm.url, farm.token)}")
    typer.echo(f"  API     {farm.url}")
    typer.echo(f"  Flower  {farm.flower_url}")
    typer.echo("The first link signs you in, and works for an hour; `farm up` prints a new one.")
    typer.echo("Sign in to Flower as `farm`. The password is the token that `farm up --json` prints.")
    typer.echo("It stops with `farm down`, or after ten minutes with no work, trigger or workflow.")


def down() -> None:
    """Stop the local farm. Its runs and logs are kept."""
    from farm.client.local.layout import Layout
    from farm.client.local.programs import stop_farm
    from farm.core.home import home_of

    stopped = stop_farm(Layout(home_of(_local_settings("down"))))
    typer.echo("The local farm has stopped." if stopped else "The local farm is not running.")


def doctor(as_json: AsJson = False) -> None:
    """Check this host and the farm, and give each finding's remedy. Exits with 1 if something is broken."""
    from farm.client.doctor import examine
    from farm.server.server_checks import check_servers_of_shell

    findings = examine(check_servers_of_shell)
    if as_json:
        print_document(findings)
    else:
        for finding in findings:
            typer.echo(printable(f"{finding.status:8} {finding.check:12} {finding.detail}"))
            if finding.remedy:
                typer.echo(printable(f"{'':21} Remedy: {finding.remedy}"))
    raise typer.Exit(int(any(finding.status == "broken" for finding in findings)))


def gc(
    older_than: Annotated[
        str | None,
        typer.Option(metavar="T", help="Such as 7d or 12h, or 0 for all. By default the coordinator's retention."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove runs that ended long ago, with their logs and snapshots. It takes the owner's token."""
    removal = connect().gc(None if older_than is None else _days_of(older_than), dry_run=dry_run)
    if as_json:
        print_document(removal)
        return
    runs, leftovers = removal.runs, removal.leftovers
    if dry_run:
        for line in [*runs, *(f"{run} (files without a run)" for run in leftovers)]:
            typer.echo(line)
    cutoff = local_time(removal.ended_before)
    also = f", and the files of {len(leftovers):,} that the journal does not have" if leftovers else ""
    if removal.failed_before and removal.failed_before != removal.ended_before:
        cutoff += f" (if failed or canceled, before {local_time(removal.failed_before)})"
    also += f", and the history of {counted(len(removal.walks), 'walk')}" if removal.walks else ""
    verb = "Would remove" if dry_run else "Removed"
    typer.echo(f"{verb} {counted(len(runs), 'run')} that ended before {cutoff}{also}.")


def _local_settings(command: str) -> "Settings":
    """The settings, unless they point other commands at a farm that this one would not touch."""
    from farm.client.address import foreign_variables
    from farm.core.settings import read_settings

    settings = read_settings()
    if names := " and ".join(foreign_variables(settings)):
        raise FarmError(
            f"`farm {command}` acts only on the local farm, and another farm is named by {names}. "
            f"Nothing was changed. To use the local farm, unset {names}."
        )
    return settings


def _days_of(age: str) -> float:
    from farm.flows.format.values import duration_ms

    milliseconds = 0 if age == "0" else duration_ms(age.lower())
    if milliseconds is None or milliseconds > limits.RETENTION_DAYS * limits.DAY_MS:
        raise FarmError(
            f"--older-than {age!r} is not an age of up to {limits.RETENTION_DAYS}d; write it like 7d, 12h or 30m"
        )
    return milliseconds / limits.DAY_MS
