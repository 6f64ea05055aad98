"""Trees as lists of entries: compared, edited, and asked what their `.gitattributes` and `.gitmodules` say."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from farm.core.directories import temporary_folder
from farm.git.command import GITLINK, CannotDeliver, Git, GitError, lines, make_bare, records
from farm.git.config_text import Setting, parse

FOLDER = b"040000"
ATTRIBUTE_FILES = ":(glob)**/.gitattributes"

_MOST_NAMED = 200  # on one command line


class Entry(NamedTuple):
    mode: bytes
    id: str

    @property
    def is_file(self) -> bool:
        """Not a link, a folder or a submodule."""
        return self.mode.startswith(b"100")


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


class Difference(NamedTuple):
    commit: str  # empty between two trees
    path: bytes
    olds: tuple[Entry | None, ...]  # one for each parent
    new: Entry | None


Edits = Mapping[bytes, Entry | None]  # by path; none removes it, and a folder brings all that is in it


def entries(git: Git, tree: str | None, paths: Iterable[bytes] | None = None) -> dict[bytes, Entry]:
    """All its files, or else whatever is at these paths."""
    if not tree:
        return {}
    names = sorted(map(os.fsdecode, paths or ()))
    some = [[tree, "--", *names[start : start + _MOST_NAMED]] for start in range(0, len(names), _MOST_NAMED)]
    literal = replace(git, env={**git.env, "GIT_LITERAL_PATHSPECS": "1"})
    listed = (literal.run("ls-tree", "-z", "--full-tree", *it) for it in ([["-r", tree]] if paths is None else some))
    parts = (record.partition(b"\t") for it in listed for record in records(it))
    return {path: Entry(about[:6], about[-40:].decode()) for about, _, path in parts}


def changes(git: Git, before: str, after: str, *only: str) -> dict[bytes, Change]:
    """`only` is `--` and pathspecs."""
    return {it.path: Change(it.olds[0], it.new) for it in differences(git, before, after, *only)}


def brought_by(git: Git, commits: Iterable[str], *options: str) -> Iterator[Difference]:
    """Where each differs from all its parents. One that is followed by a space and another is compared with that."""
    return differences(git, "--stdin", "-c", "--root", *options, input=lines(commits))


def differences(git: Git, *what: str, input: bytes = b"") -> Iterator[Difference]:
    options = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
    commit, fields = "", iter(records(git.run("diff-tree", *options, *what, input=input)))
    for field in fields:
        if not field.startswith(b":"):
            commit = field.decode()
            continue
        *about, status = field.lstrip(b":").split()  # each side's mode, then each side's id
        *olds, new = map(_entry, about[: len(about) // 2], about[len(about) // 2 :])
        if len(olds) == 1 and status.startswith(b"R"):
            next(fields)  # where it was
        yield Difference(commit, next(fields), tuple(olds), new)


def edited(git: Git, tree: str, edits: Edits) -> str:
    if not edits:
        return tree
    with temporary_folder("farm-tree-") as scratch:
        return edited_in(git.with_index(scratch / "index"), tree, edits)


def edited_in(git: Git, tree: str, edits: Edits) -> str:
    """By way of its index, for a git that runs as the steps' user."""
    if not edits:
        return tree
    git.run("read-tree", tree)
    edit_index(git, edits)
    return git.text("write-tree", "--missing-ok")


def edit_index(git: Git, edits: Edits) -> None:
    """What is in an entry's way goes."""
    git.run("update-index", "-z", "--index-info", input=as_index_info(git, edits))


def as_index_info(git: Git, edits: Edits) -> bytes:
    flat: dict[bytes, Entry | None] = {}
    for path, entry in edits.items():
        if entry and entry.mode == FOLDER:
            flat |= {path + b"/" + inner: it for inner, it in entries(git, entry.id).items()}
        else:
            flat[path] = entry
    removals_first = sorted(flat.items(), key=lambda it: it[1] is not None)
    listed = (
        b"%s %s\t%s\0" % (*((it.mode, it.id.encode()) if it else (b"0", 40 * b"0")), path)
        for path, it in removals_first
    )
    return b"".join(listed)


