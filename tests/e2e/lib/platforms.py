"""A base for two CPUs, each with a small static program in place of a shell, and with glibc."""

import json
import subprocess
from pathlib import Path

from harness import cached
from images import digest_of, write_layout

INDEX = "application/vnd.oci.image.index.v1+json"
TRIPLETS = {"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}
# `sh -c FILE` writes the CPU's name into FILE and prints it. It fails if FILE is /fail-on-CPU.
SHELL = r"""
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
int main(int argc, char **argv)
{
    struct utsname host;
    uname(&host);
    const char *path = argv[argc - 1];
    if (argc > 3) /* a script of cukiln's own, with arguments */
        return 0;
    FILE *file = fopen(path, "w");
    return !file || fputs(host.machine, file) < 0 || puts(host.machine) < 0 ||
           (strstr(path, "/fail-on-") && strstr(path, host.machine));
}
"""


def compile_for(cpu, source, *flags):
    def make(folder):
        command = [f"{TRIPLETS[cpu]}-gcc", "-xc", "-", "-o", folder / "out", *flags]
        subprocess.run(command, input=source, text=True, check=True)

    return (cached(f"for-{cpu}", make, source, flags) / "out").read_bytes()


def arm_glibc():
    libraries = Path("/usr/aarch64-linux-gnu/lib")
    files = {"lib/ld-linux-aarch64.so.1": (libraries / "ld-linux-aarch64.so.1").read_bytes()}
    for name in "libc.so.6", "libdl.so.2", "libpthread.so.0":
        files[f"lib/aarch64-linux-gnu/{name}"] = (libraries / name).read_bytes()
    return files


def write_base(folder):
    """Gives the address of a layout whose tag is an index."""
    entries = []
    for cpu in TRIPLETS:
        files = {"bin/sh": compile_for(cpu, SHELL, "-static", "-Os", "-s"), "etc/cpu": cpu}
        files["opt/conda/conda-meta/history"] = ""
        files |= arm_glibc() if cpu == "arm64" else {"lib64/ld-linux-x86-64.so.2": ""}
        write_layout(folder, files, architecture=cpu)
        (entry,) = json.loads((folder / "index.json").read_text())["manifests"]
        entries.append(
            {**entry, "annotations": {}, "platform": {"os": "linux", "architecture": cpu}}
        )
    index = json.dumps({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).encode()
    (folder / "blobs" / digest_of(index).replace(":", "/")).write_bytes(index)
    entry = {"mediaType": INDEX, "digest": digest_of(index), "size": len(index)}
    entry["annotations"] = {"org.opencontainers.image.ref.name": "image"}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    return f"oci:{folder}:image"
