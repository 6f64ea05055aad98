"""Where a walk says its work is, after what people do to its branch. The rules, driven with real git."""

from types import SimpleNamespace

import pytest

from farm.core.model.pull_request import PullStatus
from farm.tickets.rules import events, wording
from farm.tickets.rules.jobs import BRANCH_JOB, OpenPull, SyncBranch
from farm.tickets.sync.pull_requests import PullRequests
from tests.support.branches import BRANCH, Parties, commit
from tests.support.checkouts import shell
from tests.support.walking import PULL, TICKET, Walker, pull_request, terms, work

REVIEWED = work("build", ["end"], ["build"], "hitl")
PROPOSED = work("build", ["pr"], ["build"]) | pull_request("pr", ["end"], ["build"])
BOTH = work("build", ["pr"], ["build"], "hitl") | pull_request("pr", ["end"], ["build"])
MERGE, SQUASH = (
    f"git merge -q --no-ff -m Merge origin/{BRANCH}",
    f"git merge --squash origin/{BRANCH}; git commit -m S",
)
DELETE = f"git push -q origin :{BRANCH}"
NOTHING = "Nothing has changed"


class Forge:
    def __init__(self, parties):
        self.parties, self.pulls = parties, []

    def get(self, number):
        return self.pulls[number - 1]

    def find(self, branch):
        return next((it for it in self.pulls if it.state == "open"), None)

    def propose(self, proposal):
        self.pulls = [it for it in self.pulls if it.state != "open"]
        self.pulls.append(PULL.model_copy(update={"number": len(self.pulls) + 1, "head": self.parties.tip}))
        return self.pulls[-1]


class Story(Walker):
    def __init__(self, root, nodes):
        super().__init__(terms(nodes), deliver=False)
        self.parties = parties = Parties(root)
        self.forge = Forge(parties)
        repo = SimpleNamespace(name="shop", require_forge=lambda: self.forge, **vars(parties.repository))
        self.pulls = PullRequests(parties.store, SimpleNamespace(of=lambda _: repo), None)
        parties.sync()
        self.settle()

    def settle(self):
        while (number := next((n for n, it in self.walk.pending.items() if not it.failure), None)) is not None:
            self.deliver(number)

    def deliver(self, number):
        action = self.walk.pending[number].action
        job = self.parties.job.model_copy(update={"number": number, "action": action})
        if isinstance(action, SyncBranch):
            self.tell(self.parties.branches.sync(job))
        elif isinstance(action, OpenPull):
            self.tell(self.pulls.carry_out(job, action))
        else:
            super().deliver(number)

    def visit(self, script):
        self.parties.snapshot = self.walk.snapshot
        self.parties.works(script)
        self.report("success", self.walk.current_node.on_success[0].target, snapshot=self.parties.snapshot)
        self.settle()

    def answer(self, *arguments):
        super().answer(*arguments)
        self.settle()

    def on_main(self, script):
        shell(self.parties.clone, f"git fetch -q origin; git checkout -q main; {script}; git push -q origin main")

    def merge(self, how=MERGE):
        self.forge.pulls[-1] = self.forge.pulls[-1].model_copy(update={"state": "merged", "head": self.parties.tip})
        self.on_main(how)

    def look(self):
        self.tell(events.PullPolled(PullStatus(pull=self.forge.pulls[-1]), self.walk.pull.began))
        self.settle()

    def reopen(self):
        self.tell(events.Start(self.walk.terms, TICKET.model_copy(update={"status": "closed"}), "build", "ann", "1"))
        self.settle()


@pytest.mark.parametrize("deed", ["git revert --no-edit HEAD", "git reset -q --hard origin/main"])
@pytest.mark.parametrize("base", ["true", commit("other.txt", "other")])
def test_work_that_a_person_has_thrown_away_is_not_called_merged(tmp_path, deed, base):
    story = Story(tmp_path, REVIEWED)
    story.visit("echo fix > fix.txt")
    story.on_main(base)
    story.parties.person(deed, "git push -qf origin HEAD")

    story.answer(True)

    assert (story.walk.status, story.walk.statuses[None]) == ("waiting", "in_progress")
    assert (story.walk.question.need, NOTHING in story.walk.question.text) == ("closing", True)


