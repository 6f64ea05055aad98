"""What `pyproject.toml` says of farm's dependencies is true."""

import ast
import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
DECLARED = {
    canonicalize_name(it.name): it
    for it in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
}

IMPORT_EVERYTHING = """
import importlib, pkgutil, farm
for module in pkgutil.walk_packages(farm.__path__, "farm."):
    if not module.name.endswith((".__main__", ".env")):  # these two act when they are imported
        importlib.import_module(module.name)
"""
HELP_OF_EVERY_VERB = """
from typer.main import get_command
from farm.cli.app import app
verbs = [([], farm := get_command(app))]
for words, command in verbs:
    farm.main([*words, "--help"], "farm", standalone_mode=False)
    verbs += [([*words, name], inner) for name, inner in getattr(command, "commands", {}).items()]
"""
FLOW = """
params: {numbers: {type: array, default: [1, 2]}}
steps:
  - id: double
    forEach: params.numbers
    env: {N: "${{ item * 2 }}"}
    command: echo "{\\"n\\":$N}"
    output: {$ref: "#/$defs/it", $defs: {it: {type: object, required: [n]}}}
  - id: read
    checkout: read
    when: steps.double.output[1].n == 4
    command: test -d . && echo all is well
    verification: {type: regex_match, pattern: "is w.ll"}
  - {id: ask, dependsOn: [read], approval: Is it good?}
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def pips_index():
    """uv reads none of pip's settings."""
    listed = (line.partition("=") for line in run(sys.executable, "-m", "pip", "config", "list").splitlines())
    settings = {key: ast.literal_eval(value) for key, _, value in listed}
    return {
        variable: settings[key]
        for name, variable in (("index-url", "UV_DEFAULT_INDEX"), ("cert", "SSL_CERT_FILE"))
        for key in (f"global.{name}", f"install.{name}", f":env:.{name}")  # the last has the say
        if key in settings
    }


def test_every_package_that_farm_imports_is_declared():
    imported = set()
    for file in (ROOT / "farm").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    packages = {name.partition(".")[0] for name in imported} - {"farm", "_typeshed", *sys.stdlib_module_names}
    sources = packages_distributions()

    assert {it for it in packages if DECLARED.keys().isdisjoint(map(canonicalize_name, sources[it]))} == set()


@pytest.mark.parametrize("name", ["celery", "kombu"])
def test_a_package_whose_internals_farm_uses_is_held_to_the_tested_minor_version(name):
    major, minor = Version(version(name)).release[:2]
    near = [f"{major}.{minor - 1}.99", f"{major}.{minor}.99", f"{major}.{minor + 1}.0"]

    assert list(DECLARED[name].specifier.filter(near)) == [near[1]]


@pytest.mark.install
@pytest.mark.timeout(600)
def test_farm_works_on_the_lowest_versions_that_it_allows(tmp_path, server_programs):
    """Beside the newest of what those depend on, which is what an installer leaves in an older environment."""
    venv, project = tmp_path / "venv", tmp_path / "project"
    uv, python = (sys.executable, "-m", "uv", "--quiet"), venv / "bin/python"
    run(*uv, "venv", "--python", sys.executable, venv)
    lowest = ("--resolution", "lowest-direct", "--only-binary", ":all:", "--requirements", ROOT / "pyproject.toml")
    # Or uv would raise protobuf to suit the newest of Google's protos, which the exporter of traces brings.
    lowest += (str(DECLARED["protobuf"]).replace(">=", "=="),)
    run(*uv, "pip", "install", "--python", python, *lowest, env=os.environ | pips_index())
    run(*uv, "pip", "install", "--python", python, "--no-deps", ROOT, env=os.environ | pips_index())
    project.mkdir()
    (project / "flow.yaml").write_text(FLOW)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    there = {"cwd": project, "env": env | {"FARM_HOME": str(tmp_path / "home")}}

    def farm(*arguments):
        return run(venv / "bin/farm", *arguments, **there)

    helped = run(python, "-c", HELP_OF_EVERY_VERB, **there)
    assert all(f"Usage: farm {verb} " in helped for verb in ("submit", "ticket tell", "repo add"))
    run(python, "-c", IMPORT_EVERYTHING, **there)
    farm("check", "flow.yaml")
    try:
        up = json.loads(farm("up", "--json"))
        id = farm("submit", "flow.yaml").strip()
        with httpx.Client(base_url=up["url"], trust_env=False, timeout=60) as browser:
            browser.post("/login", data={"token": up["token"]})
            waited = subprocess.run([venv / "bin/farm", "wait", id], capture_output=True, text=True, **there)
            assert waited.returncode == 3, waited.stdout + waited.stderr
            assert "Is it good?" in browser.get("/").text
            farm("approve", id, "ask")
            report = json.loads(farm("wait", id, "--json"))
            for page in (f"/runs/{id}", "/runs", "/workers", "/metrics"):
                browser.get(page, headers={"Authorization": f"Bearer {up['token']}"}).raise_for_status()
    finally:
        farm("down")

    outputs = {step["id"]: step["output"] for step in report["steps"]}
    assert (outputs["double"], outputs["read"]["stdout_tail"]) == ([{"n": 2}, {"n": 4}], "all is well\n")
