"""--provenance: what the statements say, and that no tag appears without them."""

import json
import urllib.request

import pytest
from gateway import Answer
from images import skopeo_inspect
from lab import Lab

SLSA, VERDICT = "https://slsa.dev/provenance/v1", "urn:cukiln:verdict:v1"


def read_statements(reference):
    repository, digest = reference.split("@")
    host, path = repository.split("/", 1)
    listed = skopeo_inspect(f"docker://{repository}:{digest.replace(':', '-')}", "--raw")
    statements = {}
    for entry in listed["manifests"]:
        assert entry["artifactType"] == "application/vnd.in-toto+json"
        (layer,) = skopeo_inspect(f"docker://{repository}@{entry['digest']}", "--raw")["layers"]
        with urllib.request.urlopen(f"http://{host}/v2/{path}/blobs/{layer['digest']}") as answer:
            statement = json.load(answer)
        assert statement["subject"][0]["digest"] == {"sha256": digest.removeprefix("sha256:")}
        assert statement["predicateType"] not in statements
        assert entry["annotations"]["in-toto.io/predicate-type"] == statement["predicateType"]
        statements[statement["predicateType"]] = statement["predicate"]
    return statements


def test_they_name_the_base_the_pins_and_the_verdict(cukiln, debian, registry, path):
    with Lab(cukiln, debian) as lab:
        record = lab.add("tool", "1.2")
        lab.recipe({"conda": ["tool"]}, target={"driver": 535, "gpus": ["T4"]})
        lab.lock()
        for _ in "first", "again":
            built = cukiln.json("build", "--provenance", "--push", "-t", f"{registry.host}/{path}")
    statements = read_statements(built["reference"])
    base, pin = statements[SLSA]["buildDefinition"]["resolvedDependencies"]
    assert f"sha256:{base['digest']['sha256']}" == skopeo_inspect(debian)["Digest"]
    assert (pin["uri"], pin["digest"]["sha256"]) == ("pkg:conda/tool@1.2", record["sha256"])
    (image,) = statements[VERDICT]["images"]
    assert (image["check"], image["smoke"]) == (built["check"]["verdict"], built["smoke"]["status"])
    assert image["target"]["nodes"][0]["gpus"][0]["name"] == "T4"
    assert debian.split(":")[1] not in json.dumps(statements)


@pytest.mark.parametrize("via", ["localhost/kept", "oci:layout"])
def test_they_travel_with_push_and_hold_no_arguments_value(fresh, busybox, registry, path, via):
    fresh.write("Dockerfile", f"FROM {busybox}\nARG WORD")
    flags = ["--attest=type=provenance,mode=max", "--build-arg=WORD=private", "--no-check"]
    fresh("build", *flags, "-t", "localhost/kept", "-o", "oci:layout")
    fresh("gc", "--older-than", "0")
    store = ["--store=other"] if via.startswith("oci:") else []
    statements = read_statements(
        fresh.json("push", via, f"{registry.host}/{path}:1", *store)["reference"]
    )
    assert statements[SLSA]["buildDefinition"]["externalParameters"]["arguments"] == ["WORD"]
    assert "private" not in json.dumps(statements)
    assert statements[VERDICT]["images"][0]["check"] == "off"


def test_no_tag_appears_if_they_are_refused(client, gateway, busybox, path):
    gateway.on("^PUT .*/manifests/sha256-", Answer(403))
    client.build(
        f"base: {busybox}", "--provenance", "--push", "-t", f"{gateway.host}/{path}:1", status=3
    )
    assert gateway.seen("^PUT .*/manifests/sha256-") and not gateway.seen("^PUT .*/manifests/1$")
