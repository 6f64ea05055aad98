"""Other people's text, made fit for a prompt or a comment."""

import hashlib
import re

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_BREAK = "\N{ZERO WIDTH SPACE}"
_A_TICKET = r":?\s++(?:issues?\s++)?(?:\S{0,8}http|[a-z][a-z0-9]{0,9}-\d)"  # its address or its key
# Unlike a backslash, the break works inside code as well as outside it, and does not show in a plain-text tracker.
_ACTIVE = re.compile(
    r"(?<![a-z0-9])@(?=\S)"  # a mention
    r"|<(?=[a-z/!?])"  # HTML, and so a marker
    r"|&(?=#|[a-z]{2,32};)"  # any of these, spelt as an entity
    r"|[#!](?=\d)|!(?=\[)"  # another ticket's number, or an image
    rf"|\b(?:clos(?=(?:e[sd]?|ing){_A_TICKET})|fi(?=x(?:e[sd]|ing)?{_A_TICKET})"
    rf"|re(?=(?:solv(?:e[sd]?|ing)|open(?:s|ed)?){_A_TICKET})"
    rf"|(?:com|im)(?=(?:plete[sd]?|plement(?:s|ed|ing)?){_A_TICKET}))",  # a keyword that would close it
    re.IGNORECASE,
)


def bounded(text: str, characters: int) -> str:
    """Its start and its end, if it is longer than that, and nothing that cannot be stored."""
    if len(text) > characters:
        gap = "\n[farm left out {:,} characters here]\n"
        kept = max(characters - len(gap.format(len(text))), 0)
        text = text[: kept - kept // 3] + gap.format(len(text) - kept) + text[len(text) - kept // 3 :]
    return _UNSTORABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def cut(text: str, characters: int) -> str:
    """Only its start, since a piece from the middle of an inert text need not be inert."""
    notice = "\n[farm left out the rest]"
    return bounded(text if len(text) <= characters else text[: characters - len(notice)] + notice, characters)


def shares_of(lengths: list[int], characters: int) -> list[int]:
    """How much of each text fits, if only the longest are cut."""
    shares = [0] * len(lengths)
    for done, index in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        shares[index] = min(lengths[index], characters // (len(lengths) - done))
        characters -= shares[index]
    return shares


def inert(text: str) -> str:
    """It reads the same, but makes a tracker do nothing."""
    return _ACTIVE.sub(rf"\g<0>{_BREAK}", text)


def fenced(text: str) -> str:
    fence = "`" * max((len(run) + 1 for run in re.findall("``+", text)), default=3)
    return f"{fence}\n{text}\n{fence}"


def as_data(title: str, text: str) -> str:
    """Between two lines that hold the text's own hash, which is why the text cannot hold the closing one."""
    mark = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
    return f"--- {mark} start of data: {title}\n{text}\n--- {mark} end of data: {title}"


def data_in(prompt: str, title: str) -> str:
    """What `as_data` put there first under this title."""
    start = re.search(rf"^--- (\w{{16}}) start of data: {re.escape(title)}\n", prompt, re.MULTILINE)
    return prompt[start.end() :].partition(f"\n--- {start[1]} end of data")[0] if start else ""
