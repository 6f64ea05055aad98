"""Profiles: the named agents of claude and opencode, and pi's role files."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath

from farm.adapters.agents.settings import pi_folder

_IN_A_REPOSITORY = {
    "claude": (".claude/agents",),
    "opencode": (".opencode/agent", ".opencode/agents"),
    "pi": (".pi/roles", ".pi/prompts"),
}
USERS_FOLDERS = {"claude": "~/.claude/agents", "opencode": "~/.config/opencode/agent", "pi": "~/.pi/agent/roles"}
_REFUSAL = re.compile(rb'(agent "[^"]*" (?:not found|is a subagent, not a primary agent))\. Falling back')


class NoSuchProfile(Exception):
    """The text says how that is known."""


def arguments_for(cli: str, profile: str, directories: Iterable[Path], environ: Mapping[str, str]) -> tuple[str, ...]:
    """`directories` are the checkout's in which a role may be, the nearest first. Raises `NoSuchProfile`."""
    match PurePath(cli).name:
        case "claude" | "opencode":
            return (f"--agent={profile}",)
        case "pi":
            own = (pi_folder(environ) / folder for folder in ("roles", "prompts"))
            # pi would take the path of a missing file for the text itself.
            if path := file_in_checkout(cli, profile, directories) or _file_in(own, profile):
                return ("--append-system-prompt", path)
            files = [f"{folder}/{profile}.md" for folder in (*_IN_A_REPOSITORY["pi"], USERS_FOLDERS["pi"])]
            raise NoSuchProfile(f"it has no role file, such as {' or '.join(files)}")
    raise NoSuchProfile("it has no profiles")


def file_in_checkout(cli: str, profile: str, directories: Iterable[Path]) -> str | None:
    names = _IN_A_REPOSITORY.get(PurePath(cli).name, ())
    return _file_in((directory / name for directory in directories for name in names), profile)


def _file_in(folders: Iterable[Path], profile: str) -> str | None:
    return next(filter(os.path.isfile, (f"{folder}/{profile}.md" for folder in folders if "/" not in profile)), None)


def refusal_in(stderr: bytes) -> str | None:
    """The words in which opencode says that it will run another agent in place of the profile."""
    found = _REFUSAL.search(stderr)
    return found[1].decode(errors="replace") if found else None


def must_exist(cli: str, profile: str) -> bool:
    """Relay-flow's files name opencode's agents or pi's roles, and should run on any CLI if those are stock ones."""
    return PurePath(cli).name in ("opencode", "pi") and profile not in ("build", "plan")
