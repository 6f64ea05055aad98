"""`farm pull`: puts a run's files on a branch of a person's repository, and touches no file of theirs."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from farm.client.api import Api
from farm.client.files.start import is_clone_of, project_at, project_of
from farm.core.directories import temporary_folder
from farm.core.errors import FarmError
from farm.core.model.snapshot_report import Origin, SnapshotRange
from farm.core.text import printable, some_of
from farm.git import lfs, shallow, trees
from farm.git import snapshot as snapshot_format
from farm.git.command import GITLINK, CannotDeliver, Git, GitError, lines, names_clash, records, shown
from farm.git.committer import Committer
from farm.git.conversion import PLAIN_INDEX, require_sound, tree_to_commit
from farm.git.message import commit_message, is_merge_of_step
from farm.git.rewrite import commits_beyond, rewrite
from farm.git.snapshot import EMPTY_TREE, Snapshot
from farm.git.store import unpack
from farm.git.unfiltered_commits import without_unfiltered
from farm.git.working_tree import UsersGit, find_root, git_of

_HAVES = 300
_FILES_NAMED = 3
_PULLED = "farm pull of snapshot "  # in the branch's reflog, which is how a person's commits are told from a run's


@dataclass(frozen=True)
class Pulled:
    commit: str
    was: str | None
    submodules: tuple[bytes, ...] = ()  # each has a branch of that name too


def pull_run(api: Api, snapshots: SnapshotRange, step: str | None, branch: str, directory: Path) -> Pulled:
    """The branch only ever moves forward, so whatever was on it stays on it."""
    snapshot = snapshots.require_after()
    if not (root := find_root(directory)):
        raise FarmError(
            "`farm pull` makes a branch, and this directory is in no git repository; "
            f"go to one, or copy the files out with `farm get {snapshots.run} . -o FOLDER`"
        )
    git, ref = git_of(root), f"refs/heads/{branch}"
    tip = git.id_of(ref)
    pulled_commit, pulled_snapshot = _last_pull(git, ref) if tip else (None, None)
    if tip and pulled_commit and pulled_snapshot == snapshot and git.reaches(tip, pulled_commit):
        return Pulled(tip, tip)
    if not tip:
        _require_free_name(git, branch)
    if snapshots.origin:
        _require_same_repository(api, git, root, snapshots.run, snapshots.origin)
    with temporary_folder("farm-pull-") as scratch:
        receiver = _Receiver(root, git, scratch)
        began = snapshots.origin.head if snapshots.origin else None
        files = receiver.by_own_attributes(receiver.fetch(api, snapshots), began)
        head = files.head
        behind = tip is None or (head is not None and receiver.working.reaches(head, tip))
        if not behind and tip != pulled_commit:
            raise GitError(
                f"the branch {branch} has commits that `farm pull` did not put there, so it is left as it is; "
                f"rename it (`git branch -m {branch} NAME`), pull again, and merge the two"
            )
        message = _message(receiver.working, snapshots, files, step)
        return receiver.put_on(branch, files, message, _PULLED + snapshot, began)


class _Receiver:
    """A person's repository, or a submodule of it. It gains nothing but what the branch holds."""

    def __init__(self, root: Path, git: UsersGit, scratch: Path, above: tuple[Path, ...] = ()) -> None:
        self._root, self._git, self._scratch = root, git, scratch
        self._common = Path(git.text("rev-parse", "--path-format=absolute", "--git-common-dir"))
        env = {**git.env, "GIT_OBJECT_DIRECTORY": str(scratch)}
        self.working = replace(git, borrowed=(self._common / "objects", *above), config=PLAIN_INDEX, env=env)

    def fetch(self, api: Api, snapshots: SnapshotRange) -> Snapshot:
        assert snapshots.for_branch
        haves = self._git.text("rev-list", f"--max-count={_HAVES}", "--all").split()
        with tempfile.TemporaryFile() as pack:
            api.fetch_pack(snapshots.for_branch, haves, pack, shallow.listed_in(self._common))
            unpack(self.working, pack)
        return self._whole(snapshot_format.read(self.working, snapshots.for_branch))

    def by_own_attributes(self, files: Snapshot, began: str | None) -> Snapshot:
        """No checkout has the person's `info/attributes`, so no step's commit has been through a filter named there."""
        git, own = self.working, self._common / "info/attributes"
        if not (own.is_file() and b"filter=" in (rules := own.read_bytes())):
            return files
        since = [*filter(None, [began]), *self._tips()]
        objects = lfs.objects_in(git, files.lfs)
        with trees.under_its_rules(git, files.tree) as ruled:
            (ruled.git_dir / "info/attributes").write_bytes(rules)
            head, staged = without_unfiltered(ruled, files.tree, files.head, files.staged, since, objects)
            return replace(files, head=head, staged=staged, lfs=lfs.commit_for(ruled, objects))

    def put_on(self, branch: str, files: Snapshot, message: str, why: str, began: str | None = None) -> Pulled:
        git, by, ref = self.working, Committer.of(self.working), f"refs/heads/{branch}"
        if files.fetched:
            remedy = f"{shown(os.fsencode(self._root))} lacks it; run `git fetch` there, and pull again"
            require_sound(git, files.fetched.values(), self._tips(), files.tree, remedy)
        tip, links, inside = git.id_of(ref), {}, []
        for path, entry in trees.entries(git, files.tree, map(os.fsencode, files.submodules)).items():
            inner = (receiver := self._submodule(path))._whole(files.submodules[os.fsdecode(path)])
            tree = entry.id if entry.mode == trees.FOLDER else git.tree_of(entry.id)
            pulled = receiver.put_on(branch, replace(inner, tree=tree), message, why)
            links[path] = trees.Entry(GITLINK, pulled.commit)
            inside += [*(path + b"/" + it for it in pulled.submodules), path]  # in the order to push them
        last = files.head and _with_merges_adopted(by, files.head, began, tip)
        parents = [last] if last else []
        if tip and not (last and git.reaches(last, tip)):
            parents = [tip, *(it for it in parents if not git.reaches(tip, it))]
        commit = by.commit(
            tree_to_commit(git, replace(files, tree=trees.edited(git, files.tree, links))), message, parents
        )
        if commit != tip:
            _require_not_checked_out(git, branch)
            lfs.write_to(git, lfs.storage_of(git), lfs.objects_in(git, files.lfs))
            self._keep(commit)
            self._git.run("update-ref", "--create-reflog", "-m", why, ref, commit, tip or "")
        return Pulled(commit, tip, tuple(inside))

    def _tips(self) -> list[str]:
        return self._git.text("rev-list", "--no-walk", "--all").split()

    def _whole(self, files: Snapshot) -> Snapshot:
        if files.head and self.working.ask("rev-list", "--quiet", files.head, "--not", "--all", codes=(0, 128)).code:
            raise GitError(
                f"the run has only the end of the history of {shown(os.fsencode(self._root))}, and what comes before "
                "is not there; run `git fetch` there, with `--unshallow` in a shallow clone, and pull again"
            )
        return files

    def _submodule(self, path: bytes) -> "_Receiver":
        """A step chose the path, so it must be one that the person has."""
        listed = records(self._git.run("ls-files", "-zs", "--", f":(literal){os.fsdecode(path)}"))
        folder = self._root / os.fsdecode(path)
        if not (any(it.startswith(GITLINK) and it[50:] == path for it in listed) and (folder / ".git").exists()):
            raise CannotDeliver(
                f"the run has changed the submodule {shown(path)}, which is not checked out here; "
                "run `git submodule update --init --recursive`, and pull again, or copy its files with `farm get`"
            )
        return _Receiver(folder, git_of(folder), self._scratch, self.working.borrowed)

    def _keep(self, commit: str) -> None:
        with tempfile.TemporaryFile() as pack:
            new = self.working.run("rev-list", "--objects", commit, "--not", "--all")
            self.working.run("pack-objects", "--stdout", "--quiet", "--delta-base-offset", input=new, into=pack)
            unpack(self._git, pack)


