"""What `setup` wrote is there for steps and gates, and is no part of a run's change."""

import pytest

from farm.worker.environments.footprint import footprint
from tests.support.checkouts import REPOSITORY, shell
from tests.support.environments import INSTALL, SITE, printed
from tests.support.tools import require

pytestmark = pytest.mark.xdist_group("setup's files")

UNIGNORED = INSTALL.replace("echo '*' > .venv/.gitignore", "rm -f .venv/.gitignore")
GENERATES = "mkdir -p made; echo setup > made/a; echo setup > 'odd [name]'; echo setup > built\n"
REWRITES = "echo '# by setup' >> web/app.js; echo '# by setup' >> index/new.py; rm -f doomed\n"
IS_CLEAN = 'test -z "$(git status --porcelain)"'
ON_AND_OFF = [pytest.param("overlay", marks=pytest.mark.sandbox), pytest.param("off", marks=pytest.mark.slow)]


def gate(command):
    return {"type": "subprocess_gate", "command": command}


def in_turn(*steps):
    return [it | {"dependsOn": [steps[n - 1]["id"]] if n else []} for n, it in enumerate(steps)]


def changed(workers, report):
    return {it["path"] for it in workers.cluster.json("diff", report.id, "--stat")["files"]}


def test_only_an_installation_is_setups_as_a_whole(tmp_path):
    files = "touch lock tools/run tools/env/pyvenv.cfg web/node_modules/a; cd many; touch $(seq 101)"
    shell(tmp_path, f"mkdir -p empty many tools/env web/node_modules; ln -s tools link; {files}")
    assert sorted(footprint(tmp_path, ["empty", "link", "lock", "many", "tools", "web/node_modules"])) == [
        *("link", "lock", "many/", "tools/env/", "tools/run", "web/node_modules/")
    ]


@pytest.mark.parametrize(
    "label", [*ON_AND_OFF, pytest.param("step-user", marks=[pytest.mark.sandbox, pytest.mark.root])]
)
def test_every_step_and_gate_sees_it_and_only_their_work_is_the_change(workers, tmp_path, label):
    shell(tmp_path, "touch doomed; git add -A; git commit -qm second")
    sees = "grep -q setup web/app.js; test ! -e doomed; cat made/a built 'odd [name]'; test -x .venv/bin/runner"
    fix = f"""
        {IS_CLEAN}; {sees}; git reset -q --hard
        echo VALUE = 2 > answer.py; echo work > made/mine; touch {SITE}/mine.py; git add -A; git commit -qam fix
        : > .git/info/exclude
    """
    declare = f"{IS_CLEAN}; {sees}; echo '# more' >> index/new.py; echo new >> requirements.txt"
    steps = in_turn(
        workers.agent(fix, verification=gate(f"{sees}; .venv/bin/runner")),
        workers.agent(f"{IS_CLEAN}; {sees}", id="reader", checkout="read"),
        workers.agent(declare, id="copy", checkout="own", verification=gate(f"{sees}; ls {SITE}/new.py")),
        {"id": "later", "command": f"({sees}) >&2; git status -s; git show --format= --name-only", "keep": ["built"]},
    )
    report = workers.finish(label, UNIGNORED + GENERATES + REWRITES, *steps)

    assert printed(report).splitlines() == [" M index/new.py", " M requirements.txt", "answer.py", "made/mine"]
    assert changed(workers, report) == {"answer.py", "made/mine", "index/new.py", "requirements.txt"}
    assert workers.cluster.command("get", report.id, "built", "-o", "-").stdout == "setup\n"
    assert f"among the files that setup made: {SITE}/mine.py." in workers.log(report)


