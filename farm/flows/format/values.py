"""The single values of the format: text, names, numbers, durations, paths."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from farm.core import limits
from farm.core.text import Speller, either, quoted, size_in_words
from farm.flows.document import Node
from farm.flows.format.shapes import Entry, Invalid, Json, ListOf, MapOf, Reading, Scalar, Writing
from farm.flows.format.templates import Masked, Templates, judge_templates
from farm.flows.names import SET_BY_FARM, WITHHELD

SAFE_INTEGER = 2**53 - 1

_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"[0-9]{1,16}(?:\.[0-9]{1,9})?"
_DURATION_PART = f"({_NUMBER}) ?(ms|s|m|h|d)"
_DURATION = f"^(?:{_DURATION_PART} ?)+$"
_SIZE = r"^([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([KMGTkmgt])(?:i?[Bb]?)$"
# Not `$5`, nor a `$name` inside a text, as jq has them.
_LOOKS_EXPANDED = re.compile(
    r"\$[A-Z_][A-Z0-9_]*\b|^\$[a-z]\w*(?=$|[/:])|\$\{[A-Za-z_]\w*[:}-]|\$\([A-Za-z]|(?:^|(?<=[:=]))~/|^~$"
)
_HASH = re.compile(r"\$[a-z0-9]+\$")  # as `crypt` writes one
_VARIABLE = "^[A-Za-z_][A-Za-z0-9_]*$"


def text_of(node: Node) -> str:
    if not isinstance(node.value, str):
        remedy = "; put it in quotes"
        if node.value is None:
            remedy = "; give it a value or leave it out"
        elif not node.text:
            remedy = '; put quotes around text that starts with "[" or "{" or holds ": "'
        raise Invalid(f"must be text, not {node.describe()}{remedy}")
    if "\0" in node.value:
        raise Invalid("must not hold a NUL character")
    return node.value


@dataclass(frozen=True)
class Text:
    empty: bool = False
    blank: bool = False  # may be nothing but white space
    trimmed: bool = False
    longest: int | None = None
    check: Callable[[str], object] | None = None
    templates: Templates | None = None

    def read(self, node: Node, name: str, reading: Reading) -> str:
        text = text_of(node)
        if not self.empty and not (text if self.blank else text.strip()):
            raise Invalid("must not be empty")
        if self.trimmed and text != text.strip():
            raise Invalid(f"must not start or end with white space, as {quoted(text)} does")
        if self.longest is not None and len(text) > self.longest:
            raise Invalid(f"has {len(text):,} characters, more than the limit of {self.longest:,}")
        if self.templates and "{{" in text:
            judge_templates(text, self.templates, node, name, reading)
        if self.check:
            self.check(text)
        return text

    def schema(self, writing: Writing) -> Json:
        bounds = ({} if self.empty else {"minLength": 1}) | ({"maxLength": self.longest} if self.longest else {})
        return {"type": "string", **bounds}


def whole_number(least: int, most: int = SAFE_INTEGER) -> Scalar:
    def parse(node: Node) -> int:
        value = node.value
        if type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not int:
            remedy = "; remove the quotes" if node.text.isdigit() and isinstance(value, str) else ""
            raise Invalid(f"must be a whole number, not {node.describe()}{remedy}")
        if not least <= value <= most:
            bound = f"at least {least}" if value < least else f"at most {most}"
            raise Invalid(f"must be {bound}, not {node.text[:40]}")
        return value

    return Scalar({"type": "integer", "minimum": least, "maximum": most}, parse)


def exactly(number: int) -> Scalar:
    def parse(node: Node) -> int:
        if isinstance(node.value, bool) or node.value != number:
            raise Invalid(f"can only be {number}, not {node.describe()}")
        return number

    return Scalar({"const": number}, parse)


def choice(*words: str) -> Scalar:
    def parse(node: Node) -> str:
        if node.value not in words:
            raise Invalid(f"must be {either(words)}, not {node.describe()}{Speller(words).hint(node.text)}")
        return node.text

    return Scalar({"enum": list(words)}, parse)


def _boolean(node: Node) -> bool:
    if not isinstance(node.value, bool):
        raise Invalid(f"must be true or false, not {node.describe()}")
    return node.value


def duration_ms(text: str) -> int | None:
    """The milliseconds in `90s`, `10m` or `1h30m`, or None for other text."""
    if len(text) > 100 or not re.fullmatch(_DURATION, text):
        return None
    return round(sum(float(amount) * _UNIT_MS[unit] for amount, unit in re.findall(_DURATION_PART, text)))


def _refuse_bare_number(spellings: list[str]) -> None:
    """It offers only those that would be taken. With none, the caller's general refusal fits better."""
    if spellings:
        *others, last = spellings
        raise Invalid(f"is ambiguous without a unit; write {', '.join(others)}{' or ' if others else ''}{last}")