def _require_same_repository(api: Api, git: Git, root: Path, run: str, origin: Origin) -> None:
    """A shallow clone may share no commit with the run, and is then known by its address. An empty one takes all."""
    if _has_any(git, origin.history) or not git.run("rev-list", "--max-count=1", "--all"):
        return
    if origin.project in (f"tree:{project_of(root)}", f"tree:{project_at(root)}"):
        return
    if any(it.name == origin.repo and is_clone_of(root, it.url) for it in api.repositories()):
        return
    source = f"the repository {printable(origin.repo)}" if origin.repo else "the repository that it was submitted from"
    deepen = "; if this is one, run `git fetch --unshallow` first" if _is_shallow(git) else ""
    raise FarmError(
        f"run {run} came from another repository than {shown(os.fsencode(root))}: they share no commit. "
        f"Run `farm pull` in a clone of {source}{deepen}. To copy its files here, use `farm get {run} . -o FOLDER`"
    )


def _has_any(git: Git, commits: Sequence[str]) -> bool:
    """In a way that has a partial clone fetch none of them."""
    asking = ("rev-list", "--no-walk", "--missing=allow-any", "--ignore-missing", "--stdin")
    return bool(commits and git.run(*asking, input=lines(commits)))


def _is_shallow(git: Git) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"


