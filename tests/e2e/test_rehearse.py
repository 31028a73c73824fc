"""`cukiln rehearse` and a build's rehearsal, on small real CUDA programs."""

import json
import re
import subprocess

import hosts
import pytest
import rehearsal_parts as parts
import smoke_parts
from harness import BUILD, PROJECT
from images import write_layout

A100, H100, T4 = "A100@580.65.06", "H100@580.65.06", "T4@580.65.06"
GIB = 1 << 30


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    programs = {
        "bin/cases": parts.cases("sm_75", "sm_80"),
        "bin/cases-ptx": parts.cases("compute_75"),
        "bin/cases-linked": parts.cases("sm_80", linked_in=True),
        **{f"bin/properties-{major}": parts.properties(major) for major in (11, 12, 13)},
    }
    runtimes = [
        parts.runtime(*each) for each in [(11, "11.8.89"), (12, "12.9.79"), (13, "13.0.96")]
    ]
    folder = tmp_path_factory.mktemp("rehearsed") / "image"
    return write_layout(folder, smoke_parts.debian_glibc(), *runtimes, programs, User="app")


def rehearse(cukiln, image, node, command, *flags):
    argv = command.split() if isinstance(command, str) else command
    result = cukiln("rehearse", "--json", image, "--node", node, *flags, "--", *argv, status=None)
    report = json.loads(result.stdout)
    assert result.returncode == (report.get("status") == "failed"), result.stderr
    return {**report["probes"][0], "overall": report["status"], "log": result.stderr}


@pytest.mark.parametrize(
    ("node", "command", "status", "words"),
    [
        (A100, "cases launch", "clear", "1 kernel would load"),
        ("A10@580.65.06", "cases launch", "clear", "1 kernel would load"),
        (H100, "cases launch", "failed", "no kernel image is available"),
        (H100, "cases store", "clear", "launched no kernel"),
        (H100, "cases try-launch", "clear", "there is no code for this GPU"),
        (H100, "cases-ptx launch", "clear", "1 kernel would load"),
        ("V100@580.65.06", "cases-ptx launch", "failed", "no kernel image is available"),
        ("A100@570.86.15", "cases launch", "failed", "driver version is insufficient"),
        # A value counts against the program only if it is known.
        (A100, "cases launch verify", "inconclusive", "AssertionError: 0 is not 1"),
        (A100, "cases store verify", "clear", ""),
        (A100, "cases store launch verify", "inconclusive", "AssertionError: 0 is not 8"),
        (A100, "cases store verify launch typo", "failed", "ValueError: no step"),
        (A100, "cases wait typo", "inconclusive", "ValueError: no step"),
        (H100, "cases wait launch", "failed", "no kernel image is available"),
        (H100, "cases try-launch wait typo", "inconclusive", "ValueError: no step"),
        # Memory, of which a name that allows several sizes has the largest.
        (T4, "cases 20GiB", "failed", "out of memory"),
        (A100, "cases 50GiB", "clear", "at least 50.0 GiB of 80.0 GiB"),
        ("A100-SXM4-40GB@580.65.06", "cases 50GiB", "failed", "out of memory"),
        (A100, "cases 50GiB 50GiB", "failed", "out of memory"),
        ("sm_75@580.65.06", "cases 20GiB", "clear", ""),
        (T4, "cases wait 20GiB", "failed", "out of memory"),
        (T4, "cases wait wait wait wait wait wait 20GiB", "inconclusive", "had read values"),
        # What the stand-ins cannot tell.
        (A100, "cases pinned", "inconclusive", "pinned memory"),
        (A100, ["sh", "-c", "echo KeyError: NVIDIA A100; false"], "inconclusive", "longer name"),
        (T4, ["sh", "-c", "cases 20GiB 2>/dev/null"], "failed", "no free memory"),
        (A100, "cases share", "inconclusive", "cudaIpcGetMemHandle, which is not modelled"),
        (A100, "cases second-gpu", "inconclusive", "one GPU"),
        (A100, "cases-linked launch", "skipped", "cases-linked has a CUDA Runtime linked in"),
        (A100, ["sh", "-c", "kill -SEGV $$"], "inconclusive", "signal 11"),
        (A100, ["sh", "-c", "nvidia-smi && exit 1"], "inconclusive", "nvidia-smi"),
        (A100, "absent", "failed", "absent"),
    ],
    ids=str,
)
def test_only_what_the_node_would_fail_fails(cukiln, image, node, command, status, words):
    probe = rehearse(cukiln, image, node, command)
    assert (probe["status"], probe["overall"]) == (status, status), probe
    assert words in probe["reason"]


