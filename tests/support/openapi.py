"""Holds a stand-in to an OpenAPI 3.0 document: each request's path, query and body, and each reply."""

import re
from urllib.parse import unquote

from jsonschema import Draft4Validator, validators

from tests.support.standin import Answer, StandIn

_READERS = {"integer": int, "array": lambda it: it.split(","), "boolean": {"true": True, "false": False}.get}
_SAMPLES = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": []}


def route(method, path):
    """Marks the method that answers an operation. It gets the request and the path's parameters."""

    def mark(answerer):
        answerer.route = method, path
        return answerer

    return mark


def _or_null(check):
    def checked(validator, value, instance, schema):
        return () if instance is None and schema.get("nullable") else check(validator, value, instance, schema)

    return checked


class Document:
    def __init__(self, content):
        self.paths, self._components = content["paths"], content["components"]
        keywords = {
            name: _or_null(Draft4Validator.VALIDATORS[name]) for name in ("type", "enum", "allOf", "anyOf", "oneOf")
        }
        keywords["$ref"] = lambda it, ref, instance, _: it.descend(instance, self.resolved({"$ref": ref}))
        self._validator = validators.extend(Draft4Validator, keywords)

    def resolved(self, part):
        while "$ref" in part:
            _, _, section, name = part["$ref"].split("/")
            part = self._components[section][name]
        return part

    def check(self, schema, value):
        self._validator(schema).validate(value)

    def check_request(self, operation, request):
        parameters = {
            it["name"]: it for it in map(self.resolved, operation.get("parameters", ())) if it["in"] == "query"
        }
        assert (
            {name for name, it in parameters.items() if it.get("required")} <= request.query.keys() <= parameters.keys()
        )
        for name, text in request.query.items():
            schema = self.resolved(parameters[name]["schema"])
            self.check(schema, _READERS.get(schema["type"], str)(text))
        if request.content or operation.get("requestBody", {}).get("required"):
            schema = self.resolved(operation["requestBody"]["content"]["application/json"]["schema"])
            self.check(schema, request.body)
            assert request.body.keys() <= schema.get("properties", request.body).keys()

    def schema_of(self, operation, status):
        response = self.resolved(operation["responses"][str(status)])
        return response.get("content", {}).get("application/json", {}).get("schema")

    def filled(self, schema, value=None):
        """With a plain value for each required field that the stand-in has no use for."""
        schema = self.resolved(schema)
        if value is None and schema.get("nullable"):
            return None
        if parts := schema.get("allOf"):
            for part in parts:
                value = self.filled(part, value)
        elif choices := schema.get("oneOf") or schema.get("anyOf"):
            tries = (self.filled(choice, value) for choice in choices)
            return next((it for it in tries if self._validator(schema).is_valid(it)), value)
        if isinstance(value, list):
            return [self.filled(schema.get("items", {}), item) for item in value]
        if isinstance(value, dict) or (value is None and schema.get("type") == "object"):
            given, fields = value or {}, schema.get("properties", {})
            return {it: self.filled(fields.get(it, {}), given.get(it)) for it in (*schema.get("required", ()), *given)}
        return value if value is not None else schema.get("enum", [_SAMPLES.get(schema.get("type"))])[0]


class HeldStandIn(StandIn):
    prefix = ""  # of the server's paths, which the document leaves out

    def __init__(self, document):
        self.document = document
        answerers = [it for name in dir(type(self)) if hasattr(it := getattr(type(self), name), "route")]
        self._routes = sorted(answerers, key=lambda it: it.route[1].count("{"))
        super().__init__()

    def refusal(self, request):
        """An answer that comes before any operation's."""

    def answer(self, request):
        for answerer in self._routes:
            method, path = answerer.route
            found = re.fullmatch(self.prefix + re.sub(r"{.+?}", "([^/]+)", path), request.path)
            if found and method == request.method:
                operation = self.document.paths[path][method.lower()]
                self.document.check_request(operation, request)
                return self.refusal(request) or self._held(
                    operation, answerer(self, request, *map(unquote, found.groups()))
                )
        raise AssertionError("the stand-in has no such operation")

    def _held(self, operation, answer):
        answer = answer if isinstance(answer, Answer) else Answer(200, answer)
        if (schema := self.document.schema_of(operation, answer.status)) and answer.body is not None:
            answer.body = self.document.filled(schema, answer.body)
            self.document.check(schema, answer.body)
        return answer
