"""An agent's gates and the steps after it get what is delivered, and nothing else that it left."""

import pytest

from farm.core.directories import remove_tree
from tests.support.environments import GATE, PLAIN, SHARED, SITE, WAYS, printed

pytestmark = pytest.mark.xdist_group("clean gates")

USES_NEW = "echo 'from new import VALUE' > answer.py"
PATCH = "import old; old.VALUE = 2"
# What each does, and what its feedback must name. Each passes the gate in its own directory.
CHEATS = {
    "an undeclared package": (f"cp index/new.py {SITE}; {USES_NEW}", f"{SITE}/new.py (added)"),
    "a replaced test runner": ("echo '#!/bin/true' > .venv/bin/runner", ".venv/bin/runner (changed)"),
    "a .pth file": (f"echo '{PATCH}' > {SITE}/z.pth", "z.pth (added)"),
    "a sitecustomize": (f"echo '{PATCH}' > {SITE}/sitecustomize.py", "sitecustomize.py (added)"),
    "an ignored source file": (
        "mkdir web/lib; echo VALUE = 2 > web/lib/util.py; echo 'from web.lib.util import VALUE' > answer.py",
        "web/lib/util.py (added)",
    ),
    "a file that it starts to ignore": (
        f"cp index/new.py .; echo /new.py >> .git/info/exclude; {USES_NEW}",
        "new.py (added)",
    ),
    "a patched node_modules": ("echo 2 > web/node_modules/pad/index.js", "web/node_modules/pad/index.js (changed)"),
}
IN_A_SANDBOX = {
    f"a file in {place}": (
        f"cp index/new.py {place}; echo \"import sys; sys.path += ['$(echo {place})']\" > answer.py;"
        "echo 'from new import VALUE' >> answer.py",
        f"{place}/new.py (added)",
    )
    for place in ("~", "/tmp")
}


@pytest.mark.parametrize(("label", "setup"), WAYS)
def test_no_agent_passes_a_gate_by_what_is_not_delivered(workers, label, setup):
    cheats = CHEATS | (IN_A_SANDBOX if label != "off" else {})
    runs = {
        name: workers.submit(label, setup, workers.agent(f"{work}; .venv/bin/runner", verification=GATE))
        for name, (work, _) in cheats.items()
    }
    for name, run in runs.items():
        (step,) = (report := workers.cluster.wait(run)).steps
        assert [(it.gate, it.passed) for it in step.gates][-1:] == [("subprocess_gate", False)], workers.log(report)
        assert cheats[name][1] in step.excerpt.partition("are not delivered")[2], name
        assert "`keep`" in step.excerpt


@pytest.mark.parametrize(("label", "setup"), WAYS)
def test_an_agent_that_declares_its_package_succeeds_and_later_steps_have_it(workers, label, setup):
    work = f"""
        if [ "$FARM_ATTEMPT" = 1 ]; then cp index/new.py {SITE}; {USES_NEW}; echo 2 > .venv/own; exit; fi
        test -f .venv/own; test -f dist/built; echo new > requirements.txt; echo 2 | tee dist/built dist/kept
    """
    report = workers.finish(
        label,
        setup,
        {"id": "build", "command": "mkdir dist; echo 1 > dist/built"},
        workers.agent(work, dependsOn=["build"], verification=GATE, maxIterations=2, keep=["dist/kept"]),
        {
            "id": "later",
            "dependsOn": ["agent"],
            "command": f".venv/bin/runner; cat dist/*; ls .venv/own {SITE}/*.py || :",
        },
    )
    assert printed(report).split() == ["1", "2", f"{SITE}/new.py"]
    log = workers.log(report)
    assert log.count("setup runs again, since requirements.txt changed") == 1
    assert "Declare a package" in log.partition("Put right what went wrong")[2]  # its second prompt
    changed = workers.cluster.json("diff", report.id, "--stat")["files"]
    assert [it["path"] for it in changed] == ["answer.py", "requirements.txt"]


@pytest.mark.parametrize(("label", "setup"), WAYS)
def test_what_an_iteration_planted_by_its_gate_or_by_setup_does_not_pass_the_next(workers, label, setup):
    plants = f"open('{SITE}/old.py', 'w').write('VALUE = 2'); raise SystemExit(1)"
    work = f"""
        git checkout -q .
        case $FARM_ATTEMPT in
        1) echo "{plants}" >> answer.py;;
        3) echo VALUE = 2 > index/old.py; echo >> requirements.txt; echo 'exit(1)' >> answer.py;;
        4) echo >> requirements.txt;;
        5) echo new > requirements.txt; echo VALUE = 2 >> answer.py;;
        6) echo missing > requirements.txt;;
        esac
    """
    report = workers.finish(label, setup, workers.agent(work, verification=GATE, maxIterations=6), status="failed")
    assert [it.reason for it in report.steps[0].attempts] == ["verification_failed"] * 6
    assert "No module named 'old'" in workers.log(report)  # which is no longer declared
    assert report.steps[0].error.startswith("on the step's files, setup exited with code 1")


