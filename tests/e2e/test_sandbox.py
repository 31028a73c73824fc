"""`cukiln run`, and the sandbox that it shares with the steps, as root and as an ordinary user."""

import os

import pytest
from images import umoci_unpack


def test_run_passes_on_status_input_and_output(cukiln, busybox):
    result = cukiln("run", "-i", busybox, "--", "sh", "-c", "cat; exit 42", stdin="in", status=42)
    assert result.stdout == "in"
    assert "cannot run 'absent'" in cukiln("run", busybox, "--", "absent", status=127).stderr
    assert cukiln.json("run", busybox, "--", "echo", "hi") == {"status": 0, "stdout": "hi\n"}
    assert cukiln("run", "--rm", "-j2", busybox, "--", "echo", "-j2").stdout == "-j2\n"
    assert "no command" in cukiln("run", busybox, status=2).stderr


def test_run_takes_user_variables_and_volumes(cukiln, busybox):
    cukiln.write("in/file", "given")
    (cukiln.folder / "out").mkdir()
    (cukiln.folder / "out").chmod(0o777)
    flags = ["-u", "app", "-e", "A=1", "-e", "B", "-v", "in:/data/in:ro", "-v", "out:/out"]
    script = "echo $(id -G) $HOME $A$B $(cat /data/in/file) > /out/seen; touch /data/in/x"
    result = cukiln("run", *flags, busybox, "--", "sh", "-c", script, env={"B": "2"}, status=1)
    assert "Read-only" in result.stderr
    assert (cukiln.folder / "out/seen").read_text() == "1000 50 /home/app 12 given\n"


def test_run_changes_nothing_and_sees_nothing_of_the_host(cukiln, busybox):
    cukiln.shell(busybox, "touch /left; rm /etc/passwd")
    script = f"""
        test ! -e /left -a -e /etc/passwd -a ! -e {cukiln.folder} -a -z "$CUKILN_STORE"
        ls -d /proc/[0-9]*; hostname
        """
    seen = cukiln.shell(busybox, script).split()
    assert seen[-1] == "localhost" and len(seen) <= 4


@pytest.mark.parametrize("command", ["mount -t tmpfs none /tmp", "mknod /null c 1 3"])
def test_root_in_the_sandbox_has_a_containers_powers_only(cukiln, busybox, command):
    result = cukiln("run", busybox, "--", "sh", "-c", command, status=None)
    assert result.returncode and "permi" in result.stderr


def test_user_with_subordinate_ids_builds_the_same_image_as_root(cukiln, ordinary):
    user = ordinary("nobody:200000:65536\n")
    cukiln.build(f"base: rootfs:{user.folder}/base", "-o", f"oci:{user.folder}/layout:base")
    recipe = f"""
        base: oci:{user.folder}/layout:base
        steps:
          - run: mkdir -m 0 /closed; touch /closed/x; chown -R app:staff /closed; rm /etc/group
          - run: id -u > /home/app/me
            user: app
        """
    assert user.build(recipe, "-t", "mine")["digest"] == cukiln.build(recipe)["digest"]
    assert user.shell("mine", "stat -c %u:%g /closed/x; cat /home/app/me") == "1000:50\n1000\n"
    assert not list(user.store.glob("trees/tmp/cukiln-*"))


@pytest.mark.long
def test_user_with_subordinate_ids_bootstraps_debian(ordinary):
    user = ordinary("nobody:200000:65536\n")
    user.build("base: bootstrap:debian/bookworm\nsteps: [apt: [hello]]", "-t", "mine")
    script = "hello; stat -c %U:%G /etc/shadow; test ! -e /etc/hostname"
    assert user.shell("mine", script) == "Hello, world!\nroot:shadow\n"


def test_steps_run_again_once_the_user_has_subordinate_ids(cukiln, ordinary):
    alone = ordinary("")
    cukiln.build(f"base: rootfs:{alone.folder}/base", "-o", f"oci:{alone.folder}/layout:base")
    recipe = "base: oci:layout:base\nsteps: [{run: id -u > /home/app/me, user: app}]"
    assert "owners are emulated" in alone.build(recipe)["log"]
    user = ordinary("nobody:200000:65536\n")
    assert "cached" not in user.build(recipe, "-t", "mine")["log"]
    assert user.shell("mine", "cat /home/app/me") == "1000\n"


def test_user_with_one_id_keeps_the_owners_of_base_and_copies(cukiln, ordinary):
    user = ordinary("")
    cukiln.build(f"base: rootfs:{user.folder}/base", "-o", f"oci:{user.folder}/layout:base")
    user.write("note", "text")
    recipe = """
        base: oci:layout:base
        steps:
          - copy: {from: note, to: /, chown: "app:staff"}
          - run: echo more >> /note; touch /home/app/new
        """
    user.build(recipe, "-o", "oci:out:x")
    root = umoci_unpack(f"oci:{user.folder}/out:x", cukiln.folder / "back")
    assert ((root / "note").stat().st_gid, (root / "home/app").stat().st_uid) == (50, 1000)
    assert os.listxattr(root / "note") == []
