"""What a package's entry points may get wrong, the rules that hold for what it adds, and who pays for finding it."""

import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest

from farm.adapters import plugins
from farm.adapters.agents.kind import AGENTS, is_key, is_path_variable
from farm.adapters.forges.kind import FORGES
from farm.adapters.plugins import PluginError
from farm.adapters.trackers.kind import TRACKERS
from farm.adapters.trackers.settings import BadSetting
from farm.adapters.trackers.tracker import Refused, TrackerError
from farm.client.doctor import check_plugins
from farm.coordinator.forge_access import GitHost, source_of
from farm.coordinator.jobs.runner import cause_to_show
from farm.core.model.attempt import Order
from farm.core.model.flow import ModelStep
from farm.flows.names import WITHHELD
from farm.git.command import GitError
from farm.tasks.attempt import AttemptRunner
from farm.tickets.repositories import Wanted, row_for
from farm.tickets.sync.connections import ConnectedRepo, Trackers
from farm.worker.agents.probes import probe_cli
from farm.worker.failures import Failure
from farm.worker.variables import Variables, WorkerEnvironment

URL = "https://git.example.com/team/shop.git"
ACME = """
    from farm.adapters.plugin_api import SERVER_KEYS, AgentKind, ForgeKind, JsonApi, TrackerKind

    class Agent(AgentKind):
        variable_prefixes = ("ACME_",)

        def conversation(self, request, log): ...

    class Acme(TrackerKind, ForgeKind):
        own_keys = SERVER_KEYS
        public_server = "https://api.acme.example"

        def scope(self, repo):
            return self.account(repo.settings).server

        def connect_tracker(self, repo):
            return self.account(repo.settings)

        def connect_forge(self, address):
            return JsonApi.of(address.account)

    class Late(Acme):
        def connect_tracker(self, repo):
            import acme_sdk

    class Unfinished(TrackerKind): ...
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes what an installer would."""

    def forget():
        plugins._entry_points.cache_clear()
        for group in (AGENTS, TRACKERS, FORGES):
            group._loaded.clear()

    def install(package, source=ACME, **groups):
        module = package.replace("-", "_")
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        (metadata := tmp_path / f"{module}-1.0.dist-info").mkdir(exist_ok=True)
        lines = (f"[farm.{group}]\n{name} = {module}:{it}\n" for group, (name, it) in groups.items())
        (metadata / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text("".join(lines))
        monkeypatch.syspath_prepend(tmp_path)
        sys.modules.pop(module, None)
        forget()

    install.forget = forget
    yield install
    forget()


def row(tracker=None, url=URL, **settings):
    return row_for("shop", Wanted(url=url, tracker=tracker, settings=settings), None)


def test_farms_own_are_found_as_any_others_and_listed_in_their_order():
    assert [*AGENTS.usable()] == ["claude", "codex", "opencode", "pi"]
    assert [*TRACKERS.usable()] == ["local", "beads", "github", "gitea", "forgejo", "gitlab", "jira", "linear"]
    assert [*FORGES.usable()] == ["github", "gitea", "forgejo", "gitlab"]


@pytest.mark.parametrize(
    ("source", "entry", "words"),
    [
        ("import acme_sdk", ("acme", "Acme"), "cannot be loaded (ModuleNotFoundError: No module named 'acme_sdk')"),
        ("raise SystemExit(1)", ("acme", "Acme"), "cannot be loaded (SystemExit: 1)"),
        (ACME, ("acme", "Missing"), "cannot be loaded (AttributeError"),
        (ACME, ("acme", "Agent"), "is farm_acme:Agent, which is no subclass of TrackerKind"),
        (ACME, ("acme", "Unfinished"), "connect_tracker"),
        (ACME, ("github_work", "Acme"), "needs a name that matches"),  # or FARM_GITHUB_WORK_TOKEN would be its own
    ],
    ids=["import", "exit", "attribute", "type", "abstract", "name"],
)
def test_a_broken_plugin_is_named_with_its_package_and_breaks_only_what_uses_it(install, source, entry, words):
    install("farm-acme", source, trackers=entry)

    with pytest.raises(PluginError, match=f'the tracker "{entry[0]}" of the package farm-acme') as refusal:
        row(entry[0])
    assert words in str(refusal.value)
    assert [*TRACKERS.problems()] == [str(refusal.value)]
    assert row("gitea")["tracker"] == "gitea"
    with pytest.raises(BadSetting, match=r'"jira" or "linear"$'):
        row("other")


def test_a_broken_agent_cli_fails_its_own_steps_for_good_and_is_found_by_check_and_doctor(install, monkeypatch):
    install("farm-acme", "import acme_sdk", agents=("acme", "Agent"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-dummy-key")
    monkeypatch.setenv("ACME_API_KEY", "its-own-key")
    whole, words = WorkerEnvironment(whole=True), 'the agent CLI "acme" of the package farm-acme cannot be loaded'

    with pytest.raises(Failure, match=words) as failure:
        Variables(whole, {}, ["/opt/acme"])
    assert not failure.value.retryable
    assert words in probe_cli("acme", None).message
    assert words in str([*check_plugins()])
    assert Variables(whole, {}).secrets.clean("a-dummy-key its-own-key") == "*** ***"


def test_a_name_of_farms_stays_farms_and_one_that_two_packages_take_is_neithers(install):
    install("farm-acme", agents=("claude", "Agent"), trackers=("acme", "Acme"))
    install("acme-too", trackers=("acme", "Acme"))

    assert AGENTS["claude"].package == "stepfarm"
    assert [*AGENTS.problems()] == [
        'the agent CLI "claude" of the package farm-acme is ignored, since farm has one of that name'
    ]
    with pytest.raises(PluginError, match="the packages acme-too and farm-acme add the same tracker, acme"):
        row("acme")


def test_a_tracker_that_fails_as_it_connects_or_is_gone_holds_its_repositorys_writes(install):
    install("farm-acme", trackers=("acme", "Late"))
    stored = row("acme")

    with pytest.raises(TrackerError, match=r"cannot connect shop: acme of the package farm-acme failed .*acme_sdk"):
        Trackers(None).of_row(stored)
    install("farm-acme")
    with pytest.raises(TrackerError, match='no installed package has the tracker "acme"') as error:
        Trackers(None).of_row(stored)
    assert not isinstance(error.value, Refused)
    assert GitHost(stored).source.url == URL


def test_farms_rules_for_tokens_hold_for_a_plugins_tracker(install, monkeypatch):
    install("farm-acme", trackers=("acme", "Acme"))
    monkeypatch.setenv("FARM_ACME_TOKEN", "a-token")
    elsewhere = row("acme", serverUrl="https://acme.example.com")

    assert WITHHELD.fullmatch("FARM_ACME_TOKEN")
    assert ConnectedRepo(None, row("acme")).tracker.token() == "a-token"
    with pytest.raises(TrackerError, match="only if FARM_ACME_URL names that"):
        ConnectedRepo(None, elsewhere).tracker.token()
    with pytest.raises(BadSetting, match="like FARM_ACME_WORK_TOKEN"):
        row("acme", tokenVariable="FARM_GITHUB_TOKEN")
    with pytest.raises(BadSetting, match="start the coordinator with FARM_ACME_TOKEN"):
        row("acme", token="a-token")
    monkeypatch.setenv("FARM_ACME_URL", "https://acme.example.com")
    assert ConnectedRepo(None, elsewhere).tracker.token() == "a-token"


def test_a_plugins_forge_is_connected_and_gives_git_its_token_until_it_is_gone(install, monkeypatch):
    install("farm-acme", forges=("acme", "Acme"))
    monkeypatch.setenv("FARM_ACME_TOKEN", "a-token")
    monkeypatch.setenv("FARM_ACME_URL", "https://git.example.com")
    stored = row(forge="acme")

    assert GitHost(stored).forge.server == "https://git.example.com"
    assert source_of(stored).login == ("x-access-token", "a-token")
    with pytest.raises(BadSetting, match='"gitlab" or "acme"'):
        row(forge="other")
    install("farm-acme")
    with pytest.raises(GitError, match='no installed package has the forge "acme"'):
        source_of(stored)


def test_a_plugins_keys_are_masked_even_in_a_command_and_its_settings_kept_from_a_reviewer(install, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "a-dummy-key")
    assert not is_key("ACME_API_KEY")
    install("farm-acme", agents=("acme", "Agent"))

    assert Variables(WorkerEnvironment(whole=True), {}).secrets.clean("a-dummy-key") == "***"
    assert is_path_variable("ACME_CONFIG_DIR")


def test_a_key_that_a_plugins_error_quotes_is_masked_in_the_outcome_and_the_log(install, monkeypatch, caplog):
    monkeypatch.setenv("ACME_API_KEY", "a-dummy-key")
    install("farm-acme", agents=("acme", "Agent"))

    def fail(attempt, _):
        attempt.secrets.add(Variables(attempt.worker_env, {}, ["acme"]).secrets)
        raise ValueError(f"bad key {os.environ['ACME_API_KEY']}")

    monkeypatch.setattr("farm.tasks.attempt.run_attempt", fail)
    sender = SimpleNamespace(join_accounts=lambda *_: None)
    runner = AttemptRunner(0, SimpleNamespace(name="w1"), None, WorkerEnvironment(whole=False), None, None, sender)
    order = Order(
        token="t", run="r", form="farm", step=ModelStep(id="a", type="agent", prompt="", cli="acme"), number=1
    )

    outcome = runner._execute(order.model_dump_json(), SimpleNamespace(facts={}), None, SimpleNamespace(channel=None))

    assert outcome.error == "worker w1 could not run the step: ValueError('bad key ***')"
    assert "ValueError: bad key ***" in caplog.text
    assert "a-dummy-key" not in caplog.text


def test_a_plugins_own_fault_is_named_with_its_package_and_line(install, caplog):
    source = """
        import json
        from farm.adapters.plugin_api import TrackerKind

        class Kind(TrackerKind):
            def scope(self, repo):
                return json.loads("{")

            def connect_tracker(self, repo): ...
    """
    install("farm-acme", source, trackers=("acme", "Kind"))
    with pytest.raises(json.JSONDecodeError) as error:
        TRACKERS["acme"].scope(None)

    assert cause_to_show(error.value) == "the package farm-acme met an error of its own (JSONDecodeError)"
    assert caplog.messages[-1].endswith("farm_acme.py:7")


def test_a_farm_that_is_not_registered_says_how_to_install_it_again(install, monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    install.forget()

    with pytest.raises(PluginError, match=r"not registered with this Python; .*`pip install -e \.`"):
        AGENTS.names()


def test_reading_a_flow_of_commands_and_starting_a_coordinator_look_for_no_plugin(tmp_path):
    (flow := tmp_path / "flow.yaml").write_text("steps: [{id: a, command: 'true'}]")
    program = f"""
        import pathlib, farm.cli.app, farm.server.serve
        from farm.adapters import plugins
        from farm.client.submit import read_submission
        from farm.worker.variables import Variables, WorkerEnvironment
        read_submission(pathlib.Path({str(flow)!r}), ())
        Variables(WorkerEnvironment(whole=True), {{}})
        print(plugins._entry_points.cache_info().misses)
    """

    said = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], env={"PATH": os.environ["PATH"]})

    assert said == b"0\n"
