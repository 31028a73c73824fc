"""The model step, and COPY --link of large files."""

import hashlib
import json
import random
import shutil

import pytest
import yaml
from channel import FileServer, Handler
from harness import Registry
from hub import Hub
from images import skopeo_copy, umoci_unpack
from lab import Lab

NAME = "lab/tiny"
WEIGHTS = random.Random(1).randbytes(3 << 20)
FILES = {"config.json": b"{}", "model.safetensors": WEIGHTS, "pytorch_model.bin": WEIGHTS[::-1]}
STEP = {"model": {"from": f"hf://{NAME}", "to": "/models/tiny"}}
TOKEN = "hf_Zk3mQ8vLx2Rb7TnW4yPd9CsJ6aHe5GuF1o"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 352824413\n"
MD5 = hashlib.md5(WEIGHTS).hexdigest()


@pytest.fixture
def hub(fresh):
    with Hub() as hub:
        hub.commit = hub.add(NAME, FILES)
        fresh.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "", "HF_HOME": str(fresh.folder / "hf")}
        yield hub


@pytest.fixture
def build(fresh, busybox, hub):
    def build(*steps, flags=(), keys=None, **options):
        recipe = json.dumps({"base": busybox, "steps": steps, **(keys or {})})
        return fresh.build(recipe, "--smoke", "off", *(flags or ["-t", "localhost/m"]), **options)

    return build


def shell(cukiln, script):
    return cukiln.shell("localhost/m", script)


def refusal(built):
    return f"{built['error']['message']}\n{built['error']['hint']}"


def list_weights(cukiln, image="localhost/m"):
    layers = cukiln.json("inspect", "--quick", image)["layers"]
    return [layer["digest"] for layer in layers if layer["media_type"].endswith(".tar")]


def test_a_lock_pins_the_revision_and_downloads_nothing(fresh, hub, build, busybox):
    fresh.write("cukiln.yaml", json.dumps({"base": busybox, "steps": [STEP]}))
    fresh("lock")
    assert hub.sent == {}
    (pin,) = json.loads((fresh.folder / "cukiln.lock").read_text())["models"]
    assert (pin["revision"], pin["license"]) == (hub.commit["sha"], "apache-2.0")
    assert [file["path"] for file in pin["files"]] == ["config.json", "model.safetensors"]
    assert pin["files"][1]["sha256"] == hashlib.sha256(WEIGHTS).hexdigest()

    newer = hub.add(NAME, {**FILES, "config.json": b"[]"})
    locked = ["-t", "localhost/m", "--locked"]
    build(STEP, flags=locked)
    assert shell(fresh, "cd /models/tiny; cat config.json; cat m* | md5sum") == f"{{}}{MD5}  -\n"
    other = {"model": {**STEP["model"], "exclude": "*.safetensors"}}
    assert "is stale" in refusal(build(other, flags=locked, status=2))
    assert "no longer has the model" in refusal(build({"run": "true"}, flags=locked, status=2))

    build(other)
    assert (
        shell(fresh, "cd /models/tiny; cat config.json; ls") == "{}config.json\npytorch_model.bin\n"
    )
    changed = fresh.json("lock", "--update", NAME)["changed"]
    assert [(c["name"], c["to"]) for c in changed] == [(NAME, newer["sha"])]


