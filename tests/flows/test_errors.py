"""What a bad file is told."""

import pytest

from farm.client.preflight import prepare
from farm.flows.problems import FlowError
from tests.support.flow_files import RELAYFLOWS, errors_of, one_step, write_flow


def command(keys, top=""):
    return one_step(f"command: x, {keys}", top)


def gate(keys, top=""):
    return command(f"verification: {{{keys}}}", top)


def flow(top):
    return one_step("command: x", top + "\n")


def reading(schema, path):
    return command(f"output: {schema}") + f"- {{id: b, command: x, input: {{n: {{step: a, path: {path}}}}}}}"


def test_every_error_is_reported_at_once_with_its_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """
        budget: 5
        steps:
          - id: build
            comand: make
          - id: test
            command: true
            dependsOn: [biuld]
            verification: {type: regex, pattern: x}
          - id: test
            instruction: Mend it
        """
    with pytest.raises(FlowError) as refusal:
        prepare(write_flow(tmp_path, text).relative_to(tmp_path), probe=False)
    lines = str(refusal.value).splitlines()
    assert lines[1] == 'flow.yaml:4:5: error: unknown key "comand"; did you mean "command"? [invalid_spec]'
    assert lines[3].endswith('"dependsOn" names the unknown step "biuld"; did you mean "build"? [invalid_spec]')
    assert [(problem.line, problem.column, problem.code) for problem in refusal.value.problems] == [
        (1, 9, "budget_syntax_invalid"),
        (4, 5, "invalid_spec"),
        (6, 14, "invalid_spec"),
        (7, 17, "invalid_spec"),
        (8, 26, "unknown_gate_kind"),
        (9, 5, "cli_unresolved"),
        (9, 9, "invalid_spec"),
    ]


