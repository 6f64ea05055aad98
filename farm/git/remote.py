"""A repository's git host, as a branch that farm publishes needs it: list, fetch and push.

No lock that others need is held across the network. So what arrives has no ref at first, and gets one once it has been
found whole. If `farm gc` prunes it in between, the job fails and is tried again.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from farm.core import limits
from farm.git.command import GitError
from farm.git.committer import Committer
from farm.git.fetch import FETCHING, Source, branch_in, git_for, is_commit_id, list_refs, refs_of, spellings_of
from farm.git.store import NotWhole, Store

_PUSHING = ("--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_NO_PLACE_TO_ASK = dict.fromkeys(("GPG_TTY", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"), "")


@dataclass(frozen=True)
class Tips:
    """Where a branch and its base stand on the host."""

    branch: str | None
    base: str | None
    base_name: str | None  # none unless it is a branch


class Remote:
    def __init__(self, store: Store, name: str, source: Source, base: str | None, timeout: float | None = None) -> None:
        """`timeout` is in seconds, and for listing alone."""
        self._store, self._name, self._url, self.base = store, name, source.url, base
        self._git = git_for(store, source)
        self._listing = git_for(store, source, timeout or limits.REPOSITORY_ANSWER_SECONDS)

    @cached_property
    def committer(self) -> Committer:
        return committer_for(self._store, self._url)

    def all_tips(self) -> set[str]:
        """Of its branches and tags."""
        return set(list_refs(self._listing, self._url, "refs/heads/*", "refs/tags/*").commits.values())

    def tip_of(self, branch: str) -> str | None:
        return self.tips_of([branch])[branch]

    def tips_of(self, branches: Collection[str]) -> dict[str, str | None]:
        commits = list_refs(self._listing, self._url, *(f"refs/heads/{it}" for it in branches)).commits
        return {it: commits.get(f"refs/heads/{it}") for it in branches}

    def branches_from(self, start: str) -> tuple[str, ...]:
        """Those whose names begin so."""
        names = map(branch_in, list_refs(self._listing, self._url, f"refs/heads/{start}*").commits)
        return tuple(it for it in names if it and it.startswith(start))

    def tips_with_base(self, branch: str) -> Tips:
        ref = f"refs/heads/{branch}"
        listed = list_refs(self._listing, self._url, ref, *spellings_of(self.base))
        if self.base and is_commit_id(self.base):
            return Tips(listed.commits.get(ref), self.base.lower(), None)
        base, base_ref = listed.find(self.base)
        if base_ref == ref:
            raise GitError(f"{branch} is its base, which farm never writes to")
        return Tips(listed.commits.get(ref), base, branch_in(base_ref))

    def fetch_base(self, commit: str) -> None:
        """Tickets that want the same new commit wait for one download, and others for nothing."""
        git, ref = self._store.git, base_ref_of(self._name)
        if git.id_of(ref) == commit:
            return
        with self._store.locked(f"base-{self._name}"):
            if git.id_of(ref) == commit:
                return
            self._fetch(commit, ())
            with self._store.unpruned():
                if not self._store.has(commit):
                    raise _cut_short()
                git.run("update-ref", ref, commit)

    def fetch_tip(self, owner: str, commit: str, haves: Iterable[str] = ()) -> None:
        """It is kept as long as the run or walk that is its `owner`. `haves` are commits that the host has had."""
        self._fetch(commit, haves)
        with self._store.unpruned():
            try:
                self._store.keep(owner, "fetched", commit)
            except NotWhole:
                raise _cut_short() from None

    def push(self, branch: str, commit: str | None, expected: str | None) -> None:
        """The host refuses unless the branch is where it is expected. No commit deletes it."""
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{expected or ''}"
        self._git.run("push", *_PUSHING, lease, "--", self._url, f"{commit or ''}:{ref}")

    def _fetch(self, commit: str, haves: Iterable[str]) -> None:
        tips = (f"--negotiation-tip={it}" for it in (f"{refs_of(self._name)}/*", *haves))
        self._git.run("fetch", *FETCHING, *tips, "--", self._url, commit)


def committer_for(store: Store, url: str) -> Committer:
    """As the coordinator's user would commit in a clone of it, so that `includeIf "hasconfig:remote.*.url:…"` holds."""
    git = git_for(store, Source(url), limits.SIGNING_SECONDS)
    git = replace(git, config={**git.config, "remote.origin.url": url}, env={**git.env, **_NO_PLACE_TO_ASK})
    return Committer.of(git, "the coordinator's")


def base_ref_of(repository: str) -> str:
    """Where the store has its base, as that was last fetched."""
    return f"{refs_of(repository)}/base"


def _cut_short() -> GitError:
    return GitError("a part of its history did not arrive; if it is a shallow clone, run `git fetch --unshallow` in it")
