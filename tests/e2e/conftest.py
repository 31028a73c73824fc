"""Fixtures for the end-to-end tests: the program, a registry, and bases to build on."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BUILD, Cukiln, Registry, cached
from registry_parts import client, gateway, imitate, path, published, source, tokens  # noqa: F401

NOBODY = 65534


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "long: too slow for every change, so `make long-test` runs it"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name.startswith("long_"):
            item.add_marker("long")


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    yield store
    shutil.rmtree(store)


@pytest.fixture(scope="module", autouse=True)
def bounded_store(shared_store):
    """Left to grow, the workers' stores would take most of the 10 GB that CI may use."""
    yield
    if int(subprocess.check_output(["du", "-sm", shared_store]).split()[0]) > 500:
        shutil.rmtree(shared_store)
        shared_store.mkdir(mode=0o700)


@pytest.fixture
def cukiln(tmp_path, shared_store):
    """Runs in the test's folder. The store is shared, so that each base unpacks once."""
    yield Cukiln(tmp_path, shared_store)
    if "CUKILN_TEST_KEEP" not in os.environ:
        # A cukiln that was killed may still be clearing its own scratch files.
        shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def fresh(cukiln):
    """The same, with an empty store."""
    return Cukiln(cukiln.folder, cukiln.folder / ".store")


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as server:
        yield server


@pytest.fixture(scope="session")
def busybox():
    """The address of a base with a shell, the usual tools and a user called app."""

    def make(root):
        for folder in ("usr/bin", "etc", "tmp", "root", "home/app"):
            (root / folder).mkdir(parents=True)
        (root / "bin").symlink_to("usr/bin")
        (root / "tmp").chmod(0o1777)
        os.chown(root / "home/app", 1000, 1000)
        shutil.copy("/bin/busybox", root / "usr/bin")
        for tool in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
            if tool != "busybox":
                (root / "usr/bin" / tool).symlink_to("busybox")
        (root / "etc/passwd").write_text(
            "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"
        )
        (root / "etc/group").write_text("root:x:0:\napp:x:1000:\nstaff:x:50:app\n")

    return f"rootfs:{cached('busybox', make)}"


@pytest.fixture(scope="session")
def built_base(tmp_path_factory, shared_store):
    """built_base(name, recipe) builds a base once, keeps it between runs and gives its address."""

    def build(name, recipe):
        def make(layout):
            builder = Cukiln(tmp_path_factory.mktemp(name), shared_store)
            builder.build(recipe, "--no-check", "--smoke", "off", "-o", f"oci:{layout}:base")

        return f"oci:{cached(name, make, recipe)}:base"

    return build


@pytest.fixture(scope="session")
def debian(built_base):
    return built_base("debian", "base: bootstrap:debian/bookworm")


@pytest.fixture(scope="session")
def debian_python(built_base, debian):
    """Debian with git and its own Python, which has no pip."""
    return built_base("debian-python", f"base: {debian}\nsteps:\n  - apt: [python3, git]")


@pytest.fixture(scope="session")
def debian_r(built_base, debian):
    return built_base("debian-r", f"base: {debian}\nsteps: [apt: [r-base-core, make]]")


@pytest.fixture
def ordinary(busybox):
    """ordinary(RANGES) gives cukiln as the user nobody, whose /etc/subuid only it can see."""
    home = Path(tempfile.mkdtemp(dir="/var/tmp"))
    shutil.copy(BUILD / "cukiln", home)
    subprocess.run(["cp", "-a", busybox.removeprefix("rootfs:"), home / "base"], check=True)
    os.chown(home, NOBODY, NOBODY)

    def become(ranges):
        (home / "ranges").write_text(ranges)
        lend = 'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && exec "$@"'
        user = Cukiln(home, home / "store")
        user.command = ["unshare", "-m", "sh", "-c", lend, home / "ranges", "setpriv"]
        user.command += [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        user.command += [home / "cukiln"]
        user.env["HOME"] = str(home)
        return user

    yield become
    shutil.rmtree(home)
