"""What a program prints, on its way to the log and the output: masked, decoded and bounded."""

import base64
import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, quote_plus

from farm.core import limits
from farm.core.text import MASK
from farm.worker.processes.pipes import Listener

_SHORTEST_BASE64_PART = 6  # fewer characters would turn up in other text by chance
_BASE64_WIDTHS = (64, 76)  # where `openssl` and `base64` wrap their lines
_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_ESCAPED_FOR_HTML = {ord(char): f"\\u{ord(char):04x}" for char in "<>&"}

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_SURROGATE = re.compile("[\ud800-\udfff]")


def forms_of(value: str) -> set[bytes]:
    """The forms in which programs print a secret without meaning to hide it."""
    if not (whole := value.strip()):
        return set()
    # A line of punctuation, such as a JSON key file's brace, tells nothing, and masking it would break all JSON.
    lines = {line.strip() for line in whole.splitlines() if any(map(str.isalnum, line))}
    texts = {whole, *lines}
    texts |= {_raw(text).decode(errors="replace") for text in texts}  # as it reads once it has been decoded
    forms = {_raw(form) for text in texts for form in (text, *_quoted(text), *_url_encoded(text))}
    for encoded in _base64(_raw(whole), _raw(value)):
        forms |= {encoded, encoded.translate(_URL_SAFE), quote(encoded, safe="").encode()}
    return forms


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _quoted(text: str) -> Iterator[str]:
    for ascii_only in (True, False):
        escaped = json.dumps(text, ensure_ascii=ascii_only)[1:-1]
        yield from (escaped, escaped.replace("/", "\\/"), escaped.translate(_ESCAPED_FOR_HTML))
        yield json.dumps(escaped, ensure_ascii=ascii_only)[1:-1]  # JSON inside a JSON string
    yield repr(text)[1:-1]
    yield from (text.replace("'", apostrophe) for apostrophe in ("'\\''", "'\"'\"'"))  # as shells quote


def _url_encoded(text: str) -> Iterator[str]:
    raw = _raw(text)
    for encoded in (quote(raw), quote(raw, safe=""), quote(raw, safe="!*'()"), quote_plus(raw)):
        yield from (encoded, re.sub("%..", lambda escape: escape[0].lower(), encoded))


def _base64(whole: bytes, as_set: bytes) -> Iterator[bytes]:
    for data in {whole, whole + b"\n", as_set, as_set + b"\n"}:
        yield (encoded := base64.b64encode(data))
        for width in _BASE64_WIDTHS:
            lines = (encoded[start : start + width] for start in range(0, len(encoded), width))
            yield from (line for line in lines if len(line) >= _SHORTEST_BASE64_PART)
    # Inside longer data, as in `user:password`, it starts at one of three offsets, and shares its end characters.
    for offset in range(3):
        first, last = (offset * 8 + 5) // 6, (offset + len(whole)) * 8 // 6
        if len(part := base64.b64encode(bytes(offset) + whole)[first:last]) >= _SHORTEST_BASE64_PART:
            yield part


def sanitized(text: str) -> str:
    """Replace lone surrogates, which JSON escapes and odd file names bring, and which UTF-8 cannot hold."""
    return _SURROGATE.sub("\ufffd", text)


def last_bytes(data: bytes | bytearray, count: int) -> str:
    """The text of the last `count` bytes, less a character that the cut would split."""
    if len(data) > count:
        start = len(data) - count
        data = data[start : start + 3].lstrip(_CONTINUATION_BYTES) + data[start + 3 :]
    return data.decode(errors="replace")


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        given = set(values)
        self.values = {it.strip() for it in given}
        # Longest first, so that a secret which holds another is masked whole.
        self._forms = sorted({form for value in given for form in forms_of(value)}, key=len, reverse=True)

    def add(self, others: "Secrets") -> None:
        self.values = self.values | others.values
        self._forms = sorted({*self._forms, *others._forms}, key=len, reverse=True)

    def in_lower_case(self) -> "Secrets":
        """As they read in a host's name."""
        lowered = Secrets()
        lowered._forms = [value.lower() for value in self._forms]
        return lowered

    def clean(self, text: str) -> str:
        """The text as it may leave the worker."""
        text = sanitized(text)
        return self.mask(text.encode()).decode(errors="replace") if self._forms else text

    def mask(self, data: bytes) -> bytes:
        return found.sub(MASK.encode(), data) if (found := self._those_in(data)) else data

    def undecided_from(self, data: bytes) -> int:
        """Where the end of `data` that may yet turn out to be a secret begins."""
        cut = self._unfinished_secret(data, 0)
        if cut < len(data) and (found := self._those_in(data)):
            for whole in found.finditer(data):
                if whole.start() < cut < whole.end():
                    cut = self._unfinished_secret(data, whole.end())
        return cut

    def _those_in(self, data: bytes) -> re.Pattern[bytes] | None:
        # Most data holds none, and a plain search for each is far quicker than one pattern of them all.
        present = [re.escape(value) for value in self._forms if value in data]
        return re.compile(b"|".join(present)) if present else None

    def _unfinished_secret(self, data: bytes, earliest: int) -> int:
        cut = len(data)
        for value in self._forms:
            start = max(earliest, len(data) - len(value) + 1)
            while 0 <= (start := data.find(value[0], start)) < cut and not value.startswith(data[start:]):
                start += 1
            if start >= 0:
                cut = min(cut, start)
        return cut


class Stream:
    """One of a program's streams. It is logged as it comes, and its last `keep` bytes are kept."""

    def __init__(self, log: Callable[[str], None], secrets: Secrets, keep: int = limits.OUTPUT_TAIL_BYTES) -> None:
        self.size = 0
        self._log = log
        self._secrets = secrets
        self._keep = keep
        self._kept = bytearray()
        self._held = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def feed(self, data: bytes) -> None:
        """Take the next bytes, or none at the end."""
        ended = not data
        self.size += len(data)
        data = self._held + data
        cut = len(data) if ended else self._secrets.undecided_from(data)
        data, self._held = self._secrets.mask(data[:cut]), data[cut:]
        self._kept += data
        del self._kept[: -self._keep - 1]  # one byte more, by which `tail` knows of the cut
        if text := self._decoder.decode(data, ended):
            self._log(text)

    def tail(self, count: int = limits.OUTPUT_TAIL_BYTES) -> str:
        return last_bytes(self._kept, count)


class Capture(Listener):
    """Listens to a program that is told nothing."""

    def __init__(self, log: Callable[[str], None], secrets: Secrets, keep: int = limits.OUTPUT_TAIL_BYTES) -> None:
        self.stdout = Stream(log, secrets, keep)
        self.stderr = Stream(log, secrets)

    def on_stdout(self, data: bytes) -> None:
        self.stdout.feed(data)

    def on_stderr(self, data: bytes) -> None:
        self.stderr.feed(data)

    def excerpt(self) -> str:
        """The end of stdout, then the end of stderr. Neither can crowd the other out."""
        room = limits.DIAGNOSTIC_BYTES - 1
        errors = self.stderr.tail(room - min(self.stdout.size, room // 2))
        printed = self.stdout.tail(room - min(self.stderr.size, room // 2))
        return printed + ("\n" if errors and printed and not printed.endswith("\n") else "") + errors
