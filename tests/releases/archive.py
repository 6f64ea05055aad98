"""A release's stored files, and the search of them for what tells of the machine that made them."""

import getpass
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.releases.promises import HERE


def pack(root, names, path):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(path, "w:gz") as archive:
        for name in names:
            archive.add(root / name, name, filter=anonymous)


def unpack(release, root):
    subprocess.run(["tar", "--no-same-owner", "-xzf", release / "files.tar.gz", "-C", root], check=True)


def traces_of_this_machine(release):
    """In every file, and every git object."""
    folders = {tempfile.gettempdir(), Path.home(), HERE.parents[1], sys.prefix}
    words = "|".join(map(re.escape, [socket.gethostname(), getpass.getuser()]))
    trace = re.compile(rf"({'|'.join(re.escape(str(it)) for it in folders)})/\S*|(?<=[\"@ <])({words})(?=[\"@>\\])")
    with tempfile.TemporaryDirectory() as directory:
        unpack(release, root := Path(directory))
        files = (it for it in (*release.rglob("*"), *root.rglob("*")) if it.is_file() and it.suffix != ".gz")
        contents = {it: it.read_bytes() for it in files if "objects" not in it.parts}
        for store in root.rglob("*.git"):
            listing = ["git", f"--git-dir={store}", "cat-file", "--batch-all-objects", "--batch"]
            contents[store] = subprocess.check_output(listing)
    return sorted({f"{path.name}: {it[0]}" for path, data in contents.items() for it in trace.finditer(repr(data))})
