"""A repository's branches, tags, commits and index: read, searched for forbidden changes, and put back."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from farm.git import trees
from farm.git.command import Git, lines
from farm.git.rewrite import relinked
from farm.worker.guards.directory import GuardedDir, fields_by_path, texts, zero_ended
from farm.worker.guards.files import File
from farm.worker.guards.rules import Rule

_REASON = ("-m", "put back by farm")

Version = str | None  # of a file: its mode and object, or none if it is absent

_LINK = "120000"


@dataclass(frozen=True)
class History:
    head: str | None = None
    branch: str | None = None  # a full name; none if HEAD is detached
    refs: Mapping[str, str] = field(default_factory=dict)  # branches and tags, but for those of other work trees
    others: Mapping[str, str] = field(default_factory=dict)  # all the rest
    index: Mapping[str, str] = field(default_factory=dict)  # for each stage a line: git's flag, mode, object, stage

    @property
    def tips(self) -> set[str]:
        return {*self.refs.values(), *filter(None, [self.head])}

    def staged(self, path: str) -> list[str]:
        """As `mode object stage`."""
        return [line[2:] for line in self.index.get(path, "").splitlines()]


def read(directory: GuardedDir, own: str | None = None) -> History:
    """The branch `own` counts as this work tree's even if another has taken it."""
    git = directory.repository()
    head = branch = None
    refs: dict[str, str] = {}
    others: dict[str, str] = {}
    shape = "--format=%(HEAD) %(refname) %(objectname) %(if)%(worktreepath)%(then)taken%(end)%(symref)"
    for line in git.run("for-each-ref", shape).splitlines():
        name, id, elsewhere = os.fsdecode(line[2:]).split(" ")
        if line.startswith(b"*"):
            head, branch = id, name
        ours = name in (branch, own) or (name.startswith(("refs/heads/", "refs/tags/")) and not elsewhere)
        (refs if ours else others)[name] = id
    if head is None:
        head, branch = git.id_of("HEAD"), git.current_branch()
    index: dict[str, str] = {}
    for entry in texts(git.run("ls-files", "-zv", "--stage", *directory.pathspec)):
        about, _, path = entry.partition("\t")
        path = path.removeprefix(directory.prefix)
        index[path] = f"{index.get(path, '')}{about}\n"
    return History(head, branch, refs, others, index)


def tracked(directory: GuardedDir) -> set[str]:
    return set(read(directory).index) if directory.has_repository else set()


def moved(now: History, wanted: History) -> list[str]:
    """The refs that differ, HEAD among them."""
    names = (now.refs.keys() | wanted.refs.keys()) - now.others.keys() - wanted.others.keys()
    detached_apart = now.branch is None and now.head != wanted.head
    head = ["HEAD"] if now.branch != wanted.branch or detached_apart else []
    return head + sorted(name for name in names if now.refs.get(name) != wanted.refs.get(name))


def restaged(now: History, wanted: History) -> set[str]:
    return {path for path in now.index.keys() | wanted.index.keys() if now.index.get(path) != wanted.index.get(path)}


def commands(directory: GuardedDir, now: History, wanted: History) -> list[tuple[list[str], bytes]]:
    """The git commands, each with its input, that lead from one to the other when run at the top."""
    steps = []
    refs, paths = moved(now, wanted), restaged(now, wanted)
    updates = [f"update {it} {wanted.refs[it]}" if it in wanted.refs else f"delete {it}" for it in refs if it != "HEAD"]
    if updates:
        steps.append((["update-ref", *_REASON, "--no-deref", "--stdin"], lines(updates)))
    if "HEAD" in refs and wanted.branch:
        steps.append((["symbolic-ref", *_REASON, "HEAD", wanted.branch], b""))
    elif "HEAD" in refs and wanted.head:
        steps.append((["update-ref", *_REASON, "--no-deref", "HEAD", wanted.head], b""))
    if paths:
        steps.append((["update-index", "--force-remove", "-z", "--stdin"], _listed(directory, paths)))
    if staged := "".join(f"{it}\t{directory.prefix}{path}\0" for path in sorted(paths) for it in wanted.staged(path)):
        steps.append((["update-index", "-z", "--index-info"], os.fsencode(staged)))
    for option, flags in (("--skip-worktree", ("S", "s")), ("--assume-unchanged", ("h", "s"))):
        if flagged := [path for path in paths if wanted.index.get(path, "").startswith(flags)]:
            steps.append((["update-index", option, "-z", "--stdin"], _listed(directory, flagged)))
    return steps


