"""A scripted model, for the real agent CLIs. It speaks Anthropic's Messages API and both of OpenAI's.

    def script(request):
        if request.tool_results:
            return Say("Done.")
        return Run("echo right > answer" if "previous attempt" in request.prompt else "echo wrong > answer")

    with ModelServer(script) as server:
        ...  # server.url, server.requests

It is also the CLIs' proxy, which refuses everything and notes in `strays` where they wanted to go.
"""

import itertools
import json
import math
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from farm.worker.agents.probes import PROMPT as PROBE_PROMPT

# What every answer costs. The cached tokens are among the 100.
TOKENS_IN, TOKENS_CACHED, TOKENS_OUT = 100, 40, 7


@dataclass(frozen=True)
class Say:
    """Reply, which ends the turn."""

    text: str


@dataclass(frozen=True)
class Run:
    """Call the CLI's shell tool."""

    command: str


@dataclass(frozen=True)
class Call:
    """Call any tool, by the name that one CLI gives it."""

    tool: str
    arguments: dict


@dataclass(frozen=True)
class Refuse:
    """Answer with an HTTP error."""

    status: int
    message: str = "refused by the script"
    headers: dict = field(default_factory=dict)
    code: str | None = None  # the provider's name for the error, where the status does not imply it


@dataclass(frozen=True)
class RefuseInStream:
    """Answer with 200 and then fail, as the Responses API does at a rate limit."""

    message: str


@dataclass(frozen=True)
class HangUp:
    """Close the connection without an answer."""


@dataclass(frozen=True)
class SpentQuota:
    """Answer as the provider does when an account's credit is gone."""


@dataclass(frozen=True)
class UsageLimit:
    """Answer as the provider does when a subscription's limit is reached.

    Chat completions have no such form, and get a 429 with `retry-after`.
    """

    resets_at: int  # in seconds since the epoch


@dataclass(frozen=True)
class ModelRequest:
    api: str  # "anthropic", "openai" (the Responses API) or "chat"
    model: str
    prompt: str  # all the text of the user's side, with whatever the CLI added
    tool_results: list[str]
    tools: list[str]
    key: str
    body: dict = field(repr=False)


def in_turn(*actions):
    """A script that takes the next action after each tool result, and starts again with each conversation."""
    return lambda request: actions[len(request.tool_results)]


