"""One image on every kind of host: any IDs, any isolation, any disk."""

import json
import os
import shutil
import time
import uuid
from pathlib import Path

import pytest
from channel import Channel, FileServer
from hosts import (
    RANGES,
    as_only_user,
    beside,
    in_container,
    is_running,
    list_layers,
    on_disk,
    waiting,
)
from smoke_parts import compile_c
from test_apt import publish

STEPS = [
    {"run": "mkdir -p /keep /gone/in /emptied/in /to-file/in; touch /keep/a /keep/b /to-folder"},
    {
        "run": "rm -r /keep/a /gone /emptied /to-file /to-folder; mkdir /emptied /to-folder;"
        "touch /emptied/new /to-file /tmp/passing; rm /tmp/passing; mv /keep /kept;"
        "echo 1 > /edited; echo 1 > /locked; hostname > /host; ln /edited /twin; mkfifo /pipe"
    },
    # An edit that keeps size and time, and a file that is only opened for writing.
    {"run": "echo 2 > /edited; touch -r /locked /edited; : 3<> /locked; chown 0 /host"},
    {
        "run": "mkdir -m 2775 /shared; chgrp staff /shared; mkdir /shared/in; touch /shared/file;"
        "mkdir /owned; touch /owned/file; ln -s file /owned/link; chown -R app:staff /owned;"
        "chmod 4755 /owned/file; cp -a /owned /copied; ln -s x /home/app/roots;"
        "touch /cleared; chmod 4755 /cleared; chown app /cleared /pipe;"
        "su app -c 'id > /home/app/by-su; ln -s x /tmp/apps'; stat -c %u:%g /copied/* > /seen"
    },
    {
        "run": "cd; id > me; umask 77; mkdir -p a/b/; ln -s made a/link; echo > a/link;"
        "touch /shared/mine; chgrp staff me; stat -c '%N %u:%g' * /tmp/apps > /tmp/seen;"
        "! touch /etc/new && ! echo >> /etc/passwd && ! chown root me",
        "user": "app",
    },
    {"run": "chown 0:0 /owned /owned/file; stat -c %u /owned/link > /seen"},
]


def build_all(builder, recipe, *flags):
    result = builder.build(json.dumps(recipe), "--no-check", "-o", "oci:out", *flags)
    layers = list_layers(builder.folder / "out")
    shutil.rmtree(builder.folder / "out")
    return result, layers


def assert_same_image(builder, recipe, expected, *flags):
    result, layers = build_all(builder, recipe, *flags)
    assert layers == expected[1]
    assert result["digest"] == expected[0]["digest"]
    return result


def share_base(cukiln, user):
    """Root packs the base, since its owners mean nothing in a user's namespace."""
    cukiln.build(f"base: rootfs:{user.folder}/base", "-o", f"oci:{user.folder}/layout:base")
    return f"oci:{user.folder}/layout:base"


def test_every_host_builds_the_same_image(cukiln, ordinary):
    alone = ordinary("")
    recipe = {"base": share_base(cukiln, alone), "steps": STEPS}
    expected = result, layers = build_all(cukiln, recipe)
    assert result["sandbox"] == {"isolation": "userns", "snapshotter": "overlay"}
    assert "2 edited 644 0:0 2" in layers and not any(x.startswith("2 locked") for x in layers)
    assert {"3 copied/link 777 1000:50 0 file", "4 shared/mine 600 1000:50 0"} <= set(layers)

    result = assert_same_image(alone, recipe, expected)
    assert "owners are emulated" in result["log"] and "warning" not in result["log"]
    assert_same_image(alone, recipe, expected, "--no-cache", "--isolation", "chroot")
    assert_same_image(ordinary(RANGES), recipe, expected, "--snapshotter", "copy")
    alone.folder.chmod(0o755)
    assert "emulated" in assert_same_image(as_only_user(cukiln), recipe, expected)["log"]

    result = assert_same_image(in_container(cukiln), recipe, expected)
    assert result["sandbox"] == {"isolation": "chroot", "snapshotter": "copy"}
    assert "chose --isolation chroot" in result["log"] and "can reach its files" in result["log"]
    for kind, lack in (("ramfs", "no extended attributes"), ("overlay", "no whiteouts")):
        result = assert_same_image(on_disk(cukiln, kind), recipe, expected)
        assert result["sandbox"] == {"isolation": "userns", "snapshotter": "copy"}
        assert lack in result["log"]


