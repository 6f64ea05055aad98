"""A repository with a landing queue, in which nothing is real but the rules.

A tree is a set of changes, and a merge is their union. An id stands for a tree, as a commit and as a snapshot.
"""

import hashlib
from random import Random

from farm.core.model.landing import Candidate
from farm.core.model.ticket import Node, NodeReport, Ticket
from farm.tickets.rules import entries, events, queue, walk
from farm.tickets.rules.decision import CancelRun
from farm.tickets.rules.jobs import BuildCandidate, Land, SyncBranch, kind_of
from farm.tickets.rules.state import Walk
from tests.support.walking import passed_gates, routes, terms, work

_BACK = {"target": "work", "limit": 100}
TERMS = terms(
    work("work", ["land"], ["work"])
    | {"land": Node(type="merge", on_success=routes("end"), on_failure=routes(_BACK), pull={"merge": True})},
    has_mailboxes=False,
)


class Repository:
    def __init__(self, seed=0, clashes=(), conflicts=()):
        """Each pair of `clashes` fails the gate, and each of `conflicts` git's merge, until an agent has mended it."""
        self.random, self.clashes, self.conflicts = Random(seed), clashes, conflicts
        self.trees, self.now = {}, 0
        self.base = self.id_of(())
        self.walks, self.journals, self.runs, self.canceled = {}, {}, {}, set()
        self.passed = {}  # by ticket: the trees on which its gate has passed
        self.landed, self.tested, self.refusing = [], [], set()

    def id_of(self, changes):
        id = hashlib.sha1(" ".join(sorted(changes)).encode()).hexdigest()
        self.trees[id] = frozenset(changes)
        return id

    def unmended(self, pairs, changes):
        return [f"{a}+{b}" for a, b in pairs if {a, b} <= changes and f"{a}+{b}" not in changes]

    def merge(self, one, other):
        changes = self.trees[one] | self.trees[other]
        return None if self.unmended(self.conflicts, changes) else self.id_of(changes)

    def start(self, *keys, terms=TERMS):
        for key in keys:
            self.journals[key], self.passed[key] = [], set()
            start = events.Start(terms, Ticket(key=key, title=key, status="open"))
            self._note(key, walk.begin(key, start, self.now))

    def tell(self, key, event):
        self.now += 1
        self._note(key, walk.decide(self.walks[key], event, self.now))
        self._give_turns()

    def push(self, change):
        self.base = self.id_of(self.trees[self.base] | {change})

    def restart(self):
        self.walks = {key: Walk.replay(key, journal) for key, journal in self.journals.items()}
        self._give_turns()

    def jobs(self):
        """The first of each lane."""
        lanes = {
            (key, kind_of(it.action)): number
            for key, walk in self.walks.items()
            for number, it in reversed(walk.pending.items())
            if not (it.failure and key in self.refusing)
        }
        return [(key, number) for (key, _), number in lanes.items()]

    def do_jobs(self):
        while jobs := self.jobs():
            self.do(*jobs[0])

    def step(self):
        """Lets anything that is under way end. Returns whether there was something."""
        chosen = self.random.choice([*self.jobs(), *self.runs] or [None])
        if chosen:
            self.do(*chosen) if isinstance(chosen, tuple) else self.end(chosen)
        return bool(chosen)

    def do(self, key, number):
        action, done = self.walks[key].pending[number].action, events.Done(number)
        if isinstance(action, SyncBranch):
            files = action.snapshot or self.base
            files = (action.update and self.merge(files, self.base)) or files
            branch = entries.Branch(commit=files, tree=files, changed=True, on_host=True, base_name="main")
            done = events.Done(number, files, branch=branch)
        elif isinstance(action, BuildCandidate):
            tree = self.merge(onto := action.onto or self.base, action.commit)
            made = dict.fromkeys(("commit", "tree", "snapshot", "files"), tree) if tree else {"conflicts": ["a.py"]}
            done = events.Done(
                number, candidate=Candidate(onto=onto, is_on_base=not action.onto, touched=action.touched, **made)
            )
        elif isinstance(action, Land) and key in self.refusing:
            done = events.Failed(number, "a hook says no", refused=True)
        elif isinstance(action, Land) and self.merge(self.base, action.commit) != action.tree:
            done = events.Done(number, landing="base_moved")
        elif isinstance(action, Land):
            assert action.tree in self.passed[key], "the base moves to a tree that has not passed"
            self.base, done = action.tree, events.Done(number, landing="landed")
            self.landed.append(key)
        self.tell(key, done)

    def end(self, run):
        key, start = self.runs.pop(run)
        changes = self.trees[start.snapshot]
        if run in self.canceled:
            kind = entries.CheckEnded if start.checks else entries.VisitEnded
            self.tell(key, kind(at=0, reason="canceled"))
        elif start.checks:
            self.tested.append((key, changes))
            broken = self.unmended(self.clashes, changes)
            self.passed[key].update([] if broken else [start.snapshot])
            verdict = {"reason": "verification_failed", "error": "it failed", "excerpt": " ".join(broken)}
            passed = {it.step.id: passed_gates("work", start.snapshot)["verdicts"] for it in start.checks}
            self.tell(key, entries.CheckEnded(at=0, **verdict if broken else {"reason": "success", "passed": passed}))
        else:
            changes |= self.trees[self.base] if key in changes else {key}
            files = self.id_of(changes.union(self.unmended([*self.clashes, *self.conflicts], changes)))
            self.passed[key].add(files)
            report = NodeReport(status="success", next_step="land")
            self.tell(key, entries.VisitEnded(at=0, reason="success", report=report, **passed_gates("work", files)))

    def _give_turns(self):
        while True:
            size = sum(map(len, self.journals.values()))
            for member, turn in queue.turns([it for it in self.walks.values() if queue.queue_of(it)]):
                self._note(member.id, walk.decide(member, turn, self.now))
            if size == sum(map(len, self.journals.values())):
                return

    def _note(self, key, decision):
        self.walks[key] = decision.walk
        self.journals[key] += decision.entries
        for command in decision.commands:
            if isinstance(command, CancelRun):
                self.canceled.add(command.id)
            else:
                assert key not in [it for it, _ in self.runs.values()], "two runs share the ticket's checkout"
                self.runs[command.id] = key, command.start