@pytest.mark.parametrize("snapshotter", ["overlay", pytest.param("copy", marks=pytest.mark.long)])
def test_a_bumped_package_moves_no_weights(fresh, debian, hub, tmp_path, snapshotter):
    with Lab(fresh, debian) as lab, Registry(tmp_path / "registry") as registry:

        def push(version):
            lab.add("tool", version)
            lab.tag = f"{registry.host}/lab:{version}"
            lab.recipe({"conda": [f"tool={version}"]}, STEP, {"conda": ["other"]})
            built = lab.build("--push", "--snapshotter", snapshotter)
            return [layer["digest"] for layer in built["layers"]], built

        lab.add("other")
        first, _ = push("1")
        weights = first[1]
        assert weights == list_weights(fresh, lab.tag)[0]
        # Reading the blob would show that it is damaged.
        (fresh.store / "blobs" / weights.replace(":", "/")).open("r+b").write(b"x")
        for version in "2", "3":
            hub.sent.clear()
            layers, built = push(version)
            assert layers[:3] == first[:3] and layers[3] != first[3]
            assert hub.sent == {} and built["pushed_bytes"] < 100_000
            assert "damaged" not in built["log"]
            shutil.rmtree(fresh.store)
        assert f'"GET /v2/lab/blobs/{weights}' not in registry.log.read_text()


def test_layers_depend_on_the_files_and_their_place_alone(fresh, build):
    build(STEP)
    from_hub = list_weights(fresh)
    for name, content in FILES.items():
        (fresh.folder / "run7" / name).parent.mkdir(exist_ok=True)
        (fresh.folder / "run7" / name).write_bytes(content)
    fresh.write("run7/.git/lfs/copy", "")
    local = {"model": {"from": "run7", "to": "/models/tiny"}}
    flags = ["-t", "localhost/m", "--compression", "zstd", "--no-cache"]
    build(local, keys={"base": "scratch"}, flags=flags)
    assert list_weights(fresh) == from_hub and len(from_hub) == 2


@pytest.mark.parametrize("snapshotter", ["overlay", "copy"])
def test_later_commands_read_the_real_weights(fresh, build, snapshotter):
    summed = "md5sum </models/tiny/model.safetensors"
    steps = {"run": "test ! -e /models"}, STEP, {"run": f"{summed} >/sum"}
    flags = ["-t", "localhost/m", "--snapshotter", snapshotter]
    build(*steps, flags=flags, keys={"test": f"{summed} | grep {MD5}"})
    assert shell(fresh, "cat /sum") == f"{MD5}  -\n"


@pytest.mark.parametrize("snapshotter", ["overlay", "copy"])
def test_a_step_that_changes_the_mode_of_weights_keeps_their_bytes(fresh, build, snapshotter):
    flags = ["-t", "localhost/m", "--snapshotter", snapshotter]
    build(STEP, keys={"any-uid": {"writable": "/models"}}, flags=flags)
    assert shell(fresh, "cd /models/tiny; stat -c %a m*; cat m* | md5sum") == f"664\n{MD5}  -\n"


def test_folders_on_the_way_keep_their_owners_and_links(fresh, build):
    into = [{"model": {**STEP["model"], "to": to}} for to in ("/home/app/m", "/tmp/m", "/bin/m")]
    build(*into, flags=["-o", "oci:out:m"])
    root = umoci_unpack(f"oci:{fresh.folder}/out:m", fresh.folder / "unpacked")
    assert (root / "home/app").stat().st_uid == 1000 and (root / "tmp").stat().st_mode == 0o41777
    assert (root / "bin").is_symlink() and (root / "usr/bin/m/config.json").exists()


def test_a_model_replaces_what_an_earlier_step_put_in_its_place(fresh, build):
    built = build({"run": "mkdir -p /models/tiny; echo old >/models/tiny/config.json"}, STEP)
    assert "put this step first" in built["log"]
    assert shell(fresh, "cat /models/tiny/config.json") == "{}"


def test_without_a_place_it_goes_into_the_hub_s_cache(fresh, hub, build):
    build({"model": f"hf://{NAME}"})
    first = list_weights(fresh)
    script = "cd $HF_HUB_CACHE/models--lab--tiny; cat snapshots/$(cat refs/main)/model.s* | md5sum"
    assert shell(fresh, f"{script}; echo $HF_HUB_OFFLINE") == f"{MD5}  -\n1\n"

    hub.add(NAME, {**FILES, "README.md": b"new"}, branch="v2")
    build({"model": f"hf://{NAME}@v2"})
    assert list_weights(fresh)[0] == first[0] and hub.sent["model.safetensors"] == len(WEIGHTS)
    build({"model": f"hf://{NAME}@v2"}, keys={"env": {"HF_HOME": "/hf"}})
    assert shell(fresh, "ls /hf/hub/*/refs") == "main\nv2\n"


