import random
import subprocess

import pytest

from farm.core.model.ticket import Ticket, Workflow
from farm.git.message import harmless_title
from farm.tickets.sync.branches import branch_name


def name_of(key, title="Mend the sum", prefix=None):
    workflow = Workflow(name="ship", repos=["shop"], nodes={}, branch_prefix=prefix)
    return branch_name(workflow, Ticket(key=key, title=title, status="open"))


@pytest.mark.parametrize(
    ("key", "title", "prefix", "name"),
    [
        ("shop-1.2", "Mend the sum", None, "farm/shop-1.2"),
        ("USE-25", "  Mend: the $(sum)!", "use", "use/USE-25-mend-the-sum"),
        ("USE-25", "合計", "team/use", "team/use/USE-25"),
        ("USE-25", "a" * 59 + " b", "use", "use/USE-25-" + "a" * 59),
    ],
)
def test_a_branch_is_named_after_its_ticket(key, title, prefix, name):
    assert name_of(key, title, prefix) == name


def test_any_key_title_and_prefix_give_a_branch_that_git_takes_and_no_two_keys_share_one():
    chance = random.Random(6)
    parts = [".", "..", ".lock", "/", "-", "@{", "\n", " ", "\\", "~", "é", "a", "a" * 300]

    def text():
        return "".join(chance.choices(parts, k=chance.randint(1, 4)))

    keys = {text() for _ in range(150)}
    assert len({name_of(key) for key in keys}) == len(keys)
    names = [name_of(key, text(), chance.choice([None, text()])) for key in sorted(keys)]
    checking = 'for name; do git check-ref-format --branch "$name"; done'
    assert subprocess.check_output(["sh", "-ec", checking, "sh", *names], text=True).split() == names
    assert max(len(part) for name in names for part in name.split("/")) < 200


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("1: a\0b\r\n\nSigned-off-by: x\x1b", "1: a b Signed-off-by: x"),
        ("1: Fixes #12, closes: team/shop#3", "1: Fixes - #12, closes - team/shop#3"),
        ("1: resolve https://host/team/shop/issues/3", "1: resolve - https://host/team/shop/issues/3"),
        ("1: fix ENG-7 [skip ci]", "1: fix - ENG-7 (skip ci)"),
        ("1: Fix the sum in #12 (implement)", "1: Fix the sum in #12 (implement)"),
        ("", "Update files"),
    ],
)
def test_a_title_is_only_text_in_a_commit(text, subject):
    assert harmless_title(text) == subject
