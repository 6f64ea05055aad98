"""`farm repo`: the repositories that the coordinator fetches for runs."""

import os
import sys
from typing import Annotated

import typer

from farm.cli.options import AsJson, connect
from farm.cli.printing import print_document, print_table
from farm.errors import FarmError

app = typer.Typer(help="Add, list and remove the repositories that `farm submit --repo` names.", no_args_is_help=True)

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
        typer.Option(metavar="T", help="Where its tickets are: local (the default), gitea, forgejo or beads."),
    ] = None,
    cli: Annotated[str | None, typer.Option(metavar="C", help="The agent CLI of workflows that name none.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of its tracker or its tickets.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a repository, once the coordinator has shown that it can fetch it."""
    from farm.checkouts.repositories import Source, checked_name, checked_ref
    from farm.checkouts.transfer import PATIENCE
    from farm.flows.problems import printable

    url = sys.stdin.readline().strip() if place == "-" else place
    if url and (":" not in url.partition("/")[0] or os.path.lexists(url)):
        url = os.path.abspath(url)  # noqa: PTH100 - it drops `..` without following links
    Source.of(url)
    wanted = {"url": url, "base": None if base is None else checked_ref(base)}
    chosen = {"tracker": tracker, "cli": cli, "settings": _settings(pairs or [])}
    path = f"/repositories/{checked_name(name)}"
    added = connect().link.request("PUT", path, json=wanted | chosen, timeout=PATIENCE).json()
    if as_json:
        print_document(added)
    else:
        typer.echo(f"Added {name} ({printable(added['url'])}). Use it with `farm submit FLOW --repo {name}`.")


@app.command("list")
def list_repositories(as_json: AsJson = False) -> None:
    """List the repositories, without their passwords."""
    found = connect().link.request("GET", "/repositories").json()
    if as_json:
        print_document(found)
    elif not found:
        typer.echo("No repository yet. Add one with `farm repo add NAME PATH_OR_URL`.")
    else:
        print_table(("NAME", "BASE", "URL"), [(it["name"], it["base"] or "(default)", it["url"]) for it in found])


@app.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Forget a repository. Its runs keep their files."""
    from farm.checkouts.repositories import checked_name

    path = f"/repositories/{checked_name(name)}"
    removed = connect().link.request("DELETE", path).json()
    if as_json:
        print_document(removed)
    else:
        typer.echo(f"Removed {name}.")


def _settings(pairs: list[str]) -> dict[str, str]:
    from farm.flows.problems import quoted

    settings: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise FarmError("--set takes KEY=VALUE, such as --set filters.labels=farm")
        if (key := key.strip()) in settings:
            raise FarmError(f"--set has {quoted(key)} twice; give it once, with commas between the items of a list")
        settings[key] = value
    if "beadsDir" in settings:
        settings["beadsDir"] = os.path.abspath(os.path.expanduser(settings["beadsDir"]))  # noqa: PTH100, PTH111
    return settings
