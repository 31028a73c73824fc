"""`cukiln smoke` with no GPU: real CUDA Runtimes for failures, and a simulated one for launches."""

import functools
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import smoke_parts as parts
import yaml
from harness import BUILD, PROJECT
from images import Link, tar_of, write_layout

BOTH_GPUS = ["Simulated GPU 0 (sm_80)", "Simulated GPU 1 (sm_90)"]
LENT_DRIVER = f"/{parts.LIBRARY_DIR}/libcuda.so.1"
COMPAT = "usr/local/cuda/compat"

needs_no_gpu = pytest.mark.skipif(
    os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg"), reason="this host has a GPU"
)


@functools.cache
def glibc():
    return tar_of(parts.debian_glibc())


def simulated_runtime(major=12, folder="usr/local/cuda/lib64"):
    return {f"{folder}/libcudart.so.{major}": parts.simulated_runtime(major)}


@pytest.fixture
def driver(cukiln):
    """Gives the host a simulated driver, for its loader to find."""
    return parts.use_simulated_driver(cukiln)


@pytest.fixture
def smoke(cukiln):
    """smoke(*layers) makes an image on Debian's glibc and gives the result of its smoke test."""

    def run(*layers, base=None, status=0, flags=(), host_env=None, commands=None, **settings):
        if commands is not None:
            settings["Labels"] = {"io.cukiln.smoke": json.dumps(commands)}
        image = write_layout(cukiln.folder / "image", base or glibc(), *layers, **settings)
        result = cukiln("smoke", "--json", *flags, image, status=status, env=host_env)
        return {**json.loads(result.stdout), "log": result.stderr}

    return run


def assert_fails_with(result, code, words):
    (probe,) = result["probes"]
    assert (result["status"], probe["status"], probe["cuda_error"]) == ("failed", "failed", code)
    assert words in result["reason"]
    assert result["error"]["hint"] == probe["hint"] is not None
    return probe


# Hosts without a GPU


@needs_no_gpu
def test_without_a_driver_it_is_skipped_and_require_exits_4(cukiln, smoke):
    result = smoke(parts.real_runtime(12), commands=["true"])
    assert (result["status"], result["probes"]) == ("skipped", [])
    assert result["reason"] == "this host has no NVIDIA driver"
    assert "unpacked" not in result["log"]

    required = cukiln("smoke", "--smoke", "require", "oci:image:image", status=4)
    assert required.stdout == "smoke test: skipped: this host has no NVIDIA driver\n"
    assert "hint: use a host with a GPU" in required.stderr


@pytest.mark.parametrize(
    ("host_env", "words"),
    [
        ({"CUDA_VISIBLE_DEVICES": ""}, "sees no GPU (CUDA error 100)"),
        ({"SIMULATED_FAULT": "cuInit:803"}, "does not match the host's kernel module"),
    ],
)
def test_a_driver_that_fails_on_the_host_is_not_the_images_fault(driver, smoke, host_env, words):
    result = smoke(flags=["--smoke", "require"], status=4, host_env=host_env)
    assert result["status"] == "skipped"
    assert words in result["reason"]


def test_a_stub_on_the_host_is_no_gpu(driver, smoke):
    (driver / "libcuda.so.1").write_bytes(parts.real_stub())
    result = smoke()
    assert result["status"] == "skipped"
    assert "stub libcuda" in result["reason"]


def test_an_image_for_another_cpu_is_skipped(driver, smoke):
    result = smoke(architecture="ppc64le")
    assert result["status"] == "skipped"
    assert "the image is for ppc64le" in result["reason"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--smoke", "requier"], "did you mean 'require'?"), (["--smoke-timeout", "1m"], "seconds")],
)
def test_bad_flags_exit_2(cukiln, flags, words):
    assert words in cukiln("smoke", *flags, "image", status=2).stderr


# NVIDIA's own runtimes


