"""Gives work the form in which it goes to a git host: adopted, signed, and squashed if the host refuses a part.

Work is committed under farm's own name, which needs no host and no key. Only on its way out is it *adopted*: made anew
under the coordinator's identity, and signed. So what the host has refused is never built on in that form.
"""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TypeVar

from farm.core.ids import id_from
from farm.git.branch_record import BranchRecord
from farm.git.committer import Committer, Draft
from farm.git.message import is_farms
from farm.git.published import Published
from farm.git.remote import PushRefused, Remote
from farm.git.rewrite import holding_what_is_gone, rewrite, squash
from farm.git.store import Store

T = TypeVar("T")


class Adopter:
    def __init__(
        self, store: Store, record: BranchRecord, owner: str, published: Published, kept: Collection[str]
    ) -> None:
        """`kept` are commits that the store keeps with all that they reach."""
        self._store, self._record, self._owner, self._published, self._kept = store, record, owner, published, kept
        self._signed: set[str] = set()  # the keys in the record that this push has used

    def adopted(self, remote: Remote, commit: str, *done: str) -> str:
        """A repeat gives the same. Raises `GitError`."""
        if not (committer := remote.committer).is_configured:
            return commit
        commits, merges = self._published.lacking(remote, commit, *done), self._record.merges
        with self._store.unpruned():
            write = partial(self._write, committer)
            ids = rewrite(commits, lambda _, it: committer.adopted(it), write, every=bool(committer.key))
            self._keep(commit, adopted := ids.get(commit, commit))
        merges += {new for old, new in ids.items() if old in merges} - set(merges)
        return adopted

    def as_last_offered(self, commit: str) -> str:
        """Squashed, if an earlier `offer` came to that."""
        while (fewer := self._record.squashed.get(commit)) and self._store.known([fewer]):
            commit = fewer
        return commit

    def offer(self, remote: Remote, commit: str, push: Callable[[str], T]) -> T:
        """A host judges every commit. So a file that it refuses would stop later pushes, even once it is deleted."""
        record = self._record
        try:
            return push(commit)
        except PushRefused as error:
            refusal = error
        for fewer in self._without_what_is_gone(remote, commit, is_final=refusal.is_final):
            if fewer != commit:
                record.squashed[commit] = fewer
            try:
                return push(fewer)
            except PushRefused as error:
                record.squashed.pop(commit, None)
                refusal = error
        if refusal.is_final:  # perhaps for its key, which may be another by the next try
            for key in [it for it in self._signed if self._published.lacking(remote, record.signed[it])]:
                del record.signed[key]
        raise refusal

    def _without_what_is_gone(self, remote: Remote, commit: str, *, is_final: bool) -> Iterator[str]:
        """The same files in ever fewer commits: the steps' own are kept apart if that is enough."""
        git, commits = self._store.git, self._published.lacking(remote, commit)
        if not (holders := holding_what_is_gone(git, commits, commit)):
            return
        if not is_final:
            yield commit
        farms = {it for it in holders if is_farms(commits[it].message)}
        for dropped in (farms, holders) if farms and farms != holders else (holders,):
            with self._store.unpruned():
                fewer = squash(git, commits, dropped, partial(self._write, remote.committer))
                self._keep(commit, fewer)
            yield fewer

    def _write(self, committer: Committer, draft: Draft) -> str:
        if not committer.key:
            return committer.write(draft)
        signed, key = self._record.signed, id_from(ascii((committer.key, draft)))
        if key not in signed or not self._store.known([signed[key]]):
            signed[key] = committer.write(draft)
        self._signed.add(key)
        return signed[key]

    def _keep(self, old: str, new: str) -> None:
        """So that `farm gc` leaves it for a repeat. The caller holds `unpruned`."""
        if new != old:
            self._store.keep(self._owner, "adopted", new, self._kept)
