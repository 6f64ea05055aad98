"""The system's own files, less those that not every user may read."""

import os
import re
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path

from farm.worker.processes.cgroups import WORKERS_LEAF
from farm.worker.sandbox.host.credentials import has_secret_name, urls_without_credentials
from farm.worker.sandbox.host.survey import Survey

_FOR_TOOLCHAINS = ("/sys/devices/system", "/var/cache/fontconfig", "/var/lib/dpkg", "/var/lib/rpm", "/var/lib/gems")
SYSTEM = ("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", *_FOR_TOOLCHAINS)
SETTINGS_FOLDERS = ("/etc", "/usr/local/etc")
APPLICATION_FOLDERS = ("/opt",)
ALWAYS_HIDDEN = ("/etc/farm", "/etc/environment")
ACCOUNTS = "/etc/passwd"

_APPLICATION_DEPTH, _MOST_FOLDERS = 4, 100
_VARIABLES_FILES = (".env", ".env.local", ".env.prod", ".env.production")
_BULK = re.compile(
    r"s?bin|lib(32|64|exec)?|include|share|man|docs?|pkgs|node_modules|site-packages|vendor|Cellar|\.git"
)
_SHARED_FOLDERS = re.compile(r"/(ssl|pki|ca-certificates|crypto-policies|fonts|static|alternatives)\b")
_LIMITS = ("cpu.max", "memory.max", "cpu.cfs_quota_us", "memory.limit_in_bytes")
_FIRST_PERSON, _NOBODY = 1000, 65534  # user ids


def show_system(survey: Survey) -> None:
    for path in map(Path, SYSTEM):
        if real := survey.real(path):
            survey.show_links(path)
            survey.found.shown[real] = "read"  # also if a home lies in it
    _show_own_cgroup(survey)


def hide_systems_secrets(survey: Survey) -> None:
    for path in (survey.host.home, survey.host.users_home, *_homes_of_people(survey), *map(Path, ALWAYS_HIDDEN)):
        if (real := survey.real(path)) and (survey.is_folder(real) or not survey.is_empty(real)):
            survey.found.hidden.add(real)
    for top in filter(None, (survey.real(Path(it)) for it in SETTINGS_FOLDERS)):
        _hide_private_settings(survey, top)
    for top in filter(None, (survey.real(Path(it)) for it in APPLICATION_FOLDERS)):
        _hide_applications_secrets(survey, top)


def _show_own_cgroup(survey: Survey) -> None:
    """Runtimes size their threads and heaps by its limits. Inside, it is the root of its tree."""
    with suppress(OSError):
        for _, controllers, own in (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()):
            if not controllers or {"cpu", "memory"} & set(controllers.split(",")):
                top = Path("/sys/fs/cgroup", controllers)
                # A container may have no more of the tree than its own part.
                found = (
                    it
                    for it in (top / own.lstrip("/").removesuffix(WORKERS_LEAF), top)
                    if survey.is_file(it / "cgroup.procs")
                )
                if (source := next(found, None)) and any(_is_a_limit(source / it) for it in _LIMITS):
                    survey.found.moved[top] = source


def _is_a_limit(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return 0 < int(path.read_text().partition(" ")[0]) < 2**62  # none is `max`, -1 or huge
    return False


def _homes_of_people(survey: Survey) -> list[Path]:
    accounts = (line.split(":") for line in survey.text(Path(ACCOUNTS)).splitlines())
    ids_and_homes = ((int(it[2]), Path(it[5])) for it in accounts if len(it) > 5 and it[2].isdecimal())
    return [
        home
        for uid, home in ids_and_homes
        if uid >= _FIRST_PERSON and uid != _NOBODY and any(Path(top) in home.parents for top in SYSTEM)
    ]


def _hide_private_settings(survey: Survey, top: Path) -> None:
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        for name, status in survey.entries(folder).items():
            if stat.S_ISLNK(status.st_mode):
                waiting += _show_link_target(survey, folder, name)
            elif not _hides(survey, folder, name, status) and stat.S_ISDIR(status.st_mode):
                waiting.append(folder / name)


def _show_link_target(survey: Survey, folder: Path, name: str) -> list[Path]:
    """Such as that of resolv.conf, if everybody may read it. Returns it if it is a folder, to be searched too."""
    with suppress(OSError):
        written = os.path.normpath(os.path.join(folder, os.readlink(f"{folder}/{name}")))  # noqa: PTH115, PTH118 (fast)
        if written.startswith(("/usr/", "/etc/", "/lib/")) or not (real := survey.real(link := folder / name)):
            return []
        if not (_SHARED_FOLDERS.search(str(link)) or (folder.name == "etc" and survey.is_file(real))):
            return []
        closed = (survey.host.users_home, Path("/home"), Path("/root"), *map(Path, SYSTEM), *survey.found.shown)
        if any(map(real.is_relative_to, closed)) or any(map(has_secret_name, real.parts[2:])):
            return []
        is_open = real.stat().st_mode & stat.S_IROTH and all(it.stat().st_mode & stat.S_IXOTH for it in real.parents)
        if is_open and survey.show(link):
            return [real] if survey.is_folder(real) else []
    return []


def _hide_applications_secrets(survey: Survey, top: Path) -> None:
    """These folders can be huge, so the search is of the upper levels, and leaves out those of code."""
    waiting, left = deque([(top, 1)]), _MOST_FOLDERS
    while waiting and left:
        (folder, depth), left = waiting.popleft(), left - 1
        for name, status in survey.entries(folder).items():
            if stat.S_ISLNK(status.st_mode) or _hides(survey, folder, name, status):
                continue
            if name == ".git" and (config := survey.text(folder / name / "config")) != urls_without_credentials(config):
                survey.found.hidden.add(folder / name / "config")
            elif stat.S_ISDIR(status.st_mode) and depth < _APPLICATION_DEPTH and not _BULK.fullmatch(name):
                waiting.append((folder / name, depth + 1))


def _hides(survey: Survey, folder: Path, name: str, status: os.stat_result) -> bool:
    """Returns whether the step is kept from it. What the step's user cannot read anyway costs no mount."""
    is_folder = stat.S_ISDIR(status.st_mode)
    if status.st_mode & stat.S_IROTH and (is_folder or name not in _VARIABLES_FILES):
        return is_folder and folder / name in survey.found.hidden
    path, host = folder / name, survey.host
    is_open = status.st_uid == host.uid or status.st_mode & (
        stat.S_IRWXG * (status.st_gid in host.groups) | stat.S_IRWXO
    )
    if host.uid:  # an access list may open it. Root has none of its privileges inside.
        is_open = is_open or os.access(path, os.X_OK if is_folder else os.R_OK, effective_ids=True)
    if is_open and not survey.is_empty(path):
        survey.found.hidden.add(path)
    return True
