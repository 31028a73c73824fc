"""A recipe whose pip steps use an index on loopback."""

import json
import tarfile
from pathlib import Path

from channel import FileServer
from wheels import Index

IMAGE = "localhost/pip-test"


class PipProject:
    """`settings` are the recipe's keys beside its steps, and `flags` go to every command."""

    def __init__(self, cukiln, base, **server_options):
        self.cukiln = cukiln
        self.server = FileServer(cukiln.folder / "index", **server_options)
        self.index = self.subindex("simple")
        self.url = f"{self.server.url}/simple"
        self.settings = {"base": base, "mirrors": {"pip": self.url}}
        self.flags = []
        self.lock_file = cukiln.folder / "cukiln.lock"

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def subindex(self, path):
        return Index(self.cukiln.folder / "index" / path)

    def run(self, command, steps, flags, **options):
        self.cukiln.write("cukiln.yaml", json.dumps({**self.settings, "steps": steps}))
        result = self.cukiln(command, "--json", *self.flags, *flags, **options)
        return {**json.loads(result.stdout), "log": result.stderr}

    def build(self, *steps, flags=(), **options):
        flags = ["-t", IMAGE, "--no-check", "--smoke", "off", *flags]
        return self.run("build", steps, flags, **options)

    def fail(self, *steps, status=3, **options):
        """The message and hint of a build that must fail."""
        error = self.build(*steps, status=status, **options)["error"]
        return f"{error['message']}\n{error.get('hint')}"

    def lock(self, *steps, flags=(), **options):
        """Gives the result, with each changed pin's new version under "moved"."""
        result = self.run("lock", steps, flags, **options)
        moved = {change["name"]: change["to"] for change in result["changed"]}
        return {**result, "moved": {name: to for name, to in moved.items() if name != "base"}}

    def shell(self, script):
        return self.cukiln.shell(IMAGE, script)

    def installed(self):
        """Such as "app-1.0 lib-2.0"."""
        names = self.shell("ls /usr/local/lib/python3*/dist-packages").split()
        return " ".join(name.removesuffix(".dist-info") for name in names if "dist-info" in name)

    def added_files(self):
        """Path -> content, of the files in the layers above the base's."""
        self.cukiln("push", IMAGE, "oci:result:image")
        layout, base = self.cukiln.folder / "result", self.settings["base"].split(":")[1]
        files = {}
        for blob in (layout / "blobs/sha256").iterdir():
            if tarfile.is_tarfile(blob) and not (Path(base) / "blobs/sha256" / blob.name).exists():
                with tarfile.open(blob) as tar:
                    files |= {e.name: tar.extractfile(e).read() for e in tar if e.isfile()}
        return files
