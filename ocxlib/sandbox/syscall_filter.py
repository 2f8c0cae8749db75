"""The seccomp filter of bubblewrap's containers. It closes the parts of the kernel that no build or service needs."""

import errno
import socket
import termios
from functools import cache

from ocxlib.errors import OcxError

from .workspace import memory_file

_CLOSED = (
    # Open to any account, and the usual ways into the kernel. The keyrings are also shared with the host's account.
    "add_key bpf fanotify_init io_uring_enter io_uring_register io_uring_setup keyctl migrate_pages modify_ldt "
    "move_pages perf_event_open request_key syslog uselib userfaultfd vm86 vm86old "
    # These need a capability too. This is a second lock.
    "acct chroot delete_module finit_module fsconfig fsmount fsopen fspick init_module ioperm iopl kexec_file_load "
    "kexec_load mount mount_setattr move_mount open_by_handle_at open_tree pivot_root quotactl quotactl_fd reboot "
    "setns swapoff swapon umount umount2"
)
# Any other family would have the kernel load a rarely used module, and vsock reaches out of a network namespace.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_UNKNOWN = -1


@cache
def program() -> bytes:
    """As bubblewrap's --seccomp reads it."""
    try:
        import pyseccomp as seccomp  # not at the top: it starts a process to find the library
    except (RuntimeError, OSError) as error:
        raise OcxError("libseccomp is not installed. Run scripts/setup, or install the package libseccomp2.") from error

    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    rules.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # as a tree: the kernel tries every call's number when it is loaded
    # A 32-bit program has other numbers for the same calls. One of any further kind is killed.
    narrower = {seccomp.Arch.X86_64: seccomp.Arch.X86, seccomp.Arch.AARCH64: seccomp.Arch.ARM}
    if older := narrower.get(seccomp.system_arch()):
        rules.add_arch(older)
    for name in _CLOSED.split():
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != _UNKNOWN:
            rules.add_rule(refuse, name)
    for name in ("socket", "socketpair"):
        rules.add_rule(refuse, name, seccomp.Arg(0, seccomp.GT, max(_FAMILIES)))
        for family in set(range(max(_FAMILIES))).difference(_FAMILIES):
            rules.add_rule(refuse, name, seccomp.Arg(0, seccomp.EQ, family))
    for request in (termios.TIOCSTI, termios.TIOCLINUX):  # the kernel reads only the lower half
        rules.add_rule(refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, request))
    with memory_file(b"") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
