"""Which trackers there are, and what `repo add --set` takes for each."""

import re
from collections.abc import Mapping
from typing import Any

from farm import limits
from farm.errors import FarmError
from farm.flows.problems import either, quoted
from farm.flows.spelling import Speller
from farm.tickets.model import Settings

LOCAL, BEADS = "local", "beads"
GITEAS = ("gitea", "forgejo")
POLL_SECONDS = "pollIntervalSeconds"

_OWN_KEYS = {
    LOCAL: ("statuses",),
    BEADS: ("beadsDir",),
    **dict.fromkeys(GITEAS, ("serverUrl", "repository", "tokenVariable")),
}
_PLANNED = ("jira", "linear", "github")
_LISTS = tuple(f"filters.{it}" for it in ("parentStatuses", "issueTypes", "labels", "withoutLabels", "assignees"))
_TEXTS = (
    *("assignee", "transitionTo.parentStatus", "transitionTo.taskStatus"),
    *("templates.mailboxDescription", "templates.summaryComment", "templates.feedbackComment"),
)
_FASTEST_POLL, _SLOWEST_POLL = 0.05, 86_400


class BadSetting(FarmError):
    pass


def checked_kind(given: str) -> str:
    kind = given.strip().lower()
    if kind in _PLANNED:
        raise BadSetting(f"the tracker {kind} is not available in this version; use {either(_OWN_KEYS)}")
    if kind not in _OWN_KEYS:
        hint = Speller(_OWN_KEYS).hint(kind) or f"; use {either(_OWN_KEYS)}"
        raise BadSetting(f"no tracker is named {quoted(given)}{hint}")
    return kind


def check_settings(kind: str, settings: Mapping[str, str]) -> None:
    """No complaint repeats a value, which may be a token that was put in the wrong place."""
    known = (*_OWN_KEYS[kind], POLL_SECONDS, *_LISTS, *_TEXTS)
    for key, value in settings.items():
        if key not in known:
            raise BadSetting(f"the tracker {kind} has no setting {quoted(key)}{_hint(kind, key, known)}")
        if len(value) > limits.SETTING_CHARACTERS:
            raise BadSetting(f"{key} is over the limit of {limits.SETTING_CHARACTERS} characters")
        if "\0" in value or not (key.startswith("templates.") or value.isprintable()):
            raise BadSetting(f"{key} has a control character")
    poll_seconds(kind, settings)


def poll_seconds(kind: str, settings: Mapping[str, str]) -> float:
    given = settings.get(POLL_SECONDS, "1" if kind == LOCAL else "15").strip()
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", given[:20]) or not _FASTEST_POLL <= float(given[:20]) <= _SLOWEST_POLL:
        raise BadSetting(f"{POLL_SECONDS} must be a number from {_FASTEST_POLL} to {_SLOWEST_POLL}")
    return float(given[:20])


def task_config_of(settings: Mapping[str, str]) -> Settings:
    config: dict[str, Any] = {}
    for key, value in settings.items():
        if key in _LISTS or key in _TEXTS:
            section, _, name = key.rpartition(".")
            (config.setdefault(section, {}) if section else config)[name] = listed(value) if key in _LISTS else value
    return config


def listed(value: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, value.split(",")))))


def _hint(kind: str, key: str, known: tuple[str, ...]) -> str:
    if kind in GITEAS and key.lower() in ("token", "password"):
        return f"; a token is never stored: start the coordinator with FARM_{kind.upper()}_TOKEN"
    if owners := [other for other, keys in _OWN_KEYS.items() if key in keys]:
        return f"; it goes with --tracker {owners[0]}"
    by_last_part = {name.rpartition(".")[2]: name for name in known}
    return Speller(known, by_last_part).hint(key.removeprefix("taskConfig.")) or (
        f"; write {key.removeprefix('taskConfig.')}"
        if key.removeprefix("taskConfig.") in known
        else f"; use {either(known)}"
    )
