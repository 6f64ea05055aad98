"""What a ticket's branch points at or hides: submodules, Git LFS's objects, filtered files and cut history."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from fastapi import HTTPException

from farm.git import addresses, lfs, shallow, snapshot
from farm.git.command import CannotDeliver, GitError
from farm.git.conflict_markers import left_by_git
from farm.git.host import Host
from farm.git.repository import Repository
from farm.git.source import Source
from farm.server.access import Caller
from farm.server.routes.changes import Changes
from farm.tickets.rules.events import Failed
from tests.support.branches import BRANCH, Parties, commit, publish
from tests.support.checkouts import REPOSITORY, shell
from tests.support.tools import require

PUSH = "git add -A; git commit -qm more; git push -q origin main"


@pytest.fixture
def configure(tmp_path, git_config):
    """The coordinator's git. No other has these settings, nor Git LFS."""
    return lambda key, value: shell(tmp_path, f"git config -f {git_config} {key} '{value}'")


@pytest.fixture
def parties(tmp_path, configure):
    return Parties(tmp_path)


@pytest.fixture
def library(parties, configure):
    configure("protocol.file.allow", "always")
    shell(folder := parties.root / "lib", REPOSITORY)
    shell(parties.clone, f"git -c protocol.file.allow=always submodule -q add {folder}; {PUSH}")
    return folder


@pytest.fixture
def listener():
    """A server that asks for a login and has nothing. It notes each request's path and login."""
    heard = []

    class Asking(BaseHTTPRequestHandler):
        def do_GET(self):
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            heard.append((self.server.server_port, login))
            self.send_response(404 if login else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_POST = do_GET

    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Asking) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield heard, *(server.server_port for server in servers)
    for server in servers:
        server.shutdown()
        server.server_close()


def refusal(parties, script):
    parties.works(script)
    result = parties.sync()
    assert isinstance(result, Failed)
    assert result.refused
    assert BRANCH not in parties.refs
    return result.error


def test_a_conflicted_merge_is_neither_pushed_nor_lost(parties):
    parties.synced()
    diverging = "git branch side; echo 1 > tracked; git commit -qam 1; git switch -q side; echo 2 > tracked"

    error = refusal(parties, f"{diverging}; git commit -qam 2; git switch -q -; git merge side || :")

    assert "middle of `git merge`, with a conflict in tracked" in error
    parties.visit("grep -q '<<<<' tracked; echo 3 > tracked; git commit -qa --no-edit")
    assert (parties.files, len(parties.commits)) == ({"tracked": "3"}, 3)


def test_a_change_inside_a_submodule_is_an_error_until_it_is_undone_or_its_host_has_it(parties, library):
    parties.synced()

    assert "changed inside the submodule lib" in refusal(parties, "echo work > a; echo 1 >> lib/tracked")
    assert "has no commit" in refusal(parties, "git -C lib commit -qam Mine")
    parties.works(f"git -C lib push -q {library} HEAD:refs/heads/mine")
    parties.synced()

    assert parties.git(f"rev-parse {BRANCH}:lib") == shell(library, "git rev-parse mine").strip()
    assert parties.works("git status --short; tail -n1 lib/tracked; cat a") == "1\nwork\n"


def test_a_new_file_is_a_change_even_in_a_submodule_that_git_is_told_to_ignore(parties, library):
    shell(parties.clone, f"git config -f .gitmodules submodule.lib.ignore dirty; {PUSH}")
    parties.synced()

    assert "changed inside the submodule lib" in refusal(parties, "echo work > a; touch lib/new")


def test_no_address_that_an_agent_wrote_is_followed(parties, library, listener):
    require("git-lfs")
    heard, port, _ = listener
    parties.synced()
    url = f"http://127.0.0.1:{port}/x"
    planting = f"git config -f .gitmodules submodule.lib.url {url}; git config -f .lfsconfig lfs.url {url}"
    parties.visit(f"{planting}; echo '*.bin filter=lfs' > .gitattributes; seq 99 > a.bin")
    shell(library, "echo new > tracked; git commit -qam new")
    moving = f"git update-index --cacheinfo 160000,$(git -C {library} rev-parse HEAD),lib"
    adding = f"git config -f .gitmodules submodule.b.path b; git config -f .gitmodules submodule.b.url {url}"
    adding += f"; git update-index --add --cacheinfo 160000,{'1' * 40},b"
    parties.person(f"{moving}; {adding}; git add .gitmodules; git commit -qm moved")

    parties.synced()
    assert parties.works("cat lib/tracked; ls b; wc -l < a.bin") == "new\n99\n"
    repository = Repository(parties.store, "other", parties.repository.source, None)
    files = repository.start("run", BRANCH, is_farms=lambda *_: True)

    assert (list(files.submodules), len(lfs.objects_in(parties.store.git, files.lfs)), heard) == (["lib"], 1, [])


