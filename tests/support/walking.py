"""Drives a walk's pure rules by hand."""

from farm.core.model.attempt import Check, Verdict, Work
from farm.core.model.flow import CommandStep, ModelStep, SubprocessGate
from farm.core.model.landing import Candidate
from farm.core.model.pull_request import PullRequest, PullStatus
from farm.core.model.ticket import Node, NodeReport, Statuses, Terms, Ticket, Workflow
from farm.engine.orders import order_for
from farm.tickets.rules import checks, events, walk
from farm.tickets.rules.decision import StartRun
from farm.tickets.rules.entries import Branch, VisitEnded
from farm.tickets.rules.jobs import BuildCandidate, MergePull, OpenPull, SyncBranch, kind_of
from farm.tickets.rules.state import Walk
from tests.support.engine import Driver

BASE = "0" * 40
TICKET = Ticket(key="shop-1", title="Mend the sum", status="open")
PULL = PullRequest(
    number=7, url="https://git.example.com/team/shop/pulls/7", state="open", head=BASE, base="main", mergeable=True
)


def routes(*targets):
    return [it if isinstance(it, dict) else {"target": it} for it in targets]


def work(name, on_success, on_failure, type="agent", **keys):
    keys.setdefault("step", ModelStep(id=name, type="agent", prompt="", cli="cli"))
    return {name: Node(type=type, on_success=routes(*on_success), on_failure=routes(*on_failure), **keys)}


def pull_request(name, on_success, on_failure, **keys):
    return {name: Node(type="pullRequest", on_success=routes(*on_success), on_failure=routes(*on_failure), pull=keys)}


def terms(nodes, start=None, has_mailboxes=True, **keys):
    ends = {"start": Node(on_success=routes(*start or [next(iter(nodes))])), "end": Node()}
    return Terms(
        repo="shop",
        tracker="local",
        statuses=Statuses(open="open", working="in_progress", done="closed"),
        has_mailboxes=has_mailboxes,
        workflow=Workflow(name="ship", repos=["shop"], nodes=ends | nodes, **keys),
        branch="farm/shop-1",
    )


def passed_gates(node, files):
    """What the end of a visit says of a command gate that has passed. Here a snapshot is its own tree and commit."""
    gates, env = [SubprocessGate(command="make test")], {"NOTE": "${{ no template }}", "RELAY_FLOW_NODE": node}
    check = Check(step=CommandStep(id=node, command=":", gates=gates, env=env), work=Work(text="Done."), tree=files)
    verdicts = [Verdict(gate="subprocess_gate", passed=True, tree=files)]
    return {"snapshot": files, "tree": files, "verdicts": verdicts, "checks": [check]}


def judge(walker, reason="success"):
    """Through the engine, as the ordinary run that it is. Gives its first order."""
    start = walker.run
    run = Driver(start.flow.steps, start={"snapshot": start.snapshot, "checks": start.checks, "touched": start.touched})
    order = order_for(run.run, run.token(run.out[0]))
    verdicts = [Verdict(gate="subprocess_gate", passed=reason == "success", tree=start.snapshot)]
    while run.out:
        run.finish(run.out[0], reason, verdicts=verdicts, error="it is red", excerpt="2 + 3 is not 6")
    walker.tell(checks.end_of(run.run))
    assert Walk.replay("walk", walker.journal) == walker.walk
    return order


class Walker:
    def __init__(self, terms, ticket=TICKET, deliver=True, changes=True):
        self.now, self.journal, self.commands, self.delivers, self.delivered = 0, [], [], deliver, []
        self.head, self.base = BASE, BASE  # of the pull request, and the base's files
        self.changes = changes  # whether its branch differs from the base
        self.is_up_to_date = True
        self.peoples = None  # the files that their commits make of the branch at the next sync
        decision = walk.begin("walk", events.Start(terms, ticket), 0)
        self.walk = decision.walk
        self._note(decision)

    def _note(self, decision):
        self.journal += decision.entries
        self.commands += decision.commands
        if self.delivers and self.walk.pending:
            self.deliver(next(iter(self.walk.pending)))
        elif self.walk.landing.joined and not self.walk.cannot_land:  # it has the queue to itself
            if (turn := walk.decide(self.walk, events.Turn(), self.now)).entries:
                self._note(turn)
            elif self.walk.pending and isinstance([*self.walk.pending.values()][-1].action, BuildCandidate):
                self.deliver(max(self.walk.pending))

    def tell(self, event):
        self.now += 1
        self._note(walk.decide(self.walk, event, self.now))

    def deliver(self, number):
        action = self.walk.pending[number].action
        self.delivered.append(action)
        pull = (state := {OpenPull: "open", MergePull: "merged"}.get(type(action))) and self.status(state).pull
        if isinstance(action, SyncBranch):
            base = self.base if action.keep_base else None
            files, joined, self.peoples = self.peoples or action.snapshot or BASE, bool(self.peoples), None
            people = {"tree": files, "joined": joined, "by_people": joined}
            branch = Branch(commit=files, changed=self.changes, on_host=self.changes, base=base, **people)
            self.tell(events.Done(number, branch.commit, branch=branch))
        elif isinstance(action, BuildCandidate):  # the base has not moved
            facts = {"onto": BASE, "is_on_base": True, "is_branch": self.is_up_to_date}
            files = dict.fromkeys(("commit", "tree", "snapshot", "files"), action.snapshot)
            self.tell(events.Done(number, candidate=Candidate(**files, **facts)))
        else:
            self.tell(events.Done(number, pull=pull))

    def first(self, kind):
        return next(number for number, it in self.walk.pending.items() if kind_of(it.action) == kind)

    def status(self, state="open", draft=False, **facts):
        return PullStatus(pull=PULL.model_copy(update={"head": self.head, "state": state, "draft": draft}), **facts)

    def see(self, **facts):
        self.tell(events.PullPolled(self.status(**facts), self.walk.pull.began))

    @property
    def run(self):
        """The start of the visit under way."""
        return next(it.start for it in self.commands if isinstance(it, StartRun) and it.id == self.walk.run)

    def report(self, status, next_step, **more):
        self.end("success", report=NodeReport(status=status, next_step=next_step), **more)

    def end(self, reason, **more):
        assert self.walk.run
        self.tell(VisitEnded(at=0, reason=reason, **more))

    def answer(self, approved, text="", question=None):
        self.tell(events.Answer(f"answer-{self.now}", "owner", text, approved, question))
