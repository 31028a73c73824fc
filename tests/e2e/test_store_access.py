"""Who may read a store, and what one that cannot be written to still serves."""

import os
import shutil
import stat
import subprocess

import pytest
from harness import Cukiln
from images import skopeo_copy, skopeo_inspect, write_layout

IMAGE = "localhost/kept"
CONTENT = ("blobs", "records", "tags")


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_store_and_work_dir_are_for_their_owner(fresh, busybox):
    fresh.build(f"base: {busybox}", "-t", IMAGE, "--work-dir", "work")
    for folder in (fresh.store, fresh.folder / "work", *(fresh.store / n for n in CONTENT)):
        assert mode_of(folder) == 0o700


def test_a_folder_with_other_uses_keeps_its_mode(fresh):
    fresh.write(".store/notes.txt", "mine").parent.chmod(0o755)
    fresh("images")
    assert mode_of(fresh.store) == 0o755
    assert {mode_of(fresh.store / name) for name in CONTENT} == {0o700}


def test_a_groups_folder_stays_open_to_the_group(fresh):
    fresh.store.mkdir()
    fresh.store.chmod(0o2775)
    fresh.command = ["sh", "-c", 'umask 002; exec "$@"', "sh", *fresh.command]
    fresh("images")
    assert {mode_of(fresh.store / name) for name in (".", *CONTENT)} == {0o2770}


def test_its_owner_can_open_it_again(fresh):
    fresh("images")
    for name in (".", *CONTENT):
        (fresh.store / name).chmod(0o755)
    fresh("images")
    assert {mode_of(fresh.store / name) for name in (".", *CONTENT)} == {0o755}


@pytest.fixture
def reader(fresh, busybox):
    """cukiln with a store on a read-only mount. Its `digest` is that of IMAGE."""
    reader = Cukiln(fresh.folder, fresh.store)
    reader.digest = fresh.build(f"base: {busybox}", "-t", IMAGE, "--no-check")["digest"]
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    reader.command = ["unshare", "-m", "sh", "-c", mount, fresh.store, *fresh.command]
    temporary = fresh.folder / "temporary"
    temporary.mkdir()
    reader.env["TMPDIR"] = str(temporary)
    yield reader
    assert not os.listdir(temporary)


def test_a_read_only_store_serves_what_need_not_write(reader, registry, path):
    assert IMAGE in reader("images").stdout
    assert reader.json("inspect", IMAGE)["digest"] == reader.digest
    reader("check", IMAGE)
    assert reader.shell(IMAGE, "echo ran") == "ran\n"
    reader("push", IMAGE, f"{registry.host}/{path}:1")
    assert skopeo_inspect(f"docker://{registry.host}/{path}:1")["Digest"] == reader.digest

    other = f"{registry.host}/{path}:other"
    skopeo_copy(write_layout(reader.folder / "other", {"a": "a"}), f"docker://{other}")
    reader("check", other)
    reader("diff", IMAGE, other)
    for command in (["build"], ["pull", other], ["rm", IMAGE], ["gc"]):
        refusal = reader(*command, status=3).stderr
        assert "is read-only" in refusal and "--store" in refusal


def test_another_user_reads_only_a_store_that_was_opened(fresh, busybox, ordinary):
    user = ordinary("")
    store = user.folder / "theirs"
    fresh.build(f"base: {busybox}", "-t", IMAGE, "--store", store)
    assert "ermission denied" in user("images", "--store", store, status=3).stderr
    shutil.rmtree(store / "trees")
    subprocess.run(["chmod", "-R", "a+rX", store], check=True)
    assert IMAGE in user("images", "--store", store).stdout
    user("check", "--store", store, IMAGE)