class ModelServer(ThreadingHTTPServer):
    """`script` is called with each `ModelRequest`. Farm's probe is answered by `probe_answer` and kept apart."""

    def __init__(self, script=None, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.script = script or in_turn(Say("Done."))
        self.probe_answer = Say("ready")
        self.requests, self.probes, self.strays = [], [], []
        self.renew_login = None  # answers a POST to /oauth/token, with a status and an object
        self.url = f"http://{host}:{self.server_port}"
        self.serials = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        if PROBE_PROMPT in request.prompt:
            self.probes.append(request)
            return self.probe_answer
        self.requests.append(request)
        return self.script(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_CONNECT(self):
        if not self.path.startswith("/"):
            self.server.strays.append(self.path)
        # 426 has codex give up WebSockets at once.
        self._send(426 if self.headers.get("upgrade") else 404, "application/json", "{}")

    do_GET = do_HEAD = do_CONNECT

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/oauth/token":
            status, answer = self.server.renew_login()
            return self._send(status, "application/json", json.dumps(answer))
        if not (api := _APIS.get(self.path.partition("?")[0])):
            return self.do_CONNECT()
        read, write = api
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")
        request = read(json.loads(data), key)
        action = self.server.answer(request)
        if isinstance(action, HangUp):
            self.close_connection = True
            return None
        if isinstance(action, Refuse | SpentQuota | UsageLimit):
            status, error, headers = (_anthropic_error if request.api == "anthropic" else _openai_error)(
                request, action
            )
            return self._send(status, "application/json", json.dumps(error), headers)
        events = write(request, action, next(self.server.serials))
        if request.api == "chat":
            stream = "".join(f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]"))
        else:
            stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return self._send(200, "text/event-stream", stream)

    def _send(self, status, content_type, text, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _retry_after(limit):
    return {"retry-after": math.ceil(limit.resets_at - time.time())}


def _anthropic_error(_request, action):
    if isinstance(action, SpentQuota):
        remedy = "Please go to Plans & Billing to upgrade or purchase credits."
        action = Refuse(400, f"Your credit balance is too low to access the Anthropic API. {remedy}")
    elif isinstance(action, UsageLimit):
        limit = {"status": "rejected", "reset": action.resets_at, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()} | _retry_after(action)
        action = Refuse(429, "This request would exceed your account's rate limit. Please try again later.", headers)
    kinds = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
    error = {"type": action.code or kinds.get(action.status, "invalid_request_error"), "message": action.message}
    return action.status, {"type": "error", "error": error}, action.headers


def _openai_error(request, action):
    if isinstance(action, UsageLimit) and request.api == "openai":
        error = {"type": "usage_limit_reached", "message": "The usage limit has been reached", "plan_type": "plus"}
        reset = {"resets_at": action.resets_at, "resets_in_seconds": _retry_after(action)["retry-after"]}
        return 429, {"error": error | reset}, {}
    if isinstance(action, UsageLimit):
        action = Refuse(429, "Rate limit reached for requests per day.", _retry_after(action))
    elif isinstance(action, SpentQuota):
        message = "You exceeded your current quota, please check your plan and billing details."
        action = Refuse(429, message, code="insufficient_quota")
    code = action.code or {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(
        action.status
    )
    kind = action.code or ("requests" if action.status == 429 else "invalid_request_error")
    return (
        action.status,
        {"error": {"message": action.message, "type": kind, "param": None, "code": code}},
        action.headers,
    )


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _read_anthropic(body, key):
    contents = [message["content"] for message in body["messages"] if message["role"] == "user"]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    results = [_text(block.get("content", "")) for block in blocks if block["type"] == "tool_result"]
    tools = [tool["name"] for tool in body.get("tools", ())]
    return ModelRequest("anthropic", body["model"], "\n".join(map(_text, contents)), results, tools, key, body)


def _write_anthropic(request, action, serial):
    if isinstance(action, Run):
        action = Call("bash" if "bash" in request.tools else "Bash", {"command": action.command})
    if isinstance(action, Say):
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": action.text}, "end_turn"
    else:
        block, stop = {"type": "tool_use", "id": f"toolu_{serial}", "name": action.tool, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(action.arguments)}
    usage = {"input_tokens": TOKENS_IN - TOKENS_CACHED, "cache_read_input_tokens": TOKENS_CACHED, "output_tokens": 1}
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": request.model, "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": TOKENS_OUT}},
        {"type": "message_stop"},
    ]


def _read_openai(body, key):
    prompt = "\n".join(_text(item["content"]) for item in body["input"] if item.get("role") == "user")
    results = [_text(item["output"]) for item in body["input"] if item.get("type") == "function_call_output"]
    tools = [tool.get("name", tool["type"]) for tool in body.get("tools", ())]
    return ModelRequest("openai", body["model"], prompt, results, tools, key, body)


def _write_openai(_request, action, serial):
    if isinstance(action, RefuseInStream):
        error = {"code": "rate_limit_exceeded", "message": action.message}
        return [{"type": "response.failed", "response": {"id": f"resp_{serial}", "status": "failed", "error": error}}]
    if isinstance(action, Run):
        action = Call("exec_command", {"cmd": action.command, "login": False, "yield_time_ms": 30_000})
    if isinstance(action, Say):
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": action.text}]}
    else:
        arguments = json.dumps(action.arguments)
        item = {"type": "function_call", "call_id": f"call_{serial}", "name": action.tool, "arguments": arguments}
    usage = {
        "input_tokens": TOKENS_IN,
        "input_tokens_details": {"cached_tokens": TOKENS_CACHED},
        "output_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
    }
    return [
        {"type": "response.created", "response": {"id": f"resp_{serial}"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": f"item_{serial}"}},
        {"type": "response.completed", "response": {"id": f"resp_{serial}", "usage": usage}},
    ]


def _read_chat(body, key):
    prompt = "\n".join(_text(message["content"]) for message in body["messages"] if message["role"] == "user")
    results = [_text(message["content"]) for message in body["messages"] if message["role"] == "tool"]
    tools = [tool["function"]["name"] for tool in body.get("tools", ())]
    return ModelRequest("chat", body["model"], prompt, results, tools, key, body)


def _write_chat(request, action, serial):
    if isinstance(action, Run):
        action = Call("bash", {"command": action.command})
    if isinstance(action, Say):
        delta, stop = {"content": action.text}, "stop"
    else:
        function = {"name": action.tool, "arguments": json.dumps(action.arguments)}
        call = {"index": 0, "id": f"call_{serial}", "type": "function", "function": function}
        delta, stop = {"tool_calls": [call]}, "tool_calls"
    usage = {
        "prompt_tokens": TOKENS_IN,
        "prompt_tokens_details": {"cached_tokens": TOKENS_CACHED},
        "completion_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
    }
    chunk = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 1, "model": request.model}
    return [
        chunk | {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": None}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]},
        chunk | {"choices": [], "usage": usage},
    ]


_APIS = {
    "/v1/messages": (_read_anthropic, _write_anthropic),
    "/v1/responses": (_read_openai, _write_openai),
    "/v1/chat/completions": (_read_chat, _write_chat),
}
