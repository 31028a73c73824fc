"""Each builder's way to build a workload and push it. A Bench starts with nothing cached."""

import contextlib
import dataclasses
import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, Registry
from images import skopeo_copy, skopeo_inspect
from wheels import pinned_uv

NODE = "T4@535.183.01"


@dataclasses.dataclass
class Result:
    seconds: float
    peak_bytes: int
    size: int = 0
    pushed: int = 0
    fetched: int = 0
    digest: str = ""


def memory_of(process):
    """The most that the process itself has held, without the installers that it starts."""
    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return 0


def disk_usage(path):
    return int(subprocess.check_output(["du", "-sB1", path]).split()[0])


class Bench(contextlib.ExitStack):
    """A folder, and a registry that holds only the workload's base."""

    def __init__(self, scratch, workload, compression="gzip"):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
        self.callback(self.unmount_storage)
        self.registry = self.enter_context(Registry(self.folder / "registry"))
        self.workload = dataclasses.replace(workload, packages=list(workload.packages))
        self.compression = compression
        self.context = self.folder / "context"
        self.log = self.folder / "log"
        self.base = f"{self.registry.host}/base:1"
        self.image = f"{self.registry.host}/image:1"
        self.cache = None  # a reference, for a builder that reads and writes its cache there
        self.set_base(workload.base)

    def unmount_storage(self):
        """Buildah and Podman leave theirs mounted on itself."""
        subprocess.run(["umount", self.folder / "storage/overlay"], stderr=subprocess.DEVNULL)

    def start(self, *command):
        with self.log.open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)

    def time(self, *commands):
        """Runs the commands one after another, once earlier writes have reached the disk."""
        os.sync()
        started, peak = time.monotonic(), 0
        for command in commands:
            process = self.start(*command)
            while process.poll() is None:
                peak = max(peak, memory_of(process))
                time.sleep(0.01)
            if process.returncode:
                raise SystemExit(self.log.read_text()[-4000:])
        return Result(time.monotonic() - started, peak)

    def layers(self):
        return skopeo_inspect(f"docker://{self.image}", "--raw")["layers"]

    def uploaded(self):
        """Bytes that the registry has received, by its log of finished uploads."""
        blobs = self.registry.folder / "data/docker/registry/v2/blobs/sha256"
        total = 0
        for line in self.registry.log.read_text().splitlines():
            if '"PUT /v2/' in line and "digest=sha256" in line and '" 201 ' in line:
                digest = line.replace("%3A", ":").split("digest=sha256:")[1][:64]
                total += (blobs / digest[:2] / digest / "data").stat().st_size
        return total

    def downloaded(self):
        """Bytes of blobs that the registry has sent, by its log."""
        sizes = re.findall(
            r'"GET /v2/\S*/blobs/sha\S* \S*" 20\d (\d+)', self.registry.log.read_text()
        )
        return sum(map(int, sizes))

    def set_base(self, layout):
        skopeo_copy(layout, f"docker://{self.base}")

    def build(self):
        self.workload.write(self.context, self.base)
        before, sent = self.uploaded(), self.downloaded()
        result = self.time(*self.build_commands())
        result.size = sum(layer["size"] for layer in self.layers())
        result.pushed = self.uploaded() - before
        result.fetched = self.downloaded() - sent
        result.digest = skopeo_inspect(f"docker://{self.image}", "--no-tags")["Digest"]
        return result

    def containers(self, program, *arguments):
        storage = ["--root", self.folder / "storage", "--runroot", self.folder / "run"]
        return [program, *storage, "--storage-driver", "overlay", *arguments]


class Cukiln(Bench):
    recipe = "cukiln.yaml"
    flags = ()
    node = NODE

    def command(self, *arguments, store="store"):
        program = ["env", f"CUKILN_UV={pinned_uv()}", BUILD / "cukiln"]
        return [*program, arguments[0], "--store", self.folder / store, *arguments[1:]]

    def build_command(self, *flags):
        flags += (
            *self.flags,
            "--node",
            self.node,
            "--compression",
            self.compression,
            "-t",
            self.image,
        )
        return self.command("build", self.context, "-f", self.context / self.recipe, *flags)

    def build_commands(self):
        cache = ["--cache-from", self.cache, "--cache-to", self.cache] if self.cache else []
        return [self.build_command("--push", *cache)]

    def empty(self):
        shutil.rmtree(self.folder / "store", ignore_errors=True)

    def build_cold(self):
        """The digest that an empty store gives with no cache. It leaves the store empty."""
        self.empty()
        self.time(self.build_command("--iidfile", self.folder / "digest"))
        self.empty()
        return (self.folder / "digest").read_text()


class Buildah(Bench):
    def build_commands(self):
        build = ["--layers", "--isolation", "chroot", "-t", self.image, self.context]
        push = ["--compression-format", self.compression, self.image]
        # Cache mounts go under TMPDIR.
        buildah = ["env", f"TMPDIR={self.folder}", *self.containers("buildah")]
        return [
            [*buildah, "build", "--tls-verify=false", *build],
            [*buildah, "push", "--tls-verify=false", *push],
        ]


class BuildKit(Bench):
    @staticmethod
    def is_installed():
        return bool(shutil.which("buildkitd") and shutil.which("buildctl"))

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.address = ["--addr", f"unix://{self.folder}/socket"]
        self.start_daemon()
        self.callback(self.stop_daemon)

    def start_daemon(self):
        self.daemon = self.start(
            *("buildkitd", *self.address, "--root", self.folder / "state", "--oci-worker-gc=false"),
            *("--oci-worker-net", "host", "--containerd-worker=false"),
        )
        self.time(["buildctl", *self.address, "--wait", "debug", "workers"])

    def stop_daemon(self):
        self.daemon.terminate()
        self.daemon.wait()

    def empty(self):
        self.stop_daemon()
        shutil.rmtree(self.folder / "state")
        self.start_daemon()

    def build_commands(self):
        output = f"type=image,name={self.image},push=true,registry.insecure=true"
        output += f",oci-mediatypes=true,compression={self.compression}"
        folders = ["--local", f"context={self.context}", "--local", f"dockerfile={self.context}"]
        build = ["build", "--frontend", "dockerfile.v0", "--output", output, *folders]
        if self.cache:
            cache = f"type=registry,ref={self.cache},registry.insecure=true"
            build += ["--import-cache", cache, "--export-cache", f"{cache},mode=max"]
        return [["buildctl", *self.address, *build]]
