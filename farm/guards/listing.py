"""Lists a directory's files by ignore rules that were fixed earlier, whatever has become of the ignore files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from farm.checkouts.git import GitError
from farm.checkouts.taking import PLACEHOLDER, placed_globs
from farm.guards.rules import CACHES, Rule
from farm.guards.site import Site, parents_of, texts

_READ_EACH = r"""for file; do if [ -f "$file" ]; then tr -d '\000' < "$file"; fi; printf '\000'; done"""


def fix_ignore_rules(site: Site) -> tuple[dict[str, str], str]:
    """The text of each ignore file, and all their rules as one list that starts from the top."""
    general = [site.ignore_file] if site.ignore_file else []
    if site.has_repository:
        general.append(site.repository().text("rev-parse", "--path-format=absolute", "--git-path", "info/exclude"))
    patterns = [f"{cache}/" for cache in CACHES]
    sources = _read(site, general)
    for text in sources.values():
        patterns += _patterns(text, "")
    found = _walk(site, "\n".join(patterns), "--exclude-per-directory=.gitignore", "--exclude=!.gitignore")
    inner = {site.prefix + path.removesuffix(".gitignore") for path in found if f"/{path}".endswith("/.gitignore")}
    folders = sorted({"", *(f"{it}/" for it in parents_of(site.prefix)), *inner}, key=len)  # the deepest has the say
    inside = _read(site, [f"{site.top}/{folder}.gitignore" for folder in folders])
    for folder, text in zip(folders, inside.values(), strict=True):
        patterns += _patterns(text, folder)
    return sources | inside, "\n".join(patterns)


def visible(site: Site, rules: str) -> set[str]:
    return _walk(site, rules)


def everything(site: Site) -> set[str]:
    """But for what lies in folders that cannot be read, such as a database's among the ignored files."""
    return _walk(site, "", may_omit=True)


def protected(site: Site, rules: str, rule: Rule) -> set[str]:
    """Ignored or not. An ignored folder, such as `.venv`, is entered only if a glob covers it or spells it out."""
    if not rule.protect:
        return set()
    start = f"!/{_literal(site.prefix)}"
    exceptions = [start + it for it in (*map(_literal, rule.folders), *placed_globs(rule.protect))]
    return {path for path in _walk(site, "\n".join([rules, *exceptions])) if rule.protects(path)}


def _read(site: Site, files: Sequence[str]) -> dict[str, str]:
    return dict(zip(files, texts(site.for_each(_READ_EACH, files)), strict=True))


def _walk(site: Site, rules: str, *options: str, may_omit: bool = False) -> set[str]:
    """Git enters a nested repository only if the index has a file in it, so it is given one for each."""
    options = (f"--exclude-from={site.watch.write_file(os.fsencode(rules + chr(10)))}", *options)
    if site.home and site.home.is_relative_to(site.root):
        options = (*options, f"--exclude=/{_literal(str(site.home.relative_to(site.top)))}/")
    nested = {site.prefix} - {""}
    while True:
        with site.private((PLACEHOLDER % os.fsencode(f"{it}.farm-nested") for it in nested), from_top=True) as git:
            found = texts(replace(git, may_omit=may_omit).run("ls-files", "-z", "--others", *options, *site.pathspec))
        if not (closed := {path for path in found if path.endswith("/")}):
            return {path.removeprefix(site.prefix) for path in found}
        if closed <= nested:
            raise GitError(f"cannot read the files of the repository in {min(closed)!r}")
        nested |= closed


def _patterns(text: str, folder: str) -> Sequence[str]:
    patterns = []
    for line in text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
        negation, pattern = ("!", line[1:]) if line.startswith("!") else ("", line)
        if line.startswith("#") or not pattern.strip(" /"):
            continue
        depth = "" if "/" in pattern.rstrip(" ").removesuffix("/") else "**/"
        patterns.append(f"{negation}/{_literal(folder)}{depth}{pattern.removeprefix('/')}")
    return patterns


def _literal(path: str) -> str:
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")
