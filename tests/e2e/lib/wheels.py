"""Tiny wheels, and Python package indexes that hold them. channel.FileServer serves one."""

import hashlib
import re
import subprocess
import sys
import zipfile
from base64 import urlsafe_b64encode
from urllib.parse import quote

from channel import as_bytes
from harness import PROJECT, cached


def write_wheel(folder, name, version="1.0", requires=(), files=None, script=None, tag=None):
    """Gives the wheel's path. Its module has the name and a VERSION, unless `files` says more.

    `script` names a command that prints the version. `tag` is the wheel's, if it is not pure.
    """
    tag = tag or "py3-none-any"
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    extras = sorted(set(re.findall(r"extra == '([\w-]+)'", " ".join(requires))))
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    members = {
        f"{module}/__init__.py": f"VERSION = '{version}'\ndef main():\n    print(VERSION)\n",
        **(files or {}),
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    if script:
        members[f"{info}/entry_points.txt"] = f"[console_scripts]\n{script} = {module}:main\n"
    record = [f"{path},{record_fields(as_bytes(text))}\n" for path, text in members.items()]
    members[f"{info}/RECORD"] = "".join(record) + f"{info}/RECORD,,\n"

    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{module}-{version}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel


def record_fields(data):
    digest = urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"sha256={digest},{len(data)}"


def sha256_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Index:
    """A simple index in a folder, whose own address is the index's."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, *arguments, **options):
        """Takes what write_wheel() does."""
        wheel = write_wheel(self.folder / name, name, *arguments, **options)
        links = [
            f'<a href="{quote(path.name)}#sha256={sha256_of(path)}">{path.name}</a>\n'
            for path in sorted(wheel.parent.glob("*.whl"))
        ]
        (wheel.parent / "index.html").write_text("".join(links))
        return wheel


def pinned_uv():
    """For CUKILN_UV, where the host's own index is one on loopback, which has no uv."""
    version = re.search(
        r'PIP_UV_VERSION "(.*)"', (PROJECT / "builder/install/pip/uv.h").read_text()
    )[1]

    def make(folder):
        command = [sys.executable, "-m", "pip", "install", "-q", "--target", folder]
        subprocess.run([*command, f"uv=={version}"], check=True)

    return str(cached("uv", make, version) / "bin/uv")
