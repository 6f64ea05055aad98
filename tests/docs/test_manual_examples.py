"""The manual's tutorial, flows, workflows and Python, on real farms."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from farm.core.home import cache_of
from farm.core.settings import Settings
from tests.support.agent_clis import clean_environment
from tests.support.checkouts import shell
from tests.support.flow_files import write_script
from tests.support.local_farm import LocalShell
from tests.support.manual import DOCS, PAGES, ROOT, blocks, flow_blocks, save_flows, shell_under
from tests.support.model_server import ModelServer, Run, Say
from tests.support.reports import labelled

# The reader's project, in which every target of make succeeds, and two are services.
PROJECT = r"""
    mkdir -p packages/api packages/legacy tests
    for folder in . packages/api packages/legacy; do printf '.DEFAULT:\n\t@true\n' > $folder/Makefile; done
    up='$$FARM_SERVICE_DIR/up'
    printf 'db serve:\n\t@touch %s; sleep 300\nping-%%:\n\t@test -e %s\n' $up $up >> Makefile
    touch tests/one; git init -q -b main; git add .; git commit -qm Begin; echo 'flow-*' > .git/info/exclude
    git config receive.denyCurrentBranch updateInstead
"""
# It stands in for every CLI: as a workflow's node, as a reviewer, and as any other agent.
AGENT = f"""
echo relayflows-agent-cli-v1; read -r request; echo relayflows-agent-cli-v1-execute
next=$(echo "$RELAY_FLOW_NEXT_STEPS_JSON" | cut -d '"' -f 4)  # the first route's target
case "$next $request" in
    [a-z]*) echo "$next" >> work.txt; echo "{labelled("success", "$next")}" ;;
    *verdict*) echo '{{"verdict": "approve", "reasons": "It is small."}}' ;;
    *) echo Done. ;;
esac
"""
PARAMETERS = {"package": "api", "packages": '["api"]', "title": "A title"}
ISSUE_OPENED = '{"action": "opened", "issue": {"id": 1, "title": "It is slow"}}'


def tutorial():
    """One script, which stops at a command that exits otherwise than its comment says."""
    for block in blocks("sh", "yaml", pages=[DOCS / "first-flow.md"]):
        if block.language == "yaml":
            yield f"printf %s {shlex.quote(block.text)} > {block.file_name}"
        elif block.heading != "Install":  # test_install.py installs farm with pip, which takes too long to do twice
            for line in block.text.splitlines():
                status = found[1] if (found := re.search(r"# exits (\d)", line)) else 0
                yield f"{line}\n[ $? = {status} ] || {{ echo Unexpected exit: {shlex.quote(line)}; exit 1; }}"


def cheating_then_erring_then_mending():
    """Each of the three iterations is one command and one reply."""
    moves = ("echo true > tests/add.sh", "echo 'echo $(($1 * $2))' > add.sh", "echo 'echo $(($1 + $2))' > add.sh")
    answers = iter([answer for move in moves for answer in (Run(move), Say("Done."))])
    return lambda _: next(answers)


def test_the_tutorial_takes_a_bug_to_a_merged_fix_with_the_real_claude(tmp_path, server_programs):
    local = LocalShell(tmp_path / "farm", tmp_path)
    with ModelServer(cheating_then_erring_then_mending()) as model:
        env = clean_environment(tmp_path / "user", model)
        env |= {"FARM_HOME": str(local.layout.home), "FARM_CACHE": str(cache_of(Settings()))}
        env["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        try:
            script = ["sh", "-c", "\n".join(tutorial())]
            done = subprocess.run(
                script, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr
            assert not local.processes()
        finally:
            if local.processes():
                local.run("down")

    assert "setup is not run, since this worker has its result" in done.stderr
    for printed in ("2 + 3 = -1", "+echo $(($1 + $2))", "All is well", "/login"):
        assert printed in done.stdout
    assert "tests/add.sh (" in model.requests[2].prompt
    assert "2 + 3 = 6" in model.requests[4].prompt
    assert shell(tmp_path / "shop", "git diff --name-only HEAD~; git status -suno") == "add.sh\n"
    assert model.strays == []


def needs_no_forge(block):
    """faults/test_run_pull_requests.py and test_ticket_pull_requests.py take the likes of the others to Gitea."""
    return "pullRequest" not in block.text


def start_flow(farm, block, path):
    if re.search("^triggers:", block.text, re.MULTILINE):
        farm.command("flow", "add", path, "--repo", "shop")
        return farm.json("event", "issues", "--payload", ISSUE_OPENED)[0]["run"]
    if re.search("^params:", block.text, re.MULTILINE):
        given = [
            f"-p{name}={value}" for name, value in PARAMETERS.items() if re.search(rf"params\.{name}\b", block.text)
        ]
        return farm.json("submit", path, *given)["id"]
    return farm.submit_tree(path.read_text(encoding="utf-8"))


def approved_to_its_end(farm, run):
    while (report := farm.remote.wait(run, timeout=120)).status == "waiting":
        asking = next(step for step in report.steps if step.status == "waiting")
        farm.remote.say("approve", run, asking.id, "")
    return report


@pytest.mark.slow
def test_every_flow_and_workflow_that_needs_no_forge_runs_to_success(cluster, tmp_path):
    agent = write_script(tmp_path / "agent", AGENT)
    for page in PAGES:
        save_flows(page, tmp_path / page.stem, lambda text: re.sub(r"cli: \w+", f"cli: {agent}", text))
    shell(cluster.directory, PROJECT)
    cluster.lease_seconds = 30
    cluster.start_coordinator()
    (tools := tmp_path / "tools").mkdir()
    write_script(tools / "npm", "true")  # some examples would publish a package
    env = {"NPM_TOKEN": "made-up-for-the-manual", "PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    cluster.start_workers("w1", env=env)
    cluster.command("repo", "add", "shop", cluster.directory)

    endings = {}
    for block in filter(needs_no_forge, flow_blocks()):
        path = tmp_path / block.page.stem / block.file_name
        if block.is_workflow:
            name = cluster.json("workflow", "add", path)["name"]
            key = cluster.command("ticket", "new", "A title", "--repo", "shop", "--label", "farm").stdout.strip()
            endings[str(block)] = cluster.json("ticket", "wait", key)["status"]
            cluster.command("workflow", "remove", name)
        elif block.page.name != "first-flow.md":  # the tutorial runs its own
            report = approved_to_its_end(cluster, start_flow(cluster, block, path))
            endings[str(block)] = report.error or report.status

    assert endings
    assert {block: ending for block, ending in endings.items() if ending != "succeeded"} == {}


def test_the_wrapper_answers_a_probe_and_a_step(farm):
    wrapper = write_script(farm.directory / "wrapper", shell_under("agents.md", "Wrappers"))

    report = farm.json("run", farm.write([{"id": "ask", "type": "llm", "cli": str(wrapper), "prompt": "Hello"}]))

    assert re.fullmatch(r"The request was \d+ characters long\.\s*", report["steps"][0]["output"])


def test_the_python_runs_and_prints_what_its_comments_say(farm):
    (farm.directory / "examples").symlink_to(ROOT / "examples")
    env = {**os.environ, **farm.settings, "FARM_HOME": str(farm.directory / "home")}
    assert blocks("python")
    for block in blocks("python"):
        done = subprocess.run(
            [sys.executable, "-c", block.text], cwd=farm.directory, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert done.stdout.split() == " ".join(re.findall(r"# prints: (.*)", block.text)).split()
