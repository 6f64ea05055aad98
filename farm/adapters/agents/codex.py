"""Codex, through its app-server: requests, replies and notifications, one JSON object a line."""

import tomllib
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

from farm.adapters.agents.conversation import Event, EventConversation, Request, Usage, token_count

_METHOD_NOT_FOUND = -32601
_KEY = "CODEX_API_KEY"
_TOOL_ITEMS = ("commandExecution", "fileChange", "mcpToolCall", "webSearch")


class Codex(EventConversation):
    variables: ClassVar = {"NO_COLOR": "1"}
    identify = ("login", "status", "--help")
    check_login = ("login", "status")
    how_to_log_in = "run `codex login`, or set CODEX_API_KEY or its own provider's variable to a valid key"

    def __init__(self, request: Request, tell: Callable[[str], None]) -> None:
        super().__init__(request, tell)
        self._key = request.environ.get(_KEY, "").strip()
        self._thread: str | None = None
        self._model: str | None = None
        self._messages: list[str] = []
        self._totals: dict[str, tuple[int, int]] = {}  # by thread, since a subagent has its own

    @classmethod
    def provider_keys(cls, environ: Mapping[str, str]) -> set[str]:
        provider = _provider(_configuration(environ))
        names = (provider.get("env_key"), *_table(provider, "env_http_headers").values())
        return {name for name in names if isinstance(name, str)}

    @classmethod
    def needs_login(cls, environ: Mapping[str, str]) -> bool:
        # `login status` knows only of a stored login.
        configuration = _configuration(environ)
        provider = _provider(configuration)
        if "env_key" in provider:
            return not environ.get(str(provider["env_key"]))
        is_openai = configuration.get("model_provider", "openai") == "openai" and "openai_base_url" not in configuration
        return bool(is_openai or provider.get("requires_openai_auth")) and not environ.get(_KEY)

    def open(self) -> list[str]:
        self._ask("initialize", {"clientInfo": {"name": "farm", "version": version("stepfarm")}})
        # Unlike `codex exec`, the server has to be handed the key, and must not store it over the user's login.
        return ["app-server", *(["-c", 'cli_auth_credentials_store="ephemeral"'] if self._key else [])]

    def on_event(self, event: Event) -> None:
        if "method" not in event:
            self._on_reply(event)
        elif "id" in event:
            self.say({"id": event["id"], "error": {"code": _METHOD_NOT_FOUND, "message": "Nobody is here to answer."}})
        elif not self.finished:
            self._on_notification(event["method"], event.get("params") or {})

    def _ask(self, method: str, params: Event) -> None:
        self.say({"id": method, "method": method, "params": params})

    def _on_reply(self, event: Event) -> None:
        if "error" in event:
            self.error = str(event["error"]["message"])
            return
        match event.get("id"):
            case "initialize":
                self.say({"method": "initialized"})
                if self._key:
                    self._ask("account/login/start", {"type": "apiKey", "apiKey": self._key})
                else:
                    self._start_thread()
            case "account/login/start":
                self._start_thread()
            case "thread/start":
                self._thread, self._model = event["result"]["thread"]["id"], event["result"].get("model")
                prompt = {"type": "text", "text": self.request.prompt}
                self._ask("turn/start", {"threadId": self._thread, "input": [prompt]})

    def _start_thread(self) -> None:
        request = self.request
        # Under `workspace-write`, .git is read-only and an agent cannot commit.
        sandbox = "danger-full-access" if request.access == "write" else "read-only"
        thread = {"cwd": request.directory, "model": request.model, "ephemeral": request.access == "none"}
        self._ask("thread/start", thread | {"approvalPolicy": "never", "sandbox": sandbox})

    def _on_notification(self, method: str, params: Event) -> None:
        is_ours = params.get("threadId") == self._thread
        match method:
            case "item/started" if params["item"]["type"] == "commandExecution":
                self.tell_line(f"$ {params['item']['command']}")
            case "item/completed":
                self._on_item(params["item"], is_ours)
            case "thread/tokenUsage/updated":
                total = params["tokenUsage"]["total"]
                self._totals[params["threadId"]] = token_count(total["inputTokens"]), token_count(total["outputTokens"])
                tokens_in, tokens_out = map(sum, zip(*self._totals.values(), strict=True))
                self.usage = Usage(tokens_in, tokens_out, model=self._model)
            case "error":
                self.tell_line(params["error"]["message"])
            case "turn/completed" if is_ours:
                self._on_end(params["turn"])

    def _on_item(self, item: Event, is_ours: bool) -> None:
        if is_ours and item["type"] in _TOOL_ITEMS and not self.request.with_narration:
            self._messages.clear()  # not every provider marks narration, but it is what comes before a tool call
        match item["type"]:
            case "agentMessage":
                self.tell_line(item["text"])
                if is_ours and (self.request.with_narration or item.get("phase") != "commentary"):
                    self._messages.append(item["text"])
            case "commandExecution":
                self.tell_line(item.get("aggregatedOutput") or "")
                if item.get("exitCode"):
                    self.tell_line(f"Exit code {item['exitCode']}")
            case "fileChange":
                for change in item["changes"]:
                    self.tell_line(f"edit {self.relative(change['path'])}")
            case "mcpToolCall":
                self.tell_line(f"{item['server']}.{item['tool']}")
            case "webSearch":
                self.tell_line(f"WebSearch {item['query']}")

    def _on_end(self, turn: Event) -> None:
        if turn["status"] == "completed":
            self.reply = "\n".join(self._messages)
            return
        error = turn.get("error") or {}
        self.error = str(error.get("message") or f"its turn ended as {turn['status']}")
        info = error.get("codexErrorInfo")
        statuses = [detail.get("httpStatusCode") for detail in info.values()] if isinstance(info, dict) else []
        self.trouble = "key" if info == "unauthorized" or 401 in statuses else None


def _configuration(environ: Mapping[str, str]) -> Event:
    home = Path(environ.get("CODEX_HOME") or Path(environ.get("HOME") or Path.home(), ".codex"))
    try:
        return tomllib.loads((home / "config.toml").read_text("utf-8-sig"))
    except (OSError, ValueError):
        return {}  # Codex says better what is wrong with it


def _provider(configuration: Event) -> Event:
    return _table(_table(configuration, "model_providers"), str(configuration.get("model_provider")))


def _table(parent: Event, name: str) -> Event:
    return table if isinstance(table := parent.get(name), dict) else {}


ADAPTER = Codex
