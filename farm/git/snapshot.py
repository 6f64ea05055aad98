"""The stored format of a snapshot.

A snapshot is a commit. Its tree is the working files, its message says what else there is, and its parents are the
commits that the message names, so whoever has a snapshot has all of it. Author and date are fixed: equal states have
equal ids.
"""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import IO, Any

from farm.git import shallow
from farm.git.command import EMAIL, NAME, Git, GitError, object_id, records

VERSION = 2  # a snapshot says 1 unless it has what the first release would misread
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
CARRIED_CONFIG = {"core.autocrlf": ("true", "input"), "core.eol": ("lf", "crlf")}  # other values are git's default

_SIGNATURE = f"{NAME} <{EMAIL}> 946684800 +0000"
_MOST_TAGS_INLINE = 20  # more are in a commit of their own, which a run's snapshots share


@dataclass(frozen=True)
class Snapshot:
    tree: str = EMPTY_TREE  # the files that git does not ignore, and tracked ones that it would
    repository: bool = False
    head: str | None = None  # none before the first commit
    branch: str | None = None  # such as `main`; none if HEAD is detached
    staged: str | None = None  # a commit of the index, if that differs from HEAD
    kept: str | None = None  # a commit of the ignored files that `keep` names
    refs: Mapping[str, str] = field(default_factory=dict)  # full name to commit, for all but the current branch
    annotations: Mapping[str, str] = field(default_factory=dict)  # full name to tag object, for annotated tags
    excludes: str = ""  # the patterns of `info/exclude`, each on a line
    config: Mapping[str, str] = field(default_factory=dict)  # of CARRIED_CONFIG
    shallow: tuple[str, ...] = ()  # the commits at which its history is cut, in order
    lfs: str | None = None  # a commit of the folder in which Git LFS keeps its objects
    unfinished: str | None = None  # a commit of the state of a merge, say, and of the index's conflicts
    # By path, those that are checked out. Their files are in `tree`, so they have none of their own.
    submodules: Mapping[str, "Snapshot"] = field(default_factory=dict)

    @property
    def history(self) -> list[str]:
        """The commits that its own repository holds."""
        named = (self.head, self.staged, self.unfinished, *sorted(self.refs.values()))
        return list(dict.fromkeys(filter(None, named)))

    @property
    def commits(self) -> list[str]:
        inner = (commit for _, submodule in sorted(self.submodules.items()) for commit in submodule.commits)
        return list(dict.fromkeys(filter(None, (self.head, self.staged, self.kept, self.lfs, *self.history, *inner))))

    @property
    def fetched(self) -> dict[str, str]:
        """The refs that its git has from remotes. A step can write them, so they prove nothing."""
        return {name: commit for name, commit in self.refs.items() if name.startswith("refs/remotes/")}

    @property
    def cuts(self) -> set[str]:
        """`shallow`, with that of its submodules."""
        return set(self.shallow).union(*(it.cuts for it in self.submodules.values()))

    @property
    def version(self) -> int:
        return VERSION if self.shallow or self.lfs or self.submodules else 1

    @property
    def id(self) -> str:
        return object_id("commit", _bodies(self)[-1])


def as_excludes(*lists: str) -> str:
    """One form for equal patterns. As in git, a later one outranks an earlier one."""
    found = [line.removesuffix("\r") for text in lists for line in text.removeprefix("\ufeff").split("\n")]
    patterns = dict.fromkeys(line for line in reversed(found) if line.strip(" ") and not line.startswith("#"))
    return "".join(f"{pattern}\n" for pattern in reversed(patterns))


def write(git: Git, state: Snapshot) -> str:
    return [git.text("hash-object", "-t", "commit", "-w", "--stdin", input=body) for body in _bodies(state)][-1]


def read(git: Git, snapshot: str | None) -> Snapshot:
    """No snapshot is an empty directory."""
    if snapshot is None:
        return Snapshot()
    state, tags = _parse(snapshot, git.run("cat-file", "commit", snapshot))
    if not tags:
        return state
    more = _parse(tags, git.run("cat-file", "commit", tags))[0]
    return replace(state, refs={**state.refs, **more.refs}, annotations=more.annotations)