INVALID = [
    ("", "the file is empty"),
    ("- a", "must be a map"),
    ("name: x", 'the flow needs "steps"'),
    ("steps: []", "must not be an empty list"),
    ("steps: [make]", 'an item of "steps" must be a map'),
    ("steps: [{command: x}]", 'needs "id"'),
    ("steps: [{id: a}]", 'the step needs "command"'),
    ("steps: [{id: ' ', command: x}]", "must not be empty"),
    ("steps: [{id: 1, command: x}, {id: b, command: x, dependsOn: ['1']}]", "put it in quotes"),
    ("jobs: []", 'did you mean "steps"?'),
    (flow("version: 0.2.0"), "must be 1"),
    (flow("version: true"), "must be 1"),
    ("version: '1.0'\nswarm: {}\nagents: []\nworkflows: []", "predecessor"),
    (flow("name:"), "must be text, not empty"),
    (flow("env: {A: b}"), 'put it under "defaults"'),
    (flow("defaults: {command: x}"), "each step states its own"),
    (flow("agents: {a: {cli: x}}"), 'needs "model"'),
    (flow("triggers: [{id: t}, {id: t}]"), 'the trigger id "t"'),
    (flow(RELAYFLOWS + "triggers: [{id: t}]"), 'needs "executor"'),
    (flow("triggers: [{id: t, staleAfterMs: 0}]"), "at least 1"),
    (flow("---") + "---\nname: x", "a second YAML document"),
    (one_step("Command: x"), 'did you mean "command"?'),
    (one_step("run: x"), 'did you mean "command"?'),
    (one_step("command: [a, b]"), "must be text, not a list"),
    (one_step("command: ! test"), "put quotes around"),
    (one_step('command: "a\\0b"'), "NUL"),
    (one_step('command: "a\\ud800"'), "lone surrogate"),
    (one_step('command: "\\U99999999"'), "out of range"),
    (one_step("command: *nothing"), "names no anchor"),
    (one_step("prompt: x"), 'needs "type: llm"'),
    (one_step("type: Agent, instruction: x"), 'did you mean "agent"?'),
    (one_step("instruction: x, onNonZero: record"), "is for deterministic steps"),
    (one_step("instruction: x, cli: claude -p"), "with no arguments"),
    (one_step("instruction: x, model: ' m'"), "white space"),
    (one_step('instruction: x, model: "a\\eb"'), "control characters"),
    (one_step("instruction: x, agent: critc", "agents: {critic: {cli: a, model: b}}\n"), 'did you mean "critic"?'),
    (one_step("instruction: x, transport: relay, cwd: a"), "empty directory"),
    (one_step("instruction: x, transport: relay, checkout: read"), "remove one"),
    (one_step("instruction: x, surfaces: {workspace: [{surface: repo/}]}"), '"/" at its end'),
    (one_step("instruction: x, verification: {type: exit_code}"), "for deterministic steps"),
    (command("cli: claude"), "is for llm and agent steps"),
    (command("depends_on: []"), 'did you mean "dependsOn"?'),
    (command("on_non_zero: fail", RELAYFLOWS), 'did you mean "onNonZero"?'),
    (command("depends_on: [], maxIterations: 2", RELAYFLOWS), '"max_iterations"? ("depends_on" on line 4 puts'),
    (command("depends_on: [], verification: {type: exit_code}", RELAYFLOWS), 'with no "type"'),
    (gate("output_contains: a, json_schema: true", RELAYFLOWS), "never both"),
    (
        command("retry: {initial_backoff_ms: 1, max_backoff_ms: 60000, multiplier: 2, jitter_percent: 20}", RELAYFLOWS),
        "can only be 100",
    ),
    (command("maxIterations: 0"), "at least 1"),
    (command("maxIterations: '2'"), "remove the quotes"),
    (command("maxIterations: true"), "not the boolean true"),
    (command("maxIterations: 1.5"), "whole number"),
    (command(f"maxIterations: {'9' * 5000}"), "whole number"),
    (command("lease_ms: 900001"), "at most 900000"),
    (command("timeout: 30"), "ambiguous without a unit; write 30s, 30m or 30ms"),
    (command("timeout: 0"), "cannot be 0; leave it out"),
    (command("timeout: 10M"), 'did you mean "10m"?'),
    (command("timeout: 0s"), "at least 1ms"),
    (command("timeout: 1s, timeoutMs: 1000"), "keep one"),
    (command("checkout: none, keep: [dist]"), 'no files to "keep"'),
    (command("keep: [../dist]"), "stay inside it"),
    (command("keep: [dist, '!dist/cache']"), "cannot make an exception"),
    (command("cwd: /tmp"), "relative path"),
    (command("cwd: a/../.."), "inside the checkout"),
    (command("cwd: a/", RELAYFLOWS), '"/" at its end'),
    (command("cwd: ./a", RELAYFLOWS), 'no empty, "." or ".." part'),
    (command("cwd: a, checkout: none"), "empty directory"),
    (command("env: {A-B: x}"), "letters, digits"),
    (command("env: {FARM_RUN_ID: x}"), "farm sets itself"),
    (command("env: {A: [x]}"), "must be text"),
    (command("env: {A: null}"), "put it in quotes"),
    (command("dependsOn: b"), "must be a list"),
    (command("dependsOn: [a]"), "names itself"),
    (command("dependsOn: [cafe\u0301]") + "- {id: caf\xe9, command: x}", "accents are encoded differently"),
    (command("input: {n: {step: b}}") + "- {id: b, command: x, dependsOn: [a]}", 'cycle: "b" -> "a" -> "b"'),
    (gate("type: steps_green, ids: [b]") + "- {id: b, command: x, dependsOn: [a]}", "cycle"),
    (command("input: {n: {step: b}}", RELAYFLOWS) + "- {id: b, command: x}", "listed earlier"),
    (command("input: {n: literal}"), "must be a map"),
    (reading("{}", "[-1]"), "at least 0"),
    (reading("{properties: {name: {}}, additionalProperties: false}", "[nam]"), 'did you mean "name"?'),
    (reading("{properties: {n: {type: integer}}}", "[n, 0]"), "rules out index 0"),
    (reading("{prefixItems: [{}], items: false}", "[1]"), "rules out index 1"),
    (command("output: {}, verification: {type: exit_code}", RELAYFLOWS), "not both"),
    (command("output: true"), "must be a JSON Schema"),
    (command("output: {type: objet}"), 'did you mean "object"?'),
    (command("output: {maximum: .nan}"), "not a number that JSON can hold"),
    (command("output: {const: !!timestamp 2024-01-01}"), "as a tag"),
    (command("output: {[a]: b}"), "a key must be text"),
    (command("output: {pattern: '('}"), "not a regular expression"),
    (command("output: {patternProperties: {'\\pL': {}}}"), "cannot be used here"),
    (command("output: {$schema: 'https://example.com/mine'}"), "must name draft"),
    (command("output: {$ref: 'https://example.com/a.json'}"), "farm fetches no other"),
    (command("output: {$ref: '#/$defs/missing'}"), "not a schema inside this one"),
    (command("output: {$ref: '#/required', required: [a]}"), "not a schema inside this one"),
    (command("output: {$ref: '#/mine', mine: {type: 5}}"), "not a valid JSON Schema"),
    (command("output: {items: {$schema: 'http://json-schema.org/draft-04/schema#', id: 5}}"), "another draft"),
    (
        command("output: {$schema: 'http://json-schema.org/draft-07/schema#', dependencies: {a: [c], b: {$ref: x}}}"),
        "not a schema inside this one",
    ),
    (command("output: {$ref: '#'}"), "circle"),
    (command("output: {$defs: {a: {allOf: [{$ref: '#/$defs/a'}]}}}"), "circle"),
    (gate("type: exit_code, expect: 1"), "can only be 0"),
    (gate("type: output_contains, valeu: x"), 'did you mean "value"?'),
    (gate("type: references_input, input_key: topic"), 'has no "topic"'),
    (gate("type: artifact_exists, path: ."), "no empty"),
    (flow(RELAYFLOWS + "communication: {}"), "hosted service"),
    (flow(RELAYFLOWS + "tools: {mcp: [a]}"), "CLI's own settings"),
    (command("memory: {}", RELAYFLOWS), "hosted service"),
]
CODED = [
    ("unknown_gate_kind", gate("type: output_contain"), 'did you mean "output_contains"?'),
    ("unknown_gate_kind", gate("output_contains: x"), "write {type: output_contains, value: ...}"),
    ("gate_pattern_invalid", gate("type: regex_match, pattern: '(?=a)'"), "look-around"),
    ("gate_pattern_invalid", gate(f"type: regex_match, pattern: {'a' * 8193}"), "limit of 8,192"),
    ("gate_pattern_invalid", gate("type: regex_match, pattern: a, flags: ii"), "once"),
    ("gate_command_missing", gate("type: subprocess_gate"), 'needs "command"'),
    ("gate_command_missing", gate("type: subprocess_gate, command: ' '"), "must not be empty"),
    ("gate_bound_invalid", gate("type: word_count_bounds, min: 2, max: 1"), "is above"),
    ("gate_bound_invalid", gate("type: word_count_bounds, max: -1"), "at least 0"),
    ("gate_ids_invalid", gate("type: steps_green, ids: []"), "empty list"),
    ("gate_ids_invalid", gate("type: steps_green, ids: [b, b]") + "- {id: b, command: x}", "twice"),
    ("gate_ids_invalid", gate("type: steps_green, ids: [b]", RELAYFLOWS) + "- {id: b, command: x}", "listed earlier"),
    ("gate_source_unsupported", gate("type: steps_green, ids: [b]") + "- {id: b, instruction: x}", "only commands"),
    (
        "gate_source_unsupported",
        gate("type: output_contains, value: x", RELAYFLOWS)
        + "- {id: b, command: x, verification: {type: steps_green, ids: [a]}}",
        "has an output_contains gate",
    ),
    (
        "gate_host_unsupported",
        flow("") + "- {id: b, instruction: x, verification: {type: steps_green, ids: [a]}}",
        "for deterministic steps",
    ),
    ("budget_syntax_invalid", flow("budget: $1.0000001/run"), "6 decimals"),
    ("budget_syntax_invalid", flow("budget: {dollars: 0.0000001}"), "6 decimals"),
    ("budget_syntax_invalid", flow("budget: {dollars: '1'}"), "must be a number"),
    ("budget_syntax_invalid", flow("budget: {maxDollars: 1.5}"), "in quotes"),
    ("budget_syntax_invalid", flow("budget: {tokens: 1, maxTokensIn: 1}"), "use one form"),
    ("budget_syntax_invalid", flow("budget: {dolars: 1}"), 'did you mean "dollars"?'),
    ("helper_unsupported", one_step("slack: {post: {text: hi}}", RELAYFLOWS), "from a command"),
]