def test_apt_conda_chown_and_a_user_give_one_image_on_every_host(cukiln, ordinary, debian):
    alone = ordinary("")
    shutil.copytree(debian.split(":")[1], alone.folder / "debian", copy_function=os.link)
    shutil.copy(shutil.which("micromamba"), alone.folder)
    setup = "#!/bin/sh -e\nuseradd -mu 1000 lab\ninstall -do lab -g lab /opt/conda\n"
    setup += "install -do daemon -g mail -m 2770 /var/lib/lab\n"
    setup += "setpriv --reuid daemon --regid daemon --clear-groups touch /var/lib/lab/state\n"
    served = cukiln.folder / "served"
    publish(served, "Packages", ({"Package": "lab"}, {"DEBIAN/postinst": setup}))
    script = 'id -un > "$PREFIX/linked-by"; ln -s linked-by "$PREFIX/link"'
    Channel(served / "conda-forge").add("tool", files={"bin/.tool-post-link.sh": script})
    with FileServer(served) as server:
        recipe = {
            "base": f"oci:{alone.folder}/debian:base",
            "mirrors": {"apt": f"deb [trusted=yes] {server.url} ./", "conda": server.url},
            # useradd dates the account.
            "env": {"SOURCE_DATE_EPOCH": "946684800"},
            "steps": [
                {"apt": ["lab"]},
                {"conda": ["tool"], "user": "lab"},
                {"run": "mkdir /data && cp -a /opt/conda/lin* /data && chown -R lab:users /data"},
                {
                    "run": "id > /data/me; bash -c 'cat <(readlink /proc/self/exe)' > ~/me",
                    "user": "lab",
                },
            ],
        }
        flags = ["--micromamba", alone.folder / "micromamba"]
        expected = _, layers = build_all(cukiln, recipe, *flags)
        owners = {line.split()[1]: line.split()[3] for line in layers}
        paths = ["etc/shadow", "var/lib/lab/state", "opt/conda/link", "data/link", "data/me"]
        assert [owners[path] for path in paths] == "0:42 1:8 1000:1000 1000:100 1000:1000".split()
        assert_same_image(alone, recipe, expected, *flags)
        assert_same_image(ordinary(RANGES), recipe, expected, *flags)
        assert_same_image(in_container(cukiln), recipe, expected, *flags)


def test_one_id_says_where_it_cannot_be_exact(cukiln, ordinary):
    alone = ordinary("")
    recipe = f"base: {share_base(cukiln, alone)}\nsteps:\n  - run: "
    crowded = "for n in $(seq 100); do ln -s x /home/app/$n; done"
    assert "some links get their folder's owner" in alone.build(recipe + crowded)["log"]

    (alone.folder / "nfs").mkdir()
    mount = 'mount -t ramfs -o mode=777 none nfs && exec "$@"'
    alone.command = ["unshare", "-m", "sh", "-c", mount, "sh", *alone.command]
    refused = alone.build(recipe + "id", "--store", "nfs/store", status=3)
    assert "--work-dir" in refused["error"]["hint"]
    alone.build(recipe + "id", "--store", "nfs/store", "--work-dir", "local")


