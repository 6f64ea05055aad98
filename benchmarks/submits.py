"""How soon a run starts on a repository of 50,000 files and 300 MB of history, beside `git worktree add`."""

import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rig import throw_away_farm
from farm.client.api import Api
from farm.core.home import home_of
from farm.core.settings import Settings

FOLDERS, FILES_EACH, FILE_BYTES = 1000, 50, 2048
COMMITS, COMMIT_BYTES, TAG_EVERY = 2500, 100_000, 10
ROUNDS = 5
WHO = "benchmark <benchmark@localhost> 1700000000 +0000"


def git(root: Path, *arguments: str | Path) -> None:
    who = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@localhost", "-c", "commit.gpgSign=false")
    subprocess.run(["git", *who, *arguments], cwd=root, check=True)


def history() -> Iterator[bytes]:
    """As `git fast-import` reads it. Nothing in it can be compressed to less than half."""
    chance = random.Random(1)

    def file(path: str, content: bytes) -> bytes:
        return f"M 100644 inline {path}\ndata {len(content)}\n".encode() + content

    for number in range(COMMITS):
        yield f"commit refs/heads/main\ncommitter {WHO}\ndata 0\n".encode()
        for at in range(0 if number else FOLDERS * FILES_EACH):
            folder = at // FILES_EACH
            yield file(f"{folder // 25}/{folder}/{at}.txt", chance.randbytes(FILE_BYTES // 2).hex().encode())
        yield file("data", chance.randbytes(COMMIT_BYTES))
        if not number % TAG_EVERY:
            yield f"tag v{number}\nfrom refs/heads/main\ntagger {WHO}\ndata 0\n".encode()


def make_repository(root: Path) -> None:
    git(root.parent, "init", "-q", "-b", "main", root)
    with subprocess.Popen(["git", "fast-import", "--quiet"], cwd=root, stdin=subprocess.PIPE) as importing:
        assert importing.stdin
        importing.stdin.writelines(history())
    git(root, "reset", "-q", "--hard")


def add_a_work_tree(root: Path) -> float:
    began = time.perf_counter()
    git(root, "worktree", "add", "-q", "--detach", place := root.with_name("work-tree"))
    took = time.perf_counter() - began
    git(root, "worktree", "remove", place)
    return took


def start_a_run(api: Api, root: Path, *arguments: str) -> tuple[float, float, str]:
    """Seconds from typing `farm submit` until it returns and until the step runs, and what it has sent."""
    (flow := root.with_name("flow.yaml")).write_text("steps: [{id: first, command: date +%s.%N}]")
    began, submitting = time.time(), [sys.executable, "-m", "farm", "submit", flow, *arguments]
    said = subprocess.run(submitting, cwd=root, capture_output=True, text=True, check=True)
    returned = time.time()
    output = api.wait(said.stdout.strip()).steps[0].output
    assert isinstance(output, dict)
    while any(
        it for place in ("checkouts", "scratch") for it in home_of(api.settings).glob(f"workers/*/{place}/[!.]*")
    ):
        time.sleep(0.1)  # until its checkout is removed, which would slow what is measured next
    sent = re.search("tree: (.*?), for", said.stderr)
    return returned - began, float(str(output["stdout_tail"])) - began, sent[1] if sent else ""


def main() -> None:
    with throw_away_farm() as rig:
        api, root = Api(Settings()), rig.directory / "repository"
        make_repository(root)
        rows = {"the first, from the working tree": [(add_a_work_tree(root), *start_a_run(api, root))]}
        subprocess.run([sys.executable, "-m", "farm", "repo", "add", "large", root], capture_output=True, check=True)
        for _ in range(ROUNDS):
            for name, arguments in (("a later one", ()), ("a later one, with `--repo`", ("--repo", "large"))):
                for changed in ("0/0/0.txt", "1/25/1250.txt"):
                    git(root, "commit", "-qam", "Add a line", "--allow-empty")
                    with (root / changed).open("a") as file:
                        file.write("\none more line\n")
                rows.setdefault(name, []).append((add_a_work_tree(root), *start_a_run(api, root, *arguments)))
    print(f"\nSeconds on {FOLDERS * FILES_EACH:,} files and {COMMITS:,} commits, median of {ROUNDS}\n")
    print("| run | sent | `git worktree add` | `farm submit` | to its first step | more than git |")
    print("|---|---|---|---|---|---|")
    for name, rounds in rows.items():
        by_git, submit, start = (statistics.median(it[number] for it in rounds) for number in range(3))
        print(f"| {name} | {rounds[-1][3]} | {by_git:.2f} | {submit:.2f} | {start:.2f} | {start - by_git:.2f} |")


if __name__ == "__main__":
    main()
