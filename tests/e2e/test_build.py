"""Steps, the cache and the image's settings, on a small base."""

import json
import os
import subprocess

import pytest
from images import skopeo_inspect, umoci_unpack, write_layout

RANDOM = "head -c 16 /dev/urandom | md5sum"


def test_pushed_image_has_the_files_and_settings(cukiln, busybox, registry):
    cukiln.write("src/main.txt", "hello\n")
    name = f"{registry.host}/build/settings:1"
    recipe = f"""
        base: {busybox}
        env: {{GREETING: hi, PATH: "/app/bin:$PATH", PRICE: '\\$5'}}
        steps:
          - copy: {{from: src, to: /app}}
          - run: echo "$GREETING $STEP $(id -un) $PWD" > seen
            env: {{STEP: only}}
            user: app
            workdir: /home/app
        user: app
        workdir: /data
        entrypoint: [cat]
        cmd: [/app/main.txt]
        labels: {{team: "a: b"}}
        expose: [8888]
        """
    result = cukiln.build(recipe, "-t", name, "--push", "--digest-file", "pin", "--label", "x=y")

    pinned = f"{registry.host}/build/settings@{result['digest']}"
    assert (cukiln.folder / "pin").read_text() == pinned
    assert skopeo_inspect(f"docker://{name}")["Digest"] == result["digest"]
    assert result["size"] == sum(layer["size"] for layer in result["layers"])
    config = skopeo_inspect(f"docker://{name}", "--config")["config"]
    env = dict(item.split("=", 1) for item in config["Env"])
    assert env["PATH"].startswith("/app/bin:/usr/local/sbin:")
    assert (env["PRICE"], env["NVIDIA_VISIBLE_DEVICES"], "STEP" in env) == ("$5", "all", False)
    assert (config["User"], config["WorkingDir"]) == ("app", "/data")
    assert (config["Labels"]["team"], config["Labels"]["x"]) == ("a: b", "y")
    assert config["ExposedPorts"] == {"8888/tcp": {}}

    root = umoci_unpack(f"docker://{pinned}", cukiln.folder / "back")
    assert (root / "home/app/seen").read_text() == "hi only app /home/app\n"
    assert (root / "home/app/seen").stat().st_uid == (root / "data").stat().st_uid == 1000
    assert cukiln("run", name).stdout == "hello\n"


def test_a_second_push_sends_only_what_changed(fresh, busybox, registry):
    recipe = f"{{base: '{busybox}', steps: [{{copy: {{from: note, to: /}}}}]}}"
    flags = ["-t", f"{registry.host}/build/again", "--push"]
    fresh.write("note", "one")
    first = fresh.build(recipe, *flags)
    assert fresh.build(recipe, *flags)["pushed_bytes"] == 0
    fresh.write("note", "two")
    assert 0 < fresh.build(recipe, *flags)["pushed_bytes"] < 5000 < first["pushed_bytes"]


def test_layers_are_mounted_from_an_earlier_push(cukiln, busybox, registry):
    recipe = f"base: {busybox}\nsteps: [run: head -c 500000 /dev/urandom > /weights]"
    first = cukiln.build(recipe, "-t", f"{registry.host}/build/first", "--push")
    second = cukiln.build(recipe, "-t", f"{registry.host}/build/second", "--push")
    assert second["pushed_bytes"] < 5000 < 500000 < first["pushed_bytes"]


def test_only_changed_steps_and_later_ones_run_again(fresh, busybox):
    def build(second, *flags):
        steps = [f"{RANDOM} > /a", f"{RANDOM} > /b # {second}", f"{RANDOM} > /c"]
        recipe = json.dumps({"base": busybox, "steps": [{"run": step} for step in steps]})
        return [layer["digest"] for layer in fresh.build(recipe, *flags)["layers"][1:]]

    def same(before, after):
        return [a == b for a, b in zip(before, after, strict=True)]

    first = build("one")
    assert build("one") == first
    assert same(first, build("two")) == [True, False, False]
    assert same(first, build("one", "--no-cache")) == [False, False, False]


def test_failed_step_shows_its_output_and_keeps_the_cache(fresh, busybox, registry):
    name = f"{registry.host}/build/failed:1"
    recipe = f"""
        base: {busybox}
        steps:
          - run: {RANDOM} | tee /a
          - run: seq 100; echo broken >&2; exit 7
        """
    result = fresh.build(recipe, "-t", name, "--push", "-o", "oci-archive:out.tar", status=3)
    error = result["error"]
    assert "cukiln.yaml:4:" in error["message"] and "status 7" in error["message"]
    assert error["message"].endswith("100\n    broken") and "\n    50\n" not in error["message"]
    assert error["line"] == 4 and "seq 100" in error["step"]
    assert "PUT /v2/build/failed/manifests" not in registry.log.read_text()
    assert not (fresh.folder / "out.tar").exists()
    assert name not in fresh("images").stdout

    fresh.build(recipe.replace("exit 7", "true"), "-t", "mended")
    assert fresh.shell("mended", "cat /a") in result["log"]


