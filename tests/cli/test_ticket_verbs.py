"""`farm tickets` and `farm ticket`, on a real farm."""

import pytest

from farm.cli.views.ticket import describe
from farm.core import limits
from farm.core.errors import FarmError
from farm.core.model.attempt import Spend
from farm.core.model.run_report import RunReport, SpendReport, WaitingFor
from farm.server.ticket_report import WalkHistory, describe_walk
from farm.tickets.local_tracker import Editing, NewTicket
from farm.tickets.repositories import Wanted, row_for
from farm.tickets.rules import events
from farm.tickets.rules.jobs import BRANCH_JOB
from farm.tickets.sync.connections import ConnectedRepo
from tests.support.checkouts import shell
from tests.support.intake import STRAIGHT, one_node
from tests.support.ticket_verbs import ShopWithCli, notes
from tests.support.waiting import wait_for
from tests.support.walking import Walker, terms, work

HOSTILE = "[bold]$(touch x) \x1b[2J\x07 {node}"


@pytest.fixture
def shop(farm):
    with ShopWithCli(farm) as shop:
        yield shop


def visits(ticket):
    return [it for it in ticket["history"] if it["kind"] == "visit"]


def at_work(shop, key, prompts=1):
    wait_for(lambda: len(shop.prompts) >= prompts, "the agent to start")
    return shop.json("ticket", "show", key)


def test_a_report_is_rejected_and_then_approved_and_the_story_tells_all_of_it(shop):
    shop.add(one_node(type="hitl", verification={"type": "subprocess_gate", "command": "true"}))
    shop.replies("work", "success", "end", completed=f"Mended {HOSTILE}\nand more")
    key = shop.ticket("--body", f"One\n{HOSTILE}", title=HOSTILE)

    asked = shop.wait(key.upper(), status=3)
    assert (asked["waiting_for"]["kind"], asked["question"]["need"]) == ("person", "approval")
    assert asked["question"]["report"]["next_step"] == "end"
    assert shell(shop.directory / "origin", f"git show farm/{key}:work.txt") == "work\n"
    assert f"farm ticket approve {key} " in shop.type("ticket", "show", key).stdout
    [listed] = shop.json("tickets", "--repo", shop.name, "--status", "WAITING")
    wanted = {"key": key, "workflow": shop.name, "status": "waiting", "node": "work", "branch": f"farm/{key}"}
    assert listed.items() >= (wanted | {"visits": 1}).items()
    assert all(asked[name] == listed[name] for name in listed.keys() - {"title"})

    assert "Rejected: work is tried again" in shop.type("ticket", "reject", key, "-m", "Too terse").stdout
    shop.wait(key, status=3)
    assert "Too terse" in shop.prompts[1]
    shell(
        shop.directory / "origin", f"git switch -q farm/{key}; git commit -q --allow-empty -m Mine; git switch -q main"
    )
    assert "Approved: the ticket is finished" in shop.type("ticket", "approve", key).stdout

    ended = shop.wait(key)
    assert notes(ended, "approved", "rejected", "told", "commits", "ended") == [
        ("rejected", "owner", "Too terse"),
        ("commits", None, "1 commit"),
        ("approved", "owner", ""),
        ("ended", None, "succeeded"),
    ]
    assert [[gate["passed"] for gate in it["verdicts"]] for it in visits(ended)] == [[True], [True]]
    assert (ended["local"]["status"], ended["local"]["labels"]) == ("closed", ["farm", f"wf:{shop.name}"])
    assert [it["key"] for it in ended["local"]["mailboxes"] if it["comments"]] == [f"{key}.1"]
    assert (ended["title"], ended["waiting_for"], ended["unsent_writes"]) == (HOSTILE, None, 0)
    assert "does not wait for a decision" in shop.refusal("ticket", "approve", key)
    assert f"farm ticket move {key} NODE" in shop.refusal("ticket", "restart", key)
    assert "no agent would read" in shop.refusal("ticket", "tell", key, "Late")
    assert "is a mailbox" in shop.refusal("ticket", "show", f"{key}.1")
    for command in (("ticket", "show", key), ("ticket", "wait", key), ("tickets",), ("feed", "--ticket", key)):
        shown = shop.type(*command).stdout
        assert "[bold]$(touch x) \\x1b[2J\\x07 {node}" in shown
        assert shown.replace("\n", "").isprintable()


