"""Real keys that sign commits, and the git configuration that says so."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from farm.git.config_text import as_text
from tests.support.selection import needs
from tests.support.tools import require

NAME, EMAIL = "The Team", "team@example.com"  # of the owner of Gitea's repositories


@dataclass(frozen=True)
class Key:
    format: str
    public: str
    folder: Path
    settings: dict[str, str]  # with these git signs, and `git log --format=%G?` says G

    def config_file(self, **changed):
        """For `GIT_CONFIG_GLOBAL`, or to be included."""
        (path := self.folder / "gitconfig").write_text(as_text((self.settings | changed).items()))
        return path


@needs("tools")
@contextmanager
def new_key(format="ssh", passphrase=""):
    """The format is `ssh` or `openpgp`."""
    folder = Path(tempfile.mkdtemp(prefix="key-", dir="/tmp"))  # short, for the socket of gpg's agent
    common = {"user.name": NAME, "user.email": EMAIL, "commit.gpgsign": "true", "gpg.format": format}
    try:
        public, settings = (_ssh_key if format == "ssh" else _gpg_key)(folder, passphrase)
        yield Key(format, public, folder, common | settings)
    finally:
        if format != "ssh":
            subprocess.run(["gpgconf", "--homedir", folder, "--kill", "all"], check=False)
        shutil.rmtree(folder, ignore_errors=True)


def _ssh_key(folder, passphrase):
    require("ssh-keygen")
    _run("ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-C", EMAIL, "-f", folder / "key")
    public = (folder / "key.pub").read_text()
    (folder / "signers").write_text(f"{EMAIL} {public}")
    return public, {"user.signingkey": f"{folder}/key", "gpg.ssh.allowedSignersFile": f"{folder}/signers"}


def _gpg_key(folder, passphrase):
    require("gpg")
    (gpg := folder / "gpg").write_text(f'#!/bin/sh\nexec gpg --homedir {folder} "$@"\n')
    gpg.chmod(0o755)
    (folder / "gpg-agent.conf").write_text("s2k-count 65536\n")  # spares it the timing of this machine
    quietly = ("--batch", "--pinentry-mode=loopback", f"--passphrase={passphrase}")
    _run(gpg, *quietly, "--quick-generate-key", f"{NAME} <{EMAIL}>", "ed25519", "sign", "never")
    return _run(gpg, "--armor", "--export"), {"gpg.program": str(gpg)}


def _run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout
