"""pull, push, images and rm, between the store, docker-registry, layouts and archives."""

import gzip
import json
import random
import subprocess
import tarfile
import urllib.request
from pathlib import Path

import pytest
from gateway import Gateway
from images import OCI, digest_of, skopeo_copy, skopeo_inspect, umoci_unpack, write_layout

DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


@pytest.fixture
def source(fresh):
    """A layout whose blobs no registry has seen. One layer spans several buffers."""
    layers = {"big": random.randbytes(1_500_000)}, {"hello": str(fresh.folder)}
    return write_layout(fresh.folder / "source", *layers, env={"FOLDER": fresh.folder})


@pytest.fixture
def name(registry, fresh):
    return f"{registry.host}/{fresh.folder.name.lower().replace('_', '')}"


def digest_at(image):
    raw = ["skopeo", "inspect", "--tls-verify=false", "--raw", image]
    return digest_of(subprocess.check_output(raw))


def assert_has_files(image, cukiln, folder="unpacked"):
    root = umoci_unpack(image, cukiln.folder / folder)
    assert (root / "hello").read_text() == str(cukiln.folder)
    assert (root / "big").stat().st_size == 1_500_000


def blob_in_registry(registry, digest):
    return registry.folder / f"data/docker/registry/v2/blobs/sha256/{digest[7:9]}/{digest[7:]}/data"


def write_platforms(folder):
    """An index with arm64, an attestation, and amd64 in a nested index that names no platform."""

    def image(architecture, **fields):
        write_layout(folder, {"cpu": architecture}, architecture=architecture)
        entry = json.loads((folder / "index.json").read_text())["manifests"][0]
        del entry["annotations"]
        return entry | fields

    def index(*entries):
        media_type = f"{OCI}.index.v1+json"
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, "manifests": entries})
        digest = digest_of(data.encode())
        (folder / "blobs/sha256" / digest[7:]).write_text(data)
        return {"mediaType": media_type, "digest": digest, "size": len(data)}

    arm = image("arm64", platform={"os": "linux", "architecture": "arm64", "variant": "v8"})
    amd = image("amd64", platform={"os": "linux", "architecture": "amd64"})
    attestation = image("unknown", platform={"os": "unknown", "architecture": "unknown"})
    tags = {"flat": index(arm, amd), "nested": index(attestation, arm, index(image("amd64")))}
    entries = [
        entry | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        for tag, entry in tags.items()
    ]
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": entries}))
    return {"linux/arm64": arm["digest"], "linux/amd64": amd["digest"]}


def test_pushed_image_is_read_back_and_not_sent_twice(fresh, source, name):
    pushed = fresh.json("push", source, f"{name}:1")
    manifest = skopeo_inspect(source, "--raw")
    assert pushed["reference"] == f"{name}@{digest_at(source)}"
    assert pushed["size"] == sum(layer["size"] for layer in manifest["layers"])
    assert pushed["pushed_bytes"] == pushed["size"] + manifest["config"]["size"]
    assert_has_files(f"docker://{name}:1", fresh)

    assert fresh.json("push", source, f"{name}:2")["pushed_bytes"] == 0
    assert digest_at(f"docker://{name}:2") == pushed["digest"]


def test_copy_within_a_registry_mounts_and_downloads_no_layer(fresh, source, name):
    skopeo_copy(source, f"docker://{name}:1")
    assert fresh.json("push", f"docker://{name}:1", f"{name}/copy:1")["pushed_bytes"] < 1000
    assert max(blob.stat().st_size for blob in fresh.store.glob("blobs/sha256/*")) < 1000
    assert_has_files(f"docker://{name}/copy:1", fresh)


def test_store_serves_digests_and_is_listed_and_tidied(fresh, source, name):
    skopeo_copy(source, f"docker://{name}:1")
    digest = digest_at(source)
    assert fresh("pull", f"{name}:1").stdout == f"{name}@{digest}\n"
    [listed] = fresh.json("images")["images"]
    assert (listed["name"], listed["digest"]) == (f"{name}:1", digest)
    assert fresh("images").stdout.split()[4:7] == [f"{name}:1", digest[:19], "linux/amd64"]

    moved = write_layout(fresh.folder / "moved", {"other": "image"})
    skopeo_copy(moved, f"docker://{name}:1")
    for stored in (f"{name}@{digest}", digest):
        assert f"found {stored} in the store" in fresh("push", stored, "oci:out").stderr
        assert digest_at(f"oci:{fresh.folder}/out") == digest
    for moving in (f"{name}:1", f"docker://{name}:1"):
        assert fresh.json("push", moving, "oci:out")["digest"] == digest_at(moved)
    fresh("push", digest, f"{name}:1")
    assert digest_at(f"docker://{name}:1") == digest

    assert (
        "has no image 'docker.io/library/typo" in fresh("rm", f"{name}:1", "typo", status=3).stderr
    )
    assert fresh.json("rm", f"{name}:1") == {"removed": [f"{name}:1"]}
    assert fresh.json("images") == {"images": []}
    assert "the store has no image" in fresh("push", f"{name}:1", status=3).stderr


