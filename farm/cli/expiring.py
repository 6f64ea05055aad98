"""Tells a person, as they work in a home, what is about to be removed from it."""

import os
from contextlib import suppress

from farm.cli.views.output import print_note
from farm.core.expiry import TO_KEEP, first_notice_of_retention, is_routine, notices_in, tidy_home
from farm.core.home import home_of, opened_in, place_of_home
from farm.core.settings import Settings
from farm.core.text import printable

_SHOWN = 3


def note_first_notice(settings: Settings) -> None:
    """Nobody reads the local farm's log, and its user has been told that runs stay until `farm gc`."""
    with suppress(OSError):
        if words := first_notice_of_retention(place_of_home(settings)).read_text(errors="replace"):
            print_note(printable(f"warning: {words}"))


def note_what_expires(settings: Settings, *, opening: str | None = None) -> None:
    """A command that is `opening` a run's files tidies first, since this host may have no worker to do that."""
    home = home_of(settings)
    if opening:
        with suppress(OSError):
            os.utime(opened_in(home, opening))  # which keeps it
        tidy_home(home, settings.days_for_failed_work)
    note_first_notice(settings)
    notices = [it for it in notices_in(home) if opening or not is_routine(it)]
    for notice in notices[:_SHOWN]:
        print_note(printable(f"warning: {notice}; {TO_KEEP}"))
    if len(notices) > _SHOWN:
        print_note(f"`farm doctor` lists {len(notices) - _SHOWN:,} more.")
