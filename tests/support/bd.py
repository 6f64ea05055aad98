"""A stand-in for `bd`, written from its help. It knows only what farm uses, and keeps its issues in BEADS_DIR.

The file `form` there picks the shape of its output, and `environment` is given its variables.
"""

import csv
import fcntl
import json
import os
import sys

FLAGS = {  # those with = take a value
    "ready": "--limit=",
    "list": "--flat --all --no-parent --limit= --parent=",
    "show": "",
    "create": "--title= --type= --parent= --labels= --no-inherit-labels --body-file=",
    "update": "--status= --assignee= --add-label= --remove-label= --body-file= --allow-empty-description",
    "close": "",
    "comments": "",
    "comments add": "--file= --author=",
}
DEFAULT_LIMIT = 7  # lower than the real ones, so that few issues show a listing that was cut


def fail(message):
    sys.exit(json.dumps({"error": message}))


def parse(arguments):
    command = "comments add" if arguments[:2] == ["comments", "add"] else arguments[0]
    flags, ids, rest = {}, [], iter(arguments[len(command.split()) :])
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            ids += rest
        elif not word.startswith("-"):
            ids.append(word)
        elif name + equals in ["--json", *FLAGS[command].split()]:
            flags.setdefault(name, []).append(value)
        else:
            fail(f"unknown flag: {name}")
    return command, flags, ids


class Command:
    def __init__(self, issues, flags, ids):
        self.issues, self.flags, self.ids = issues, flags, ids

    def ready(self):
        return self._limited(it for it in self.issues.values() if it["status"] == "open" and not self._blocked(it))

    def list(self):
        if "--flat" not in self.flags:
            print("a tree, whatever --json says")
        found = [it for it in self.issues.values() if "--all" in self.flags or it["status"] != "closed"]
        if "--parent" in self.flags:
            parent = self._issue(self._value("--parent"))["id"]
            found = [it for it in found if it.get("parent") == parent]
        return self._limited(it for it in found if not ("--no-parent" in self.flags and "parent" in it))

    def show(self):
        return [self._issue()]

    def create(self):
        parent = self._issue(self._value("--parent"))
        key = f"{parent['id']}.{1 + sum(it.get('parent') == parent['id'] for it in self.issues.values())}"
        labels = self._items("--labels") + ([] if "--no-inherit-labels" in self.flags else parent["labels"])
        issue = new_issue(key, self._value("--title"), self._text("--body-file"), labels)
        return self.issues.setdefault(key, issue | {"parent": parent["id"]})

    def update(self):
        issue = self._issue()
        issue |= {name: self._value(f"--{name}") for name in ("status", "assignee") if f"--{name}" in self.flags}
        if "--body-file" in self.flags:
            issue["description"] = self._text("--body-file")
        issue["labels"] = sorted({*issue["labels"], *self._items("--add-label")} - {*self._items("--remove-label")})
        return [issue]

    def close(self):
        if self._blocked(issue := self._issue()):
            fail(f"cannot close {issue['id']}: blocked by open issues")
        issue["status"] = "closed"
        return [issue]

    def comments(self):
        return self._issue()["comments"] or None

    def comments_add(self):
        comment = {"author": self._value("--author"), "text": self._text("--file")}
        self._issue()["comments"].append(comment)
        return comment

    def _issue(self, key=None):
        key = key or self.ids[0]
        return self.issues.get(key) or fail(f'no issue found matching "{key}"')

    def _blocked(self, issue):
        return any(self.issues[key]["status"] != "closed" for key in issue["blockers"])

    def _limited(self, issues):
        return [*issues][: int(self.flags.get("--limit", [DEFAULT_LIMIT])[-1]) or None]

    def _value(self, flag):
        return self.flags[flag][-1]

    def _items(self, flag):
        return [item for row in csv.reader(self.flags.get(flag, ())) for item in row]

    def _text(self, flag):
        with open(self._value(flag), encoding="utf-8", newline="") as file:  # noqa: PTH123 - pathlib is slow to import
            return file.read()


def new_issue(key, title, description, labels):
    texts = {"id": key, "title": title, "description": description, "status": "open", "issue_type": "task"}
    return texts | {"labels": [*labels], "blockers": [], "comments": []}


def main():
    os.chdir(os.environ["BEADS_DIR"])
    command, flags, ids = parse(sys.argv[1:])
    with open("issues.json", "r+") as store, open("environment", "w") as noted, open("form") as form_file:  # noqa: PTH123
        try:
            fcntl.flock(store, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fail("the database is locked by another process")
        json.dump({name: it for name, it in os.environ.items() if name.startswith(("BEADS_", "BD_", "FARM_"))}, noted)
        issues, form = json.load(store), form_file.read()
        result = getattr(Command(issues, flags, ids), command.replace(" ", "_"))()
        store.seek(0)
        store.truncate()
        store.write(json.dumps(issues))
    if form == "object" and command in ("show", "update", "close"):
        result = result[0]
    print(json.dumps({"schema_version": 1, "data": result} if form == "envelope" else result))


if __name__ == "__main__":
    main()
