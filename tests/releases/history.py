"""What a farm goes through before it is stored. A new kind of entry, table or file earns a scene here."""

from contextlib import contextmanager

from tests.releases.stage import ORIGIN
from tests.support.browser import signed_in
from tests.support.cluster import TOKEN
from tests.support.gitea import USER, WRITER, gitea
from tests.support.http_relay import HttpRelay
from tests.support.receiver import Receiver
from tests.support.waiting import wait_for


def play(stage):
    """Returns the tokens by their names, and leaves live work behind."""
    stage.home.mkdir(mode=0o700)
    (stage.home / "token").write_text(f"{TOKEN}\n")
    _make_repository(stage)
    with Receiver() as receiver, HttpRelay(gitea().url) as relay:
        forge = {"FARM_GITEA_TOKEN": gitea().token, "FARM_GITEA_URL": gitea().url}
        forge |= {"FARM_GITEA_RELAYED_TOKEN": gitea().token, "FARM_GITEA_RELAYED_URL": relay.url}
        stage.start_coordinator(FARM_NOTIFY_URL=receiver.url, **forge)
        tokens = _grant(stage)
        stage.start_worker("w1", tokens["worker"])
        stage.json("repo", "add", "shop", ORIGIN, "--base", "main", "--set", "pollIntervalSeconds=0.5")
        for scene in (_end_runs, _interrupt_runs, _run_here, _trigger, _end_tickets, _merge):
            scene(stage)
        _propose(stage, relay)
        _leave_live_work(stage)
        wait_for(lambda: not stage.sql("SELECT 1 FROM farm_outbox WHERE settled_at IS NULL"), "an empty outbox")
    return tokens


def _make_repository(stage):
    for name, text in {"README": "A shop.\n", "old.txt": "To be renamed.\n", ".gitignore": "dist/\n"}.items():
        (stage.directory / name).write_text(text)
    stage.git("init", "-q", "-b", "main")
    stage.git("add", ".")
    stage.git("commit", "-qm", "Begin")
    stage.git("init", "-q", "--bare", "--template=", "-b", "main", stage.origin)
    stage.git("push", "-q", ORIGIN, "main")
    (stage.directory / "untracked.txt").write_text("Not yet added.\n")


def _grant(stage):
    roles = {"viewer": "viewer", "operator": "operator", "worker": "worker", "revoked": "operator"}
    tokens = {name: stage.json("token", "create", name, "--role", role)["token"] for name, role in roles.items()}
    stage.json("token", "revoke", "revoked")
    signed_in(stage)
    return tokens


def _submit(stage, flow, *options):
    return stage.json("submit", f"../written/{flow}.yaml", *options)["id"]


def _end(stage, run, status):
    assert (report := stage.wait(run)).status == status, report
    return run


def _begun(stage, run, times=1):
    """Waits for the agent of slow.yaml."""
    wait_for(lambda: stage.begun().count((run, "think")) == times, "the agent to start")
    return run


@contextmanager
def _holding(stage, name):
    (stage.scene / f"hold-{name}").touch()
    yield
    (stage.scene / f"hold-{name}").unlink()


def _end_runs(stage):
    _end(stage, _submit(stage, "build", "--key", "first-build"), "succeeded")
    _end(stage, _submit(stage, "relayflows", "--repo", "shop", "--ref", "main"), "succeeded")
    _end(stage, _submit(stage, "costly"), "failed")
    failed = _end(stage, _submit(stage, "fragile"), "failed")
    _end(stage, stage.json("retry", failed, "../written/fragile.yaml", "-p", "code=0")["id"], "succeeded")
    for verb, status in (("approve", "succeeded"), ("reject", "failed")):
        run = stage.json("wait", _submit(stage, "release"), status=3)["id"]
        stage.json(verb, run, "ask", "-m", "I have read it.")
        _end(stage, run, status)


def _interrupt_runs(stage):
    with _holding(stage, "think"):
        canceled = _begun(stage, _submit(stage, "slow"))
        stage.json("cancel", canceled)
        _end(stage, canceled, "canceled")
        lost = _begun(stage, _submit(stage, "slow"))
        stage.json("tell", lost, "think", "Mind the gap.")
        with stage.frozen(stage.workers["w1"]):
            wait_for(lambda: stage.entries(lost, "attempt.lost"), "the lease to expire")
        _begun(stage, lost, times=2)
    _end(stage, lost, "succeeded")


def _run_here(stage):
    """Under `farm run`, which is killed."""
    (here := stage.root / "here").mkdir()
    with _holding(stage, "think"):
        process = stage.start("run", "../written/slow.yaml", cwd=here)
        run = wait_for(lambda: stage.remote.runs(1, "running"), "the run")[0].id
        _begun(stage, run)
        process.kill()
        behind = _submit(stage, "slow")
        wait_for(lambda: stage.entries(run, "slot.given_up"), "its slot to be freed")
        stage.json("cancel", run)
        stage.remote.cancel(run)
        _end(stage, run, "canceled")
    _end(stage, behind, "succeeded")


