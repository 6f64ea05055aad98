"""A secret that a step writes is in no snapshot, and the rest of its work is."""

import base64
import tempfile

import pytest

from farm.git import lfs, snapshot
from farm.git.command import Git, make_bare
from farm.git.restore import restore
from farm.git.store import unpack
from farm.git.take_snapshot import take
from farm.worker.checkouts.written_secrets import WrittenSecrets
from farm.worker.secret_search import Secret, found_in
from tests.support.checkouts import REPOSITORY, shell
from tests.support.environments import SECRET, _layering_farm, printed, workers  # noqa: F401
from tests.support.tools import require
from tests.support.waiting import wait_for

TOKEN = Secret(SECRET, "TOKEN")
PEM = "-----BEGIN MADE UP KEY-----\nbm90IGEga2V5IGF0IGFsbA\n-----END MADE UP KEY-----"
LONG = "made-up-" + 12 * "0a1b2c3d"


def objects_in(git_dir):
    return Git(git_dir).run("cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize(
    ("value", "text", "line"),
    [
        (SECRET, f"a\nb={SECRET}\n", 2),
        (SECRET, base64.b64encode(f"user:{SECRET}".encode()).decode(), 1),
        (LONG, "\n\n" + base64.encodebytes(LONG.encode()).decode(), 3),
        (PEM, "key: |\r\n    " + PEM.replace("\n", "\r\n    "), 2),
        (PEM, PEM.splitlines()[0], None),
        ("changeme", "change me", None),
    ],
)
def test_it_is_found_wherever_the_pieces_end(value, text, line):
    data, secret = 999 * b"\n" + text.encode(), Secret(value)
    for size in (7, 1003, len(data)):
        pieces = (data[start : start + size] for start in range(0, len(data), size))
        assert found_in(pieces, [secret]) == ({secret: 999 + line} if line else {})


def saved(tmp_path, before, step):
    """The git, the snapshot to store and the failure."""
    make_bare(tmp_path / "git")
    private, ids = Git(tmp_path / "git", tmp_path / "files"), []
    for script in (f"{REPOSITORY}; {before}", step):
        shell(tmp_path / "files", f"T={SECRET}; {script}")
        ids.append((taken := take(private, ["*.log"])).id)
    secrets = WrittenSecrets([TOKEN])
    return taken.git, secrets.taken_out(taken.git, *ids), secrets.failure()


def test_every_place_is_named_and_masked_and_the_work_stays(tmp_path):
    step = """
        echo $T > gone; echo work > work; git add -A; git commit -qm one; git rm -q gone
        git commit -qm "two $T"; git tag -am "$T" v1; git branch "b-$T"
        echo $T > stashed; git stash -qu; echo $T > index; git add index; echo clean > index
        printf 'a\\nb=%s\\n' $T > .npmrc; echo $T > kept.log; : > "named-$T"; ln -s $T link
    """
    git, id, failure = saved(tmp_path, "true", step)

    places = [
        *("line 2 of .npmrc", "the target of link", "the name of named-***", "line 1 of kept.log"),
        *("line 1 of the staged index", "line 1 of gone in a commit", "line 1 of stashed in a commit"),
        *("the message or the author of a commit", "the name of refs/heads/b-***", "the annotation of refs/tags/v1"),
    ]
    assert [it for it in places if f"the secret TOKEN in {it}" not in failure.excerpt] == []
    reached = git.run("rev-list", "--objects", "--no-object-names", id)
    assert SECRET.encode() not in git.run("cat-file", "--batch", input=reached) + f"{failure}{failure.excerpt}".encode()
    state = snapshot.read(git, id)
    assert git.text("log", "--format=%s", state.head).splitlines() == ["two ***", "one", "first"]
    assert git.text("show", f"{id}:.npmrc", f"{id}:work", f"{id}:named-MASKED") == "a\nb=***\nwork"
    assert state.refs["refs/heads/b-MASKED"] == state.head == state.annotations["refs/tags/v1"].split()[1]
    assert "refs/stash" in state.refs