@pytest.mark.parametrize("major", [11, 12, 13])
@pytest.mark.parametrize(
    ("code", "words"),
    [(100, "sees no GPU"), (803, "kernel module"), (804, "data-centre GPUs only")],
)
def test_real_runtime_reports_the_drivers_error(driver, smoke, major, code, words):
    result = smoke(parts.real_runtime(major), env={"SIMULATED_FAULT": f"cuInit:{code}"}, status=1)
    probe = assert_fails_with(result, code, words)
    assert f"cudaGetDeviceCount returned {code}" in probe["reason"]
    assert probe["name"].startswith(f"CUDA Runtime {major}")


@pytest.mark.parametrize(("major", "supported"), [(11, 10020), (12, 11080), (13, 12090)])
def test_real_runtime_refuses_an_older_driver(cukiln, smoke, major, supported):
    parts.use_simulated_driver(cukiln, cuda=supported)
    probe = assert_fails_with(smoke(parts.real_runtime(major), status=1), 35, "too old")
    assert f"for CUDA up to {supported // 1000}.{supported % 1000 // 10}" in probe["reason"]


@pytest.mark.parametrize("major", [11, 12, 13])
def test_real_stub_on_the_library_path_beats_the_driver(driver, smoke, major):
    stub = {"stubs/libcuda.so": parts.real_stub(), "stubs/libcuda.so.1": Link("libcuda.so")}
    result = smoke(parts.real_runtime(major), stub, env={"LD_LIBRARY_PATH": "/stubs"}, status=1)
    assert assert_fails_with(result, 34, "stub")["driver"] == "/stubs/libcuda.so.1"


# Launches


def test_each_distinct_runtime_launches_on_each_gpu(driver, smoke):
    result = smoke(
        simulated_runtime(11, "opt/conda/lib"),
        simulated_runtime(12, "usr/local/cuda/lib64"),
        simulated_runtime(12, "usr/local/lib/copy"),
        simulated_runtime(13, f"{parts.SITE_PACKAGES}/nvidia/cu13/lib"),
        User="app",
    )
    assert result["status"] == "passed"
    assert [probe["name"] for probe in result["probes"]] == [
        f"CUDA Runtime {major}" for major in (11, 12, 13)
    ]
    for probe in result["probes"]:
        assert (probe["status"], probe["devices"]) == ("passed", BOTH_GPUS)
        assert probe["driver"] == LENT_DRIVER


def test_without_a_runtime_the_driver_api_launches_on_the_jobs_gpus(driver, smoke):
    (probe,) = smoke(host_env={"CUDA_VISIBLE_DEVICES": "0"})["probes"]
    assert (probe["name"], probe["status"]) == ("driver API", "passed")
    assert probe["devices"] == BOTH_GPUS[:1]


def test_probe_starts_on_glibc_2_17(driver, smoke):
    version = ["/lib64/ld-linux* /lib64/libc.so.6 | busybox grep 'version 2.17'"]
    result = smoke(simulated_runtime(), base=parts.centos_glibc(), commands=version)
    assert [probe["status"] for probe in result["probes"]] == ["passed", "passed"]
    assert result["probes"][0]["driver"] == "/lib64/libcuda.so.1"


@pytest.mark.parametrize(
    ("fault", "words", "verified"),
    [
        ("idle", "GPU 0 gave a wrong result: element 0 is 1, not 3", 0),
        ("overrun", "GPU 0 gave a wrong result: element 4000", 0),
        ("wrong", "GPU 1 gave a wrong result: element 3999", 1),
        ("crash", "was ended by signal 6", 0),
        ("cuModuleLoadData:209", "no code for this GPU (CUDA error 209)", 0),
        ("cuModuleLoadData:222", "newer than the driver can compile (CUDA error 222)", 0),
        ("cuCtxSynchronize:719", "cudaDeviceSynchronize returned 719", 0),
    ],
)
def test_a_wrong_launch_fails(driver, smoke, fault, words, verified):
    result = smoke(simulated_runtime(), env={"SIMULATED_FAULT": fault}, status=1)
    assert result["status"] == "failed"
    assert words in result["reason"]
    assert result["probes"][0]["devices"] == BOTH_GPUS[:verified]


