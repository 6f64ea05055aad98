"""Transfers between the store and one repository on a git host: commits, tags, Git LFS's objects and submodules.

Each is made in a git directory of its own that shares the store's objects. So the host hears of no other repository's
commits, nor of where their history is cut. No lock is held meanwhile, and what arrives has no ref: if `farm gc` prunes
it before it gets one, the job fails and is tried again.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from farm.core import limits
from farm.core.fence import require_lead
from farm.git import addresses, lfs, shallow, trees
from farm.git.command import FETCHING, CannotDeliver, Git, GitError, lines, make_bare, shown
from farm.git.config_text import as_settings
from farm.git.snapshot import EMPTY_TREE, Snapshot, commit_of
from farm.git.source import HostRefs, Source, git_for, list_refs
from farm.git.store import Store

_PUSHING = ("--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_ALL_OF_IT = "--depth=2147483647"
_LFS_KEYS = ("lfs.url", "lfs.pushurl", "lfs.fetchinclude", "lfs.fetchexclude")  # that `.lfsconfig` may set
# In a file, since settings in the environment would also hold for a repository on this host that Git LFS writes to.
_CONFIG = "[core]\n\tbare = true\n[lfs]\n\tstorage = lfs\n"
_OIDS_AT_ONCE = 1000


class NotOnHost(GitError):
    pass


@dataclass(frozen=True)
class Host:
    store: Store
    source: Source
    # Gives the commit whose `.gitmodules` and `.lfsconfig` count. No agent has written in it.
    trusted: Callable[[], str | None] = field(repr=False)
    path: bytes = b""  # of a submodule
    owner: Source | None = None  # of a submodule: the added repository, whose login holds on its own host alone

    def list_refs(self, *names: str, seconds: float | None = None) -> HostRefs:
        return list_refs(self._git(seconds or limits.REPOSITORY_ANSWER_SECONDS), self.source.url, *names)

    def fetch(self, wanted: Collection[str], haves: Collection[str], *, depth: str | None = None) -> None:
        """`haves` are kept commits that the host has had."""
        with self._apart(haves, haves) as git:
            how = depth or (_ALL_OF_IT if shallow.listed_in(git.git_dir) else "--update-shallow")
            refs = lines(f"+{it}:refs/incoming/{number}" for number, it in enumerate(wanted))
            git.run("fetch", *FETCHING, how, "--stdin", "--", self.source.url, input=refs)
            with self.store.unpruned():
                self.store.note_cuts(shallow.listed_in(git.git_dir))

    def push(self, ref: str, commit: str | None, expected: str | None) -> None:
        """The host refuses unless the ref is where it is expected. No commit deletes it."""
        with self._apart((), [commit] if commit else ()) as git:
            lease = f"--force-with-lease={ref}:{expected or ''}"
            require_lead()
            git.run("push", *_PUSHING, lease, "--", self.source.url, f"{commit or ''}:{ref}")

    def tags_behind(self, commit: str) -> Snapshot:
        """With the `refs` and `annotations` of those in its history."""
        git, listed = self.store.git, self.list_refs("refs/tags/*").commits
        tags = {name: listed.get(f"{name}^{{}}", id) for name, id in listed.items() if not name.endswith("^{}")}
        history = set(git.text("rev-list", commit, "--").split()) if tags else ()
        tags = {name: tagged for name, tagged in tags.items() if tagged in history}
        objects = {name: listed[name] for name, tagged in tags.items() if listed[name] != tagged}
        here = set(git.present(objects.values()))
        if lacking := [name for name, id in objects.items() if id not in here]:
            self.fetch(lacking, [commit])
        texts = git.contents(objects.values())
        of_commits = (
            name for name, id in objects.items() if texts.get(id, b"").startswith(f"object {tags[name]}".encode())
        )
        return Snapshot(refs=tags, annotations={name: os.fsdecode(texts[objects[name]]) for name in of_commits})

    # Git LFS

    def download(self, pointers: Mapping[bytes, str]) -> lfs.Objects:
        store = self.store.git
        files = trees.edited(store, EMPTY_TREE, {path: trees.Entry(b"100644", it) for path, it in pointers.items()})
        with self._with_lfs("fetch its large files") as git:
            git.run("lfs", "fetch", "origin", commit_of(store, files, "pointers"))
            return lfs.read_from(
                store, git.git_dir / "lfs/objects", lfs.pointers_among(store, pointers.values()).values()
            )

    def upload(self, objects: Mapping[str, str]) -> None:
        with self._with_lfs("upload its large files") as git:
            lfs.write_to(self.store.git, git.git_dir / "lfs/objects", objects)
            oids = list(objects)
            for start in range(0, len(oids), _OIDS_AT_ONCE):
                git.run("lfs", "push", "--object-id", "origin", *oids[start : start + _OIDS_AT_ONCE])

    @contextmanager
    def _with_lfs(self, purpose: str) -> Iterator[Git]:
        if not shutil.which("git-lfs"):
            raise GitError("it uses Git LFS, and the coordinator has no git-lfs on its PATH; install that")
        said = dict(trees.settings_in(self.store.git, self._trusted, ".lfsconfig"))
        config = {key: said[key] for key in _LFS_KEYS if key in said and key not in self._settings}
        try:
            for address in filter(None, map(config.get, ("lfs.url", "lfs.pushurl"))):
                addresses.require_allowed(address, self._settings)
            with self._apart((), ()) as git:
                config |= {"remote.origin.url": self.source.url}
                config |= {"lfs.locksverify": "false", "lfs.fetchrecentalways": "false"}
                yield replace(git, config={**git.config, **config})
        except GitError as error:
            is_lost = "[404]" in str(error) or "missing object" in str(error)
            where = f" in {shown(self.path)}" if self.path else ""
            raise (CannotDeliver if is_lost else GitError)(f"Git LFS cannot {purpose}{where}: {error}") from None

    # Submodules

    def submodule(self, path: bytes) -> "Host | None":
        said = self._submodules.get(path, {})
        if not said.get("url") or self._settings.get(f"submodule.{said['name']}.update", said.get("update")) == "none":
            return None
        place = self.path + b"/" + path if self.path else path
        try:
            source = Source.of(addresses.resolved(said["url"], self.source.url))
        except GitError as error:
            raise GitError(f"the address of the submodule {shown(place)} is of no use: {error}") from None

        def trusted() -> str | None:
            pinned = trees.gitlinks(self.store.git, self._trusted, [path]).get(path)
            if pinned and not self.store.has(pinned):
                inner.fetch_pinned(pinned)
            return pinned

        inner = Host(self.store, source, trusted, place, source if source.login else self.owner or self.source)
        return inner

    def fetch_pinned(self, commit: str) -> None:
        """It asks the host even if the commit is here. Raises `NotOnHost` if that answers, and does not give it."""
        about = f"the submodule {shown(self.path)} at {self.source.url}"
        try:
            self.list_refs("HEAD")
        except GitError as error:
            if "not allowed" in str(error):
                addresses.require_allowed(self.source.url, self._settings)
            remedy = "to leave it empty, set submodule.NAME.update to none in the coordinator's git configuration"
            raise GitError(f"cannot reach {about}: {error}; {remedy}") from None
        try:
            self.fetch([commit], (), depth="--depth=1")
        except GitError as error:
            if "unadvertised" in str(error):  # an old host gives only what a ref names
                tips = self.list_refs("refs/heads/*", "refs/tags/*").commits
                self.fetch([name for name in tips if not name.endswith("^{}")], ())
                if self.store.known([commit]) and self.store.git.any_reaches(list(tips.values()), commit):
                    return
            elif "not our ref" not in str(error):
                raise GitError(f"cannot fetch {about}: {error}") from None
            raise NotOnHost(f"{about} has no commit {commit[:12]}") from None

    @cached_property
    def _submodules(self) -> dict[bytes, dict[str, str]]:
        return trees.submodules_named(self.store.git, self._trusted)

    @cached_property
    def _trusted(self) -> str:
        return self.trusted() or EMPTY_TREE

    @cached_property
    def _settings(self) -> dict[str, str]:
        return dict(as_settings(self._git().run("config", "--null", "--list")))

    def _git(self, seconds: float | None = None) -> Git:
        git = git_for(self.store, self.owner or self.source, seconds)
        return replace(git, env={**git.env, "GIT_PROTOCOL_FROM_USER": "0"}) if self.path else git

    @contextmanager
    def _apart(self, refs: Iterable[str], cut_as: Collection[str]) -> Iterator[Git]:
        with self.store.scratch() as git_dir:
            (git_dir / "objects").symlink_to(self.store.path / "objects")
            make_bare(git_dir)
            (git_dir / "config").write_text(_CONFIG)
            (git_dir / "packed-refs").write_bytes(lines(f"{it} refs/haves/{it}" for it in sorted(set(refs))))
            shallow.write(git_dir, self.store.cuts_in(cut_as) if cut_as else ())
            yield replace(self._git(), git_dir=git_dir)
