"""Makes images without cukiln, and reads images back with skopeo and umoci."""

import functools
import gzip
import hashlib
import io
import json
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

OCI = "application/vnd.oci.image"


@dataclass
class Link:
    target: str


def tar_of(files):
    """`files` maps each path to text, bytes, a Link, or a Path on the host to copy."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.mode = 0o755
            if isinstance(content, Path):
                tar.add(content, entry.name)
            elif isinstance(content, Link):
                entry.type, entry.linkname = tarfile.SYMTYPE, content.target
                tar.addfile(entry)
            else:
                data = content.encode() if isinstance(content, str) else content
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


@functools.lru_cache(maxsize=4)  # many images share a base layer
def compress(tar):
    return gzip.compress(tar, 1, mtime=0)


def write_layout(folder, *layers, env=None, architecture="amd64", **settings):
    """Writes an OCI layout and gives its address. A layer is a tar, or what tar_of() takes."""
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)

    def blob(media_type, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / "blobs" / digest_of(data).replace(":", "/")).write_bytes(data)
        return {"mediaType": f"{OCI}.{media_type}", "digest": digest_of(data), "size": len(data)}

    tars = [layer if isinstance(layer, bytes) else tar_of(layer) for layer in layers]
    config = {
        "os": "linux",
        "architecture": architecture,
        "config": {"Env": [f"{name}={value}" for name, value in (env or {}).items()], **settings},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(tar) for tar in tars]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": blob("config.v1+json", config),
        "layers": [blob("layer.v1.tar+gzip", compress(tar)) for tar in tars],
    }
    entry = blob("manifest.v1+json", manifest)
    entry["annotations"] = {"org.opencontainers.image.ref.name": "image"}
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return f"oci:{folder}:image"


def layers_of(layout):
    """The paths of the layers of the first image in an OCI layout."""

    def path_of(descriptor):
        return layout / "blobs" / descriptor["digest"].replace(":", "/")

    manifest = path_of(json.loads((layout / "index.json").read_text())["manifests"][0])
    return [path_of(layer) for layer in json.loads(manifest.read_text())["layers"]]


def skopeo_copy(source, destination, *flags):
    insecure = ["--src-tls-verify=false", "--dest-tls-verify=false"]
    subprocess.run(["skopeo", "copy", "-q", *insecure, *flags, source, destination], check=True)


def skopeo_inspect(image, *flags):
    command = ["skopeo", "inspect", "--tls-verify=false", *flags, image]
    return json.loads(subprocess.check_output(command))


def umoci_unpack(image, folder):
    """Fetches an image with skopeo, unpacks it with umoci and gives its root."""
    folder.mkdir(exist_ok=True)
    skopeo_copy(image, f"oci:{folder}/layout:image")
    unpack = ["umoci", "unpack", "--image", f"{folder}/layout:image", folder / "bundle"]
    subprocess.run(unpack, check=True)
    return folder / "bundle/rootfs"
