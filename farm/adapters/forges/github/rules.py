"""What GitHub asks of a merge into a branch: by the repository's settings, rulesets and classic protection."""

from typing import get_args
from urllib.parse import quote

from pydantic import TypeAdapter

from farm.adapters.forges.github.api import GitHubApi, Graph
from farm.adapters.trackers.tracker import Refused
from farm.core.model.pull_request import MergeMethod, MergeRules
from farm.core.model.record import Record

# Of classic protection, REST shows these only to an administrator, if at all.
_HIDDEN = """query($owner: String!, $name: String!, $branch: String!, $ref: String!) {
  repository(owner: $owner, name: $name) {
    mergeQueue(branch: $branch) { configuration { mergeMethod } }
    ref(qualifiedName: $ref) { refUpdateRule { requiresLinearHistory } }
  }
}"""
_UNTOLD = (403, 404)  # by a plan or a server that has no such thing, or to this token


class _Context(Record):
    context: str


class _Parameters(Record):
    allowed_merge_methods: tuple[str, ...] | None = None
    merge_method: str = ""  # of a queue
    required_status_checks: tuple[_Context, ...] = ()
    strict_required_status_checks_policy: bool = False


class _Rule(Record):
    type: str
    ruleset_id: int = 0
    parameters: _Parameters = _Parameters()


class _Ruleset(Record):
    current_user_can_bypass: str = ""


class _Required(Record):
    contexts: tuple[str, ...] = ()
    enforcement_level: str = ""
    strict: bool | None = None


class _Protection(Record):
    required_status_checks: _Required | None = None


class _Branch(Record):
    protection: _Protection = _Protection()


class _Configuration(Graph):
    merge_method: str | None = None


class _Queue(Graph):
    configuration: _Configuration | None = None


class _UpdateRule(Graph):
    requires_linear_history: bool


class _Ref(Graph):
    ref_update_rule: _UpdateRule | None = None


class _Repository(Graph):
    merge_queue: _Queue | None = None
    ref: _Ref | None = None


class _Hidden(Graph):
    repository: _Repository = _Repository()


_RULES, _RULESET = TypeAdapter(list[_Rule]), TypeAdapter(_Ruleset)
_BRANCH, _REQUIRED = TypeAdapter(_Branch), TypeAdapter(_Required)


def read_rules(api: GitHubApi, base: str) -> MergeRules:
    branch, hidden = quote(base, safe=""), _hidden(api, base)
    pages = api.pages(f"/rules/branches/{branch}", expecting=_UNTOLD)
    rules = [it for page in pages if page.status == 200 for it in page.read(_RULES)]
    classic = _classic_checks(api, branch)
    checks = (*classic.contexts, *(it.context for rule in rules for it in rule.parameters.required_status_checks))
    # Either kind of rule lets a branch lag unless it also requires a check.
    terms = [it.parameters for it in rules if it.parameters.required_status_checks]
    return MergeRules(
        methods=_methods(api, rules, hidden),
        checks=tuple(dict.fromkeys(checks)),
        up_to_date=any(it.strict_required_status_checks_policy for it in terms) or classic.strict,
        queue=hidden.merge_queue is not None or any(it.type == "merge_queue" for it in rules),
        may_merge=False if any(_bars_farm(api, it) for it in rules) else None,
    )


def _hidden(api: GitHubApi, base: str) -> _Repository:
    try:
        return api.query(_HIDDEN, _Hidden, **api.names, branch=base, ref=f"refs/heads/{base}").repository
    except Refused:  # by an Enterprise Server from before merge queues
        return _Repository()


def _classic_checks(api: GitHubApi, branch: str) -> _Required:
    reply = api.get(f"/branches/{branch}", expecting=(301, 404))
    told = reply.read(_BRANCH).protection.required_status_checks if reply.status == 200 else None
    if not told or not told.contexts or told.enforcement_level == "off":
        return _Required(strict=False)
    reply = api.get(f"/branches/{branch}/protection/required_status_checks", expecting=_UNTOLD)
    return reply.read(_REQUIRED) if reply.status == 200 else told


def _methods(api: GitHubApi, rules: list[_Rule], hidden: _Repository) -> list[MergeMethod] | None:
    """A queue has one of its own."""
    queue, classic = hidden.merge_queue and hidden.merge_queue.configuration, hidden.ref and hidden.ref.ref_update_rule
    own = (
        queue.merge_method
        if queue
        else next((it.parameters.merge_method for it in rules if it.type == "merge_queue"), "")
    )
    if own:
        return [it for it in get_args(MergeMethod) if it == own.lower()] or None
    project = api.project()
    allowed = {
        "merge": project.allow_merge_commit,
        "squash": project.allow_squash_merge,
        "rebase": project.allow_rebase_merge,
    }
    if (classic and classic.requires_linear_history) or any(it.type == "required_linear_history" for it in rules):
        allowed["merge"] = False
    for listed in filter(None, (it.parameters.allowed_merge_methods for it in rules)):
        allowed |= {name: False for name in allowed if name not in listed}
    if set(allowed.values()) == {None}:
        return None
    return [it for it in get_args(MergeMethod) if allowed[it] is not False]


def _bars_farm(api: GitHubApi, rule: _Rule) -> bool:
    """The rule "Restrict updates" leaves the branch to those who may bypass it."""
    if rule.type != "update":
        return False
    reply = api.get(f"/rulesets/{rule.ruleset_id}", expecting=_UNTOLD)
    return reply.status == 200 and reply.read(_RULESET).current_user_can_bypass == "never"