@pytest.mark.parametrize(
    ("code", "text", "words"),
    [pytest.param(*case, id=case[2]) for case in [*(("invalid_spec", *case) for case in INVALID), *CODED]],
)
def test_one_mistake_gets_one_error_that_names_its_cause(tmp_path, code, text, words):
    (error,) = errors_of(tmp_path, text)
    assert words in error.message
    assert error.code == code
    assert error.line


def test_a_pull_request_is_a_step_of_its_own(tmp_path):
    (error,) = errors_of(tmp_path, "steps: [{id: a, command: make, pullRequest: {title: x}}]")
    assert '"pullRequest" makes a step of its own' in error.message


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (b"steps:\n- id: a\n  command: echo a: b\n", 3, 'text that holds ": "'),
        (b"steps:\n\t- id: a\n", 2, "not tabs"),
        (b'steps:\n- id: "a\n', 3, "starts on line 2"),
        (b"```yaml\nsteps: []\n```\n", 1, "Markdown fence"),
        ("name:\xa0x\nsteps: []\n".encode(), 2, "U+00A0"),
        ("name:\xa0x\r\n\r\nsteps: []\r\n".encode(), 3, "U+00A0"),
        (b"steps: []\nname: caf\xe9\n", 2, "0xE9 is not valid UTF-8"),
        (b"steps: []\nname: \x1b[0m\n", 2, "U+001B"),
    ],
)
def test_bad_yaml_is_explained(tmp_path, text, line, words):
    (error,) = errors_of(tmp_path, text)
    assert error.line == line
    assert words in error.message


def test_separate_cycles_are_all_reported(tmp_path):
    steps = "".join(f"- {{id: {a}, command: x, dependsOn: [{b}]}}\n" for a, b in ("ab", "ba", "cd", "de", "ec"))
    cycles = [error.message.partition(": ")[2] for error in errors_of(tmp_path, "steps:\n" + steps)]
    assert cycles == ['"b" -> "a" -> "b"', '"e" -> "c" -> "d" -> "e"']


def test_a_mistake_that_many_steps_share_is_reported_once(tmp_path):
    text = "defaults: {dependsOn: [nothing]}\nsteps: [{id: a, command: x}, {id: b, command: x}]"
    assert len(errors_of(tmp_path, text)) == 1


def test_a_message_cannot_control_the_terminal(tmp_path):
    (error,) = errors_of(tmp_path, command('"\\e[2J\\n\\x9b\\u202e": x'))
    assert str(error).isprintable()


@pytest.mark.parametrize(("name", "cause"), [("missing.yaml", "No such file"), (".", "Is a directory")])
def test_an_unreadable_file_says_why(tmp_path, name, cause):
    with pytest.raises(FlowError, match=rf"cannot read the file: {cause}.*\[input_unreadable\]"):
        prepare(tmp_path / name, probe=False)