def test_a_token_goes_only_to_its_own_host(parties, listener):
    require("git-lfs")
    heard, own, other = listener
    naming = "".join(
        f'[submodule "{it}"]\npath = {it}\nurl = {url}\n'
        for it, url in (("a", "../a.git"), ("b", f"http://127.0.0.1:{other}/b.git"))
    )
    shell(
        parties.clone,
        f"echo '{naming}' > .gitmodules; git config -f .lfsconfig lfs.url http://127.0.0.1:{other}; {PUSH}",
    )
    parties.synced()
    host = Host(parties.store, Source.of(f"http://me:token@127.0.0.1:{own}/team/shop.git"), lambda: parties.state.head)
    (pointer,) = parties.store.git.write_objects("blob", [lfs.pointer("0" * 64, 1)])

    for fetching in (
        lambda: host.submodule(b"a").fetch_pinned("1" * 40),
        lambda: host.submodule(b"b").fetch_pinned("1" * 40),
        lambda: host.download({b"a.bin": pointer}),
    ):
        with pytest.raises(GitError):
            fetching()

    assert set(heard) == {(own, ""), (own, "me:token"), (other, "")}


@pytest.mark.parametrize(
    ("address", "parent", "resolved"),
    [
        ("../lib.git", "https://host/team/shop.git", "https://host/team/lib.git"),
        ("../../other/lib", "git@host:team/shop.git/", "git@host:other/lib"),
        ("./lib", "ssh://git@host:22/shop", "ssh://git@host:22/shop/lib"),
        ("../lib", "/srv/shop", "/srv/lib"),
        ("git@host:lib", "/srv/shop", "git@host:lib"),
    ],
)
def test_a_relative_address_goes_from_its_parents(address, parent, resolved):
    assert addresses.resolved(address, parent) == resolved


@pytest.mark.parametrize("address", ["/srv/secrets", "file:///srv/secrets", "ext::sh -c id", "ftp://host/a"])
def test_only_the_protocols_that_git_allows_are_followed(address):
    with pytest.raises(GitError, match="protocol"):
        addresses.require_allowed(address, {})
    addresses.require_allowed(address, {"protocol.allow": "always"})


def test_large_files_become_pointers_in_every_commit_though_the_worker_has_no_git_lfs(parties):
    require("git-lfs")
    parties.synced()
    committing = "git add -A; git commit -qm"

    parties.visit(
        f"echo '*.bin filter=lfs' > .gitattributes; seq 9 > a.bin; {committing} 1; seq 8 > a.bin; {committing} 2"
    )

    texts = [parties.git(f"show {commit}:a.bin") for commit in parties.commits]
    assert [parties.host.joinpath("lfs/objects", lfs.name_of(it.split()[3][7:])).read_text()[-2] for it in texts] == [
        *"89"
    ]
    parties.works(f"printf '{lfs.pointer('0' * 64, 1).decode()}' > by-hand.bin")
    assert "missing object" in parties.sync().error


def test_a_filtered_file_goes_through_the_coordinators_filter_or_is_an_error_and_no_commit_has_it_plain(
    parties, configure
):
    shell(parties.clone, f"echo 's* filter=rev' > .gitattributes; echo dlo > secret; echo tpek > still; {PUSH}")
    parties.synced()

    error = refusal(parties, "echo plain > secret; echo work > a; git add -A; git commit -qm Both; mv still s2")
    assert "secret has changed, and the coordinator's git lacks its filter rev" in error
    configure("filter.rev.clean", "rev")
    parties.hook("exit 1")
    parties.sync()
    parties.hook("exit 0")
    parties.visit("echo more >> a")

    assert [parties.git(f"show {BRANCH}:{name}") for name in ("secret", "s2", "a")] == ["nialp", "tpek", "work\nmore"]
    assert "plain" not in parties.git(f"log -p {BRANCH}")
    assert "Both" in parties.git(f"log {BRANCH}")


