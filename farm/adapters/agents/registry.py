"""Which agent CLIs farm knows, and which variables are theirs. The adapters themselves load on demand."""

import importlib
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from farm.adapters.agents.conversation import Conversation

# Those of the providers that opencode and pi know. Keys that open more than models, such as GITHUB_TOKEN, HF_TOKEN
# and AWS_SECRET_ACCESS_KEY, are left for the user to hand on.
_PROVIDERS = (
    *("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_", "AZURE_API_KEY", "AZURE_RESOURCE_NAME", "OPENCODE_API_KEY"),
    *("GEMINI_", "GOOGLE_GENERATIVE_AI_", "GOOGLE_CLOUD_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    *("AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION", "AI_GATEWAY_", "OPENROUTER_", "COPILOT_GITHUB_TOKEN", "CEREBRAS_"),
    *("DEEPINFRA_", "DEEPSEEK_", "FIREWORKS_", "GROQ_", "KIMI_", "MINIMAX_", "MISTRAL_", "MOONSHOT_", "TOGETHER_"),
    *("XAI_", "XIAOMI_", "ZAI_", "ZHIPU_", "ANT_LING_", "BASETEN_", "META_API_KEY", "NVIDIA_API_KEY"),
    *("QWEN_TOKEN_PLAN_", "RADIUS_API_KEY", "TYPESAFE_API_KEY"),
)
_VARIABLE_PREFIXES = {
    "claude": ("ANTHROPIC_", "CLAUDE_"),
    "codex": ("OPENAI_", "AZURE_OPENAI_", "CODEX_"),
    "opencode": ("OPENCODE_", *_PROVIDERS),
    "pi": ("PI_", *_PROVIDERS),
}
_ALL_PREFIXES = tuple(prefix for prefixes in _VARIABLE_PREFIXES.values() for prefix in prefixes)
_KEY_NAME = re.compile(r"_(KEY|TOKEN|SECRET|PASSWORD|PASSPHRASE|HEADERS)(_BEDROCK)?$|_AUTH_CONTENT$")
# A configuration may name variables like these beside its keys, and masking them would garble ordinary text.
_PLAIN_NAME = re.compile(r"(^|_)(BASE_URL|ENDPOINT|HOST|PORT|MODEL|REGION|HOME|DIR|PATH|USER)$")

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
    keys = {*filter(_KEY_NAME.search, names), *(name for name in provider_keys if not _PLAIN_NAME.search(name))}
    return names | provider_keys, keys


def is_key(name: str) -> bool:
    """Whether a variable holds the key of any known CLI."""
    return name.startswith(_ALL_PREFIXES) and bool(_KEY_NAME.search(name))
