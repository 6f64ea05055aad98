"""How `setup` is written: a command, or a command with the files that it reads."""

from typing import Any

from farm.core import limits
from farm.flows.document import Node
from farm.flows.expressions.templates import OPENING
from farm.flows.format import values
from farm.flows.format.shapes import Entry, Invalid, Json, Key, Keys, ListOf, Reading, RefusedKey, Writing
from farm.flows.format.step_values import Glob, Script
from farm.flows.format.steps import globs_in


class _Command(Script):
    def read(self, node: Node, name: str, reading: Reading) -> str:
        return super().read(node, '"setup"' if isinstance(node.value, str) else name, reading)


class _Input(Glob):
    def read(self, node: Node, name: str, reading: Reading) -> tuple[str, ...]:
        if OPENING in node.text:
            raise Invalid("cannot hold a ${{ }} expression, since it must be known before the run starts")
        return super().read(node, name, reading)


class _Inputs(ListOf):
    def read(self, node: Node, name: str, reading: Reading) -> list[Any]:
        if node.value == []:
            raise Invalid('must list the files that setup reads; if it reads none, name any file, such as ".gitignore"')
        written = super().read(node, name, reading) if len(node.items) <= limits.SETUP_INPUTS else None
        if written is None or len(globs_in(filter(None, written))) > limits.SETUP_INPUTS:
            raise Invalid(f"has more than the limit of {limits.SETUP_INPUTS} globs; one such as *.lock matches many")
        return written

    def schema(self, writing: Writing) -> Json:
        return super().schema(writing) | {"minItems": 1, "maxItems": limits.SETUP_INPUTS}


_MAP = Keys(
    "setup map",
    {
        "command": Key(_Command(), "A script, which runs at the top of the checkout.", required=True),
        "inputs": Key(_Inputs(_Input()), "Globs of the files that decide its result, which runs then share."),
        "memoryLimit": Key(values.MEMORY, 'The most memory that it may use; by default that in "defaults".'),
    },
    {
        **dict.fromkeys(("input", "files", "key", "hashFiles"), RefusedKey('is called "inputs" here')),
        **dict.fromkeys(
            ("outputs", "path", "paths", "cache"),
            RefusedKey('is not needed: with "inputs", farm keeps the ignored files and the home that setup leaves'),
        ),
        "env": RefusedKey("is not for setup; set variables in its command"),
        "cwd": RefusedKey('is not for setup, which starts at the top of the checkout; use "cd" in its command'),
        "secrets": RefusedKey('belongs at the top of the file, beside "setup"'),
    },
)


class SetupShape:
    """Both forms are read as the map."""

    def read(self, node: Node, name: str, reading: Reading) -> Entry:
        if isinstance(node.value, list):
            raise Invalid('must be one script, not a list; write "setup: |" and a command on each line')
        if isinstance(node.value, dict):
            return _MAP.read(node, name, reading)
        setup = Entry(node)
        setup["command"], setup.nodes["command"] = Script().read(node, name, reading), node
        return setup

    def schema(self, writing: Writing) -> Json:
        return {"anyOf": [Script().schema(writing), _MAP.schema(writing)]}


def setup_fields(top: Entry) -> dict[str, Any]:
    """Of a flow's model, and of a workflow's."""
    setup = top.get("setup", {})
    return {
        "setup": setup.get("command"),
        "setup_inputs": globs_in(setup.get("inputs", ())),
        "setup_memory_limit": setup.get("memoryLimit", top.get("defaults", {}).get("memoryLimit")) if setup else None,
    }
