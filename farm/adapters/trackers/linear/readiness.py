"""What is tried in Linear before a repository or a workflow is added."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

from farm.adapters.http.service import RESTART
from farm.adapters.trackers.linear.api import ApiModel, Forbidden, LinearApi
from farm.adapters.trackers.linear.workspace import Ref, Workspace
from farm.adapters.trackers.tracker import Refused, TrackerError

_WITHOUT = "say `mailboxes: false` in the workflow"


class _Team(ApiModel):
    auto_close_parent_issues: bool | None = None


class _Plan(ApiModel):
    subscription: Ref | None = None
    trial_ends_at: datetime | None = None


class _App(ApiModel):
    supports_agent_sessions: bool


def require_writing(api: LinearApi) -> None:
    """By a write to an issue that does not exist."""
    try:
        api.write("issueUpdate", {}, str(uuid4()))
    except Forbidden as refusal:
        raise Refused(f"farm may not write. {refusal}. Give its key or app the permission to write") from None
    except Refused:
        return


def check_mailboxes(api: LinearApi, workspace: Workspace) -> Iterator[str]:
    query = "query($id: String!) { it: team(id: $id) { autoCloseParentIssues } }"
    for team in workspace.teams.values():
        if api.one(_Team, query, id=team.id).auto_close_parent_issues:
            raise Refused(
                f"the team {team.key} closes an issue with its last sub-issue, and so would close tickets under way; "
                f"turn that off in the team's settings, or {_WITHOUT}"
            )
    with suppress(TrackerError):  # not every login may see the plan
        plan = api.one(_Plan, "{ it: organization { subscription { id } trialEndsAt } }")
        if not (plan.subscription or plan.trial_ends_at):
            yield f"Linear's free plan limits issues, and each node's mailbox is one; to spare them, {_WITHOUT}"


def check_sessions(api: LinearApi, secret_variable: str) -> Iterator[str]:
    if not api.one(_App, "{ it: viewer { supportsAgentSessions } }").supports_agent_sessions:
        yield (
            "Linear opens no agent sessions for this app, so nobody can answer or stop farm there; in the app's "
            "settings, turn on the webhook FARM_PUBLIC_URL/webhooks/linear with agent session events"
        )
    if not os.environ.get(secret_variable, "").strip():
        yield (
            f"the coordinator has no {secret_variable}, so it turns Linear's webhooks away and answers sessions "
            f"too late; set it to the webhook's signing secret, and {RESTART}"
        )