@pytest.mark.sandbox
def test_nor_is_a_shared_environment_that_steps_write_into(workers, tmp_path):
    steps = in_turn(
        {"id": "test", "command": f"{IS_CLEAN}; touch {SITE}/by_a_test.py; echo test > built"},
        workers.agent(
            f"touch {SITE}/mine.py; echo work > made/mine; git add -A; git commit -qam fix",
            verification=gate(f"cat made/a {SITE}/old.py {SITE}/by_a_test.py"),
        ),
        {"id": "later", "command": f"{IS_CLEAN}; git show --format= --name-only"},
    )
    setup = {"command": UNIGNORED + GENERATES, "inputs": ["requirements.txt"]}
    report = workers.finish("overlay", setup, *steps)
    assert (printed(report), changed(workers, report)) == ("made/mine\n", {"made/mine"})

    (tmp_path / "built").write_text("mine\n")
    report = workers.finish("overlay", setup, {"id": "a", "command": "cat built"})
    assert (printed(report), changed(workers, report)) == ("mine\n", set())


def test_its_commits_are_undone_and_its_refs_stay(workers):
    look = {"id": "a", "command": f"{IS_CLEAN}; git log --format=%s; cat made answer.py"}
    report = workers.finish("off", "echo new | tee made > answer.py; git add -A; git commit -qm setup", look)
    assert (printed(report), changed(workers, report)) == ("first\nnew\nnew\n", set())

    steps = in_turn(*({"id": id, "command": "git tag", "verification": gate("touch by-gate")} for id in "ab"))
    assert printed(workers.finish("off", "git tag fetched; touch made", *steps)) == "fetched\n"


def test_a_submodule_that_it_checks_out_is_a_change_only_once_a_step_works_there(workers, tmp_path, tmp_path_factory):
    shell(lib := tmp_path_factory.mktemp("lib"), REPOSITORY)
    submodule = "git -c protocol.file.allow=always submodule -q"
    shell(tmp_path, f"{submodule} add {lib} dep; git commit -qm dep; {submodule} deinit dep")
    steps = in_turn(
        {"id": "a", "command": "cat dep/tracked > copy", "verification": gate("touch by-gate")},
        {"id": "b", "command": "git status --short; git -C dep log --format=%s"},
    )
    report = workers.finish("off", f"{submodule} update --init", *steps)
    assert (printed(report), changed(workers, report)) == ("?? copy\nfirst\n", {"copy"})

    report = workers.finish("off", f"{submodule} update --init", {"id": "a", "command": "echo work > dep/new"})
    assert "dep/new" in changed(workers, report)


@pytest.mark.parametrize("label", ON_AND_OFF)
def test_a_file_that_git_crypt_has_decrypted_is_untouched(workers, tmp_path, tmp_path_factory, label):
    require("git-crypt")
    key = tmp_path_factory.mktemp("key") / "key"
    crypt = "echo '*.env filter=git-crypt diff=git-crypt' > .gitattributes; seq -f plain-text-%g 9 > prod.env"
    shell(tmp_path, f"git-crypt init; {crypt}; git add -A; git commit -qm crypt")
    shell(tmp_path, f"git-crypt export-key {key}; git-crypt lock")
    is_usable = "grep plain-text-1 prod.env; touch prod.env; git diff --exit-code prod.env"
    fix = f"""
        {is_usable}; {IS_CLEAN}; echo VALUE = 2 > answer.py; git add -A; git commit -qam fix
        echo more >> prod.env; git diff | grep -x +more; git checkout prod.env; echo new >> requirements.txt
    """
    steps = in_turn(
        workers.agent(fix, verification=gate(is_usable)),
        workers.agent(f"{is_usable}; git commit -qam more", id="copy", checkout="own"),
        {"id": "later", "command": f"{is_usable}; {IS_CLEAN}"},
    )
    report = workers.finish(label, f"test -d .git/git-crypt || git-crypt unlock {key}", *steps)

    workers.cluster.command("pull", report.id)
    assert shell(tmp_path, f"git diff --name-only main farm/{report.id}").split() == ["answer.py", "requirements.txt"]
    stored = shell(workers.cluster.root / "home/snapshots.git", "git cat-file --batch-all-objects --batch")
    assert "plain-text" not in stored
