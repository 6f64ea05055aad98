"""Tells the commits and refs that a fetch or another work tree brought from those that a step made."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from farm.checkouts.git import Git, lines
from farm.guards import history
from farm.guards.history import History
from farm.guards.site import Site


class Elsewhere:
    """A step can forge all that this goes by, so it never excuses what HEAD or the step's own branch reaches."""

    def __init__(self, site: Site, start: History, now: History) -> None:
        self._site, self._start, self._now = site, start, now

    @cached_property
    def tips(self) -> set[str]:
        tracking = {id for name, id in self._now.others.items() if name.startswith("refs/remotes/")}
        return tracking | self._of_work_trees | set(self._commits(line.partition("\t")[0] for line in self._fetched))

    def reaches(self, id: str) -> bool:
        return self._git.any_reaches(self.tips, id)

    def spared_in(self, wanted: History, own: Collection[str | None]) -> History:
        """With the tags that were fetched, and the branches that other work trees moved."""
        refs = dict(wanted.refs)
        for name in history.moved(self._now, wanted):
            if name in own or not (id := self._now.refs.get(name)):
                continue
            is_news = not self._git.any_reaches(self._start.tips, id)
            if name.startswith("refs/tags/"):
                listed = (it for it in self._fetched if f"\ttag '{name.removeprefix('refs/tags/')}' of " in it)
                spared = any(it.startswith(id) for it in listed) or (name not in refs and is_news and self.reaches(id))
            else:
                spared = is_news and self._git.any_reaches(self._of_work_trees, id)
            refs |= {name: id} if spared else {}
        return replace(wanted, refs=refs)

    @cached_property
    def _git(self) -> Git:
        return self._site.repository()

    @cached_property
    def _folders(self) -> tuple[Path, list[Path]]:
        """The git directory of this work tree, and those of the others."""
        own = Path(self._git.text("rev-parse", "--absolute-git-dir"))
        common = Path(self._git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
        return own, [it for it in (common, *common.glob("worktrees/*")) if it != own]

    @cached_property
    def _fetched(self) -> list[str]:
        own, others = self._folders
        return "\n".join(self._site.read([f"{it}/FETCH_HEAD" for it in (own, *others)])).splitlines()

    @cached_property
    def _of_work_trees(self) -> set[str]:
        """Their branches, and the commits that they have made, on whichever branch."""
        refs = {**self._now.refs, **self._now.others}
        taken = (name for name in (*self._start.others, *self._now.others) if name.startswith("refs/heads/"))
        logs = "\n".join(self._site.read([f"{it}/logs/HEAD" for it in self._folders[1]])).splitlines()
        made = (id for line in logs if "\tcheckout: " not in line for id in line.split()[1:2])
        return {refs[name] for name in taken if name in refs} | set(self._commits(made))

    def _commits(self, ids: Iterable[str]) -> list[str]:
        """Those that are commits, or tags of commits, and are still here."""
        if not (asked := lines(f"{id}^{{commit}}" for id in set(ids) if id.isalnum())):
            return []
        found = self._git.text("cat-file", "--batch-check=%(objectname)", input=asked)
        return [line for line in found.splitlines() if " " not in line]
