"""What becomes of a store that is damaged, full, or left by a killed command."""

import fcntl
import json
import os
import signal
import subprocess
import time

import pytest
from channel import FileServer
from hosts import RANGES
from images import digest_of, layers_of, write_layout
from processes import INTERRUPTIONS, Orphans, children_of, start
from small_disk import SmallDisk


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def damage(harm, store, pattern="blobs/sha256/*"):
    paths = list(store.glob(pattern))
    assert paths
    for path in paths:
        harm(path)


def forget_trees(store):
    """As a reboot does."""
    damage(os.unlink, store, "trees/*/boot")


def is_whole(layout):
    blobs = layout.glob("blobs/sha256/*")
    return all(digest_of(blob.read_bytes())[7:] == blob.name for blob in blobs)


@pytest.fixture(scope="module")
def base(registry):
    return f"{registry.host}/recovery/base:1"


@pytest.fixture
def build(fresh, busybox, base):
    """Builds one recipe, on a base in a registry."""
    fresh("push", busybox, base, "--store", "publisher")
    recipe = f"base: {base}\nsteps: [run: seq 9999 > /a, run: rm /etc/group]"
    return lambda *flags: fresh.build(recipe, "-t", "image", *flags)


@pytest.mark.parametrize("harm", [flip, cut])
@pytest.mark.parametrize("has_trees", [True, False])
def test_damaged_blobs_are_fetched_or_made_again(fresh, build, harm, has_trees):
    digest = build()["digest"]
    damage(harm, fresh.store)
    if not has_trees:
        forget_trees(fresh.store)
    again = build("-o", "oci:out")
    assert again["digest"] == digest and is_whole(fresh.folder / "out")
    assert len(layers_of(fresh.folder / "out")) == 3 and is_whole(fresh.store)
    assert harm is cut or "was damaged" in again["log"]


def test_a_build_that_is_all_cached_reads_no_layer(fresh, build):
    layers = [
        fresh.store / "blobs" / each["digest"].replace(":", "/") for each in build()["layers"]
    ]
    for layer in layers:
        flip(layer)
    assert "damaged" not in build()["log"]
    refused = fresh("push", "image", "oci:out", status=3)
    assert "was damaged" in refused.stderr and "build or pull the image again" in refused.stderr
    assert not (fresh.folder / "out/index.json").exists()


@pytest.mark.parametrize("harm", [flip, cut])
@pytest.mark.parametrize("command", [["run", "--", "true"], ["check"], ["push", "oci:out"]])
def test_a_pulled_image_is_repaired_from_its_registry(fresh, build, base, harm, command):
    fresh("pull", base)
    fresh("gc", "--older-than", "0")
    damage(harm, fresh.store)
    fresh(command[0], base, *command[1:])
    fresh("pull", base)
    fresh("gc", "--older-than", "0")
    damage(harm, fresh.store)
    assert "fetched again" in fresh(command[0], "--offline", base, *command[1:]).stderr
    assert is_whole(fresh.folder / "out")


def test_a_record_that_still_parses_is_not_believed(fresh, build):
    def reverse_a_digest(record):
        before, key, after = record.read_text().partition('"diff_id":"sha256:')
        record.write_text(before + key + after[:64][::-1] + after[64:])

    digest = build()["digest"]
    damage(reverse_a_digest, fresh.store, "records/*/*")
    assert build()["digest"] == digest


@pytest.mark.parametrize("harm", [flip, cut])
def test_damaged_records_and_tags_are_made_again(fresh, build, harm):
    digest = build()["digest"]
    damage(harm, fresh.store, "records/*/*")
    damage(harm, fresh.store, "tags/*")
    fresh("gc", "--dry-run", status=None)
    assert build()["digest"] == digest and build()["log"].count("cached") == 3
    assert fresh.shell("image", "tail -1 /a") == "9999\n"


def test_a_damaged_download_is_fetched_again(fresh):
    fresh.write("served/file", "content")
    with FileServer(fresh.folder / "served") as server:
        line = f"ADD --checksum={digest_of(b'content')} {server.url}/file /"
        fresh.write("Dockerfile", f"FROM scratch\n{line}")
        digest = fresh.json("build")["digest"]
        damage(flip, fresh.store, "cache/downloads/*")
        assert fresh.json("build")["digest"] == digest and len(server.requests) == 2


