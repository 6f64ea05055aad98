"""Which agent CLIs farm knows, and which variables are theirs. The adapters themselves load on demand."""

import importlib
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from farm.adapters.agents.conversation import Conversation

_VARIABLE_PREFIXES = {
    "claude": ("ANTHROPIC_", "CLAUDE_"),
    "codex": ("OPENAI_", "AZURE_OPENAI_", "CODEX_"),
}
_ALL_PREFIXES = tuple(prefix for prefixes in _VARIABLE_PREFIXES.values() for prefix in prefixes)
_KEY_NAME = re.compile(r"_(KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE|HEADERS)(_BEDROCK)?$")

KNOWN_CLIS: tuple[str, ...] = tuple(_VARIABLE_PREFIXES)


def is_wrapper(cli: str) -> bool:
    return PurePath(cli).name not in KNOWN_CLIS


def adapter_for(cli: str) -> "type[Conversation]":
    """The base name picks the adapter; any other program is taken to be a wrapper."""
    module = importlib.import_module(f"farm.adapters.agents.{'wrapper' if is_wrapper(cli) else PurePath(cli).name}")
    adapter: type[Conversation] = module.ADAPTER
    return adapter


def variables_of(cli: str, environ: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """The names in `environ` of a CLI's keys and settings, and of the keys alone."""
    prefixes = _VARIABLE_PREFIXES.get(PurePath(cli).name, ())
    adapter = adapter_for(cli)
    provider_keys = adapter.provider_keys(environ) & environ.keys()
    names = {name for name in environ if name.startswith(prefixes + adapter.setting_prefixes(environ))}
    return names | provider_keys, set(filter(_KEY_NAME.search, names)) | provider_keys


def is_key(name: str) -> bool:
    """Whether a variable holds the key of any known CLI."""
    return name.startswith(_ALL_PREFIXES) and bool(_KEY_NAME.search(name))
