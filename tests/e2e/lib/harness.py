"""Runs cukiln and docker-registry, and keeps what is slow to fetch."""

import fcntl
import hashlib
import json
import os
import shutil
import socket
import subprocess
import textwrap
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("CUKILN_BUILD", PROJECT / "build"))
CACHE = Path(os.environ.get("CUKILN_TEST_CACHE", BUILD / "test-cache"))


class Cukiln:
    def __init__(self, folder, store):
        self.folder = folder
        self.store = store
        self.command = [BUILD / "cukiln"]
        self.timeout = 900
        self.env = {
            **os.environ,
            "CUKILN_STORE": str(store),
            "CUKILN_LOCAL_IMAGES": str(CACHE),
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "DOCKER_CONFIG": str(folder / ".docker"),
            "DOCKER_AUTH_CONFIG": "",
            "REGISTRY_AUTH_FILE": "",
        }

    def __call__(self, *arguments, status=0, stdin=None, env=None):
        """Runs a command and asserts its exit status, unless that is None."""
        result = subprocess.run(
            [*self.command, *map(str, arguments)],
            cwd=self.folder,
            env={**self.env, **(env or {})},
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=self.timeout,
        )
        assert status in (None, result.returncode), result.stdout + result.stderr
        return result

    def json(self, command, *arguments, **options):
        return json.loads(self(command, "--json", *arguments, **options).stdout)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    def build(self, recipe, *arguments, **options):
        """Builds a recipe. Gives the --json result, with the progress under "log"."""
        self.write("cukiln.yaml", recipe)
        result = self("build", "--json", *arguments, **options)
        return {**json.loads(result.stdout), "log": result.stderr}

    def shell(self, image, script, **options):
        """The output of a shell script run in an image."""
        return self("run", "--entrypoint", "/bin/sh", image, "--", "-ec", script, **options).stdout


class Registry:
    """docker-registry on loopback. `settings` are merged into its configuration."""

    def __init__(self, folder, **settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.folder = folder
        self.log = folder / "log"
        self.settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            **settings,
            "http": {"addr": self.host, **settings.get("http", {})},
        }

    def __enter__(self):
        self.folder.mkdir(exist_ok=True)
        config = self.folder / "config.yml"
        config.write_text(json.dumps(self.settings))
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["docker-registry", "serve", config], stdout=log, stderr=log
            )
        while self.process.poll() is None:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.05)
        raise RuntimeError(self.log.read_text())

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder / "data", ignore_errors=True)


def cached(name, make, *inputs):
    """A folder that make(folder) fills once. It is kept between runs until `inputs` change."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}"
    done = Path(f"{folder}.done")
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            done.touch()
    return folder


def conda_prefix(name, *specs, no_deps=False):
    """A folder with these conda-forge packages installed."""

    def make(prefix):
        prefix.rmdir()
        subprocess.run(
            ["micromamba", "create", "-qy", "-r", CACHE / "micromamba", "-p", prefix]
            + ["-c", "conda-forge", *(["--no-deps"] if no_deps else []), *specs],
            env={**os.environ, "CONDA_OVERRIDE_CUDA": "13.0"},
            check=True,
        )

    return cached(name, make, specs, no_deps)
