"""One step's place among those with `checkout: read`, which share a directory and one picture of it."""

import time
from collections.abc import Mapping
from dataclasses import replace

from farm.guards import listing, pictures
from farm.guards.keeper import Keeper
from farm.guards.pictures import Outset
from farm.guards.post import ALL_READERS, Reader
from farm.guards.rules import FROZEN
from farm.steps.workbench import Workbench


class Seat:
    def __init__(self, keeper: Keeper, outset: Outset) -> None:
        """The caller holds the post."""
        self._keeper, post = keeper, keeper.post
        if not post.readers:
            post.shared = keeper.take("readers", FROZEN, outset)
        elif post.shared and post.shared.outset.ignore_rules != outset.ignore_rules:
            # The others began after this step's first attempt, and so under any rule that it added.
            own = pictures.take(keeper.site, FROZEN, outset, post.known)
            seen = listing.visible(keeper.site, post.shared.outset.ignore_rules)
            unseen = {path: file for path, file in own.files.items() if path not in seen}
            post.shared = replace(post.shared, outset=outset, files=unseen | dict(post.shared.files))
            post.remember("readers", ALL_READERS, post.shared)
        self.reader = Reader(keeper.step)
        post.readers.append(self.reader)

    def look(self, bench: Workbench) -> Mapping[str, str]:
        """Nothing tells who wrote, so what is found counts against all who are there. One look serves all who wait."""
        keeper, post, asked_at = self._keeper, self._keeper.post, time.monotonic()
        with post.held(keeper.site.watch.check):
            assert post.shared
            if post.inspected_at <= asked_at:
                began = time.monotonic()
                difference = pictures.compare(keeper.site, post.shared)
                if len(post.readers) > 1:
                    difference.leftovers = set()  # another may be using that cache
                way_back = keeper.undo(bench, post.shared, difference)
                present = {reader.step for reader in post.readers}
                for reader in post.readers if difference.breaches else ():
                    reader.written |= difference.breaches
                    reader.suspects |= present
                    reader.way_back = way_back
                post.inspected_at = began
            written, self.reader.written = self.reader.written, {}
        return written

    def leave(self, *, settled: bool) -> None:
        post = self._keeper.post
        with post.held(lambda: None):
            post.readers.remove(self.reader)
            if not post.readers and settled:
                post.forget("readers", ALL_READERS)
