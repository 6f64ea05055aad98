"""An added repository: fetches its commits into the store, and makes of one the files that a run starts from."""

from collections.abc import Callable, Collection
from dataclasses import replace

from farm.git import snapshot
from farm.git.cloned_files import as_cloned
from farm.git.command import GitError
from farm.git.host import Host
from farm.git.snapshot import Snapshot
from farm.git.source import Source, branch_in, is_commit_id, lack_of, spellings_of
from farm.git.store import START, Store

IsFarms = Callable[[str | None, str], bool]  # given a branch and its commit, whether agents' work was put there


class Repository:
    def __init__(self, store: Store, name: str, source: Source, base: str | None) -> None:
        self.store, self.name, self.source, self.base = store, name, source, base
        self._refs = refs_of(name)
        self.host = Host(store, source, lambda: self._fetched(base)[0])

    def try_fetching(self, ref: str | None) -> None:
        """With all that a run would need."""
        self.start(None, ref, lambda *_: ref != self.base)

    def start(self, run: str | None, ref: str | None, is_farms: IsFarms) -> Snapshot:
        """Keeps the ref's files as the snapshot that the run starts from."""
        try:
            head, branch = self._fetched(ref)
            host = self.host if is_farms(branch, head) else replace(self.host, trusted=lambda: head)
            state = replace(self.fresh_files(head, host), branch=branch)
            with self.store.unpruned():
                id = snapshot.write(self.store.git, state)
                if run:
                    self.store.keep(run, START, id, [head])
        except GitError as error:
            raise GitError(f"cannot use the repository {self.name} at {self.source.url}: {error}") from None
        return state

    def fresh_files(self, commit: str, host: Host | None = None) -> Snapshot:
        """With its tags. What had to be fetched for them is kept for the next time."""
        git, host, ref = self.store.git, host or self.host, f"{self._refs}-files"
        last = git.id_of(ref)
        files = as_cloned(git, commit, [snapshot.read(git, last)] if last else [], host)
        files = replace(files, shallow=tuple(sorted(self.store.cuts_in([commit]))))
        if files.lfs or files.submodules:
            with self.store.unpruned():
                if (id := snapshot.write(git, files)) != last and self.store.has(id):
                    self.store.locked_git.run("update-ref", ref, id)
        tags = host.tags_behind(commit)
        return replace(files, refs=tags.refs, annotations=tags.annotations)

    def fetch(self, wanted: str, haves: Collection[str] = ()) -> None:
        """Only its own commits are named to the git host, and none of other repositories or of runs."""
        own = self.store.git.text("for-each-ref", "--format=%(objectname)", self._refs).split()
        self.host.fetch([wanted], [*own, *self.store.known(haves)])

    def keep_as(self, name: str, commit: str, tag: str | None = None) -> None:
        """Those who want the same new commit wait for one download, and others for nothing."""
        git, ref = self.store.git, f"{self._refs}/{name}"
        if git.id_of(ref) == commit:
            return
        with self.store.locked(f"{name}-{self.name}"):
            if git.id_of(ref) == commit:
                return
            self.fetch(tag or commit)  # an old host gives only what a ref names
            with self.store.unpruned():
                if not self.store.has(commit):
                    raise GitError(f"commit {commit[:12]} did not arrive whole; try again")
                self.store.locked_git.run("update-ref", ref, commit)

    def _fetched(self, ref: str | None) -> tuple[str, str | None]:
        """Its commit, and the branch that the checkout is to be on."""
        commit, name = (
            (ref.lower(), "") if ref and is_commit_id(ref) else self.host.list_refs(*spellings_of(ref)).find(ref)
        )
        if commit is None:
            raise GitError(f"it has {lack_of(ref)}{'; a commit needs its full id' if ref else ''}")
        self.keep_as("last", commit, name if name.startswith("refs/tags/") else None)
        return commit, branch_in(name)


def forget(store: Store, name: str) -> None:
    """Runs keep what they started from."""
    store.drop([*store.refs(refs_of(name)), *store.refs(f"{refs_of(name)}-files")])


def refs_of(name: str) -> str:
    return f"refs/repositories/{name.encode().hex()}"  # not every name is one that git allows
