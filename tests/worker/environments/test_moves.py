"""Whatever is among a checkout's ignored files, moving them loses nothing and lets nothing of an agent's through."""

import pytest

from tests.support.environments import INSTALL, PLAIN, SHARED, SITE, printed
from tests.support.leftovers import CLOSED, ODD_NAMES, TOO_LONG
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.xdist_group("moves"), pytest.mark.slow]

PAD = "web/node_modules/pad/index.js"


def gate(command):
    return {"type": "subprocess_gate", "command": command}


def in_turn(*steps):
    return [it | {"dependsOn": [steps[n - 1]["id"]] if n else []} for n, it in enumerate(steps)]


@pytest.mark.sandbox
@pytest.mark.parametrize("setup", [SHARED, PLAIN], ids=["shared", "plain"])
def test_a_reading_agent_that_makes_a_folder_anew_does_not_alter_the_environment(workers, setup):
    works = {
        "installs": f"rm -r web/node_modules; mkdir -p web/node_modules/pad; echo 2 > {PAD}",
        "copies": f"cp -a web /tmp; rm -r web; cp -a /tmp/web .; echo 2 > {PAD}",
        "uninstalls": "rm -r web/node_modules",
        "deletes": 'if [ "$FARM_ATTEMPT" = 1 ]; then rm -r web; else test -f web/app.js; fi',
    }
    later = {"id": "later", "command": f"cat {PAD}; git status --short"}
    keys = {"checkout": "read", "maxIterations": 2, "verification": gate(f"grep 1 {PAD}")}
    runs = {
        name: workers.submit("overlay", setup, *in_turn(workers.agent(work, **keys), later))
        for name, work in works.items()
    }
    reports = {name: workers.cluster.wait(run) for name, run in runs.items()}
    assert {name: it.error or printed(it) for name, it in reports.items()} == dict.fromkeys(works, "1\n")
    assert "web/app.js (deleted)" in reports["deletes"].steps[0].attempts[0].error


@pytest.mark.sandbox
def test_a_file_that_a_reading_command_deletes_leaves_no_mark(workers):
    steps = in_turn(
        {"id": "build", "command": "mkdir dist; touch dist/a dist/b"},
        {"id": "reader", "checkout": "read", "command": "rm dist/a"},
        {"id": "later", "command": "ls dist"},
    )
    assert printed(workers.finish("overlay", SHARED, *steps)) == "b\n"


@pytest.mark.sandbox
def test_work_among_the_files_of_setup_is_not_removed_with_them(workers):
    generates = "mkdir -p made; for it in lock made/a made/b; do test -e $it || echo setup > $it; done"
    steps = in_turn(
        workers.agent("echo agent | tee lock made/a made/b; git add --force lock made", id="edits"),
        workers.agent("rm made/b; echo new > requirements.txt", id="deletes"),
        {"id": "later", "command": "cat lock made/a"},
    )
    report = workers.finish("overlay", SHARED | {"command": INSTALL + generates}, *steps)
    assert printed(report) == "agent\nagent\n"


@pytest.mark.sandbox
def test_a_gate_has_the_files_that_an_agent_left_out_of_a_sparse_checkout(workers):
    work = "git update-index --skip-worktree check.py; rm check.py"
    step = workers.agent(work, verification=gate("test ! -e check.py || .venv/bin/runner"))
    assert "the answer is wrong" in workers.finish("overlay", SHARED, step, status="failed").steps[0].excerpt


@pytest.mark.sandbox
def test_an_ignored_file_in_place_of_a_folder_of_an_earlier_iteration_is_taken_out_too(workers):
    work = f"""
        if [ "$FARM_ATTEMPT" = 1 ]; then echo 2 > {PAD}; exit; fi
        git rm -qr web; rm -r web; echo 2 > web; echo /web >> .gitignore
    """
    step = workers.agent(work, verification=gate("test -f web"), maxIterations=2)
    assert "web (changed)" in workers.finish("overlay", SHARED, step, status="failed").steps[0].excerpt


@pytest.mark.sandbox
def test_a_reader_does_not_go_on_with_an_environment_that_its_files_do_not_give(workers):
    reader = workers.agent("true", id="reader", checkout="read", verification=gate(f"test -f {SITE}/old.py"))
    steps = in_turn(workers.agent("echo missing > requirements.txt"), reader)
    assert "setup exited with code 1" in workers.finish("overlay", SHARED, *steps, status="failed").steps[1].error


