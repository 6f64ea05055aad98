"""A merge, rebase, cherry-pick, revert or `am` that is not finished, and conflicts that are not resolved.

A snapshot has them in a commit. Its tree has git's own files under `state`, and the sides of each conflict under the
number of their stage. Its parents are the commits that those files name, and its message is the command.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from farm.core.directories import files_among, walk
from farm.core.text import some_of
from farm.git import trees
from farm.git.command import Git, lines, shown
from farm.git.snapshot import commit_of

# What git leaves in its directory meanwhile. The first that is there names the command.
_MARKS = {
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
}
_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
_REFS = ("CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "ORIG_HEAD")  # a reftable holds these among the others
_FILES = (*_REFS, "MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_AUTOSTASH")
_NAMING_COMMITS = re.compile(r".*(HEAD|AUTOSTASH)|.*/(onto|orig-head|head|autostash|todo|git-rebase-todo)")
_STATE = re.compile("|".join([*_FILES, *(rf"{it}/[\w.-]+" for it in _FOLDERS)]).encode())
_NAMED = 3
_CONFLICTS = "conflicts"  # where no command is unfinished, as after `git stash pop`


def _command_in(git: Git, git_dir: Path) -> str | None:
    """`git_dir` is that of its work tree."""
    refs = _in_reftable(git, git_dir)
    return next((it for mark, it in _MARKS.items() if mark in refs or os.path.lexists(git_dir / mark)), None)


def take(private: Git, own: Git, git_dir: Path, index: Iterable[bytes]) -> str | None:
    """`private` has an empty index. `index` is that of `own`, as `ls-files -t --stage` gives it."""
    sides = [b"%s\t%s/%s\0" % (it[2:49], it[50:51], it[52:]) for it in index if it[50:51] != b"0"]
    command = _command_in(own, git_dir)
    if not (command or sides):
        return None
    inner = (
        f"{folder}/{name}"
        for folder in _FOLDERS
        for below, _, names in walk(git_dir / folder)
        for name in names
        if not below
    )
    names = [name for name, _ in files_among(git_dir, [*_FILES, *inner] if command else ())]
    hashing = ("hash-object", "-w", "--no-filters", "--stdin-paths")
    blobs = dict(
        zip(names, private.text(*hashing, input=lines(f"{git_dir}/{it}" for it in names)).split(), strict=True)
    )
    refs = _in_reftable(own, git_dir)
    blobs |= zip(refs, private.write_objects("blob", [lines([it]) for it in refs.values()]), strict=True)
    state = (os.fsencode(f"100644 {blob}\tstate/{name}\0") for name, blob in blobs.items())
    private.run("update-index", "-z", "--index-info", input=b"".join([*state, *sides]))
    texts = private.contents(blob for name, blob in blobs.items() if _NAMING_COMMITS.fullmatch(name)).values()
    named = {word.decode() for text in texts for word in re.findall(rb"(?m)^(?:\w+ )?([0-9a-f]{7,40})\b", text)}
    commits = sorted(set(private.present(f"{it}^{{commit}}" for it in named)))
    return commit_of(private, private.text("write-tree"), command or _CONFLICTS, commits)


def restore(private: Git, own: Git, commit: str) -> None:
    """Into a repository whose refs and index are in place. `private` has an empty index."""
    listed = [(*path.partition(b"/")[::2], entry) for path, entry in trees.entries(own, commit).items()]
    if sides := [(stage, path, entry) for stage, path, entry in listed if stage != b"state"]:
        trees.edit_index(own, dict.fromkeys(path for _, path, _ in sides))
        staged = (b"%s %s %s\t%s\0" % (it.mode, it.id.encode(), stage, path) for stage, path, it in sides)
        own.run("update-index", "-z", "--index-info", input=b"".join(staged))
    trees.edit_index(
        private, {path: it for kind, path, it in listed if kind == b"state" and _STATE.fullmatch(path) and it.is_file}
    )
    private.run("checkout-index", "--all", "--force", f"--prefix={own.git_dir}/")


def with_new_ids(private: Git, commit: str, ids: Mapping[str, str]) -> str:
    """Git's files then name the commits that were made in place of others. `private` has an empty index."""

    def new_id(word: re.Match[bytes]) -> bytes:
        return next((new.encode() for old, new in ids.items() if old.encode().startswith(word[0])), word[0])

    state = {path: it for path, it in trees.entries(private, commit).items() if path.startswith(b"state/")}
    texts, edits = private.contents(it.id for it in state.values()), {}
    for path, it in state.items():
        if (text := re.sub(rb"\b[0-9a-f]{7,40}\b", new_id, texts[it.id])) != texts[it.id]:
            edits[path] = it._replace(id=private.text("hash-object", "-w", "--stdin", input=text))
    parents, command = private.text("log", "-1", "--format=%P%n%s", commit, "--").split("\n")
    return commit_of(
        private, trees.edited_in(private, private.tree_of(commit), edits), command, sorted(parents.split())
    )


def described(git: Git, commit: str, repository: str = "the checkout") -> str:
    """With the remedy."""
    command = git.text("log", "-1", "--format=%s", commit, "--")
    paths = {path[2:] for path in trees.entries(git, commit) if not path.startswith(b"state/")}
    where = some_of(list(map(shown, sorted(paths))), _NAMED)
    if command == _CONFLICTS:
        return f"{where} has an unresolved conflict; resolve it, and `git add` the result"
    remedy = f"finish it (`git {command} --continue`) or give it up (`git {command} --abort`)"
    return f"{repository} is in the middle of `git {command}`{where and f', with a conflict in {where}'}; {remedy}"


def _in_reftable(git: Git, git_dir: Path) -> dict[str, str]:
    return {name: id for name in _REFS if (id := git.id_of(name))} if (git_dir / "reftable").is_dir() else {}
