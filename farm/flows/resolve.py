"""Turning a draft that has no errors into the model, with every default resolved."""

from typing import Any

from farm.flows.defaults import checkout_of
from farm.flows.draft import Draft
from farm.flows.model import Flow, Form
from farm.flows.project import Choice
from farm.flows.shapes import Entry
from farm.flows.step_format import TEXT_KEYS

_FARM_TIMEOUT_MS = 3_600_000
_RELAYFLOWS_COMMAND_TIMEOUT_MS = 30_000
_GATE_FIELDS = {"schema": "json_schema", "in_output_at": "at", "from_output": "at"}


def resolve(draft: Draft, choices: dict[str, Choice]) -> Flow:
    return Flow.model_validate(
        {
            "name": draft.top.get("name") or draft.path.stem.encode(errors="replace").decode(),
            "form": draft.form,
            "description": draft.top.get("description", ""),
            "budget": draft.top.get("budget"),
            "setup": draft.top.get("setup"),
            "steps": [_step(step, draft.form, choices) for step in draft.steps],
        }
    )


def _step(step: Entry, form: Form, choices: dict[str, Choice]) -> dict[str, Any]:
    fields = {
        "id": step["id"],
        "type": step["type"],
        "depends_on": tuple(dict.fromkeys(step.get("dependsOn", ()))),
        "input": step.get("input", {}),
        "gates": [
            {_GATE_FIELDS.get(key, key): value for key, value in gate.items()} for gate in step.get("verification", ())
        ],
        "output": step.get("output"),
        "max_iterations": step.get("maxIterations", 1),
        "timeout_ms": _timeout_ms(step, form),
        "cwd": step.get("cwd") or None,
        "env": step.get("env", {}),
        "labels": tuple(dict.fromkeys(step.get("labels", ()))),
        "checkout": checkout_of(step),
        "keep": step.get("keep", ()),
    }
    text = step[TEXT_KEYS[step["type"]]]
    if step["type"] == "deterministic":
        return fields | {"command": text, "on_non_zero": step.get("onNonZero", "fail")}
    choice = choices[step["id"]]
    return fields | {"prompt": text, "cli": choice.cli, "model": choice.model}


def _timeout_ms(step: Entry, form: Form) -> int | None:
    if declared := [step[key] for key in ("timeout", "timeoutMs", "lease_ms") if key in step]:
        return int(min(declared))
    if form == "farm":
        return _FARM_TIMEOUT_MS
    return _RELAYFLOWS_COMMAND_TIMEOUT_MS if step["type"] == "deterministic" else None
