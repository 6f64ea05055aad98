"""Lists what farm offers today. Run as a program, it writes to unreleased.txt what no release has promised yet."""

import ast
import inspect
import re
import typing
from collections import Counter
from pathlib import Path
from types import UnionType
from unittest.mock import MagicMock, patch

from pydantic import BaseModel, TypeAdapter
from typer.main import get_command

import farm
from farm.adapters.agents import wrapper
from farm.adapters.http.service import variable_in
from farm.adapters.trackers.kind import TRACKERS
from farm.cli.app import app
from farm.client.local.builds import POSTGRES_VERSION
from farm.coordinator.metrics import Counters
from farm.coordinator.notices import Notice
from farm.coordinator.runs import Load
from farm.core.model.feed_kinds import FEED_KINDS
from farm.core.settings import Settings
from farm.flows.format.flow import json_schema as schema_of_flows
from farm.server.app import make_http_app
from farm.server.openapi import describe
from farm.server.routes.monitoring import Metrics
from farm.tickets.format.workflow import json_schema as schema_of_workflows
from tests.releases.documents import MODELS, PRINTED
from tests.releases.promises import UNRELEASED, line, read, releases
from tests.releases.schemas import inputs, outputs, types_of

_NAMED = {model.__name__: name for name, model in MODELS.items()}
_REPORT_METHODS = ("model_dump", "model_dump_json")  # of all that it inherits
_VARIABLE = re.compile("(FARM|RELAYFLOW|RELAY_FLOW)_[A-Z_]*[A-Z]|FLOWS_INPUT|INPUT")
_PRIVATE_VARIABLE = re.compile("FARM_GIT_.*")  # between the coordinator and its own git


def today():
    parts = (_python, _verbs, _documents, _routes, _variables, _repository_settings, _monitoring, _file_keys, _home)
    return list(dict.fromkeys(it for part in parts for it in part()))


def unreleased(lines):
    released = {it for folder in releases() for it in read(folder / "surface.txt")}
    return [it for it in lines if it not in released]


def write(path, about, lines):
    path.write_text("".join(f"{it}\n" for it in [f"# {about} See docs/compatibility.md.", *lines]))


def write_unreleased(lines):
    write(UNRELEASED, "What the next release will promise, beyond those before it.", unreleased(lines))


def _python():
    yield from (f"python farm.{name}" for name in farm.__all__)
    yield line("python FarmError bases", "gives", [it.__name__ for it in farm.FarmError.__mro__[1:-1]])
    for name, method in vars(farm.Client).items():
        if not name.startswith("_") or name in ("__init__", "__enter__", "__exit__"):
            yield from _method(f"python Client.{name}", inspect.signature(method))
    yield from (f"python RunReport.{name}" for name in _REPORT_METHODS if hasattr(farm.RunReport, name))
    yield from _attributes("", farm.RunReport)


def _method(owner, signature):
    yield line(f"{owner} returns", "gives", _python_types(signature.return_annotation))
    for position, it in enumerate([*signature.parameters.values()][1:], 1):
        if it.kind is not it.VAR_POSITIONAL:
            place = [] if it.kind is it.KEYWORD_ONLY else [f"position {position}"]
            how, default = ("needs", []) if it.default is it.empty else ("takes", [f"default {it.default}"])
            yield line(f"{owner} {it.name}", how, [*_python_types(it.annotation), *place, *default])


def _attributes(path, model):
    for name, field in model.model_fields.items():
        yield line(f"python RunReport {path}.{name}", "gives", _python_types(field.annotation))
        for inner in (field.annotation, *typing.get_args(field.annotation)):
            if _is_model(inner):
                yield from _attributes(f"{path}.{name}", inner)


def _is_model(annotation):
    return typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _python_types(annotation):
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        return [it for argument in arguments for it in _python_types(argument)]
    if origin is typing.Literal:
        return [f'"{it}"' for it in arguments]
    if annotation in (None, type(None)):
        return ["None"]
    if _is_model(annotation) and annotation.__name__ not in farm.__all__:
        return ["object"]
    return [(origin or annotation).__name__]


def _verbs(command=None, owner="farm"):
    command = command or get_command(app)
    yield f"verb {owner}"
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    for it in command.params:
        names = [f"#{arguments.index(it) + 1}"] if it in arguments else [*it.opts, *it.secondary_opts]
        for name in () if it.hidden else names:
            yield line(f"verb {owner} {name}", "needs" if it.required else "takes", _option_types(it))
        if "--json" in names:
            verb = owner.removeprefix("farm ")
            assert verb in PRINTED, f"say in documents.py what {owner} --json prints"
            yield line(f"verb {owner} prints", "gives", [PRINTED[verb]])
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _verbs(inner, f"{owner} {name}")


def _option_types(option):
    if getattr(option, "is_flag", False):
        return ["no value"]
    schema = TypeAdapter(option.type_descriptor.annotation).json_schema()
    types = [it for it in types_of(schema) if it != "null"]
    return types + ([f"default {option.default}"] if option.default not in (None, "") else [])


