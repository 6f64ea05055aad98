"""Claude Code, through stream-json on stdin and stdout."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import ClassVar

from farm.adapters.agents.conversation import Event, EventConversation, Request, Usage, token_count

_CLOUD_PREFIXES = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_", "GCLOUD_", "CLOUD_ML_", "VERTEX_"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_",),
}
_SETTINGS = (
    *("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DISABLE_AUTOUPDATER", "DISABLE_PROMPT_CACHING"),
    *("API_TIMEOUT_MS", "BASH_DEFAULT_TIMEOUT_MS", "BASH_MAX_", "MAX_THINKING_TOKENS", "MAX_MCP_", "MCP_T"),
)
_EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_SUBJECTS = ("file_path", "notebook_path", "pattern", "url", "query", "description")
# These wait for a person, or for a later turn, and a step has neither.
_UNUSABLE_TOOLS = "AskUserQuestion,Workflow,Monitor,ScheduleWakeup,CronCreate"


class Claude(EventConversation):
    reports_dollars = True
    # Otherwise the result comes while subagents are still at work.
    variables: ClassVar = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    identify = ("auth", "status", "--help")
    check_login = ("auth", "status")
    how_to_log_in = "run `claude auth login`, or set ANTHROPIC_API_KEY to a valid key"

    def __init__(self, request: Request, tell: Callable[[str], None]) -> None:
        super().__init__(request, tell)
        self._commands: set[str] = set()  # the ids of running shell calls
        self._last_message: str | None = None

    @classmethod
    def setting_prefixes(cls, environ: Mapping[str, str]) -> tuple[str, ...]:
        clouds = (prefixes for switch, prefixes in _CLOUD_PREFIXES.items() if environ.get(switch))
        return sum(clouds, _SETTINGS)

    def open(self) -> list[str]:
        self.say({"type": "user", "message": {"role": "user", "content": self.request.prompt}})
        arguments = ["-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"]
        if self.request.model:
            arguments.append(f"--model={self.request.model}")
        if self.request.access != "none":
            # Claude refuses to skip its permission checks as root, so farm answers them, whoever runs it.
            arguments += ["--permission-mode", "acceptEdits", "--permission-prompt-tool", "stdio"]
            return [*arguments, "--disallowedTools", _UNUSABLE_TOOLS]
        return [*arguments, "--tools", "", "--strict-mcp-config", "--no-session-persistence"]

    def on_event(self, event: Event) -> None:
        match event.get("type"), event.get("subtype"):
            case "assistant", _:
                self._on_message(event)
            case "user", _ if isinstance(content := event["message"]["content"], list):
                for block in content:
                    self._on_tool_result(block)
            case "control_request", _:
                self._answer(event["request_id"], event["request"])
            case "system", "api_retry":
                self._on_retry(event)
            case "result", _:
                self._on_result(event)

    def _on_message(self, event: Event) -> None:
        message = event["message"]
        if event.get("error") == "authentication_failed":
            self.trouble = "key"
        # Until the result gives the true totals. Each block of a message repeats the message's usage.
        if message.get("id") != self._last_message and message.get("usage") and not self.finished:
            self._last_message, so_far, more = message.get("id"), self.usage or Usage(0, 0), _usage(message["usage"])
            self.usage = Usage(so_far.tokens_in + more.tokens_in, so_far.tokens_out + more.tokens_out)
        for block in message["content"]:
            if block["type"] == "text":
                self.tell_line(block["text"])
            elif block["type"] == "tool_use":
                self._on_tool_use(block["id"], block["name"], block["input"])

    def _on_tool_use(self, id: str, tool: str, arguments: Event) -> None:
        subject = str(next(filter(None, map(arguments.get, _SUBJECTS)), ""))
        if tool == "Bash":
            self._commands.add(id)
            self.tell_line(f"$ {arguments.get('command')}")
        else:
            self.tell_line(f"{'edit' if tool in _EDITORS else tool} {self.relative(subject)}")

    def _on_tool_result(self, block: Event) -> None:
        if block["type"] == "tool_result" and (block["tool_use_id"] in self._commands or block.get("is_error")):
            self._commands.discard(block["tool_use_id"])
            content = block.get("content") or ""
            self.tell_line(content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content))

    def _answer(self, id: str, request: Event) -> None:
        answer: Event = {"subtype": "error", "error": "farm does not support this request"}
        if request["subtype"] == "can_use_tool":
            answer = {"subtype": "success", "response": {"behavior": "allow", "updatedInput": request["input"]}}
        self.say({"type": "control_response", "response": answer | {"request_id": id}})

    def _on_retry(self, event: Event) -> None:
        cause = f"{event.get('error')} ({event.get('error_status') or 'no response'})"
        # Claude would try a bad key for minutes. Its first retry is left to it, since that renews a login.
        if event.get("error") == "authentication_failed" and event["attempt"] > 1:
            self.error, self.trouble = cause, "key"
        else:
            self.tell_line(f"retrying after {cause}")

    def _on_result(self, event: Event) -> None:
        self.usage = _total(event)
        if self.finished:
            return
        if event.get("is_error") or event.get("subtype") != "success":
            self.error = str(event.get("result") or "; ".join(event.get("errors") or ()) or event.get("subtype"))
        else:
            self.reply = str(event.get("result") or "")


def _usage(counts: Event) -> Usage:
    cached = (counts.get(key) or 0 for key in ("cache_read_input_tokens", "cache_creation_input_tokens"))
    return Usage(sum(map(token_count, (counts["input_tokens"], *cached))), token_count(counts["output_tokens"]))


def _total(result: Event) -> Usage:
    usage = _usage(result["usage"])
    tokens_in, tokens_out = usage.tokens_in, usage.tokens_out
    if models := list((result.get("modelUsage") or {}).values()):  # unlike `usage`, these count subagents
        kinds = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
        tokens_in = sum(token_count(model.get(kind, 0)) for model in models for kind in kinds)
        tokens_out = sum(token_count(model["outputTokens"]) for model in models)
    cost = result.get("total_cost_usd")
    if cost is None or not 0 <= cost < 1e9:
        return Usage(tokens_in, tokens_out)
    # The CLI adds up binary floats, and the digits past these are their noise.
    return Usage(tokens_in, tokens_out, Decimal(f"{cost:.10f}".rstrip("0")))


ADAPTER = Claude