def test_a_cut_download_goes_on_from_where_it_stopped(fresh, hub, build):
    hub.cuts = 2
    build(STEP)
    assert hub.cuts == 0 and hub.sent["model.safetensors"] == len(WEIGHTS)
    assert shell(fresh, "md5sum </models/tiny/model.safetensors") == f"{MD5}  -\n"


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("model.safetensors", WEIGHTS[::-1], "its hash is"),
        ("config.json", b"[]", "its hash is"),
        ("model.safetensors", WEIGHTS[:-1], "it is shorter"),
        ("model.safetensors", WEIGHTS + b"x", "it is longer"),
    ],
    ids=["large", "small", "short", "long"],
)
def test_a_wrong_file_is_refused_and_not_kept(fresh, hub, build, path, content, words):
    hub.commit["files"][path] = content
    assert f"cannot read '{path}': {words}" in refusal(build(STEP, status=3))
    hub.commit["files"][path] = FILES[path]
    build(STEP)
    assert shell(fresh, "cd /models/tiny; cat config.json; cat m* | md5sum") == f"{{}}{MD5}  -\n"


def test_a_token_opens_a_gate_and_goes_nowhere_else(fresh, hub, build):
    with Hub() as storage:
        storage.revisions, hub.storage, hub.token = hub.revisions, storage, TOKEN
        assert "lab/tiny is gated" in refusal(build(STEP, status=3))
        built = build(STEP, env={"HF_TOKEN": TOKEN})
        fresh("lock", env={"HF_TOKEN": TOKEN})
    assert storage.sent and {login for _, login in storage.requests} == {None}
    assert TOKEN not in built["log"]
    for file in fresh.folder.rglob("*"):
        assert file.is_symlink() or not file.is_file() or TOKEN.encode() not in file.read_bytes()


def test_the_host_s_token_does_not_go_to_a_recipe_s_mirror(fresh, hub, build):
    hub.token, keys = TOKEN, {"mirrors": {"huggingface": hub.url}}
    fresh.write("hf/token", f"{TOKEN}\r\n")
    assert "secrets: [HF_TOKEN]" in refusal(build(STEP, keys=keys, status=3))
    assert {login for _, login in hub.requests} == {None}
    flags = ["-t", "localhost/m", "--secret", "id=HF_TOKEN,src=hf/token"]
    build({**STEP, "secrets": "HF_TOKEN"}, keys=keys, flags=flags)

    fresh.write(".config/cukiln/config.yaml", json.dumps(keys))
    hub.sent.clear()
    build(
        STEP, flags=["-t", "localhost/m", "--no-cache"], env={"HF_ENDPOINT": "http://127.0.0.1:1"}
    )
    assert hub.sent


def test_a_paged_listing_is_read_to_its_end(fresh, hub, build):
    hub.add(NAME, {f"part {n}/é#?.txt": b"x" for n in range(7)})
    hub.page_size = 2
    build(STEP)
    assert shell(fresh, "cat /models/tiny/*/é*") == "x" * 7


@pytest.mark.parametrize(
    "path", ["../../etc/passwd", "a/../../b", "/etc/x", ".wh.a", "a//b", "a\nb"]
)
def test_a_name_cannot_lead_elsewhere(fresh, hub, build, busybox, path):
    fresh.write("cukiln.yaml", json.dumps({"base": busybox, "steps": [STEP]}))
    fresh("lock")
    lock = fresh.folder / "cukiln.lock"
    lock.write_text(lock.read_text().replace('"config.json"', json.dumps(path)))
    assert "cannot be the name" in refusal(build(STEP, status=2))
    lock.unlink()
    hub.add(NAME, {**FILES, path: b"x"})
    assert "cannot be the name" in refusal(build(STEP, status=3))
    assert hub.sent == {}


