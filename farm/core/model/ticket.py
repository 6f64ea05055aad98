"""A workflow, a ticket and a report. A walk keeps these, so they are a stored format: add fields, and rename none."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from farm.core.model.flow import Budget, CommandStep, FlowStep, MemoryLimit, ModelStep, Name, Priority, is_normal
from farm.core.model.pull_request import PullTerms
from farm.core.model.record import Record

START, END = "start", "end"
CLAIM = "wf:"  # and a workflow's name, as a ticket's label
DEFAULT_ROUTE_LIMIT = 10

Settings = dict[str, JsonValue]  # a `taskConfig`, in the keys of the file
RouteResult = Literal["success", "failure"]
Cause = Literal["checks", "review", "conflict", "integration"]  # why a ticket is sent back, and not merged
# Where a walk's work is: in the base; on its branch on the host; perhaps not yet there; on a branch that a person has
# deleted; or there is none.
Delivery = Literal["merged", "pushed", "pending", "deleted", "unchanged"]
# A changed workflow holds for a ticket; will from its next move; changes nothing for it; or cannot be applied to it.
ApplyOutcome = Literal["applied", "pending", "unchanged", "left"]


class Route(Record):
    target: Name
    when: str = ""  # prose for the agent
    limit: int = Field(default=DEFAULT_ROUTE_LIMIT, ge=1)  # how often it is taken before a person is asked
    status: str | None = None  # on `start`'s routes: a ticket with this status enters here, in any letter case
    cause: Cause | None = None  # on a `pullRequest` or `merge` node's; one without takes all the other causes


class Node(Record):
    type: Literal["agent", "hitl", "pullRequest", "merge"] | None = None  # none for `start` and `end`
    agent: str | None = None
    description: str = ""
    nudge_prompt: str = ""
    task_config: Settings = Field(default_factory=dict)
    on_success: tuple[Route, ...] = ()
    on_failure: tuple[Route, ...] = ()
    fallback_status: str | None = None  # the ticket's, while a person is needed because the node could not go on
    # Its id is the node's name. Each visit puts in an agent's `prompt`, `report` and variables.
    step: Annotated[ModelStep | FlowStep, Field(discriminator="type")] | None = None
    pull: PullTerms | None = None  # a `pullRequest` or `merge` node has these in place of a step
    gates: CommandStep | None = None  # and may have these for the merged tree. Its command is never run.
    delete_branch: bool = False  # once that is merged

    def route_for(self, cause: Cause) -> Route | None:
        return next((it for wanted in (cause, None) for it in self.on_failure if it.cause == wanted), None)

    def routes(self, outcome: RouteResult) -> tuple[Route, ...]:
        return self.on_success if outcome == "success" else self.on_failure


class StateLabels(Record):
    working: str | None = None
    waiting: str | None = None  # for a person


class Workflow(Record):
    name: Name
    repos: tuple[str, ...] = Field(min_length=1)
    task_config: Settings = Field(default_factory=dict)
    nodes: dict[Name, Node]
    setup: str | None = None
    setup_inputs: tuple[str, ...] = Field(default=(), exclude_if=not_)
    setup_memory_limit: MemoryLimit = None
    secrets: tuple[str, ...] = ()
    budget: Budget | None = None  # for each ticket, unless it is by the day
    priority: Priority = Field(default="normal", exclude_if=is_normal)
    max_tickets: int | None = Field(default=None, ge=1)
    report: Literal["labelled", "handoff"] = "labelled"
    mailboxes: bool = True  # without them, or where the tracker has none, comments go on the ticket itself
    branch_prefix: str | None = None  # with one, a branch is `prefix/KEY-slug` in place of `farm/KEY`
    state_labels: StateLabels = StateLabels()

    @property
    def claim(self) -> str:
        """The label of its tickets."""
        return CLAIM + self.name

    @property
    def steps(self) -> list[ModelStep | FlowStep]:
        return [node.step for node in self.nodes.values() if node.step]

    @property
    def steps_and_gates(self) -> list[ModelStep | FlowStep | CommandStep]:
        return [*self.steps, *(node.gates for node in self.nodes.values() if node.gates)]

    @property
    def only_reads(self) -> bool:
        """Whether none of its steps may change a file."""
        steps = [*self.steps, *(it for top in self.steps if top.child for _, it in top.child.all_steps())]
        writers = (it for it in steps if it.checkout not in ("read", "none"))
        return all(isinstance(it, ModelStep) and it.may_change == () for it in writers)

    def has_room(self, in_progress: int) -> bool:
        return self.max_tickets is None or in_progress < self.max_tickets

    def approvals_between(self, node: str, target: str) -> list[str]:
        """The nodes at which a person must agree on every way from the one to the other."""
        if not self._leads(node, target):
            return []
        asking = (name for name, it in self.nodes.items() if it.type in ("hitl", "pullRequest"))
        return [name for name in asking if name != target and not self._leads(node, target, without=name)]

    def nodes_between(self, node: str, target: str) -> list[str]:
        """Those on every way from the one to the other, with the first and without the last."""
        if not self._leads(node, target):
            return []
        return [name for name in self.nodes if name != target and not self._leads(node, target, without=name)]

    def reached_from(self, node: str, without: str | None = None) -> list[str]:
        """The nearest first."""
        reached = [node]
        for name in reached:
            if name != without and (here := self.nodes.get(name)):
                targets = dict.fromkeys(route.target for route in (*here.on_success, *here.on_failure))
                reached += [it for it in targets if it not in reached]
        return reached

    def _leads(self, node: str, target: str, without: str | None = None) -> bool:
        return target in self.reached_from(node, without)


class Ticket(Record):
    key: Name  # unique in its repository, and fit for a command line
    title: str
    body: str = ""
    status: str
    type: str = "task"
    labels: tuple[str, ...] = ()
    assignees: tuple[str, ...] = ()
    url: str | None = None
    delegated: bool = False  # to farm, by somebody who is trusted
    # What follows holds only as it is read, and is not stored.
    closed: bool = Field(default=False, exclude=True)  # where the tracker has delegation
    edits_count: bool = Field(default=True, exclude=True)  # not if somebody who is not trusted may have made them
    vouched_for: bool = Field(default=True, exclude=True)  # a trusted person has seen its text as it is
    changed_at: int = Field(default=0, exclude=True)  # if its author is a stranger


class Statuses(Record):
    """A tracker's own names for where things stand."""

    open: str
    working: str
    done: str
    started: str | None = None  # a ticket's while it is worked on, if that is not its mailboxes'
    mailbox_done: str | None = Field(default=None, exclude_if=not_)  # if that is not the ticket's

    @property
    def done_of_mailboxes(self) -> str:
        return self.mailbox_done or self.done


