"""One tag for x86-64 and Arm nodes: building under QEMU, the lock file, and the index."""

import json
import platform
import shutil
from xml.etree import ElementTree

import pytest
import yaml
from images import skopeo_copy, skopeo_inspect, umoci_unpack, write_layout
from lab import Lab
from platforms import arm_glibc, compile_for, write_base
from pods import fits, node

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="these emulate Arm on x86-64"
)
NODES = "target: [{driver: 570, gpus: [H100]}, {driver: 580, gpus: [GH200]}]"
BOTH = ["--platform", "linux/amd64,linux/arm64"]


@pytest.fixture
def recipe(cukiln):
    return f"base: {write_base(cukiln.folder / 'base')}\n{NODES}\nsteps: [run: /made]\n"


@pytest.fixture
def name(registry, path):
    return f"{registry.host}/{path}:1"


def list_cpus(name):
    index = skopeo_inspect(f"docker://{name}", "--raw")
    return [entry["platform"]["architecture"] for entry in index["manifests"]]


def test_each_cpu_pulls_what_was_built_on_it_for_its_own_nodes(cukiln, recipe, name):
    built = cukiln.build(recipe, "-t", name, "--push", "--sbom")
    assert list_cpus(name) == ["amd64", "arm64"]
    assert built["reference"].endswith(skopeo_inspect(f"docker://{name}")["Digest"])
    for cpu, machine, gpu in ("amd64", "x86_64", "H100"), ("arm64", "aarch64", "GH200"):
        skopeo_copy(f"docker://{name}", f"oci:{cukiln.folder}/{cpu}:x", f"--override-arch={cpu}")
        root = umoci_unpack(f"oci:{cukiln.folder}/{cpu}:x", cukiln.folder / f"root-{cpu}")
        assert (root / "made").read_text() == machine
        seen = cukiln.json("inspect", name, "--platform", cpu)
        assert [g["name"] for n in seen["target"]["nodes"] for g in n["gpus"]] == [gpu]
        assert seen["index"]["platforms"] == ["linux/amd64", "linux/arm64"]
    assert cukiln.build(recipe, "-t", name, "--no-cache")["digest"] == built["digest"]


def test_no_tag_appears_unless_every_platform_passes(cukiln, recipe, name):
    recipe += "test: [/fail-on-aarch64]"
    failed = cukiln.build(recipe, "-t", name, "--push", status=1)
    assert failed["error"]["message"].startswith("linux/arm64: ")
    assert [each["test"]["status"] for each in failed["platforms"]] == ["passed", "failed"]
    cukiln("inspect", f"docker://{name}", status=3)
    assert name not in cukiln("images").stdout


@pytest.mark.parametrize("ranges", ["nobody:200000:65536\n", ""])
def test_an_ordinary_user_needs_only_qemus_file(ordinary, ranges):
    user = ordinary(ranges)
    user.build(
        f"base: {write_base(user.folder / 'two')}\nsteps: [run: /made]", *BOTH, "-o", "./out"
    )
    assert (user.folder / "out/linux_arm64/made").read_text() == "aarch64"
    assert (user.folder / "out/linux_amd64/made").read_text() == "x86_64"


def test_a_host_without_qemu_is_told_how_to_get_it_before_any_step(fresh, recipe):
    checks = {check["name"]: check["message"] for check in fresh.json("doctor")["checks"]}
    if "host's binfmt_misc" in checks["emulation"]:
        pytest.skip("this host has its own handler for Arm")
    assert "qemu-aarch64" in checks["emulation"]
    failed = fresh.build(recipe, env={"PATH": "/nowhere"}, status=2)
    assert "install qemu-user-static" in failed["error"]["hint"]
    assert "[1/1]" not in failed["log"]
    assert "install qemu-user-static" in fresh("doctor", env={"PATH": "/nowhere"}).stdout


