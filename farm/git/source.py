"""A repository's address and its refs, and git as it reaches them: with the credentials of the coordinator's user."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from farm.core import limits
from farm.core.text import printable
from farm.git.command import Git, GitError, Streams
from farm.git.store import Store
from farm.git.working_tree import UsersGit

_SYMBOLIC = "ref: "
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*(\.[A-Za-z0-9_-]+)*")
_NAME_CHARACTERS = 64
_CAUSE_BYTES = 2000
_LOGIN = re.compile(r"([a-z][a-z0-9+.-]*://)([^/]*)@(.*)", re.IGNORECASE)
_NEVER_ASKING = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}
# The shell's own printf, so the password is in no process's arguments.
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$FARM_GIT_USER" "$FARM_GIT_PASSWORD"; }; f"""


@dataclass(frozen=True)
class HostRefs:
    commits: dict[str, str]  # by full name
    targets: dict[str, str]  # of the symbolic ones

    def find(self, ref: str | None) -> tuple[str | None, str]:
        """Its commit, if it is there, and its full name."""
        names = spellings_of(ref)
        name = next((name for name in names if name in self.commits), names[0])
        return self.commits.get(f"{name}^{{}}") or self.commits.get(name), self.targets.get(name, name)


def list_refs(git: Git, url: str, *names: str) -> HostRefs:
    """Those with these names. An annotated tag comes with its commit too."""
    listed = git.text("ls-remote", "--symref", "--", url, *names, *(f"{name}^{{}}" for name in names))
    pairs = [line.partition("\t")[::2] for line in listed.splitlines()]
    commits = {name: value for value, name in pairs if not value.startswith(_SYMBOLIC)}
    if not all(map(is_commit_id, commits.values())):
        raise GitError("it is a SHA-256 repository, and farm carries only SHA-1 ones")
    targets = {name: value.removeprefix(_SYMBOLIC) for value, name in pairs if value.startswith(_SYMBOLIC)}
    return HostRefs(commits, targets)


def spellings_of(ref: str | None) -> list[str]:
    """The full names that it may stand for. The first that is there counts."""
    return [ref, f"refs/heads/{ref}", f"refs/tags/{ref}"] if ref else ["HEAD"]


def is_commit_id(ref: str) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]{40}", ref))


def branch_in(full_name: str) -> str | None:
    return full_name.removeprefix("refs/heads/") if full_name.startswith("refs/heads/") else None


def lack_of(ref: str | None) -> str:
    """Completes "the repository has ..."."""
    return f"no branch or tag {ref!r}" if ref else "no commit on its default branch"


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name) or len(name) > _NAME_CHARACTERS:
        raise GitError(
            f"{name!r} cannot name a repository: use up to {_NAME_CHARACTERS} letters, digits, dashes, underscores "
            "and inner dots. `farm repo list` shows those that were added"
        )
    return name


def checked_ref(ref: str) -> str:
    if not ref.isprintable() or len(ref) > limits.NAME_CHARACTERS or re.search(r"^$|^[-+]|[ ~^:?*\[\\]|\.\.|@\{", ref):
        raise GitError(f"{ref!r} is not the name of a branch or tag, or a commit's full id")
    return ref


@dataclass(frozen=True)
class Source:
    url: str  # fit to be shown
    login: tuple[str, str] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, given: str) -> "Source":
        """No complaint repeats what was given."""
        if not given.isprintable() or not re.match(r"/|[\w.@\[][^/]*:(?!:)", given) or re.match(r"[\w+.-]+::", given):
            raise GitError("a repository is a URL, such as https://host/team/shop.git, or a path that starts with /")
        found = _LOGIN.fullmatch(given)
        over_http = given.lower().startswith(("http://", "https://"))
        if over_http and re.search(r"[?#]|^\w+://[^/@]*:[^/@]*/.*@", given):
            raise GitError("the URL has a ?, a # or a / in its password; write them as %3F, %23 and %2F")
        if not found or not (over_http or ":" in found[2]):
            return cls(given)
        if not over_http:
            raise GitError("only an http or https URL can hold a password; leave it out, and use a key")
        user, _, password = map(unquote, found[2].partition(":"))  # a token may stand for the user, so both are hidden
        if not (user + password).isprintable():
            raise GitError("the URL's user or password has a control character")
        return cls(found[1] + found[3], (user, password))


def git_for(store: Store, source: Source, seconds: float | None = None) -> UsersGit:
    """The store, with all that it takes to reach the source. `seconds` is a limit for each command."""
    config, env = {**store.git.config, "fetch.prune": "false"}, dict(_NEVER_ASKING)
    if source.login:
        # Only for this host, since git follows redirects. The empty one keeps the user's helpers from storing it.
        host = "/".join(source.url.split("/")[:3])
        config |= {f"credential.{host}.helper": "", f"credential.{host}/.helper": _HELPER}
        env |= {"FARM_GIT_USER": source.login[0], "FARM_GIT_PASSWORD": source.login[1]}
    if source.url.startswith(("/", "file://")):
        env["GIT_NO_LAZY_FETCH"] = "0"  # a partial clone may ask its own origin for what it lacks
    return UsersGit(store.path, config=config, env=env, launch=partial(_launch_without_terminal, source, seconds))


def _launch_without_terminal(
    source: Source, seconds: float | None, argv: Sequence[str], env: Mapping[str, str], cwd: Path, streams: Streams
) -> int:
    """In a session of its own, so ssh finds no terminal to ask on, and ends with git."""
    # Git runs the user's helpers, and those have no need of farm's own secrets.
    env = {name: it for name, it in env.items() if not name.startswith("FARM_") or name.startswith("FARM_GIT_")}
    stdin, stdout, stderr = streams
    seconds = seconds or limits.REPOSITORY_FETCH_SECONDS
    with subprocess.Popen(
        argv, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    ) as process:
        try:
            code = process.wait(seconds)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM)
            raise GitError(f"git took more than the limit of {seconds} s") from None
    if code:
        stderr.seek(0)  # the cause comes first, and general advice after a blank line
        cause = stderr.read(_CAUSE_BYTES).decode(errors="replace").strip().partition("\n\n")[0]
        if source.login and (secret := source.login[1] or source.login[0]):  # a host may say it back
            cause = cause.replace(secret, "***")
        if "promisor remote" in cause:
            raise GitError("it is a partial clone, and its origin does not give what it lacks; add that one instead")
        causes = (line.strip() for line in cause.splitlines() if not line.startswith("warning:"))
        raise GitError(printable("; ".join(causes)) or f"git ended with exit code {code}")
    return code