def test_an_image_without_glibc_fails_only_if_it_is_meant_for_a_gpu(driver, smoke):
    assert smoke(base=parts.shell_files())["status"] == "skipped"
    assert "needs glibc" in smoke(simulated_runtime(), base=parts.shell_files(), status=1)["reason"]


# The driver's loan


@pytest.mark.parametrize(
    ("config", "winner"), [("cuda", "/stubs/libcuda.so.1"), ("z", LENT_DRIVER)]
)
def test_a_stub_in_ld_so_conf_wins_only_ahead_of_the_system(driver, smoke, config, winner):
    stub = {"stubs/libcuda.so.1": parts.real_stub(), f"etc/ld.so.conf.d/{config}.conf": "/stubs\n"}
    assert smoke(stub, status=int(winner != LENT_DRIVER))["probes"][0]["driver"] == winner


def compat_driver(folder, version, branches):
    """A forward-compatibility driver that refuses the GPU, with NVIDIA's note unless None."""
    (folder / "compat").write_bytes(parts.simulated_driver("cuInit:804"))
    if branches:
        payload = json.dumps({"format": 1, "driver": branches}).encode().ljust(64, b"\0")
        header = struct.pack("<III", 19, len(payload), 0) + b"NVIDIA Corporation\0\0"
        (folder / "note").write_bytes(header + payload)
        add = ["objcopy", "--add-section", ".note.cuda.fwd_compatibility=note", "compat"]
        subprocess.run(add, cwd=folder, check=True)
    name = f"libcuda.so.{version}"
    return {f"{COMPAT}/{name}": folder / "compat", f"{COMPAT}/libcuda.so.1": Link(name)}


@pytest.mark.parametrize(
    ("version", "branches", "wins"),
    [
        ("590.44.01", None, True),
        ("580.95.05", None, False),
        ("580.95.05", [535, 580], True),
        ("590.44.01", [535, 570], False),
        ("575.57.08", [535, 580], False),
    ],
)
def test_compat_library_wins_as_under_nvidias_hook(cukiln, driver, smoke, version, branches, wins):
    (probe,) = smoke(compat_driver(cukiln.folder, version, branches), status=int(wins))["probes"]
    assert probe["driver"] == (f"/{COMPAT}/libcuda.so.1" if wins else LENT_DRIVER)
    assert probe["cuda_error"] == (804 if wins else None)


@pytest.mark.parametrize(("branches", "wins"), [([535, 580], True), ([535, 570], False)])
def test_ngcs_compat_library_wins_as_under_its_start_up_script(
    cukiln, driver, smoke, branches, wins
):
    files = compat_driver(cukiln.folder, "590.44.01", branches)
    files = {path.replace(COMPAT, f"{COMPAT}/lib.real"): file for path, file in files.items()}
    (probe,) = smoke(files, {"etc/shinit_v2": ""}, status=int(wins))["probes"]
    assert probe["driver"] == (f"/{COMPAT}/lib.real/libcuda.so.1" if wins else LENT_DRIVER)


def test_an_older_drivers_leftovers_are_not_lent(driver, smoke):
    (driver / "libnvidia-ml.so.470.82.01").write_bytes(parts.library("libnvidia-ml.so.1"))
    assert smoke(commands=[f"! ls /{parts.LIBRARY_DIR}/libnvidia-ml*"])["status"] == "passed"


def test_wsl_lends_its_driver_store(driver, smoke):
    (driver / "libdxcore.so").write_bytes(parts.library("libdxcore.so"))
    (driver.parent / "drivers/nv_dispi.inf").mkdir(parents=True)
    lent = f"ls /usr/lib/wsl/drivers/nv_dispi.inf /{parts.LIBRARY_DIR}/libdxcore.so"
    assert smoke(commands=[lent])["status"] == "passed"


