"""--cache-to and --cache-from, and how little a build downloads. Each runner has an empty store."""

import itertools
import json
import os
import shutil

import pytest
from gateway import Answer, Gateway
from harness import Cukiln
from images import Link, digest_of, layers_of, skopeo_copy, tar_of, umoci_unpack, write_layout
from lab import Lab
from test_image_tests import python, torch

RANDOM = "head -c 16 /dev/urandom | md5sum"
FRESH_ID = "0" * 16 + "a" * 48


class Site:
    """A registry with a base in it, behind a gateway that sees every request."""

    def __init__(self, cukiln, gateway, name):
        self.cukiln = cukiln
        self.gateway = gateway
        self.prefix = f"{gateway.host}/{name}"
        self.base, self.cache = f"{self.prefix}/base:1", f"{self.prefix}/cache"
        self.stores = (cukiln.folder / f".store{n}" for n in itertools.count())

    def runner(self):
        return Cukiln(self.cukiln.folder, next(self.stores))

    def build(self, runner, steps, *flags, status=0, **keys):
        self.gateway.requests.clear()
        recipe = json.dumps({"base": self.base, "steps": steps, **keys})
        return runner.build(recipe, "--smoke", "off", *flags, status=status)

    def moved(self, method, result):
        """For each layer of a build, whether it was downloaded (GET) or uploaded (PUT)."""
        digests = [layer["digest"].split(":")[1] for layer in result["layers"]]
        return [bool(self.gateway.seen(f"^{method} .*/blobs/.*{digest}")) for digest in digests]


@pytest.fixture
def site(cukiln, busybox, registry):
    with Gateway(registry) as gateway:
        made = Site(cukiln, gateway, f"cache/{os.urandom(4).hex()}")
        cukiln("push", busybox, made.base)
        yield made


def trees(runner):
    return list(runner.store.glob("trees/*/fs"))


def test_a_fresh_runner_with_nothing_to_do_moves_no_layer(site):
    steps = [{"run": f"{RANDOM} > /a"}, {"run": "true"}, {"run": f"{RANDOM} > /b"}]
    flags = ["--cache-from", site.cache, "--cache-to", site.cache, "--push", "-t"]
    first = site.build(site.runner(), steps, *flags, f"{site.prefix}/one")
    assert "warning: building without the cache" in first["log"]
    assert len(site.gateway.seen(f"^PUT .*{first['layers'][1]['digest'][7:]}")) == 1

    for repository in ("two", "three"):  # the third reads what a fully cached build wrote
        runner = site.runner()
        again = site.build(runner, steps, *flags, f"{site.prefix}/{repository}")
        assert (again["digest"], again["check"]) == (first["digest"], first["check"])
        assert site.moved("(GET|PUT)", again) == [False] * 3 and not trees(runner)
        assert not site.gateway.seen("^PUT .*/cache/blobs/")
    root = umoci_unpack(f"docker://{site.prefix}/three", site.cukiln.folder / "back")
    assert (root / "a").read_text() == runner.shell(again["reference"], "cat /a")


def test_a_changed_command_downloads_what_lies_below_it_and_no_more(site):
    steps = [{"run": f"{RANDOM} > /a"}, {"run": "cp /a /b"}, {"run": "cp /a /c"}]
    first = site.build(site.runner(), steps, "--cache-to", site.cache)
    steps[1] = {"run": "cp /a /changed"}
    flags = ["--cache-from", f"{site.prefix}/absent", "--cache-from", site.cache]
    changed = site.build(site.runner(), steps, *flags)
    assert site.moved("GET", first) == [True, True, False, False]
    assert changed["layers"][:2] == first["layers"][:2]


def test_a_changed_step_with_the_same_files_packs_nothing(site):
    flags = ["--cache-from", site.cache, "--cache-to", site.cache, "--no-check"]
    first = site.build(site.runner(), [{"run": "seq 9999 > /a"}], *flags)
    site.build(site.runner(), [{"run": "seq 9999 > /a"}], *flags)
    changed = site.build(site.runner(), [{"run": "seq 1 9999 > /a"}], *flags)
    assert " packed" in first["log"] and " packed" not in changed["log"]
    assert changed["layers"] == first["layers"] and site.moved("(GET|PUT)", first) == [True, False]


