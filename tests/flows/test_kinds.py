"""A kind of step and a key are each declared once for a layer, and the declarations agree."""

import re
from pathlib import Path

import pytest

from farm.core.model.flow import fields_marked
from farm.engine.coordinator_steps import JOB_KINDS
from farm.flows.document import Node
from farm.flows.format.dialect import snake_case
from farm.flows.format.shapes import Reading
from farm.flows.format.steps import KINDS
from farm.flows.problems import Problems

# `resolve` works a field out from these together with others, or they have no effect.
NO_FIELD_OF_THEIR_OWN = {
    *("timeout", "lease_ms", "verification", "agent", "transport", "permissions"),
    *("requirements", "retry"),
}


def keys_of(shape):
    """Each key with whether it is templated, those of a map that is part of the model too."""
    templated = shape.read(Node("flow.yaml", value={}), "a step", Reading(Problems())).templated
    for name, key in shape.keys.items():
        if key.inline:
            yield from keys_of(key.shape)
        elif name not in NO_FIELD_OF_THEIR_OWN:
            yield key.field or snake_case(name), name in templated


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_key_has_a_field_and_both_are_templated_or_neither(kind):
    """The model would ignore a key without a field, and an expression that only one side saw would go unjudged."""
    keys = dict(keys_of(kind.shape))
    assert keys.keys() <= kind.model.model_fields.keys()
    assert keys == {field: field in fields_marked(kind.model, "templated") for field in keys}


def test_the_engine_knows_the_job_of_each_kind_that_has_one():
    assert JOB_KINDS.keys() == {kind.name for kind in KINDS.values() if kind.model.runner == "job"}


def test_the_pull_request_step_is_described_in_six_files():
    """A workflow's `pullRequest` node has the same name, and is another thing with rules of its own."""
    of_the_step = re.compile(
        r"PullRequestStep|Pull(Proposed|Delayed|Settled)|\bPull\b(?! request)|pull\.(delayed|settled)"
        r"|ProposalJob|PullRequestJobs|pull_request_step"
    )
    of_either = re.compile(r"pullRequest(?![(\w])|pull\.proposed")
    of_tickets = ("tickets/", "core/model/ticket.py", "core/model/pull_request.py", "core/model/feed_kinds.py")
    package = Path(__file__).parents[2] / "farm"
    texts = {
        str(path.relative_to(package)): path.read_text(encoding="utf-8")
        for path in package.rglob("*")
        if path.suffix in (".py", ".html", ".js")
    }
    assert {
        name
        for name, text in texts.items()
        if of_the_step.search(text) or (of_either.search(text) and not name.startswith(of_tickets))
    } == {
        "flows/format/steps.py",  # how it is written
        "core/model/flow.py",  # what a run stores of that
        "core/model/run_journal.py",  # its entries
        "engine/coordinator_steps.py",  # its rules
        "coordinator/pull_request_step.py",  # its job
        "server/serve.py",  # which registers that
    }
