"""What may not stand in a text that farm writes for the people on a ticket."""

import re

from farm.tickets.rules import entries, jobs

_INNER = re.compile(
    r"\b(?:(?i:walks?|(?:re)?visit(?:s|ed)?|mailbox(?:es)?|nodes?|routes?|chores?|snapshots?|gates?|verdicts?|forges?"
    r"|hitl|outbox|journal|coordinator|polls?)|None|[a-z]+(?:_[a-z]+)+|[a-z]+[A-Z]\w+)\b"
)
_CODE = re.compile(r"(`+).+?\1", re.DOTALL)  # a command to type, or a program's output
_HEADING = re.compile(r"#+ .*|\*\*[^*]+\*\*:?|.*:")


def inner_words(text):
    return _INNER.findall(_CODE.sub("", text))


def faults_in(text):
    """Inner words, labels in capitals, and headings with nothing beneath them."""
    lines = [line for it in text.splitlines() if (line := it.strip("> "))]
    is_heading = [bool(_HEADING.fullmatch(it)) for it in _CODE.sub("code", "\n".join(lines)).splitlines()]
    empty = [f"the heading on line {n + 1}" for n, it in enumerate(is_heading) if it and all(is_heading[n + 1 : n + 2])]
    return (
        inner_words(text) + re.findall(r"^[A-Z ]{5,}:", _CODE.sub("", text), re.M) + empty + ["nothing"] * (not lines)
    )


def written_in(journal):
    """Each text for people that a walk has issued, after its kind."""
    for action in (it.action for it in journal if isinstance(it, entries.JobIssued)):
        match action:
            case jobs.Comment():
                yield action.marker.rpartition(":")[2], action.text
            case jobs.OpenMailbox():
                yield "description", action.description
            case jobs.PostSessionUpdate():
                yield action.narration.kind, action.narration.text
            case jobs.OpenPull():
                yield "body", action.body
