"""`cukiln doctor`, on hosts that lack one thing or another."""

import base64
import json

import smoke_parts as parts
from hosts import RANGES, as_only_user, in_container, on_disk


def examine(cukiln, *arguments, **options):
    result = cukiln.json("doctor", *arguments, **options)
    return result, {check["name"]: check for check in result["checks"]}


def test_a_sound_host_passes(cukiln):
    parts.use_simulated_driver(cukiln)
    login = {"auth": base64.b64encode(b"me:s3cret").decode()}
    cukiln.write(".docker/config.json", json.dumps({"auths": {"registry.example.org": login}}))
    result, checks = examine(cukiln, "Registry.Example.org")
    assert result["sandbox"] == {"isolation": "userns", "snapshotter": "overlay"}
    others = {name for name, check in checks.items() if check["status"] != "pass"}
    assert others <= {"store", "work-dir"}
    assert {"apparmor", "micromamba", "driver", "credentials"} < set(checks)
    assert "s3cret" not in json.dumps(result) and login["auth"] not in json.dumps(result)


def test_missing_tools_and_logins_are_warnings_with_a_fix(fresh):
    result, checks = examine(fresh, "nvcr.io", env={"PATH": "/nowhere", "MAMBA_EXE": "/bin/true"})
    assert result["verdict"] == "warn"
    assert checks["credentials"]["fix"] == "cukiln login 'nvcr.io'"
    assert "needs 2.9 or newer" in checks["micromamba"]["message"]
    assert "fix:  sudo apt-get install mmdebstrap" in fresh("doctor", env={"PATH": "/no"}).stdout
    assert "HOST" in fresh("doctor", "me:password@nvcr.io", status=2).stderr


def test_it_finds_what_auto_would_choose(cukiln):
    result, checks = examine(in_container(cukiln))
    assert result["sandbox"] == {"isolation": "chroot", "snapshotter": "copy"}
    assert "--cap-add SYS_ADMIN" in checks["namespaces"]["fix"]
    result, checks = examine(on_disk(cukiln, "overlay"))
    assert result["sandbox"] == {"isolation": "userns", "snapshotter": "copy"}
    assert "--work-dir" in checks["overlay"]["fix"]
    assert "root is the only user" in examine(as_only_user(cukiln))[1]["id-ranges"]["message"]


def test_a_store_that_cannot_be_made_fails(cukiln):
    cukiln.write("file", "")
    result, checks = examine(cukiln, "--store", "file/store", status=1)
    assert (result["verdict"], checks["store"]["status"]) == ("fail", "fail")
    assert checks["namespaces"]["status"] == "pass"
    assert "--work-dir" in examine(cukiln, "--work-dir", "file/work", status=1)[1]["store"]["fix"]


def test_it_names_a_free_range_of_ids(ordinary):
    assert examine(ordinary(RANGES))[1]["id-ranges"]["status"] == "pass"
    user = ordinary(RANGES)
    user.command[-1:-1] = ["env", "PATH=/nowhere"]
    assert "uidmap" in examine(user)[1]["id-ranges"]["fix"]
    fix = examine(ordinary("other:100000:65536\n"))[1]["id-ranges"]["fix"]
    assert fix == "sudo usermod --add-subuids 165536-231071 --add-subgids 165536-231071 'nobody'"


def test_it_gives_the_profile_for_ubuntus_restriction_which_is_simulated(ordinary):
    user = ordinary(RANGES)
    user.write("kernel/apparmor_restrict_unprivileged_userns", "1\n")
    *become, program = user.command
    simulate = ["unshare", "-m", "sh", "-c", 'mount --bind kernel /proc/sys/kernel && exec "$@"']
    user.command = [*simulate, "sh", *become, parts.forbid_namespaces(user.folder), program]
    result, checks = examine(user, status=1)
    assert (checks["sandbox"]["status"], result["sandbox"]) == ("fail", None)
    assert (
        f'profile cukiln "{program}" flags=(unconfined) {{ userns, }}' in checks["apparmor"]["fix"]
    )
    refused = user.json("run", "rootfs:base", "--", "true", status=3)
    assert refused["error"]["hint"] == checks["apparmor"]["fix"]
