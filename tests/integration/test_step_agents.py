"""The real `claude` and `codex`, against a scripted model."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from unittest import mock

import psutil
import pytest

from farm.flows.model import SubprocessGate
from farm.steps.attempt import Interrupted
from farm.steps.probes import probe_cli
from tests.support import attempts
from tests.support.agent_clis import KEYS, clean_environment
from tests.support.attempts import Slot, agent, linux_only, llm
from tests.support.cluster import is_alive
from tests.support.model_server import TOKENS_IN, TOKENS_OUT, Call, ModelServer, Refuse, Run, Say, in_turn

slot = attempts.slot
each_cli = pytest.mark.parametrize("cli", ["claude", "codex"])

KEY_NAMES = {"claude": "ANTHROPIC_API_KEY", "codex": "SCRIPTED_MODEL_KEY"}
COMMIT = "git init -q && echo fixed > code && git add code && git commit -qm Fix && echo committed as $(id -u)"


@pytest.fixture(autouse=True)
def model(tmp_path):
    with ModelServer() as server, mock.patch.dict(os.environ, clean_environment(tmp_path / "home", server), clear=True):
        yield server
    assert server.strays == []


@each_cli
def test_an_agent_runs_commands_and_commits_and_its_log_reads_plainly(slot, model, cli):
    model.script = in_turn(Run(COMMIT), Say("Fixed it."))
    outcome = slot.run(agent(cli))
    assert (outcome.error, outcome.output["stdout_tail"], outcome.output["artifacts"]) == (None, "Fixed it.", ["code"])
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd=slot.directory, text=True) == "Fix\n"
    assert "git commit -qm Fix" in slot.log
    assert f"committed as {os.getuid()}\n" in slot.log
    assert "Fixed it.\n" in slot.log
    assert '{"' not in slot.log
    assert {request.key for request in model.requests} == {KEYS[cli]}


@each_cli
def test_an_agent_edits_with_its_own_tool(slot, model, cli):
    edits = {
        "claude": Call("Write", {"file_path": str(slot.directory / "new.txt"), "content": "hi\n"}),
        "codex": Run("apply_patch <<'END'\n*** Begin Patch\n*** Add File: new.txt\n+hi\n*** End Patch\nEND"),
    }
    model.script = in_turn(edits[cli], Say('{"files": 1}'))
    assert slot.run(agent(cli, output={"required": ["files"]})).output == {"files": 1}
    assert (slot.directory / "new.txt").read_text() == "hi\n"
    assert "edit new.txt\n" in slot.log
    assert '{"required":["files"]}' in model.requests[0].prompt


@each_cli
def test_an_llm_step_answers_and_can_write_nothing(slot, model, cli):
    model.script = in_turn(Run("touch written"), Say("```json\n[1, 2]\n```"))
    assert slot.run(llm(cli, output={"type": "array"})).output == [1, 2]
    assert list(slot.directory.iterdir()) == []
    assert cli == "codex" or model.requests[0].tools == []


@pytest.mark.parametrize(
    ("cli", "name", "dollars"),
    [("claude", "claude-sonnet-4-6", "0.000594"), ("codex", "codex-medium", "0.000512"), ("codex", None, None)],
)
def test_spend_counts_every_call_and_cached_tokens(slot, model, cli, name, dollars):
    model.script = in_turn(Run("true"), Say("Done."))
    spend = slot.run(agent(cli, model=name)).spend
    assert (spend.tokens_in, spend.tokens_out) == (2 * TOKENS_IN, 2 * TOKENS_OUT)
    assert (spend.dollars, spend.unmetered) == (Decimal(dollars or 0), not dollars)
    assert model.requests[0].model == (name or "scripted-model")


@each_cli
def test_a_refused_key_fails_with_the_remedy_and_the_spend_so_far(slot, model, cli):
    model.script = in_turn(Run("true"), Refuse(401, f"{KEYS[cli]} is not valid"))
    outcome = slot.run(agent(cli))
    assert (outcome.reason, outcome.spend.tokens_in) == ("worker_error", TOKENS_IN)
    assert all(part in outcome.error for part in ("401", "*** is not valid", "login"))


def test_claude_is_not_left_to_retry_a_bad_key_for_minutes(slot, model):
    model.script = in_turn(Refuse(401))
    assert "401" in slot.run(llm("claude", env={"CLAUDE_CODE_MAX_RETRIES": "10"}, timeout_ms=60_000)).error


@each_cli
def test_an_agent_that_prints_its_key_shows_stars(slot, model, cli):
    model.script = in_turn(Run(f"echo key={KEYS[cli]}"), Say(f"It is {KEYS[cli]}"))
    outcome = slot.run(agent(cli))
    assert outcome.output["stdout_tail"] == "It is ***"
    assert "\nkey=***\n" in slot.log
    assert KEYS[cli] not in slot.log


@linux_only
@each_cli
@pytest.mark.parametrize("gently", [False, True])
def test_an_abort_leaves_no_process_and_keeps_the_spend(slot, model, cli, gently):
    model.script = in_turn(Run("true"), Run("setsid sleep 300 & echo $! > pids; sleep 300"))
    with slot.running(agent(cli)) as (watch, outcome):
        [guardian] = (parent for parent in psutil.Process(*slot.pids()).parents() if parent.ppid() == os.getpid())
        tree = [process.pid for process in guardian.children(recursive=True)]
        watch.abort(gently)
        assert isinstance(outcome.exception(), Interrupted)
    assert len(tree) >= 2
    assert not any(map(is_alive, tree))
    assert outcome.exception().spend.tokens_in >= TOKENS_IN


@each_cli
def test_a_200_kb_prompt_arrives_whole(slot, model, cli):
    prompt = "--help " + " ".join(f"é{number}" for number in range(30_000))
    assert slot.run(llm(cli, prompt)).output == "Done."
    assert prompt in model.requests[0].prompt


@each_cli
def test_an_agent_that_is_told_why_its_gate_failed_can_pass(slot, model, cli):
    def script(request):
        return (
            Say("Done.") if request.tool_results else Run(f"echo {42 if 'wanted 42' in request.prompt else 0} > answer")
        )

    model.script = script
    step = agent(cli, gates=[SubprocessGate(command="grep -q 42 answer || { echo wanted $((6 * 7)); false; }")])
    first = slot.run(step)
    assert (first.reason, first.excerpt, first.spend.tokens_in) == ("verification_failed", "wanted 42\n", 2 * TOKENS_IN)
    assert slot.run(step, number=2, feedback=f"{first.error}\n{first.excerpt}").reason == "success"


@each_cli
def test_several_agents_start_at_once_in_one_new_home(tmp_path, cli):
    def run(number):
        (tmp_path / str(number)).mkdir()
        slot = Slot(tmp_path / str(number))
        with closing(slot.guardian):
            outcome = slot.run(agent(cli))
        return outcome.error and (outcome.error, outcome.excerpt)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(run, range(4))) == [None] * 4


def test_claudes_subagents_finish_within_the_step_and_their_spend_counts(slot, model):
    delegate = in_turn(Call("Agent", {"description": "help", "prompt": "Help."}), Say("Done."))
    helper = in_turn(Run("sleep 0.5; touch helped"), Say("Helped."))
    model.script = lambda request: (delegate if "Do the work." in request.prompt else helper)(request)
    outcome = slot.run(agent("claude"))
    assert (outcome.output["stdout_tail"], outcome.output["artifacts"]) == ("Done.", ["helped"])
    assert outcome.spend.tokens_in == 4 * TOKENS_IN


def test_claude_keeps_to_the_repositorys_deny_rules(slot, model):
    (slot.directory / ".claude").mkdir()
    (slot.directory / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["Bash(touch:*)"]}}))
    model.script = in_turn(Run("touch denied"), Call("Bash", {"command": "echo $$ > ok", "timeout": 9999.5}), Say("."))
    assert slot.run(agent("claude")).output["artifacts"] == ["ok"]


def test_codex_uses_an_api_key_without_storing_it(slot, model, tmp_path):
    home = tmp_path / "home/.codex"
    scripted = (home / "config.toml").read_text()
    (home / "config.toml").write_text(
        scripted.replace('model_provider = "scripted"', f'openai_base_url = "{model.url}/v1"')
    )
    os.environ["CODEX_API_KEY"] = "sk-dummy-from-the-shell"
    assert probe_cli("codex", None) is None
    assert slot.run(llm("codex")).output == "Done."
    assert model.requests[0].key == "sk-dummy-from-the-shell"
    assert not any(b"from-the-shell" in path.read_bytes() for path in home.rglob("*") if path.is_file())


@each_cli
@pytest.mark.parametrize(
    ("answer", "code"), [(Say("ready"), None), (Refuse(401), "cli_unauthenticated"), (Refuse(404), "model_unavailable")]
)
def test_a_probe_asks_a_named_model_one_question(model, cli, answer, code):
    model.probe_answer = answer
    failure = probe_cli(cli, "some-model")
    assert (failure and failure.code) == code
    assert {request.model for request in model.probes} == {"some-model"}


@each_cli
def test_a_key_is_as_good_as_a_login_and_a_cli_with_neither_is_refused(model, cli):
    assert probe_cli(cli, None) is None
    del os.environ[KEY_NAMES[cli]]
    failure = probe_cli(cli, None)
    assert (failure.code, f"run `{cli} " in failure.message) == ("cli_unauthenticated", True)
    assert model.probes == []


@linux_only
@each_cli
@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as an ordinary user")
def test_an_agent_commits_as_an_ordinary_user_too(model, cli, open_directory):
    real = shutil.which(cli)
    as_nobody = "import os, sys; os.setgroups([]); os.setgid(65534); os.setuid(65534)"
    if subprocess.run([sys.executable, "-c", f"{as_nobody}; sys.exit(not os.access({real!r}, os.X_OK))"]).returncode:
        pytest.skip("an ordinary user cannot reach this checkout")
    slot = Slot(open_directory)
    launcher = slot.program(f"{as_nobody}; os.execv({real!r}, sys.argv)", cli, sys.executable)
    os.environ.update(clean_environment(open_directory / "home", model))
    subprocess.run(["chown", "-R", "65534:65534", open_directory], check=True)
    model.script = in_turn(Run(COMMIT), Say("Done."))
    with closing(slot.guardian):
        assert slot.run(agent(launcher)).error is None
    assert "committed as 65534" in slot.log


@pytest.fixture
def open_directory():
    """Other users cannot reach pytest's own temporary directories."""
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)
