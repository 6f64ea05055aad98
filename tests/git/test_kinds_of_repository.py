"""Each kind of repository by each way in and out, on a real Gitea that takes only signed commits.

In each, the branch must hold what a person's own `git add -A` makes of the same edit.
"""

import itertools
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from farm.client.local.servers import Redis
from farm.git.config_text import as_text
from tests.support.checkouts import files_in, shell
from tests.support.cluster import Cluster
from tests.support.gitea import USER, gitea
from tests.support.projects import Project
from tests.support.signing import EMAIL, new_key
from tests.support.tools import require

pytestmark = [pytest.mark.gitea, pytest.mark.tools, pytest.mark.xdist_group("gitea-kinds")]

HISTORY = """
git init -q -b main; mkdir app docs; echo one > app/code; echo words > docs/page; git add -A; git commit -qm one
git tag -am 'The first' v1; echo two >> app/code; git commit -qam two
"""
EDIT = "echo committed >> app/code; git add -A; git commit -qm 'Mend the code'; echo left > app/new; rm docs/page"
DESCRIBED = "git describe | grep -q '^v1-[12]-g'; git log -p | grep -q '^+one'"


@dataclass(frozen=True)
class Kind:
    making: str = "true"  # after HISTORY, and then committed
    cloning: str = "git clone -q $URL ."
    seen: str = DESCRIBED  # what must hold in the run's checkout, besides a clean status
    edit: str = "true"  # before EDIT
    setup: str | None = None  # also makes a clone fit to work in
    is_added_by_path: bool = False  # for the ways with no pull request, since Gitea's own is never of this kind


KINDS = {
    "tags": Kind(
        making="for n in $(seq 30); do git tag -am old old/$n v1^{}; done; git tag light",
        seen="git describe --match 'v*'; test $(git tag | wc -l) = 32",
    ),
    "line-endings": Kind(
        making=r"""printf '*.bat eol=crlf\n*.id ident\n*.txt text\n' > .gitattributes
        echo '*.rc working-tree-encoding=UTF-16LE' >> .gitattributes
        printf 'a\r\n' | tee a.bat > b.bat; echo '$Id$' > a.id; printf 'a\0' > a.rc""",
        seen=r"""test "$(cat a.bat)" = "$(printf 'a\r')"; grep -q 'Id: ' a.id; test $(wc -c < a.rc) = 2""",
        edit=r"printf 'b\r\n' | tee -a a.bat > a.txt; printf 'b\0' >> a.rc; echo more >> a.id",
    ),
    "shallow": Kind(
        cloning="git clone -q --depth 1 $URL .", seen="git log -p > /dev/null; git fsck", is_added_by_path=True
    ),
    "partial": Kind(cloning="git clone -q --filter=blob:none $URL .", is_added_by_path=True),
    "sparse": Kind(
        cloning="git clone -q --filter=tree:0 --sparse $URL .; git sparse-checkout set --sparse-index app",
        seen=f"{DESCRIBED}; grep -q words docs/page",
    ),
    "lfs": Kind(
        making="git lfs track '*.bin'; seq 1000 > same.bin; seq 2000 > changed.bin; seq 3000 > moved.bin",
        seen="seq 1000 | cmp - same.bin",
        edit="seq 9 >> changed.bin; git commit -qam Half; seq 5 >> changed.bin; mv moved.bin app; : > empty.bin",
    ),
    "git-crypt": Kind(
        making="""git-crypt init; git-crypt export-key $KEY
        echo 'secret filter=git-crypt' > .gitattributes; echo plain > secret""",
        seen="grep -qx plain secret",
        setup="git-crypt unlock $KEY",
    ),
    "submodules": Kind(
        making="git submodule -q add ../$LIBRARY lib; git submodule -q update --init --recursive",
        cloning="git clone -q --recurse-submodules $URL .",
        seen="seq 500 | cmp - lib/data.bin; grep -q words lib/inner/docs/page; git submodule update --init --recursive",
    ),
}
WAYS = ("tree to pull", "tree to pull request", "repo to pull", "repo to pull request", "ticket")

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def team(new_database, server_programs, tmp_path_factory):
    """A farm whose coordinator signs. People have the token in git's configuration, and farm has it in the URL."""
    require("git-lfs", "git-crypt")
    root, server = tmp_path_factory.mktemp("kinds"), gitea()
    (redis_server := Redis(server_programs, root / "redis")).start()
    with new_key() as key, pytest.MonkeyPatch.context() as patch:
        server.register(key)
        server.admit(patch)
        lfs = {"filter.lfs.process": "git-lfs filter-process", "filter.lfs.clean": "git-lfs clean -- %f"}
        (plain := root / "gitconfig").write_text(as_text(lfs.items()))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        patch.setenv("GIT_CONFIG_GLOBAL", str(key.config_file()))
        with Cluster(root, new_database(migrated=True), redis_server, lease_seconds=30, forking=True) as cluster:
            cluster.start_coordinator()
            patch.setenv("GIT_CONFIG_GLOBAL", str(plain))
            cluster.start_workers("only")
            login = f"!f() {{ echo username={USER}; echo password={server.token}; }}; f"
            for number, (name, value) in enumerate((lfs | {f"credential.{server.url}.helper": login}).items()):
                patch.setenv(f"GIT_CONFIG_KEY_{number}", name)
                patch.setenv(f"GIT_CONFIG_VALUE_{number}", value)
                patch.setenv("GIT_CONFIG_COUNT", str(number + 1))
            yield cluster
    redis_server.stop()


