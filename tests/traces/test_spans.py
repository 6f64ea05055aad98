"""The spans that follow from a journal."""

from collections import Counter

from farm.core.model.attempt import SetupUse, Spend, TimedPart, Timeline
from farm.engine.decision import Answer, SlotOffered, Vanished
from farm.traces.spans import RunTrace
from tests.support.engine import Driver, step, worker
from tests.support.simulation import Merging, Simulation


def spans_of(farm):
    trace = RunTrace("run")
    return [span for entry in farm.journal if not trace.has_ended for span in trace.take(entry)]


def test_every_run_is_one_tree_that_holds_each_attempt_that_a_worker_took():
    names = Counter()
    for seed in range(60):
        (first := Simulation(seed)).play()
        (retry := Simulation(seed, retrying=first)).play()
        (merging := Merging(seed)).play()
        for farm in (first.farm, retry.farm, merging.farm):
            spans = spans_of(farm)
            by_key = {it.key: it for it in spans}
            assert len(by_key) == len(spans)
            assert [it for it in spans if it.parent not in by_key] == [spans[-1]], seed
            assert all(it.start <= it.end for it in spans)
            inner = [(it, by_key[it.parent]) for it in spans[:-1] if not it.name.startswith("step")]
            assert all(outer.start <= it.start and it.end <= outer.end for it, outer in inner), seed
            taken = {it.token for it in farm.run.attempts.values() if it.worker}
            assert {it.key for it in spans if "farm.worker" in it.attributes} == taken
            names.update(it.name for it in spans)
    assert all(names[it] for it in ("merge", "check", "wait for pull request", "wait for merge", "wait for surface"))


def test_each_wait_has_its_span_and_its_cause():
    farm = Driver([step("ask", question="?"), step("work", "ask", max_iterations=2)], [], start={"slot": "key"})
    farm.pass_time(1)
    farm.tell(SlotOffered())
    farm.pass_time(10)
    farm.tell(Answer("ask", "id", "person", "", approved=True))
    farm.pass_time(100)
    farm.see(worker("w1"))
    farm.pass_time(1000)
    farm.finish("work", "verification_failed")
    farm.pass_time(10_000)
    farm.finish("work")

    assert [(it.name, it.end - it.start) for it in spans_of(farm) if "farm.wait" in it.attributes] == [
        ("wait for concurrency", 1),
        ("wait for person", 10),
        ("wait for worker", 100),
        ("wait for slot", 1000),
        ("wait for retry", 10_000),
    ]


def test_a_lost_attempt_keeps_what_it_had_reported():
    farm = Driver([step("work", cli="agent")], [worker("w1", clis=("agent",))])
    farm.start("work")
    farm.pass_time(50)
    farm.progress("work", 1, setup=SetupUse(state="built", duration_ms=40), spend=Spend(tokens_in=7))
    farm.pass_time(50)
    farm.tell(Vanished(farm.token("work")))

    attempt, setup = spans_of(farm)
    assert (attempt.start, attempt.end, attempt.error) == (0, 100, "lease_expired")
    assert attempt.attributes["farm.tokens_in"] == 7
    assert (setup.name, setup.parent, setup.start, setup.end, setup.error) == ("setup", attempt.key, 10, 50, None)


def test_an_attempt_that_ran_while_nobody_led_has_its_true_length():
    farm = Driver([step("work")])
    farm.pass_time(1000)
    call = TimedPart(kind="model", name="small", start_ms=100, end_ms=300, tokens_in=5, tokens_out=2)
    farm.finish("work", timeline=Timeline(duration_ms=600, parts=(call,), left_out=3))

    wait, attempt, model, *_ = spans_of(farm)
    assert [(it.name, it.start, it.end) for it in (wait, attempt, model)] == [
        ("wait for slot", 0, 400),
        ("attempt", 400, 1000),
        ("chat small", 500, 700),
    ]
    assert (attempt.attributes["farm.spans_left_out"], model.attributes["gen_ai.usage.input_tokens"]) == (3, 5)
