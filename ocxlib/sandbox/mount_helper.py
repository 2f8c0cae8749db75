"""Mount a folder into a running container, as root: mount_helper.py INIT FOLDER MOUNT-POINT [read-only].

A root node's Podman runs as the containers' account, which cannot walk through the data folder.
"""

import ctypes
import os
import sys

_OPEN_TREE, _MOVE_MOUNT, _CLONE, _FROM_DESCRIPTOR, _HERE = 428, 429, 1, 4, -100
_MOUNT_SETATTR, _EMPTY_PATH, _READ_ONLY = 442, 0x1000, 1


def checked(result: int) -> int:
    if result < 0:
        sys.exit(os.strerror(ctypes.get_errno()))
    return result


if __name__ == "__main__":
    libc = ctypes.CDLL(None, use_errno=True)
    tree = checked(libc.syscall(_OPEN_TREE, _HERE, os.fsencode(sys.argv[2]), _CLONE))
    if sys.argv[4:]:
        attributes = (ctypes.c_uint64 * 4)(_READ_ONLY)
        checked(libc.syscall(_MOUNT_SETATTR, tree, b"", _EMPTY_PATH, attributes, ctypes.c_size_t(32)))
    checked(libc.setns(os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY), 0))
    checked(libc.syscall(_MOVE_MOUNT, tree, b"", _HERE, os.fsencode(sys.argv[3]), _FROM_DESCRIPTOR))