@pytest.mark.parametrize(
    ("deed", "is_merged"),
    [
        (MERGE, True),
        (f"{MERGE}; {commit('fix.txt', 'better')}", True),
        (f"{MERGE}; git rm -q more.txt; git commit -qm Less", True),
        (SQUASH, True),
        (f"{SQUASH}; {DELETE}", True),
        (f"{SQUASH}; git push -qf origin HEAD:{BRANCH}", True),
        (f"{MERGE}; git revert --no-edit -m1 HEAD", False),
    ],
)
@pytest.mark.slow
def test_work_that_a_person_has_merged_by_hand_counts_while_the_base_has_it(tmp_path, deed, is_merged):
    story = Story(tmp_path, REVIEWED)
    story.visit("echo fix > fix.txt; echo more > more.txt")
    story.on_main(deed)

    story.answer(True)

    assert story.walk.status == ("succeeded" if is_merged else "waiting")
    assert ("merged" in wording.result(story.walk), BRANCH in story.parties.refs) == (is_merged, DELETE not in deed)


@pytest.mark.parametrize("merged", [True, False])
def test_a_deleted_branch_comes_back_for_its_pull_request(tmp_path, merged):
    story = Story(tmp_path, BOTH)
    if merged:
        story.visit("echo A > a.txt")
        story.answer(True)
        story.answer(False, "More.")
        story.merge()
    story.visit("echo B > b.txt")
    story.on_main(DELETE)

    story.answer(True)

    assert (story.walk.phase, story.parties.files) == ("watching", {"b.txt": "B"})
    assert (story.walk.pull.status.pull.number, story.walk.pull.status.pull.head) == (1 + merged, story.parties.tip)


def test_a_branch_that_is_deleted_just_before_its_pull_request_is_opened_comes_back_too(tmp_path):
    story = Story(tmp_path, BOTH)
    story.visit("echo A > a.txt")
    story.answer(True)
    story.answer(False, "More.")
    story.merge()
    story.visit("echo B > b.txt")
    Walker.answer(story, True)
    story.deliver(story.first(BRANCH_JOB))

    story.on_main(DELETE)
    story.settle()

    assert (story.walk.phase, story.walk.pull.status.pull.number) == ("watching", 2)


def test_the_merge_of_an_older_commit_does_not_answer_for_a_fix_that_the_host_refuses(tmp_path):
    story = Story(tmp_path, PROPOSED)
    story.visit("echo A > a.txt")
    story.answer(False, "More.")
    story.parties.hook(f"! grep -q {BRANCH}")
    story.visit("echo B > b.txt")
    story.merge()

    story.look()

    assert (story.walk.node, story.walk.question.need) == ("pr", "push")
    story.parties.hook("exit 0")
    story.answer(True)
    assert (story.walk.phase, story.walk.pull.status.pull.number) == ("watching", 2)


def test_a_pull_request_that_a_person_has_added_to_squashed_and_deleted_is_merged(tmp_path):
    story = Story(tmp_path, PROPOSED)
    story.visit("echo A > a.txt")
    story.parties.person(commit("a.txt", "better"))
    story.merge(f"{SQUASH}; {DELETE}")

    story.look()

    assert (wording.result(story.walk), story.parties.refs) == (f"Merged: {PULL.url}", ["main"])


@pytest.mark.slow
@pytest.mark.parametrize("how", [MERGE, SQUASH, f"{SQUASH}; {commit('a.txt', 'better')}; {DELETE}"])
def test_an_old_merge_does_not_answer_for_a_reopened_ticket(tmp_path, how):
    story = Story(tmp_path, PROPOSED)
    story.visit("echo A > a.txt")
    story.merge(how)
    story.look()
    story.reopen()

    story.visit("true")

    assert (story.walk.status, NOTHING in story.walk.question.text) == ("waiting", True)
    story.tell(events.Stop("2", "ann", then="build"))
    story.settle()
    story.visit("git merge -q -X theirs origin/main; echo B > b.txt")
    story.merge()
    story.look()
    assert (wording.result(story.walk), story.walk.pull.status.pull.number) == (f"Merged: {PULL.url}", 2)


def test_nor_does_an_old_merge_by_hand(tmp_path):
    story = Story(tmp_path, REVIEWED)
    story.visit("echo A > a.txt")
    story.answer(True)
    story.on_main(SQUASH)
    story.reopen()
    story.visit("git commit -q --allow-empty -m Nothing")

    story.answer(True)

    assert (story.walk.status, NOTHING in story.walk.question.text) == ("waiting", True)
