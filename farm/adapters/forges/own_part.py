"""Farm's own part of a pull request's title and body, which is all that it rewrites.

The part stands between two comments. The first holds a digest of the title and of each line that farm wrote, so farm
needs no record of its own to know what a person has changed since, even inside the part.
"""

import hashlib
import re
from base64 import b64encode
from collections.abc import Callable

from farm.core.model.pull_request import PullTexts
from farm.core.untrusted_text import cut

_BODY_CHARACTERS = 65_000  # GitHub takes 65,536
_LEAST_CHARACTERS = 500  # of farm's part, however much people have written
_TITLE_CHARACTERS = 200  # that are compared, since forges cut a long one
_DIGEST_BYTES, _DIGEST_CHARACTERS = 3, 4
_BREAK = "\N{ZERO WIDTH SPACE}"

_BEGINS = re.compile(r"<!-- farm's part begins ([\w+/]*):([\w+/]*) -->")
_END = "<!-- farm's part ends -->"
_LIKE_A_MARK = re.compile(r"<(?=!-- farm's part )")
_DRAFT_MARK = re.compile(r"(?:\s*(?:(?:WIP|Draft):|[\[(](?:WIP|Draft)[\])]))+", re.IGNORECASE)  # forges drop these

# 0.1.0 wrote no marks, so its part is known by the shape of its lines.
_OLD_OPENING = re.compile(r"^(?:For the ticket \S+(?:, \S+|\.)|From run \w+ of the flow `.*`\.)$", re.MULTILINE)
_OLD_LINE = re.compile(
    rf"{_OLD_OPENING.pattern}"
    r"|\*\*Spend:\*\* \$.* out(?:, partly estimated)?(?:, beyond that of run \w+, which this one retries)?"
    r"|Of [\d,]+ turns, the last \d+:|\*\*\d+\. .+\*\*: (?:success|failure|no report that counted)"
    r"|- (?:Completed|Not completed|Issues discovered|Verification):.*|- Gate `.+`: (?:passed|failed)"
    r"|- `.+`: (?:succeeded|skipped|canceled|\*\*failed\*\*).*|  - \w+: (?:passed|\*\*failed\*\*).*"
    r"|- and [\d,]+ more steps|\[farm left out the rest\]"
)


def marked(wanted: PullTexts) -> PullTexts:
    """For a new pull request."""
    return PullTexts(title=wanted.title, body=_part(wanted, _BODY_CHARACTERS))


def rewritten(present: PullTexts, wanted: PullTexts) -> PullTexts:
    """What people wrote inside farm's part moves below it."""
    body, title = present.body.replace("\r\n", "\n"), present.title
    if mark := _BEGINS.search(body):
        inside, _, after = body[mark.end() :].partition(_END)
        own = _digests_in(mark[2])
        before, inside = body[: mark.start()], _without(inside, lambda line: _line_digest(line) in own)
        title = wanted.title if _title_digest(title) in _digests_in(mark[1]) else title
    elif opening := _OLD_OPENING.search(body):
        before, inside, after = body[: opening.start()], _without(body[opening.start() :], _OLD_LINE.fullmatch), ""
    else:  # a person opened it, or a flow of 0.1.0 gave it a body of its own
        same = re.search(rf"^{re.escape(wanted.body.strip())}$", body, re.MULTILINE) if wanted.body.strip() else None
        before, inside, after = (body[: same.start()], "", body[same.end() :]) if same else (body, "", "")
    before, inside, after = (it.strip("\n").rstrip() for it in (before, inside, after))
    part = _part(wanted, _BODY_CHARACTERS - len(before + inside + after))
    return PullTexts(title=title, body="\n\n".join(filter(None, (before, part, inside, after))))


def _part(wanted: PullTexts, room: int) -> str:
    """No text in it can pass for a mark."""
    text = _LIKE_A_MARK.sub(f"<{_BREAK}", wanted.body.replace("\r\n", "\n")).strip("\n")
    draft = _DRAFT_MARK.match(wanted.title)
    titles = _title_digest(wanted.title) + (_title_digest(wanted.title[draft.end() :]) if draft else "")
    while True:
        lines = "".join(dict.fromkeys(_line_digest(it) for it in text.split("\n") if it.strip()))
        part = f"<!-- farm's part begins {titles}:{lines} -->\n\n{text}\n\n{_END}"
        if len(part) <= room or len(text) <= _LEAST_CHARACTERS:
            return part
        text = cut(text, len(text) * 19 // 20)


def _without(text: str, is_own: Callable[[str], object]) -> str:
    kept = "\n".join(line for line in text.split("\n") if not is_own(line))
    return re.sub(r"\n{3,}", "\n\n", kept)


def _title_digest(title: str) -> str:
    return _digest(" ".join(title.replace(_BREAK, "").split())[:_TITLE_CHARACTERS])


def _line_digest(line: str) -> str:
    """Of its letters, since a forge may trim or escape the rest."""
    return _digest(re.sub(r"\W", "", line) or line.replace(_BREAK, "").strip())


def _digest(text: str) -> str:
    return b64encode(hashlib.sha256(text.encode(errors="replace")).digest()[:_DIGEST_BYTES]).decode()


def _digests_in(text: str) -> set[str]:
    return {text[at : at + _DIGEST_CHARACTERS] for at in range(0, len(text), _DIGEST_CHARACTERS)}