@pytest.mark.sandbox
def test_a_protected_folder_may_hold_part_of_the_environment(workers):
    def agent(id, work, command):
        return workers.agent(work, id=id, protect=["web/app.js"], verification=gate(command), allowFailure=True)

    steps = in_turn(
        agent("caches", "true", f"cat {PAD}; touch web/node_modules/cache"),
        agent("deletes", "rm -r web", "true"),
        agent("moves", "true", "mv web away; mv away web"),
    )
    caches, deletes, moves = workers.finish("overlay", SHARED, *steps).steps
    assert caches.error is None
    assert "web/app.js (deleted)" in deletes.error
    assert "web/app.js (written and put back)" in moves.error


@pytest.mark.parametrize(
    ("label", "inputs"),
    [
        pytest.param("step-user", True, marks=[pytest.mark.sandbox, pytest.mark.root]),
        pytest.param("step-user", False, marks=[pytest.mark.sandbox, pytest.mark.root]),
        ("off", False),
    ],
)
def test_deep_closed_and_oddly_named_ignored_files_stop_no_step(workers, label, inputs):
    def mess(name):
        return f"mkdir -p dist/{name}; (cd dist/{name}; {TOO_LONG}; {CLOSED}; {ODD_NAMES}; touch none; chmod 0 none)"

    command = INSTALL + mess("setup")
    closes = "mkdir -p index/lib; touch index/lib/planted; chmod a-w . web"
    work = f"""
        if [ "$FARM_ATTEMPT" = 1 ]; then {mess("agent")}; else echo VALUE = 2 > answer.py; fi
        echo "# $FARM_ATTEMPT" > index/note; {closes}
    """
    steps = in_turn(
        {"id": "build", "command": f"{mess('command')}; mkdir lib; echo built > lib/a; chmod a-w lib"},
        workers.agent(work, verification=gate(f"{mess('gate')}; {closes}; .venv/bin/runner"), maxIterations=2),
        workers.agent(f"{mess('reader')}; touch new", id="reader", checkout="read", allowFailure=True),
        workers.agent("echo new > requirements.txt", id="declares", verification=gate(f"ls {SITE}/new.py")),
        {"id": "later", "command": f"cat lib/a; ls dist index {SITE}/new.py"},
    )
    report = workers.finish(label, SHARED | {"command": command} if inputs else command, *steps, secrets=["TOKEN"])
    assert [it.reason for it in report.steps[1].attempts] == ["verification_failed", "success"]
    assert "new (added)" in report.steps[2].error
    assert printed(report).split() == [
        *("built", f"{SITE}/new.py", "dist:", "setup", "index:", "new.py", "note", "old.py")
    ]


@pytest.mark.sandbox
@pytest.mark.root
def test_a_step_user_gets_an_overlay_and_no_copy(workers):
    report = workers.finish("step-user", SHARED, {"id": "a", "command": "id -un; stat -fc %T ."})
    assert printed(report).split() == ["nobody", "overlayfs"]


@pytest.mark.root
def test_a_containers_files_stay_where_they_are(workers):
    steps = in_turn(
        {"id": "build", "command": "mkdir dist; echo built > dist/a; chown -R nobody dist"},
        workers.agent("cat dist/a", verification=gate("cat dist/a; mkdir lib; touch lib/a; chown -R nobody lib")),
        workers.agent("cat dist/a", id="reader", checkout="read"),
        {"id": "later", "command": "cat dist/a"},
    )
    assert printed(workers.finish("off", None, *steps)) == "built\n"


@pytest.mark.sandbox
def test_an_agent_goes_on_with_its_own_files_after_its_worker_is_killed(workers, tmp_path):
    (signals := tmp_path / "dist").mkdir()
    work = f"""
        if [ "$FARM_ATTEMPT" = 1 ]; then echo 2 > {PAD}; echo work > new; touch {signals}/begun; sleep 600; fi
        grep 2 {PAD}; cat lib/a
    """
    keys = {"recoveryMode": "inspect", "sandbox": {"write": [str(signals)]}, "verification": gate(f"grep 1 {PAD}")}
    steps = in_turn(
        {"id": "build", "command": "mkdir lib; echo built > lib/a"},
        workers.agent(work, **keys),
        {"id": "later", "command": f"cat new lib/a {PAD}"},
    )
    run = workers.submit("killed", SHARED, *steps)
    wait_for((signals / "begun").exists, "the agent to begin")
    workers.cluster.workers["killed"].kill()
    workers.cluster.workers["killed"].wait()
    workers.start("killed")
    report = workers.cluster.wait(run)
    assert (report.error or printed(report)) == "work\nbuilt\n1\n", workers.log(report)