def files_that_hold(folder, text):
    found = subprocess.run(["grep", "-rlF", "-D", "skip", text, folder], capture_output=True)
    return found.stdout.split()


def start_step_with_secret(cukiln, base, *flags):
    """Gives the build once its step runs, and a copy of the secret is on the disk."""
    cukiln.env["TOKEN"] = "hunter2"
    script = "mkdir -m 0 /a; chown app /a; setsid sleep 600 & echo up; wait"
    recipe = {"base": base, "steps": [{"run": script, "secrets": ["TOKEN"]}]}
    cukiln.write("cukiln.yaml", json.dumps(recipe))
    build = start(cukiln, "build", "--secret", "id=TOKEN", *flags)
    assert any(line.endswith("| up\n") for line in build.stderr)
    assert files_that_hold(cukiln.folder, "hunter2")
    return build


HOSTS = {
    "subordinate IDs": (RANGES, []),
    "chroot": (RANGES, ["--isolation=chroot"]),
    "one ID and a work folder": ("", ["--snapshotter=copy", "--work-dir=work"]),
}


@pytest.mark.parametrize("host", HOSTS)
def test_an_interrupted_step_leaves_no_secret_or_process(ordinary, host):
    ranges, flags = HOSTS[host]
    user = ordinary(ranges)
    for name, interrupt in INTERRUPTIONS.items():
        with Orphans() as orphans, start_step_with_secret(user, "rootfs:base", *flags) as build:
            interrupt(build)
            assert build.wait() < 0
            orphans.assert_all_end()
        if "cleaner" in name:
            user.build("base: scratch", *flags)
        assert not files_that_hold(user.folder, "hunter2"), name
        assert not list(user.folder.glob("*/*/tmp/cukiln-*")), name


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_containers_first_process_can_be_stopped_and_leaves_no_secret(fresh, busybox, ending):
    fresh.command = ["unshare", "--pid", "--kill-child", "--mount-proc", *fresh.command]
    fresh("no-such-command", status=2)
    build = start_step_with_secret(fresh, busybox, "--isolation=chroot")
    try:
        (first,) = children_of(build.pid)
        os.kill(first, ending)
        assert build.wait(timeout=15) == 128 + ending
    finally:
        build.kill()
        build.communicate()
    assert not files_that_hold(fresh.folder, "hunter2")


def test_ctrl_c_stops_a_run_that_is_still_copying(fresh, busybox):
    volume = os.open(fresh.write("volume/file", "").parent, os.O_RDONLY)
    fcntl.flock(volume, fcntl.LOCK_EX)
    with start(fresh, "run", "--isolation=chroot", "-v", "volume:/v", busybox, "--", "true") as run:
        while not list(fresh.store.glob("trees/tmp/*/*/dev/shm")) and run.poll() is None:
            time.sleep(0.02)
        INTERRUPTIONS["Ctrl-C"](run)
        os.close(volume)
        run.communicate()
    assert run.returncode == -signal.SIGINT


def test_what_a_killed_bootstrap_had_mounted_is_not_emptied(fresh):
    """A stand-in mounts a folder in its tree, as mmdebstrap does with the host's /dev/shm."""
    kept = fresh.write("shm/kept", "")
    script = f'for tree; do :; done; mount --bind {kept.parent} "$tree" && echo up && sleep 600'
    fresh.write("bin/mmdebstrap", f"#!/bin/sh\n{script}").chmod(0o755)
    fresh.write("cukiln.yaml", "base: bootstrap:debian/bookworm")
    fresh.env["PATH"] = f"{fresh.folder}/bin:{fresh.env['PATH']}"
    fresh.command = ["unshare", "--mount", *fresh.command]
    with Orphans() as orphans, start(fresh, "build", "--isolation=chroot") as build:
        assert any(line.endswith("| up\n") for line in build.stderr)
        build.kill()
        build.wait()
        orphans.assert_all_end()
    assert kept.exists() and not list(fresh.store.glob("trees/tmp/cukiln-*"))


