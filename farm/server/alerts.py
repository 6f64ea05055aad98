"""Notices about the farm itself: short disks, sick workers, and folders that are about to go. Each once a day."""

from collections.abc import Iterator
from contextlib import suppress

from redis import RedisError

from farm.coordinator.jobs import outbox
from farm.coordinator.jobs.runner import Pause
from farm.coordinator.notices import Notice
from farm.coordinator.services import Services
from farm.core import limits
from farm.core.clock import now_ms
from farm.core.disk import room_in
from farm.core.expiry import TO_KEEP
from farm.tasks.presence import Presence

_LOOK_SECONDS = 60


def add_alert_job(services: Services) -> None:
    def look() -> Pause:
        for notice in _troubles(services):
            send(services, notice)
        return Pause(_LOOK_SECONDS)

    if services.notifies:
        services.jobs.repeat("alerts", look)


def send(services: Services, notice: Notice) -> None:
    if services.notifies:
        with services.database.connect() as connection:
            outbox.enqueue(connection, [notice.job()])
        services.jobs.wake()


def _troubles(services: Services) -> Iterator[Notice]:
    day = now_ms() // limits.DAY_MS
    for folder in (services.home / "logs", services.store.path):
        if (room := room_in(folder)).is_short:
            news, detail = "the coordinator is short of disk", f"The disk of {folder} has {room}."
            yield Notice("disk_short", f"{day}", "farm", news, detail, ["farm gc --older-than 7d"])
    with suppress(RedisError):
        for it in Presence(services.redis).workers(services.lease_ms).values():
            if it.sickness:
                detail = f"{it.name} on {it.host} takes no steps, since {it.sickness}"
                yield Notice("worker_sick", f"{it.id} {day}", "farm", "a worker is sick", detail)
            for words in it.expiring:
                news, detail = "old files on a worker are about to go", f"On {it.host}, {words}; {TO_KEEP}."
                folder_and_day = words.rsplit(maxsplit=2)[0]  # a short notice may come and go with each big step
                yield Notice("removal_due", f"{it.host} {folder_and_day}", "farm", news, detail)