@pytest.mark.parametrize(
    "freeing",
    [
        "git mv secret config",
        "git rm -q .gitattributes",
        "rm .gitattributes; git add -A",
        "git commit -qam Plain; git rm -q .gitattributes",
    ],
)
def test_a_file_that_has_lost_its_filter_is_not_pushed_decrypted(parties, freeing):
    shell(parties.clone, f"echo 's* filter=rev' > .gitattributes; echo nialp > secret; {PUSH}")
    parties.synced()

    error = refusal(parties, f"echo plain > secret; {freeing}; git commit -qm Free")

    assert "has lost its filter rev" in error


def test_a_merge_that_was_committed_with_its_markers_is_not_pushed_but_a_file_about_markers_is(parties):
    parties.synced()
    diverging = "git branch side; echo 1 > tracked; git commit -qam 1; git switch -q side; echo 2 > tracked"
    merging = "git commit -qam 2; git switch -q -; git merge side || cp tracked example; git commit -qam merged"

    assert "tracked still has the markers" in refusal(parties, f"{diverging}; {merging}")

    parties.visit("echo 3 > tracked")
    assert parties.files["example"].startswith("<<<<<<<")


@pytest.mark.parametrize(
    "conflicting",
    [
        "git rebase side || { git add -A; GIT_EDITOR=: git rebase --continue; }",
        "git mv tracked moved; git commit -qm moved; git cherry-pick side || git commit -qam picked",
        "git merge --squash side || git add -A",
    ],
)
def test_nor_are_the_markers_of_a_command_that_leaves_no_merge(parties, conflicting):
    parties.synced()
    editing = "sed -i 1s/1/{0}/ tracked; git commit -qam {0}".format
    diverging = f"git switch -qc side; {editing('theirs')}; git switch -q -; {editing('ours')}"

    assert "still has the markers of a conflict" in refusal(parties, f"{diverging}; {conflicting}")

    parties.visit(
        "sed -i '/^[<=>]/d' *; printf '<<<<<<< HEAD\\nan\\n=======\\nexample\\n>>>>>>> side\\n' >> .gitignore"
    )


@pytest.mark.parametrize(
    ("after", "is_left"),
    [
        ("<<<<<<< HEAD\nold\n=======\nnew\n>>>>>>> A patch\n", True),
        ("<<<<<<< ours\r\nold\r\n||||||| base\r\nolder\r\n=======\r\nnew\r\n>>>>>>> theirs\r\n", True),
        ("old\n<<<<<<<<<< Updated upstream\n==========\nnew\n>>>>>>>>>> Stashed changes\n", True),
        ("new\n>>>>>>> parent of 1234abc (Mend it)\n", True),
        ("old\n<<<<<<< HEAD\nmine\n=======\nyours\n>>>>>>> topic\n", False),
        ("old\n=======\n>>>>>>> quoted\n", False),
    ],
)
def test_a_conflict_is_told_from_an_example_of_one(after, is_left):
    assert bool(left_by_git(b"old\n", after.encode())) == is_left
    assert not left_by_git(after.encode(), f"{after}more\n".encode())


def test_a_submodule_can_be_moved_and_named_in_a_file_with_a_byte_order_mark(parties, library):
    shell(parties.clone, f"(printf '\\357\\273\\277'; sed 's/$/\\r/' .gitmodules) > x; mv x .gitmodules; {PUSH}")
    parties.synced()

    parties.visit("git mv lib vendor")

    assert parties.git(f"rev-parse {BRANCH}:vendor") == parties.git("rev-parse main:lib")
    assert parties.works("git status --short; head -1 vendor/tracked") == "1\n"


def test_a_commit_is_judged_by_its_own_attributes_too(parties):
    shell(parties.clone, f"mkdir keys; echo 's* filter=rev' > keys/.gitattributes; {PUSH}")
    parties.synced()

    parties.visit(f"{commit('keys/secret', 'plain')}; rm -r keys; {commit('a', 'work')}")

    assert "plain" not in parties.git(f"log -p --format= {BRANCH}")


def test_peoples_commits_that_a_step_has_fetched_keep_their_filtered_files(parties):
    shell(parties.clone, f"echo 's* filter=rev' > .gitattributes; {PUSH}")
    start = parties.synced().snapshot
    theirs = shell(parties.clone, f"echo wen > secret; {PUSH}; git rev-parse HEAD").strip()
    merging = f"git fetch -q {parties.host} main:refs/remotes/origin/main; git merge -q origin/main"

    publish(parties, f"{merging}; {commit('a', 'work')}", start)

    assert parties.git(f"rev-parse {BRANCH}~") == theirs


