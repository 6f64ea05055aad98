"""Turning a draft that has no errors into the model, with every default resolved."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic.alias_generators import to_snake

from farm.core.model.flow import Flow, Options
from farm.flows.checks.expressions import mentioned_steps
from farm.flows.draft import Draft
from farm.flows.expressions.templates import OPENING
from farm.flows.flows_json import Choice, Choices
from farm.flows.format.services import Named, services_within
from farm.flows.format.setup import setup_fields
from farm.flows.format.shapes import Entry
from farm.flows.format.steps import checkout_of, gets_flows_services, globs_in, kind_of, needs_a_worker
from farm.flows.format.workspace import grants_of, is_within, writable_paths
from farm.flows.sandboxes import Scope

IDLE_MS = 1_200_000
_GATE_FIELDS = {"schema": "json_schema", "in_output_at": "at", "from_output": "at"}


class _Guards(NamedTuple):
    """The default ones of the flows above a child. A glob with an expression has no value there, and is left out."""

    protect: tuple[str, ...] = ()
    may_change: tuple[str, ...] | None = None
    allowlist: tuple[str, ...] | None = None
    # Of `workspace`, which holds for a flow's own agents too, and which no step can lift.
    readonly: tuple[str, ...] = ()
    writable: tuple[str, ...] | None = None

    def within(self, top: Entry) -> "_Guards":
        writable = writable_paths(top)
        paths = [it.path for it in grants_of(top) if it.mode == "readonly" and it.path not in writable]
        # One that only surrounds writable paths says no more than they do, and as a guard it would close them.
        readonly = (
            it for it in paths if is_within(it, writable) or not any(is_within(path, (it,)) for path in writable)
        )
        return self._replace(readonly=(*self.readonly, *readonly), writable=writable or self.writable)

    def under(self, defaults: Entry) -> "_Guards":
        limit = _may_change(defaults, self.may_change)
        allowlist = defaults.get("permissions", {}).get("networkAllowlist")
        return self._replace(
            protect=(*self.protect, *(glob for glob in globs_in(defaults.get("protect", ())) if OPENING not in glob)),
            may_change=limit and tuple(glob for glob in limit if OPENING not in glob),
            allowlist=self.allowlist if allowlist is None else tuple(allowlist),
        )


def resolve(root: Draft, choices: Mapping[Draft, Choices], is_wrapper: Callable[[str], bool]) -> Flow:
    return _flow(root, _secrets(root, ()), resolve_steps(root, choices, is_wrapper), _of_the_run(root))


def resolve_steps(
    root: Draft, choices: Mapping[Draft, Choices], is_wrapper: Callable[[str], bool]
) -> list[dict[str, Any]]:
    """The fields of each step."""

    @cache
    def child(draft: Draft, inherited: tuple[str, ...], guards: _Guards, scope: Scope, services: Named) -> Flow:
        secrets = _secrets(draft, inherited)
        return _flow(draft, secrets, steps_of(draft, secrets, guards, scope, services), {})

    def steps_of(
        draft: Draft, secrets: tuple[str, ...], guards: _Guards, above: Scope, services: Named
    ) -> list[dict[str, Any]]:
        guards, services = guards.within(draft.top), services_within(draft.top, services)
        for_children = guards.under(draft.top["defaults"]) if "defaults" in draft.top else guards
        steps, of_flow = [], above.of_flow(draft.top)
        for step in draft.steps:
            scope = of_flow.of_step(step, guards.allowlist if kind_of(step).has_tools else None)
            fields = _step(step, draft.options, choices[draft], is_wrapper, guards, scope)
            own = services_within(step, services if services and gets_flows_services(step) else ())
            fields["services"] = dict(own) if needs_a_worker(step) else {}
            if "child" in step:
                fields |= {"flow": child(step["child"], secrets, for_children, scope, own), "params": step["given"]}
            steps.append(fields)
        return steps

    return steps_of(root, _secrets(root, ()), _Guards(), Scope(), ())


def _secrets(draft: Draft, inherited: tuple[str, ...]) -> tuple[str, ...]:
    # Under `farm run` a child's steps have the shell's environment, so what their parent masks they must mask too.
    return tuple(dict.fromkeys((*inherited, *draft.top.get("secrets", ()))))


def _flow(draft: Draft, secrets: tuple[str, ...], steps: list[dict[str, Any]], more: dict[str, Any]) -> Flow:
    return Flow.model_validate(
        {
            "name": draft.top.get("name") or draft.path.stem.encode(errors="replace").decode(),
            "form": draft.dialect.form,
            "description": draft.top.get("description", ""),
            "budget": draft.top.get("budget"),
            "secrets": secrets,
            "params": draft.top.get("params", {}),
            "steps": steps,
            **more,
        }
    )


def _of_the_run(draft: Draft) -> dict[str, Any]:
    """What has no effect in a child flow."""
    triggers = [{to_snake(key): value for key, value in trigger.items()} for trigger in draft.triggers]
    turns = {"concurrency": draft.top.get("concurrency"), "priority": draft.top.get("priority", "normal")}
    return setup_fields(draft.top) | turns | {"triggers": triggers}


def _step(
    step: Entry, options: Options, choices: Choices, is_wrapper: Callable[[str], bool], guards: _Guards, scope: Scope
) -> dict[str, Any]:
    """Its keys as they were written, and over them the fields that follow from more than one key."""
    kind, gates = kind_of(step), enumerate(step.get("verification", ()))
    fields: dict[str, Any] = kind.shape.fields_of(step) | {
        "type": kind.name,
        "gates": [_gate(gate, choices.get((step["id"], number)), scope.of_gate(gate)) for number, gate in gates],
        "sandbox": scope.sandbox if needs_a_worker(step) else None,
        "secrets": scope.secrets if needs_a_worker(step) else (),
        "timeout_ms": _timeout_ms(step, options),
        "shell": options.shell,
        "checkout": checkout_of(step),
        "mentions": mentioned_steps(step),
    }
    if kind.has_a_model:
        choice = choices.get((step["id"], None)) or _unchosen(step)
        fields |= {"cli": choice.cli, "model": choice.model, "args": choice.args}
        # A wrapper may rightly be silent until it replies.
        fields.setdefault("idle_ms", None if is_wrapper(choice.cli) else IDLE_MS)
        fields["wrapped"] = not kind.has_tools and bool(choice.cli) and is_wrapper(choice.cli)
        fields["clean_gates"] = checkout_of(step) != "none"
    if kind.has_tools:
        guards = guards if checkout_of(step) != "none" else _Guards()
        protected = guards.protect if step.get("protect") != [] else ()
        may_change = guards.may_change if checkout_of(step) != "read" else None
        fields["protect"] = globs_in((guards.readonly, protected, fields.get("protect", ())))
        may_change = _may_change(step, may_change)
        fields["may_change"] = guards.writable if may_change is None and checkout_of(step) != "read" else may_change
    return fields


def _gate(gate: Entry, reviewer: Choice | None, scope: Scope) -> dict[str, Any]:
    if gate["type"] != "review":
        return {_GATE_FIELDS.get(key, key): value for key, value in gate.items()} | {"sandbox": scope.sandbox}
    reviewer = reviewer or _unchosen(gate)
    chosen = {"cli": reviewer.cli, "model": reviewer.model, "args": reviewer.args}
    return {"type": "review", "instruction": gate["instruction"], **chosen, "sandbox": scope.sandbox}


def _unchosen(user: Entry) -> Choice:
    """For `farm check`, which goes on without a CLI."""
    return Choice("", None, user.node, user.node, ())


def _may_change(holder: Entry, inherited: tuple[str, ...] | None) -> tuple[str, ...] | None:
    if (permissions := holder.get("permissions")) is None or set(permissions) == {"networkAllowlist"}:
        return inherited
    if permissions.get("accessPreset") == "readonly":
        return ()
    return globs_in(permissions["fileGlobs"]) if "fileGlobs" in permissions else None


def _timeout_ms(step: Entry, options: Options) -> int | None:
    if declared := [step[key] for key in ("timeout", "timeoutMs", "lease_ms") if key in step]:
        return int(min(declared))
    if not needs_a_worker(step):
        return None
    return options.model_timeout_ms if kind_of(step).has_a_model else options.command_timeout_ms