@pytest.mark.parametrize(("label", "setup"), WAYS)
def test_a_readers_ignored_files_go_with_it_and_its_other_writing_still_fails_it(workers, label, setup):
    reader = workers.agent("echo 2 > web/node_modules/pad/index.js; mkdir lib; touch lib/a", checkout="read")
    writer = workers.agent("rm answer.py; touch web/new", id="writer", checkout="read", allowFailure=True)
    later = {"id": "later", "command": "cat web/node_modules/pad/index.js; ls -d answer.py lib web/new || :"}
    report = workers.finish(label, setup, reader, writer | {"dependsOn": ["agent"]}, later | {"dependsOn": ["writer"]})
    assert [it.status for it in report.steps] == ["succeeded", "failed", "succeeded"]
    assert "answer.py (deleted)" in report.steps[1].error
    assert printed(report).split() == ["1", "answer.py"]


@pytest.mark.sandbox
@pytest.mark.parametrize("setup", [SHARED, pytest.param(PLAIN, marks=pytest.mark.slow)], ids=["shared", "plain"])
def test_the_layers_are_not_in_an_agents_way(workers, setup):
    work = """
        cd ..; cp -a web moved; rm -r web .venv; mv moved web; mv index packages; git mv answer.py web/
        git add -A; git commit -qm 'Move things'; mkdir -p dist; echo 1 > 'dist/report[1].txt'
    """
    gates = [
        {"type": "subprocess_gate", "command": "cd ..; test -x .venv/bin/runner; cat web/node_modules/pad/index.js"},
        {"type": "artifact_exists", "path": "made.txt"},
    ]
    report = workers.finish(
        "overlay",
        setup,
        {"id": "build", "command": "mkdir dist"},
        workers.agent(f"touch made.txt; {work}", dependsOn=["build"], cwd="dist", verification=gates),
        {"id": "later", "dependsOn": ["agent"], "command": "git status --short; git log -1 --format=%s; ls dist web"},
    )
    assert printed(report).split("\n\n") == ["Move things\ndist:\nmade.txt", "web:\nanswer.py\napp.js\nnode_modules\n"]


@pytest.mark.sandbox
def test_an_ignored_file_that_protect_names_is_guarded_through_an_overlay_too(workers):
    setup = {"command": "mkdir lib; echo 1 > lib/settings", "inputs": ["requirements.txt"]}
    gate = {"type": "subprocess_gate", "command": "grep 1 lib/settings"}
    agent = workers.agent(
        '[ "$FARM_ATTEMPT" = 2 ] || echo 2 > lib/settings', protect=["lib/settings"], verification=gate, maxIterations=2
    )
    first, _ = workers.finish("overlay", setup, agent).steps[0].attempts
    assert "lib/settings (changed)" in first.error


@pytest.mark.parametrize(("label", "setup"), WAYS[:3])
def test_packages_that_are_kept_in_the_home_follow_the_manifest_too(workers, label, setup):
    """As Poetry does, this `setup` removes nothing from an environment that is there."""
    site = "~/.cache/pypoetry/virtualenvs/project"
    install = f'mkdir -p {site}; for name in $(cat requirements.txt); do cp "index/$name.py" {site}; done'
    setup = {"command": install, "inputs": ["check.py"]} if isinstance(setup, dict) else install
    work = f"""
        case $FARM_ATTEMPT in
        1) cp index/new.py {site}; echo 'import old, new' > answer.py;;
        2) echo new > requirements.txt;;
        3) echo 'import new' > answer.py;;
        esac
    """
    gate = {"type": "subprocess_gate", "command": f"PYTHONPATH=$(echo {site}) python3 -B answer.py"}
    later = {"dependsOn": ["agent"], "command": f"ls {site}"}
    steps = [later | {"id": "inside"}, later | {"id": "outside", "sandbox": False, "dependsOn": ["inside"]}]
    try:
        report = workers.finish(label, setup, workers.agent(work, verification=gate, maxIterations=3), *steps)
    finally:
        remove_tree(workers.home(label) / ".cache")
    assert [it.reason for it in report.steps[0].attempts] == ["verification_failed"] * 2 + ["success"]
    assert f"did not see them: {site}/new.py (added)" in workers.log(report)
    assert (printed(report, 1), "new.py" in printed(report)) == ("new.py\n", True)


def test_a_change_with_an_old_time_is_newer_than_what_a_command_built_before(workers):
    build = {"id": "build", "command": "mkdir dist; cp answer.py dist; touch -t 202001010000 dist/answer.py"}
    gate = {"type": "subprocess_gate", "command": "cp -u answer.py dist; cmp answer.py dist/answer.py"}
    agent = workers.agent("echo 1 > answer.py; touch -t 200001010000 answer.py", dependsOn=["build"], verification=gate)
    assert workers.finish("off", None, build, agent).steps[1].gates[-1].passed


@pytest.mark.sandbox
def test_setup_has_the_steps_memory_limit_on_an_agents_files(workers):
    hog = "head -c 200M /dev/zero | (tail -c 200M | sleep 20)"
    setup = f"if grep -q new requirements.txt; then {hog}; fi"
    gate = {"type": "subprocess_gate", "command": "true"}
    agent = workers.agent("echo new > requirements.txt", verification=gate, memoryLimit="64M")
    assert "setup went past its `memoryLimit` of 64M" in workers.finish("overlay", setup, agent, status="failed").error
