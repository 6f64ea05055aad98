"""What is said of a workflow file that is wrong, or hardly means what it says."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.client.preflight import prepare
from farm.core import limits
from farm.flows.problems import FlowError
from farm.tickets.format.load import load_workflow
from tests.support.flow_files import one_step, write_flow
from tests.support.workflow_files import ROUTES, errors_of, loaded, one_node, warnings_of

AGENT = "type: agent, description: x"
GATE = "verification: {type: subprocess_gate, command: x}"
TO_END = f"{AGENT}, onSuccess: [{{target: end}}], onFailure: [{{target: end}}]"


def routed(success, failure="[{target: work}]", **more):
    return one_node(work=f"{AGENT}, onSuccess: {success}, onFailure: {failure}", **more)


def configured(config):
    return one_node(top=f"taskConfig: {config}")


def pull_request(keys):
    work = f"{AGENT}, onSuccess: [{{target: pr}}], onFailure: [{{target: work}}]"
    return one_node(work=work, more=f"  pr: {{type: pullRequest, onSuccess: [{{target: end}}], {keys}}}")


def merge(keys=""):
    return pull_request(keys).replace("pullRequest", "merge")


ERRORS = [
    (merge(), 7, 'nothing would test what "pr" merges'),
    (merge("verification: {type: output_contains, value: x}"), 7, "only a gate of"),
    (merge(f"{GATE}, checks: []"), 7, "not for a merge node"),
    (merge(f"{GATE}, onFailure: [{{cause: review, target: work}}]"), 7, "conflict"),
    (merge(GATE).replace("type: merge", "type: Merge"), 7, "merge"),
    (one_node(work=f"{AGENT}, {ROUTES}, deleteBranch: true"), 5, "type: merge"),
    (one_node().replace("ship", "Ship"), 1, "lower-case letter"),
    (one_node().replace("ship", '"ship\\n"'), 1, "lower-case letter"),
    (one_node().replace("name: ship", "#"), 2, 'needs "name"'),
    (one_node().replace("[shop]", "[]"), 2, "empty list"),
    (one_node().replace("[shop]", "[a, a]"), 2, "twice"),
    (one_node().replace("nodes:", "node:"), 3, 'did you mean "nodes"'),
    (one_node().replace("  end: {}", ""), 3, 'needs "end"'),
    (one_node().replace("  start:", "  #"), 3, 'needs "start"'),
    (one_node(top="closeOn: [done]"), 8, "before its rewrite"),
    (one_node(top="cleanupRunnerOnEnd: maybe"), 8, "true or false"),
    (one_node(top="maxTickets: 0"), 8, "at least 1"),
    (one_node(top="branchPrefix: a b"), 8, "branch's name"),
    (one_node(top="defaults: {dependsOn: [a]}"), 8, "ordered by"),
    (one_node(start="onSuccess: []"), 4, "needs a route"),
    (one_node(start="onSuccess: [{target: work}, {target: end}]"), 4, 'one route without a "status"'),
    (one_node(start="onSuccess: [{target: work, status: A}, {target: end, status: a}]"), 4, "already"),
    (one_node(start="onSuccess: [{target: work, limit: 1}]"), 4, "takes once"),
    (one_node(start="onSuccess: [{target: work}], onFailure: [{target: end}]"), 4, "cannot have"),
    (one_node(start="onSuccess: [{target: work}], agent: a"), 4, "for work nodes"),
    (one_node(end="onSuccess: [{target: work}]"), 6, "cannot have"),
    (one_node(end="nudgePrompt: x"), 6, "for work nodes"),
    (one_node(more=f"  lost: {{{AGENT}, {ROUTES}}}"), 7, '"lost" cannot be reached'),
    (one_node(work=f"description: x, {ROUTES}"), 5, 'needs "type"'),
    (one_node(work=f"type: agent, {ROUTES}"), 5, 'needs "description"'),
    (one_node(work=f"type: agent, description: ' ', {ROUTES}"), 5, "must not be empty"),
    (one_node(work=f"type: pullRequest, merge: true, {ROUTES}"), 5, "would change nothing"),
    (pull_request("onFailure: [{target: end}]"), 7, "work unmerged"),
    (pull_request("onFailure: [{target: work}, {target: work}]"), 7, 'without a "cause" already'),
    (pull_request("onFailure: [{target: work, cause: check}]"), 7, 'did you mean "checks"'),
    (pull_request("cli: claude"), 7, "runs no step"),
    (pull_request("merge: yes please"), 7, "true or false"),
    (pull_request("draft: true").replace("pullRequest", "pull_request"), 7, 'did you mean "pullRequest"'),
    (one_node("merge: true"), 5, 'of "type: pullRequest"'),
    (routed("[{target: end}]", "[{target: work, cause: checks}]"), 5, 'of "type: pullRequest"'),
    (one_node(work=f"{AGENT}, onSuccess: [{{target: end}}]"), 5, 'route under "onFailure"'),
    (one_node(work=f"{AGENT}, onSucess: [{{target: end}}], onFailure: [{{target: work}}]"), 5, '"onSuccess"?'),
    (routed("[{target: End}]"), 5, 'unknown node "End"; did you mean "end"?'),
    (routed("[{target: end}]", "[{target: start}]"), 5, 'lead to "start"'),
    (routed("[{target: work}]"), 6, '"end" cannot be reached'),
    (routed("end"), 5, '[{target: "end"}]'),
    (routed("[{when: x}]"), 5, 'needs "target"'),
    (routed("[{target: end, limit: 0}]"), 5, "at least 1"),
    (routed("[{target: end, status: Done}]"), 5, 'routes of "start"'),
    (one_node("nudgePrompt: '{{ ticket }}'"), 5, 'write "{{ticket}}"'),
    (one_node("nudgePrompt: '{{summaryReport}}'"), 5, "unknown variable"),
    (one_node("output: {type: object}"), 5, "its report"),
    (one_node("forEach: [1]"), 5, "flow: FILE"),
    (one_node("params: {a: b}"), 5, 'with a "flow"'),
    (one_node("checkout: none, protect: [a]"), 5, "no files"),
    (one_node("verification: {type: steps_green, ids: [a]}"), 5, "deterministic steps"),
    (one_node("verification: {type: subprocess_gate, command: 'x ${{ ticket.title }}'}"), 5, "shell code"),
    (one_node("env: {A: '${{ ticket.titel }}'}"), 5, 'did you mean "title"'),
    (one_node("env: {A: '${{ params.a }}'}"), 5, 'has no "params"'),
    (one_node("env: {A: '${{ steps.work.output }}'}"), 5, 'has no "steps"'),
    (one_node("env: {A: b}", "secrets: [A]"), 5, "is a secret"),
    (one_node(work=f"flow: absent.yaml, {ROUTES}"), 5, "no flow file"),
    (one_node(work=f"flow: workflow.yaml, {ROUTES}"), 5, "cannot run itself"),
    (configured("null"), 8, "must be a map"),
    (configured("{filters: {labels: null}}"), 8, "must be a list"),
    (configured("{filters: {labels: ['']}}"), 8, "must not be empty"),
    (configured("{filters: {label: [a]}}"), 8, 'did you mean "labels"'),
    (configured("{assignee: }"), 8, "must be text"),
    (configured("{statusDefaults: {end: Done}}"), 8, "belongs to a repository"),
    (configured("{templates: {summaryComment: Done}}"), 8, "{{summaryReport}}"),
    (configured("{templates: {feedbackComment: '{{summaryReport}}'}}"), 8, "{{feedbackReport}}"),
    (configured("{templates: {mailboxDescription: '{{title}}'}}"), 8, "unknown variable"),
    (one_step("command: x"), 1, 'is a flow, not a ticket workflow; run it with "farm run'),
]


@pytest.mark.parametrize(("text", "line", "words"), ERRORS, ids=[words for _, _, words in ERRORS])
def test_one_mistake_gets_one_error_with_its_line(tmp_path, text, line, words):
    [error] = errors_of(tmp_path, text)
    assert (error.line, words in error.message) == (line, True), error


def test_all_mistakes_are_told_at_once(tmp_path):
    write_flow(tmp_path, "steps: [{id: a, command: x, env: {A: '${{ ticket.id }}'}}]", "child.yaml")
    more = f"  other: {{flow: child.yaml, protect: [a], {ROUTES}}}"
    text = routed("[{target: nowhere}]", top="taskConfig: {asignee: a}", more=more).replace("ship", "1")
    places = [(error.file.rpartition("/")[2], error.line) for error in errors_of(tmp_path, text)]
    assert places == [("child.yaml", 1), *(("workflow.yaml", line) for line in (1, 5, 7, 8))]


LOOP = "onSuccess: [{target: loop}], onFailure: [{target: loop}]"
WARNINGS = [
    (routed("[{target: end}]", "[{target: loop}]", more=f"  loop: {{{AGENT}, {LOOP}}}"), ["end_unreachable"]),
    (one_node(work=TO_END), ["failure_ends"]),
    (one_node(GATE, work=TO_END), ["failure_ends", "gate_without_route"]),
    (one_node("taskConfig: {filters: {labels: [a]}}"), ["no_effect"]),
    (one_node(end="taskConfig: {assignee: a, transitionTo: {taskStatus: b}}"), ["no_effect"] * 2),
    (one_node("taskConfig: {transitionTo: {taskStatus: b}}", "mailboxes: false"), ["no_effect"]),
    (configured("{project: PAY}"), ["no_effect"]),
    (one_node("env: {RELAY_FLOW_NODE: x}"), ["no_effect"]),
    (routed("[{target: end, limit: 1}, {target: end, limit: 2}]"), ["no_effect"]),
    (one_node("instruction: 'Fix ${{ ticket.title }}'"), ["literal_template"]),
    (one_node("agent: reviwer", "agents: {reviewer: {cli: pi, model: m}}"), ["profile"]),
    (one_node("env: {A: '${{ event }}'}"), ["always_null"]),
]


@pytest.mark.parametrize(("text", "codes"), WARNINGS)
def test_what_is_legal_but_hardly_meant_is_a_warning(tmp_path, text, codes):
    assert [warning.code for warning in warnings_of(tmp_path, text)] == codes


def test_running_a_workflow_as_a_flow_says_what_to_use(tmp_path):
    workflow = write_flow(tmp_path, one_node(), "ship.yaml")
    with pytest.raises(FlowError, match=r"is a ticket workflow.*farm workflow add") as refusal:
        prepare(workflow, probe=False)
    assert len(refusal.value.problems) == 1
    with pytest.raises(FlowError, match="can run only a flow"):
        prepare(write_flow(tmp_path, one_step("flow: ship.yaml")), probe=False)


@pytest.mark.slow
def test_too_many_nodes_are_refused_before_they_are_judged(tmp_path):
    [error] = errors_of(tmp_path, one_node(more="".join(f"  n{it}:\n" for it in range(limits.NODES))))
    assert "more than the limit of 1,000" in error.message


VALUES = st.sampled_from(
    ["null", "[]", "{}", "1", "''", "work", "start", "end", "[a]", "[null]", '"\\0"', "[{target: end}]", "[{}]", "hitl"]
)
KEYS = "type agent description instruction nudgePrompt taskConfig onSuccess onFailure flow cli verification env params"
TOP_KEYS = "agents defaults taskConfig report cli stateLabels secrets budget mailboxes"


def maps(keys):
    pairs = st.dictionaries(st.sampled_from(keys.split()), VALUES, max_size=2)
    return pairs.map(lambda it: [f"{key}: {value}" for key, value in it.items()])


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=120)
@given(maps(KEYS), maps(KEYS), maps(TOP_KEYS))
def test_any_file_is_refused_or_gives_a_workflow_without_objections(tmp_path_factory, work, end, top):
    base = f"<<: {{{AGENT}, {ROUTES}}}"
    text = one_node(", ".join(work), "\n".join(top), work=base, end=", ".join(end[1:]))
    path = write_flow(tmp_path_factory.getbasetemp(), text, "any-workflow.yaml")
    with suppress(FlowError):
        assert loaded(path) == load_workflow(path)