@pytest.mark.parametrize("check", [[], ["--no-check"]])
def test_a_changed_copy_downloads_nothing_and_gives_the_same_image(site, check):
    site.cukiln.write("data/.keep", "")
    os.setxattr(site.cukiln.folder / "data", "user.note", b"kept")
    prepare = f"{RANDOM} > /a; chown app:staff /data; chmod 2750 /data; ln -s data /link"
    steps = [
        {"copy": {"from": "data", "to": "/data"}},
        {"run": f"{prepare}; rm -r /root; echo late:x:7:8::/:/bin/sh >> /etc/passwd"},
        {"copy": {"from": "note", "to": "/link", "chown": "late"}},
        {"copy": {"from": "note", "to": "/root/note"}},
        {"copy": {"from": "note", "to": "/a"}},
    ]
    keys = {"user": "late", "workdir": "/bin/work"}
    site.cukiln.write("note", "one")
    warm = site.runner()
    site.build(warm, steps, "--cache-to", site.cache, *check, **keys)

    site.cukiln.write("note", "two")
    flags = ["--cache-from", site.cache, "-t", f"{site.prefix}/image", "--push", *check]
    lazy = site.build(site.runner(), steps, *flags, **keys)
    assert not any(site.moved("GET", lazy))
    assert site.moved("PUT", lazy)[:4] == [False, False, False, True]
    assert lazy["digest"] == site.build(warm, steps, *check, **keys)["digest"]


def test_a_copy_reads_the_real_files_when_the_accounts_are_linked_elsewhere(site):
    files = {"etc/passwd": Link("../accounts"), "accounts": "me:x:7:8::/:/bin/sh\n"}
    site.cukiln("push", write_layout(site.cukiln.folder / "base", files), site.base)
    site.build(site.runner(), [], "--cache-to", site.cache)
    site.cukiln.write("note", "text")
    steps = [{"copy": {"from": "note", "to": "/", "chown": "me"}}]
    result = site.build(site.runner(), steps, "--cache-from", site.cache)
    assert site.moved("GET", result) == [True, False]


def test_a_cached_import_needs_no_layer_until_its_files_change(site):
    base = write_layout(site.cukiln.folder / "base", python(), torch(cuda=None))
    site.cukiln("push", base, site.base)

    def build(folder, *flags):
        steps = [{"copy": {"from": "note", "to": f"/{folder}/"}}]
        result = site.build(site.runner(), steps, *flags)
        return result["test"]["probes"][0]["cached"], any(site.moved("GET", result))

    site.cukiln.write("note", "text")
    assert build("app", "--cache-to", site.cache) == (False, True)
    assert build("opt/conda/lib/python3.6", "--cache-from", site.cache) == (True, False)
    assert build("opt/conda/lib/python3.6/encodings", "--cache-from", site.cache) == (False, True)


def test_an_image_whose_layers_were_never_fetched_still_serves(site, tmp_path):
    def lazy_runner():
        runner = site.runner()
        result = site.build(runner, [], "--no-check", "-t", "lazy", env={"A": "b"})
        assert site.moved("GET", result) == [False]
        runner("gc", "--older-than", "0")
        return runner

    assert lazy_runner().shell("lazy", "echo $A") == "b\n"
    assert lazy_runner().json("check", "lazy")["verdict"] == "pass"
    runner = lazy_runner()
    assert runner.json("push", "lazy", f"{site.prefix}/mounted")["pushed_bytes"] < 2000
    runner("push", "lazy", "oci:out:x")
    assert (umoci_unpack(f"oci:{tmp_path}/out:x", tmp_path / "back") / "etc/passwd").exists()

    pushed, unpushed = site.runner(), lazy_runner()
    site.build(pushed, [], "--no-check", "-t", f"{site.prefix}/copy", "--push")
    site.gateway.on("^GET .*/base/blobs/", Answer(404))
    assert pushed.shell(f"{site.prefix}/copy", "echo up") == "up\n"
    error = unpushed.json("run", "lazy", "--", "true", status=3)["error"]
    assert f"never downloaded, and now cannot be had from {site.prefix}/base" in error["message"]
    assert "build again" in error["hint"]


@pytest.mark.parametrize("fault", ["missing", "altered"])
def test_a_cache_that_has_lost_a_layer_only_costs_time(site, fault):
    steps = [{"run": f"{RANDOM} > /a"}]
    layer = site.build(site.runner(), steps, "--cache-to", site.cache)["layers"][1]
    answer = Answer(404) if fault == "missing" else Answer(200, body=bytes(layer["size"]))
    site.gateway.on(f"^GET .*{layer['digest']}", answer)
    result = site.build(site.runner(), [*steps, {"run": "cp /a /b"}], "--cache-from", site.cache)
    assert "warning: giving up on the cache" in result["log"]
    assert result["layers"][1]["digest"] != layer["digest"]


def test_a_locked_build_can_start_again(cukiln, debian):
    with Lab(cukiln, debian) as lab:
        lab.add("small")
        lab.recipe({"conda": ["small"]})
        lab.lock()
        first = lab.build("--cache-to", "oci:cache")
        layers_of(cukiln.folder / "cache")[0].unlink()
        again = lab.build("--locked", "--cache-from", "oci:cache", "--store", "empty")
        assert "start again" in again["log"] and again["digest"] == first["digest"]


