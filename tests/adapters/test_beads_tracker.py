"""What is particular to Beads. Only the first test runs the real `bd`, which needs a Dolt server for all but help."""

import fcntl
import re
import subprocess
from itertools import count
from unittest.mock import Mock

import pytest

from farm.adapters.trackers.beads import tracker as beads
from farm.adapters.trackers.beads.tracker import BeadsTracker
from farm.adapters.trackers.tracker import NoTransition, Refused, TrackerError
from farm.core import limits
from tests.support import bd
from tests.support.beads import BeadsStore
from tests.support.tools import tool


@pytest.fixture
def store(tmp_path, monkeypatch):
    store = BeadsStore(tmp_path)
    monkeypatch.setenv("PATH", store.path)
    return store


@pytest.fixture
def tracker(store):
    return BeadsTracker(str(store.directory))


@pytest.mark.parametrize("command", bd.FLAGS)
def test_the_real_program_has_each_command_and_flag_that_the_stand_in_lets_farm_use(command, tmp_path):
    asking = [tool("beads", "bd"), *command.split(), "--help"]
    text = subprocess.check_output(asking, cwd=tmp_path, env={"HOME": str(tmp_path)}, text=True)
    listed = re.findall(r"^ +(?:-\w, )?(--[\w-]+)( \w+)?  ", text.partition("\nFlags:")[2], re.MULTILINE)
    types = {flag + ("=" if kind else ""): kind.strip() for flag, kind in listed}

    assert f"Usage:\n  bd {command} " in text
    assert {"--json", *bd.FLAGS[command].split()} <= types.keys()
    for flag in bd.FLAGS[command].split():  # only a list is read as CSV, and only labels are quoted for that
        assert (types[flag] == "strings") == bool(re.search("label.?=", flag))


@pytest.mark.parametrize("form", ["object", "envelope"])
def test_the_other_forms_of_output_are_read_too(store, tracker, form):
    key = store.new_issue("a ticket")
    store.answer_with(form)

    assert tracker.comments(key) == []
    tracker.set_status(tracker.add_mailbox(key, "build", "", "wf:ship"), "closed")
    assert tracker.candidates() == [tracker.ticket(key)]


def test_bd_and_agents_are_pointed_at_the_store_and_get_none_of_farms_secrets(store, tracker, monkeypatch):
    monkeypatch.setenv("BEADS_DB", "another.db")
    monkeypatch.setenv("FARM_GITEA_TOKEN", "a-token")
    tracker.check_access()

    assert tracker.agent_env() == {"BEADS_DIR": str(store.directory), "BEADS_DB": "", "BD_DB": ""}
    assert tracker.agent_env().items() <= store.last_environment().items()
    assert "FARM_GITEA_TOKEN" not in store.last_environment()


def test_an_unknown_status_and_closing_a_blocked_ticket_are_no_transitions(store, tracker):
    key = store.new_issue("blocked")
    store.block(key, by=store.new_issue("blocker"))

    assert 'no status "Review"' in tracker.objections(["hooked", "Review"], [])[0]
    for status in ("Review", "closed"):
        with pytest.raises(NoTransition):
            tracker.set_status(key, status)


@pytest.mark.parametrize(
    ("script", "kind", "words"),
    [
        ("echo 'dolt is not installed (not found in PATH)' >&2; exit 1", TrackerError, "dolt is not installed"),
        ("echo 'Error resolving bd-1: no issue found' >&2; echo '[]'", Refused, "no issue found"),
        ("echo Updated", TrackerError, "not the JSON"),
    ],
)
def test_a_write_that_bd_does_not_confirm_is_an_error_whatever_the_exit_code(store, tracker, script, kind, words):
    store.program.write_text(f"#!/bin/sh\n{script}\n")

    with pytest.raises(TrackerError, match=words) as error:
        tracker.assign("bd-1", "ann")
    assert type(error.value) is kind


def test_a_store_that_another_process_has_is_waited_for_but_not_for_ever(store, tracker, monkeypatch):
    key = store.new_issue("wanted")
    with (store.directory / "issues.json").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        monkeypatch.setattr(beads, "time", Mock(monotonic=count(step=limits.TRACKER_SECONDS / 2).__next__))
        with pytest.raises(TrackerError, match="locked by another"):
            tracker.ticket(key)
        monkeypatch.setattr(beads, "time", Mock(monotonic=lambda: 0, sleep=lambda _: held.close()))
        assert tracker.ticket(key).title == "wanted"


def test_a_bd_that_hangs_or_is_missing_is_named(store, tracker, monkeypatch):
    monkeypatch.setattr(limits, "TRACKER_SECONDS", 0.1)
    store.program.write_text("#!/bin/sh\nexec sleep 300\n")

    with pytest.raises(TrackerError, match="more than the limit"):
        tracker.candidates()
    monkeypatch.setenv("PATH", str(store.directory))
    with pytest.raises(TrackerError, match="coordinator's PATH"):
        tracker.candidates()
