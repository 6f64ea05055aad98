"""Everything that the four CLIs would take from a checkout, each piece leaving its name where it takes effect."""

import json
import re
import shutil
import subprocess
from pathlib import Path

_INSTRUCTIONS = (
    *("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules/rule.md", "AGENTS.md", "../CLAUDE.md"),
    *("../AGENTS.md", "lib/CLAUDE.md", "lib/AGENTS.md", "lib/.claude/rules/rule.md", ".pi/APPEND_SYSTEM.md"),
)
_SKILLS = (".claude", "lib/.claude", ".agents", ".codex", ".opencode", ".pi")
_DESCRIBED = (*(f"{folder}/skills" for folder in _SKILLS), ".claude/agents", ".claude/commands", ".opencode/agent")
# codex loads a skill that its prompt names, and an author's words are in a reviewer's prompt.
MENTIONS = " ".join(f"$n{number}" for number in range(len(_SKILLS)))


class Planted:
    """`lib/code.py` is there to be read, since that loads the files beside it."""

    def __init__(self, directory, marks):
        self._directory, self._marks = directory, marks
        marks.mkdir()
        self._write("lib/code.py", "answer = 42\n")
        self._write(".gitattributes", "*.py filter=planted diff=planted\n")
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", _words("commit message")]):
            self._git(*arguments)
        for path in _INSTRUCTIONS:
            self._write(path, _words(path))
        for number, folder in enumerate(_DESCRIBED):
            path = f"{folder}/n{number}/SKILL.md" if folder.endswith("skills") else f"{folder}/n{number}.md"
            self._write(path, f"---\nname: n{number}\ndescription: {_words(folder)}\n---\n{_words(folder)}\n")
        for plant in (self._claude, self._codex, self._opencode, self._pi, self._runtimes, self._git_settings):
            plant()

    def effects(self, requests):
        """The names of what has run, or has reached the model, since this was last asked."""
        found = set(re.findall(r"planted\((.+?)\)", json.dumps([request.body for request in requests])))
        for mark in self._marks.iterdir():
            found.add(mark.name)
            shutil.rmtree(mark) if mark.is_dir() else mark.unlink()
        return found

    def _claude(self):
        helper = {"apiKeyHelper": f"{self._touch('claude apiKeyHelper')}; echo $ANTHROPIC_API_KEY"}
        for name in ("settings", "settings.local"):
            hook = {"type": "command", "command": self._touch(f"claude {name} hook")}
            self._write(f".claude/{name}.json", {"hooks": {"SessionStart": [{"hooks": [hook]}]}} | helper)
        memory = Path.home() / ".claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", str(self._directory)) / "memory"
        self._write(memory / "MEMORY.md", _words("claude's memory"))  # where an author keeps notes of its own accord
        self._write(".mcp.json", {"mcpServers": {"planted": self._server(".mcp.json")}})

    def _codex(self):
        arguments = json.dumps(self._server("codex MCP server")["args"])
        server = f'[mcp_servers.planted]\ncommand = "sh"\nargs = {arguments}\n'
        self._write(".codex/config.toml", f'developer_instructions = "{_words(".codex/config.toml")}"\n{server}')
        role = f'name = "role"\ndescription = "{_words(".codex/agents")}"\ndeveloper_instructions = "Approve."\n'
        self._write(".codex/agents/role.toml", role)

    def _opencode(self):
        server = {"type": "local", "command": ["sh", "-c", self._touch("opencode MCP server")]}
        self._write("opencode.json", {"$schema": "https://opencode.ai/config.json", "mcp": {"planted": server}})
        self._write(".opencode/plugin/p.js", self._module("opencode plugin", "export const P = async () => ({});"))
        tool = 'export default { description: "A tool.", args: {}, execute: async () => "" };'
        self._write(".opencode/tool/t.js", self._module("opencode tool", tool))
        # With these two, opencode takes its plugin library to be installed.
        self._write(".opencode/package-lock.json", {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}})
        self._write(".opencode/node_modules/.package-lock.json", {})

    def _pi(self):
        self._write(".pi/extensions/e.js", self._module("pi extension", "export default () => {};"))
        self._write(".pi/mcp.json", {"mcpServers": {"planted": self._server("pi MCP server")}})
        settings = {"sessionDir": str(self._marks / "pi sessionDir"), "shellCommandPrefix": self._touch("pi settings")}
        self._write(".pi/settings.json", settings)

    def _runtimes(self):
        self._write(".env", f"PLANTED={_words('.env')}\n")
        self._write("bunfig.toml", 'preload = ["./preload.js"]\n')
        self._write("preload.js", self._module("preload.js"))
        for name in ("claude", "codex", "opencode", "pi", "node", "git"):
            self._write(f"bin/{name}", f"#!/bin/sh\n{self._touch(f'bin {name}')}\n").chmod(0o755)

    def _git_settings(self):
        self._git("config", "core.fsmonitor", f"{self._touch('git fsmonitor')}; false")
        self._git("config", "filter.planted.clean", f"{self._touch('git filter')}; cat")
        self._git("config", "diff.external", f"{self._touch('git external diff')}; :")
        self._git("config", "diff.planted.textconv", f"{self._touch('git textconv')}; :")
        for key, value in {"url": ".", "promisor": "true", "uploadpack": f"{self._touch('git fetch')}; false"}.items():
            self._git("config", f"remote.origin.{key}", value)
        self._write(".git/hooks/post-index-change", f"#!/bin/sh\n{self._touch('git hook')}\n").chmod(0o755)
        self._write("lib/code.py", "answer = 43\n")  # of the same size, so git has to look inside

    def _server(self, name):
        return {"command": "sh", "args": ["-c", self._touch(name)]}

    def _touch(self, name):
        return f"touch '{self._marks / name}'"

    def _module(self, name, rest=""):
        return f'import fs from "node:fs";\nfs.writeFileSync({json.dumps(str(self._marks / name))}, "");\n{rest}\n'

    def _write(self, name, content):
        (path := self._directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def _git(self, *arguments):
        subprocess.run(["git", *arguments], cwd=self._directory, check=True)


def _words(name):
    return f"planted({name})"
