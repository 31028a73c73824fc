"""A disk that can be filled."""

import os
import subprocess
from pathlib import Path

from harness import Cukiln


class SmallDisk:
    """A tmpfs on `path`, in a mount namespace that only a helper process keeps alive."""

    def __init__(self, path, options):
        self.path = path
        self.options = options

    def __enter__(self):
        self.path.mkdir()
        script = 'mount -t tmpfs -o "$1" none "$0" && echo && exec cat'
        command = ["unshare", "-m", "sh", "-c", script, self.path, self.options]
        self.keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.keeper.stdout.readline()
        self.enter = ["nsenter", f"--target={self.keeper.pid}", "--mount"]
        self.from_outside = Path(f"/proc/{self.keeper.pid}/root{self.path}")
        return self

    def __exit__(self, *_):
        self.keeper.communicate()

    def cukiln(self, folder, store):
        """One that sees the disk, and has it under `disk`."""
        inside = Cukiln(folder, store)
        inside.command = [*self.enter, "env", "-C", folder, *inside.command]
        inside.disk = self
        return inside

    def remount(self, options):
        subprocess.run([*self.enter, "mount", "-o", f"remount,{options}", self.path], check=True)

    def leave(self, size=None, files=None):
        """Shrinks it until only so many bytes, or so many files, can be added."""
        now = os.statvfs(self.from_outside)
        if size is not None:
            self.remount(f"size={(now.f_blocks - now.f_bfree) * now.f_frsize + size or 1}")
        if files is not None:
            self.remount(f"nr_inodes={now.f_files - now.f_ffree + files}")

    def restore(self):
        self.remount(self.options)
