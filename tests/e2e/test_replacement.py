"""Nothing is replaced or dropped unasked: images, caches, files, platforms and referrers."""

import json
import urllib.request

import pytest
from gateway import Answer
from images import OCI, digest_of, skopeo_copy, skopeo_inspect, write_layout
from test_transfer import digest_at, write_platforms

RECIPE = "{base: scratch, steps: [copy: {from: cukiln.yaml, to: /}]}"


@pytest.fixture
def name(registry, path):
    return f"{registry.host}/{path}"


@pytest.fixture(params=["registry", "layout"])
def place(request, client, name):
    """In a form that both cukiln and skopeo read."""
    return f"docker://{name}" if request.param == "registry" else f"oci:{client.folder}/out"


@pytest.fixture
def multi(client, name):
    """A name in the registry for two platforms and an attestation."""
    write_platforms(client.folder / "multi")
    skopeo_copy(f"oci:{client.folder}/multi:flat", f"docker://{name}:1", "--all")
    return f"{name}:1"


def test_a_cache_replaces_only_a_cache(client, place):
    image = client.build(RECIPE, "-o", f"{place}:latest")["digest"]
    refused = client.build(RECIPE, "--cache-to", place, status=2)
    assert "holds an image" in refused["error"]["message"] and "==>" not in refused["log"]
    for _ in range(2):
        assert "not saved" not in client.build(RECIPE, "--cache-to", f"{place}:cache")["log"]
    client("push", f"{place}:cache", f"{place}:latest", status=2)
    assert digest_at(f"{place}:latest") == image


def test_an_image_replaces_a_cache_only_if_asked(client, place):
    image = client.build(RECIPE, "-t", "localhost/app", "--cache-to", f"{place}:cache")["digest"]
    cache = digest_at(f"{place}:cache")
    for command in (["build", "-o"], ["push", "localhost/app"]):
        assert "--replace-cache" in client(*command, f"{place}:cache", status=2).stderr
    assert digest_at(f"{place}:cache") == cache
    client("push", "--replace-cache", "localhost/app", f"{place}:cache")
    assert digest_at(f"{place}:cache") == image


def test_an_image_that_arrives_during_the_build_stays(client, gateway, published, path):
    name = f"{gateway.host}/{path}"
    gateway.on("^GET .*/manifests/latest", Answer(404), times=1)
    assert "cache was not saved" in client.build(RECIPE, "--cache-to", name)["log"]
    assert digest_at(f"docker://{name}") == published


def test_a_tag_that_cannot_be_read_gets_no_cache(client, gateway, path):
    gateway.on("^GET .*/manifests/", Answer(500))
    client.build(RECIPE, "--cache-to", f"{gateway.host}/{path}", status=3)
    assert not gateway.seen("^PUT .*/manifests/")


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_an_archive_replaces_only_an_archive_or_an_empty_file(client, kind):
    notes = client.write("notes.tar", "my notes")
    assert (
        "not an archive of images" in client.build(RECIPE, "-o", f"{kind}:{notes}", status=2)["log"]
    )
    assert notes.read_text() == "my notes"
    notes.write_text("")
    for _ in range(2):
        client.build(RECIPE, "-o", f"{kind}:{notes}")
    theirs = client.folder / "theirs.tar"
    skopeo_copy(f"{kind}:{notes}", f"{kind}:{theirs}")
    client.build(RECIPE, "-o", f"{kind}:{theirs}")


@pytest.mark.parametrize(
    "to", ["docker://{name}/copy:1", "oci:{here}/out:1", "oci-archive:{here}/a"]
)
@pytest.mark.parametrize("is_pulled", [False, True])
def test_push_copies_the_whole_index(client, multi, name, to, is_pulled):
    to = to.format(name=name, here=client.folder)
    if is_pulled:
        client("pull", multi)
    assert client.json("push", multi, to)["platforms"] == ["linux/arm64", "linux/amd64"]
    assert digest_at(to) == digest_at(f"docker://{multi}")
    skopeo_copy(to, f"dir:{client.folder}/whole", "--all")
    back = client.json("push", to, f"{name}/back", "--store", "empty")["reference"]
    assert back.endswith(digest_at(f"docker://{multi}"))


