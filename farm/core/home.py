"""Where farm keeps its files on this host, and the token of the farm that lives there."""

import hashlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from farm.core.errors import FarmError

if TYPE_CHECKING:
    from farm.core.settings import Settings

SYSTEM_CACHE = Path("/var/cache/farm")
_KEY_FILE = "encryption-key"


def place_of_home(settings: "Settings") -> Path:
    """It may not be there yet."""
    return _absolute(settings.home or platformdirs.user_data_path("farm"))


def home_of(settings: "Settings") -> Path:
    home = place_of_home(settings)
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(home, os.R_OK | os.W_OK | os.X_OK):
            raise FarmError(f"cannot use {home} as farm's home: it is not writable. Set FARM_HOME to another folder.")
        # Whoever can change the home chooses the token, and the address that it is sent to.
        status = home.stat()
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            raise FarmError(
                f"cannot use {home} as farm's home: another user owns it or may write to it. "
                "Set FARM_HOME to a folder that only you can change."
            )
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise FarmError(f"cannot use {home} as farm's home: {cause}. Set FARM_HOME to another folder.") from None
    return home


def cache_of(settings: "Settings") -> Path:
    # Root's Postgres runs as another user, who cannot enter root's home.
    default = SYSTEM_CACHE if os.geteuid() == 0 else platformdirs.user_cache_path("farm")
    return _absolute(settings.cache or default)


def saved_in(home: Path) -> Path:
    """Where `farm run` keeps what it undoes in the user's directory, in a folder for each run."""
    return home / "saved"


def opened_in(home: Path, run: str) -> Path:
    """Where a person's copies of a run's files are, in a folder for each step."""
    return home / "opened" / run


def conversations_in(home: Path, run: str, step: str) -> Path:
    """Where a sandboxed CLI keeps those of one step."""
    return home / "conversations" / run / hashlib.sha256(step.encode()).hexdigest()[:16]


def token_of(settings: "Settings") -> str:
    return settings.token or _secret_in(home_of(settings) / "token", "token")


def owners_token_of(settings: "Settings") -> str:
    return token_of(settings.model_copy(update={"token": None}) if settings.has_granted_token else settings)


def encryption_key_of(settings: "Settings") -> str:
    return settings.encryption_key or _secret_in(home_of(settings) / _KEY_FILE, "key")


def known_encryption_keys(settings: "Settings") -> Iterator[str]:
    """The one that encrypts, and earlier ones in files such as `encryption-key.old`. It makes none."""
    if settings.encryption_key:
        yield settings.encryption_key
    for path in sorted(home_of(settings).glob(f"{_KEY_FILE}*")):
        with suppress(FarmError):  # one that cannot be read must not hide the others
            yield _secret_in(path, "key", create=False)


def _secret_in(path: Path, what: str, *, create: bool = True) -> str:
    try:
        if create and not path.exists():
            _create_token(path)
        secret = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise FarmError(f"cannot use the {what} in {path}: {error}") from None
    if not secret:
        raise FarmError(f"{path} is empty. Delete it, and farm makes a new {what}.")
    return secret


def _absolute(path: Path) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111 - pathlib raises on `~unknown` and on loops


def _create_token(path: Path) -> None:
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".token-") as draft:
        draft.write(secrets.token_hex(24) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # A link appears whole or not at all, so the first of several commands wins.
            os.link(draft.name, path)