def _listed(directory: GuardedDir, paths: Collection[str]) -> bytes:
    return zero_ended(directory.prefix + path for path in sorted(paths))


class OutsideCommits:
    """Those that were fetched, or made in other work trees, while the step ran.

    A step can forge all that this goes by, so it never excuses what HEAD or the step's own branch reaches.
    """

    def __init__(self, directory: GuardedDir, start: History, now: History) -> None:
        self._directory, self._start, self._now = directory, start, now

    @cached_property
    def tips(self) -> set[str]:
        tracking = {id for name, id in self._now.others.items() if name.startswith("refs/remotes/")}
        return tracking | self._of_work_trees | set(self._commits(line.partition("\t")[0] for line in self._fetched))

    def reaches(self, id: str) -> bool:
        return self._git.any_reaches(self.tips, id)

    def spared_in(self, wanted: History, own: Collection[str | None]) -> History:
        """With the tags that were fetched, and the branches that other work trees moved."""
        refs = dict(wanted.refs)
        for name in moved(self._now, wanted):
            if name in own or not (id := self._now.refs.get(name)):
                continue
            is_new = not self._git.any_reaches(self._start.tips, id)
            if name.startswith("refs/tags/"):
                listed = (it for it in self._fetched if f"\ttag '{name.removeprefix('refs/tags/')}' of " in it)
                spared = any(it.startswith(id) for it in listed) or (name not in refs and is_new and self.reaches(id))
            else:
                spared = is_new and self._git.any_reaches(self._of_work_trees, id)
            refs |= {name: id} if spared else {}
        return replace(wanted, refs=refs)

    @cached_property
    def _git(self) -> Git:
        return self._directory.repository()

    @cached_property
    def _folders(self) -> tuple[Path, list[Path]]:
        """The git directory of this work tree, and those of the others."""
        own = Path(self._git.text("rev-parse", "--absolute-git-dir"))
        common = Path(self._git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
        return own, [it for it in (common, *common.glob("worktrees/*")) if it != own]

    @cached_property
    def _fetched(self) -> list[str]:
        own, others = self._folders
        return "\n".join(self._directory.read([f"{it}/FETCH_HEAD" for it in (own, *others)])).splitlines()

    @cached_property
    def _of_work_trees(self) -> set[str]:
        """Their branches, and the commits that they have made, on whichever branch."""
        refs = {**self._now.refs, **self._now.others}
        taken = (name for name in (*self._start.others, *self._now.others) if name.startswith("refs/heads/"))
        logs = "\n".join(self._directory.read([f"{it}/logs/HEAD" for it in self._folders[1]])).splitlines()
        made = (id for line in logs if "\tcheckout: " not in line for id in line.split()[1:2])
        return {refs[name] for name in taken if name in refs} | set(self._commits(made))

    def _commits(self, ids: Iterable[str]) -> list[str]:
        """Those that are commits, or tags of commits, and are still here."""
        return self._git.present(f"{id}^{{commit}}" for id in set(ids) if id.isalnum())


class HistoryCheck:
    """Finds forbidden changes in a step's commits and index, and works out the same history without them.

    A path may be staged or committed as it was at the start: in HEAD, in the index or in the directory. The last is so
    that `git commit -a` may take along what a person had left uncommitted.
    """

    def __init__(self, directory: GuardedDir, rule: Rule, start: History, files: Mapping[str, File]) -> None:
        self._directory, self._rule, self._start, self._files = directory, rule, start, files
        self.found: dict[str, str] = {}
        self._trees: dict[str | None, dict[str, str]] = {None: {}}

    @cached_property
    def _git(self) -> Git:
        return self._directory.repository().without_hooks_or_filters()

    def mended(self, now: History, own_branch: str | None) -> History:
        """It adds objects to the repository, and moves nothing."""
        outside = OutsideCommits(self._directory, self._start, now)
        own = {name: now.refs[name] for name in (own_branch, self._start.branch) if name and name in now.refs}
        rewritten = self._rewrite(self._new_commits(now, {*own.values(), *filter(None, [now.head])}, outside))
        refs = {name: self._follow(name, id, rewritten, outside) for name, id in now.refs.items()}
        for name in own.keys() - {now.branch}:
            tip = rewritten.get(own[name], own[name])
            refs[name] = self._put_right(self._start.refs.get(name, self._start.head), tip, name) or tip
        head = self._put_right(self._start.head, rewritten.get(now.head, now.head) if now.head else None, "HEAD")
        if head and now.branch:
            refs[now.branch] = head
        return replace(now, head=head, refs=refs, index=self._mended_index(now))

    def _put_right(self, before: str | None, tip: str | None, name: str) -> str | None:
        """An older commit may have other guarded files too."""
        if tip == before or not (wrong := self._forbidden(before, tip)):
            return tip
        self.found |= dict.fromkeys(wrong, f"changed by moving {name.removeprefix('refs/heads/')}")
        tree = self._tree_with(tip, {path: self._tree_of(before).get(path) for path in wrong})
        parent = ["-p", tip] if tip else []
        return self._git.text("commit-tree", "--no-gpg-sign", *parent, "-m", "Put back guarded files", tree)

    def _new_commits(self, now: History, own: set[str], outside: OutsideCommits) -> list[list[str]]:
        """Each with its parents, which come before it."""
        old = self._start.tips | set(self._start.others.values())
        commits = self._between(own - old, old)
        if others := now.tips - old - own:
            commits += self._between(others, old | own | outside.tips)
        return commits

    def _between(self, tips: Collection[str], old: Collection[str]) -> list[list[str]]:
        if not tips:
            return []
        asked = lines([*tips, *(f"^{it}" for it in old)])
        listed = self._git.text("rev-list", "--parents", "--topo-order", "--reverse", "--stdin", input=asked)
        return [line.split() for line in listed.splitlines()]

    def _rewrite(self, commits: list[list[str]]) -> dict[str, str]:
        rewritten: dict[str, str] = {}
        tainted: set[str] = set()
        for commit, *parents in commits:
            against = [self._forbidden(parent, commit) for parent in parents] or [self._forbidden(None, commit)]
            wrong = set.intersection(*against)
            self.found |= dict.fromkeys(wrong, "changed in a commit")
            tainted |= wrong
            if wrong or any(parent in rewritten for parent in parents):
                was_empty = not parents or self._is_tree_of(parents[0], f"{commit}^{{tree}}")
                parents = list(dict.fromkeys(rewritten.get(parent, parent) for parent in parents))
                theirs, inherited = self._tree_of(commit), self._tree_of(parents[0] if parents else None)
                spoilt = (path for path in tainted if not self._allows(path, theirs.get(path)))
                mends = {path: self._or_as_at_start(path, inherited.get(path)) for path in spoilt}
                tree = self._tree_with(commit, mends)
                emptied = not was_empty and len(parents) == 1 and self._is_tree_of(parents[0], tree)
                rewritten[commit] = parents[0] if emptied else self._recommit(commit, tree, parents)
                self._trees = {None: {}, self._start.head: self._tree_of(self._start.head)}
        return rewritten

    def _or_as_at_start(self, path: str, version: Version) -> Version:
        return version if self._allows(path, version) else self._tree_of(self._start.head).get(path)

    def _is_tree_of(self, commit: str, tree: str) -> bool:
        return len(set(self._git.text("rev-parse", f"{commit}^{{tree}}", tree).split())) == 1

    def _follow(self, name: str, id: str, rewritten: Mapping[str, str], outside: OutsideCommits) -> str:
        if not rewritten or id == self._start.refs.get(name):
            return id
        commit = self._git.text("rev-parse", f"{id}^{{}}") if name.startswith("refs/tags/") else id
        return rewritten[commit] if commit in rewritten and not outside.reaches(commit) else id

    def _mended_index(self, now: History) -> dict[str, str]:
        index = dict(now.index)
        for path in restaged(now, self._start):
            staged = now.staged(path)
            if not self._rule.forbids(path, link=any(it.startswith(_LINK) for it in staged)):
                continue
            versions: list[Version] = [it.rpartition(" ")[0] for it in staged]
            allowed = all(self._allows(path, it) for it in versions or [None])
            if not allowed:
                self.found.setdefault(path, "changed in the index")
            if not allowed or staged == self._start.staged(path):  # else only a flag that hides changes is new
                index.pop(path, None)
                index |= {path: self._start.index[path]} if path in self._start.index else {}
        return index

    def _forbidden(self, before: str | None, after: str | None) -> set[str]:
        if before and after:
            changed = {
                os.fsdecode(path).removeprefix(self._directory.prefix): new and f"{new.mode.decode()} {new.id}"
                for path, (_, new) in trees.changes(self._git, before, after, *self._directory.pathspec).items()
            }
        else:
            changed = {**dict.fromkeys(self._tree_of(before)), **self._tree_of(after)}
        return {
            path
            for path, version in changed.items()
            if self._rule.forbids(path, link=(version or "").startswith(_LINK)) and not self._allows(path, version)
        }

    def _allows(self, path: str, version: Version) -> bool:
        if path in self._directory.spared:
            return True
        staged = self._start.staged(path)
        if version == self._tree_of(self._start.head).get(path) or f"{version} 0" in staged:
            return True
        if (file := self._files.get(path)) is None:
            return version is None and not self._start.index.get(path, "").startswith(("S", "s", "H 160000"))
        if version is None or not version.startswith(file.git_mode):
            return False
        with self._directory.private() as store:
            content = store.run("cat-file", "blob", file.blob)
        as_added = "--no-filters" if file.is_link else f"--path={self._directory.prefix}{path}"
        return version.split()[1] in (file.blob, self._git.text("hash-object", "--stdin", as_added, input=content))

    def _tree_of(self, commit: str | None) -> dict[str, str]:
        if commit not in self._trees:
            listed = fields_by_path(self._git.run("ls-tree", "-rz", str(commit), *self._directory.pathspec)).items()
            self._trees[commit] = {path.removeprefix(self._directory.prefix): f"{it[0]} {it[2]}" for path, it in listed}
        return self._trees[commit]

    def _tree_with(self, commit: str | None, versions: Mapping[str, Version]) -> str:
        placed = {self._directory.prefix + path: version for path, version in versions.items()}
        with self._directory.indexed(self._git) as git:
            git.run("read-tree", commit or "--empty")
            git.run("update-index", "--force-remove", "-z", "--stdin", input=zero_ended(placed))
            back = zero_ended(f"{version}\t{path}" for path, version in placed.items() if version)
            git.run("update-index", "-z", "--index-info", input=back)
            return git.text("write-tree")

    def _recommit(self, commit: str, tree: str, parents: list[str]) -> str:
        """With its author, dates and message."""
        body = relinked(self._git.run("cat-file", "commit", commit), tree, parents)
        return self._git.text("hash-object", "-t", "commit", "-w", "--stdin", input=body)