def test_a_layout_holds_a_cache_and_may_then_be_deleted(site):
    steps = [{"run": f"{RANDOM} > /a"}]
    first = site.build(site.runner(), steps, "--cache-to", "oci:cache")
    skopeo_copy(f"oci:{site.cukiln.folder}/cache:latest", f"docker://{site.cache}")
    assert site.build(site.runner(), steps, "--cache-from", site.cache)["layers"] == first["layers"]

    runner = site.runner()
    again = site.build(runner, steps, "--cache-from", "oci:cache", "-t", "kept")
    shutil.rmtree(site.cukiln.folder / "cache")
    assert again["digest"] == first["digest"] and runner.shell("kept", "cat /a")


def test_the_stores_own_steps_win_while_it_has_them(site):
    steps = [{"run": f"{RANDOM} > /a"}]
    theirs = site.build(site.runner(), steps, "--cache-to", site.cache)["digest"]
    runner = site.runner()
    mine = site.build(runner, steps, "--cache-from", site.cache, "--no-cache")
    assert (
        site.build(runner, steps, "--cache-from", site.cache)["digest"] == mine["digest"] != theirs
    )

    shutil.rmtree(runner.store / "trees")
    shutil.rmtree(runner.store / "blobs")
    assert site.build(runner, steps, "--cache-from", site.cache)["digest"] == theirs


def write_cache(folder, records, version="1"):
    """A cache of these records, in a layout."""
    address = write_layout(folder, tar_of({name: json.dumps(r) for name, r in records.items()}))
    index = json.loads((folder / "index.json").read_text())
    entry = index["manifests"][0]
    manifest = json.loads((folder / "blobs" / entry["digest"].replace(":", "/")).read_text())
    manifest["annotations"] = {"io.cukiln.cache.format": version}
    manifest["layers"][0]["annotations"] = {"io.cukiln.cache.records": "true"}
    data = json.dumps(manifest).encode()
    entry.update(digest=digest_of(data), size=len(data))
    (folder / "blobs" / entry["digest"].replace(":", "/")).write_bytes(data)
    (folder / "index.json").write_text(json.dumps(index))
    return address


@pytest.mark.parametrize(
    ("name", "record"),
    [
        (f"files/{FRESH_ID}", {"digest": f"sha256:{FRESH_ID}"}),
        ("steps/short", {"tree": ""}),
        (f"steps/{FRESH_ID}", ["tree"]),
        (f"steps/{FRESH_ID}", {"tree": "../elsewhere"}),
        (f"steps/{FRESH_ID}", {"tree": "", "env": [1]}),
        (f"layers/{'b' * 64}", {}),
        (f"layers/{FRESH_ID}", {"gzip": [{"blob": {"digest": "md5:0", "size": 1}}]}),
    ],
)
def test_one_unsound_record_rules_a_cache_out(fresh, name, record):
    cache = write_cache(fresh.folder / "cache", {f"steps/{'c' * 64}": {"tree": ""}, name: record})
    log = fresh.build("base: scratch", "--cache-from", cache)["log"]
    assert f"'{name}' in it is not a valid record" in log
    assert {path.parent.name for path in fresh.store.glob("records/*/*")} == {"verdicts"}


def test_what_is_not_a_readable_cache_is_a_warning(fresh):
    def warning(address):
        return fresh.build("base: scratch", "--cache-from", address)["log"]

    assert "an image, and not a cache" in warning(write_layout(fresh.folder / "image", {"a": ""}))
    assert "it has format 2" in warning(write_cache(fresh.folder / "later", {}, version="2"))
    many = {f"steps/{n:064x}": {"tree": ""} for n in range(10001)}
    assert "over the limit of 10000 records" in warning(write_cache(fresh.folder / "many", many))
    cut = write_cache(fresh.folder / "cut", {f"steps/{FRESH_ID}": {"tree": ""}})
    layers_of(fresh.folder / "cut")[0].write_bytes(b"cut")
    assert "building without the cache" in warning(cut)


def test_a_cache_that_cannot_be_written_fails_early_or_warns_late(site):
    site.gateway.on("^POST .*/cache/blobs/", Answer(403), times=1)
    refused = site.build(site.runner(), [], "--cache-to", site.cache, status=3)
    assert "--cache-to" in refused["error"]["message"] and "==>" not in refused["log"]
    site.gateway.on("^PUT .*/cache/manifests/", Answer(400))
    assert "cache was not saved" in site.build(site.runner(), [], "--cache-to", site.cache)["log"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-t", "localhost/app", "--cache-to", "localhost/app:latest"], "names an image"),
        (["-o", "oci:out", "--cache-to", "oci:./out:latest"], "names an image"),
        (["--cache-to", "type=registry,ref=lab/app"], "may be a path"),
        (["--cache-from", "docker-archive:x.tar"], "cannot hold a cache"),
    ],
)
def test_bad_caches_are_refused_before_any_work(fresh, flags, words):
    assert words in fresh.build("base: scratch", *flags, status=2)["error"]["message"]
