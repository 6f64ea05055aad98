"""How the globs of `protect` and `fileGlobs` are written."""

from dataclasses import dataclass

from farm.flows.document import Node
from farm.flows.problems import quoted
from farm.flows.shapes import Invalid, Json, Reading, Writing
from farm.flows.values import Text


@dataclass(frozen=True)
class GuardGlob:
    upstream: bool = False  # Relayflows takes any text here, so in its files a glob that does no harm only warns

    def read(self, node: Node, name: str, reading: Reading) -> str | None:
        glob = Text(trimmed=True, templates=True).read(node, name, reading)
        if glob.startswith("!"):
            raise Invalid(f'cannot make an exception with "!", as {quoted(glob)} does; list what is meant')
        if glob.startswith(("/", "~/")) or "://" in glob or ".." in glob.split("/"):
            cause = f"{quoted(glob)} can match no file, since globs start at the checkout's top and stay inside it"
            if not (self.upstream and reading.dialect.form == "relayflows"):
                raise Invalid(f"is not relative: {cause}")
            reading.report.warn(node, cause, "glob_unmatched")
            return None
        return "/".join(part for part in glob.split("/") if part not in ("", ".")) or "**"

    def schema(self, writing: Writing) -> Json:
        return {"type": "string", "pattern": "^[^!]" if self.upstream else "^[^!/]"}
