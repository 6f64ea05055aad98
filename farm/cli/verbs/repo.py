"""`farm repo`: the repositories of runs and tickets, and their trackers."""

import os
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from farm.cli.options import AsJson, connect
from farm.cli.views.output import print_list, print_note, print_result
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.text import printable, quoted

if TYPE_CHECKING:
    from farm.core.model.repository import RepositoryReport

app = typer.Typer(help="Add, list and remove the repositories of runs and tickets.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="What `--repo` calls it.")]
_PLACE = "A git URL, or a path on the coordinator's host. With -, it is read from stdin, as suits one with a password."


@app.command()
def add(
    name: Name,
    place: Annotated[str, typer.Argument(metavar="PATH_OR_URL", help=_PLACE)],
    base: Annotated[
        str | None, typer.Option(metavar="B", help="The branch that runs start from; by default the repository's own.")
    ] = None,
    tracker: Annotated[
        str | None,
        typer.Option(
            metavar="T",
            help="Where its tickets are: local (the default), linear, jira, github, gitlab, gitea, forgejo, "
            "beads or a plugin's.",
        ),
    ] = None,
    cli: Annotated[str | None, typer.Option(metavar="C", help="The agent CLI of workflows that name none.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of its tracker or its tickets.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a repository or change its settings, once the coordinator has tried each access that it needs."""
    url = sys.stdin.readline().strip() if place == "-" else place
    if url and (":" not in url.partition("/")[0] or os.path.lexists(url)):
        url = os.path.abspath(url)  # noqa: PTH100 - it drops `..` without following links
    settings = _settings(pairs or [])
    if re.search("[\ud800-\udfff]", "".join((tracker or "", cli or "", *(pairs or ())))):
        raise FarmError("an option has bytes that are not UTF-8")
    added = connect().add_repository(name, url, base=base, tracker=tracker, cli=cli, settings=settings)
    for warning in added.warnings:
        print_note(f"warning: {printable(warning)}.")
    document = added.model_dump(exclude={"new", "warnings"})
    what = f"{name} ({printable(added.url)}), with the tracker {added.tracker}"
    use = f"Use it in a workflow's `repos`, or with `farm submit FLOW --repo {name}`."
    print_result(document, f"Added {what}. {use}" if added.new else f"Updated {what}.", as_json)


@app.command("connect")
def connect_tracker(name: Name, as_json: AsJson = False) -> None:
    """Install farm in the repository's Linear workspace, as an OAuth app. It waits until you have allowed that."""
    api = connect()
    link = api.ask_consent(name)
    print_note(f"The app in Linear must have the callback URL {link.redirect}")
    print_note(f"As an admin of the workspace, open:\n\n  {link.url}\n")
    print_note(f"Waiting for that, for up to {limits.CONNECTING_SECONDS // 60} minutes.")
    consent = api.wait_for_consent(link, print_note)
    if consent.status == "failed":
        raise FarmError(printable(f"{name} is not connected: {consent.detail}"))
    line = printable(f"Connected {name} to Linear, as {consent.detail}.")
    print_result({"name": name, "connected_as": consent.detail}, line, as_json)


@app.command("list")
def list_repositories(as_json: AsJson = False) -> None:
    """List the repositories, without their passwords."""
    found = connect().repositories()
    header = ("NAME", "TRACKER", "PROJECT", "FORGE", "CLI", "BASE", "URL")
    if_none = "No repository yet. Add one with `farm repo add NAME PATH_OR_URL`."
    print_list(found, header, map(_row, found), if_none, as_json)


@app.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Forget a repository. Its runs keep their files, and the built-in tracker its tickets."""
    print_result(connect().remove_repository(name), f"Removed {name}.", as_json)


def _row(repo: "RepositoryReport") -> tuple[str, ...]:
    tracker = repo.tracker
    if "connected_as" in repo.model_fields_set:
        tracker += f" (as {repo.connected_as})" if repo.connected_as else " (not connected)"
    optional = (it or "-" for it in (repo.project, repo.forge, repo.cli))
    return repo.name, tracker, *optional, repo.base or "(default)", repo.url


def _settings(pairs: list[str]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise FarmError("--set takes KEY=VALUE, such as --set filters.labels=farm")
        if (key := key.strip()) in settings:
            raise FarmError(f"--set has {quoted(key)} twice; give it once, with commas between the items of a list")
        settings[key] = value
    if settings.get("beadsDir"):
        settings["beadsDir"] = os.path.abspath(os.path.expanduser(settings["beadsDir"]))  # noqa: PTH100, PTH111
    return settings
