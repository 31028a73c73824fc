"""A name means what the registry says now, unless its image was built here and never pushed."""

import json

import pytest
from gateway import Answer, Gateway
from harness import Cukiln
from test_transfer import digest_at, write_platforms


def build(cukiln, version, *flags):
    recipe = f"{{base: scratch, env: {{VERSION: {version}}}}}"
    return cukiln.build(recipe, "--no-check", *flags)["digest"]


def digest_of_name(cukiln, name, *flags, **options):
    return cukiln.json("check", "--quick", name, *flags, **options)["digest"]


def save_tags_as_first_release_did(cukiln):
    for file in (cukiln.store / "tags").iterdir():
        tag = json.loads(file.read_text())
        file.write_text(json.dumps({"name": tag["name"], "manifest": tag["manifest"]}))


@pytest.fixture
def name(gateway, path):
    return f"{gateway.host}/{path}:1"


@pytest.fixture
def colleague(client):
    return Cukiln(client.folder / "colleague", client.folder / "their-store")


@pytest.mark.parametrize("way", ["build --push", "push", "-o", "pull"])
def test_every_command_follows_a_moved_tag(client, colleague, name, way):
    flags = {"build --push": ["--push"], "-o": ["-o", name], "pull": ["--push"]}.get(way, [])
    old = build(colleague if way == "pull" else client, "old", "-t", name, *flags)
    if not flags or way == "pull":
        client(way, name)
    client.write("app/cukiln.yaml", f"base: {name}")
    client.write("from/Dockerfile", f"FROM scratch\nCOPY --from={name} / /\n")
    client("lock", "app")
    new = build(colleague, "new", "-t", name, "--push")

    for command in (
        ["check", name],
        ["inspect", name],
        ["emit", "k8s", name, "--quick"],
        ["resolve", name],
        ["diff", name, name],
        ["push", name, f"{name}-promoted"],
    ):
        printed = client(*command, "--json").stdout
        assert new in printed and old not in printed, command
    assert new in client("build", "--no-check", "from").stderr
    client("lock", "app", "--update", "base")
    assert new in (client.folder / "app/cukiln.lock").read_text()
    assert digest_of_name(client, name, "--offline") == old


def test_run_follows_a_moved_tag(client, colleague, name, busybox):
    for builder, version in ((client, "old"), (colleague, "new")):
        recipe = f"{{base: '{busybox}', env: {{VERSION: {version}}}}}"
        builder.build(recipe, "--no-check", "-t", name, "--push")
    assert client.shell(name, "echo $VERSION") == "new\n"


def test_an_image_that_was_never_pushed_asks_nobody(client, colleague, name, gateway):
    theirs = build(colleague, "theirs", "-t", name, "--push")
    ours = build(client, "ours", "-t", name)
    client("push", name, f"{name}-other")
    gateway.requests.clear()
    assert digest_of_name(client, name) == ours
    assert ours in client.build(f"base: {name}", "--no-check")["log"]
    assert not gateway.requests
    assert theirs in client.build(f"base: {name}", "--no-check", "--pull")["log"]


def test_localhost_is_the_store_even_with_pull(client):
    ours = build(client, "ours", "-t", "localhost/app")
    for base in ("localhost/app:latest", "localhost/app"):
        assert ours in client.build(f"base: {base}", "--no-check", "--pull")["log"]


def test_a_failed_push_leaves_the_name_to_the_store(client, colleague, name, gateway):
    build(colleague, "theirs", "-t", name, "--push")
    gateway.on("^PUT .*/manifests/", Answer(400))
    client.build("base: scratch", "--no-check", "-t", name, "--push", status=3)
    assert digest_of_name(client, name) == client.json("images")["images"][0]["digest"]


