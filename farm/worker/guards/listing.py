"""Lists a directory's files by ignore rules that were fixed earlier, whatever has become of the ignore files."""

import os
import stat
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from farm.core.directories import files_among, walk
from farm.git.command import GitError
from farm.git.file_finder import PLACEHOLDER
from farm.git.take_snapshot import placed_globs
from farm.worker.checkouts.setups_files import as_pattern
from farm.worker.guards.directory import GuardedDir, parents_of, texts
from farm.worker.guards.rules import Rule


def fix_ignore_rules(directory: GuardedDir) -> tuple[dict[str, str], str]:
    """The text of each ignore file, and all their rules as one list that starts from the top."""
    general = [directory.ignore_file] if directory.ignore_file else []
    if directory.has_repository:
        general.append(directory.repository().text("rev-parse", "--path-format=absolute", "--git-path", "info/exclude"))
    sources = _read(directory, general)
    found = visible(
        directory, as_rules(sources.values(), {}), "--exclude-per-directory=.gitignore", "--exclude=!.gitignore"
    )
    above = {f"{folder}.gitignore" for folder in ("", *(f"{it}/" for it in parents_of(directory.prefix)))}
    named = above | {directory.prefix + it for it in found if is_ignore_file(it)}
    inside = _read(directory, [f"{directory.top}/{it}" for it in _regular(directory.top, named)])
    from_top = {os.path.relpath(path, directory.top): text for path, text in inside.items()}
    return sources | inside, as_rules(sources.values(), from_top)


def as_rules(general: Iterable[str], ignore_files: Mapping[str, str]) -> str:
    """Of the texts that hold everywhere, and of each `.gitignore` by its path from the top."""
    patterns = [pattern for text in general for pattern in _patterns(text, "")]
    for path in sorted(ignore_files, key=lambda path: (len(path), path)):  # the deepest has the say
        patterns += _patterns(ignore_files[path], path.removesuffix(".gitignore"))
    return "\n".join(patterns)


def is_ignore_file(path: str) -> bool:
    return f"/{path}".endswith("/.gitignore")


def ignoring_themselves(directory: GuardedDir, paths: Collection[str]) -> set[str]:
    """The folders whose `.gitignore`, among these paths, is just `*`. Tools mark their own so."""
    ignore_files = _read(directory, _regular(directory.root, (it for it in paths if it.endswith("/.gitignore"))))
    return {path.rpartition("/")[0] for path, text in ignore_files.items() if _patterns(text, "") == ["/**/*"]}


def empty_folders(directory: GuardedDir) -> list[str]:
    found = []
    for folder, inner, names in walk(directory.root):
        directory.launcher.check()
        if not (inner or names):
            found.append(folder.removesuffix("/"))
        inner[:] = [name for name in inner if name != ".git"]
    return found


def visible(directory: GuardedDir, rules: str, *options: str, may_omit: bool = False) -> set[str]:
    """What `rules` do not ignore. Git enters a nested repository only if the index has a file in it, so it gets one."""
    options = (f"--exclude-from={directory.launcher.write_file(os.fsencode(rules + chr(10)))}", *options)
    if directory.home and directory.home.is_relative_to(directory.root):
        options = (*options, f"--exclude=/{as_pattern(str(directory.home.relative_to(directory.top)))}/")
    nested = {directory.prefix} - {""}
    while True:
        with directory.private((PLACEHOLDER % os.fsencode(f"{it}.farm-nested") for it in nested), from_top=True) as git:
            found = texts(
                replace(git, may_omit=may_omit).run("ls-files", "-z", "--others", *options, *directory.pathspec)
            )
        if not (closed := {path for path in found if path.endswith("/")}):
            return {path.removeprefix(directory.prefix) for path in found}
        if closed <= nested:
            raise GitError(f"cannot read the files of the repository in {min(closed)!r}")
        nested |= closed


def everything(directory: GuardedDir) -> set[str]:
    """But for what cannot be reached: by too long a path, or in a closed folder, such as a database's."""
    found = visible(directory, "", may_omit=True)
    room = os.pathconf(directory.root, "PC_PATH_MAX") - len(os.fsencode(f"{directory.root}/"))
    return {path for path in found if len(os.fsencode(path)) < room}


def protected(directory: GuardedDir, rules: str, rule: Rule) -> set[str]:
    """Ignored or not. An ignored folder, such as `.venv`, is entered only if a glob covers it or spells it out."""
    if not rule.protect:
        return set()
    start = f"!/{as_pattern(directory.prefix)}"
    exceptions = [start + it for it in (*map(as_pattern, rule.folders), *placed_globs(rule.protect))]
    return {path for path in visible(directory, "\n".join([rules, *exceptions])) if rule.protects(path)}


def _regular(root: Path, paths: Iterable[str]) -> list[str]:
    """Git follows no link to an ignore file, and one could lead to any file of the host's."""
    return [path for path, status in files_among(root, paths, skip_closed=True) if stat.S_ISREG(status.st_mode)]


def _read(directory: GuardedDir, files: Sequence[str]) -> dict[str, str]:
    return dict(zip(files, directory.read(files), strict=True))


def _patterns(text: str, folder: str) -> Sequence[str]:
    patterns = []
    for line in text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
        negation, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
        if line.startswith("#") or not pattern.strip(" /"):
            continue
        depth = "" if "/" in pattern.rstrip(" ").removesuffix("/") else "**/"
        patterns.append(f"{negation}/{as_pattern(folder)}{depth}{pattern.removeprefix('/')}")
    return patterns
