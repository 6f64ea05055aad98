"""Makes a directory match a snapshot, whatever was left in it. Ignored files stay, but for those under `keep`."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from farm.git import lfs, shared_history, trees, unfinished
from farm.git.command import EMAIL, NAME, Git, GitError, find_git, lines, records
from farm.git.file_finder import with_scratch_index
from farm.git.snapshot import CARRIED_CONFIG, EMPTY_TREE, Snapshot
from farm.git.take_snapshot import FILES_INDEX, KEPT_INDEX, force_files, index_kept_files, lfs_index_of

# Objects are never wrong, and `setup` may have made the settings, hooks and keys. All else is some attempt's state.
_RESET = """
folders() { for it; do if [ -L "$it" ] || [ ! -d "$it" ]; then rm -f "$it"; mkdir -p "$it"; fi; done; }
folders "$1"; cd "$1"
find . -mindepth 1 -maxdepth 1 ! -name objects ! -name lfs ! -name modules ! -name config ! -name hooks ! -name info \\
    ! -name git-crypt -exec rm -rf {} +
folders info $2; rm -rf info/exclude; cat > info/exclude
if [ -n "$3" ]; then printf '%s\\n' $3 > shallow; fi
"""
_ADD_EXCLUDES = """
if [ -L .git ] || [ ! -d .git ] || [ -L .git/info ] || [ -L .git/info/exclude ]; then exit; fi
mkdir -p .git/info; cat >> .git/info/exclude
"""
_LEND_IDENTITY = f"""
"$0" config user.name || "$0" config user.name {NAME}
"$0" config user.email || "$0" config user.email {EMAIL}
"""
# The private one's file times spare `git status` from reading every file. As git writes an index, it reads each file
# that is as new as the old one; so that is dated ahead meanwhile, and then back, which leaves those files in doubt.
_COPY_INDEX = """
cp "$1" "$2"; touch -t 203701010000 "$2"; GIT_INDEX_FILE="$2" "$0" update-index -z --index-info; touch -r "$1" "$2"
"""
_POINT_AT = """rm -rf "$1/.git"; printf 'gitdir: %s\\n' "$2" > "$1/.git" """


def restore(private: Git, cache: Git, state: Snapshot, keep: Sequence[str], step_env: Mapping[str, str]) -> None:
    """`private` has the directory as its work tree, and borrows from `cache`, which has the snapshot."""
    assert private.work_tree
    git_dir = private.work_tree / ".git"
    for stale in (*private.git_dir.glob("*.lock"), *private.git_dir.glob("lfs-*-index")):
        stale.unlink()
    was_empty = not any(private.work_tree.iterdir())
    if state.repository:
        _reset(private, git_dir, state)
    else:
        _shell(private, "rm -rf .git")

    files = replace(private, config={"core.excludesFile": str(git_dir / "info/exclude"), "checkout.workers": "8"})
    files = files.with_index(private.git_dir / FILES_INDEX)
    files.run("read-tree", "--reset", "-u", state.tree)
    while not was_empty and (b".gitignore" in (removed := files.run("clean", "-ffd")) or b"/\n" in removed):
        pass  # what a leftover ignore file hid shows only now
    if keep or state.kept:
        index_kept_files(private, keep, set(records(files.run("ls-files", "-z"))))
        private.with_index(private.git_dir / KEPT_INDEX).run("read-tree", "--reset", "-u", state.kept or EMPTY_TREE)

    differing = trees.changes(private, state.staged or state.head or EMPTY_TREE, state.tree)
    # A merge can bring an ignored file, and so can a nested repository. It must not vanish from the next snapshot.
    force_files(private, trees.ignored_among(files, (path for path, it in differing.items() if not it.old)))
    if state.repository:
        own = _Repositories(private, cache, state.tree, differing, step_env).restore(state, git_dir, b"")
        _hide_filtered(own, (path for path, it in differing.items() if it.old and it.new), step_env)


def add_excludes(private: Git, patterns: Iterable[str]) -> None:
    _shell(private, _ADD_EXCLUDES, input=lines(["", *sorted(patterns)]))


class _Repositories:
    """Restores all but the files: of the directory's repository, and of its submodules."""

    def __init__(
        self, private: Git, cache: Git, tree: str, differing: Mapping[bytes, trees.Change], step_env: Mapping[str, str]
    ) -> None:
        """`differing` is from the index to the files' `tree`."""
        self._differing = differing
        self._private, self._cache, self._tree, self._step_env = private, cache, tree, step_env

    def restore(self, state: Snapshot, git_dir: Path, path: bytes) -> Git:
        private = self._private
        assert private.work_tree
        own = replace(private, git_dir=git_dir, work_tree=private.work_tree / os.fsdecode(path), borrowed=())
        own.run("init", "--quiet", "--initial-branch=main")
        own = own.without_hooks_or_filters()
        _shell(private, _LEND_IDENTITY, env={**self._step_env, "GIT_DIR": str(git_dir)})
        _configure(own, state, is_submodule=bool(path))
        self._copy_history(own, state, may_share=not path)
        _restore_refs(own, state)
        if (index := state.staged or state.head) and path:
            own.run("read-tree", index)
        elif index:
            back = trees.as_index_info(private, {path: it.old for path, it in self._differing.items()})
            _shell(private, _COPY_INDEX, private.git_dir / FILES_INDEX, git_dir / "index", input=back)
        if state.unfinished:
            unfinished.restore(with_scratch_index(private), own, state.unfinished)
        if state.lfs:
            storage = replace(private, work_tree=git_dir / "lfs/objects")
            storage.with_index(private.git_dir / lfs_index_of(path)).run("read-tree", "--reset", "-u", state.lfs)
        self._restore_submodules(state, git_dir, path and path + b"/")
        return own

    def _restore_submodules(self, state: Snapshot, git_dir: Path, prefix: bytes) -> None:
        assert self._private.work_tree
        places = {prefix + os.fsencode(name): name for name in state.submodules}
        for path, entry in trees.entries(self._private, self._tree, places).items():
            if entry.mode == trees.FOLDER and path in places:  # so the path leads nowhere else
                inner, module = state.submodules[places[path]], git_dir / "modules" / places[path]
                folder = self._private.work_tree / os.fsdecode(path)
                _reset(self._private, module, inner)
                _shell(self._private, _POINT_AT, folder, os.path.relpath(module, folder))
                self.restore(inner, module, path)

    def _copy_history(self, own: Git, state: Snapshot, *, may_share: bool) -> None:
        objects, wanted = own.git_dir / "objects", state.history
        revisions = [*(f"--shallow {it}" for it in state.shallow), *wanted]
        if may_share and state.head:
            shared = shared_history.pack_for(self._cache, state.head, state.shallow)
            _shell(self._private, shared_history.LINK, shared.files, objects / "pack" / shared.name)
            if wanted == [shared.commit]:
                return
            revisions.append(f"^{shared.commit}")
        lacking = ("--revs", "--local", "--non-empty", "--quiet", "--delta-base-offset")
        cache = replace(self._cache, borrowed=(objects,))
        cache.run("pack-objects", *lacking, objects / "pack/pack", input=lines(revisions))