def write_cdi_spec(cukiln, driver, name, folder="/opt/driver"):
    """As nvidia-ctk writes it, by default with the driver somewhere that no loader looks."""
    libraries = [path for path in driver.iterdir() if not path.is_symlink()]
    link = f"libcuda.so.1::{folder}/libcuda.so"
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [
            {"name": gpu, "containerEdits": {"deviceNodes": [node]}}
            for gpu in ("0", "all")
            for node in [{"path": "/dev/nvidia0", "hostPath": "/dev/zero"}]
        ],
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": [{"path": "/dev/nvidia-absent"}],
            "mounts": [
                {"hostPath": str(path), "containerPath": f"{folder}/{path.name}"}
                for path in libraries
            ],
            "hooks": [{"args": ["nvidia-cdi-hook", "create-symlinks", "--link", link]}],
        },
    }
    cukiln.write("cdi/another-vendor.json", '{"kind": "example.org/fpga"}')
    cukiln.write(f"cdi/{name}", json.dumps(spec) if name.endswith("json") else yaml.dump(spec))
    cukiln.env["CUKILN_CDI_DIRS"] = f"{cukiln.folder}/absent:{cukiln.folder}/cdi"


@pytest.mark.parametrize("name", ["nvidia.yaml", "nvidia.json"])
def test_cdi_spec_gives_the_files_devices_and_variables(cukiln, driver, smoke, name):
    write_cdi_spec(cukiln, driver, name)
    del cukiln.env["LD_LIBRARY_PATH"]
    commands = [
        "test -c /dev/nvidia0 && echo > /dev/nvidia0",
        "test $NVIDIA_VISIBLE_DEVICES = void",
        "test -s /opt/driver/libcuda.so && ! echo >> /opt/driver/libcuda.so",
    ]
    result = smoke(simulated_runtime(), commands=commands)
    assert [probe["status"] for probe in result["probes"]] == ["passed"] * 4
    assert result["probes"][0]["driver"] == "/opt/driver/libcuda.so.1"


def test_a_rhel_hosts_driver_beats_tensorflows_stub_in_a_debian_image(cukiln, driver, smoke):
    write_cdi_spec(cukiln, driver, "nvidia.yaml", "/usr/lib64")
    tensorflow = {
        "etc/debian_version": "bookworm/sid\n",
        "etc/ld.so.conf.d/z-cuda-stubs.conf": "/stubs\n",
        "stubs/libcuda.so.1": parts.real_stub(),
    }
    assert smoke(tensorflow)["probes"][0]["driver"] == "/usr/lib64/libcuda.so.1"


def test_a_stale_cdi_spec_gives_way_to_the_loader(cukiln, driver, smoke):
    old = parts.install_simulated_driver(cukiln.folder / "old", version="550.54.15")
    write_cdi_spec(cukiln, old, "nvidia.yaml")
    shutil.rmtree(old)
    result = smoke()
    assert result["probes"][0]["driver"] == LENT_DRIVER
    assert "550.54.15' does not exist; 'nvidia-ctk cdi generate'" in result["log"]


def test_run_lends_the_same_driver(cukiln, driver):
    image = write_layout(cukiln.folder / "image", glibc())
    script = f"nvidia-smi && ls {LENT_DRIVER}"
    output = cukiln("run", "--gpus", "all", image, "--", "sh", "-c", script).stdout
    assert output == f"GPU 0: Simulated\n{LENT_DRIVER}\n"


# The recipe's commands


def test_commands_run_as_the_images_user_with_the_driver(driver, smoke):
    commands = ["nvidia-smi -L", 'test "$(id -u) $PWD $MODEL" = "1000 /etc it\'s"']
    result = smoke(commands=commands, User="app", WorkingDir="/etc", env={"MODEL": "it's"})
    assert [(probe["name"], probe["status"]) for probe in result["probes"][1:]] == [
        (command, "passed") for command in commands
    ]


def test_commands_fail_by_status_and_by_time(driver, smoke):
    commands = ["echo no kernel image is available; exit 7", "sleep 60"]
    result = smoke(commands=commands, flags=["--smoke-timeout", "2"], status=1)
    _, failed, slow = result["probes"]
    assert failed["reason"] == "exited with status 7\nno kernel image is available"
    assert failed["cuda_error"] == 209
    assert (slow["status"], slow["reason"]) == ("failed", "ran past its time limit")


