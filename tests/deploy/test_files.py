"""compose.yaml, the Dockerfile and the systemd units. test_separate_hosts.py runs the commands that they hold."""

import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from farm.client.sandbox.obstacles import APPARMOR_PROFILE, Host
from tests.support import compose
from tests.support.compose import ROOT, SECRETS
from tests.support.tools import require

DEPLOY = ROOT / "deploy"
UNITS = {"coordinator": "farm-coordinator.service", "worker": "farm-worker@.service", "flower": "farm-flower.service"}
INSTALLED = "/opt/farm/bin/farm"


@pytest.fixture(scope="module")
def services():
    return compose.services()


def settings_in(path):
    settings = defaultdict(list)
    for name, value in re.findall(r"^(\w+)=(.*)$", path.read_text(), re.MULTILINE):
        settings[name].append(value)
    return settings


def seconds(span):
    units = {"h": 3600, "min": 60, "m": 60, "s": 1}
    return sum(int(count) * units[unit] for count, unit in re.findall(r"(\d+)([a-z]+)", span))


def verify(directory, edit=lambda text: text):
    """It demands that the program exist, so the copies name the one that is installed here."""
    require("systemd-analyze")
    for unit in UNITS.values():
        text = (DEPLOY / unit).read_text().replace(INSTALLED, f'"{Path(sys.executable).with_name("farm")}"')
        (directory / unit).write_text(edit(text))
    paths = [directory / unit.replace("@", "@one") for unit in UNITS.values()]
    verdict = subprocess.run(["systemd-analyze", "verify", *paths], capture_output=True, text=True)
    return verdict.returncode, [line for line in verdict.stderr.splitlines() if "farm-" in line]


@pytest.mark.parametrize("name", SECRETS)
def test_compose_has_no_default_for_a_secret(name):
    config = compose.run_config({other: value for other, value in SECRETS.items() if other != name})
    assert config.returncode != 0
    assert f"required variable {name} is missing a value" in config.stderr


def test_example_environment_files_hold_no_values():
    examples = [ROOT / ".env.example", *DEPLOY.glob("*.env.example")]
    assert {value for path in examples for values in settings_in(path).values() for value in values} == {""}
    used = set(re.findall(r"\$\{(\w+)", (ROOT / "compose.yaml").read_text()))
    assert settings_in(ROOT / ".env.example").keys() == used


def test_every_service_has_a_health_check_an_init_and_restarts(services):
    assert services.keys() == {"postgres", "redis", *UNITS}
    for service in services.values():
        assert (service["healthcheck"]["test"][0], service["init"], service["restart"]) == (
            "CMD",
            True,
            "unless-stopped",
        )


def test_each_service_is_given_only_the_secrets_that_it_needs(services):
    given = {name: {key for key, value in SECRETS.items() if value in str(it)} for name, it in services.items()}
    assert given == {
        "postgres": {"POSTGRES_PASSWORD"},
        "redis": {"REDIS_PASSWORD"},
        "coordinator": {"POSTGRES_PASSWORD", "REDIS_PASSWORD", "FARM_OWNER_TOKEN"},
        "worker": {"REDIS_PASSWORD", "FARM_WORKER_TOKEN"},
        "flower": {"REDIS_PASSWORD", "FLOWER_PASSWORD"},
    }
    assert services["worker"]["networks"].keys().isdisjoint(services["postgres"]["networks"])


def test_only_the_api_and_flower_are_published_and_only_on_loopback(services):
    published = {(name, port["host_ip"]) for name, it in services.items() for port in it.get("ports", ())}
    assert published == {("coordinator", "127.0.0.1"), ("flower", "127.0.0.1")}


def test_what_must_last_is_in_named_volumes_and_workers_share_none():
    services = compose.services(FARM_WORKERS=5)
    volumes = {
        name: [(it.get("source"), it["target"]) for it in services[name]["volumes"]]
        for name in UNITS.keys() - {"flower"}
    }
    assert volumes["coordinator"] == [("coordinator", services["coordinator"]["environment"]["FARM_HOME"])]
    assert volumes["worker"] == [(None, services["worker"]["environment"]["FARM_HOME"])]
    assert [it["source"] for it in services["postgres"]["volumes"]] == ["journal"]
    assert services["worker"]["scale"] == 5


def test_a_worker_has_longer_to_drain_than_a_step_has_to_run(services):
    unit = settings_in(DEPLOY / UNITS["worker"])
    assert seconds(services["worker"]["stop_grace_period"]) == seconds(*unit["TimeoutStopSec"]) > 3600
    assert unit["KillMode"] == ["mixed"]


def test_the_workers_unit_delegates_its_cgroup():
    unit = settings_in(DEPLOY / UNITS["worker"])
    assert (unit["Delegate"], unit["OOMPolicy"]) == (["memory pids"], ["continue"])


@pytest.mark.parametrize("name", UNITS)
def test_a_unit_holds_the_command_and_the_variables_of_its_compose_service(services, name):
    unit = settings_in(DEPLOY / UNITS[name])
    own = dict(pair.split("=") for line in unit["Environment"] for pair in line.split())
    command = re.sub(r"\$\{(\w+)\}", lambda match: own.pop(match[1]), *unit["ExecStart"])
    naming = ["--name", "%i"] if name == "worker" else []  # a container's worker is named after its host
    assert shlex.split(command) == [INSTALLED, *services[name]["command"][1:], *naming]
    assert unit["EnvironmentFile"][0] == f"/etc/farm/{name}.env"
    assert own.keys() | settings_in(DEPLOY / f"{name}.env.example").keys() == services[name]["environment"].keys()
    assert unit["Restart"] == ["always"]


def test_workers_alone_are_let_make_sandboxes(services):
    options = {name: it["security_opt"] for name, it in services.items() if "security_opt" in it}
    assert options.keys() == {"worker"}
    assert all(it in Host(in_docker=True).explain("namespace").remedy for it in options["worker"])
    assert " bubblewrap " in (DEPLOY / "Dockerfile").read_text()
    assert (DEPLOY / APPARMOR_PROFILE.name).read_text() == APPARMOR_PROFILE.read_text()
    in_the_way = "Restrict|Protect|Private|ProcSubset|SystemCallFilter|CapabilityBoundingSet"
    assert [it for it in settings_in(DEPLOY / UNITS["worker"]) if re.match(in_the_way, it)] == []


def test_systemd_finds_no_fault_in_the_units(tmp_path):
    assert verify(tmp_path) == (0, [])


def test_systemd_would_have_found_a_misspelled_setting(tmp_path):
    _, complaints = verify(tmp_path, lambda text: text.replace("KillMode=mixed", "KillMode=mixd"))
    assert all(any(unit in line for line in complaints) for unit in UNITS.values())


def test_the_dockerfile_copies_only_what_exists_and_is_let_through():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copied = {source for line in lines if line.startswith("COPY ") for source in line.split()[1:-1]}
    ignore = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in ignore
    assert copied == {line[1:] for line in ignore if line.startswith("!")}
    assert all((ROOT / source).exists() for source in copied)
