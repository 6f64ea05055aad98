"""Tickets in the built-in tracker, and the bare repository that gets their branches."""

import json
import subprocess
from typing import Any
from uuid import uuid4

from drill.ground import Ground
from drill.waiting import until
from farm.client.api import TicketName
from farm.core.model.ticket_report import TicketReport
from farm.tickets.format.load import load_workflow

_REPO = "shop"
_ANSWERS = 3  # to one ticket


class Tickets:
    def __init__(self, ground: Ground) -> None:
        self._ground, self._remote = ground, ground.remote
        self._repository = ground.directory / f"{_REPO}.git"
        self.keys: list[str] = []  # of those that the farm said it had taken

    def set_up(self, workflow: dict[str, Any]) -> None:
        self._git("init", "--bare", "--initial-branch=main")
        first = "commit refs/heads/main\ncommitter drill <drill@example.com> 0 +0000\ndata 0\n"
        self._git("fast-import", input=f"{first}M 644 inline trail\ndata 0\n")
        self._remote.add_repository(_REPO, str(self._repository), tracker="local")
        draft = self._ground.directory / "workflow.yaml"
        draft.write_text(json.dumps(workflow | {"repos": [_REPO]}, ensure_ascii=False), encoding="utf-8")
        self._remote.add_workflow(load_workflow(draft)[0])

    def new(self) -> None:
        # `Api.new_ticket` would give each try an id of its own, and so make a second ticket if an answer is lost.
        body = {"id": uuid4().hex, "repo": _REPO, "title": "Add to the trail", "labels": ["farm"]}
        made = until("a ticket to be taken", lambda: self._remote.connection.request("POST", "/tickets", json=body))
        self.keys.append(made.json()["key"])

    def report(self, key: str) -> TicketReport:
        return self._remote.ticket(TicketName(key))

    def is_over(self, key: str) -> bool:
        """Has a ticket try again whose visits have broken. Whether they had reason to is for the audit to judge."""
        ticket = self.report(key)
        if ticket.question and ticket.question.need == "stuck":
            if sum(it.kind == "approved" for it in ticket.history) >= _ANSWERS:
                return True
            self._remote.say_to_ticket("approve", TicketName(key), "")
        return ticket.ended_at is not None and not ticket.unsent_writes

    def trail(self, key: str) -> list[str] | None:
        """The lines on its branch, if it has one."""
        try:
            return self._git("show", f"farm/{key}:trail").split()
        except subprocess.CalledProcessError:
            return None

    def _git(self, *arguments: str, input: str = "") -> str:
        command, env = ["git", f"--git-dir={self._repository}", *arguments], self._ground.environment
        return subprocess.run(command, input=input, env=env, capture_output=True, text=True, check=True).stdout
