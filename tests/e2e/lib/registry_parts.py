"""What the tests of the registry client share. conftest.py offers its fixtures."""

import contextlib
import json
import os
import random
import secrets

import pytest
from gateway import Gateway, Quirks, basic
from images import skopeo_copy, skopeo_inspect, write_layout


def save_login(cukiln, **config):
    cukiln.write(".docker/config.json", json.dumps(config))


def save_settings(cukiln, text=""):
    return cukiln.write(".config/cukiln/config.yaml", f"{text}\nretry-delay: 0.005\n")


def install_helper(cukiln, name, script):
    cukiln.write(f"bin/docker-credential-{name}", f"#!/bin/sh\n{script}").chmod(0o755)
    cukiln.env["PATH"] = f"{cukiln.folder}/bin:{os.environ['PATH']}"


def write_random_image(cukiln, *sizes):
    """Gives the address of an image whose layers no registry has."""
    layers = [{"random": random.randbytes(size)} for size in sizes]
    return write_layout(cukiln.folder / secrets.token_hex(4), *layers)


@pytest.fixture
def client(fresh):
    """cukiln with an empty store, no login of the machine's, and short waits between retries."""
    fresh.env.update(HOME=str(fresh.folder), XDG_RUNTIME_DIR=str(fresh.folder / "run"))
    save_settings(fresh)
    return fresh


@pytest.fixture
def source(client):
    return write_random_image(client, 300_000)


@pytest.fixture
def path():
    return f"lab/{secrets.token_hex(4)}"


@pytest.fixture
def published(source, registry, path):
    """The digest of an image that the registry has as `path`."""
    skopeo_copy(source, f"docker://{registry.host}/{path}")
    return skopeo_inspect(source)["Digest"]


@pytest.fixture
def imitate(registry, client):
    """imitate(quirks) starts a gateway. If that asks for a login, the client gets one."""
    with contextlib.ExitStack() as running:

        def start(quirks=None):
            server = running.enter_context(Gateway(registry, quirks))
            if server.quirks.auth:
                login = {"auth": basic(server.USER, server.PASSWORD)}
                save_login(client, auths={server.host: login})
            return server

        yield start


@pytest.fixture
def gateway(imitate):
    return imitate()


@pytest.fixture
def tokens(imitate):
    return imitate(Quirks("bearer"))