def test_a_malformed_label_is_refused(driver, smoke):
    assert "not a JSON array" in smoke(commands="true", status=2)["error"]["message"]


# Hosts that forbid namespaces


def test_in_a_container_it_runs_in_a_chroot(cukiln, driver, smoke):
    cukiln.command[:0] = [parts.forbid_namespaces(cukiln.folder), "--container"]
    shell = {"bin/sh": Path("/bin/busybox")}
    result = smoke(simulated_runtime(), shell, commands=["test -r /proc/self/maps"], User="1000")
    kernel, command = result["probes"]
    assert (kernel["devices"], kernel["driver"]) == (BOTH_GPUS, LENT_DRIVER)
    assert (kernel["status"], command["status"]) == ("passed", "passed")
    assert "chose --isolation chroot" in result["log"]
    refusal = smoke(flags=["--isolation", "userns"], status=3)["log"]
    assert "cannot create namespaces" in refusal and "run unconfined" not in refusal


def test_without_namespaces_the_kernel_still_runs_and_says_what_did_not(cukiln, driver, smoke):
    cukiln.command.insert(0, parts.forbid_namespaces(cukiln.folder))
    result = smoke(simulated_runtime(), base=parts.centos_glibc(), commands=["false"])
    kernel, command = result["probes"]
    assert (kernel["status"], kernel["devices"]) == ("passed", BOTH_GPUS)
    assert command["status"] == "skipped"
    assert "only the kernel ran" in result["reason"]

    stub = {"stubs/libcuda.so.1": parts.real_stub()}
    result = smoke(parts.real_runtime(12), stub, env={"LD_LIBRARY_PATH": "/stubs"}, status=1)
    assert assert_fails_with(result, 34, "stub")["driver"] == "/stubs/libcuda.so.1"


# make gpu-test


@pytest.fixture(scope="module")
def gpu_test(tmp_path_factory):
    """Runs `make gpu-test`, from files in which the runtimes too are simulated."""
    sys.path.append(str(PROJECT / "tests/gpu"))
    import prepare

    files = tmp_path_factory.mktemp("gpu-test")
    build = os.path.relpath(BUILD, PROJECT)
    make = ["make", "-s", "-C", PROJECT, f"BUILD={build}", f"GPU_TEST={files}"]
    subprocess.run([*make, "gpu-test-files"], check=True)
    prepare.write_images(files / "images", simulated_runtime)
    shutil.rmtree(files / "slimmed", ignore_errors=True)  # only a real driver can launch these

    def run(cukiln, *wrapper):
        # Without the host's Python, whose frameworks cannot use a simulated driver.
        (cukiln.folder / "bin").mkdir()
        for tool in "make sh tar gzip mktemp ln rm sed grep cat true".split():
            (cukiln.folder / "bin" / tool).symlink_to(shutil.which(tool))
        env = {**cukiln.env, "PATH": str(cukiln.folder / "bin"), "TMPDIR": str(cukiln.folder)}
        return subprocess.run(
            [*wrapper, *make, "gpu-test"], env=env, capture_output=True, text=True
        )

    yield run
    shutil.rmtree(files)


def test_gpu_test_passes_on_the_simulated_driver(cukiln, driver, gpu_test):
    assert "13 passed, 0 failed" in gpu_test(cukiln).stdout


def test_gpu_test_passes_without_namespaces_on_an_older_driver(cukiln, gpu_test):
    parts.use_simulated_driver(cukiln, cuda=12040)
    output = gpu_test(cukiln, parts.forbid_namespaces(cukiln.folder)).stdout
    assert "runtime-13, without namespaces: refused" in output
    assert "6 passed, 0 failed" in output


@needs_no_gpu
def test_gpu_test_fails_without_a_gpu(cukiln, gpu_test):
    result = gpu_test(cukiln)
    assert result.returncode != 0
    assert "this test needs a GPU" in result.stderr