def test_a_tree_that_is_replaced_goes_on_serving_its_reader(fresh, busybox):
    script = "echo up; read line; cat /etc/group"
    with start(fresh, "run", busybox, "--", "sh", "-c", script, stdin=subprocess.PIPE) as run:
        assert run.stdout.readline() == "up\n"
        damage(lambda boot: boot.write_text("another node"), fresh.store, "trees/*/boot")
        fresh.shell(busybox, "true")
        assert "staff" in run.communicate("go\n")[0]
    assert fresh.json("gc")["removed"]["trees"]["count"] == 1


def test_folders_nested_past_the_limit_of_open_files_are_removed(fresh):
    fresh("images")
    (fresh.store / "trees/tmp/cukiln-killed" / ("a/" * 300)).mkdir(parents=True)
    fresh.command = ["prlimit", "--nofile=100", *fresh.command]
    fresh("images")
    assert not list(fresh.store.glob("trees/tmp/cukiln-*"))


def test_what_is_mounted_in_a_leftover_is_not_removed_with_it(fresh):
    fresh("images")
    precious = fresh.write("volume/precious", "")
    leftover = fresh.store / "trees/tmp/cukiln-killed/volume"
    leftover.mkdir(parents=True)
    mount = 'mount --bind volume "$0" && exec "$@"'
    fresh.command = ["unshare", "-m", "sh", "-c", mount, leftover, *fresh.command]
    fresh("images")
    assert precious.exists()


@pytest.fixture
def cramped(fresh):
    with SmallDisk(fresh.folder / "disk", "size=20m,nr_inodes=999") as disk:
        yield disk.cukiln(fresh.folder, disk.path / "store")


@pytest.mark.parametrize("isolation", ["userns", "chroot"])
def test_a_step_that_hides_a_full_disk_is_not_cached(cramped, busybox, isolation):
    # In a chroot, /dev/shm is on the same disk until the command ends.
    script = "seq 500000 > /dev/shm/a; head -c 30000000 /dev/zero > /a; true"
    recipe, flags = f"base: {busybox}\nsteps: [run: {script}]", ["--isolation", isolation]
    assert "no space is left" in cramped.build(recipe, *flags, status=3)["error"]["message"]
    cramped.disk.remount("size=99m")
    cramped.build(recipe, "-t", "image", *flags)
    assert cramped.shell("image", "wc -c < /a") == "30000000\n"


def test_a_full_disk_is_no_verdict_of_a_test(cramped, busybox):
    result = cramped.build(f"base: {busybox}\ntest: [head -c 30000000 /dev/zero > /a]", status=3)
    assert "no space is left" in result["error"]["message"]


def test_the_copy_snapshotter_keeps_holes(cramped, busybox):
    steps = "[run: truncate -s 50M /a; echo x >> /a, run: tail -c2 /a | grep x]"
    cramped.build(f"base: {busybox}\nsteps: {steps}", "--snapshotter", "copy")


def test_a_chroot_leaves_a_file_whole_in_a_volume_that_fills(cramped, fresh, busybox):
    (cramped.disk.from_outside / "file").write_text("old")
    flags = ["--store", fresh.store, "--isolation", "chroot", "-v", "disk:/v"]
    script = "seq 4000000 > /v/new; mv /v/new /v/file"
    assert "no space" in cramped("run", *flags, busybox, "--", "sh", "-c", script, status=3).stderr
    assert {x.name: x.read_text() for x in cramped.disk.from_outside.iterdir()} == {"file": "old"}


def test_leftovers_and_tags_can_be_removed_from_a_disk_that_they_fill(cramped):
    image = write_layout(cramped.folder / "image", {"file": "content"})
    cramped("pull", image, "-t", "image")
    cramped.disk.leave(size=0, files=0)
    cramped("rm", "image")

    cramped.disk.restore()
    (cramped.disk.from_outside / "store/trees/tmp/cukiln-killed" / ("a/" * 20)).mkdir(parents=True)
    cramped.disk.leave(files=0)
    cramped("pull", image, "-t", "image")
