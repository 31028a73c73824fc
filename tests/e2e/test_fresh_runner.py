"""A machine with an empty store takes packages from a cache, and only the bytes that it opens."""

import itertools
import json
import random

import pytest
from check_parts import library
from gateway import Answer, Gateway
from harness import Cukiln
from lab import Lab
from pip_project import PipProject

# Enough for a layer of its own, and for an excerpt once it is compressed.
LARGE = random.Random(0).randbytes(4 << 20).ljust(33 << 20, b"\0")


class Fleet:
    """Runners that share only a registry, whose gateway sees every request."""

    def __init__(self, cukiln, gateway):
        self.folder, self.gateway = cukiln.folder, gateway
        self.prefix = f"{gateway.host}/fleet/{random.randbytes(4).hex()}"
        self.cache = f"{self.prefix}/cache"
        self.stores = (cukiln.folder / f".store{n}" for n in itertools.count())
        self.warm = cukiln

    def run(self, runner, *flags):
        flags = ["--no-check", "--smoke", "off", "--push", "-t", f"{self.prefix}/app", *flags]
        result = runner("build", "--json", *flags)
        return {**json.loads(result.stdout), "log": result.stderr}

    def seed(self):
        return self.run(self.warm, "--cache-to", self.cache)

    def build(self, *flags):
        """On an empty store. `fetched` names the large packages whose layers were downloaded."""
        self.gateway.requests.clear()
        self.runner = Cukiln(self.folder, next(self.stores))
        result = self.run(self.runner, "--cache-from", self.cache, *flags)
        fetched = {
            layer["packages"][0]
            for layer in result["layers"]
            if layer["size"] > 4 << 20
            and layer["packages"]
            and self.gateway.seen(f"^GET .*/blobs/{layer['digest']}")
        }
        return {**result, "fetched": fetched}

    def cold(self):
        return self.run(self.warm, "--no-cache")["digest"]


@pytest.fixture
def fleet(cukiln, registry):
    with Gateway(registry) as gateway:
        yield Fleet(cukiln, gateway)


@pytest.fixture
def lab(cukiln, debian):
    with Lab(cukiln, debian) as lab:
        lab.add("blas", files={"lib/blas": LARGE, "share/blas": "notes"})
        lab.add("dnn", files={"lib/dnn": LARGE[::-1]})
        lab.add("small")
        lab.recipe({"conda": ["blas", "dnn"]})
        yield lab


def downloads(lab):
    return sorted(path.split("/")[-1].split("-")[0] for path in lab.downloads())


def test_a_package_is_added_without_the_large_ones(fleet, lab):
    fleet.seed()
    lab.add("other")
    # The second runner reads a cache whose writer never had the large files.
    for added in (["small"], ["small", "other"]):
        lab.recipe({"conda": ["blas", "dnn", *added]})
        lab.server.requests.clear()
        result = fleet.build("--cache-to", fleet.cache)
        assert (result["fetched"], downloads(lab)) == (set(), added[-1:]), result["log"]
        assert result["pushed_bytes"] < 100_000
        update = result["update"]
        assert 0 < update["pull_bytes"] <= update["pull_bytes_without_blobs"] < 100_000
        assert f"in {update['layers_to_unpack']} of the layers" in result["log"]
    script = "tail -c +1 /opt/conda/lib/blas | head -c 4 | od -An -tx1"
    assert bytes.fromhex(fleet.runner.shell(result["reference"], script)) == LARGE[:4]
    assert result["digest"] == fleet.cold()


@pytest.mark.parametrize(
    "script",
    [
        'md5sum < "$PREFIX/lib/blas" > "$PREFIX/sum"',
        'mv "$PREFIX/lib/blas" "$PREFIX/lib/moved"',
        'echo more >> "$PREFIX/lib/blas"',
    ],
    ids=["read", "moved", "changed"],
)
def test_a_large_file_that_a_script_opens_is_fetched(fleet, lab, script):
    fleet.seed()
    lab.add("nosy", files={"bin/.nosy-post-link.sh": script})
    lab.recipe({"conda": ["blas", "dnn", "nosy"]})
    result = fleet.build()
    assert "start again with more" in result["log"] and "dnn" not in result["fetched"]
    assert result["digest"] == fleet.cold()


def test_a_command_sees_every_byte(fleet, lab):
    fleet.seed()
    lab.recipe({"conda": ["blas", "dnn", "small"]}, {"run": "md5sum /opt/conda/lib/* > /sums"})
    result = fleet.build()
    assert result["fetched"] == {"blas", "dnn"} and "start again" not in result["log"]
    assert result["digest"] == fleet.cold()


def test_any_uid_needs_no_large_file(fleet, lab):
    fleet.seed()
    lab.recipe({"conda": ["blas", "dnn", "small"]}, **{"any-uid": {"writable": ["/opt/conda"]}})
    result = fleet.build()
    assert result["fetched"] == set() and result["digest"] == fleet.cold()


def test_a_lost_layer_is_installed_again(fleet, lab):
    (lost,) = [layer for layer in fleet.seed()["layers"] if layer["packages"] == ["blas"]]
    fleet.gateway.on(f"^(GET|HEAD) .*/blobs/{lost['digest']}", Answer(404))
    lab.recipe({"conda": ["blas", "dnn", "small"]}, {"run": "md5sum /opt/conda/lib/* > /sums"})
    lab.server.requests.clear()
    runner = Cukiln(fleet.folder, next(fleet.stores))
    result = runner.json("build", "--no-check", "--smoke", "off", "--cache-from", fleet.cache)
    assert "blas" in downloads(lab)
    assert result["layers"] == lab.build("--no-cache")["layers"]


def test_a_new_base_downloads_and_packs_no_package(fleet, lab, debian_python):
    first = fleet.seed()
    lab.base = debian_python
    lab.recipe({"conda": ["blas", "dnn"]})
    lab.server.requests.clear()
    result = fleet.build()
    assert (result["fetched"], downloads(lab)) == (set(), [])
    assert [layer for layer in result["layers"] if layer["packages"]] == first["layers"][1:3]
    assert result["digest"] == fleet.cold()


def test_an_import_is_repeated_only_for_what_it_looked_at(fleet, cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        # As in a conda environment, site-packages lies in a folder of the search path.
        project.settings["env"] = {"PYTHONPATH": "/opt/lib"}
        code = "import importlib.util, pathlib\nimportlib.util.find_spec('optional')\n"
        code += "assert any(pathlib.Path(__file__).with_name('data').read_bytes()[:4])"
        native = {"engine/libnative.so": library("libnative.so"), "engine/__init__.py": code}
        project.index.add("engine", files={**native, "engine/data": LARGE})
        project.index.add("ballast", files={"ballast/data": LARGE[::-1]})
        project.index.add("unrelated")
        project.index.add("optional")

        def write(*added):
            steps = [{"pip": ["engine", "ballast", *added]}]
            steps += [{"copy": {"from": "notes", "to": "/opt/lib/site-packages/"}}]
            cukiln.write("notes", str(added))
            cukiln.write(
                "cukiln.yaml", json.dumps({**project.settings, "steps": steps, "test": [":"]})
            )

        def the_import(result):
            probe = result["test"]["probes"][0]
            return probe["status"], probe["cached"]

        write()
        assert the_import(fleet.seed()) == ("passed", False)
        write("unrelated")
        assert the_import(fleet.build()) == ("passed", True)
        write("optional")
        result = fleet.build()
        assert the_import(result) == ("passed", False)
        assert result["digest"] == fleet.cold()
