"""Checks of this host and this shell."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from difflib import get_close_matches

from farm.checkouts.git import HOW_TO_GET_GIT, is_too_old
from farm.doctor.findings import Finding, broken, ok, warning
from farm.settings import Settings

_VERSION_SECONDS = 10
_COORDINATORS_OWN = ("lease_seconds", "retention_days", "notify_url")


def check_settings(settings: Settings) -> list[Finding]:
    return list(_contradictions(settings)) or [ok("settings", "none contradicts another")]


def _contradictions(settings: Settings) -> Iterator[Finding]:
    if settings.database_url and not settings.redis_url:
        remedy = "set both for your own servers, or neither for the local farm"
        yield broken("settings", "FARM_DATABASE_URL is set, but FARM_REDIS_URL is not", remedy)
    if settings.redis_url and not settings.url and not settings.database_url:
        detail = "FARM_REDIS_URL is set without FARM_URL, so a worker would join that farm and commands the local one"
        yield warning("settings", detail, "set FARM_URL and FARM_TOKEN too, or unset FARM_REDIS_URL")
    if settings.url and not settings.database_url:
        for name in _COORDINATORS_OWN:
            if name in settings.model_fields_set:
                detail = f"FARM_{name.upper()} has no effect here, since only the coordinator reads it"
                yield warning("settings", detail, "set it where `farm serve` runs")
    known = [f"FARM_{name.upper()}" for name in Settings.model_fields]
    for name in sorted(os.environ):
        if name.upper() not in known and (near := get_close_matches(name.upper(), known, n=1, cutoff=0.88)):
            yield warning("settings", f"farm does not read {name}", f"did you mean {near[0]}?")


def check_git() -> Iterator[Finding]:
    if not (said := _version_of("git")):
        yield broken("git", "no git that works is on the PATH", HOW_TO_GET_GIT)
    elif is_too_old(said):
        yield broken("git", f"{said} is too old", HOW_TO_GET_GIT)
    else:
        yield ok("git", said)


def check_cli(name: str) -> Iterator[Finding]:
    path = shutil.which(name)
    if path is None:
        yield warning("agents", f"{name} is not on the PATH", "install it if steps on this host are to use it")
    elif said := _version_of(path):
        yield ok("agents", f"{path}: {said}")
    else:
        yield broken("agents", f"`{path} --version` fails", f"install {name} again, or take it off the PATH")


def _version_of(program: str) -> str | None:
    try:
        answer = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_VERSION_SECONDS,
            check=True,
            env={name: value for name, value in os.environ.items() if not name.upper().startswith("FARM_")},
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip().partition("\n")[0][:200] or "it gives no version"
