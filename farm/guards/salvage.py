"""Saves what the records of an earlier run hold, if it ended before its guards had answered for an attempt."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from farm.checkouts.git import lines
from farm.errors import FarmError
from farm.guards import files, pictures
from farm.guards.breaches import listed
from farm.guards.pictures import Picture
from farm.guards.post import Post
from farm.guards.site import Site, zero_ended
from farm.guards.undoing import COPY_FILES, new_place
from farm.trees import remove_tree

_SET_ASIDE = """aside=$(mktemp -d "$saved/replaced-XXXXXX")
xargs -0 sh -ec 'for file; do
    if [ -e "./$file" ] || [ -L "./$file" ]; then mkdir -p "$(dirname "$0/$file")"; mv "./$file" "$0/$file"; fi
done' "$aside" < "$saved/paths"
echo "What this replaces is in $aside\""""


def salvage(site: Site, earlier: Post, saved: Path, tell: Callable[[str], None]) -> None:
    """Then removes them. The directory stays as it is, since a person may have worked in it for days."""
    try:
        for picture in earlier.unsettled():
            _save(replace(site, store=earlier.store), picture, saved, tell)
    except (FarmError, OSError) as error:
        remedy = "mend that, or delete that folder to give up the copies in it"
        raise FarmError(f"cannot save an earlier run's copies in {earlier.folder}: {error}; {remedy}") from None
    remove_tree(earlier.folder)


def _save(site: Site, picture: Picture, saved: Path, tell: Callable[[str], None]) -> None:
    difference = pictures.compare(site, picture)
    paths = difference.files.keys() | (difference.leftovers & picture.ignored.keys())
    if not (paths or difference.recorded):
        return
    place = new_place(saved)
    before = {path: file for path, file in {**picture.files, **picture.ignored}.items() if path in paths}
    (place / "files").mkdir()
    files.put_back(replace(site, root=place / "files"), before, before)
    (place / "paths").write_bytes(zero_ended(sorted(paths)))
    script = ["set -e", f"saved={shlex.quote(str(place))}", f"cd {shlex.quote(str(site.root))}", _SET_ASIDE]
    (place / "restore.sh").write_bytes(lines([*script, *([COPY_FILES] if before else [])]))
    changed = listed(dict.fromkeys(paths, "changed") | difference.breaches)
    tell(
        f"[farm] WARNING: run {saved.name} ended here before a step's guards were checked. Since that step began, "
        f"it or someone else changed what they guard: {changed}. This is NOT undone, and this run builds on it."
    )
    if picture.history and difference.recorded:
        refs = {"HEAD": picture.history.head, **picture.history.refs}
        (place / "refs").write_bytes(lines(f"{id} {name}" for name, id in refs.items() if id))
        tell(f"[farm] Where its branches and tags stood before is listed in {place / 'refs'}")
    if paths:
        way_back = f"sh {shlex.quote(str(place / 'restore.sh'))}"
        tell(f"[farm] What those files held before is saved. To get it back: {way_back}")