def test_the_store_keeps_the_whole_index_through_gc_tag_push_and_pull(fresh, recipe, name):
    built = fresh.build(recipe, "-t", "localhost/both")
    fresh("tag", "localhost/both", name)
    fresh("rm", "localhost/both")
    shutil.rmtree(fresh.folder / "base")
    fresh("gc", "--older-than", "0")
    assert [row["platform"] for row in fresh.json("images")["images"]] == [
        "linux/amd64",
        "linux/arm64",
    ]
    assert fresh.json("push", name)["reference"].endswith(built["digest"])
    other = ["--store", "other"]
    fresh("pull", "--all-platforms", name, "-t", "localhost/copy", *other)
    fresh("push", "localhost/copy", "oci:copy", "--offline", *other)
    assert skopeo_inspect(f"oci:{fresh.folder}/copy:latest")["Digest"] == built["digest"]
    ran = fresh("run", "--platform=arm64", "localhost/copy", *other, "--", "/bin/sh", "/x")
    assert ran.stdout == "aarch64\n"


def test_images_from_separate_machines_join_to_the_same_index(cukiln, recipe, name):
    recipe += "platform: [linux/amd64, linux/arm64]"
    together = cukiln.build(recipe)
    output = f"type=image,name={name.removesuffix(':1')},push-by-digest=true,push=true"
    parts = [
        cukiln.build(recipe, "--platform", cpu, "-o", output, "--store", cpu, "--sbom")["reference"]
        for cpu in ("arm64", "amd64")
    ]
    cukiln("inspect", f"docker://{name.removesuffix(':1')}", status=3)
    elsewhere = f"{name[:-2]}-all:1"
    joined = cukiln("buildx", "imagetools", "create", "-t", elsewhere, *parts)
    assert joined.stdout.strip().endswith(together["digest"])
    assert (
        "has an SBOM attached"
        in cukiln("inspect", "--sbom", "--platform=arm64", elsewhere, "--store=other").stderr
    )
    refused = cukiln("join", "-t", name, parts[0], elsewhere, status=2)
    assert "two of the images are for linux/arm64" in refused.stderr


