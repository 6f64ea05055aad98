"""Sandboxed agents that call their model as fast as they can, on a real farm that is broken meanwhile."""

import threading

import pytest

from tests.support.attempts import CALLING_WRAPPER
from tests.support.cluster import reasons
from tests.support.model_server import TOKENS_IN, TOKENS_OUT, ModelServer, Say
from tests.support.sandbox import SANDBOX_ON
from tests.support.waiting import wait_for

CALL = TOKENS_IN + TOKENS_OUT


@pytest.fixture
def model():
    with ModelServer(lambda _: Say("More.")) as server:
        yield server


@pytest.fixture
def hire(sandbox, cluster, model):
    def hire(script, *names, slots=1):
        """Starts the workers, and gives the keys of a step whose agent runs the script."""
        path = cluster.directory / "wrapper"
        path.write_text(f"{CALLING_WRAPPER}{script}\n")
        path.chmod(0o755)
        model_at = {"ANTHROPIC_API_KEY": "a-dummy-key", "ANTHROPIC_BASE_URL": model.url}
        passed = [word for name in model_at for word in ("--pass-env", name)]
        cluster.start_coordinator()
        cluster.start_workers(*names, slots=slots, env=SANDBOX_ON | model_at, arguments=passed)
        return {"cli": str(path), "instruction": "Work.", "checkout": "none"}

    return hire


def tokens(report):
    return report.spend.tokens_in + report.spend.tokens_out


def test_eight_agents_on_two_workers_keep_to_one_budget_while_the_coordinator_is_dead(cluster, model, hire):
    is_dead = threading.Event()
    model.script = lambda _: is_dead.wait(200) and Say("More.")
    agent = hire("while :; do call; done", "first", "second", slots=4)
    run = cluster.submit({"budget": {"tokens": 40 * CALL}, "steps": [agent | {"id": f"a{it}"} for it in range(8)]})
    wait_for(lambda: len(model.requests) == 8, "each agent's first call")

    cluster.kill_coordinator()
    is_dead.set()

    def stopped():
        reports = (fields[b"report"] for _, fields in cluster.redis.xrange("farm:reports"))
        return {it for it in reports if b'"reason":"budget_exceeded"' in it}

    wait_for(lambda: len({it.partition(b'"worker"')[0] for it in stopped()}) == 8, "every agent to be stopped")
    cluster.start_coordinator()
    report = cluster.wait(run)

    assert 40 < len(model.requests) <= 40 + 8
    assert (tokens(report), report.spend.estimated) == (len(model.requests) * CALL, False)
    assert (report.reason, [reasons(it) for it in report.steps]) == ("budget_exceeded", [["budget_exceeded"]] * 8)
    assert {it.attempts[0].worker for it in report.steps} == {"first", "second"}


def test_thirty_calls_of_an_agents_own_command_stop_at_its_budget_even_if_they_come_at_once(cluster, model, hire):
    agent = hire("for _ in {1..30}; do call & done; wait; echo Done.", "only")

    report = cluster.finish([agent | {"id": "work", "budget": {"tokens": 500}, "maxIterations": 3}])

    assert (len(model.requests), tokens(report)) == (5, 5 * CALL)
    assert (report.steps[0].reason, reasons(report.steps[0])) == ("budget_exceeded", ["budget_exceeded"])


@pytest.mark.slow
def test_a_call_that_waits_for_a_frozen_worker_is_not_made_once_the_lease_has_lapsed(cluster, model, hire):
    (signs := cluster.root / "signs").mkdir()
    first = f"call; until [ -e '{signs}/frozen' ]; do sleep 0.05; done; ask; touch '{signs}/asked'; sleep 200"
    agent = hire(f"if [ ! -e '{signs}/asked' ]; then {first}; fi; echo Done.", "only")
    run = cluster.submit([agent | {"id": "work", "sandbox": {"write": [str(signs)]}}])
    wait_for(lambda: tokens(cluster.remote.status(run)), "the first call to be counted")

    with cluster.frozen(cluster.workers["only"]):
        (signs / "frozen").touch()
        wait_for((signs / "asked").exists, "the second call to be sent")
        wait_for(lambda: reasons(cluster.step(run, "work"))[0] == "lease_expired", "the lease to lapse")
    report = cluster.wait(run)

    assert (reasons(report.steps[0]), len(model.requests), tokens(report)) == (["lease_expired", "success"], 1, CALL)
