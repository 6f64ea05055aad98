"""Whatever a step does to the files, the branch gets the tree that `git add -A` makes in its checkout."""

import os
import random
import shlex
import shutil

import pytest

from tests.support.branches import BRANCH, Parties
from tests.support.checkouts import files_in, shell
from tests.support.tools import require

FOLDERS = ("", "d/", "d/e/", "odd name/")
NAMES = ("a.txt", "b.txt", "c.bat", "d.bin", "e.log", "d", "e", "é*.txt")
TEXTS = ("", "one\n", "two\r\n", "one\r\ntwo\n", "$Id$\n", "\0binary\r\n", "no end", "x" * 2000)
ATTRIBUTES = (
    "* text=auto",
    "*.txt text",
    "*.txt -text",
    "*.txt eol=lf",
    "*.bat eol=crlf",
    "*.bat text=auto eol=crlf",
    "b.* ident",
    "*.bin binary",
    "*.bin filter=lfs -text",
)
IGNORED = ("*.log", "!e.log", "e/", "/d/e", "b.*", "*.bin")
LFS = "git config filter.lfs.process 'git-lfs filter-process'; git config filter.lfs.clean 'git-lfs clean -- %f'"
# Git trusts a file's time only once it is older than the index, and else reads it under whatever rules hold by then.
SETTLE = "find . -name .git -prune -o -exec touch -hd @1000000000 {} +; git update-index -q --refresh || :"


def room_for(path):
    """Whatever is in its way goes."""
    above = (path[:at] for at, letter in enumerate(path) if letter == "/")
    folders = "".join(f"[ -d {it} -a ! -L {it} ] || {{ rm -f {it}; mkdir {it}; }}; " for it in map(shlex.quote, above))
    return f"{folders}rm -rf {shlex.quote(path)}"


def written(chance):
    path, text = chance.choice(FOLDERS) + chance.choice(NAMES), chance.choice(TEXTS)
    return f"{room_for(path)}; printf '{''.join(f'{chr(92)}{ord(it):03o}' for it in text)}' > {shlex.quote(path)}"


def rules(chance):
    path = chance.choice(FOLDERS[:2]) + (file := chance.choice((".gitattributes", ".gitignore")))
    chosen = chance.sample(ATTRIBUTES if file == ".gitattributes" else IGNORED, chance.randint(1, 3))
    return f"{room_for(path)}; printf '%s\\n' {shlex.join(chosen)} > {path}"


def edit(chance):
    path, other = (chance.choice(FOLDERS) + chance.choice(NAMES) for _ in range(2))
    it = shlex.quote(path)
    if_a_file = f"[ ! -f {it} -o -L {it} ] ||"
    return chance.choice(
        [
            written(chance),
            written(chance),
            f"{if_a_file} printf 'more\\r\\n' >> {it}",
            f"{if_a_file} chmod +x {it}",
            f"{if_a_file} {{ mv {it} ../moving; {room_for(other)}; mv ../moving {shlex.quote(other)}; }}",
            f"{room_for(path)}; ln -s nowhere {it}",
            room_for(path),
            f"git add -f -- {it} || :",
            f"git rm -rq --cached -- {it} || :",
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 12))))
def test_the_published_tree_is_that_of_git_add(tmp_path, seed, monkeypatch):
    require("git-lfs")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    chance, parties = random.Random(seed), Parties(tmp_path)
    start = [
        LFS,
        rules(chance),
        rules(chance),
        *(written(chance) for _ in range(16)),
        "git add -A; git commit -qm more",
    ]
    shell(parties.clone, "\n".join([*start, f"git lfs push --all {parties.host.as_uri()}; git push -q origin main"]))
    parties.synced()

    for _ in range(3):
        edits = [edit(chance) for _ in range(10)]
        if chance.random() < 0.5:
            edits.insert(5, "git add -A; git commit -qm work --allow-empty")
        script = [LFS, SETTLE, *(rules(chance) for _ in range(chance.randint(0, 1))), *edits]
        adding = "cp -p .git/index ../index; export GIT_INDEX_FILE=../index; git add -A; git write-tree"
        by_hand = parties.works("\n".join([*script, adding])).split()[-1]
        parties.synced()

        assert parties.git(f"ls-tree -r {BRANCH}") == shell(parties.checkout, f"git ls-tree -r {by_hand}").strip()

    shell(tmp_path / "fresh", f"git clone -qn -b {BRANCH} {parties.host.as_uri()} .; {LFS}; git reset -q --hard")
    shutil.rmtree(parties.checkout)
    parties.works("true")
    assert files_in(parties.checkout) == files_in(tmp_path / "fresh")
