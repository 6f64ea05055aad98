"""Merging a flow's `defaults` into its steps."""

from farm.flows.shapes import Entry
from farm.flows.step_format import OPTIONAL_KEYS

# A step that has one of these has made up its own mind about the default.
_OVERRIDDEN_BY = {
    "timeout": ("timeoutMs", "lease_ms"),
    "timeoutMs": ("timeout", "lease_ms"),
    "lease_ms": ("timeout", "timeoutMs"),
    "cli": ("agent",),
    "model": ("agent",),
    "transport": ("checkout", "cwd"),
}
_DEPEND_ON_OTHER_KEYS = ("cwd", "keep", "protect", "permissions", "budget")


def checkout_of(step: Entry) -> str:
    if step.get("transport") == "relay":
        return "none"
    return str(step.get("checkout", "read" if step.get("type") == "llm" else "shared"))


def reviews_of(step: Entry) -> list[Entry]:
    return [gate for gate in step.get("verification", ()) if gate["type"] == "review"]


def calls_a_model(step: Entry) -> bool:
    return step.get("type") != "deterministic" or bool(reviews_of(step))


def apply_defaults(step: Entry, defaults: Entry) -> None:
    own = set(step.nodes)
    keys = OPTIONAL_KEYS.get(step.get("type", ""), {})
    for key in sorted(defaults.nodes, key=lambda key: key in _DEPEND_ON_OTHER_KEYS):
        if (
            key in keys
            and key not in own
            and own.isdisjoint(_OVERRIDDEN_BY.get(key, ()))
            and _suits(step, key, defaults)
        ):
            step.nodes[key] = defaults.nodes[key]
            if key in defaults:
                step[key] = defaults[key]
    if "env" in own and "env" in defaults:
        step["env"] = _merged(defaults["env"], step.get("env", Entry(step.node)))


def _merged(default: Entry, own: Entry) -> Entry:
    merged = Entry(own.node)
    merged.update(default | own)
    merged.nodes = default.nodes | own.nodes
    return merged


def _suits(step: Entry, key: str, defaults: Entry) -> bool:
    match key:
        case "cwd" | "protect":
            return checkout_of(step) != "none"
        case "keep":
            return checkout_of(step) in ("shared", "own")
        case "permissions":
            return checkout_of(step) != "read"
        case "budget":
            return calls_a_model(step) or (key in defaults and defaults[key].wallclock_ms is not None)
        case "checkout":
            return step.get("transport") != "relay"
        case "dependsOn":
            return step.get("id") not in defaults.get(key, ())
        case "input":
            return all(binding.get("step") != step.get("id") for binding in defaults.get(key, {}).values())
    return True