@pytest.mark.parametrize(
    ("step", "status", "words"),
    [
        ("hf://lab/absent", 3, "the hub has no model lab/absent"),
        (f"hf://{NAME}@v9", 3, "has no such revision"),
        (f"hf://{NAME}/model.safetensors", 2, "choose files with 'include'"),
        ({"from": NAME, "to": "/m"}, 2, f"write hf://{NAME}"),
        ({"from": f"https://huggingface.co/{NAME}", "to": "/m"}, 2, f"write hf://{NAME}"),
        ({"from": "s3://bucket/m", "to": "/m"}, 2, "cannot come from 's3://'"),
        ("checkpoints", 2, "needs 'to'"),
        ({"from": f"hf://{NAME}", "include": "*.gguf"}, 2, "matches none of its files"),
        ({"from": f"hf://{NAME}", "to": "/"}, 2, "cannot go into '/'"),
        ({"from": f"hf://{NAME}", "to": "/etc/passwd"}, 2, "has a file at '/etc/passwd'"),
    ],
)
def test_a_mistake_is_named(build, step, status, words):
    assert words in refusal(build({"model": step}, status=status))


def test_a_file_at_an_address_is_pinned_by_its_content(fresh, hub, build):
    url = f"{hub.url}/{NAME}/resolve/main/model.safetensors"
    steps = [{"model": {"from": url, "to": to}} for to in ("/a", "/b/other.safetensors")]
    build(*steps)
    assert shell(fresh, "md5sum </a/model.safetensors; cat /b/o* | md5sum") == f"{MD5}  -\n" * 2
    assert build(*steps)["log"].count("cached") >= 2
    fresh("lock")
    hub.add(NAME, {"model.safetensors": WEIGHTS[::-1]})
    assert "its hash is" in refusal(
        build(*steps, flags=["-t", "localhost/m", "--no-cache"], status=3)
    )


def test_a_query_chooses_the_file_unless_it_only_signs(fresh, build):
    def steps(query):
        url = f"{server.url}/w.bin?{query}"
        return [{"model": {"from": url, "to": to}} for to in ("/a", "/b")]

    fresh.write("served/w.bin", "weights")
    with FileServer(fresh.folder / "served") as server:
        build(*steps("version=1&X-Amz-Signature=0a1b"))
        fresh("lock")
        locked = ["-t", "localhost/m", "--locked"]
        build(*steps("X-Amz-Signature=2c3d&version=1"), flags=locked)
        assert "is stale" in refusal(build(*steps("version=2"), flags=locked, status=2))


def test_a_server_that_tells_no_version_gives_the_same_digest_again(fresh, build, monkeypatch):
    send_header = Handler.send_header
    monkeypatch.setattr(
        Handler, "send_header", lambda *it: it[1] == "Last-Modified" or send_header(*it)
    )
    fresh.write("served/w.bin", "weights")
    with FileServer(fresh.folder / "served") as server:
        step = {"model": {"from": f"{server.url}/w.bin", "to": "/opt"}}
        assert build(step)["digest"] == build(step)["digest"]
        fresh.write("served/w.bin", "changed")
        build(step)
    assert shell(fresh, "cat /opt/w.bin") == "changed"
    assert "hides what" in fresh("emit", "k8s", "localhost/m", "--model", "localhost/m").stderr


def test_a_folder_s_credentials_and_pointers_are_refused(fresh, build):
    step = {"model": {"from": "run7", "to": "/m"}}
    fresh.write("run7/tokenizer.json", POINTER)
    fresh.write("run7/.env", f"HF_TOKEN={TOKEN}\n")
    assert "credential" in refusal(build(step, status=1))
    step["model"]["exclude"] = ".env"
    assert "lfs-pointer" in refusal(build(step, status=1))


