"""What the tests of conda and of lock files share: a channel behind a mirror, and recipes."""

import json

from channel import Channel, FileServer


class Lab:
    """Builds and locks on `base`, with a loopback mirror of the channel called conda-forge."""

    tag = "lab"

    def __init__(self, cukiln, base, **server_options):
        self.cukiln = cukiln
        self.base = base
        self.channels = cukiln.folder / "channels"
        self.server = FileServer(self.channels, **server_options)
        self.channel = Channel(self.channels / "conda-forge")
        self.add = self.channel.add
        self.lock_file = cukiln.folder / "cukiln.lock"

    def __enter__(self):
        self.server.__enter__()
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def recipe(self, *steps, **keys):
        mirrors = {"conda": self.server.url}
        recipe = {"base": self.base, "mirrors": mirrors, "steps": list(steps), **keys}
        self.cukiln.write("cukiln.yaml", json.dumps(recipe, indent=1))

    def build(self, *flags, **options):
        flags = ["--json", "--no-check", "--smoke", "off", "-t", self.tag, *flags]
        result = self.cukiln("build", *flags, **options)
        return {**json.loads(result.stdout), "log": result.stderr}

    def lock(self, *flags, **options):
        result = self.cukiln("lock", "--json", *flags, **options)
        answer = json.loads(result.stdout)
        changed = {c["name"]: (c["from"], c["to"]) for c in answer.get("changed", [])}
        return {**answer, "changed": changed, "log": result.stderr}

    def pins(self):
        steps = json.loads(self.lock_file.read_text())["steps"]
        return {pin["name"]: pin for step in steps for pin in step["packages"]}

    def shell(self, script):
        return self.cukiln.shell(self.tag, script)

    def installed(self, prefix="/opt/conda"):
        """NAME-VERSION-BUILD of each package in the last build."""
        names = self.shell(f"ls {prefix}/conda-meta").split()
        return [name.removesuffix(".json") for name in names if name.endswith(".json")]

    def downloads(self):
        return [path for path in self.server.requests if path.endswith(".tar.bz2")]

    def add_frameworks(self):
        """As on conda-forge: the newest PyTorch has no CUDA build, and CPU builds rank higher."""
        for version in ("11.8", "12.4", "12.9", "13.0"):
            self.add("cuda-version", version, constrains=[f"__cuda >={version[:2]}"])
        for version, cuda in (("2.5", "11.8"), ("2.6", "12.4"), ("2.7", "12.9"), ("2.8", "13.0")):
            needs = ["__cuda", f"cuda-version >={cuda},<{int(cuda[:2]) + 1}"]
            self.add("pytorch", version, f"cuda{cuda.replace('.', '')}_0", depends=needs)
            self.add("pytorch", version, "cpu_0", build_number=1)
        self.add("pytorch", "2.9", "cpu_0")
        self.add("lightning", depends=["pytorch"])