def test_no_ref_of_a_steps_gets_a_commit_past_the_filters(parties):
    shell(parties.clone, f"echo 's* filter=rev' > .gitattributes; echo nialp > secret; {PUSH}")
    start = parties.synced().snapshot
    pointing = "git update-ref refs/remotes/{} HEAD".format

    for name in ("upstream/main", "origin/HEAD", f"origin/{BRANCH}"):
        parties.snapshot = start
        assert "may not have been through its filter" in refusal(parties, f"{commit('secret', 1)}; {pointing(name)}")
    covering = "git rm -q secret .gitattributes; git commit -qm gone"
    with pytest.raises(CannotDeliver, match="the git host lacks it"):
        publish(parties, f"{commit('secret', 'plain')}; {covering}; {pointing('origin/main')}", start)
    parties.snapshot = start
    earlier = "for it in HEAD main; do git update-ref refs/remotes/origin/$it HEAD~; done"
    assert "has lost its filter" in refusal(parties, f"{earlier}; echo plain > secret; git rm -q .gitattributes")

    # A branch that is not on the host comes back with what it had, which is not what the step says.
    parties.snapshot = start
    parties.visit(f"{commit('secret', 'plain')}; {pointing(f'origin/{BRANCH}')}; git reset -q --hard HEAD~; touch a")
    assert (parties.files, len(parties.commits)) == ({"a": ""}, 1)


def test_a_visits_pull_and_page_give_away_nothing_that_an_earlier_visit_committed_plain(parties):
    shell(parties.clone, f"echo 's* filter=rev' > .gitattributes; {PUSH}")
    parties.synced()
    refusal(parties, f"touch a; {commit('secret', 'plain')}")
    start = SimpleNamespace(snapshot=parties.snapshot, visit=SimpleNamespace(walk=parties.walk))
    parties.works(commit("b", 1))
    changes, git = Changes(parties.store, parties.records, None), parties.store.git

    head = snapshot.read(git, changes._prepared(parties.state, start)).head

    assert git.text("log", "--format=", "--name-only", "-2", head).split() == ["b", "a"]
    with pytest.raises(HTTPException, match="403"):
        changes.between(Caller("somebody", "viewer"), git.tree_of(head), parties.state.tree, "patch")


def test_what_a_step_has_fetched_waits_for_the_hosts_word(parties):
    shell(parties.clone, f"echo 's* filter=rev' > .gitattributes; {PUSH}")
    parties.synced()
    theirs = shell(parties.clone, f"echo wen > secret; {PUSH}; git rev-parse HEAD").strip()
    parties.works(f"git fetch -q {parties.host} main:refs/remotes/mine/main; git merge -q mine/main; touch a")
    shell(parties.clone, f"touch later; {PUSH}")
    files, away = parties.snapshot, parties.host.rename(parties.root / "away")

    down = parties.sync()
    away.rename(parties.host)
    parties.repeat()

    assert (down.refused, down.snapshot, parties.git(f"rev-parse {BRANCH}~")) == (False, files, theirs)


def test_what_cannot_be_fetched_after_a_push_is_not_blamed_on_the_push(parties, library):
    parties.synced()
    parties.visit("echo work > a")
    parties.person(f"git update-index --cacheinfo 160000,{'1' * 40},lib; git commit -qm moved")
    parties.works("echo more > a")

    assert parties.sync().error.startswith(f"cannot fetch the files of the branch {BRANCH}, which is pushed: ")
    assert parties.git(f"show {BRANCH}:a") == "more"


def test_a_shallow_repository_has_tickets_and_the_store_keeps_all_that_it_gets(parties):
    shell(
        parties.clone, f"echo 1 > a; {PUSH}; echo 2 > a; {PUSH}; git clone -q --bare --depth 1 file://$PWD ../cut.git"
    )
    whole, parties.host = parties.repository.source, parties.root / "cut.git"
    parties.repository.source = Source.of(str(parties.host))
    parties.synced()
    parties.visit("echo work > b")
    parties.store.collect()
    shell(parties.root, "git clone -q --mirror --no-local snapshots.git backup; git -C backup fsck")  # as in the manual
    assert (parties.files, len(shallow.listed_in(parties.store.path))) == ({"b": "work"}, 1)

    files = Repository(parties.store, "whole", whole, None).start("run", None, lambda *_: False)
    parties.store.collect()

    assert (files.shallow, parties.store.git.text("rev-list", "--count", files.head)) == ((), "3")
    assert parties.works("git rev-list --count HEAD") == "2\n"
    parties.store.git.run("fsck", "--no-dangling")