def zero_ended(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def ignored_among(git: Git, paths: Iterable[bytes], codes: tuple[int, ...] = (0, 1)) -> list[bytes]:
    """Whether git tracks them or not."""
    if not (asked := zero_ended(b"./" + path for path in paths)):
        return []
    said = git.ask("check-ignore", "--no-index", "-z", "--stdin", input=asked, codes=codes).stdout
    return [path[2:] for path in records(said)]


# Attributes


def attributes_mention(git: Git, tree: str, pattern: str) -> bool:
    """A quick way past most repositories."""
    return git.ask("grep", "-qE", pattern, tree, "--", ATTRIBUTE_FILES).code == 0


def have_same_attributes(git: Git, one: str, other: str) -> bool:
    return git.ask("diff-tree", "-r", "--quiet", one, other, "--", ATTRIBUTE_FILES).code == 0


@contextmanager
def under_its_rules(git: Git, tree: str, config: Mapping[str, str] | None = None) -> Iterator[Git]:
    """A git with that tree as its index, an empty work tree and no filter, in which the tree's attributes hold."""
    objects = Path(git.text("rev-parse", "--path-format=absolute", "--git-path", "objects"))
    with temporary_folder("farm-rules-") as scratch:
        make_bare(scratch / "git")
        (scratch / "git/info/attributes").unlink()
        (scratch / "files").mkdir()
        ruled = Git(
            scratch / "git", scratch / "files", git.borrowed, config or {}, {"GIT_OBJECT_DIRECTORY": str(objects)}
        )
        ruled.run("read-tree", tree)
        yield ruled


def attributes(git: Git, paths: Iterable[bytes]) -> dict[bytes, dict[str, str]]:
    """Those that the index gives each path that has any. A value may be `set` or `unset`."""
    fields = records(git.run("check-attr", "--cached", "--all", "-z", "--stdin", input=zero_ended(paths)))
    found: dict[bytes, dict[str, str]] = {}
    for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        found.setdefault(path, {})[os.fsdecode(name)] = os.fsdecode(value)
    return found


def filters(git: Git, paths: Iterable[bytes]) -> dict[bytes, str]:
    """The name of the filter, for each path that has one."""
    named = {path: it.get("filter", "unset") for path, it in attributes(git, paths).items()}
    return {path: name for path, name in named.items() if name not in ("", "set", "unset")}


# Submodules


def submodules_named(git: Git, tree: str) -> dict[bytes, dict[str, str]]:
    return submodules_in(settings_in(git, tree, ".gitmodules"))


def submodules_in(gitmodules: Iterable[Setting]) -> dict[bytes, dict[str, str]]:
    """By path, what that file says of each, with its `name`."""
    by_name: dict[str, dict[str, str]] = {}
    for key, value in gitmodules:
        section, _, rest = key.partition(".")
        name, _, key = rest.rpartition(".")
        if section == "submodule":
            by_name.setdefault(name, {})[key] = value
    inside = ((it.get("path", "").rstrip("/"), it | {"name": name}) for name, it in by_name.items())
    return {os.fsencode(path): it for path, it in inside if not {"", ".", ".."}.intersection(path.split("/"))}


def gitlinks(git: Git, tree: str, paths: Iterable[bytes]) -> dict[bytes, str]:
    """The commit of each that is a submodule there."""
    return {path: it.id for path, it in entries(git, tree, paths).items() if it.mode == GITLINK}


def pins(git: Git, tree: str) -> dict[str, str]:
    """The commit of each submodule, by its name."""
    named = submodules_named(git, tree)
    return {named[path]["name"]: commit for path, commit in gitlinks(git, tree, named).items() if path in named}


def settings_in(git: Git, tree: str, file: str) -> tuple[Setting, ...]:
    """By its text, since `git config --blob` stumbles on a byte order mark."""
    try:
        return parse(b"".join(git.contents([f"{tree}:{file}"]).values()))
    except GitError as error:
        raise CannotDeliver(f"{file} is damaged; mend it, and save it as UTF-8: {error}") from None


def _entry(mode: bytes, id: bytes) -> Entry | None:
    return Entry(mode, id.decode()) if int(mode) else None