def duration(least_ms: int) -> Scalar:
    def parse(node: Node) -> int:
        if re.fullmatch(_NUMBER, node.text):
            if least_ms and not float(node.text):
                raise Invalid("cannot be 0; leave it out, or give a duration such as 90s, 10m or 30d")
            fitting = (it for it in ("s", "m", "ms") if least_ms <= float(node.text) * _UNIT_MS[it] <= SAFE_INTEGER)
            _refuse_bare_number([node.text + it for it in fitting])
        if (milliseconds := duration_ms(node.text)) is None:
            hint = f"; did you mean {quoted(node.text.lower())}?" if duration_ms(node.text.lower()) else ""
            raise Invalid(f"must be a duration such as 90s, 10m or 1h30m, not {node.describe()}{hint}")
        if not least_ms <= milliseconds <= SAFE_INTEGER:
            raise Invalid(f"must be at least {least_ms}ms" if milliseconds < least_ms else "is too long")
        return milliseconds

    return Scalar({"type": "string", "pattern": _DURATION}, parse)


def _memory(node: Node) -> int:
    if re.fullmatch(r"0+(\.0+)? ?[a-z]{0,3}|-1|none|unlimited|false|off", node.text, re.IGNORECASE):
        raise Invalid('must be a size such as 512M or 4G; for no limit, leave it out here and in "defaults"')
    if re.fullmatch(_NUMBER, node.text):
        least, amount = limits.LEAST_MEMORY_BYTES, float(node.text)
        if least <= amount <= SAFE_INTEGER:  # bytes, as Docker and Kubernetes take them
            _refuse_bare_number([size_in_words(round(amount))])
        units = {"M": limits.MIB, "G": 1024 * limits.MIB}
        _refuse_bare_number([node.text + it for it, size in units.items() if least <= amount * size <= SAFE_INTEGER])
    if not (found := re.fullmatch(_SIZE, node.text)):
        raise Invalid(f"must be a size such as 512M or 4G, not {node.describe()}")
    size = round(float(found[1]) * (1024 << 10 * "KMGT".index(found[2].upper())))
    if size < limits.LEAST_MEMORY_BYTES:
        raise Invalid(f"must be at least {size_in_words(limits.LEAST_MEMORY_BYTES)}")
    if size > SAFE_INTEGER:
        raise Invalid("is too large")
    return size


def _check_components(path: str, whole: str) -> None:
    if any(part in ("", ".", "..") for part in path.split("/")):
        raise Invalid(f'must have no empty, "." or ".." part and no "/" at its end, as {quoted(whole)} does')


class RelativePath:
    """A path inside the checkout. The checkout itself, where that is allowed, is read as ""."""

    templates = "filled"

    def __init__(self, *, directory: bool) -> None:
        self._directory = directory

    def read(self, node: Node, name: str, reading: Reading) -> str:
        masked = Masked(Text(trimmed=True, templates="filled").read(node, name, reading), reading)
        path = masked.text
        if path.startswith("/") or "://" in path:
            raise Invalid(f"must be a relative path, not {quoted(node.text)}")
        if not reading.dialect.is_relayflows:
            if ".." in path.split("/"):
                raise Invalid(f'must stay inside the checkout, so it cannot hold "..", as {quoted(node.text)} does')
            path = "/".join(part for part in path.split("/") if part not in ("", "."))
            if not path and self._directory:
                return path
        _check_components(path, node.text)
        return masked.restore(path)

    def schema(self, writing: Writing) -> Json:
        return {"type": "string", "pattern": "^[^/]"}


def _check_surface(path: str) -> None:
    if path != "/":
        _check_components(re.sub(r"^([A-Za-z][A-Za-z0-9+.-]*://|/)", "", path), path)


def _check_cli(cli: str) -> None:
    if "/" not in cli and len(cli.split()) > 1:
        raise Invalid(f"must be a program's name or path with no arguments, not {quoted(cli)}")


def _check_model(model: str) -> None:
    if re.search("[\x00-\x1f\x7f-\x9f]", model):
        raise Invalid("must not hold control characters")


def _path_part(node: Node) -> str | int:
    if isinstance(node.value, str):
        return text_of(node)
    if type(node.value) not in (int, float):
        raise Invalid(f"must be a key (text) or an index (a whole number), not {node.describe()}")
    return int(COUNT.parse(node))


def _variable_name(node: Node) -> str:
    if not re.fullmatch(_VARIABLE, node.text):
        raise Invalid('must be made of letters, digits and "_", and not start with a digit')
    if SET_BY_FARM.fullmatch(node.text):
        raise Invalid("is a variable that farm sets itself; choose another name")
    return node.text


def _secret_name(node: Node) -> str:
    # The text is not quoted, since it may be the secret itself.
    if not re.fullmatch(_VARIABLE, text_of(node)):
        raise Invalid("must be a variable's name alone, such as NPM_TOKEN; its value comes from the environment")
    if SET_BY_FARM.fullmatch(node.text) or WITHHELD.fullmatch(node.text):
        raise Invalid(f"cannot be {quoted(node.text)}, which is farm's own and never passed on; choose another name")
    return node.text