def test_so_it_is_in_git_lfs_and_in_a_submodule(tmp_path):
    require("git-lfs")
    shell(tmp_path / "lib", REPOSITORY)
    before = "git lfs install --local; git lfs track '*.bin'; git -c protocol.file.allow=always submodule add -q ../lib"
    step = "echo $T | tee a.bin > lib/a; git -C lib add a; git -C lib commit -qm a; git add -A; git commit -qm work"
    git, id, failure = saved(tmp_path, f"{before}; git add -A; git commit -qm second", f"{step}; rm a.bin")

    assert "line 1 of lib/a" in str(failure)
    assert "line 1 of a.bin in a commit" in str(failure)
    reached = git.run("rev-list", "--objects", "--no-object-names", id)
    assert SECRET.encode() not in git.run("cat-file", "--batch", input=reached)
    state = snapshot.read(git, id)
    ((oid, blob),) = lfs.objects_in(git, state.lfs).items()
    assert (oid in git.text("show", f"{state.head}:a.bin"), git.text("show", blob)) == (True, "***")
    assert git.id_of(f"{state.head}:lib") == state.submodules["lib"].head


@pytest.mark.parametrize("command", ["merge side", "rebase side"])
def test_an_unfinished_command_names_the_masked_commits(tmp_path, command):
    leaking = "echo $T > leak; echo $n > tracked; git add -A; git commit -qm $n"
    step = f"git branch side; for n in side main; do git switch -q $n; {leaking}; done; git {command} || :"
    git, id, _ = saved(tmp_path, "true", step)

    make_bare((cache := Git(tmp_path / "cache")).git_dir)
    with tempfile.TemporaryFile() as pack:
        git.pack([id], (), pack)
        unpack(cache, pack)
    make_bare(tmp_path / "private")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    private = Git(tmp_path / "private", elsewhere, (cache.git_dir / "objects",))
    restore(private, cache, snapshot.read(cache, id), (), private.environment())

    finishing = f"echo 3 > tracked; git add -A; GIT_EDITOR=true git {command.split()[0]} --continue"
    assert SECRET not in shell(elsewhere, f"{finishing}; git log -p --all; git merge-base --is-ancestor side main")


def test_what_the_files_had_before_does_not_count(tmp_path):
    before = "mkdir $T; echo $T | tee edited moved > kept.log; touch $T/a; git tag -am $T v1"
    step = "echo more | tee -a edited kept.log > $T/b; mv moved away; git add -A; git commit -qm work"
    assert saved(tmp_path, before, step)[2] is None


@pytest.mark.parametrize(
    ("label", "checkout"), [pytest.param("overlay", "own", marks=pytest.mark.sandbox), ("off", "shared")]
)
def test_the_agent_is_told_where_and_mends_it_with_its_other_work_in_place(workers, label, checkout):  # noqa: F811
    work = """
        if [ "$FARM_ATTEMPT" = 2 ]; then cat .npmrc; echo '${TOKEN}' > .npmrc; git commit -qam mended; exit; fi
        echo work > work; printf 'a\\nb=%s\\n' "$TOKEN" > .npmrc; git add -A; git commit -qm work
    """
    agent = workers.agent(work, secrets=["TOKEN"], maxIterations=2, checkout=checkout)
    later = {"id": "later", "dependsOn": ["agent"], "command": "cat work .npmrc; git log --format=%s"}
    report = workers.finish(label, None, agent, later)

    told = "the step wrote the secret TOKEN in line 2 of .npmrc"
    assert report.steps[0].attempts[0].error == told
    assert f"went wrong:\\n{told}" in workers.log(report)
    assert printed(report).split() == ["work", "${TOKEN}", "mended", "work", "first"]
    (cache,) = workers.directory(label).glob("cache/*/git")
    for git_dir in (workers.cluster.root / "home/snapshots.git", cache):
        assert SECRET.encode() not in objects_in(git_dir)


def test_a_failed_or_canceled_step_stores_none_either(workers, tmp_path):  # noqa: F811
    def step(then):
        command = f'echo "work $TOKEN" > leak; echo "$OPENAI_API_KEY" > key; {then}'
        return {"id": "a", "command": command, "secrets": ["TOKEN"], "env": {"OPENAI_API_KEY": "dummy-model-key"}}

    canceled = workers.submit("off", None, step(f"touch {tmp_path}/flow-begun; sleep 600"))
    failed = workers.finish("off", None, step("exit 3"), status="failed")
    assert "a model's key in line 1 of key, the secret TOKEN in line 1 of leak; also: " in failed.steps[0].error
    wait_for((tmp_path / "flow-begun").exists, "the step to begin")
    workers.cluster.command("cancel", canceled)
    for run in (failed.id, canceled):
        wait_for(lambda run=run: "+work ***" in workers.cluster.command("diff", run).stdout, "its files")
    assert SECRET.encode() not in objects_in(workers.cluster.root / "home/snapshots.git")
