"""Whether OCX and a repository's owner can both use it under WAL."""

import os
import pwd
import stat
from contextlib import suppress
from pathlib import Path


def problem(path: Path) -> str:
    """Why WAL would lock out OCX or the file's owner, or nothing.

    Under WAL even a reader must create and write two files beside the repository, and SQLite gives
    them the repository's mode but, unless it runs as root, the creator's owner and group.
    """
    if os.statvfs(path).f_flag & os.ST_RDONLY:
        return f"{path} is on a disk that is mounted read-only. Mount it writable."
    file, folder = path.stat(), path.parent.stat()
    (owner, groups), us = _account(file.st_uid), _account(os.geteuid())[0]
    share = (
        f"To share it, as root run: usermod -aG {file.st_gid} {us} && chgrp {file.st_gid} {path.parent} && "
        f"chmod g+rwxs {path.parent} && chmod g+rw {path}. Then sign in again."
    )
    if file.st_uid == os.geteuid() and not os.access(path, os.R_OK | os.W_OK) and os.access(path.parent, os.W_OK):
        return f"{us} owns {path}, but may not both read and write it. Run: chmod u+rw {path}"
    if not os.access(path, os.R_OK | os.W_OK) or not os.access(path.parent, os.W_OK):
        return f"{us} cannot write both {path} and its folder, which WAL needs. {share}"
    if not _grants(folder, file.st_uid, groups):
        return f"{owner} owns {path} but cannot write in its folder, and WAL would lock it out. {share}"
    if file.st_uid == os.geteuid() or os.geteuid() == 0 or file.st_mode & stat.S_IWOTH:
        return ""
    inherited = folder.st_mode & stat.S_ISGID and folder.st_gid == file.st_gid
    if inherited and file.st_mode & stat.S_IWGRP and (file.st_uid == 0 or file.st_gid in groups):
        return ""
    return f"{owner} owns {path}, and could not write the WAL files that OCX would make beside it. {share}"


def _account(uid: int) -> tuple[str, list[int]]:
    with suppress(KeyError):
        entry = pwd.getpwuid(uid)
        return entry.pw_name, os.getgrouplist(entry.pw_name, entry.pw_gid)
    return f"User {uid}", []


def _grants(folder: os.stat_result, uid: int, groups: list[int]) -> bool:
    bit = stat.S_IWUSR if folder.st_uid == uid else stat.S_IWGRP if folder.st_gid in groups else stat.S_IWOTH
    return uid == 0 or bool(folder.st_mode & bit)
