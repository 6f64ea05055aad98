"""Repositories made by hand, and a description of a directory to compare them by."""

import os
import subprocess

_BY_HAND = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "tester",
    "GIT_AUTHOR_EMAIL": "tester@localhost",
    "GIT_COMMITTER_NAME": "tester",
    "GIT_COMMITTER_EMAIL": "tester@localhost",
}

REPOSITORY = (
    "git init -q -b main; printf 'deps/\\n*.log\\n' > .gitignore; seq 9 > tracked; git add -A; git commit -qm first"
)


def shell(directory, script):
    directory.mkdir(exist_ok=True)
    done = subprocess.run(["/bin/sh", "-ec", script], cwd=directory, env=os.environ | _BY_HAND, capture_output=True)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout)


def files_in(directory):
    """Each file's content and whether it is executable, or its target. Git's own folders are left out."""
    return {
        str(path.relative_to(directory)): (
            path.readlink() if path.is_symlink() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        )
        for path in directory.rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


def history_of(directory):
    return shell(
        directory,
        "git status --porcelain --branch; git for-each-ref; git log --all --format='%H %d'; git fsck --no-dangling",
    )