def test_repeat_costs_one_head_and_a_pin_nothing(fresh, source, registry):
    skopeo_copy(source, f"docker://{registry.host}/repeat:1")
    with Gateway(registry) as gateway:
        pinned = fresh.json("pull", f"{gateway.host}/repeat:1")["reference"]
        assert len(gateway.connections) <= 2 < len(gateway.requests)
        gateway.requests.clear()
        fresh("pull", f"{gateway.host}/repeat:1")
        assert [request.method for request in gateway.seen("/repeat/")] == ["HEAD"]
        gateway.requests.clear()
        assert fresh.json("pull", pinned)["reference"] == pinned
        assert not gateway.requests


@pytest.mark.parametrize("kind", ["oci", "v2s2"])
def test_index_gives_the_platform_and_is_what_gets_pinned(fresh, name, kind):
    write_platforms(fresh.folder / "multi")
    skopeo_copy(f"oci:{fresh.folder}/multi:flat", f"docker://{name}:1", "--all", "-f", kind)
    arm, amd = skopeo_inspect(f"docker://{name}:1", "--raw")["manifests"]
    assert (arm["mediaType"] == DOCKER_MANIFEST) == (kind == "v2s2")

    pulled = fresh.json("pull", "--platform", "aarch64", f"{name}:1")
    assert (pulled["digest"], pulled["platform"]) == (arm["digest"], "linux/arm64")
    assert pulled["reference"] == f"{name}@{digest_at(f'docker://{name}:1')}"
    other = fresh.json("push", "--platform", "amd64", f"{name}:1", f"{name}:amd")
    assert other["digest"] == amd["digest"]

    error = fresh.json("pull", "--platform", "ppc64le", f"{name}:1", status=3)["error"]
    assert "no image for linux/ppc64le" in error["message"]
    assert "linux/arm64, linux/amd64" in error["hint"]
    refused = fresh("pull", "--platform", "arm64", f"{name}:amd", status=3)
    assert "is for linux/amd64 only" in refused.stderr


def test_nested_index_is_followed_past_attestations(fresh):
    for platform, digest in write_platforms(fresh.folder / "multi").items():
        pulled = fresh.json("pull", "--platform", platform, "-t", "x", "oci:multi:nested")
        assert pulled["digest"] == digest
    refused = fresh("pull", "--platform", "s390x", "-t", "x", "oci:multi:nested", status=3)
    assert "one of linux/arm64, linux/amd64 with" in refused.stderr


def test_docker_manifest_stays_in_registries_and_is_converted_for_layouts(fresh, source, name):
    skopeo_copy(source, f"docker://{name}:1", "-f", "v2s2")
    fresh("push", f"{name}:1", f"{name}:2")
    assert digest_at(f"docker://{name}:2") == digest_at(f"docker://{name}:1")
    converted = fresh.json("push", f"{name}:1", "oci:out:1")
    assert converted["digest"] == digest_at(f"oci:{fresh.folder}/out:1")
    assert_has_files(f"oci:{fresh.folder}/out:1", fresh)


@pytest.mark.parametrize("part", ["manifest", "config", "layer"])
def test_damage_in_the_registry_is_refused(fresh, source, name, registry, part):
    skopeo_copy(source, f"docker://{name}:1")
    manifest = skopeo_inspect(source, "--raw")
    digest = {
        "manifest": digest_at(source),
        "config": manifest["config"]["digest"],
        "layer": manifest["layers"][0]["digest"],
    }[part]
    path = blob_in_registry(registry, digest)
    path.write_bytes(path.read_bytes().replace(b": ", b":\n"))

    error = fresh.json("pull", f"{name}@{digest_at(source)}", status=3)["error"]
    assert "digest mismatch" in error["message"] and digest in error["message"]
    assert fresh.json("images") == {"images": []}
    assert not (fresh.store / "blobs/sha256" / digest[7:]).exists()


def test_damaged_source_is_not_published(fresh, source, name, registry):
    layer = skopeo_inspect(source, "--raw")["layers"][0]
    (fresh.folder / "source/blobs/sha256" / layer["digest"][7:]).write_bytes(bytes(layer["size"]))
    for destination in (f"{name}:1", "oci:out", "oci-archive:out.tar"):
        assert "digest mismatch" in fresh("push", source, destination, status=3).stderr
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(f"http://{name.replace('/', '/v2/', 1)}/tags/list")
    assert not (fresh.folder / "out/index.json").exists()
    assert not [*fresh.folder.glob("out.tar"), *fresh.folder.rglob(".cukiln-*")]


