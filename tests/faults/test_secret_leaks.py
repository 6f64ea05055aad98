"""A declared secret reaches every program of a run, and nothing that is stored or sent."""

import base64
import json
from pathlib import Path

import psycopg
import pytest

from tests.support.agent_clis import clean_environment
from tests.support.attempts import HANDSHAKE
from tests.support.flow_files import write_script
from tests.support.model_server import ModelServer, Run, Say
from tests.support.projects import Project
from tests.support.waiting import wait_for

TOKEN, PIN = "zq9-made-up-7f3a", "80417263"
SECRETS = {"MADE_UP": TOKEN, "PIN": PIN, "KEY_FILE": "zq9-first-line\r\nzq9-second-line\r\n"}
TRACES = ("zq9-", "up-7f3a", PIN, base64.b64encode(TOKEN.encode()).decode()[:16])

PRINT = """
echo "out $MADE_UP"; echo "err $MADE_UP" >&2
printf %s "${MADE_UP%%-up*}"; sleep 0.2; echo "-up${MADE_UP##*-up}"
echo "$KEY_FILE" | sort -r | tr -d '\\r'; echo "$MADE_UP" | base64
"""
AT_THE_TAILS_EDGE = 'printf %s "$MADE_UP"; head -c 65528 /dev/zero | tr "\\0" .'


def everything_stored(cluster, redis_traffic):
    with psycopg.connect(cluster.database_url) as connection:
        tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        for (table,) in tables:
            yield f"table {table}", repr(connection.execute(f'SELECT * FROM "{table}"').fetchall())
    for path in (*cluster.root.glob("*.log"), *(cluster.root / "home/logs").rglob("*")):
        if path.is_file():
            yield f"file {path.relative_to(cluster.root)}", path.read_text(errors="replace")
    yield "Redis", redis_traffic()


@pytest.fixture
def redis_traffic(cluster):
    """Every command that Redis has taken, since most of what passes through it is soon deleted."""
    cluster.redis.config_set("appendonly", "yes")
    cluster.redis.config_set("aof-use-rdb-preamble", "no")

    def idle():
        state = cluster.redis.info("persistence")
        return not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"])

    wait_for(idle, "Redis to record its commands")
    folder = cluster.redis.config_get("dir")["dir"]
    return lambda: "".join(path.read_text(errors="replace") for path in Path(folder).rglob("*.aof"))


def test_a_secret_reaches_no_log_row_or_message(cluster, redis_traffic):
    says = write_script(cluster.root / "says", f'{HANDSHAKE}\necho "I know $MADE_UP"')
    dies = write_script(cluster.root / "dies", f'{HANDSHAKE}\necho "dying of $MADE_UP" >&2; exit 3')
    cheats = write_script(cluster.root / "cheats", f'{HANDSHAKE}\nmkdir -p kept; touch "kept/$MADE_UP"; echo done')
    passing = [
        {"id": "print", "command": PRINT},
        {"id": "edge", "command": AT_THE_TAILS_EDGE},
        {"id": "json", "command": 'printf \'{"%s": ["%s"]}\' "$MADE_UP" "$PIN"', "output": {"type": "object"}},
        {"id": "echo", "command": 'cat "$FARM_INPUT_FILE"', "input": {"got": {"step": "json"}}},
        {"id": "wrapper", "cli": str(says), "instruction": "Tell."},
        {"id": "claude", "cli": "claude", "instruction": "Tell."},
    ]
    failing = {
        "err ***": {"command": 'echo "err $MADE_UP" >&2; exit 1'},
        "gate ***": {
            "command": "true",
            "verification": {"type": "subprocess_gate", "command": "echo gate $PIN; false"},
        },
        "masked as ***": {"command": 'echo "{\\"pin\\": $PIN}"', "output": {"type": "object"}},
        "***": {"command": 'echo "\\"$MADE_UP\\""', "output": {"type": "integer"}},
        "dying of ***": {"cli": str(dies), "instruction": "Tell."},
        "kept/***": {"cli": str(cheats), "instruction": "Tell.", "protect": ["kept"]},
        "made-***": {"command": 'touch "made-$MADE_UP"'},
        "read-***": {"command": 'touch "read-$MADE_UP"', "checkout": "read"},
    }
    with ModelServer(
        lambda it: Say(f"It is {it.tool_results[0]}") if it.tool_results else Run("echo $MADE_UP")
    ) as model:
        cluster.start_coordinator()
        cluster.start_workers("w", slots=4, base_env=clean_environment(cluster.root / "agent-home", model), env=SECRETS)
        project, top = Project(cluster), {"secrets": list(SECRETS), "defaults": {"secrets": list(SECRETS)}}
        good = project.finish({**top, "setup": 'echo "setup $MADE_UP"', "steps": passing})
        bad = {words: project.finish({**top, "steps": [{"id": "a", **step}]}) for words, step in failing.items()}
        bad["setup ***"] = project.finish({**top, "setup": "echo setup $PIN; false", "steps": passing[:1]})

    assert TOKEN in model.requests[-1].tool_results[0]
    outputs = {step.id: step.output for step in good.steps}
    assert outputs["print"]["stdout_tail"].split() == ["out", *["***"] * 5]
    assert outputs["edge"]["stdout_tail"].startswith("***.")
    assert (outputs["json"], json.loads(outputs["echo"]["stdout_tail"])) == (
        {"***": ["***"]},
        {"got": {"***": ["***"]}},
    )
    assert outputs["wrapper"]["stdout_tail"].strip() == "I know ***"
    assert outputs["claude"]["stdout_tail"] == "It is ***"
    stored = dict(everything_stored(cluster, redis_traffic))
    assert [(place, trace) for place, text in stored.items() for trace in TRACES if trace in text] == []
    for words, report in bad.items():
        assert report.status == "failed"
        assert words in f"{report.steps[0].error} {report.steps[0].excerpt}"
    for kind in ("table", "file", "Redis"):
        assert any("setup ***" in text for place, text in stored.items() if place.startswith(kind)), kind