def test_rejecting_at_a_limit_fails_the_walk_and_a_failed_visit_points_to_its_ticket(shop):
    gate = {"type": "subprocess_gate", "command": "echo the sum is wrong; exit 1"}
    shop.add(one_node(verification=gate, maxIterations=1, onFailure=[{"target": "work", "limit": 1}]))
    key = shop.ticket()

    asked = shop.wait(key, status=3)
    assert asked["question"]["need"] == "limit"
    assert [(it["reason"], it["verdicts"][-1]["passed"]) for it in visits(asked)] == [
        ("verification_failed", False)
    ] * 2
    assert "| the sum is wrong" in shop.type("ticket", "show", key).stdout
    status = shop.type("status", visits(asked)[0]["run"]).stdout
    assert f"ticket: {key}" in status
    assert f"farm ticket show {key}" in status
    assert "farm retry" not in status

    assert "work stops" in shop.type("ticket", "reject", key).stdout
    assert f"farm ticket restart {key}" in shop.type("ticket", "wait", key, status=1).stderr


def test_a_canceled_ticket_restarts_with_the_current_definition_on_its_old_branch(shop):
    shop.add(branchPrefix="work")
    with shop.holding():
        key = shop.ticket()
        running = at_work(shop, key)
        assert shop.json("ticket", "wait", key, "--timeout", "0.1", status=124)["run"] == running["run"]
        assert "nothing changed" in shop.type("ticket", "restart", key).stdout
        shop.type("ticket", "tell", key, "-", input="Mind the tests")
        shop.type("ticket", "cancel", key, "-m", "Not now")
        canceled = shop.wait(key, status=1)
    assert notes(canceled, "told", "canceled") == [
        ("told", "owner", "Mind the tests"),
        ("canceled", "owner", "Not now"),
    ]
    assert "nothing left to cancel" in shop.type("ticket", "cancel", key).stdout

    shop.add(one_node(description="Do it the new way."), branchPrefix="work")
    shop.type("ticket", "edit", key, "--title", "Another title")
    assert "Began attempt 2" in shop.type("ticket", "restart", key).stdout

    ended = shop.wait(key)
    assert (ended["title"], ended["branch"]) == ("Another title", running["branch"])
    assert [(it["attempt"], it["reason"]) for it in visits(ended)] == [(1, "canceled"), (2, "success")]
    assert "the new way" in shop.prompts[-1]
    assert "Mind the tests" in shop.prompts[-1]


@pytest.mark.slow
def test_a_move_stops_a_live_visit_and_takes_up_an_ended_walk(shop):
    shop.add()
    with shop.holding():
        key = shop.ticket()
        at_work(shop, key)
        assert 'did you mean "work"' in shop.refusal("ticket", "move", key, "wrok")
        shop.type("ticket", "move", key, "end")
        assert notes(shop.wait(key), "moved") == [("moved", "owner", "")]

    for _ in range(2):
        shop.ask("POST", f"/tickets/{key}/move", json={"node": "work", "id": "the same"})
        ended = shop.wait(key)
    assert (ended["attempt"], ended["visits"]) == (2, 2)


def test_a_question_of_a_visits_own_run_makes_the_ticket_wait_and_is_answered_through_it(shop):
    flow = shop.cluster.write([{"id": "ask", "approval": "Ship it?"}])
    shop.add(one_node(flow=flow.name))
    key = shop.ticket()

    asked = shop.wait(key, status=3)
    assert (asked["question"]["need"], asked["question"]["text"]) == ("step", "Ship it?")
    assert [it["key"] for it in shop.json("tickets", "--workflow", shop.name, "--status", "waiting")] == [key]
    assert shop.json("tickets", "--workflow", shop.name, "--status", "running") == []
    shop.type("ticket", "approve", key, "-m", "Yes")
    assert notes(shop.wait(key), "approved") == [("approved", "owner", "Yes")]


def test_a_status_set_by_a_person_blocks_the_walk_until_it_is_put_back(shop):
    shop.add()
    with shop.holding():
        key = shop.ticket()
        shop.at_work(key)
        shop.type("ticket", "edit", key, "--status", "Deferred")

    blocked = shop.wait(key, status=3)
    assert (blocked["status"], blocked["waiting_for"]["kind"]) == ("blocked", "conflict")
    assert blocked["blocked_by"] == "status"
    assert "deferred" in blocked["retry"]["last_error"]
    assert blocked["retry"]["attempt"] >= 1
    assert f"farm ticket edit {key}" in shop.type("ticket", "show", key).stdout
    shop.type("ticket", "edit", key, "--status", "in_progress")
    assert shop.wait(key)["retry"] is None


@pytest.mark.slow
def test_a_status_at_which_tickets_enter_takes_an_ended_one_in_again_before_the_edit_returns(shop):
    shop.add(one_node(entry={"status": "hooked"}))
    key = shop.ticket("--status", "hooked")
    shop.wait(key)

    shop.type("ticket", "edit", key, "--status", "hooked")
    assert shop.wait(key)["visits"] == 2