def test_the_report_names_what_is_at_fault_on_each_node(cukiln, image):
    command = ["--node", A100, "--node", H100, image, "--", "cases", "2GiB", "launch"]
    clear, failed = cukiln.json("rehearse", *command, status=1)["probes"]
    assert (clear["node"], clear["status"]) == ("A100 on driver 580.65.06", "clear")
    assert clear["peak_bytes"] == failed["peak_bytes"] == 2 * GIB + 4
    assert failed["error"] == "CUDA error: no kernel image is available for execution on the device"
    assert (failed["cuda_error"], failed["library"]) == (209, "cases")
    assert "count_up" in failed["kernel"] and "code for this GPU" in failed["hint"]
    page = cukiln("rehearse", *command, status=1).stdout
    assert "H100 on driver 580.65.06: failed" in page and "at least 2.0 GiB" in page
    assert "passed" not in page


@pytest.mark.parametrize(("major", "version"), [(11, 11080), (12, 12090), (13, 13000)])
def test_each_runtime_describes_the_node_in_its_own_layout(cukiln, image, major, version):
    probe = rehearse(cukiln, image, T4, f"properties-{major}")
    expected = f"Tesla T4, sm_75, 16 GiB, 40 of 1024 threads and 64 KiB, CUDA {version} on 13000"
    assert probe["status"] == "clear" and expected in probe["log"]
    older = rehearse(cukiln, image, "T4@535.183.01", f"properties-{major}")
    assert older["status"] == ("failed" if major == 13 else "clear")


def test_nvidia_smi_answers_the_common_queries(cukiln, image):
    query = "nvidia-smi --query-gpu=count,name,memory.total --format=csv,noheader,nounits; false"
    probe = rehearse(cukiln, image, "RTX 4090@580", ["sh", "-c", query])
    assert (probe["status"], probe["error"]) == ("failed", "1, NVIDIA GeForce RTX 4090, 24576")


def test_renaming_a_volume_s_folder_is_not_held_against_the_command(cukiln, debian_python):
    cukiln.write("work/latest/checkpoint", "real")
    command = ["python3", "-c", "import os; os.rename('/work/latest', '/work/previous')"]
    probe = rehearse(cukiln, debian_python, A100, command, "-v", "work:/work")
    assert probe["status"] != "failed" and (cukiln.folder / "work/latest").exists()


def test_a_command_that_never_ends_is_inconclusive(cukiln, image):
    probe = rehearse(cukiln, image, A100, "sleep 600", "--smoke-timeout", "1")
    assert probe["status"] == "inconclusive" and "time limit" in probe["reason"]


@pytest.mark.parametrize(("mode", "kept"), [("", "real"), (":ro", "real"), (":rw", "zeros\n")])
def test_a_volume_is_changed_only_if_that_is_asked_for(cukiln, image, mode, kept):
    checkpoint = cukiln.write("work/checkpoint", "real")
    script = 'echo $WHAT >checkpoint && test "$(cat checkpoint)" = zeros'
    flags = ["-v", f"work:/work{mode}", "-w", "/work", "-e", "WHAT=zeros", "-u", "root"]
    probe = rehearse(cukiln, image, A100, ["sh", "-c", script], *flags)
    assert probe["status"] == ("inconclusive" if mode == ":ro" else "clear"), probe
    assert checkpoint.read_text() == kept


