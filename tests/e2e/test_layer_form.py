"""Layers as the runtimes need them: one gzip member, none twice, and no more than Docker runs."""

import json
import random
import subprocess
import zlib

from images import layers_of, skopeo_copy, umoci_unpack, write_layout


def copies(base, *pairs):
    return json.dumps({"base": base, "steps": [{"copy": {"from": a, "to": b}} for a, b in pairs]})


def test_a_gzip_layer_is_one_member_on_any_thread_count(fresh):
    content = random.Random(1).randbytes(2 << 20) + b"text " * 500_000
    (fresh.folder / "data").write_bytes(content)
    recipe = copies("scratch", ("data", "/data"))
    alone = fresh.build(recipe, "-j1", "--store", "other")
    assert fresh.build(recipe, "-j5", "-o", "oci:out:1")["digest"] == alone["digest"]

    [layer] = layers_of(fresh.folder / "out")
    member = zlib.decompressobj(zlib.MAX_WBITS | 16)
    assert content in member.decompress(layer.read_bytes())
    assert member.eof and not member.unused_data
    subprocess.run(["gzip", "-t"], input=layer.read_bytes(), check=True)
    skopeo_copy(f"oci:{fresh.folder}/out:1", f"docker-archive:{fresh.folder}/plain.tar")


def test_no_layer_comes_twice(fresh):
    for name in "ab":
        fresh.write(name, name)
    fresh.build(copies("scratch", ("a", "/v")), "-o", "oci:base:1")
    recipe = copies(f"oci:{fresh.folder}/base:1", *((name, "/v") for name in "baba"))
    built = fresh.build(recipe, "-o", "oci:out:1", "--cache-to", "oci:cache")
    assert len({layer["digest"] for layer in built["layers"]}) == 5
    root = umoci_unpack(f"oci:{fresh.folder}/out:1", fresh.folder / "unpacked")
    assert (root / "v").read_text() == "a"
    fresh("check", "--store", "reader", "oci:out:1")
    for flags in ([], ["--store", "cold"], ["--store", "runner", "--cache-from", "oci:cache"]):
        assert fresh.build(recipe, *flags)["digest"] == built["digest"]


def test_too_many_layers_are_refused_before_any_step(fresh):
    fresh.write("v", "v")
    base = write_layout(fresh.folder / "base", *({str(i): ""} for i in range(123)))
    steps = [("v", f"/d/{i}") for i in range(1100)]
    for recipe, count in ((copies(base, *steps[:3]), 126), (copies("scratch", *steps), 1100)):
        error = fresh.build(recipe, status=2)["error"]
        assert f"{count} layers, and Docker can run only 125" in error["message"]
        assert "join steps" in error["hint"] and not list(fresh.store.glob("records/steps/*"))
    assert len(fresh.build(copies(base, *steps[:2]))["layers"]) == 125

    fresh.write("Dockerfile", f"FROM {base} AS a\nCOPY v /a\nFROM a\nCOPY v /b\nCOPY v /c\n")
    assert "126 layers" in fresh("build", "-f", "Dockerfile", ".", status=2).stderr


def test_layers_that_are_cut_by_size_count_too(fresh):
    for i in range(4):
        fresh.write(f"data/{i}", str(i) * 60_000)
    base = write_layout(fresh.folder / "base", *({str(i): ""} for i in range(123)))
    flags = ["--max-layer-size", "100kB", "-o", "oci:out"]
    error = fresh.build(copies(base, ("data", "/")), *flags, status=2)["error"]
    assert "127 layers" in error["message"] and "--max-layer-size" in error["hint"]
    assert not (fresh.folder / "out/index.json").exists()