def test_layout_keeps_its_other_tags(fresh, source):
    other = write_layout(fresh.folder / "other", {"other": "image"})
    out = f"oci:{fresh.folder}/deep/out"
    for image, tag in ((other, "a"), (other, "b"), (source, "a")):
        fresh("push", image, f"{out}:{tag}")
    assert (digest_at(f"{out}:a"), digest_at(f"{out}:b")) == (digest_at(source), digest_at(other))
    assert_has_files(f"{out}:a", fresh)
    assert "one of b, a" in fresh("pull", "-t", "x", out, status=2).stderr
    assert "it has no tag 'c'" in fresh("pull", "-t", "x", f"{out}:c", status=3).stderr


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_archives_pass_to_and_from_skopeo(fresh, source, kind):
    fresh("pull", "-t", "lab/torch:1", source)
    for file in ("ours.tar", "again.tar"):
        fresh("push", "lab/torch:1", f"{kind}:{file}")
    assert (fresh.folder / "ours.tar").read_bytes() == (fresh.folder / "again.tar").read_bytes()
    tag = "docker.io/lab/torch:1"
    assert_has_files(f"{kind}:{fresh.folder}/ours.tar:{tag}", fresh)

    skopeo_copy(source, f"{kind}:{fresh.folder}/theirs.tar:{tag}")
    for file in ("theirs", "ours"):
        fresh("push", "--store", f"store-{file}", f"{kind}:{file}.tar:{tag}", f"oci:{file}:1")
        assert_has_files(f"oci:{fresh.folder}/{file}:1", fresh, f"from-{file}")


def test_docker_archive_with_linked_and_compressed_layers(fresh, source):
    manifest = skopeo_inspect(source, "--raw")
    blobs = [manifest["config"], *manifest["layers"]]
    listing = fresh.write("list", '[{"Config": "0", "Layers": ["a/layer.tar", "2"]}]')
    with tarfile.open(fresh.folder / "saved.tar", "w") as tar:
        for i, blob in enumerate(blobs):
            tar.add(fresh.folder / "source/blobs/sha256" / blob["digest"][7:], f"./{i}")
        link = tarfile.TarInfo("a/layer.tar")
        link.type, link.linkname = tarfile.SYMTYPE, "../1"
        tar.addfile(link)
        tar.add(listing, "manifest.json")
    fresh("push", "docker-archive:saved.tar", "oci:out")
    assert skopeo_inspect(f"oci:{fresh.folder}/out", "--raw") == manifest


def test_mistaken_addresses_get_a_remedy(fresh, source, name):
    fresh("push", source, "oci-archive:a.tar")
    whole = (fresh.folder / "a.tar").read_bytes()
    Path(fresh.folder / "a.tgz").write_bytes(gzip.compress(whole, 1))
    Path(fresh.folder / "cut.tar").write_bytes(whole[:100_000])
    for arguments, status, words in [
        (["oci:a.tar", "oci:out"], 3, "named with oci-archive:"),
        (["oci-archive:source", "oci:out"], 3, "named with oci:"),
        (["docker-archive:a.tar", "oci:out"], 3, "is an oci-archive:"),
        (["oci-archive:a.tgz", "oci:out"], 3, "gunzip"),
        (["oci-archive:cut.tar", "oci:out"], 3, "not a whole, plain tar"),
        ([f"{name}:missing", "oci:out"], 3, "check the repository's name and the tag"),
        (["sha256:" + "0" * 64, "oci:out"], 3, "the store has no image"),
        ([source], 2, "needs a destination"),
        ([source, "rootfs:out"], 2, "can only be read"),
        ([source, "oci:a.tar/out"], 3, "not a directory"),
        ([source, "oci-archive:missing/a.tar"], 3, "no such file"),
        ([source, "oci-archive:source"], 2, "not a regular file"),
        ([source, f"{name}@sha256:{'0' * 64}"], 2, "name the destination by a tag"),
    ]:
        assert words in fresh("push", *arguments, status=status).stderr
    assert "-t NAME" in fresh("pull", source, status=2).stderr
    assert not (fresh.folder / "out").exists()


def test_folder_becomes_an_image(fresh, name):
    fresh.write("root/etc/motd", "hello")
    fresh("push", "rootfs:root", name)
    assert (
        umoci_unpack(f"docker://{name}", fresh.folder / "u") / "etc/motd"
    ).read_text() == "hello"


def test_build_uploads_each_blob_once_for_all_its_destinations(fresh, source, name):
    skopeo_copy(source, f"docker://{name}/base:1", "-f", "v2s2")
    (fresh.folder / "weights").write_bytes(random.randbytes(100_000))
    recipe = f"{{base: '{name}/base:1', steps: [copy: {{from: weights, to: /weights}}]}}"
    names = [f"{name}/a:1", f"{name}/a:2", f"{name}/b:1"]
    tags = [word for tag in names for word in ("-t", tag)]
    built = fresh.build(recipe, *tags, "--push", "-o", "docker-archive:out.tar")
    assert 100_000 < built["pushed_bytes"] < 110_000
    assert {digest_at(f"docker://{tag}") for tag in names} == {built["digest"]}
    assert_has_files(f"docker-archive:{fresh.folder}/out.tar:{names[0]}", fresh)
