"""An added repository, as a branch that farm publishes needs it: list, fetch and push."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from farm.core import limits
from farm.git import lfs, trees
from farm.git.command import CannotDeliver, Git, GitError, lines, shown
from farm.git.committer import Committer
from farm.git.host import NotOnHost
from farm.git.repository import Repository, refs_of
from farm.git.source import HostRefs, Source, branch_in, git_for, is_commit_id, spellings_of
from farm.git.store import Store

_NO_PLACE_TO_ASK = dict.fromkeys(("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"), "")


@dataclass(frozen=True)
class Tips:
    """Where a branch and its base stand on the host."""

    branch: str | None
    base: str | None
    base_name: str | None  # none unless it is a branch


class PushRefused(GitError):
    """The host answers, and the branch has not moved."""

    @property
    def is_final(self) -> bool:
        """Otherwise the connection may only have broken."""
        return "[remote rejected]" in str(self)


class Remote(Repository):
    def __init__(self, store: Store, name: str, source: Source, base: str | None, timeout: float | None = None) -> None:
        """`timeout` is in seconds, and for listing alone."""
        super().__init__(store, name, source, base)
        self._timeout = timeout

    def aim_at(self, base: str) -> None:
        """Branches are to be merged there. Addresses still come from the repository's own base."""
        self.base = base

    @cached_property
    def committer(self) -> Committer:
        return committer_for(self.store, self.source.url)

    def all_tips(self) -> dict[str, str]:
        """Of its branches and tags, by their full names."""
        return self._list("refs/heads/*", "refs/tags/*").commits

    def tip_of(self, branch: str) -> str | None:
        return self.tips_of([branch])[branch]

    def tips_of(self, branches: Collection[str]) -> dict[str, str | None]:
        commits = self._list(*(f"refs/heads/{it}" for it in branches)).commits
        return {it: commits.get(f"refs/heads/{it}") for it in branches}

    def branches_from(self, start: str) -> tuple[str, ...]:
        """Those whose names begin so."""
        names = map(branch_in, self._list(f"refs/heads/{start}*").commits)
        return tuple(it for it in names if it and it.startswith(start))

    def base_branch(self) -> str | None:
        commit, name = self._list(*spellings_of(self.base)).find(self.base)
        return branch_in(name) if commit else None

    def tips_with_base(self, branch: str) -> Tips:
        ref = f"refs/heads/{branch}"
        listed = self._list(ref, *spellings_of(self.base))
        if self.base and is_commit_id(self.base):
            return Tips(listed.commits.get(ref), self.base.lower(), None)
        base, base_ref = listed.find(self.base)
        if base_ref == ref:
            raise GitError(f"{branch} is its base, which farm never writes to")
        return Tips(listed.commits.get(ref), base, branch_in(base_ref))

    def fetch_base(self, commit: str) -> None:
        self.keep_as("base", commit)

    def fetch_tip(self, owner: str, commit: str, haves: Collection[str] = ()) -> None:
        """It is kept as long as the run or walk that is its `owner`. `haves` are commits that the host has had."""
        self.fetch(commit, haves)
        with self.store.unpruned():
            self.store.keep(owner, "fetched", commit)

    def deliver(
        self, branch: str, commit: str, expected: str | None, hosted: Collection[str], large: lfs.Objects
    ) -> None:
        """Pushes it once a clone could get all that it points at. `hosted` are commits that the host has had."""
        self._require_submodules(commit, hosted)
        self._upload(commit, hosted, large)
        self.push(branch, commit, expected)

    def push(self, branch: str, commit: str | None, expected: str | None) -> None:
        self.host.push(f"refs/heads/{branch}", commit, expected)

    def _require_submodules(self, commit: str, hosted: Collection[str]) -> None:
        git = self.store.git
        named = trees.submodules_named(git, commit)
        if not (links := trees.gitlinks(git, commit, named)):
            return
        forks = (it[1:] for it in _listed(git, commit, hosted, "--boundary") if it.startswith("-"))
        unmoved = {pin for fork in forks for pin in trees.pins(git, fork).items()}
        for path, pinned in links.items():
            if path not in named or (named[path]["name"], pinned) in unmoved:
                continue
            if not (host := self.host.submodule(path)):
                raise CannotDeliver(
                    f"the base does not give the address of the submodule {shown(path)}, so farm cannot see that its "
                    "commit is there; add it to the base first, or deliver the work with `farm pull RUN`"
                )
            try:
                host.fetch_pinned(pinned)
            except NotOnHost as error:
                raise CannotDeliver(f"{error}, and farm does not push there; deliver it with `farm pull RUN`") from None

    def _upload(self, commit: str, hosted: Collection[str], large: lfs.Objects) -> None:
        git = self.store.git
        if not (large or trees.attributes_mention(git, commit, "filter=lfs")):
            return
        pointed = lfs.pointers_among(git, (it[:40] for it in _listed(git, commit, hosted, "--objects")))
        if ours := {oid: large[oid] for oid in pointed.values() if oid in large}:
            self.host.upload(ours)
        if others := {blob for blob, oid in pointed.items() if oid not in ours}:  # written by hand, perhaps
            files = {path: it.id for path, it in trees.entries(git, commit).items() if it.id in others}
            with trees.under_its_rules(git, commit) as ruled:
                filters = trees.filters(ruled, files)
            if wanted := {path: blob for path, blob in files.items() if filters.get(path) == lfs.FILTER}:
                self.host.download(wanted)

    def _list(self, *names: str) -> HostRefs:
        return self.host.list_refs(*names, seconds=self._timeout)


def _listed(git: Git, commit: str, hosted: Collection[str], option: str) -> list[str]:
    beyond = lines([commit, *(f"^{it}" for it in hosted)])
    return git.text("rev-list", option, "--no-object-names", "--ignore-missing", "--stdin", input=beyond).split()


def committer_for(store: Store, url: str) -> Committer:
    """As the coordinator's user would commit in a clone of it, so that `includeIf "hasconfig:remote.*.url:…"` holds."""
    git = git_for(store, Source(url), limits.SIGNING_SECONDS)
    git = replace(git, config={**git.config, "remote.origin.url": url}, env={**git.env, **_NO_PLACE_TO_ASK})
    return Committer.of(git, "the coordinator's")


def base_ref_of(repository: str) -> str:
    """Where the store has its base, as that was last fetched."""
    return f"{refs_of(repository)}/base"
