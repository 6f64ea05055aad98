"""Which orders say that an agent may have touched their files, and what their steps need of a worker."""

from dataclasses import replace

import pytest

from farm.core.model.flow import Flow
from farm.core.model.roster import Needs
from farm.engine.retry import plan_reuse
from farm.engine.transitions import replay
from farm.engine.waits import step_wait
from tests.support.engine import Driver, child, step, worker

START, A, B, BASE = (letter * 40 for letter in "0abc")
HERE = {"host": "host", "directory": "/here"}
REVIEW = {"type": "review", "instruction": "Judge it.", "cli": "agent", "sandbox": {}}


def command(id, *depends_on, checkout="shared", **keys):
    return step(id, *depends_on, checkout=checkout, **{"sandbox": {}} | keys)


def agent(id, *depends_on, **keys):
    return command(id, *depends_on, cli="agent", **keys)


def drive(steps, attachment=None, start=None, **keys):
    able = worker("w1", clis=("agent",), secrets=("TOKEN", "OWN"), run="run" if attachment else None)
    return Driver(steps, [able], attachment, start=({} if attachment else {"snapshot": START}) | (start or {}), **keys)


def retry(old, steps=None, redo=None):
    flow = Flow(name="flow", steps=steps or old.run.start.flow.steps)
    reuse = plan_reuse(old.run, flow, {}, redo and old.run.by_id[redo])
    start = {"snapshot": old.run.start.snapshot, "resumes_from": reuse.snapshot, "touched": reuse.touched}
    return drive(flow.steps, old.run.start.attachment, start | {"untouched": old.run.untouched}, carried=reuse.entries)


def needing_a_sandbox(farm):
    return sorted(it.id for it in farm.run.steps if it.definition.runner == "worker" and it.needs.sandbox)


def test_files_are_touched_from_the_first_agent_on_and_a_step_without_files_never_is():
    farm = drive([command("a"), agent("b", "a"), command("c", "b"), command("d", "b", checkout="none")], setup="make")
    assert not farm.order("a").touched
    farm.finish("a", snapshot=A)
    assert not farm.order("b").touched
    farm.finish("b", snapshot=B)
    order = farm.order("c")
    assert (order.touched, order.files.snapshot, order.files.untouched) == (True, B, START)
    assert not farm.order("d").touched
    assert needing_a_sandbox(farm) == ["b", "c"]


def test_an_order_stays_as_it_was_issued_when_it_is_repeated_or_replayed():
    farm = drive([command("a"), agent("b", checkout="own")])
    assert (farm.out, farm.run.touched) == (["a", "b"], True)
    assert not farm.order("a").touched
    farm.run = replay("run", farm.journal)
    assert not farm.order("a").touched


def test_an_agent_that_was_lost_may_have_written_and_a_model_without_tools_has_not():
    farm = drive([agent("ask", type="llm"), agent("b", "ask")])
    farm.finish("ask")
    assert not farm.order("b").touched
    farm.hand_back("b", "worker_stopped")
    assert farm.order("b").touched


def test_a_commands_iteration_after_its_own_reviewer_is_touched():
    farm = drive([command("a", gates=[REVIEW], max_iterations=2)])
    assert not farm.order("a").touched
    farm.finish("a", "verification_failed")
    farm.pass_time(1000)
    assert farm.order("a").touched


def test_a_reader_that_an_agent_may_join_in_the_checkout_is_touched_from_the_start():
    readers = [command("first", checkout="read"), command("beside", checkout="read")]
    farm = drive([*readers, agent("judge", "first", checkout="read")])
    assert (farm.order("first").touched, farm.order("beside").touched) == (False, True)


def test_parts_of_a_step_are_touched_by_the_parts_before_them():
    inner = [command("prepare"), agent("fix", "prepare")]
    once, each = drive([child("c", inner)]), drive([child("c", inner, for_each="list", max_parallel=1)])
    assert needing_a_sandbox(once) == ["c/fix"]
    each.evaluate("c", items=[{}, {}])
    assert not each.order("c[0]/prepare").touched
    each.finish("c[0]/prepare")
    each.finish("c[0]/fix")
    assert each.order("c[1]/prepare").touched
    assert each.run.by_id["c[1]/prepare"].needs.sandbox


@pytest.mark.parametrize(
    ("steps", "needing"),
    [
        ([command("a"), command("b", "a")], []),
        ([command("a", sandbox={"always": True}, checkout="none"), command("b")], ["a"]),
        ([command("a"), command("b"), agent("c", "a"), agent("d", "a", "b")], ["b", "c", "d"]),
        ([agent("a", sandbox=None), command("b", "a", sandbox=None), command("c", "b")], ["c"]),
        ([agent("a", checkout="none"), command("b", "a")], ["a"]),
        ([agent("a", sandbox=None, gates=[{"type": "subprocess_gate", "command": "make", "sandbox": {}}])], ["a"]),
    ],
)
def test_only_a_step_that_may_run_in_a_sandbox_needs_one_and_the_second_protocol(steps, needing):
    farm = drive(steps)
    assert needing_a_sandbox(farm) == needing
    assert [it.id for it in farm.run.steps if it.needs.protocol == 2] == needing
    assert all(Needs.from_json(needs.to_json()) == needs for needs in farm.run.needs)