def test_it_works_where_nothing_can_be_mounted(cukiln, image):
    contained = hosts.in_container(cukiln)
    flags = ["--node", H100]
    assert rehearse(contained, image, A100, "cases launch", *flags)["overall"] == "failed"
    assert rehearse(contained, image, A100, "cases launch")["status"] == "clear"


def test_a_node_must_be_named(cukiln, image):
    refusal = cukiln("rehearse", image, "--driver", "580", "--", "cases", status=2).stderr
    assert "name a GPU" in refusal and "--node" in refusal


def build(cukiln, image, node, *flags, status=0, steps="[]"):
    recipe = f"base: {image}\nsteps: {steps}\nsmoke: ['cases launch 20GiB']"
    flags = ["--node", node, "--smoke", "off", "-t", "localhost/rehearsed", *flags]
    return cukiln.build(recipe, *flags, status=status)


def test_a_build_stops_where_a_smoke_command_would_fail(cukiln, image):
    failed = build(cukiln, image, T4, "-o", "oci:out", status=1)
    assert failed["rehearsal"]["status"] == "failed"
    assert "--ignore rehearsal" in failed["error"]["hint"]
    assert not list(cukiln.folder.glob("out/blobs/*/*"))
    for node, waiver in (H100, "no-gpu-code"), (T4, "rehearsal"):
        waived = build(cukiln, image, node, "--ignore", waiver)
        assert waived["rehearsal"]["probes"][0]["status"] == "warned"
    off = build(cukiln, image, T4, "--rehearse", "off")
    assert off["rehearsal"] == {"status": "skipped", "reason": "--rehearse is off", "probes": []}
    assert off["digest"] == waived["digest"]


def test_a_build_remembers_a_rehearsal_until_the_image_or_the_node_changes(fresh, image):
    def is_cached(node, **options):
        (probe,) = build(fresh, image, node, **options)["rehearsal"]["probes"]
        assert probe["status"] == "clear"
        return probe["cached"]

    assert [is_cached(A100), is_cached(A100), is_cached("A10@580")] == [False, True, False]
    fresh.write("code", "")
    assert not is_cached(A100, steps="[copy: {from: code, to: /}]")


def test_the_image_s_own_target_and_commands_are_the_default(cukiln, image):
    build(cukiln, image, "A100 40GB@580.65.06")
    (probe,) = cukiln.json("rehearse", "localhost/rehearsed")["probes"]
    assert probe["name"].startswith("cases launch") and "of 40.0 GiB" in probe["reason"]
    cukiln("rehearse", "localhost/rehearsed", "--gpu", "H100", status=1)


def test_a_build_on_a_gpu_does_not_rehearse(cukiln, image):
    smoke_parts.use_simulated_driver(cukiln)
    built = cukiln.build(f"base: {image}\nsmoke: [':']", "--node", T4, status=None)
    assert built["rehearsal"]["reason"] == "this host has a GPU"


@pytest.mark.parametrize(("driver", "status"), [("580.65.06", "clear"), ("570.86.15", "failed")])
def test_the_driver_s_stand_in_judges_ptx_on_glibc_2_17(cukiln, driver, status):
    files = {"bin/load": parts.loader(), "k.ptx": "//\n.version 9.0\n.target sm_75\n"}
    old = write_layout(cukiln.folder / "old", smoke_parts.centos_glibc(), files)
    probe = rehearse(cukiln, old, f"T4@{driver}", "load /k.ptx")
    assert probe["status"] == status and f"driver {driver}" in probe["log"], probe
    assert probe["cuda_error"] == (222 if status == "failed" else None)


def test_the_table_and_the_library_have_the_same_stand_ins():
    table = (PROJECT / "builder/rehearsal/data/functions.txt").read_text()
    symbols = subprocess.check_output(["nm", "-D", BUILD / "libstand-in.so"], text=True)
    named = {*re.findall(r"^[a-z]\w+", table, re.MULTILINE), "refuse_driver"}
    assert named == set(re.findall(r" T stand_in_(\w+)", symbols))
