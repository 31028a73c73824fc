"""cukiln as it runs on other kinds of host, and what its layers hold."""

import contextlib
import subprocess
import tarfile

from harness import Cukiln
from images import layers_of
from smoke_parts import forbid_namespaces

RANGES = "nobody:200000:65536\n"


def beside(cukiln, name, *wrapper):
    """The same cukiln under a wrapper, with a store of its own."""
    other = Cukiln(cukiln.folder, cukiln.folder / f".{name}")
    other.command = [*wrapper, *cukiln.command]
    return other


def in_container(cukiln):
    """As root with Docker's default capabilities, and neither unshare() nor mount()."""
    return beside(cukiln, "container", forbid_namespaces(cukiln.folder), "--container")


def as_only_user(cukiln):
    """As root of a namespace that has no other ID, which is what Apptainer's fakeroot can give."""
    return beside(cukiln, "only", "unshare", "--map-root-user")


def on_disk(cukiln, kind):
    """With its store on ramfs, which has no extended attributes, or on overlayfs: no whiteouts."""
    disk = cukiln.folder / f".{kind}"
    for name in ("lower", "upper", "work"):
        (disk / name).mkdir(parents=True)
    options = f"-o lowerdir={disk}/lower,upperdir={disk}/upper,workdir={disk}/work,volatile"
    script = f'mount -t {kind} {options if kind == "overlay" else ""} none {disk} && exec "$@"'
    return beside(cukiln, kind, "unshare", "-m", "sh", "-c", script, "sh")


def list_layers(layout, first=1):
    """Each entry above the base, as a line that is easy to compare."""
    lines = []
    for number, path in enumerate(layers_of(layout)[first:]):
        with tarfile.open(path) as layer:
            for entry in layer:
                facts = f"{entry.mode:o} {entry.uid}:{entry.gid} {entry.size} {entry.linkname}"
                lines.append(f"{number} {entry.name} {facts}".strip())
    return lines


def is_running(word):
    return subprocess.run(["pgrep", "-f", word], capture_output=True).returncode == 0


@contextlib.contextmanager
def waiting(cukiln, *arguments):
    """Starts a command, and enters once it has written a line. It is killed at the end."""
    with subprocess.Popen(
        [*cukiln.command, *arguments], cwd=cukiln.folder, env=cukiln.env, stdin=-1, stdout=-1
    ) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()
    # The cleaner holds this until it has cleared up.
    subprocess.run(["flock", cukiln.store / "lock", "true"], check=True)