def test_a_run_that_names_no_sandbox_keeps_the_queues_of_the_first_release():
    farm = drive([agent("a", sandbox=None), command("b", "a", sandbox=None)], secrets=["TOKEN"], setup="make")
    assert [it.needs.to_json() for it in farm.run.steps] == [
        '[[], ["agent"], true, ["TOKEN"]]',
        '[[], [], true, ["TOKEN"]]',
    ]
    assert farm.order("a").files.repository is None


@pytest.mark.parametrize(("setup", "for_setup"), [(None, set()), ("make", {"TOKEN"})])
def test_a_step_needs_the_flows_secrets_only_if_something_of_it_may_get_them(setup, for_setup):
    steps = [agent("a", secrets=["OWN"]), command("b", "a"), command("c"), command("d", "a", sandbox=None)]
    farm = drive(steps, secrets=["TOKEN"], setup=setup)
    assert [it.needs.secrets for it in farm.run.steps] == [{"OWN"} | for_setup, for_setup, {"TOKEN"}, {"TOKEN"}]
    assert drive([command("a", secrets=["OWN"])]).run.steps[0].needs.protocol == 2


@pytest.mark.parametrize("attachment", [None, HERE])
def test_a_step_waits_for_a_worker_that_can_make_a_sandbox_or_was_told_to_go_without(attachment):
    farm = Driver([agent("a")], [], attachment)

    def said(**keys):
        farm.see(worker("w1", clis=("agent",), run="run" if attachment else None, **keys))
        return step_wait(farm.run, farm.run.steps[0], farm.roster).detail

    assert "earlier release" in said(sandbox=None, protocol=1)
    assert "w1 has yet to say" in said(sandbox=None)
    assert said(sandbox="unavailable", sandbox_problem="install it").endswith("on w1: install it")
    assert farm.out == []
    said(sandbox="off")
    assert farm.out == ["a"]


def test_the_checkout_goes_to_a_worker_that_can_take_the_later_steps_too():
    workers = [worker("w1", clis=("agent",), sandbox="unavailable"), worker("w2", clis=("agent",))]
    farm = Driver([command("a"), agent("b", "a")], workers)
    assert farm.run.checkout.worker == "w2"
    assert farm.run.checkout_needs == replace(farm.run.steps[1].needs, store=True)


@pytest.mark.parametrize(
    ("start", "key"), [({"repo": "shop"}, "shop"), ({"project": "tree:x"}, "tree:x"), ({"first_run": "r"}, "run:r")]
)
def test_setups_hosts_are_kept_for_the_project_from_its_first_command_on(start, key):
    assert drive([command("a"), agent("b", "a")], start=start, setup="make").order("a").files.repository == key
    assert drive([command("a")], start=start).order("a").files.repository is None


def test_a_run_that_begins_on_an_agents_files_is_touched_in_every_retry():
    old = drive([command("a")], start={"touched": True, "untouched": BASE})
    old.finish("a", "worker_error")
    order = (new := retry(old)).order("a")
    assert (order.touched, order.files.untouched, needing_a_sandbox(new)) == (True, BASE, ["a"])


def test_a_retry_is_touched_for_as_long_as_it_reuses_an_agents_work():
    old = drive([command("a"), command("b", "a"), agent("c", "b"), command("d", "c")])
    for id, snapshot in (("a", A), ("b", A), ("c", B)):
        old.finish(id, snapshot=snapshot)
    old.finish("d", "worker_error")
    second = retry(old)
    assert (second.order("d").touched, second.order("d").files.untouched) == (True, START)
    second.finish("d", "worker_error")
    assert retry(second).order("d").touched
    assert retry(second, [*(it for it in second.run.start.flow.steps[:3]), command("e")]).order("e").touched
    assert not retry(second, redo="b").order("b").touched


def test_a_retry_that_reuses_what_a_command_wrote_after_an_agent_is_touched():
    old = drive([agent("a", allow_failure=True), command("b")])
    old.finish("a", "timeout", snapshot=START)
    old.finish("b", snapshot=A)
    assert retry(old, [command("b"), command("c")]).order("c").touched


def test_the_users_directory_stays_touched_in_a_retry_from_before_the_agent():
    old = drive([command("a"), agent("b", "a")], HERE)
    old.finish("a")
    old.finish("b", "worker_error")
    new = retry(old, redo="a")
    assert (new.order("a").touched, needing_a_sandbox(new)) == (True, ["a", "b"])


def test_a_retry_of_a_first_release_run_keeps_its_rules_unless_it_is_given_the_flow_anew():
    old = drive([agent("a", sandbox=None), command("b", "a", sandbox=None)])
    old.finish("a", snapshot=A)
    old.finish("b", "worker_error")
    same, anew = retry(old), retry(old, [agent("a", wrapped=True), command("b", "a")])
    assert (same.run.needs, same.order("b").files.repository) == (old.run.needs, None)
    assert (anew.out, anew.order("b").touched, anew.run.by_id["b"].needs.sandbox) == (["b"], True, True)


def test_allowing_a_host_redoes_no_finished_step():
    def steps(sandbox):
        gates = [REVIEW | {"sandbox": sandbox}]
        return [agent("a", sandbox=sandbox, gates=gates), command("b", "a", sandbox=sandbox)]

    old = drive(steps({}))
    old.finish("a", snapshot=A)
    old.finish("b", "worker_error")
    new = retry(old, steps({"network": ["docs.example.com"]}))
    assert (new.out, new.order("b").step.sandbox.network) == (["b"], ("docs.example.com",))
