"""`farm doctor` from the client's side. It starts nothing, and goes on past whatever is broken."""

import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from functools import partial
from importlib.metadata import version

from farm.adapters.agents.kind import AGENTS
from farm.adapters.plugins import PluginError
from farm.client.address import Address, find_running_coordinators
from farm.client.api import Api
from farm.client.http import ApiRefused, Unreachable
from farm.client.local.layout import Layout
from farm.client.sandbox.checks import check_sandbox
from farm.core.errors import FarmError
from farm.core.expiry import finding_of, notices_in
from farm.core.home import home_of, place_of_home
from farm.core.model.doctor import NO_NOTICES, NO_WORKERS, Check, Examination, Finding, broken, ok, run_checks, warning
from farm.core.protocol import PROTOCOL
from farm.core.settings import Settings, read_settings
from farm.git.command import HOW_TO_GET_GIT, is_too_old

# Of the Postgres and Redis that the settings name, given what the coordinator found, if it could be asked.
CheckServers = Callable[[Settings, Examination | None], Iterable[Finding]]

_VERSION_SECONDS = 10
_COORDINATORS_OWN = ("lease_seconds", "notify_url")
_PATIENCE_SECONDS = 30
_GREETING_SECONDS = 5
_EXAMINATION_SECONDS = 15
_START_LOCAL = "run `farm up`, or any command that needs the farm"
_REFUSALS = {
    400: ("release", "upgrade the coordinator first, and then its workers and clients"),
    401: ("token", "ask the farm's owner for one from `farm token create`"),
}


def examine(check_servers: CheckServers) -> list[Finding]:
    checks: dict[str, Check] = {"git": check_git, "plugins": check_plugins}
    with suppress(PluginError):  # which that check reports
        checks |= {name: partial(check_cli, name) for name in AGENTS.names()}
    try:
        settings = read_settings()
    except FarmError as error:
        findings = [broken("settings", cause, "correct it, or unset it") for cause in str(error).splitlines()]
    else:
        findings = check_settings(settings)
        checks["sandbox"] = partial(check_sandbox, settings)
        checks["retention"] = partial(check_expiring, settings)
        checks["coordinator"] = partial(_check_farm, settings, check_servers)
    found = findings + run_checks(checks, _PATIENCE_SECONDS)
    # A worker on this host announces the same notices.
    return [it for n, it in enumerate(found) if it.check != "retention" or it not in found[:n]]


def check_plugins() -> Iterator[Finding]:
    yield from (broken("plugins", it, "see docs/extending.md") for it in AGENTS.problems())


def check_expiring(settings: Settings) -> Iterator[Finding]:
    for notice in notices_in(place_of_home(settings)):
        yield finding_of(socket.gethostname(), notice)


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


def _check_farm(settings: Settings, check_servers: CheckServers) -> Iterator[Finding]:
    examination = None
    try:
        address = find_running_coordinators(settings)
    except FarmError as error:
        yield broken("coordinator", str(error), "correct the settings")
    else:
        if address is None:
            yield ok("coordinator", "the local farm is not running; the next command that needs it starts it")
            return
        if address.local and not Layout(home_of(settings)).is_supervised:
            detail = "the local farm's supervisor is gone, as after a kill or a reboot, so nothing keeps it running"
            yield warning("coordinator", detail, _START_LOCAL)
        elif not address.urls:
            detail = "the local farm has none, as after its `farm serve` has ended, so no run goes on"
            yield warning("coordinator", detail, _START_LOCAL)
        if not address.urls:
            return
        coordinators = [_CoordinatorCheck(settings, address, url) for url in address.urls]
        greetings = run_checks(
            {coordinator.url: coordinator.greet for coordinator in coordinators}, 2 * _GREETING_SECONDS
        )
        leader = next((coordinator for coordinator in coordinators if coordinator.leads), None)
        if leader:  # so the farm works, whatever ails a standby
            greetings = [it if it.status == "ok" else it.model_copy(update={"status": "warning"}) for it in greetings]
        yield from greetings
        if coordinator := leader or next((coordinator for coordinator in coordinators if coordinator.role), None):
            yield from coordinator.check_token()
            if not leader:
                remedy = "mend Postgres if it is broken; if this one is a standby, add the leader to FARM_URL"
                yield broken("coordinator", "none leads, so no run can start or go on", remedy)
            if examination := coordinator.examination():
                on_demand = address.local and not Layout(home_of(settings)).kept_workers.exists()
                yield from (it for it in examination.findings if not (on_demand and it == NO_WORKERS))
                if address.local and settings.notify_url and NO_NOTICES in examination.findings:
                    detail = "FARM_NOTIFY_URL is set here, but the local farm was started without it"
                    yield warning("settings", detail, "run `farm down`, so that the farm starts again with it")
    yield from check_servers(settings, examination)


class _CoordinatorCheck:
    def __init__(self, settings: Settings, address: Address, url: str) -> None:
        self.url = url
        self.leads = False
        self.role: str | None = None
        self._name = ""
        self._settings = settings.model_copy(update={"url": url, "token": address.token})
        self._start_it = (
            "run `farm down`, and try again"
            if address.local
            else "start `farm serve` and its Postgres, or correct FARM_URL"
        )

    def greet(self) -> Iterator[Finding]:
        with closing(Api(self._settings)) as api:
            try:
                me = api.once.whoami(_GREETING_SECONDS)
            except Unreachable as error:
                yield broken("coordinator", str(error), self._start_it)
                return
            except ApiRefused as error:
                check, remedy = _REFUSALS.get(error.status, ("coordinator", "see that FARM_URL names a coordinator"))
                yield broken(check, f"{self.url}: {error}", remedy)
                return
        self._name, self.role, self.leads = me.name, me.role, me.leading
        yield ok("coordinator", f"{self.url} {'leads' if self.leads else 'stands by'}, with farm {me.version}")
        if me.protocol != PROTOCOL:
            detail = f"farm {version('stepfarm')} here is of an earlier release than {self.url}"
            yield warning("release", detail, "upgrade it before the coordinator's next upgrade")

    def check_token(self) -> Iterator[Finding]:
        if self.role == "worker":
            detail = f"{self._name} has the role worker, which may not see the rest of the farm"
            yield warning("token", detail, "for the other checks, use a viewer's token")
        else:
            yield ok("token", f"{self._name} has the role {self.role}")

    def examination(self) -> Examination | None:
        if self.role == "worker":
            return None
        with closing(Api(self._settings)) as api:
            return api.once.examine(_EXAMINATION_SECONDS)