def cuts_of(git: Git, ids: Iterable[str]) -> dict[str, set[str]]:
    """For those that are snapshots, and are here."""
    mark = f"\ncommitter {_SIGNATURE}\n\n{{".encode()
    return {id: _parse(id, body)[0].cuts for id, body in git.contents(ids).items() if mark in body}


def pack(git: Git, id: str, haves: Collection[str], into: IO[bytes], askers_cuts: Collection[str] = ()) -> None:
    """Of all that it reaches, less what `haves` do. Each of those counts only as far as its own history goes."""
    cuts = cuts_of(git, [id, *haves])
    own = cuts.get(id, set()).union(askers_cuts)
    others = set[str]().union(*cuts.values()) - own
    git.pack([id, *shallow.parents_beyond(git, id, own, others)], haves, into, own | others)


def commit_of(git: Git, tree: str, message: str, parents: Iterable[str] = ()) -> str:
    """A commit whose id depends on these alone."""
    return git.text("hash-object", "-t", "commit", "-w", "--stdin", input=_commit(tree, message, parents))


def patch(git: Git, before: str, after: str) -> bytes:
    """Between two trees, headed by a list of the files. No attributes among those can hide a file's lines."""
    bare = replace(git, work_tree=None).with_index(git.git_dir / "no-index")
    return bare.run("diff-tree", "-r", "--find-renames", "--stat=200", "--patch", before, after)


def paths_written(git: Git, before: str | None, after: str) -> set[str]:
    """The files that `after` has added or changed, kept ones too."""
    old, new = read(git, before), read(git, after)
    trees = ((old.tree, new.tree), (old.kept or EMPTY_TREE, new.kept or EMPTY_TREE))
    listed = (git.run("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", *pair) for pair in trees)
    return {os.fsdecode(path) for it in listed for path in records(it)}


def _bodies(state: Snapshot) -> list[bytes]:
    """The snapshot's own comes last."""
    tags = {name: commit for name, commit in state.refs.items() if name.startswith("refs/tags/")}
    if len(tags) <= _MOST_TAGS_INLINE:
        return [_body(state)]
    apart = _body(Snapshot(refs=tags, annotations=state.annotations))
    rest = replace(state, refs={name: it for name, it in state.refs.items() if name not in tags}, annotations={})
    return [apart, _body(rest, tags=object_id("commit", apart))]


def _body(state: Snapshot, **more: str) -> bytes:
    said = _as_json(state) | more | {"farm_snapshot": state.version}
    return _commit(state.tree, json.dumps(said, sort_keys=True), [*state.commits, *more.values()])


def _as_json(state: Snapshot) -> dict[str, Any]:
    said = vars(state) | {"tree": None, "submodules": {path: _as_json(it) for path, it in state.submodules.items()}}
    return {key: value for key, value in said.items() if value}


def _from_json(said: dict[str, Any]) -> Snapshot:
    known = {it.name: said[it.name] for it in fields(Snapshot) if it.name in said and it.name != "tree"}
    inner = {path: _from_json(it) for path, it in said.get("submodules", {}).items()}
    return replace(Snapshot(**known), shallow=tuple(said.get("shallow", ())), submodules=inner)


def _parse(id: str, body: bytes) -> tuple[Snapshot, str | None]:
    """And the commit that has its tags, if they are apart."""
    headers, _, message = body.partition(b"\n\n")
    try:
        said = json.loads(message)
        if said["farm_snapshot"] > VERSION:
            raise GitError(f"snapshot {id} was made by a later release; upgrade farm here")
        state, tags = replace(_from_json(said), tree=headers.split()[1].decode()), said.get("tags")
    except (ValueError, KeyError, TypeError):
        raise GitError(f"commit {id} is not a snapshot") from None
    parents = {line[len("parent ") :] for line in os.fsdecode(headers).split("\n") if line.startswith("parent ")}
    if not parents.issuperset(filter(None, [*state.commits, tags])):
        raise GitError(f"snapshot {id} names commits that it does not hold")
    return state, tags


def _commit(tree: str, message: str, parents: Iterable[str]) -> bytes:
    headers = [f"tree {tree}", *(f"parent {it}" for it in parents), f"author {_SIGNATURE}", f"committer {_SIGNATURE}"]
    return "\n".join([*headers, "", message, ""]).encode()
