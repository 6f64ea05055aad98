"""Dummy stored logins, which each CLI renews at the scripted server and nowhere else."""

import base64
import json
import os
import time
from pathlib import Path

from tests.support.agent_clis import KEY_NAMES

OLD, NEW = "sk-ant-oat01-dummy-old", "sk-ant-oat01-dummy-new"
RENEWED = (200, {"access_token": NEW, "refresh_token": "dummy-refresh-2"})
TAKEN = (401, {"error": {"code": "refresh_token_reused"}})  # another process was first

_RENEW = """
async function renew() {
  const answer = await fetch("URL/oauth/token", { method: "POST" });
  if (!answer.ok) throw new Error(`Token refresh failed: ${answer.status}`);
  return (await answer.json()).access_token;
}
"""
_PI = """
export default (pi) => pi.registerProvider("scripted", { oauth: {
  name: "scripted", login: renew, getApiKey: ({ access }) => access,
  refreshToken: async (login) => ({ ...login, access: await renew(), expires: Date.now() + 3600_000 }),
} });
"""
_OPENCODE = """
const send = async (url, options) =>
  fetch(url, { ...options, headers: { ...options.headers, authorization: `Bearer ${await renew()}` } });
const loader = async () => ({ fetch: send });
export const Login = async () => ({ auth: { provider: "scripted", methods: [], loader } });
"""


def log_in(cli, server):
    """In place of the CLI's key. claude's has no refresh token, since it would take that to its makers alone."""
    del os.environ[KEY_NAMES[cli]]
    expired = {"scripted": {"type": "oauth", "access": OLD, "refresh": "dummy-refresh", "expires": 1}}
    renew = _RENEW.replace("URL", server.url)
    if cli == "claude":
        store_claudes(OLD)
    elif cli == "codex":
        _log_codex_in(server)
    elif cli == "opencode":
        _write(".local/share/opencode/auth.json", json.dumps(expired))
        _write(".config/opencode/plugin/login.js", renew + _OPENCODE)
    else:
        _write(".pi/agent/auth.json", json.dumps(expired))
        _write(".pi/agent/extensions/login.js", renew + _PI)


def store_claudes(token):
    login = {"accessToken": token, "expiresAt": int(time.time() + 3600) * 1000, "scopes": ["user:inference"]}
    _write(".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))


def _log_codex_in(server):
    os.environ["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{server.url}/oauth/token"
    config = (Path.home() / ".codex/config.toml").read_text()
    config = config.replace(f'env_key = "{KEY_NAMES["codex"]}"', "requires_openai_auth = true")
    _write(".codex/config.toml", f'chatgpt_base_url = "{server.url}/backend"\n{config}')
    account = {"chatgpt_account_id": "dummy", "chatgpt_user_id": "dummy", "chatgpt_plan_type": "plus"}
    claims = json.dumps({"https://api.openai.com/auth": account})
    identity = f"e30.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": identity, "access_token": OLD, "refresh_token": "dummy-refresh", "account_id": "dummy"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    _write(".codex/auth.json", json.dumps({"tokens": tokens, "last_refresh": now}))


def _write(name, text):
    (path := Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
