"""One attempt's guards: when pictures are taken and compared, and what a difference means for the attempt."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from farm.attempts import Order, Outcome, Verdict
from farm.checkouts.snapshot import patch
from farm.errors import FarmError
from farm.flows.model import ModelStep, Review
from farm.guards import files, listing, pictures
from farm.guards.breaches import Breach, by_guard, listed, of_readers, unrepaired
from farm.guards.files import File
from farm.guards.pictures import Difference, Picture
from farm.guards.post import ALL_READERS, Kind, Post, Reader
from farm.guards.rules import FROZEN, Rule
from farm.guards.site import Site
from farm.guards.undoing import Rescue, undo, unhide
from farm.steps.failures import Failure, Interrupted
from farm.steps.guardian import Watch
from farm.steps.oversight import Oversight
from farm.steps.workbench import Workbench


class Overseer(Oversight):
    def __init__(
        self,
        order: Order,
        site: Site,
        post: Post,
        encore: Callable[[], AbstractContextManager[Watch]],
        rescue: Callable[[Workbench], Rescue] | None = None,
        change: Callable[[], bytes] | None = None,
    ) -> None:
        """`encore` gives the time to undo a breach after an interruption. Without `change`, pictures show it."""
        self._order, self._step, self._site, self._post = order, order.step, site, post
        self._encore, self._rescue, self._change = encore, rescue, change
        self._rule = Rule()
        if isinstance(order.step, ModelStep) and order.step.type == "agent":
            self._rule = Rule(order.step.protect, order.step.may_change)
        self._reads = order.step.checkout == "read"
        self._reader: Reader | None = None
        self._picture: Picture | None = None
        self._stamps: dict[str, File] = {}
        self.in_order = False

    @contextmanager
    def over_work(self, bench: Workbench) -> Iterator[None]:
        with self._failing_as("cannot record the files before the step"):
            self._begin(bench)
        with self._judged(bench, gates=False):
            yield

    @contextmanager
    def over_gates(self, bench: Workbench) -> Iterator[None]:
        if any(gate.type == "subprocess_gate" for gate in self._step.gates):
            self._note_stamps()
            with self._judged(bench, gates=True):
                yield
        else:
            yield

    def after_gate_command(self, bench: Workbench) -> None:
        self._judge(bench, gates=True, final=False)

    @contextmanager
    def over_reviewer(self, bench: Workbench) -> Iterator[None]:
        picture = None
        if not self._reads:
            with self._failing_as("cannot record the files before the review"):
                picture = self._take("review", FROZEN, whole=True)

        was_in_order, self.in_order = self.in_order, False

        def tidy() -> None:
            with self._failing_as("cannot undo what the reviewer wrote", retryable=False):
                written = self._put_back(bench, picture).breaches if picture else self._look_for_readers(bench)
            self._post.forget("review", self._step.id)
            self.in_order = was_in_order
            self._note_stamps()
            if written:
                bench.note(f"[farm] Undid what was written during the review: {listed(written)}")

        try:
            try:
                yield
            finally:
                tidy()
        except Interrupted:
            self._in_encore(bench, tidy)
            raise

    def change(self) -> bytes:
        with self._failing_as("cannot work out the step's change"):
            if self._reads:
                return b""
            if self._change:
                return self._change()
            origin = self._post.recall("origin", self._step.id)
            assert origin
            now = listing.visible(self._site, origin.ignore_rules) | origin.files.keys()
            trees = []
            for side in (origin.files, files.record(self._site, now, self._post.known)):
                with self._site.private(files.entries(side)) as git:
                    trees.append(git.text("write-tree"))
            return patch(git, *trees)

    def end(self, outcome: Outcome | None) -> None:
        """Without an outcome, it leaves for the next attempt the pictures that this one has not answered for."""
        settled = outcome is not None or self.in_order
        if settled:
            self._post.forget("review", self._step.id)
            self._post.forget("work", self._step.id)
        if self._reader:
            with self._post.held(lambda: None):
                self._post.readers.remove(self._reader)
                if not self._post.readers and settled:
                    self._post.forget("readers", ALL_READERS)

    def _begin(self, bench: Workbench) -> None:
        step, post = self._step, self._post
        resets = isinstance(step, ModelStep) and step.recovery == "reset" and not self._reads
        with post.held(self._site.watch.check):
            owed: list[tuple[Kind, str]] = [("review", step.id), ("work", step.id)]
            for kind, name in owed if post.readers else [*owed, ("readers", ALL_READERS)]:
                if (picture := post.recall(kind, name)) and (found := self._put_back(bench, picture).breaches):
                    bench.note(f"[farm] Undid what a lost attempt was not allowed to change: {listed(found)}")
                post.forget(kind, name)
            if resets and self._order.reset and (origin := post.recall("origin", step.id)):
                self._put_back(bench, origin)
                bench.note("[farm] The files are back as they were before the step.")
            shown = not (self._change or self._reads) and any(isinstance(gate, Review) for gate in step.gates)
            at_origin = not (it := self._order.files) or it.snapshot == it.origin
            if (resets or shown) and at_origin and not post.has("origin", step.id):
                self._take("origin", FROZEN, whole=resets)
            if self._reads:
                self._join_readers()
            if self._reads and self._rule.protect:  # the readers' picture has all but the ignored files
                picture = pictures.take(self._site, Rule(self._rule.protect), post.known)
                self._picture = replace(picture, only_vital=True)
            elif not self._reads and self._rule != Rule():
                self._picture = self._take("work", self._rule)

    def _take(self, kind: Kind, rule: Rule, *, whole: bool = False) -> Picture:
        picture = pictures.take(self._site, rule, self._post.known, whole=whole)
        self._post.remember(kind, ALL_READERS if kind == "readers" else self._step.id, picture)
        return picture

    @contextmanager
    def _judged(self, bench: Workbench, *, gates: bool) -> Iterator[None]:
        self.in_order = False
        try:
            try:
                yield
            except Failure as failure:
                self._judge(bench, gates=gates, besides=failure)
                raise
            except OSError:
                self._judge(bench, gates=gates)
                raise
            self._judge(bench, gates=gates)
        except Interrupted:
            self._in_encore(bench, lambda: self._judge(bench, gates=gates))
            raise

    def _in_encore(self, bench: Workbench, action: Callable[[], None]) -> None:
        site = self._site
        try:
            with suppress(Failure), self._encore() as watch:
                self._site = replace(site, watch=watch)
                action()
        except Interrupted:
            bench.note("[farm] There was no time left to check the files against the step's guards.")
        finally:
            self._site = site

    def _judge(self, bench: Workbench, *, gates: bool, final: bool = True, besides: Failure | None = None) -> None:
        found: dict[str, str] = {}
        way_back = None
        guards = self._rule.guards(reads=self._reads and self._step.type != "llm")
        try:
            written = self._look_for_readers(bench) if self._reader and guards else {}
            if self._picture:
                found, way_back = self._look(bench, self._picture, gates=gates, final=final)
        except (FarmError, OSError) as error:
            self._site.watch.check()
            breach = unrepaired(guards, error)
        else:
            self.in_order = final
            if written and self._reader:
                breach = of_readers(self._reader, written, self._rule, by_hand=self._rescue is not None)
            elif found:
                breach = by_guard(self._rule, found, gates=gates, way_back=way_back)
            else:
                if not gates:
                    bench.findings.verdicts += [Verdict(gate=name, passed=True) for name in guards]
                return
        if isinstance(besides, Breach):
            return
        raise breach.noted(bench, besides, guards)

    def _look(
        self, bench: Workbench, picture: Picture, *, gates: bool, final: bool
    ) -> tuple[dict[str, str], str | None]:
        difference, touched = pictures.compare(self._site, picture), {}
        if gates:
            difference = pictures.without_new_files(difference, picture)
            now = files.glance(self._site, self._stamps, wary=False)
            touched = {path: "written and put back" for path, file in self._stamps.items() if now.get(path) != file}
        if not (final or difference.breaches or difference.damage):
            return touched, None  # the next gate may need what this one has built
        way_back = self._undo(bench, picture, difference)
        if self._change and not (gates or self._reads):  # a snapshot follows
            touched = unhide(self._site, picture)
        self._note_stamps()
        if difference.leftovers:
            bench.note(
                f"[farm] Cleared leftovers from guarded paths: {listed(dict.fromkeys(difference.leftovers, ''))}"
            )
        return touched | difference.breaches, way_back

    def _note_stamps(self) -> None:
        """So that a gate's code cannot swap a protected file for just as long as it runs."""
        if picture := self._picture:
            protected = [*filter(self._rule.protects, picture.files), *picture.vital]
            self._stamps = files.glance(self._site, protected, wary=False)

    def _put_back(self, bench: Workbench, picture: Picture) -> Difference:
        difference = pictures.compare(self._site, picture)
        self._undo(bench, picture, difference)
        return difference

    def _undo(self, bench: Workbench, picture: Picture, difference: Difference) -> str | None:
        return (
            undo(self._site, picture, difference, self._rescue(bench) if self._rescue else None) if difference else None
        )

    def _join_readers(self) -> None:
        post = self._post
        if not post.readers:
            post.shared = self._take("readers", FROZEN)
        self._reader = Reader(self._step.id)
        post.readers.append(self._reader)

    def _look_for_readers(self, bench: Workbench) -> Mapping[str, str]:
        """Nothing tells who wrote, so what is found counts against all who are there. One look serves all who wait."""
        post, asked_at = self._post, time.monotonic()
        assert self._reader
        assert post.shared
        with post.held(self._site.watch.check):
            if post.inspected_at <= asked_at:
                began = time.monotonic()
                difference = pictures.compare(self._site, post.shared)
                way_back = self._undo(bench, post.shared, difference)
                present = {reader.step for reader in post.readers}
                for reader in post.readers if difference.breaches else ():
                    reader.written |= difference.breaches
                    reader.suspects |= present
                    reader.way_back = way_back
                post.inspected_at = began
            written, self._reader.written = self._reader.written, {}
        return written

    @contextmanager
    def _failing_as(self, what: str, *, retryable: bool = True) -> Iterator[None]:
        try:
            yield
        except (FarmError, OSError) as error:
            self._site.watch.check()
            raise Failure(f"{what}: {error}", retryable=retryable) from None