@pytest.mark.parametrize(("name", "level"), [("model.safetensors", "fail"), ("logo.png", "note")])
def test_a_copied_pointer_fails_the_check_if_it_stands_for_weights(fresh, build, name, level):
    fresh.write(f"app/{name}", POINTER)
    built = build({"copy": {"from": "app", "to": "/app"}}, status=int(level == "fail"))
    (found,) = [each for each in built["check"]["findings"] if each["rule"] == "lfs-pointer"]
    assert found["level"] == level


def test_an_image_of_models_alone_is_described_and_mounted(fresh, hub, busybox, tmp_path):
    with Registry(tmp_path / "registry") as registry:
        code, models = f"{registry.host}/code:1", f"{registry.host}/models:1"
        fresh.build(f"base: {busybox}\ncmd: [sh]", "--push", "-t", code)
        skopeo_copy(f"docker://{code}", f"docker://{registry.host}/library/busybox:1.37.0")
        steps = [STEP, {"model": f"hf://{NAME}"}]
        recipe = {"mirrors": {"docker.io": f"http://{registry.host}"}, "steps": steps}
        built = fresh.build(json.dumps(recipe), "--push", "--sbom", "-t", models)
        weights = list_weights(fresh, models)[0]
        shutil.rmtree(fresh.store)

        listed = fresh.json("inspect", models)["models"][0]
        assert f'"GET /v2/models/blobs/{weights}' not in registry.log.read_text()
        assert (listed["revision"], listed["license"]) == (hub.commit["sha"], "apache-2.0")
        assert listed["weights"] == len(WEIGHTS)
        assert hub.commit["sha"][:12] in fresh("inspect", models).stdout
        package = json.loads(fresh("inspect", "--sbom", models).stdout)["packages"][-1]
        assert package["licenseDeclared"] == "Apache-2.0"
        purl = package["externalRefs"][0]["referenceLocator"]
        assert purl == f"pkg:huggingface/{NAME}@{hub.commit['sha']}"

        text = fresh("emit", "k8s", code, "--model", models).stdout
    pod = yaml.safe_load(text)["spec"]["template"]["spec"]
    assert pod["volumes"][1]["image"]["reference"] == f"{registry.host}/models@{built['digest']}"
    mounts = {
        each["mountPath"]: each.get("subPath") for each in pod["containers"][0]["volumeMounts"]
    }
    assert mounts["/models/tiny"] == "models/tiny" and "/models/models--lab--tiny" in mounts
    assert {"name": "HF_HUB_CACHE", "value": "/models"} in pod["containers"][0]["env"]


def test_copy_link_gives_a_large_file_a_layer_below_the_steps(fresh, busybox, tmp_path):
    large = WEIGHTS * 11
    fresh.write("data/notes.txt", "notes")
    (fresh.folder / "data/big.dat").write_bytes(large)
    fresh.write(".dockerignore", "*\n!data")
    with Registry(tmp_path / "registry") as registry:

        def push(word):
            lines = ["FROM base AS first", f"RUN echo {word} >/word"]
            lines += ["COPY --link --chown=7:8 data /srv/data", "FROM first"]
            fresh.write("Dockerfile", "\n".join([*lines, "RUN md5sum </srv/data/big.dat >/sum"]))
            flags = ["--build-context", f"base={busybox.removeprefix('rootfs:')}", "--push"]
            return fresh.json("build", *flags, "-t", f"{registry.host}/app:1")

        first = push("one")
        shutil.rmtree(fresh.store)
        second = push("two")
        assert second["layers"][1] == first["layers"][1] and first["layers"][1]["size"] > len(large)
        assert second["pushed_bytes"] < 100_000
        seen = fresh.shell(f"{registry.host}/app:1", "cat /sum; stat -c %u:%g:%n /srv/data/*")
    owned = "7:8:/srv/data/big.dat\n7:8:/srv/data/notes.txt\n"
    assert seen == f"{hashlib.md5(large).hexdigest()}  -\n{owned}"