def hosted(team, script):
    project = gitea().new_repository()
    folder = team.root / project.name
    shell(
        folder, f"{HISTORY}git remote add origin {project.url}\n{script}\ngit add -A; git commit -qm last --allow-empty"
    )
    shell(folder, "git lfs push --all origin; git push -q --tags origin main")
    return project


@pytest.fixture(scope="module", params=KINDS)
def repository(request, team):
    kind, library = KINDS[request.param], ""
    if request.param == "submodules":
        inner = hosted(team, "true").name
        making = f"git lfs track '*.bin'; seq 500 > data.bin; git submodule -q add ../{inner}.git inner"
        library = f"{hosted(team, making).name}.git"
    key = team.root / f"{request.param}.key"
    project = hosted(team, f"KEY={key} LIBRARY={library}\n{kind.making}")
    project.require_signatures()

    def clone(cloning="git clone -q --recurse-submodules $URL ."):
        script = f"URL={project.url} KEY={key}\n{cloning}\n{kind.setup or ''}"
        return Project(team, script, f"clone-{next(_numbers)}")

    by_hand = clone()
    tree = by_hand.shell(f"{{ {kind.edit}; {EDIT}; git add -A; }} >&2; git write-tree")
    by_hand.shell("git ls-files -z | xargs -0 rm -f 2> /dev/null || :; git checkout-index -af")
    with_login = project.url.replace("://", f"://{USER}:{gitea().token}@")
    team.command("repo", "add", project.name, with_login, "--set", "forge=gitea", "--set", "pollIntervalSeconds=0.2")
    setup = kind.setup and kind.setup.replace("$KEY", str(key))
    return SimpleNamespace(
        kind=kind, project=project, clone=clone, setup=setup, tree=tree, files=files_in(by_hand.directory)
    )


@pytest.mark.parametrize("way", WAYS)
def test_the_branch_holds_what_a_person_would_have_committed(team, repository, way):
    kind, name = repository.kind, repository.project.name
    mine = repository.clone(kind.cloning)
    if is_local := kind.is_added_by_path and way in ("repo to pull", "ticket"):
        name = f"{name}-{next(_numbers)}"
        team.command("repo", "add", name, mine.directory, "--set", "pollIntervalSeconds=0.2")
    script = f'{kind.seen}\ntest -z "$(git status --porcelain)"\n{kind.edit}\n{EDIT}'
    steps = [{"id": "work", "command": script}]
    # A working tree that is unlocked is sent so.
    setup = {"setup": repository.setup} if repository.setup and way != "tree to pull" else {}

    if way == "ticket":
        branch = walk_a_ticket(team, name, steps, setup)
    else:
        ship = [{"id": "ship", "dependsOn": ["work"], "pullRequest": {"title": "Mend it"}}]
        flow = {"steps": steps + ship * way.endswith("request"), **setup}
        run = mine.finish(flow, *(("--repo", name) if way.startswith("repo") else ()))
        assert run.status == "succeeded", [(it.error, it.excerpt) for it in run.steps]
        branch = f"farm/{run.id}"

    if way.endswith("pull"):
        mine.command("pull", run.id)
    if way.endswith("pull") or is_local:
        result = mine
        result.shell(f"git sparse-checkout disable; git switch -q {branch}; git fsck --no-dangling")
    else:
        result = repository.clone(f"git clone -q --recurse-submodules -b {branch} $URL .")
        assert set(result.shell("git log --format=%ce origin/main..").split()) == {EMAIL}
        result.shell("git lfs fetch --all")  # each commit's objects are on the host
    assert result.shell("git rev-parse HEAD^{tree}") == repository.tree
    assert files_in(result.directory) == repository.files
    assert "Mend the code" in result.shell("git log --format=%s")


def walk_a_ticket(team, name, steps, setup):
    team.write({"steps": steps}, f"{name}-work.yaml")
    work = {
        "flow": f"{name}-work.yaml",
        "onSuccess": [{"target": "end"}],
        "onFailure": [{"target": "work", "limit": 1}],
    }
    nodes = {"start": {"onSuccess": [{"target": "work"}]}, "work": work, "end": {}}
    team.command("workflow", "add", team.write({"name": name, "repos": [name], "nodes": nodes, **setup}))
    key = team.command("ticket", "new", "Mend it", "--repo", name).stdout.split()[0]
    team.command("ticket", "wait", key, "--timeout", "120")
    return f"farm/{key}"