def _documents():
    for name, model in MODELS.items():
        schema = TypeAdapter(model).json_schema(mode="serialization")
        yield from outputs(f"json {name}", schema, schema.get("$defs", {}), _NAMED)
    yield from (f"feed kind {kind}" for kind in FEED_KINDS)


def _routes():
    document = describe(make_http_app(MagicMock(), "unused", MagicMock()))
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            owner = f"route {method.upper()} {path}"
            yield owner
            if operation.get("security") != []:
                yield line(f"{owner} token", "needs", ["bearer"])
            for it in operation["parameters"]:
                if it["in"] != "path":
                    default = [f"default {value}"] if (value := it["schema"].get("default")) not in (None, "") else []
                    how = "needs" if it["required"] else "takes"
                    yield line(f"{owner} ?{it['name']}", how, [*types_of(it["schema"]), *default])
            yield from inputs(owner, _schema_in(operation.get("requestBody", {})))
            if answer := _schema_in(operation["responses"]["200"]):
                types = (re.sub(r"\w+", lambda word: _NAMED.get(word[0], word[0]), it) for it in types_of(answer))
                yield line(f"{owner} answer", "gives", types)


def _schema_in(part):
    return part.get("content", {}).get("application/json", {}).get("schema", {})


def _variables():
    """Settings, and each name that the source spells out, such as those that steps get."""
    settings = {f"FARM_{name.upper()}": it for name, it in Settings.model_json_schema()["properties"].items()}
    for name, it in settings.items():
        default = [] if it.get("default") is None else [f"default {it['default']}"]
        yield line(f"variable {name}", "takes", [*(kind for kind in types_of(it) if kind != "null"), *default])
    sources = (path.read_text() for path in Path(farm.__file__).parent.rglob("*.py"))
    nodes = [node for text in sources if _VARIABLE.search(text) for node in ast.walk(ast.parse(text))]
    texts = {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
    texts |= {node.arg or "" for node in nodes if isinstance(node, ast.keyword)}
    for kind in (name for name, it in TRACKERS.usable().items() if "tokenVariable" in it.keys):
        texts |= {variable_in({}, "", kind, ending) for ending in ("TOKEN", "URL", "WEBHOOK_SECRET")}
    names = {it for it in texts if _VARIABLE.fullmatch(it) and not _PRIVATE_VARIABLE.fullmatch(it)}
    yield from (f"variable {name}" for name in sorted(names - settings.keys()))
    yield from (f"wrapper {word}" for word in (wrapper.FLAG, wrapper.PROTOCOL, *wrapper.Wrapper.check_login))


def _repository_settings():
    keys = {name: it.keys for name, it in TRACKERS.usable().items()}
    for key in sorted({key for some in keys.values() for key in some}):
        yield line(f"repository setting {key}", "takes", [kind for kind in keys if key in keys[kind]])


def _monitoring():
    load = Load(Counter(), Counter(), [], 0, 0)
    answers = {"lead": True, "collect": Counters().collect(), "current_load": load, "kinds": ["notice"]}
    services = MagicMock(link=MagicMock(call=lambda method: answers[method.__name__]))
    tables = MagicMock(
        count_by_status=lambda _: {}, backlog_by_kind=lambda _: ({}, {}), spend_in_all=lambda _: (0, 0, 0)
    )
    with patch.multiple(
        "farm.server.routes.monitoring", queries=tables, walk_queries=tables, outbox=tables, Presence=MagicMock()
    ):
        for family in Metrics(services).collect():
            labels = {f"by {label}" for sample in family.samples for label in sample.labels}
            yield line(f"metric {family.name}", "gives", [family.type, *labels])
    body = Notice("event", "key", "flow", "news", "detail", ["next"], "run", "step", "reason", 1).job().payload
    for owner, keys in (("", body), (".metadata", body["metadata"])):
        yield from (line(f"notice {owner}.{key}", "gives", [type(it).__name__]) for key, it in keys.items())
    for key, it in body["metadata"]["event_payload"].items():
        yield line(f"notice .metadata.event_payload.{key}", "gives", [type(it).__name__])


def _file_keys():
    flows, workflows = schema_of_flows()["$defs"], schema_of_workflows()["$defs"]
    own = {name: it for name, it in workflows.items() if it != flows.get(name)}
    for kind, definitions in (("flow", flows), ("workflow", own)):
        for name, definition in definitions.items():
            if "properties" not in definition:
                yield line(f"{kind} {name}", "takes", types_of(definition))
            yield from inputs(f"{kind} {name}", definition)


def _home():
    """Another major version of Postgres would not open the local farm's data."""
    yield f"local farm opens data of Postgres {POSTGRES_VERSION.partition('.')[0]}"


if __name__ == "__main__":
    write_unreleased(today())