def test_a_chroot_keeps_what_it_is_lent_out_of_the_layers(cukiln, busybox):
    builder = in_container(cukiln)
    builder.env["CUKILN_LOCAL_IMAGES"] = "/"
    builder.write("given", "from the context")
    builder.write(
        "Dockerfile",
        f"""
        FROM {busybox}
        RUN --mount=type=secret,id=token --mount=type=cache,target=/var/cache/x \\
            --mount=type=tmpfs,target=/scratch --mount=source=given,target=/etc/group \\
            cd /var/cache/x && mkdir gone && touch gone/in kept /scratch/x /dev/shm/x && \\
            echo >> /etc/hosts && cat /run/secrets/token /etc/group | wc -c > /first
        RUN --mount=type=cache,target=/var/cache/x rm -r /var/cache/x/gone
        RUN --mount=type=cache,target=/var/cache/x ls /var/cache/x > /second
        RUN grep staff /etc/group
        RUN --network=none nc -l -p 0 -w 1 2>&1 | grep 'not permitted'
        """,
    )
    flags = ["--secret", "id=token,env=TOKEN", "--no-check", "-o", "oci:out"]
    builder("build", *flags, env={"TOKEN": "s3cret"})
    assert list_layers(builder.folder / "out") == ["0 first 644 0:0 3", "1 second 644 0:0 5"]

    builder.write("Dockerfile", f"FROM {busybox}\nRUN --mount=type=secret,id=token mv /run /kept")
    refused = builder("build", *flags, env={"TOKEN": "s3cret"}, status=3)
    assert "moved '/run/secrets/token', which is only lent" in refused.stderr


def test_run_in_a_chroot_has_volumes_proc_and_dev(cukiln, busybox):
    runner = in_container(cukiln)
    for name in ("in/file", "out/old", "out/same", "single"):
        runner.write(name, "given")
    (runner.folder / "out").chmod(0o777)
    (runner.folder / "single").chmod(0o666)
    untouched = (runner.folder / "out/same").stat()
    flags = ["-u", "app", "-v", "in:/in:ro", "-v", "out:/out", "-v", "single:/single"]
    script = "readlink /proc/self/exe > /out/new; rm /out/old; cat /in/file >> /single;"
    script += "head -c3 /dev/zero | wc -c > /dev/shm/n; cat /dev/stdin < /dev/shm/n;"
    script += " ls /proc; test -w /proc/sys/kernel/hostname"
    assert runner("run", *flags, busybox, "--", "sh", "-c", script, status=1).stdout == "3\n"
    assert sorted(os.listdir(runner.folder / "out")) == ["new", "same"]
    assert (runner.folder / "out/new").read_text() == "/usr/bin/busybox\n"
    assert (runner.folder / "out/same").stat().st_ctime_ns == untouched.st_ctime_ns
    assert (runner.folder / "single").read_text() == "givengiven"

    runner("run", "-v", "in:/in:ro", busybox, "--", "rm", "/in/file")
    assert (runner.folder / "in/file").exists()
    assert "--work-dir" in runner("run", "-v", ".:/all", busybox, "--", "id", status=2).stderr


def test_a_chroot_adds_to_a_folder_that_another_made_in_its_volume(cukiln, busybox):
    volume = cukiln.write("volume/given", "").parent
    script = "mkdir /v/results; touch /v/results/mine; echo; cat"
    flags = ["--isolation", "chroot", "-v", "volume:/v"]
    with waiting(cukiln, "run", *flags, busybox, "--", "sh", "-c", script) as run:
        cukiln.write("volume/results/theirs", "")
        run.communicate()
    assert sorted(os.listdir(volume / "results")) == ["mine", "theirs"]


def test_commands_with_one_id_and_with_all_share_a_store(fresh, busybox):
    fresh.build(f"base: {busybox}", "-t", "base")
    alone = as_only_user(fresh)
    for runner in (fresh, alone, fresh):
        owner = runner("run", "--store", fresh.store, "base", "--", "stat", "-c%u", "/home/app")
        assert owner.stdout == "1000\n"
    assert len(list(fresh.store.glob("trees/*/fs"))) == 2


