"""What farm writes on a ticket, in its session and in its pull request reads as a colleague's would."""

import ast
from pathlib import Path

import pytest

import farm.tickets
from farm.core.model.attempt import Spend, Verdict
from farm.core.model.pull_request import Check, PullReview
from farm.core.model.ticket import Feedback, NodeReport, Summary
from farm.tickets.rules import events
from tests.support.walking import BASE, TICKET, Walker, pull_request, terms, work
from tests.support.wording import faults_in, inner_words, written_in

NODES = (
    work("implement", ["review"], [{"target": "implement", "limit": 1}], description="Implement the ticket.")
    | work("review", ["deliver"], ["implement"], "hitl", description="Judge the change.")
    | pull_request("deliver", ["end"], ["implement"])
)
RED = {
    "error": "gate subprocess_gate failed: `make test` exited with 2",
    "excerpt": "FAILED test_sum",
    "verdicts": [Verdict(gate="subprocess_gate", passed=False)],
}
DONE = NodeReport(
    status="success",
    next_step="review",
    summary=Summary(completed="Fixed the rounding.", verification="make test passes", notes="N/A"),
    feedback=Feedback(
        reason_for_next_step="Fixed the rounding.", required_actions="- Try an empty cart\n- Try a refund"
    ),
)

# Their texts are for agents or for those who run farm, who have its manual.
FOR_OTHERS = {"feed.py", "new_terms.py", "prompts.py", "landing.py:awaited", "pull_state.py", "walk.py:_require_node"}
JOB_NAMES = {"tracker polls", "pull request polls", "branch polls"}


def story(**tracker):
    """A failed gate, a limit, questions, a pull request that is sent back, a cancel, a restart and a move."""
    definition = terms(NODES, budget={"tokens": 5}).model_copy(update=tracker)
    walker = Walker(definition)
    walker.end("verification_failed", **RED)
    walker.end("verification_failed", **RED)
    walker.answer(True)
    walker.end("worker_error", error="claude is not logged in", retryable=False, spend=Spend(tokens_in=9))
    walker.answer(True)
    walker.answer(True)
    for setback in (
        {"checks": [Check(name="ci", state="failed", output="1 test failed")]},
        {"reviews": [PullReview(id="1", by="ada", approves=False, commit=BASE, text="Use a loop.")]},
        {"conflicts": ["sum.py"]},
    ):
        walker.end("success", report=DONE, verdicts=[Verdict(gate="subprocess_gate", passed=True)])
        walker.report("success", "deliver")
        walker.answer(True)
        walker.see(**setback)
    walker.report("failure", None)
    walker.answer(False, "it is too hard")
    walker.tell(events.Start(definition, TICKET, by="ada", id="again"))
    walker.tell(events.Stop("stop", "ada", "wrong ticket"))
    walker.end("canceled")
    walker.tell(events.Start(definition, TICKET, "deliver", "ada", "move", (events.Tell("hi", "bob", "Hurry"),)))
    walker.see(state="merged")
    assert walker.walk.ending == "succeeded"
    return list(written_in(walker.journal))


@pytest.mark.parametrize("tracker", [{}, {"has_mailboxes": False}, {"has_sessions": True}])
def test_no_text_of_a_tickets_story_has_an_inner_word_or_an_empty_heading(tracker):
    written = story(**tracker)
    assert [(text, faults) for _, text in written if (faults := faults_in(text))] == []
    kinds = {"summary", "remark", "pull", "body", "cancellation", "restart", "success"}
    kinds |= {"thought", "elicitation", "error", "response"} if "has_sessions" in tracker else {"question"}
    assert {kind for kind, _ in written} == kinds | (
        set() if "has_mailboxes" in tracker else {"description", "feedback"}
    )


def test_on_a_tracker_without_child_tickets_a_report_is_one_comment_that_says_each_thing_once():
    written = [text for _, text in story(has_mailboxes=False)]
    assert written[0] == (
        "**implement** did not succeed, and gets another try.\n\n"
        "The work did not pass its checks: `make test` exited with 2.\n\n```\nFAILED test_sum\n```"
    )
    assert (
        "**implement** is done. Next is **review**.\n\nFixed the rounding.\n\n**Checked:** make test passes\n\n"
        "**To do:**\n\n- Try an empty cart\n- Try a refund"
    ) in written
    assert (
        "**deliver** did not succeed, so this goes to **implement**.\n\nThe branch conflicts with main, in sum.py."
        in written
    )
    assert "Stopped at **implement**: ada canceled it: wrong ticket." in [it.partition("\n")[0] for it in written]


def sentences_in(node, place):
    """The string literals of more than one word, but for docstrings and patterns."""
    is_pattern = isinstance(node, ast.Call) and ast.unparse(node.func) == "re.compile"
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if is_docstring or is_pattern or {place, f"{place}:{getattr(node, 'name', '')}"} & FOR_OTHERS:
        return
    if isinstance(node, ast.JoinedStr):
        yield "".join(it.value if isinstance(it, ast.Constant) else "x" for it in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
        yield node.value
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
            yield from sentences_in(child, place)


def test_nor_has_any_sentence_in_the_rules_whether_or_not_a_story_comes_to_it():
    root = Path(farm.tickets.__file__).parent
    paths = [*root.glob("rules/*.py"), *root.glob("texts/*.py"), *root.glob("sync/signal*.py")]
    found = [(it.name, text) for it in paths for text in sentences_in(ast.parse(it.read_text()), it.name)]
    assert len(found) > 100
    assert [(name, text) for name, text in found if inner_words(text) and text not in JOB_NAMES] == []


@pytest.mark.parametrize(
    "text",
    ["The walk ended.", "NOTES: so", "Done.\n\n**Notes:**", "**A:**\n\n**B:**\n\nso", "It is None.", "step_failed"],
)
def test_such_faults_are_found(text):
    assert faults_in(text)
