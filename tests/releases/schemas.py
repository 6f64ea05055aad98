"""JSON Schemas as lines of the surface."""

import json

from tests.releases.promises import line


def name_of(schema):
    return schema.get("$ref", "").rpartition("/")[2]


def types_of(schema):
    """What is defined elsewhere goes by its name."""
    if "$ref" in schema:
        return [name_of(schema)]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return [it for option in options for it in types_of(option)]
    if "enum" in schema or "const" in schema:
        return [json.dumps(it) for it in schema.get("enum", [schema.get("const")])]
    kinds = schema.get("type", "any")
    return [it for kind in ([kinds] if isinstance(kinds, str) else kinds) for it in _spelt(kind, schema)]


def _spelt(kind, schema):
    if kind == "array" and "items" in schema:
        return [f"[{it}]" for it in types_of(schema["items"])]
    if kind == "object" and isinstance(values := schema.get("additionalProperties"), dict):
        return [f"{{{it}}}" for it in types_of(values)]
    return ["time" if schema.get("format") == "date-time" else kind]


def inputs(owner, schema):
    for key, it in schema.get("properties", {}).items():
        yield line(f"{owner} {key}", "needs" if key in schema.get("required", ()) else "takes", types_of(it))
        yield from inputs(f"{owner} {key}", it)


def outputs(owner, schema, definitions, named):
    """Each key by its path, since the classes' names are private. Those in `named` are spelt out elsewhere."""
    paths = {}

    def walk(path, it, within):
        if (name := name_of(it)) in named and path:
            paths.setdefault(path, []).append(named[name])
        elif name in within:
            paths.setdefault(path, []).append("object")
        elif name:
            walk(path, definitions[name], {*within, name})
        elif options := it.get("anyOf") or it.get("oneOf"):
            for option in options:
                walk(path, option, within)
        elif it.get("type") == "array":
            paths.setdefault(path, []).append("array")
            walk(f"{path}[]", it["items"], within)
        else:
            paths.setdefault(path, []).extend(["object"] if it.get("type") == "object" else types_of(it))
            for key, value in it.get("properties", {}).items():
                walk(f"{path}.{key}", value, within)

    walk("", schema, set())
    return [line(f"{owner} {path}", "gives", types) for path, types in paths.items() if path]