def test_check_and_emit_follow_each_node_to_its_image(cukiln, recipe, name):
    built = cukiln.build(recipe, "-t", name, "--push")
    digests = [each["digest"] for each in built["platforms"]]
    for flags in [], ["--node", "T4@535", "--node", "GB200@580"]:
        reports = cukiln.json("check", name, *flags)["platforms"]
        assert [report["digest"] for report in reports] == digests
        gpus = [[g["name"] for n in r["target"]["nodes"] for g in n["gpus"]] for r in reports]
        assert gpus == ([["T4"], ["GB200"]] if flags else [["H100"], ["GH200"]])
    assert cukiln.json("check", name, "--gpu", "GH200")["digest"] == digests[1]
    assert len(ElementTree.fromstring(cukiln("check", name, "--format=junit").stdout)) == 2
    only_x86 = built["reference"].replace(built["digest"], digests[0])
    assert "arm64" in cukiln("check", only_x86, "--gpu", "H100,GH200", status=1).stdout

    pod = next(yaml.safe_load_all(cukiln("emit", "k8s", name).stdout))["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == built["reference"]
    assert fits(pod, node("9.0", 570)) and fits(pod, node("9.0", 580, "arm64"))
    assert not fits(pod, node("9.0", 570, "arm64")) and not fits(pod, node("9.0", 580, "ppc64le"))


def test_one_lock_pins_each_platforms_packages_and_holds_for_a_part(cukiln, debian, name):
    cukiln("push", write_base(cukiln.folder / "base"), "oci:arm", "--platform=arm64")
    cukiln("join", "-t", name, debian, "oci:arm")
    with Lab(cukiln, name) as lab:
        lab.tag = "localhost/lab"
        lab.add("tool", "1.0", subdir="linux-aarch64")
        lab.add("tool", "2.0")
        lab.recipe({"conda": ["tool"]}, target={"driver": 580, "gpus": ["A100", "H100", "GH200"]})
        lab.lock()
        text = lab.lock_file.read_text()
        (pin,) = json.loads(text)["platforms"]["linux/arm64"]["steps"][0]["packages"]
        assert (pin["subdir"], lab.pins()["tool"]["subdir"]) == ("linux-aarch64", "linux-64")
        lab.add("tool", "1.5", subdir="linux-aarch64")
        lab.add("tool", "2.5")
        assert not lab.lock()["changed"] and not lab.lock("--platform=amd64")["changed"]
        assert lab.lock_file.read_text() == text

        lab.build("--locked")
        lab.build("--locked", "--gpu", "GH200", "-o", "./out")
        assert (cukiln.folder / "out/opt/conda/share/tool").read_text() == "1.0 0\n"
        lab.build("--locked", "--gpu", "A100")
        assert lab.installed() == ["tool-2.0-0"]
        assert "stale" in lab.build("--locked", "--gpu", "T4", status=2)["error"]["message"]
        lab.lock("--update", "tool")
        assert '"1.5"' in lab.lock_file.read_text() and lab.pins()["tool"]["version"] == "2.5"


SHOW_CPUS = """
#include <stdio.h>
int main(void)
{
    FILE *file = fopen("/proc/cpuinfo", "r");
    for (int c; (c = getc(file)) != EOF;)
        putchar(c);
}
"""


def test_each_image_sees_its_own_kind_of_cpu_in_proc(cukiln):
    for cpu in "amd64", "arm64":
        files = {"bin/sh": compile_for(cpu, SHOW_CPUS, "-static")}
        image = write_layout(cukiln.folder / cpu, files, architecture=cpu)
        assert ("CPU implementer" in cukiln.shell(image, "")) == (cpu == "arm64")


ASK_DRIVER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(void)
{
    void *driver = dlopen("/lib/aarch64-linux-gnu/libcuda.so.1", RTLD_NOW);
    int (*start)(int) = dlsym(driver, "cuInit");
    int (*ask)(int *, int, int) = dlsym(driver, "cuDeviceGetAttribute");
    int major = 0;
    return start(0) || ask(&major, 75, 0) || printf("capability %d\n", major) < 0;
}
"""


def test_an_arm_image_is_rehearsed_under_qemu(cukiln):
    files = {**arm_glibc(), "bin/ask": compile_for("arm64", ASK_DRIVER)}
    files["sbin/ldconfig"] = compile_for("arm64", "int main(void) { return 0; }")
    image = write_layout(cukiln.folder / "arm", files, architecture="arm64")
    rehearsed = cukiln(
        "rehearse", image, "--node", "GH200@580", "--node", "GB200@580", "--", "/bin/ask"
    )
    assert "capability 9" in rehearsed.stderr and "capability 10" in rehearsed.stderr


def test_join_copies_one_index_whole_and_refuses_a_cache(cukiln, recipe, name):
    flags = ["--provenance", "--annotation=index:a=b", "--cache-to", f"{name}-cache"]
    built = cukiln.build(recipe, "-t", name, "--push", *flags)
    copy = f"{name[:-2]}-copy"
    assert (
        cukiln.json("join", "-t", f"{copy}:1", name, "--store=other")["digest"] == built["digest"]
    )
    attached = skopeo_inspect(f"docker://{copy}:{built['digest'].replace(':', '-')}", "--raw")
    assert len(attached["manifests"]) == 2
    assert "is a cache" in cukiln("join", "-t", f"{copy}:2", f"{name}-cache", status=2).stderr


def test_a_folder_is_for_the_cpu_of_its_shell_and_emit_warns_of_another(cukiln):
    cukiln.write("arm/bin/sh", "").write_bytes(compile_for("arm64", "int main(void) { return 0; }"))
    cukiln.write("data/file", "")
    assert cukiln.json("inspect", "rootfs:arm")["platform"] == "linux/arm64"
    assert len(cukiln.build("base: rootfs:data", *BOTH)["platforms"]) == 2
    cukiln.build("base: rootfs:data", "-t", "localhost/x86")
    assert (
        "cannot run on the target's arm64"
        in cukiln("emit", "k8s", "localhost/x86", "--gpu=GH200").stderr
    )