def test_a_nested_index_and_dockers_list_stay_whole(client, name):
    write_platforms(client.folder / "multi")
    client("push", "oci:multi:nested", "oci:out:nested")
    assert digest_at(f"oci:{client.folder}/out:nested") == digest_at(
        f"oci:{client.folder}/multi:nested"
    )

    skopeo_copy(f"oci:{client.folder}/multi:flat", f"docker://{name}:1", "--all", "-f", "v2s2")
    client("push", f"{name}:1", f"{name}/copy:1")
    assert digest_at(f"docker://{name}/copy:1") == digest_at(f"docker://{name}:1")
    assert "changes the digest" in client("push", f"{name}:1", "oci:out:list").stderr
    for cpu in ("arm64", "amd64"):
        converted = skopeo_inspect(f"oci:{client.folder}/out:list", "--override-arch", cpu)
        assert converted["Architecture"] == cpu


def test_a_layout_that_lists_its_platforms_under_one_tag(client, name):
    entries = []
    for cpu in ("arm64", "s390x"):
        address = write_layout(client.folder / "listed", {"cpu": cpu}, architecture=cpu)
        index = json.loads((client.folder / "listed/index.json").read_text())
        entries.append(index["manifests"][0] | {"platform": {"os": "linux", "architecture": cpu}})
    client.write("listed/index.json", json.dumps(index | {"manifests": entries}))
    assert client.json("push", address, name)["platforms"] == ["linux/arm64", "linux/s390x"]


def test_pull_and_push_leave_an_index_as_it_was(client, multi):
    before = digest_at(f"docker://{multi}")
    for flags in ([], ["--platform", "arm64"]):
        client("pull", *flags, multi)
        client("push", multi)
        assert digest_at(f"docker://{multi}") == before


def test_what_holds_one_platform_needs_the_choice(client, multi, name):
    client("pull", multi)
    client("pull", "-t", "localhost/mine", multi)
    for arguments in (
        [multi, "docker-archive:out.tar"],
        ["localhost/mine", f"{name}:2"],
        ["--offline", multi, "oci:out"],
    ):
        assert "--platform" in client.json("push", *arguments, status=2)["error"]["hint"]
        assert client.json("push", "--platform", "amd64", *arguments)["platforms"] == [
            "linux/amd64"
        ]
    client("pull", "--platform", "arm64", "-t", "localhost/chosen", multi)
    assert client.json("push", "localhost/chosen", f"{name}:3")["platforms"] == ["linux/arm64"]


def referrers_of(place, digest):
    return skopeo_inspect(f"{place}:{digest.replace(':', '-')}", "--raw")["manifests"]


def sign(name, subject):
    """Attaches a manifest with no file of its own, as another tool would."""

    def put(version, document):
        data = json.dumps({"schemaVersion": 2, **document}).encode()
        url = f"http://{name.replace('/', '/v2/', 1)}/manifests/{version or digest_of(data)}"
        headers = {"Content-Type": document["mediaType"]}
        urllib.request.urlopen(urllib.request.Request(url, data, headers, method="PUT"))
        return {"mediaType": document["mediaType"], "digest": digest_of(data), "size": len(data)}

    empty = {"mediaType": f"{OCI[:-6]}.empty.v1+json", "digest": digest_of(b"{}"), "size": 2}
    kind = {"artifactType": "application/vnd.example.signature"}
    fields = {"mediaType": f"{OCI}.manifest.v1+json", "config": empty, "layers": [empty]}
    entry = put(None, {**fields, **kind, "subject": subject}) | kind
    tag = subject["digest"].replace(":", "-")
    put(tag, {"mediaType": f"{OCI}.index.v1+json", "manifests": [entry]})
    return entry


def test_referrers_of_each_platform_and_theirs_come_along(client, multi, name, place):
    client("push", "--sbom", multi, f"{name}/signed:1")
    source = f"docker://{name}/signed"
    images = [entry["digest"] for entry in skopeo_inspect(f"{source}:1", "--raw")["manifests"]]
    sboms = [referrers_of(source, image)[0] for image in images]
    signature = sign(f"{name}/signed", sboms[0])

    assert client.json("push", f"{source}:1", f"{place}:copy", "--store", "empty")["sbom"]
    assert [referrers_of(place, image) for image in images] == [[sbom] for sbom in sboms]
    assert referrers_of(place, sboms[0]["digest"]) == [signature]
