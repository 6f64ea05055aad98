import asyncio

import httpx
import pytest
from fastapi import HTTPException, Request

from farm.client.http import ApiRefused
from farm.core import limits
from farm.core.ids import new_run_id
from farm.server.bodies import read_body
from tests.support.cluster import TOKEN
from tests.support.engine import step


@pytest.fixture
def api(farm):
    with httpx.Client(base_url=farm.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False) as client:
        yield client


def submission(*steps, **keys):
    return {"flow": {"name": "flow", "steps": steps}, **keys}


def test_health_needs_no_token(farm):
    assert [httpx.get(f"{farm.url}/{it}", trust_env=False).status_code for it in ("healthz", "readyz")] == [200, 200]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (submission(), "at least 1"),
        (submission(step("a"), step("a")), "unique"),
        (submission(step("a", "b")), "unknown step 'b'"),
        (submission(step("a", "b"), step("b", "a")), "cycle"),
        (submission(step("a\0")), "id"),
        (submission(step("a"), id="../../etc"), "id"),
        (submission(step("a"), key="a\0"), "key"),
        ([], "object"),
    ],
)
def test_a_definition_that_the_engine_could_not_run_is_refused(api, body, complaint):
    response = api.post("/api/runs", json=body)
    assert response.status_code == 422
    assert complaint in response.json()["detail"]


def test_a_body_past_the_limit_is_refused(api):
    assert api.post("/api/runs", content=b" " * (limits.REQUEST_BYTES + 1)).status_code == 413


def test_a_sender_that_dies_in_mid_request_is_no_fault_of_the_coordinators():
    async def receive():
        return {"type": "http.disconnect"}

    with pytest.raises(HTTPException, match="cut short"):
        asyncio.run(read_body(Request({"type": "http"}, receive), 100, ""))


def test_a_submission_sent_again_after_a_lost_answer_starts_nothing(farm, api):
    body = submission(step("a"), id=new_run_id())
    assert api.post("/api/runs", json=body).json() == {"id": body["id"]}
    size = farm.wait(body["id"]).entries

    assert api.post("/api/runs", json=body).json() == {"id": body["id"]}
    assert farm.wait(body["id"]).entries == size


def test_a_prefix_of_two_runs_is_refused_with_both(api):
    ids = [new_run_id()[:11]] * 2
    for ending, prefix in zip("ab", ids, strict=True):
        api.post("/api/runs", json=submission(step("a"), id=prefix + ending)).raise_for_status()

    response = api.get(f"/api/runs/{ids[0]}")

    assert response.status_code == 404
    assert f"({ids[0]}a, {ids[0]}b)" in response.json()["detail"]


def test_only_an_attempts_own_log_can_be_asked_for(farm, api):
    run = farm.finish([{"id": "a", "command": "echo '<b>'"}]).id
    asked = [("a", 1), ("a", 0), ("a", 2), ("../a", 1)]

    replies = [api.get(f"/api/runs/{run}/log", params={"step": id, "attempt": number}) for id, number in asked]

    assert [reply.status_code for reply in replies] == [200, 404, 404, 404]
    assert (replies[0].text, replies[0].headers["content-type"]) == ("<b>\n", "text/plain; charset=utf-8")


def test_a_request_of_millions_of_tiny_values_is_refused_by_their_number(farm):
    def refusal(path, body):
        with pytest.raises(ApiRefused) as refused:
            farm.remote.connection.request("POST", path, content=body)
        return refused.value.status, str(refused.value)

    many = b"0," * 7_000_000
    for path, key in (("/runs", b"params"), ("/flows", b"flow"), ("/workflows", b"nodes")):
        status, cause = refusal(path, b'{"name": "\\\\", "%b": {"a": [%b0]}}' % (key, many))
        assert (status, "limit is 1,000,000 keys and values" in cause) == (413, True)
    step = b'{"id": "a", "type": "deterministic", "command": "true", "output": {"enum": [%b0]}}' % many[:3_200_000]
    assert refusal("/runs", b'{"flow": {"name": "a", "steps": [%b]}}' % step) == (413, cause)
    assert refusal("/runs", b'{"x": "\\"[%b"}' % many) == (422, "flow: Field required")
    status, cause = refusal("/runs", b'{"flow": {"name": "a", "steps": [%b0]}}' % many[:100_000])
    assert (status, cause.count("flow.steps.")) == (422, 10)
