"""A folder that nothing should touch, and tar files that try to."""

import ctypes
import io
import os
import tarfile

IN_ALL_EVENTS = 0xFFF
SECRET = "sung-by-the-canary"


class Canary:
    """Holds `file`, `empty/` and an /etc/passwd. The kernel reports any open, read or change."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("empty", "etc"):
            (folder / name).mkdir(parents=True)
        (folder / "file").write_text(f"{SECRET}\n")
        (folder / "etc/passwd").write_text(f"{SECRET}:x:7:7::/:/bin/sh\n")

    def __enter__(self):
        libc = ctypes.CDLL(None)
        self.events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        for name in (".", "file", "empty", "etc"):
            assert libc.inotify_add_watch(self.events, bytes(self.folder / name), IN_ALL_EVENTS) > 0
        return self

    def __exit__(self, *_):
        os.close(self.events)

    def was_touched(self):
        """Since this was last asked."""
        try:
            return bool(os.read(self.events, 1 << 20))
        except BlockingIOError:
            return False


def crafted_tar(lines, canary):
    """Each line is a kind, a name, and then a link's target or NAME=VALUE attributes.

    @ stands for the canary's folder, and ^ for enough ".." to reach the host's root.
    """
    kinds = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "fifo": tarfile.FIFOTYPE}
    kinds |= {"symlink": tarfile.SYMTYPE, "hardlink": tarfile.LNKTYPE, "device": tarfile.CHRTYPE}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for line in lines:
            line = line.replace("^", "/".join([".."] * 20)).replace("@", str(canary.folder))
            kind, name, *more = line.split()
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.uid = kinds[kind], 0o777, 1000
            entry.devmajor, entry.devminor = 1, 3
            if "link" in kind:
                entry.linkname = more.pop(0)
            entry.pax_headers = dict(f"SCHILY.xattr.{each}".split("=") for each in more)
            tar.addfile(entry)
    return buffer.getvalue()