def _trigger(stage):
    stage.json("flow", "add", "../written/on-deploy.yaml", "--repo", "shop")
    (reply,) = stage.json("event", "deploy", "--payload", '{"id": 42}')
    _end(stage, reply["run"], "succeeded")
    stage.json("flow", "add", "../written/ticking.yaml")
    wait_for(lambda: stage.remote.runs(1, "waiting"), "the schedule to fire")


def _new_ticket(stage, title):
    return stage.json("ticket", "new", title, "--repo", "shop", "--label", "farm", "--body", "2 + 3 is not 6.")["key"]


def _end_tickets(stage):
    stage.json("workflow", "add", "../written/mend.yaml")
    with _holding(stage, "implement"):
        key = _new_ticket(stage, "Mend the sum")
        run = stage.ticket(key, "running", visits=1)["run"]
        wait_for(lambda: run in dict(stage.begun()), "the agent to start")
        stage.json("ticket", "tell", key, "Look at the carry.")
    stage.ticket(key, "waiting")
    stage.json("ticket", "tell", key, "Keep it short.")
    stage.json("ticket", "edit", key, "--title", "Mend the sum, with a test")
    wait_for(lambda: stage.sql("SELECT 1 FROM farm_walk_journal WHERE kind = 'ticket.edited'"), "the edit to be seen")
    stage.json("ticket", "reject", key, "-m", "Look again.")
    stage.ticket(key, "waiting", visits=3)
    stage.origin.rename(away := stage.root / "away.git")
    stage.json("ticket", "approve", key)
    wait_for(lambda: stage.sql("SELECT 1 FROM farm_walk_journal WHERE kind = 'chore.troubled'"), "a push to fail")
    away.rename(stage.origin)
    stage.ticket(key, "succeeded")

    key = stage.ticket(_new_ticket(stage, "Mend what is not broken"), "waiting")["key"]
    stage.json("ticket", "cancel", key, "-m", "Not needed.")
    stage.ticket(key, "canceled")
    stage.json("ticket", "new", "For later", "--repo", "shop")


def _propose(stage, relay):
    """On a real Gitea, at first out of reach. The repository is then removed, so the stored farm needs no server."""
    url = gitea().new_repository({"README": "A relayed shop.\n"}).url.replace("://", f"://{USER}:{gitea().token}@")
    forge = ("forge=gitea", f"forge.serverUrl={relay.url}", "forge.tokenVariable=FARM_GITEA_RELAYED_TOKEN")
    stage.json("repo", "add", "relayed", url, *(f"--set={it}" for it in forge))
    relay.down = True
    run = _submit(stage, "propose", "--repo", "relayed")
    wait_for(lambda: stage.entries(run, "pull.delayed"), "the forge to fail")
    relay.down = False
    _end(stage, run, "succeeded")
    stage.json("repo", "remove", "relayed")


def _merge(stage):
    """From an issue on Gitea, through a red check, to a merge."""
    project = gitea().new_repository({"README": "A hosted shop.\n"})
    project.let_write(WRITER)
    stage.json("repo", "add", "hosted", project.url, "--tracker", "gitea", "--set", "pollIntervalSeconds=0.5")
    stage.json("workflow", "add", "../written/deliver.yaml")
    key = f"hosted-{project.new_issue('Mend the total', labels=['farm'])}"
    wait_for(lambda: stage.json("tickets", "--repo", "hosted"), "the issue to be taken")
    first = stage.ticket(key, "waiting", node="pr", visits=1)["pull_request"]
    project.report(first["commit"], "ci", "failure", "5 is not 6")
    stage.ticket(key, "running", "waiting", node="pr", visits=2)

    def pushed():
        return (it := stage.json("ticket", "show", key)["pull_request"])["commit"] != first["commit"] and it["commit"]

    project.report(commit := wait_for(pushed, "the repair"), "ci", "success")
    project.review(first["number"], WRITER, commit, approves=True)
    stage.ticket(key, "succeeded")
    stage.json("workflow", "remove", "deliver")
    stage.json("repo", "remove", "hosted")


def _leave_live_work(stage):
    """A run and a ticket that wait for a person, one of each at work, and a run that waits for another's slot."""
    stage.json("wait", _submit(stage, "release"), status=3)
    stage.ticket(_new_ticket(stage, "Mend the difference"), "waiting")
    for name in ("think", "review"):
        (stage.scene / f"hold-{name}").touch()
    run = stage.ticket(_new_ticket(stage, "Mend the product"), "running", node="review", visits=2)["run"]
    wait_for(lambda: run in dict(stage.begun()), "the agent to start")
    _begun(stage, _submit(stage, "slow"))
    _submit(stage, "slow")
