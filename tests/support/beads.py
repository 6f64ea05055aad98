"""A Beads store for the stand-in `bd`."""

import json
import os
import shlex
import sys

from tests.support import bd


class BeadsStore:
    def __init__(self, root):
        self.directory, programs = root / ".beads", root / "bin"
        self.directory.mkdir()
        programs.mkdir()
        self.program = programs / "bd"
        self.program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", bd.__file__])} "$@"\n')
        self.program.chmod(0o755)
        self.path = f"{programs}{os.pathsep}{os.environ['PATH']}"  # for whoever is to find it
        self._save({})
        self.answer_with("array")

    def answer_with(self, form):
        (self.directory / "form").write_text(form)

    def new_issue(self, title, body="", labels=()):
        issues = self._issues()
        key = f"bd-a{len(issues)}"
        self._save(issues | {key: bd.new_issue(key, title, body, labels)})
        return key

    def block(self, key, by):
        issues = self._issues()
        issues[key]["blockers"].append(by)
        self._save(issues)

    def last_environment(self):
        return json.loads((self.directory / "environment").read_text())

    def _issues(self):
        return json.loads((self.directory / "issues.json").read_text())

    def _save(self, issues):
        (self.directory / "issues.json").write_text(json.dumps(issues))
