"""Which commits are published already, and so are neither checked nor made anew.

That rests on the record, on what the coordinator has fetched, and on the git host's word. A step can write its
`refs/remotes`, so they only tell when to ask the host, and after which branch.
"""

from collections.abc import Callable

from farm.git.branch_record import BranchRecord
from farm.git.command import lines
from farm.git.committer import Draft
from farm.git.remote import Remote
from farm.git.rewrite import commits_beyond
from farm.git.snapshot import Snapshot
from farm.git.store import Store


class Published:
    def __init__(self, store: Store, record: BranchRecord, owner: str) -> None:
        self._store, self._record, self._owner = store, record, owner
        self._more: set[str] = set()
        self._has_asked = False

    @property
    def tips(self) -> set[str]:
        """With all that they reach. The store may lack some."""
        return self._record.on_host | self._more

    def add(self, commit: str | None) -> None:
        """One that the coordinator has fetched, or a person has submitted."""
        self._more.update(filter(None, [commit]))

    def has(self, commit: str) -> bool:
        if commit in (tips := self.tips):
            return True
        beyond = lines([commit, *(f"^{it}" for it in tips)])
        return not self._store.git.run("rev-list", "--max-count=1", "--ignore-missing", "--stdin", input=beyond)

    def verify(self, state: Snapshot, connect: Callable[[], Remote]) -> None:
        """Learns which of the commits that its steps have fetched are the host's. Raises `FarmError`."""
        if not (unknown := {name: it for name, it in state.fetched.items() if not self.has(it)}):
            return
        tips = self._ask(remote := connect())
        # A branch may have moved on, and only its tip shows which commits are on it.
        for name, seen in unknown.items():
            if (tip := tips.get(f"refs/heads/{name.split('/', 3)[-1]}")) and not self.has(seen):
                remote.fetch_tip(self._owner, tip)

    def lacking(self, remote: Remote, commit: str, *but: str) -> dict[str, Draft]:
        """The commits that a push of this one would publish."""
        if (commits := commits_beyond(self._store.git, commit, (*self.tips, *but))) and not self._has_asked:
            self._ask(remote)
            return self.lacking(remote, commit, *but)
        return commits

    def _ask(self, remote: Remote) -> dict[str, str]:
        self._more.update((tips := remote.all_tips()).values())
        self._has_asked = True
        return tips
