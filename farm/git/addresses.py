"""The addresses that a repository's own files name: of its submodules, and of its Git LFS server."""

import re
from collections.abc import Mapping

from farm.git.command import GitError

_SAFE = ("http", "https", "ssh", "git")  # as git has them
_HOST = re.compile(r"\w+://[^/]*/|[^/]*:/?|/")


def resolved(address: str, parent: str) -> str:
    """One that starts with `./` or `../` goes from the URL of the repository that names it."""
    if not address.startswith(("./", "../")):
        return address
    host = found[0] if (found := _HOST.match(parent.rstrip("/"))) else ""
    parts = parent.rstrip("/").removeprefix(host).removesuffix("/.git").split("/")
    for part in filter(None, address.split("/")):
        if part == ".." and not parts:
            raise GitError(f"{address} leads above the top of {parent}")
        if part == "..":
            parts.pop()
        elif part != ".":
            parts.append(part)
    return host + "/".join(parts)


def require_allowed(address: str, settings: Mapping[str, str]) -> None:
    """By git's rule for an address that its user did not give, which Git LFS does not know."""
    found = re.match(r"([\w+.-]+)(://|::)", address)
    protocol = found[1].lower() if found else "ssh" if re.match("[^/]+:", address) else "file"
    default = "always" if protocol in _SAFE else "user"
    if settings.get(f"protocol.{protocol}.allow", settings.get("protocol.allow", default)).lower() != "always":
        raise GitError(
            f"the coordinator's git does not follow a {protocol} address that a repository names; "
            f"if you trust its repositories, run `git config --global protocol.{protocol}.allow always` there"
        )
