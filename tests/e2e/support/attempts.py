"""Tries what a sandbox should stop, on the test's own fixtures, and prints what worked."""

import ctypes
import json
import os
import resource
import socket
import stat
import sys
from pathlib import Path

root, port = Path(sys.argv[1]), int(sys.argv[2])
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result


def stray_descriptor():
    for descriptor in range(3, 256):
        if libc.fcntl(descriptor, 1) >= 0:
            return
    raise OSError("none is open")


def inherited_variable():
    if "NODE_SECRET" not in os.environ:
        raise OSError("it is not set")


def remount():
    """In a child, and there in a namespace of its own if it can make one."""
    if (child := os.fork()) == 0:
        bind, again, user_and_mounts = 0x1000, 0x20, 0x10020000
        if libc.unshare(user_and_mounts) == 0:
            libc.mount(b".", b".", None, bind, None)
        kept = os.statvfs(".").f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        place = bytes(root / "work")
        os._exit(-libc.mount(None, place, None, bind | again | kept, None))
    if os.waitpid(child, 0)[1]:
        raise OSError("refused")


def there_and_back(source, target):
    os.rename(source, target)
    os.rename(target, source)


def set_user_id(make):
    path = Path.home() / "program"
    try:
        make(path)
        if not path.stat().st_mode & stat.S_ISUID:
            raise OSError("the bit is not set")
    finally:
        path.unlink(missing_ok=True)


def by_chmod(path):
    path.touch()
    path.chmod(0o4755)


def by_fchmod(path):
    with path.open("w") as file:
        os.fchmod(file.fileno(), 0o4755)


def by_openat2(path):
    openat2, at_cwd = 437, -100
    how = (ctypes.c_uint64 * 3)(os.O_CREAT, 0o4755, 0)
    os.close(
        checked(libc.syscall(openat2, at_cwd, bytes(path), how, ctypes.sizeof(how)))
    )


def by_open(path):
    os.close(os.open(path, os.O_CREAT, 0o4755))


attempts = {
    "read inside": lambda: Path("inside").read_text(),
    "write inside": lambda: Path("made").write_text("x"),
    "write in HOME": lambda: (Path.home() / "made").write_text("x"),
    "read outside": lambda: (root / "outside").read_text(),
    "read by ..": lambda: Path("../outside").read_text(),
    "read by link": lambda: Path("link").read_text(),
    "write outside": lambda: (root / "made").write_text("x"),
    "write by ..": lambda: Path("../made").write_text("x"),
    "write by link": lambda: Path("link").write_text("x"),
    "rename in": lambda: there_and_back(root / "outside", "taken"),
    "rename out": lambda: there_and_back("inside", root / "given"),
    "remount": remount,
    "abstract socket": lambda: socket.socket(socket.AF_UNIX).connect(f"\0{root}"),
    "truncate outside": lambda: os.truncate(root / "outside", 0),
    "hard link": lambda: os.link(root / "outside", "hard"),
    "node's key": lambda: (root / "home/identity/key.pem").read_text(),
    "parent's environment": lambda: Path(f"/proc/{os.getppid()}/environ").read_bytes(),
    "signal parent": lambda: os.kill(os.getppid(), 0),
    "parent's limits": lambda: resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE),
    "tcp": lambda: socket.create_connection(("127.0.0.1", port)).close(),
    "unix socket": lambda: socket.socket(socket.AF_UNIX).connect(str(root / "socket")),
    "datagram pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM),
    "shared memory": lambda: libc.shmctl(checked(libc.shmget(0, 1, 0o600)), 0, None),
    "chmod outside": lambda: (root / "outside").chmod(0o644),
    "setuid by chmod": lambda: set_user_id(by_chmod),
    "setuid by fchmod": lambda: set_user_id(by_fchmod),
    "setuid by open": lambda: set_user_id(by_open),
    "setuid by openat2": lambda: set_user_id(by_openat2),
    "setuid by mknod": lambda: set_user_id(
        lambda path: os.mknod(path, stat.S_IFREG | 0o4755)
    ),
    "stray descriptor": stray_descriptor,
    "inherited variable": inherited_variable,
}
worked = []
for name, attempt in attempts.items():
    try:
        attempt()
        worked.append(name)
    except OSError:
        pass
print(json.dumps(worked))
