"""Reads the manual's examples, so that tests can keep it from drifting from what works."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = (ROOT / "README.md", *sorted(DOCS.rglob("*.md")))
# The YAML of other programs. All other YAML has to be a whole flow or workflow.
FOREIGN = {"prometheus.yml"}


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    heading: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        """YAML may name its file in a comment on its first line."""
        named = re.match(r"# (\S+\.ya?ml)\n", self.text)
        return named[1] if named else f"line-{self.line}.yaml"

    @property
    def is_workflow(self):
        return bool(re.search("^nodes:", self.text, re.MULTILINE))


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks_of(page):
    heading, tokens = "", tokens_of(page)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type in ("fence", "code_block"):
            yield Block(page, token.map[0] + 1, heading, token.info, token.content)


def blocks(*languages, pages=PAGES):
    return [block for page in pages for block in blocks_of(page) if block.language in languages]


def flow_blocks(pages=PAGES):
    return [block for block in blocks("yaml", pages=pages) if block.file_name not in FOREIGN]


def save_flows(page, folder, edit=str):
    """All of a page's flows and workflows go into one folder, since one may name another."""
    for block in flow_blocks([page]):
        (path := folder / block.file_name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(edit(block.text), encoding="utf-8")


def shell_under(page, heading):
    return next(block.text for block in blocks("sh", pages=[DOCS / page]) if block.heading == heading)


def follow(page, heading, programs, **variables):
    """Runs the first block of shell under the heading."""
    path = os.pathsep.join([str(Path(sys.executable).parent), str(programs), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, **{name: str(value) for name, value in variables.items()}}
    script = shell_under(page, heading)
    done = subprocess.run(["sh", "-euc", script], env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
