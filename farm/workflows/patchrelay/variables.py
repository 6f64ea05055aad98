"""`${VAR}` and `${VAR:-fallback}` in patchrelay's files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dotenv import dotenv_values

from farm.errors import FarmError
from farm.flows.document import Node
from farm.flows.problems import Place, Report, printable

_ENV_FILES = ("runtime.env", "service.env")
_REFERENCE = re.compile(r"\$\{([A-Z0-9_]+)(?::-([^{}]*))?\}")
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(^|_|API)KEY$")
_URL_WITH_LOGIN = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
_SHORTEST_SECRET = 8  # a shorter value would be found in ordinary text


class Variables:
    """Those of the env files beside a config, beneath this process's."""

    def __init__(self, config: Path, root: Node) -> None:
        layers = [*(_read(config.parent / name) for name in _ENV_FILES), dict(os.environ)]
        self._values = {name: value for layer in layers for name, value in layer.items()}
        self._declared = set(_named_as_secrets(root))
        self._secrets = {
            value: name
            for layer in layers
            for name, value in layer.items()
            if self._is_named_like_a_secret(name) and len(value) >= _SHORTEST_SECRET
        }

    def expand(self, text: str, place: Place, report: Report) -> tuple[str, list[str]]:
        """The text, and the names of the secrets in it, which stay as they were written."""
        withheld = []

        def value_of(reference: re.Match[str]) -> str:
            name, fallback = reference.groups()
            value = self._values.get(name, "")
            if self._is_named_like_a_secret(name) or _URL_WITH_LOGIN.search(value) or self.masked(value) != value:
                withheld.append(name)
                return f"${{{name}}}"
            if name not in self._values and fallback is None:
                where = f"export it, or put it in {_ENV_FILES[0]} beside the imported file"
                report.warn(place, f"{name} is not set, so it counts as empty; {where}", "variable_unset")
            return value or fallback or ""

        return _REFERENCE.sub(value_of, text), withheld

    def masked(self, text: str) -> str:
        for value in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(value, f"${{{self._secrets[value]}}}")
        return text

    def _is_named_like_a_secret(self, name: str) -> bool:
        return name in self._declared or bool(_SECRET_NAME.search(name))


def _read(path: Path) -> dict[str, str]:
    try:
        values = dotenv_values(path, interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise FarmError(printable(f"cannot read {path}: {cause}")) from None
    return {name: value for name, value in values.items() if value is not None}


def _named_as_secrets(node: Node) -> Iterator[str]:
    for key, child in node.entries.items():
        yield from [child.text] if key.endswith("_env") else _named_as_secrets(child)