class Terms(Record):
    """All that a walk is frozen with, beside its ticket."""

    repo: str
    tracker: str  # its kind, such as `gitea`
    statuses: Statuses
    has_mailboxes: bool
    has_sessions: bool = False
    repo_config: Settings = Field(default_factory=dict)  # the repository's `taskConfig`
    agent_env: dict[str, str] = Field(default_factory=dict)  # the tracker's variables for agents; never a secret
    workflow: Workflow  # every step's CLI is filled in
    branch: str
    judges_merges: bool = False  # as walks of 0.1.0 do not

    @property
    def mailboxes(self) -> list[str]:
        """The nodes that have one."""
        has_any = self.has_mailboxes and self.workflow.mailboxes
        return [name for name, node in self.workflow.nodes.items() if has_any and node.step]


class Summary(Record):
    completed: str = "None"
    commits: str = "None"
    not_completed: str = "None"
    issues_discovered: str = "None"
    verification: str = "None"
    notes: str = "None"


class Feedback(Record):
    reason_for_next_step: str = "None"
    required_actions: str = "None"
    relevant_context: str = "None"
    expected_result: str = "None"


class NodeReport(Record):
    """How a visit ended, whatever form the agent put it in. An agent step's output is this, dumped as JSON."""

    status: RouteResult
    next_step: str | None = None  # none if a hand-off asks for a person
    summary: Summary = Summary()
    feedback: Feedback = Feedback()

    @property
    def gist(self) -> str:
        """What was done or, after a failure, why it goes back. It may be empty."""
        text = self.summary.completed if self.status == "success" else self.feedback.reason_for_next_step
        return "" if text == "None" else text


def mailbox_title(ticket: str, node: str) -> str:
    return f"{ticket}:{node}"
