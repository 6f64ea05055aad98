"""Profiles: the named agents of claude and opencode, and pi's role files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath

_ROLE_FOLDERS = (".pi/roles", ".pi/prompts")
_REFUSAL = re.compile(rb'(agent "[^"]*" (?:not found|is a subagent, not a primary agent))\. Falling back')


class NoSuchProfile(Exception):
    """The text says how that is known."""


def arguments_for(cli: str, profile: str, directories: Iterable[Path]) -> tuple[str, ...]:
    """`directories` are where a role may be, the nearest first. Raises `NoSuchProfile`."""
    match PurePath(cli).name:
        case "claude" | "opencode":
            return (f"--agent={profile}",)
        case "pi":
            names = [f"{folder}/{profile}.md" for folder in _ROLE_FOLDERS]
            paths = (str(directory / name) for directory in directories for name in names if "/" not in profile)
            # pi would take the path of a missing file for the text itself.
            if path := next(filter(os.path.isfile, paths), None):
                return ("--append-system-prompt", path)
            raise NoSuchProfile(f"the checkout has no role file {' or '.join(names)}")
    raise NoSuchProfile("it has no profiles")


def refusal_in(stderr: bytes) -> str | None:
    """The words in which opencode says that it will run another agent in place of the profile."""
    found = _REFUSAL.search(stderr)
    return found[1].decode(errors="replace") if found else None


def must_exist(cli: str, profile: str) -> bool:
    """Relay-flow's files name opencode's agents or pi's roles, and should run on any CLI if those are stock ones."""
    return PurePath(cli).name in ("opencode", "pi") and profile not in ("build", "plan")
