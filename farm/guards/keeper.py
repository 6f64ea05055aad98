"""Takes one attempt's pictures of its directory, and puts the directory back as they show it."""

from collections.abc import Callable
from dataclasses import dataclass

from farm.guards import pictures
from farm.guards.pictures import Difference, Outset, Picture
from farm.guards.post import ALL_READERS, Kind, Post
from farm.guards.rules import Rule
from farm.guards.site import Site
from farm.guards.undoing import Rescue, undo
from farm.steps.workbench import Workbench


@dataclass
class Keeper:
    step: str
    site: Site
    post: Post
    rescue: Callable[[Workbench], Rescue] | None = None

    @property
    def is_personal(self) -> bool:
        """The directory is a person's own, where their programs may be running."""
        return self.rescue is not None

    def take(self, kind: Kind, rule: Rule, outset: Outset, *, whole: bool = False) -> Picture:
        sparing = self.is_personal and kind in ("review", "readers")
        picture = pictures.take(self.site, rule, outset, self.post.known, whole=whole, spares_ignored=sparing)
        self.post.remember(kind, ALL_READERS if kind == "readers" else self.step, picture)
        return picture

    def put_back(self, bench: Workbench, picture: Picture) -> Difference:
        difference = pictures.compare(self.site, picture)
        self.undo(bench, picture, difference)
        return difference

    def undo(self, bench: Workbench, picture: Picture, difference: Difference) -> str | None:
        """Returns the command that brings back what was saved."""
        if not difference:
            return None
        return undo(self.site, picture, difference, self.rescue(bench) if self.rescue else None)