def _reset(private: Git, git_dir: Path, state: Snapshot) -> None:
    folders = "lfs lfs/objects" * bool(state.lfs) + " modules" * bool(state.submodules)
    _shell(private, _RESET, git_dir, folders, " ".join(state.shallow), input=os.fsencode(state.excludes))


def _configure(own: Git, state: Snapshot, *, is_submodule: bool) -> None:
    settings = {key: state.config.get(key) for key in CARRIED_CONFIG}
    if state.lfs:
        settings["lfs.skipDownloadErrors"] = "true"  # an older commit's files stay pointers, since there is no remote
    if state.submodules:
        settings["submodule.active"] = "."
    if is_submodule:
        settings["core.worktree"] = None  # a sandbox may show the checkout at another path
    for key, value in settings.items():
        change = ("--replace-all", key, value) if value else ("--unset-all", key)
        own.ask("config", "--local", *change, codes=(0, 5))  # 5: it was not set


def _restore_refs(own: Git, state: Snapshot) -> None:
    tags = own.write_objects("tag", list(map(os.fsencode, state.annotations.values())))
    refs = {**state.refs, **dict(zip(state.annotations, tags, strict=True))}
    if state.branch:
        own.run("symbolic-ref", "HEAD", f"refs/heads/{state.branch}")
    if state.branch and state.head:
        refs[f"refs/heads/{state.branch}"] = state.head
    elif state.head:
        own.run("update-ref", "--no-deref", "HEAD", state.head)
    if named := [name for name in refs if name.startswith("refs/tags/")]:
        packed = lines(f"{refs.pop(name)} {name}" for name in named)  # thousands of files would slow each sandbox too
        _shell(own, 'cat > "$1"', own.git_dir / "packed-refs", input=packed)
    updates = lines(f"update {name} {target}" for name, target in refs.items())
    own.run("update-ref", "--create-reflog", "-m", "restored by farm", "--stdin", input=updates)


def _hide_filtered(own: Git, paths: Iterable[bytes], step_env: Mapping[str, str]) -> None:
    """With no filter, git would take a decrypted file for a change, and commit it as it is."""
    if not ((asked := list(paths)) and (filters := trees.filters(own, asked))):
        return
    asking = {**step_env, "GIT_DIR": str(own.git_dir)}
    has_lfs = lfs.FILTER in filters.values() and _shell(own, '"$0" config filter.lfs.clean || :', env=asking)
    hidden = (path for path, name in filters.items() if not (name == lfs.FILTER and has_lfs))
    own.run("update-index", "--assume-unchanged", "-z", "--stdin", input=trees.zero_ended(hidden))


def _shell(
    git: Git, script: str, *arguments: str | Path, env: Mapping[str, str] | None = None, input: bytes = b""
) -> str:
    """Launched as git is: as the directory's owner, and only while the attempt lives."""
    assert git.work_tree
    with tempfile.TemporaryFile(buffering=0) as said, tempfile.TemporaryFile() as given:
        given.write(input)
        given.seek(0)
        argv = ["/bin/sh", "-fec", script, find_git(), *map(str, arguments)]
        code = git.launch(argv, env or git.environment(), git.work_tree, (given, said, said))
        said.seek(0)
        text = said.read(500).decode(errors="replace").strip()
    if code:
        raise GitError(f"cannot reset .git: {text}")
    return text