@pytest.mark.parametrize("ending", ["exit", "cat"])
def test_no_process_outlives_a_command_in_a_chroot(cukiln, busybox, ending):
    mark = f"1000.{uuid.uuid4().int % 10**9}"
    runner = in_container(cukiln)
    runner.env["MARK"] = mark
    script = f"(setsid sleep $MARK &); sleep 0.1; echo; {ending}"
    with waiting(
        runner, "run", "-u", "app", "-e", "MARK", busybox, "--", "sh", "-c", script
    ) as run:
        assert is_running(mark) if ending == "cat" else run.wait() == 0 and not is_running(mark)
    deadline = time.monotonic() + 30
    while is_running(mark):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_mode_that_is_asked_for_is_never_replaced(cukiln, busybox):
    command = [busybox, "--", "true"]
    refused = in_container(cukiln).json("run", "--isolation", "userns", *command, status=3)
    assert "SYS_ADMIN" in refused["error"]["hint"]
    refused = on_disk(cukiln, "ramfs").json("run", "--snapshotter", "overlay", *command, status=3)
    assert "--work-dir" in refused["error"]["hint"]
    assert "auto, userns or chroot" in cukiln("run", "--isolation", "vm", *command, status=2).stderr
    cukiln("run", "--isolation", "chroot", "--snapshotter", "overlay", *command, status=2)


@pytest.mark.parametrize("snapshotter", ["overlay", "copy"])
def test_with_namespaces_nothing_of_the_host_is_writable(cukiln, busybox, snapshotter):
    builder = beside(cukiln, "store")
    # Only the mounts' flags are read: no file of the host is opened for writing.
    script = "grep Seccomp: /proc/self/status | grep -q 2 && ! unshare -U true && cat /proc/mounts"
    listed = builder("run", "--snapshotter", snapshotter, busybox, "--", "sh", "-c", script).stdout
    mounts = {line.split()[1]: line.split()[3][:2] for line in listed.splitlines()}
    own = {
        "/",
        "/proc",
        "/dev",
        "/dev/shm",
        "/dev/pts",
        "/.cukiln",
        "/etc/hosts",
        "/etc/resolv.conf",
    }
    assert {path for path, access in mounts.items() if access != "ro"} <= own
    shared = [x for x in Path("/proc").iterdir() if not x.name.isdigit() and not x.is_symlink()]
    assert set(map(str, shared)) <= set(mounts)

    recipe = {
        "base": busybox,
        "steps": [{"run": "echo changed > /etc/passwd; chmod 0 /bin/busybox"}],
    }
    builder.build(json.dumps(recipe), "--snapshotter", snapshotter)
    assert "app" in builder.shell(busybox, "cat /etc/passwd")


def test_a_command_meets_cukilns_own_program_read_only(cukiln, busybox):
    with waiting(cukiln, "run", busybox, "--", "sh", "-c", "echo; cat") as run:
        processes = [x for x in Path("/proc").iterdir() if x.name.isdigit()]
        (helper,) = [x for x in processes if is_helper_of(x, run.pid)]
        assert os.statvfs(helper / "exe").f_flag & os.ST_RDONLY


def is_helper_of(process, parent):
    try:
        is_child = f"PPid:\t{parent}\n" in (process / "status").read_text()
        return is_child and (process / "cmdline").read_text() == "cukiln-sandbox\0"
    except OSError:
        return False


def test_root_does_not_stand_in_for_a_steps_user(cukiln, busybox):
    wrapper = cukiln.folder / "old-kernel"
    wrapper.write_bytes(compile_c("tests/simulated/old_kernel.c"))
    wrapper.chmod(0o755)
    old = beside(as_only_user(cukiln), "old", wrapper)
    recipe = f"base: {busybox}\nsteps: [{{run: touch /tmp/mine, user: USER}}]"
    old.build(recipe.replace("USER", "root"))
    error = old.build(recipe.replace("USER", "app"), status=3)["error"]
    assert "cannot run as 'app'" in error["message"] and "doctor" in error["hint"]
