"""Sends the files that a run starts from, less the objects that the farm has already."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from farm import limits
from farm.checkouts.git import lines
from farm.checkouts.taking import Taken
from farm.checkouts.transfer import sending
from farm.link import Link, Refused

_HISTORY_SAMPLED = 10_000
_MOST_ASKED = 5 * limits.OBJECTS_ASKED  # past this, the farm has hardly any of them
_NOT_WHOLE = 422


@dataclass
class Sent:
    objects: int = 0
    bytes: int = 0  # of packs and of questions alike


def upload(link: Link, run: str, taken: Taken) -> Sent:
    return _Upload(link, run, taken).send()


class _Upload:
    def __init__(self, link: Link, run: str, taken: Taken) -> None:
        self._link, self._run, self._git, self._snapshot = link, run, taken.git, taken.id
        self._sent = Sent()

    def send(self) -> Sent:
        try:
            self._put(self._lacking())
        except Refused as refusal:
            if refusal.status != _NOT_WHOLE:
                raise
            # The farm had an object without all that it reaches, or has pruned one since it was asked.
            self._put(self._walk([], "--objects"))
        return self._sent

    def _lacking(self) -> list[bytes]:
        """It asks of commits, then folders, then the rest, since each answer spares many questions."""
        history = self._walk([], f"--max-count={_HISTORY_SAMPLED}")
        known = self._known([commit for age, commit in enumerate(history) if age < 8 or age.bit_count() == 1])
        edges = self._walk(known, "--objects-edge", "--filter=blob:none", "--max-count=1")
        known |= self._known([line for line in edges if b" " in line])
        listed = self._walk(known, "--objects-edge")
        known = self._known([line for line in listed if not line.startswith(b"-")][:_MOST_ASKED])
        return [line for line in listed if line[:40].decode() not in known]

    def _walk(self, known: Iterable[str], *options: str) -> list[bytes]:
        """Lines of an id and perhaps a path. One that starts with a dash is a commit to make deltas against."""
        revisions = lines([self._snapshot, *(f"^{it}" for it in known)])
        return self._git.run("rev-list", *options, "--stdin", input=revisions).split(b"\n")[:-1]

    def _known(self, listed: Sequence[bytes]) -> set[str]:
        known = set()
        for start in range(0, len(listed), limits.OBJECTS_ASKED):
            ids = [line[:40].decode() for line in listed[start : start + limits.OBJECTS_ASKED]]
            response = self._link.request("POST", "/snapshots/known", json={"haves": ids})
            self._sent.bytes += int(response.request.headers["content-length"])
            known.update(response.json())
        return known

    def _put(self, listed: Sequence[bytes]) -> None:
        with tempfile.TemporaryFile() as pack:
            wanted = b"".join(line + b"\n" for line in listed)
            self._git.run("pack-objects", "--stdout", "--quiet", "--delta-base-offset", input=wanted, into=pack)
            response = self._link.request("PUT", f"/runs/{self._run}/start/{self._snapshot}", **sending(pack))
        self._sent.objects += sum(not line.startswith(b"-") for line in listed)
        self._sent.bytes += int(response.request.headers["content-length"])
