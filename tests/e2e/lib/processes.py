"""Starts commands to be interrupted, and sees what they leave running."""

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def start(cukiln, *arguments, **pipes):
    """As a shell starts a job: in a process group of its own, with Ctrl-C in force."""
    return subprocess.Popen(
        ["env", "--default-signal=INT", *cukiln.command, *arguments],
        cwd=cukiln.folder,
        env=cukiln.env,
        text=True,
        start_new_session=True,
        **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        | pipes,
    )


def children_of(parent):
    """Maps each one's process ID to its name."""
    children = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            head, _, fields = (path / "stat").read_text(errors="replace").rpartition(")")
        except OSError:
            continue
        if int(fields.split()[1]) == parent:
            children[int(path.name)] = head.partition("(")[2]
    return children


def kill_with_cleaner(process):
    """As the end of a container does, which gives nobody time to clean up."""
    for pid, name in children_of(process.pid).items():
        if name == "cleaner":
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    process.kill()


INTERRUPTIONS = {
    "Ctrl-C": lambda process: os.killpg(process.pid, signal.SIGINT),
    "SIGKILL": subprocess.Popen.kill,
    "SIGKILL to the group": lambda process: os.killpg(process.pid, signal.SIGKILL),
    "SIGKILL to the cleaner too": kill_with_cleaner,
}


class Orphans:
    """While it lasts, this process inherits whatever its new descendants leave behind."""

    def __enter__(self):
        self.earlier = set(children_of(os.getpid()))
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        return self

    def __exit__(self, *_):
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def assert_all_end(self):
        deadline = time.monotonic() + 30
        while left := {p: n for p, n in children_of(os.getpid()).items() if p not in self.earlier}:
            if time.monotonic() > deadline:
                for pid in left:
                    os.kill(pid, signal.SIGKILL)
                raise AssertionError(f"still running: {left}")
            if not any(os.waitpid(pid, os.WNOHANG)[0] for pid in left):
                time.sleep(0.02)