def _with_merges_adopted(by: Committer, head: str, began: str | None, tip: str | None) -> str:
    """farm's merges of `own` steps become the puller's, but for those beneath a step's commit, which keeps its id."""
    commits = commits_beyond(by.git, head, filter(None, (began, tip)))
    fixed: set[str] = set()
    for id, it in reversed(commits.items()):
        if id in fixed or not is_merge_of_step(it.message, it.parents):
            fixed.update((id, *it.parents))
    if tip and not fixed:
        return tip if commits else head  # an earlier pull has brought all the steps' commits
    merges = {id: it for id, it in commits.items() if id not in fixed and by.is_configured}
    return rewrite(merges, lambda _, it: by.adopted(it), by.write, every=bool(by.key)).get(head, head)


def _message(git: Git, snapshots: SnapshotRange, files: Snapshot, step: str | None) -> str:
    title = snapshots.title
    if not title:
        names = records(git.run("diff-tree", "-z", "--name-only", files.head or EMPTY_TREE, files.tree))
        title = f"{snapshots.flow}: update {some_of([*dict.fromkeys(map(shown, names))], _FILES_NAMED) or 'files'}"
    body = "" if step is None else f"These are the files as of the step {step}."
    return commit_message(title, body, "Run", snapshots.run)


def _last_pull(git: Git, ref: str) -> tuple[str | None, str | None]:
    for line in git.text("log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", ref, "--").splitlines():
        commit, _, why = line.partition(" ")
        if why.startswith(_PULLED):
            return commit, why.removeprefix(_PULLED)
    return None, None


def _require_free_name(git: Git, branch: str) -> None:
    for other in git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split("\n"):
        if names_clash(branch, other):
            name = shown(os.fsencode(other))
            raise GitError(
                f"git cannot make the branch {branch} while there is a branch named {name}; "
                f"rename that one (`git branch -m {name} NAME`), and pull again"
            )


def _require_not_checked_out(git: Git, branch: str) -> None:
    if f"branch refs/heads/{branch}".encode() in records(git.run("worktree", "list", "--porcelain", "-z")):
        raise GitError(
            f"the branch {branch} is checked out, and `farm pull` touches no file; "
            "leave it (`git switch --detach`), and pull again"
        )
