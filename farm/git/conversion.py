"""Makes of a snapshot's files the tree that `git add -A` would: filters, line endings, Git LFS and submodules.

`prepared` does what needs the store. `tree_to_commit` does what needs the publisher's own git, with its filters.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from farm.core.text import printable
from farm.git import lfs, trees, unfinished
from farm.git.cloned_files import as_checked_out, may_convert
from farm.git.command import GITLINK, CannotDeliver, Git, GitError, lines, make_bare, records, shown
from farm.git.config_text import as_settings
from farm.git.conflict_markers import require_no_markers
from farm.git.rewrite import commits_beyond
from farm.git.snapshot import EMPTY_BLOB, EMPTY_TREE, Snapshot
from farm.git.trees import Change, Entry
from farm.git.unfiltered_commits import kept_from_their_filter, without_unfiltered
from farm.git.working_tree import UsersGit

_AT_HOME = 'cd "$WORK_TREE" || exit; export GIT_WORK_TREE="$WORK_TREE"; unset GIT_INDEX_FILE GIT_OBJECT_DIRECTORY; '
PLAIN_INDEX = {
    "core.fileMode": "true",
    "core.symlinks": "true",
    "core.ignoreCase": "false",
    "core.safecrlf": "false",
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.sparseCheckout": "false",
    "core.protectNTFS": "false",
    "core.hooksPath": os.devnull,
}


def prepared(
    git: Git, state: Snapshot, *given: Snapshot, checked: Collection[str] | None = None, for_pull: bool = False
) -> Snapshot:
    """What a branch needs of it, with pointers for Git LFS's files. It began as one of the `given`.

    The history of the `checked` commits, by default their heads, is taken as it is. What steps say that they have
    fetched may be people's, so it is never made anew: it must pass `require_sound`. `for_pull` leaves that to the
    person's repository, which may have those commits, and gives them as `refs`.

    Its `lfs` has the objects that the `given` lack. Its `submodules` are those that have changed or moved, and only
    the changed ones still have their files in its tree.
    """
    if state.unfinished:
        raise CannotDeliver(unfinished.described(git, state.unfinished))
    checked = [it.head for it in given if it.head] if checked is None else checked
    fetched = _fetched_beyond(git, state, checked)
    if not for_pull:
        require_sound(git, fetched, checked, state.tree, "the git host lacks it; push it there, or delete that ref")
    since = [*checked, *fetched]
    if state.head and since:
        require_no_markers(git, state.head, since, state.tree)
    objects, index = lfs.objects_in(git, state.lfs), state.staged or state.head or EMPTY_TREE
    edits, submodules = _submodules(git, state, index, given)
    tree, head, staged = trees.edited(git, state.tree, edits), state.head, state.staged
    has_filters = any(trees.attributes_mention(git, it, "filter=") for it in (tree, *(it.head for it in given)) if it)
    with trees.under_its_rules(git, tree) if has_filters else nullcontext() as ruled:
        if ruled:
            head, staged = without_unfiltered(ruled, tree, head, staged, since, objects)
        for start in given:  # only now, since a step's commit may have held the decrypted file
            tree = trees.edited(git, tree, kept_from_their_filter(git, state.tree, staged or head or EMPTY_TREE, start))
        changes = trees.changes(git, staged or head or EMPTY_TREE, tree) if ruled or objects else {}
        pointers = _unchanged_pointers(git, changes, objects)
        if ruled:
            inside = tuple(os.fsencode(f"{it}/") for it in submodules)
            files = {path: it.new for path, it in changes.items() if it.new and it.new.is_file}
            named = trees.filters(
                ruled, (path for path in files if path not in pointers and not path.startswith(inside))
            )
            pointers |= lfs.as_pointers(git, {it: files[it] for it in named if named[it] == lfs.FILTER}, objects)
    had = {oid for it in given for oid in lfs.objects_in(git, it.lfs)}
    return Snapshot(
        trees.edited(git, tree, pointers),
        repository=state.repository,
        head=head,
        staged=staged,
        refs={f"refs/remotes/fetched/{it}": it for it in fetched},
        config=state.config,
        shallow=state.shallow,
        lfs=lfs.commit_for(git, {oid: blob for oid, blob in objects.items() if oid not in had}),
        submodules=submodules,
    )


def require_sound(git: Git, fetched: Iterable[str], checked: Collection[str], files: str, remedy: str) -> None:
    """Of commits that a step may have made itself, though it says that it fetched them. `files` is the last tree."""
    for commit in fetched:
        if checked:
            require_no_markers(git, commit, checked, files)
        beyond = lines([commit, *(f"^{it}" for it in checked)])
        listing = ("rev-list", "--max-count=1", "--full-history", "--ignore-missing", "--stdin")
        have_rules_changed = git.run(*listing, "--", trees.ATTRIBUTE_FILES, input=beyond)
        if have_rules_changed or any(trees.attributes_mention(git, it, "filter=") for it in (files, commit)):
            with trees.under_its_rules(git, files) as ruled:
                if without_unfiltered(ruled, files, commit, None, checked, {})[0] != commit:
                    raise CannotDeliver(
                        f"the commit {commit[:12]} brings a file that may not have been through its filter. "
                        f"A ref under refs/remotes says that a step fetched it, but {remedy}"
                    )


def tree_to_commit(git: Git, state: Snapshot) -> str:
    """Of a snapshot that is `prepared`, and has no submodule's files.

    A `git` with a work tree is a person's, with its own settings. Another gets the snapshot's, and this user's filters.
    """
    index = git.tree_of(it) if (it := state.staged or state.head) else EMPTY_TREE
    if index == state.tree:
        return index
    if not (git.work_tree or state.config or any(trees.attributes_mention(git, it, "") for it in (index, state.tree))):
        return state.tree
    changes = trees.changes(git, index, state.tree)
    tree = _added(git, state, index, changes)
    return trees.edited(git, tree, _never_changed(git, state, index, tree, changes))


def _fetched_beyond(git: Git, state: Snapshot, checked: Collection[str]) -> list[str]:
    """The last of the unchecked commits in its history that its `fetched` refs reach."""
    if not (state.head and (said := set(state.fetched.values()).difference(checked))):
        return []
    commits = commits_beyond(git, state.head, checked)
    reached = commits.keys() - commits_beyond(git, state.head, (*checked, *said)).keys()
    return sorted(reached.difference(*(commits[it].parents for it in reached)))


def _submodules(
    git: Git, state: Snapshot, index: str, given: Sequence[Snapshot]
) -> tuple[dict[bytes, Entry], dict[str, Snapshot]]:
    named = trees.submodules_named(git, state.tree)
    inners = {path: Snapshot(repository=True, head=it) for path, it in trees.gitlinks(git, index, named).items()}
    inners |= {os.fsencode(name): it for name, it in state.submodules.items()}
    given_pins = [trees.pins(git, it.head) for it in given if it.head and state.submodules]
    edits, left = {}, {}
    for path, entry in trees.entries(git, state.tree, inners).items():
        if entry.mode != trees.FOLDER or not (inner := inners.get(path)) or not inner.head:
            continue
        if os.fsdecode(path) not in state.submodules:
            _require_untouched(git, path, entry, inner.head, given)
            edits[path] = Entry(GITLINK, inner.head)
            continue
        name = named.get(path, {}).get("name", "")  # which stays when it is moved
        earlier = [it.submodules[key] for it in given if (key := os.fsdecode(path)) in it.submodules]
        pinned = [pins[name] for pins in given_pins if name in pins]
        earlier += [Snapshot(head=it) for it in git.present(pinned)]
        fetched = list(inner.fetched.values())  # by lying, a step only keeps its commits from going anywhere
        inner = prepared(
            git, replace(inner, tree=entry.id, config=state.config), *earlier, for_pull=True
        )  # none is pushed
        assert inner.head
        if is_changed := bool(inner.submodules) or _has_changes(git, inner):
            edits[path] = Entry(trees.FOLDER, inner.tree)
        else:
            edits[path] = Entry(GITLINK, inner.head)
        if is_changed or not (inner.head in pinned or git.any_reaches(fetched, inner.head)):
            left[os.fsdecode(path)] = replace(inner, tree=EMPTY_TREE)
    return edits, left


def _require_untouched(git: Git, path: bytes, folder: Entry, pinned: str, given: Sequence[Snapshot]) -> None:
    """Of a submodule that has files and no repository. They may have come so, or a step has removed its `.git`."""
    if any(trees.entries(git, it.tree, [path]).get(path) == folder for it in given):
        return
    if not git.present([pinned]) or _has_changes(git, Snapshot(folder.id, head=pinned)):
        raise CannotDeliver(
            f"the submodule {shown(path)} was not checked out, and has files; remove them, or copy them with `farm get`"
        )


def _has_changes(git: Git, state: Snapshot) -> bool:
    try:
        return not state.head or tree_to_commit(git, state) != git.tree_of(state.head)
    except CannotDeliver:
        return True


def _unchanged_pointers(git: Git, differing: Mapping[bytes, Change], objects: lfs.Objects) -> dict[bytes, Entry]:
    """Whatever the attributes now say."""
    contents = set(objects.values())
    pairs = {
        path: (old, new) for path, (old, new) in differing.items() if old and new and new.is_file and new.id in contents
    }
    pointed = lfs.pointers_among(git, (old.id for old, _ in pairs.values()))
    same = (path for path, (old, new) in pairs.items() if objects.get(pointed.get(old.id, "")) == new.id)
    return {path: Entry(pairs[path][1].mode, pairs[path][0].id) for path in same}


# The publisher's own git


def _added(git: Git, state: Snapshot, index: str, changes: Mapping[bytes, Change]) -> str:
    files = {path: it.new for path, it in changes.items() if it.new and it.new.is_file}
    with trees.under_its_rules(git, state.tree, state.config) as ruled:
        make_bare(unconverting := ruled.git_dir / "raw")
        rules = {
            it[50:]: it[7:47].decode() for it in records(ruled.run("ls-files", "-zs", "--", trees.ATTRIBUTE_FILES))
        }
        git.present([*rules.values(), *(it.id for it in files.values())])  # a partial clone fetches what it lacks
        raw = replace(ruled, git_dir=unconverting, config={}).with_index(ruled.git_dir / "index")
        raw.run("checkout-index", "--force", "-z", "--stdin", input=trees.zero_ended({*files, *rules}))
        adding = replace(git, work_tree=ruled.work_tree).with_index(ruled.git_dir / "index") if git.work_tree else ruled
        adding = replace(adding, config={**adding.config, **PLAIN_INDEX})
        named = trees.filters(adding, changes)
        # A pointer has been through its filter, and so has a file that is only moved.
        pointers = lfs.pointers_among(git, (files[path].id for path in files if named.get(path) == lfs.FILTER))
        moved = {(it.old.id, named[path]) for path, it in changes.items() if it.old and path in named}
        done = {p for p, it in files.items() if it.id in pointers or (it.id, named.get(p)) in moved}
        done |= {path for path, it in files.items() if named.get(path) == lfs.FILTER and it.id == EMPTY_BLOB}
        added = [path for path in files if path not in done]
        adding = _with_filters(adding, git, {path: named[path] for path in added if path in named})
        adding.run("read-tree", index)
        trees.edit_index(adding, {path: it.new for path, it in changes.items() if path in done or path not in files})
        try:
            adding.run("update-index", "--add", "--replace", "-z", "--stdin", input=trees.zero_ended(added))
        except GitError as error:
            raise CannotDeliver(str(error)) from None
        return adding.text("write-tree", "--missing-ok")


def _with_filters(adding: Git, publisher: Git, needed: Mapping[bytes, str]) -> Git:
    """They run in the person's own work tree, or in none. Among a run's files, `./clean` is an agent's."""
    adding = adding.without_hooks_or_filters(but=[f"filter.{name}" for name in needed.values()])
    if not needed:
        return adding
    configured = publisher if publisher.work_tree else UsersGit(publisher.git_dir)
    commands = dict(as_settings(configured.ask("config", "--null", "--get-regexp", r"^filter\.").stdout))
    config: dict[str, str] = {}
    for path, name in needed.items():
        if not (keys := [key for key in (f"filter.{name}.clean", f"filter.{name}.process") if commands.get(key)]):
            whose, remedy = (
                ("this repository", "set it up here, as you would to commit that file, and pull again")
                if publisher.work_tree
                else ("the coordinator's git", f"undo that change, or set filter.{name}.clean for the coordinator")
            )
            raise CannotDeliver(f"{shown(path)} has changed, and {whose} lacks its filter {printable(name)}; {remedy}")
        config |= {key: _AT_HOME + commands[key] for key in keys} | {f"filter.{name}.required": "true"}
    env = {"WORK_TREE": str(publisher.work_tree or "/"), "HOME": str(Path.home())}
    return replace(adding, config={**adding.config, **config}, env={**adding.env, **env})


def _never_changed(git: Git, state: Snapshot, index: str, tree: str, raw: Mapping[bytes, Change]) -> trees.Edits:
    """A file that is as git checked it out keeps its blob, even if today's rules would make another of it."""
    if not (state.config or may_convert(git, index)):
        return {}
    pairs = {p: (old, new) for p, (old, new) in trees.changes(git, index, tree).items() if old and new and old.is_file}
    git.present(old.id for old, _ in pairs.values())  # likewise
    with trees.under_its_rules(git, index, state.config) as ruled:
        written = as_checked_out(ruled, pairs)
    same = (path for path, blob in written.items() if (new := raw[path].new) and new.is_file and new.id == blob)
    return {path: Entry(pairs[path][1].mode, pairs[path][0].id) for path in same}