def test_an_unchanged_tag_costs_one_request_and_a_digest_none(client, name, gateway, path):
    digest = build(client, "same", "-t", name, "--push")
    gateway.requests.clear()
    assert digest_of_name(client, f"{name}@{digest}") == digest and not gateway.requests
    assert digest_of_name(client, name) == digest
    assert [request.method for request in gateway.seen(path)] == ["HEAD"]


def test_an_unreachable_registry_stops_and_offline_is_the_choice(client, colleague, registry, path):
    with Gateway(registry) as gateway:
        name, seen = f"{gateway.host}/{path}:1", f"{gateway.host}/{path}:seen"
        digest = build(client, "ours", "-t", name, "--push")
        base = build(colleague, "base", "-t", seen, "--push")
        built = client.build(f"base: {seen}", "--no-check")["digest"]
    assert "--offline" in client.json("check", name, status=3)["error"]["hint"]
    assert digest_of_name(client, name, "--offline") == digest
    assert digest_of_name(client, seen, env={"CUKILN_OFFLINE": "1"}) == base
    assert client.build(f"base: {seen}", "--no-check", "--offline")["digest"] == built
    client("check", name, "--offline=false", env={"CUKILN_OFFLINE": "1"}, status=3)
    assert "CUKILN_OFFLINE" in client("images", env={"CUKILN_OFFLINE": "x"}, status=2).stderr


def test_offline_asks_nobody_about_what_the_store_lacks(client, gateway, name):
    assert "offline" in client("check", "--offline", name, status=3).stderr
    assert "offline" in client("resolve", "--offline", name.removesuffix(":1"), status=2).stderr
    assert not gateway.requests


def test_a_deleted_tag_stops_but_can_be_pushed_again(client, name, gateway):
    digest = build(client, "ours", "-t", name, "--push")
    gateway.on("^(HEAD|GET) .*/manifests/1", Answer(404))
    assert digest in client.json("check", name, status=3)["error"]["hint"]
    assert client.json("push", name)["digest"] == digest


def test_push_does_not_turn_a_moved_tag_back(client, colleague, name):
    old = build(client, "old", "-t", name, "--push")
    assert client.json("push", name)["digest"] == old
    new = build(colleague, "new", "-t", name, "--push")
    for flags in ([], ["--offline"], [name]):
        hint = client.json("push", name, *flags, status=2)["error"]["hint"]
    assert digest_at(f"docker://{name}") == new
    client(*hint.split("run: cukiln ")[1].split())
    assert digest_at(f"docker://{name}") == old


def test_an_index_is_pinned_alike_online_and_offline(client, name):
    platforms = write_platforms(client.folder / "multi")
    pinned = client.json("push", "oci:multi:flat", name)["reference"]
    client("pull", "--platform", "amd64", name)
    for flags in ([], ["--offline"]):
        assert client.json("emit", "k8s", name, "--quick", *flags)["reference"] == pinned
    for platform, digest in platforms.items():
        assert digest_of_name(client, name, "--platform", platform) == digest


def test_an_image_carried_in_keeps_its_name(client, colleague, name, gateway):
    digest = build(colleague, "carried", "-o", "oci-archive:image.tar")
    client("pull", "-t", name, "oci-archive:colleague/image.tar")
    assert digest_of_name(client, name) == digest and not gateway.requests


def test_tags_that_do_not_say_whether_they_were_pushed(client, colleague, name):
    stale = build(client, "pushed", "-t", name, "--push")
    unpushed = build(client, "unpushed", "-t", f"{name}-dev")
    save_tags_as_first_release_did(client)
    new = build(colleague, "new", "-t", name, "-t", f"{name}-dev", "--push")

    assert digest_of_name(client, f"{name}-dev") == unpushed
    followed = client("check", "--quick", "--json", name)
    assert json.loads(followed.stdout)["digest"] == new and stale in followed.stderr
    assert digest_of_name(client, stale) == stale
    client("push", f"{name}-dev")
    build(colleague, "new", "-t", f"{name}-dev", "--push")
    assert digest_of_name(client, f"{name}-dev") == new
