"""Large, deep and arbitrary files."""

import contextlib
import copy
import difflib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from farm.core import limits
from farm.core.model.flow import Flow
from farm.flows.format.flow import json_schema
from farm.flows.problems import FlowError
from tests.support.flow_files import errors_of, examine, load, one_step, write_flow

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def chain(length, first_needs=""):
    needs = [first_needs, *(f"s{number}" for number in range(length - 1))]
    return "steps:\n" + "".join(f"- {{id: s{n}, command: x, dependsOn: [{need}]}}\n" for n, need in enumerate(needs))


@pytest.mark.slow
def test_a_chain_of_ten_thousand_steps_loads(tmp_path):
    flow = load(tmp_path, chain(10_000))
    assert (len(flow.steps), flow.steps[-1].depends_on) == (10_000, ("s9998",))


@pytest.mark.slow
def test_a_long_cycle_gets_one_short_message(tmp_path):
    (error,) = errors_of(tmp_path, chain(2000, first_needs="s1999"))
    assert "(1,992 more)" in error.message
    assert len(error.message) < 200


def test_thousands_of_unknown_ids_are_not_each_compared_with_every_step(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(difflib, "get_close_matches", lambda word, words, **_: compared.append(len(words)))
    errors = errors_of(tmp_path, chain(2000).replace("[s", "[x"))
    assert len(errors) == 1999
    assert 0 < sum(compared) <= 60_000


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
BIG_DEFAULTS = f"defaults: {{env: {{A: {'x' * 100_000}}}}}\n"


@pytest.mark.parametrize(
    ("make_text", "words"),
    [
        (lambda: b"#" * (limits.FLOW_FILE_BYTES + 1), "limit of 16 MiB"),
        (lambda: "[" * 100_000, "limit of 64 levels"),
        (lambda: TOWER, "limit of 64 levels"),
        (lambda: BOMB, "limit of 1,000,000 keys and values"),
        (lambda: f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 400}]", "limit of 32 MiB of text"),
        (lambda: BIG_DEFAULTS + chain(400), 'with "defaults" written out'),
        (lambda: "a: &a [*a]", "names no anchor that ends above it"),
        (lambda: "steps:\n" + "- x\n" * (limits.STEPS + 1) + "- 'never read", "limit of 20,000 steps"),
        (lambda: f"steps: [{{id: {'x' * 513}, command: x}}]", "limit of 512"),
        (lambda: one_step(f"command: x, env: {{A: {'x' * limits.ARGUMENT_BYTES}}}"), "limit of 131,072"),
    ],
)
def test_past_a_limit_the_file_is_refused_by_that_limit_alone(tmp_path, make_text, words):
    (error,) = errors_of(tmp_path, make_text())
    assert words in error.message


def test_a_schema_as_deep_as_the_limit_loads(tmp_path):
    levels = limits.NESTING - 4
    flow = load(tmp_path, one_step(f"command: x, output: {'{items: ' * levels}{{}}{'}' * levels}"))
    assert Flow.model_validate_json(flow.model_dump_json()) == flow


def test_a_command_longer_than_one_argument_loads(tmp_path):
    assert len(load(tmp_path, one_step(f"command: {'x' * 200_000}")).steps[0].command) == 200_000


RICH = {
    "cli": "claude",
    "agents": {"critic": {"cli": "./wrap", "model": "m"}},
    "budget": {"tokens": 1, "wallclock": "1s"},
    "defaults": {"env": {"A": "b"}, "timeout": "1m", "cwd": "a", "dependsOn": ["a"], "input": {"n": {"step": "a"}}},
    "triggers": [{"id": "t", "pattern": {"a": 1}}, {"id": "u", "cron": "@daily", "timezone": "UTC"}],
    "params": {"a": {"type": "array", "default": [1]}, "b": None},
    "concurrency": {"key": "${{ params.b }}", "limit": 2},
    "steps": [
        {
            "id": "a",
            "command": "./x",
            "output": {"$id": "urn:a", "properties": {"p": {"items": {"$ref": "#"}}}, "allOf": [{"type": "object"}]},
        },
        {"id": "b", "instruction": "x", "agent": "critic", "input": {"n": {"step": "a", "path": ["p", 0, "q"]}}},
        {
            "id": "c",
            "command": "x",
            "verification": [
                {"type": "steps_green", "ids": ["a"]},
                {"type": "references_input", "input_key": "n"},
                {"type": "word_count_bounds", "min": 1, "max": 2},
                {"type": "regex_match", "pattern": "a", "flags": "i"},
            ],
        },
        {"id": "d", "flow": "child.yaml", "forEach": [1, "${{ params.a }}"], "params": {"a": "${{ item }}"}},
        {"id": "e", "approval": "${{ steps.d.output }}", "when": "steps.c.status != ''", "always": True},
    ],
}
WORDS = st.sampled_from(
    ["a", "b", "", "id", "type", "step", "llm", "0.1.0", "version", "<<", "depends_on", "$ref", "$schema", "#", "//["]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
EDITOR = Draft202012Validator(json_schema())


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.slow
@SEEDED
@given(st.data())
def test_any_damage_to_a_flow_is_refused_or_gives_a_storable_flow_that_editors_accept(tmp_path_factory, data):
    document, folder = copy.deepcopy(RICH), tmp_path_factory.getbasetemp()
    for _ in range(data.draw(st.integers(1, 2))):
        places = list(slots(document))
        holder, key = places[data.draw(st.integers(0, len(places) - 1))]
        holder[data.draw(st.just(key) | WORDS) if isinstance(holder, dict) else key] = data.draw(VALUES)
    text = json.dumps(document).encode()
    write_flow(folder, one_step("command: x", "params: {a: }\n"), "child.yaml")
    if examine(write_flow(folder, text), probe=False).plan:
        with contextlib.suppress(FlowError):  # what flows.json decides may still refuse it
            flow = load(folder, text)
            assert Flow.model_validate_json(flow.model_dump_json()) == flow
        if b"<<" not in text and b"NaN" not in text and b"Infinity" not in text:  # these are not plain JSON
            EDITOR.validate(document)


@SEEDED
@given(st.binary(max_size=20) | st.text("a:-[]{},&*!|>'\"%#?<\\ \t\r\n1", max_size=30).map(str.encode))
def test_any_bytes_are_refused_with_printable_lines(tmp_path_factory, data):
    assert all(str(error).isprintable() for error in errors_of(tmp_path_factory.getbasetemp(), data))


def test_millions_of_tiny_values_are_refused_unparsed_and_text_is_not_taken_for_them(tmp_path, monkeypatch):
    many = "0," * 200_000
    monkeypatch.setattr(limits, "FLOW_VALUES", 100_000)
    script = f"steps:\n- id: a\n  command: |\n    [{many}]\n# [{many}]\n"
    assert many in load(tmp_path, script).steps[0].command

    monkeypatch.setattr("farm.flows.document._parse_events", None)
    for text, message in (
        (
            f'{{"description": "\\ud83d\\ude00",\n"x": [{many}0]}}',
            "the file passes the limit of 100,000 keys and values",
        ),
        (f"a: &a [{many[:120_000]}]\nb: [*a, {many}]", "with its aliases written out, the file passes the limit"),
        ("name: x\nsteps: [" + "{id: a}," * 100_000 + "]", "the flow has more than the limit of 20,000 steps"),
    ):
        (error,) = errors_of(tmp_path, text)
        assert (error.message.startswith(message), ":2:" in str(error)) == (True, True), error