def test_a_ticket_of_another_tracker_is_not_made_here_and_the_refusal_says_where():
    repo = ConnectedRepo(None, row_for("shop", Wanted(url="https://git.example/us/shop", tracker="gitea"), None))
    with pytest.raises(FarmError, match=r"make the ticket among the issues of https://git\.example/us/shop"):
        Editing(None).new(repo, NewTicket(repo="shop", title="Mend it"))


def told(walker, run=None):
    return describe_walk(WalkHistory(walker.walk, walker.journal, {}, run))


def test_the_total_spend_includes_the_running_visits_and_its_wait_is_the_tickets():
    walker = Walker(terms(work("code", ["end"], ["code"])))
    walker.report("failure", "code", spend=Spend(tokens_in=5, dollars="0.25"))
    quota = WaitingFor(kind="quota", detail="the limit is reached", since=0, until=60)
    so_far = SpendReport(tokens_in=2, tokens_out=1, dollars="0.5", unmetered=True)
    ticket = told(walker, RunReport.model_construct(status="running", spend=so_far, waiting_for=quota, steps=[]))

    assert ticket.spend == SpendReport(tokens_in=7, tokens_out=1, dollars="0.75", unmetered=True)
    assert (ticket.history[-1].spend, ticket.waiting_for) == (so_far, quota)
    assert "waited for a rate limit" in describe(ticket, "shop-1")


def test_a_refused_write_a_tracker_that_is_awaited_and_an_agents_plea_are_told():
    walker = Walker(terms(work("code", ["end"], ["code"], task_config={"assignee": "nobody"})), deliver=False)
    assigning = next(number for number, it in walker.walk.pending.items() if it.action.kind == "assign")
    walker.tell(events.Done(assigning, refusal="no such user"))
    while walker.walk.pending:
        walker.deliver(next(iter(walker.walk.pending)))
    walker.report("failure", None)
    assert "assign the sub-ticket for code to nobody: no such user" in describe(told(walker), "shop-1")
    assert (told(walker).question.need, told(walker).question.report.status) == ("stuck", "failure")

    walker.tell(events.Stop("move", "ann", then="end"))
    walker.deliver(walker.first(BRANCH_JOB))
    assert told(walker).waiting_for.kind == "tracker"


def test_a_conflict_on_the_branch_is_not_taken_for_a_status_whatever_it_says():
    walker = Walker(terms(work("code", ["end"], ["code"])), deliver=False)
    walker.tell(events.Failed(walker.first(BRANCH_JOB), "a.txt has been given the status", conflict=True))

    assert (told(walker).status, told(walker).blocked_by) == ("blocked", "branch")


def test_a_ticket_says_that_it_waits_for_the_git_host_and_then_for_a_worker(shop):
    shop.add(one_node(labels=["no-such-worker"]))
    (shop.directory / "origin").rename(shop.directory / "away")
    key = shop.ticket()

    stuck = wait_for(lambda: (it := shop.json("ticket", "show", key))["retry"] and it, "a failed fetch")
    assert (stuck["status"], stuck["waiting_for"]["kind"]) == ("running", "git")
    assert "waited for the git host" in shop.type("ticket", "show", key).stdout
    (shop.directory / "away").rename(shop.directory / "origin")
    shop.type("ticket", "edit", key, "--label", "hurry")
    shop.reaches(key, visits=1)
    waiting = shop.json("ticket", "show", key)["waiting_for"]
    assert waiting["kind"] == "worker"
    assert "no-such-worker" in waiting["detail"]


def test_a_ticket_that_no_workflow_takes_says_why(shop):
    made = shop.type("ticket", "new", "Mend it", "--repo", shop.name)
    key = made.stdout.strip()
    assert "farm workflow add" in made.stderr
    shop.add(STRAIGHT)
    why = f'{shop.name} takes only those with the label "farm"'

    assert shop.json("tickets", "--repo", shop.name) == []
    assert f"{key} (Mend it): {why}" in shop.type("tickets", "--repo", shop.name).stdout
    assert why in shop.type("ticket", "show", key).stdout
    assert why in shop.refusal("ticket", "wait", key)
    assert why in shop.refusal("ticket", "cancel", key)
    shop.type("ticket", "edit", key, "--status", "blocked")
    assert "set aside" in shop.json("ticket", "edit", key, "--label", "farm")["untaken"]["why"]
    shop.type("ticket", "edit", key, "--status", "open")
    assert shop.wait(key)["visits"] == 0


