"""Everything that is judged about a new run before anything is journaled. It may block, so not on the loop's thread."""

from pydantic import JsonValue

from farm.core import limits
from farm.core.errors import BadInput
from farm.core.model.evaluation import Query
from farm.core.model.flow import Flow
from farm.core.model.run_journal import RunStarted
from farm.core.model.submission import Submission
from farm.flows.expressions.evaluator import Evaluator
from farm.flows.expressions.templates import fill, spans
from farm.flows.params import check_params, with_defaults


class BadKey(BadInput):
    pass


class KeyNotEvaluated(BadKey):
    """Another try may do better."""


def first_entry(submission: Submission, started_by: str, evaluator: Evaluator, event: JsonValue = None) -> RunStarted:
    """Raises `BadParams` or `BadKey`."""
    flow = submission.flow
    check_params(flow, submission.params)
    return RunStarted(
        at=0,
        flow=flow,
        started_by=started_by,
        key=submission.key,
        attachment=submission.attachment,
        snapshot=submission.snapshot,
        repo=submission.repo,
        ref=submission.ref,
        project=submission.project and f"tree:{submission.project}",  # which no added repository is named
        params=submission.params,
        fresh_setup=submission.fresh,
        priority=submission.priority,
        judges_merges=True,
        event=event,
        slot=_slot(flow, {"params": with_defaults(flow, submission.params), "event": event}, evaluator),
    )


def _slot(flow: Flow, scope: dict[str, JsonValue], evaluator: Evaluator) -> str | None:
    if flow.concurrency is None:
        return None
    key = flow.concurrency.key or flow.name
    if flow.concurrency.key and flow.options.templates and (expressions := tuple(it for _, _, it in spans(key))):
        query = Query(scope=scope | {"steps": {}, "ticket": None}, expressions=expressions)
        evaluation = evaluator.ask(query, f"key of {flow.name}").result()
        if evaluation.error:
            refusal = KeyNotEvaluated if evaluation.by_mishap else BadKey
            raise refusal(f"the concurrency key has no value: {evaluation.error}")
        key = fill(key, evaluation.values)
    if not (key.isprintable() and 0 < len(key) <= limits.NAME_CHARACTERS):
        raise BadKey(f"the concurrency key must come to 1 to {limits.NAME_CHARACTERS} printable characters")
    return key
