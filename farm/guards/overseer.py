"""One attempt's guards: when pictures are taken and compared, and what a difference means for the attempt."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace

from farm.attempts import Order, Outcome, Verdict
from farm.errors import FarmError
from farm.guards import files, listing, origins, pictures, showing
from farm.guards.breaches import GuardFailure, by_guard, listed, of_readers, unrepaired
from farm.guards.keeper import Keeper
from farm.guards.pictures import Picture
from farm.guards.post import ALL_READERS, Kind
from farm.guards.readers import Seat
from farm.guards.rules import Rule, is_cached
from farm.guards.snapshots import Snapshots
from farm.guards.stamps import Stamps
from farm.guards.undoing import unhide
from farm.steps.failures import Failure, Interrupted
from farm.steps.guardian import Watch
from farm.steps.oversight import Change, Oversight, duties_for
from farm.steps.workbench import Workbench


class Overseer(Oversight):
    def __init__(
        self,
        order: Order,
        keeper: Keeper,
        encore: Callable[[], AbstractContextManager[Watch]],
        snapshots: Snapshots | None = None,
        prelude: Callable[[Workbench], None] = lambda _: None,
    ) -> None:
        """`encore` gives the time to undo a breach after an interruption. `prelude` runs before all else."""
        self._order, self._step, self._keeper, self._post = order, order.step, keeper, keeper.post
        self._encore, self._snapshots, self._prelude = encore, snapshots, prelude
        self._duties = duties_for(order.step)
        self._rule = Rule(self._duties.protect, self._duties.may_change)
        self._seat: Seat | None = None
        self._picture: Picture | None = None
        self._ignoring: tuple[dict[str, str], str] | None = None  # as the attempt began, if a snapshot will follow it
        self._hidden = b""
        self._stamps = Stamps(keeper.site.root)
        self.in_order = False

    @contextmanager
    def over_work(self, bench: Workbench) -> Iterator[None]:
        with self._failing_as("cannot record the files before the step"):
            self._begin(bench)
        with self._judged(bench, gates=False):
            yield

    @contextmanager
    def over_gates(self, bench: Workbench) -> Iterator[None]:
        if self._snapshots and self._duties.reviewed and not self._seat:  # before a gate adds files of its own
            with self._failing_as("cannot work out the step's change"):
                saved = self._snapshots.in_result()
                hidden = listing.visible(self._keeper.site, self._outset.ignore_rules) - saved
                self._hidden = showing.of_hidden(self._keeper, hidden, saved)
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
        keeper, picture = self._keeper, None
        if not self._seat:
            with self._failing_as("cannot record the files before the review"):
                frozen = replace(self._rule, may_change=())
                picture = keeper.take("review", frozen, pictures.outset_now(keeper.site), whole=not keeper.is_personal)

        was_in_order, self.in_order = self.in_order, False

        def tidy() -> None:
            with self._failing_as("cannot undo what the reviewer wrote", retryable=False):
                written = keeper.put_back(bench, picture).breaches if picture else self._look_for_readers(bench)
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

    def change(self) -> Change:
        with self._failing_as("cannot work out the step's change"):
            if self._seat:
                return Change()
            if self._snapshots:
                return Change(self._snapshots.patch(), self._hidden)
            return showing.change_in_place(self._keeper)

    def has_files_that_stay_behind(self) -> bool:
        if self._keeper.is_personal:
            return False
        with self._failing_as("cannot list the step's files"):
            site, since = self._keeper.site, self._post.began_at(self._step.id)
            unsaved = listing.everything(site)
            if self._snapshots:
                unsaved -= self._snapshots.brought() if self._seat else self._snapshots.in_result()
            written = (path for path in files.glance(site, unsaved) if (site.root / path).lstat().st_ctime_ns >= since)
            return not all(map(is_cached, written))

    def end(self, outcome: Outcome | None) -> None:
        """The pictures that it has not answered for are left for the next attempt, or the next run."""
        if self.in_order:
            self._post.forget("review", self._step.id)
            self._post.forget("work", self._step.id)
        self._post.note_end(self._step.id, succeeded=outcome is not None and outcome.reason == "success")
        if self._seat:
            self._seat.leave(settled=self.in_order)

    def _begin(self, bench: Workbench) -> None:
        keeper, rule = self._keeper, self._rule
        with self._post.held(keeper.site.watch.check):
            self._prelude(bench)
            self._settle_debts(bench)
            if not self._duties:
                return
            self.has_worked_here = self._post.has("outset", self._step.id)
            self._outset = outset = origins.outset_of(self._order, keeper, self._snapshots)
            origins.reset_or_record(self._order, self._duties, keeper, outset, bench)
            if self._duties.reads:
                self._seat = Seat(keeper, outset)
                if rule.protect:  # the readers' picture has all but the ignored files
                    picture = pictures.take(keeper.site, Rule(rule.protect), outset, self._post.known)
                    self._picture = replace(picture, only_vital=True)
            elif rule != Rule():
                self._picture = keeper.take("work", rule, outset)
                self._ignoring = listing.fix_ignore_rules(keeper.site) if self._snapshots else None

    def _settle_debts(self, bench: Workbench) -> None:
        post = self._post
        found: dict[str, str] = {}
        owed: list[tuple[Kind, str]] = [("review", self._step.id), ("work", self._step.id)]
        for kind, name in owed if post.readers else [*owed, ("readers", ALL_READERS)]:
            if picture := post.recall(kind, name):
                found |= self._keeper.put_back(bench, picture).breaches
            post.forget(kind, name)
        if found:
            bench.note(f"[farm] Undid what a lost attempt was not allowed to change: {listed(found)}")
            names = bench.secrets.clean(listed(found))
            bench.state_of_files = f"Changes that this step may not make were undone: {names}. The other work stays."
        elif self._rule != Rule():  # that attempt may have had the time to undo a breach itself
            bench.state_of_files = "The work on the files stays, less any change that this step may not make."

    def _look_for_readers(self, bench: Workbench) -> dict[str, str]:
        return dict(self._seat.look(bench)) if self._seat else {}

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
        site = self._keeper.site
        try:
            with suppress(Failure), self._encore() as watch:
                self._keeper.site = replace(site, watch=watch)
                action()
        except Interrupted:
            bench.note("[farm] There was no time left to check the files against the step's guards.")
        finally:
            self._keeper.site = site

    def _judge(self, bench: Workbench, *, gates: bool, final: bool = True, besides: Failure | None = None) -> None:
        found: dict[str, str] = {}
        way_back = None
        guards = self._rule.guards(reads=self._duties.reads and self._step.type != "llm")
        try:
            written = self._look_for_readers(bench) if guards else {}
            if self._picture:
                found, way_back = self._look(bench, self._picture, gates=gates, final=final)
        except (FarmError, OSError, Failure) as error:
            self._keeper.site.watch.check()
            breach = unrepaired(guards, error)
        else:
            self.in_order = final
            if written and self._seat:
                breach = of_readers(self._seat.reader, written, self._rule, by_hand=self._keeper.is_personal)
            elif found:
                breach = by_guard(self._rule, found, gates=gates, way_back=way_back)
            else:
                if not gates:
                    bench.findings.verdicts += [Verdict(gate=name, passed=True) for name in guards]
                return
        if isinstance(besides, GuardFailure):
            return
        raise breach.noted(bench, besides, guards)

    def _look(
        self, bench: Workbench, picture: Picture, *, gates: bool, final: bool
    ) -> tuple[dict[str, str], str | None]:
        difference, touched = pictures.compare(self._keeper.site, picture), {}
        if gates:
            difference = pictures.without_new_files(difference, picture)
            touched = self._stamps.touched()
        if not (final or difference.breaches or difference.damage):
            return touched, None  # the next gate may need what this one has built
        way_back = self._keeper.undo(bench, picture, difference)
        if self._ignoring and not gates:
            touched = unhide(self._keeper.site, picture, *self._ignoring)
        self._note_stamps()
        if difference.leftovers:
            bench.note(
                f"[farm] Cleared leftovers from guarded paths: {listed(dict.fromkeys(difference.leftovers, ''))}"
            )
        return touched | difference.breaches, way_back

    def _note_stamps(self) -> None:
        if picture := self._picture:
            protected = [*filter(self._rule.protects, picture.files), *picture.vital]
            self._stamps = Stamps(self._keeper.site.root, protected)

    @contextmanager
    def _failing_as(self, what: str, *, retryable: bool = True) -> Iterator[None]:
        try:
            yield
        except (FarmError, OSError) as error:
            self._keeper.site.watch.check()
            raise Failure(f"{what}: {error}", retryable=retryable) from None
