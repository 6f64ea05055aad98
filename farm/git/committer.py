"""Writes commits as git is set up to: under its identity, and signed if it signs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from farm.git.command import EMAIL, NAME, Git, GitError
from farm.git.config_text import as_settings
from farm.git.message import is_merge_of_step
from farm.git.snapshot import EMPTY_TREE

_OF_THE_KEY = ("gpg.", "user.signingkey")

TimeOf = Callable[[str, Sequence[str]], int]  # a commit's time in seconds, by its tree and parents


class Stamp(NamedTuple):
    """A commit's author or committer."""

    name: str = NAME
    email: str = EMAIL
    date: str = ""  # such as `1700000000 +0100`; empty is now


_FARM = Stamp()


class Draft(NamedTuple):
    """All that farm writes in a commit. So a header of another's making, such as a signature, cannot get into one."""

    tree: str
    parents: tuple[str, ...]
    author: Stamp
    committer: Stamp
    message: str


def as_variables(author: Stamp, committer: Stamp) -> dict[str, str]:
    env: dict[str, str] = {}
    for who, it in (("AUTHOR", author), ("COMMITTER", committer)):
        env |= {f"GIT_{who}_NAME": it.name, f"GIT_{who}_EMAIL": it.email}
        env |= {f"GIT_{who}_DATE": f"@{it.date}"} if it.date else {}
    return env


class CannotSign(GitError):
    pass


@dataclass(frozen=True)
class Committer:
    """By default it is farm's own name, with no key."""

    git: Git
    author: Stamp = _FARM
    committer: Stamp = _FARM
    key: str | None = None  # the settings that choose it, if commits are signed
    whose: str = "your"  # git configuration

    @classmethod
    def of(cls, git: Git, whose: str = "your") -> "Committer":
        """Git's guess from the host's name is no configured identity."""
        config, env = dict(as_settings(git.run("config", "--null", "--list"))), git.environment()

        def setting(who: str, what: str) -> str | None:
            return env.get(f"GIT_{who}_{what}".upper()) or config.get(f"{who}.{what}") or config.get(f"user.{what}")

        author, committer = (
            Stamp(setting(who, "name") or NAME, setting(who, "email") or env.get("EMAIL") or EMAIL)
            for who in ("author", "committer")
        )
        signs = "commit.gpgsign" in config and git.text("config", "--type=bool", "commit.gpgsign") == "true"
        key = repr(sorted(it for it in config.items() if it[0].startswith(_OF_THE_KEY))) if signs else None
        return cls(git, author, committer, key, whose)

    @property
    def is_configured(self) -> bool:
        return (self.author, self.committer, self.key) != (_FARM, _FARM, None)

    def draft(self, tree: str, message: str, parents: Sequence[str], seconds: int | None = None) -> Draft:
        date = "" if seconds is None else f"{seconds} +0000"
        return Draft(tree, tuple(parents), self.author._replace(date=date), self.committer._replace(date=date), message)

    def adopted(self, draft: Draft) -> Draft:
        """With this identity in place of farm's own name, and of any committer for whom a signature would vouch."""
        author, committer = draft.author, draft.committer
        is_farms = is_merge_of_step(draft.message, draft.parents)  # whichever identity its worker had
        if is_farms or author.email == EMAIL:
            author = self.author._replace(date=author.date)
        if is_farms or committer.email == EMAIL or self.key:
            committer = self.committer._replace(date=committer.date)
        return draft._replace(author=author, committer=committer)

    def write(self, draft: Draft) -> str:
        env = {**self.git.env, **as_variables(draft.author, draft.committer)}
        git = replace(self.git, env=env, config={**self.git.config, "i18n.commitEncoding": "UTF-8"})
        options = ("-S" if self.key else "--no-gpg-sign", *(part for it in draft.parents for part in ("-p", it)))
        try:
            return git.text("commit-tree", *options, draft.tree, input=os.fsencode(f"{draft.message.rstrip()}\n"))
        except GitError as error:
            if not self.key:
                raise
            raise CannotSign(
                f"{self.whose} git configuration has commit.gpgsign, and git cannot sign ({error}); "
                "set user.signingkey to a key that needs no passphrase or is unlocked in its agent"
            ) from None

    def commit(self, tree: str, message: str, parents: Sequence[str], time_of: TimeOf | None = None) -> str:
        """Or gives the one parent, if that has the tree already."""
        if len(parents) == 1 and self.git.tree_of(parents[0]) == tree:
            return parents[0]
        return self.write(self.draft(tree, message, parents, time_of(tree, parents) if time_of else None))

    def try_signing(self) -> None:
        """Raises `CannotSign`."""
        if self.key:
            self.write(self.draft(EMPTY_TREE, "Try the key", ()))