def test_cache_outlives_its_trees_and_a_change_of_compression(fresh, busybox):
    recipe = f"""
        base: {busybox}
        steps:
          - run: {RANDOM} > /a; rm /etc/group
        """
    fresh.build(recipe, "-t", "before")
    expected = fresh.shell("before", "cat /a")
    for boot in fresh.store.glob("trees/*/boot"):
        (boot.parent / "fs/a").write_text("lost in a power cut")
        boot.write_text("another boot")

    longer = recipe + "  - run: cp /a /b; test ! -e /etc/group"
    fresh.build(longer, "-t", "after", "--compression", "zstd")
    assert fresh.shell("after", "cat /b") == expected


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_digest_depends_on_neither_store_nor_jobs_nor_time(cukiln, busybox, compression):
    cukiln.write("src/tool.py", "print(1)\n")
    recipe = f"""
        base: {busybox}
        compression: {compression}
        steps:
          - copy: {{from: src, to: /app}}
          - run: seq 2500000 > /numbers
        """
    first = cukiln.build(recipe, "--jobs", "1", "--store", "one", "-o", "oci:out:x")
    os.utime(cukiln.folder / "src/tool.py", (5, 5))
    assert cukiln.build(recipe, "--jobs", "5", "--store", "two")["digest"] == first["digest"]
    raw = skopeo_inspect(f"oci:{cukiln.folder}/out:x", "--raw")
    assert raw["layers"][-1]["mediaType"].endswith(compression)


def test_source_date_epoch_dates_the_image(cukiln):
    cukiln.build("base: scratch", "-o", "oci:out:x", env={"SOURCE_DATE_EPOCH": "1700000000"})
    config = skopeo_inspect(f"oci:{cukiln.folder}/out:x", "--config")
    assert config["created"] == "2023-11-14T22:13:20Z"
    refused = cukiln.build("base: scratch", env={"SOURCE_DATE_EPOCH": "today"}, status=2)
    assert "SOURCE_DATE_EPOCH" in refused["error"]["message"]


def test_failed_gates_leave_no_tag(fresh, busybox, registry):
    flags = ["-t", f"{registry.host}/build/gated:1", "--push"]
    too_large = fresh.build(f"base: {busybox}", *flags, "--max-size", "100kB", status=1)
    assert too_large["check"]["verdict"] == "fail"
    failing = fresh.build(f"base: {busybox}\ntest: ['test -e /absent']", *flags, status=1)
    assert failing["test"]["status"] == "failed"
    assert "PUT /v2/build/gated/manifests" not in registry.log.read_text()
    assert "gated" not in fresh("images").stdout


def test_secret_reaches_only_the_step_that_names_it(fresh, busybox):
    recipe = f"""
        base: {busybox}
        steps:
          - run: cat /run/secrets/token; wc -c < /run/secrets/token > /length
            secrets: [token]
          - run: test ! -e /run/secrets
        """
    missing = fresh.build(recipe, status=2)
    assert "--secret id=token" in missing["error"]["hint"]
    flags = ["--secret", "id=token,env=TOKEN", "-t", "private"]
    result = fresh.build(recipe, *flags, env={"TOKEN": "hunter2-hunter2"})
    assert "| ***" in result["log"] and "hunter2" not in json.dumps(result)
    assert fresh.shell("private", "cat /length").strip() == "15"
    assert subprocess.run(["grep", "-rq", "hunter2", fresh.store]).returncode == 1


def test_compilers_are_told_the_target(cukiln, busybox):
    recipe = f"""
        base: {busybox}
        target: {{gpus: [T4, A100]}}
        steps:
          - run: echo "$TORCH_CUDA_ARCH_LIST $CUDAARCHS" > /seen
        """
    cukiln.build(recipe, "-t", "steered")
    torch, cmake = cukiln.shell("steered", 'cat /seen; test -z "$CUDAARCHS"').split()
    assert torch.startswith("7.5;8.0") and cmake.startswith("75") and "80" in cmake


def test_foreign_image_takes_copies_but_no_commands(cukiln):
    base = write_layout(cukiln.folder / "arm", {"etc/os-release": "x"}, architecture="s390x")
    cukiln.write("note", "text")
    recipe = f"base: {base}\nsteps:\n- copy: {{from: note, to: /}}\n"
    assert len(cukiln.build(recipe)["layers"]) == 2
    refused = cukiln.build(recipe + "- run: 'true'", status=2)
    assert "is for s390x" in refused["error"]["message"] and refused["error"]["line"] == 4
    untested = cukiln.build(recipe + "test: ['true']", "-o", "oci:out", status=2)
    assert "'test' cannot run" in untested["error"]["message"]
    assert not (cukiln.folder / "out/index.json").exists()


def test_empty_store_variable_means_the_default(cukiln):
    cukiln("images", env={"CUKILN_STORE": "", "XDG_DATA_HOME": str(cukiln.folder / "data")})
    assert (cukiln.folder / "data/cukiln/format").exists()


def test_store_of_a_later_format_is_refused(fresh):
    fresh.write(".store/format", '{"version": 99}')
    assert "upgrade cukiln" in fresh("images", status=3).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--push"], "--push needs a name"),
        (["-t", "oci:folder"], "cannot name a new image"),
        (["--compression", "gzip:9"], "from 1 to 2"),
        (["--secret", "hunter2"], "--secret number 1"),
        (["--digest-file", "absent/pin"], "absent/pin"),
        (["--frobnicate"], "--frobnicate"),
    ],
)
def test_bad_flags_are_refused_before_any_work(cukiln, flags, words):
    result = cukiln.build("base: scratch", *flags, status=2)
    assert words in result["error"]["message"]
    assert "==>" not in result["log"] and "hunter2" not in result["log"]
