"""The command that adds a patchrelay project's repository."""

from farm.adapters.trackers.settings import LINEAR, LOCAL, STEERING, TRUST_KEYS
from farm.flows.problems import Place, Report, quoted
from farm.workflows.commands import repo_add
from farm.workflows.patchrelay.format import NOT_CARRIED, TRUST_LISTS
from farm.workflows.patchrelay.projects import Project

_STEERING = {"agentPrompted": "prompts", "commentCreated": "comments", "commentUpdated": "comments"}
_NO_DELEGATION = (
    "only Linear has delegation, so EVERY TICKET THAT HAS A STAGE'S STATUS IS TAKEN, and trusted_actors and"
    " trigger_events do not carry over; add a label to the filters to narrow that"
)


def command_for(project: Project, name: str, tracker: str, file: Place, report: Report) -> str:
    """Only the coordinator knows whether an OAuth app must be connected, and `repo add` then says so."""
    if tracker == LINEAR:
        return repo_add(name, str(project.path), {"tracker": LINEAR}, _for_linear(project, file, report))
    report.warn(file, _NO_DELEGATION, NOT_CARRIED)
    if tracker == LOCAL:
        return repo_add(name, str(project.path), {}, {"statuses": ",".join(_statuses(project, report))})
    return repo_add(name, str(project.path), {"tracker": tracker}, {})


def _for_linear(project: Project, file: Place, report: Report) -> dict[str, str]:
    written = project.settings
    if not (teams := written.get("issue_key_prefixes") or written.get("linear_team_ids")):
        report.warn(file, f"the project {quoted(project.id)} names no team; put its key in place of TEAM", "no_team")
    heard = (_STEERING.get(event) for event in written.get("trigger_events", ["agentPrompted"]))
    settings = {"teams": ",".join(teams or ["TEAM"]), STEERING: ",".join(dict.fromkeys(filter(None, heard))) or "none"}
    trusted = written.get("trusted_actors", {})
    for key, name in zip(TRUST_KEYS, TRUST_LISTS, strict=True):
        if any("," in value for value in trusted.get(name, ())):  # whose halves would each be trusted
            report.error(trusted.nodes[name], "a trusted name cannot have a comma; list that person by e-mail address")
        elif values := trusted.get(name):
            settings[key] = ",".join(values)
    return settings


def _statuses(project: Project, report: Report) -> list[str]:
    statuses: dict[str, str] = {}
    for definition in project.definitions:
        named = (
            it for stage in definition.stages for it in (stage.when_state, stage.active_state, stage.fallback_state)
        )
        for status in filter(None, named):
            if "," in status:
                message = f"the built-in tracker cannot have the status {quoted(status)}; rename it without the comma"
                report.warn(definition.place, message, NOT_CARRIED)
            else:
                statuses.setdefault(status.casefold(), status)
    return list(statuses.values())