class _TypedText:
    """`3.10`, `010` and `true` keep the characters that were typed."""

    templates = "filled"

    def read(self, node: Node, name: str, reading: Reading) -> str:
        if node.value is None:
            raise Invalid(f'has no value; put it in quotes: "{node.text}"')
        typed = replace(node, value=node.text) if node.text else node
        text = Text(empty=True, templates="filled").read(typed, name, reading)
        if (found := _LOOKS_EXPANDED.search(Masked(text, reading).text)) and not self._is_plain(text):
            remedy = 'write the value out, or have a command set it, as in export PATH="tools:$PATH"'
            if reading.dialect.options.templates:
                remedy += f". For the characters themselves, write ${{{{ '{found[0][0]}' }}}}{found[0][1:]}"
            raise Invalid(f"holds {quoted(found[0])}, which no shell expands here; {remedy}")
        return text

    def _is_plain(self, text: str) -> bool:
        return bool(_HASH.match(text))

    def schema(self, writing: Writing) -> Json:
        return {"type": ["string", "number", "boolean"]}


class _Argument(_TypedText):
    def read(self, node: Node, name: str, reading: Reading) -> str:
        argument = super().read(node, name, reading)
        if (size := len(argument.encode())) >= limits.ARGUMENT_BYTES:
            raise Invalid(f"takes {size:,} bytes, more than the limit of {limits.ARGUMENT_BYTES - 1:,}")
        if re.match(r"--?[A-Za-z][\w-]* ", argument):
            message = f"{quoted(argument)} reaches the CLI as one argument; give the flag and its value an item each"
            reading.problems.warn(node, message, "joined_arguments")
        return argument

    def _is_plain(self, text: str) -> bool:
        return super()._is_plain(text) or " " in text  # such as a prompt


class _Environment(MapOf):
    def read(self, node: Node, name: str, reading: Reading) -> Entry:
        variables = super().read(node, name, reading)
        for variable, value in variables.items():
            if (size := len(f"{variable}={value}\0".encode())) > limits.ARGUMENT_BYTES:
                message = f"{quoted(variable)} takes {size:,} bytes, more than the limit of {limits.ARGUMENT_BYTES:,}"
                reading.error(variables.nodes[variable], f"{message} for one variable; keep the value in a file")
        return variables


def json_value(node: Node, reading: Reading) -> Any:
    """Free-form data, with anything that JSON or the journal cannot hold reported and replaced."""
    if isinstance(node.value, dict):
        return {json_text(node.key(key), reading): json_value(child, reading) for key, child in node.entries.items()}
    if isinstance(node.value, list):
        return [json_value(item, reading) for item in node.items]
    if isinstance(node.value, float) and not math.isfinite(node.value):
        reading.error(node, f"{node.text[:40]} is not a number that JSON can hold")
        return 1
    return json_text(node, reading) if isinstance(node.value, str) else node.value


def check_number_as_typed(node: Node, reading: Reading) -> None:
    """Where nothing declares a type, `3.10` or `010` is more likely a version or a code than a number."""
    if type(node.value) in (int, float) and abs(node.value) < math.inf and repr(node.value) != node.text:
        reading.error(node, f"{node.text[:40]} would become {repr(node.value)[:40]}; write that, or put it in quotes")


def json_text(node: Node, reading: Reading) -> str:
    if "\0" in node.text:
        reading.error(node, "this text must not hold a NUL character")
    return node.text


class FreeMap:
    def read(self, node: Node, name: str, reading: Reading) -> Any:
        if not isinstance(node.value, dict):
            raise Invalid(f"must be a map, not {node.describe()}")
        return json_value(node, reading)

    def schema(self, writing: Writing) -> Json:
        return {"type": "object"}


ANY_TEXT = Text(empty=True)
NAME = Text(longest=limits.NAME_CHARACTERS)
OWN_NAME = replace(NAME, templates="literal")
TRIMMED_NAME = replace(NAME, trimmed=True, templates="fixed")
CLI = replace(TRIMMED_NAME, check=_check_cli)
MODEL = replace(TRIMMED_NAME, check=_check_model)
BODY = Text(templates="filled")
SURFACE = Text(trimmed=True, check=_check_surface, templates="fixed")
BOOLEAN = Scalar({"type": "boolean"}, _boolean)
MEMORY = Scalar({"type": "string", "pattern": _SIZE}, _memory)
COUNT = whole_number(0)
POSITIVE = whole_number(1)
VALUE_PATH = ListOf(Scalar({"type": ["string", "integer"], "minimum": 0}, _path_part))
ENVIRONMENT = _Environment(Scalar({"pattern": _VARIABLE}, _variable_name), _TypedText())
ARGUMENTS = ListOf(_Argument())
SECRETS = ListOf(Scalar({"type": "string", "pattern": _VARIABLE}, _secret_name), distinct=True)
