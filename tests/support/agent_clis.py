"""The real `claude` and `codex`, installed for the tests and cut off from everything but a scripted model.

`python -m tests.support.agent_clis` installs them up front.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

PACKAGES = {"@anthropic-ai/claude-code": "2.1.358", "@openai/codex": "0.177.3"}
KEYS = {"claude": "sk-ant-dummy-0123456789", "codex": "sk-dummy-9876543210"}
NO_NPM = "npm is not installed, and the agent CLIs come from it"

_TOOLS = Path(__file__).parents[2] / ".tools"
_HOME = _TOOLS / "agent-clis"

_CODEX_CONFIG = """\
model = "scripted-model"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"

[analytics]
enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
shell_snapshot = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_MODEL_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def install():
    """Return the directory that holds both programs and nothing else, or None where there is no npm."""
    programs, stamp, wanted = _HOME / "bin", _HOME / "installed.json", json.dumps(PACKAGES)
    _HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(_TOOLS / "agent-clis.lock"):
        if stamp.exists() and stamp.read_text() == wanted:
            return programs
        if not (npm := shutil.which("npm")):
            return None
        (_HOME / "package.json").write_text(json.dumps({"private": True, "dependencies": PACKAGES}))
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-package-lock"]
        subprocess.run([npm, "install", *options], cwd=_HOME, check=True, stdin=subprocess.DEVNULL)
        programs.mkdir(exist_ok=True)
        # The platform's own binaries need neither node nor the packages' install scripts.
        for pattern in ("@anthropic-ai/claude-code-*/claude", "@openai/codex-*/vendor/*/bin/codex"):
            binary = min(_HOME.glob(f"node_modules/{pattern}"), key=lambda path: len(str(path)))
            (programs / binary.name).unlink(missing_ok=True)
            (programs / binary.name).symlink_to(os.path.relpath(binary, programs))
        stamp.write_text(wanted)
    return programs


def clean_environment(home, server):
    """The whole environment in which both CLIs talk to `server` alone. It sets up `home`, which should be new.

    A worker hands all of it on to a step of either CLI, with no `--pass-env`.
    """
    if not (programs := install()):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(NO_NPM)
    (home / ".codex").mkdir(parents=True, exist_ok=True)
    (home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(url=server.url))
    (home / ".gitconfig").write_text("[user]\nname = farm tests\nemail = tests@example.invalid\n")
    path = dict.fromkeys((str(programs), *os.defpath.split(os.pathsep), str(Path(shutil.which("git")).parent)))
    return {
        "PATH": os.pathsep.join(path),
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_API_KEY": KEYS["claude"],
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "SCRIPTED_MODEL_KEY": KEYS["codex"],
        # Whatever a CLI would send elsewhere goes to the server, which refuses it.
        "HTTP_PROXY": server.url,
        "HTTPS_PROXY": server.url,
        "NO_PROXY": "127.0.0.1,localhost",
    }


if __name__ == "__main__":
    if not install():
        print(f"{NO_NPM}; their tests will not run", file=sys.stderr)
        sys.exit(os.environ.get("CI") == "true")