def test_a_key_that_two_workflows_or_repositories_share_asks_which(shop):
    shop.add(STRAIGHT)
    key = shop.ticket()
    shop.wait(key)
    shop.ask("DELETE", f"/workflows/{shop.name}")
    shop.add(STRAIGHT, suffix="B")
    shop.type("ticket", "edit", key, "--status", "open", "--remove-label", f"wf:{shop.name}")
    wait_for(lambda: len(shop.json("tickets", "--repo", shop.name, "--status", "succeeded")) == 2, "a second walk")
    assert f'--workflow "{shop.name}" or "{shop.name}B"' in shop.refusal("ticket", "show", key)
    assert shop.wait(key, "--workflow", f"{shop.name}B")["workflow"] == f"{shop.name}B"

    twin = shop.name.upper()
    shop.ask("PUT", f"/repositories/{twin}", json={"url": shop.url})
    shop.type("ticket", "new", "The twin's", "--repo", twin)
    assert f'--repo "{twin}" or "{shop.name}"' in shop.refusal("ticket", "show", key)
    assert shop.json("ticket", "show", key, "--repo", twin)["title"] == "The twin's"
    shop.ask("DELETE", f"/repositories/{twin}")


def test_a_repeated_request_makes_one_ticket_and_undoes_no_later_edit(shop):
    wanted = {"repo": shop.name, "title": "Once", "id": "new"}
    [key] = {shop.ask("POST", "/tickets", json=wanted)["key"] for _ in range(2)}
    for id, title in (("first", "A"), ("second", "B"), ("first", "A")):
        edited = shop.ask("POST", f"/tickets/{key}/edit", json={"title": title, "id": id})
    assert edited["title"] == "B"


def test_a_body_file_reads_the_same_however_it_was_saved(shop, tmp_path):
    (path := tmp_path / "body.md").write_bytes("\ufeffOne é\r\n\r\nTwo\r\n".encode())
    assert shop.json("ticket", "show", shop.ticket("--body-file", path))["body"] == "One é\n\nTwo\n"
    with path.open() as piped:
        made = shop.cluster.json("ticket", "new", "A", "--repo", shop.name, "--body-file", "-", stdin=piped)
    assert made["body"] == "One é\n\nTwo\n"


def test_bad_input_is_refused_with_its_cause_and_changes_nothing(shop, tmp_path):
    (latin := tmp_path / "latin").write_bytes("é".encode("latin-1"))
    (huge := tmp_path / "huge").write_text("x" * (limits.TICKET_TEXT_CHARACTERS + 1))
    key = shop.ticket()
    new, edit = ("ticket", "new", "--repo", shop.name), ("ticket", "edit", key, "--title", "Changed")
    before = shop.json("ticket", "show", key)
    for command, cause in {
        (*new, " "): "needs a title",
        (*new, "A", "--status", "nearly"): "has no status",
        (*new, "A", "--body", "x", "--body-file", latin): "not both",
        (*new, "A", "--body-file", latin): "not UTF-8",
        (*new, "A", "--body-file", huge): "over the limit",
        (*new, "A", "--body-file", tmp_path / "absent"): "No such file",
        ("ticket", "new", "A", "--repo", "absent"): "no repository is named absent",
        ("ticket", "edit", key): "say what to change",
        (*edit, "--status", "nearly"): "has no status",
        (*edit, "--label", "a\nb"): "cannot be a label",
        (*edit, "--label", "a", "--remove-label", "a"): "choose one",
        ("ticket", "show", "absent-1"): "knows no ticket",
        ("ticket", "show", "absent-1", "--repo", shop.name): "has no ticket",
        ("ticket", "show", key, "--workflow", "absent"): "has taken no ticket",
        ("ticket", "show", "../runs"): "not a ticket's key",
        ("ticket", "tell", key, " "): "empty",
        ("ticket", "tell", key, "x" * (limits.MESSAGE_CHARACTERS + 1)): "over the limit",
        ("ticket", "wait", key, "--timeout", "soon"): "not a duration",
        ("tickets", "--repo", "ab\0sent"): "no repository is named",
        ("tickets", "--workflow", "absent"): "no workflow is named",
        ("feed", "--kind", "gossip"): "no event has the kind",
        ("feed", "--kind", "pull.opened"): "pull.proposed",
    }.items():
        assert cause in shop.refusal(*command), command
    assert shop.json("feed", "--kind", "Pull") == shop.json("feed", "--kind", "pull.merged") == []
    assert shop.json("ticket", "show", key) == before
    assert shop.ticket() == f"{shop.name}-2"
