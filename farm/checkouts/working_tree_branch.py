"""`farm pull`: puts a run's files on a branch of a person's repository, and touches no file of theirs."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from farm.checkouts.git import EMAIL, GITLINK, NAME, Git, GitError, make_bare, names_clash, records, shown
from farm.checkouts.snapshot import EMPTY_TREE
from farm.checkouts.store import unpack
from farm.checkouts.transfer import download
from farm.checkouts.working_tree import UsersGit
from farm.link import Link
from farm.trees import temporary_folder

_HAVES = 300
_PULLED = "farm pull of snapshot "  # in the branch's reflog, which is how a person's commits are told from a run's
_AS_FARM = {
    f"GIT_{who}_{what}": it for who in ("AUTHOR", "COMMITTER") for what, it in (("NAME", NAME), ("EMAIL", EMAIL))
}
_PLAIN_INDEX = {
    "core.fileMode": "true",
    "core.symlinks": "true",
    "core.ignoreCase": "false",
    "core.safecrlf": "false",
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.protectNTFS": "false",
    "core.hooksPath": os.devnull,
}


@dataclass(frozen=True)
class Wanted:
    branch: str
    snapshot: str
    head: str | None
    tree: str
    message: str  # of the commit for what was left uncommitted


@dataclass(frozen=True)
class Pulled:
    commit: str
    was: str | None
    submodules: tuple[bytes, ...] = ()  # their files stay off the branch


def pull(link: Link, git: UsersGit, wanted: Wanted) -> Pulled:
    """The branch only ever moves forward, so whatever was on it stays on it."""
    ref = f"refs/heads/{wanted.branch}"
    tip = git.id_of(ref)
    pulled_commit, pulled_snapshot = _last_pull(git, ref) if tip else (None, None)
    if tip and pulled_commit and pulled_snapshot == wanted.snapshot and git.reaches(tip, pulled_commit):
        return Pulled(tip, tip)
    if not tip:
        _require_free_name(git, wanted.branch)
    _fetch(link, git, wanted.snapshot)
    behind = tip is None or (wanted.head is not None and git.reaches(wanted.head, tip))
    if not behind and tip != pulled_commit:
        raise GitError(
            f"the branch {wanted.branch} has commits that `farm pull` did not put there, so it is left as it is; "
            f"rename it (`git branch -m {wanted.branch} NAME`), pull again, and merge the two"
        )
    parents = [wanted.head] if wanted.head else []
    if tip and not behind:
        parents = [tip, *(head for head in parents if not git.reaches(tip, head))]
    tree, submodules = as_git_would_add(git, wanted.head, wanted.tree)
    if len(parents) == 1 and git.tree_of(parents[0]) == tree:
        commit = parents[0]
    else:
        following = (part for parent in parents for part in ("-p", parent))
        as_farm = replace(git, env={**git.env, **_AS_FARM})
        commit = as_farm.text("commit-tree", *following, tree, input=wanted.message.encode(errors="replace"))
    if commit != tip:
        _require_not_checked_out(git, wanted.branch)
        git.run("update-ref", "--create-reflog", "-m", _PULLED + wanted.snapshot, ref, commit, tip or "")
    return Pulled(commit, tip, submodules)


def _last_pull(git: Git, ref: str) -> tuple[str | None, str | None]:
    for line in git.text("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", ref, "--").splitlines():
        commit, _, why = line.partition(" ")
        if why.startswith(_PULLED):
            return commit, why.removeprefix(_PULLED)
    return None, None


def _fetch(link: Link, git: Git, snapshot: str) -> None:
    haves = git.text("rev-list", f"--max-count={_HAVES}", "--all").split()
    with tempfile.TemporaryFile() as pack:
        download(link, "POST", f"/snapshots/{snapshot}/pack", pack, json={"haves": haves, "for_branch": True})
        unpack(git, pack)


def _require_free_name(git: Git, branch: str) -> None:
    for other in git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n"):
        if names_clash(branch, other):
            name = shown(os.fsencode(other))
            raise GitError(
                f"git cannot make the branch {branch} while there is a branch named {name}; "
                f"rename that one (`git branch -m {name} NAME`), and pull again"
            )


def _require_not_checked_out(git: Git, branch: str) -> None:
    if f"branch refs/heads/{branch}".encode() in records(git.run("worktree", "list", "--porcelain", "-z")):
        raise GitError(
            f"the branch {branch} is checked out, and `farm pull` touches no file; "
            "leave it (`git switch --detach`), and pull again"
        )


def as_git_would_add(git: Git, head: str | None, tree: str) -> tuple[str, tuple[bytes, ...]]:
    """A snapshot holds raw bytes. A commit must have been through the repository's filters and line-ending rules."""
    base = head or EMPTY_TREE
    fields = records(git.run("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", base, tree))
    changes = {path: about[1:].split() for about, path in zip(fields[::2], fields[1::2], strict=True)}
    submodules: list[bytes] = []
    if git.run("ls-tree", base, ".gitmodules"):
        gone = [path for path, (old, *_) in changes.items() if old == GITLINK]
        submodules = [path for path in gone if any(inner.startswith(path + b"/") for inner in changes)]
        inside = tuple(path + b"/" for path in submodules)
        changes = {path: about for path, about in changes.items() if not (path + b"/").startswith(inside)}
    files = b"".join(path + b"\0" for path, (_, new, *_) in changes.items() if int(new) and new != GITLINK)
    others = b"".join(
        b"%s %s\t%s\0" % (new, id, path) for path, (_, new, _, id, _) in changes.items() if new in (b"000000", GITLINK)
    )
    objects = Path(git.text("rev-parse", "--path-format=absolute", "--git-path", "objects"))
    with temporary_folder("farm-pull-") as scratch:
        make_bare(scratch / "git")
        (scratch / "files").mkdir()
        raw = Git(scratch / "git", scratch / "files", borrowed=(objects,))
        raw.run("read-tree", tree)
        raw.run("checkout-index", "-z", "--stdin", input=files)
        config = {**git.config, **_PLAIN_INDEX}
        adding = replace(git, work_tree=scratch / "files", config=config).with_index(scratch / "index")
        adding.run("read-tree", base)
        adding.run("update-index", "-z", "--index-info", input=others)
        adding.run("update-index", "--add", "--replace", "-z", "--stdin", input=files)
        return adding.text("write-tree"), tuple(submodules)
