"""What a walk remembers of the command gates that its visits have passed, and which of them people's commits await."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from farm.core.model.attempt import Check, Verdict
from farm.engine.checks import identity_of, runs_on_the_host
from farm.tickets.rules import entries


@dataclass
class PassedCheck:
    node: str
    check: Check
    tree: str | None  # the last that it passed on
    is_for_trusted_files: bool  # it goes without a sandbox, and has not seen an agent's files
    is_owed: bool = False  # people's commits have come since
    is_outdated: bool = False  # it fails without them too, so it says nothing of people's commits
    doubt: str | None = None  # the snapshot from before those, unless it is known to pass on that
    merged: tuple[Verdict, ...] = ()  # from the last time that it was run for them
    is_new: bool = False  # it came with a changed workflow, and is owed until it has passed once


@dataclass
class CheckState:
    passed: list[PassedCheck] = field(default_factory=list)
    lost: set[str] = field(default_factory=set)  # nodes whose gates had passed, and were others after a restart
    trees: set[str] = field(default_factory=set)  # the branch's files; a commit may have changed their line endings
    run: str | None = None  # the last that was started
    is_outdated: bool = False  # more commits have come since then
    earlier: str | None = None  # the check that it makes on the files from before people's commits, if it is for that
    failure: entries.CheckEnded | None = None  # which raised that doubt

    @property
    def owed(self) -> list[PassedCheck]:
        return [it for it in self.passed if it.is_owed]

    @property
    def are_owed_to_people(self) -> bool:
        """Or else only to a changed workflow, if at all."""
        return any(not it.is_new for it in self.owed)

    def named(self, step: str | None) -> PassedCheck | None:
        return next((it for it in self.passed if it.check.step.id == step), None)

    def holds(self, tree: str | None) -> bool:
        """Whether a verdict on that tree can be claimed for the branch. One without is not about files."""
        return tree is None or tree in self.trees

    def on_merged_files(self) -> Iterator[tuple[str, Verdict]]:
        """The verdicts that hold, each with its node."""
        return ((it.node, verdict) for it in self.passed for verdict in it.merged if self.holds(verdict.tree))

    def note_visit(self, node: str, end: entries.VisitEnded, *, changed: bool) -> None:
        if changed and end.tree not in self.trees:
            self.trees = set()
        self.trees.update(filter(None, [end.tree]))
        self.passed = [it for it in self.passed if not (end.touched and it.is_for_trusted_files)]
        if end.report and end.report.status == "success":
            self.lost.discard(node)
        if end.checks:
            kept = {identity_of(it.check): it for it in self.passed if it.node != node}
            for check in end.checks:  # one that several nodes have stays with the first, whose work it mostly judges
                new = PassedCheck(node, check, check.tree, not end.touched and runs_on_the_host(check.step))
                first = kept.get(identity := identity_of(check), new)
                kept[identity] = replace(new, node=first.node, check=first.check)
            self.passed = list(kept.values())

    def note_sync(self, branch: entries.Branch, before: str | None) -> None:
        if branch.joined and branch.tree not in self.trees:
            for it in (it for it in self.passed if not (it.is_owed or it.is_outdated)):
                it.is_owed, it.doubt = True, None if it.tree in self.trees else before
            self.trees, self.is_outdated = set(), True
        self.trees.update(filter(None, [branch.tree]))

    def note_terms(self, entry: entries.TermsChanged) -> None:
        new = [PassedCheck(node, it, None, False, is_owed=True, is_new=True) for node, it in entry.owed.items()]
        self.passed = [it for it in self.passed if it.node not in (*entry.void, *entry.owed)] + new

    def note_started(self, entry: entries.CheckStarted) -> None:
        self.run, self.earlier, self.is_outdated = entry.run, entry.earlier, False

    def note_ended(self, end: entries.CheckEnded) -> None:
        if doubted := self.named(self.earlier):
            if end.reason == "verification_failed":
                doubted.is_owed, doubted.is_outdated = False, True
            elif end.reason == "success":
                doubted.doubt = None
            return
        self.failure = end
        for it in () if self.is_outdated else self.owed:
            if verdicts := end.passed.get(it.check.step.id):
                it.is_owed, it.doubt, it.tree, it.merged = False, None, verdicts[-1].tree, verdicts
                it.is_new = False
