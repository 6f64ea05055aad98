"""Which commit a person's name for a ref stands for on a git host. With no name, it is the default branch's."""

import re
from dataclasses import dataclass

from farm.checkouts.git import Git, GitError

_SYMBOLIC = "ref: "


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
