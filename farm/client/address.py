"""Where a command finds its farm: where the settings say, or else the local one, which is started if need be."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from farm.client.local import control
from farm.client.local.layout import Layout, loopback_url
from farm.core.errors import FarmError
from farm.core.home import home_of, token_of
from farm.core.settings import Settings


@dataclass(frozen=True)
class Address:
    urls: tuple[str, ...]  # a leader and its standbys, in any order
    token: str = field(repr=False)
    local: bool = False


def url_file(settings: Settings) -> Path:
    """`farm serve` on the user's own servers leaves its address here, for commands with the same settings."""
    return home_of(settings) / "url"


def find_coordinator(settings: Settings) -> Address:
    if settings.url:
        urls = tuple(map(_checked, settings.url.split(",")))
        return Address(urls, settings.token or _token_for_own_url(settings))
    if settings.database_url:
        if not url_file(settings).exists():
            raise FarmError(
                "FARM_DATABASE_URL is set, but no `farm serve` has run from this FARM_HOME. "
                "Start one, or set FARM_URL and FARM_TOKEN, or unset FARM_DATABASE_URL to use the local farm."
            )
        return Address((url_file(settings).read_text(),), token_of(settings))
    farm = control.ensure_running(settings)
    return Address((farm.url,), settings.token or farm.token, local=True)


def find_running_coordinators(settings: Settings) -> Address | None:
    """It starts nothing, and asks no supervisor. None if the local farm is meant, and is not running.

    One that runs may have no coordinator, and so no URL.
    """
    from farm.client.local.processes import RecordedProcess

    if settings.url or settings.database_url:
        return find_coordinator(settings)
    if not control.is_running(settings):
        return None
    layout = Layout(home_of(settings))
    own = RecordedProcess(layout.record("coordinator"))
    # The supervisor holds the farm's port even if it was never asked for a coordinator, and restarts one that it was.
    has_own = own.pid is not None or (own.record.exists() and layout.is_supervised)
    urls = _local_urls(layout) if has_own else tuple(layout.foreground_coordinators())
    return Address(urls, token_of(settings), local=True)


def find_redis(settings: Settings) -> str:
    if settings.redis_url:
        from farm.core.redis_fitness import require_access

        require_access(settings.redis_url)
        return settings.redis_url
    if settings.url or settings.database_url:
        raise FarmError(
            "this command needs the farm's Redis too: set FARM_REDIS_URL to the coordinator's "
            "(for a local farm, `farm up --json` prints it)"
        )
    return control.ensure_running(settings).redis_url


def foreign_variables(settings: Settings) -> list[str]:
    """Those that name another farm than the local one. What `up --json` prints may be exported, and does not."""
    from farm.client.local.servers import Postgres, Redis

    layout = Layout(home_of(settings))
    given_and_own = {
        "FARM_URL": (settings.url and settings.url.rstrip("/"), _local_urls(layout)),
        "FARM_DATABASE_URL": (settings.database_url, (Postgres(Path(), layout.postgres).url,)),
        "FARM_REDIS_URL": (settings.redis_url, (Redis(Path(), layout.redis).url,)),
    }
    return [name for name, (given, own) in given_and_own.items() if given and given not in own]


def _local_urls(layout: Layout) -> tuple[str, ...]:
    own = [loopback_url(port)] if (port := layout.last_port("coordinator")) else []
    return *layout.foreground_coordinators(), *own


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        usable = False
    if not usable:
        raise FarmError("FARM_URL is not a coordinator's address; write it like http://host:8765")
    return url.strip().rstrip("/")


def _token_for_own_url(settings: Settings) -> str:
    # The home's token goes only to the coordinator that was started from that home.
    if url_file(settings).exists() and url_file(settings).read_text() == (settings.url or "").rstrip("/"):
        return token_of(settings)
    raise FarmError("FARM_URL is set but FARM_TOKEN is not; set it to the coordinator's token")
