"""The report of `cukiln check` in each form, its flags, and where it takes images from."""

import os
import random
import re
import shutil
from xml.etree import ElementTree

import check_parts as parts
import pytest
from check_parts import SITE, TORCH_CUDA, image_of, runtime, torch
from images import skopeo_copy, skopeo_inspect, write_layout

NODES = ["--node", "T4@535.183.01", "--node", "A100@580", "--node", "GTX 1070@575"]
MEGABYTE = 1000 * 1000


@pytest.fixture
def stack(cukiln):
    return image_of(cukiln.folder / "stack", torch("sm_75", "compute_75"))


@pytest.fixture
def cuda12(cukiln):
    return image_of(cukiln.folder / "cuda12", runtime(12))


def rules_of(report):
    return [finding["rule"] for finding in report["findings"]]


def table_rows(text):
    return [re.split(r" {3,}", line.strip()) for line in text.splitlines()]


def test_report_leads_with_the_verdict_and_the_nodes(cukiln, stack):
    result = cukiln("check", stack, *NODES, status=1)
    lines = table_rows(result.stdout)
    assert lines[0] == [f"FAIL  {stack} will not run on 1 of 3 nodes"]
    assert lines[2] == ["1 failure, 1 warning"]
    assert lines[4:8] == [
        ["Node", "PyTorch 2.8.0+cu129", "Driver"],
        ["T4 on driver 535.183.01", "native code", "minor-version compatibility"],
        ["GTX 1070 on driver 575.51.03", "will not run", "new enough"],
        ["A100 on driver 580.65.06", "JIT from PTX", "new enough"],
    ]
    assert ["CUDA Runtime", "12.9.79", "pip", f"/{SITE}/nvidia/cuda_runtime/lib"] in lines
    assert "Where it can run" not in result.stdout
    assert "error: the image fails the check: no-gpu-code" in result.stderr


def test_without_a_target_the_range_is_shown(cukiln):
    image = image_of(cukiln.folder / "image", torch("sm_80", "sm_90", "compute_90"))
    text = cukiln("check", image).stdout
    assert "driver 575.51.03 or newer, or from 525.60.13 by minor-version" in text
    assert ["3.5 (K40) to 7.5 (T4)", "will not run"] in table_rows(text)
    assert ["8.0 (A100) to 9.0 (H100)", "native code"] in table_rows(text)
    assert ["10.0 (B200) to 12.1 (GB10)", "JIT from PTX"] in table_rows(text)


def test_json_has_the_contract_and_the_inventory(cukiln, stack):
    report = cukiln.json("check", stack, *NODES, status=1)
    blobs = cukiln.folder / "stack/blobs/sha256"
    layers = [blob for blob in blobs.iterdir() if blob.read_bytes()[:2] == b"\x1f\x8b"]
    assert report["size"] == sum(layer.stat().st_size for layer in layers)
    assert (report["verdict"], report["cuda"]) == ("fail", "12.9")
    assert report["findings"][0]["path"] == f"/{TORCH_CUDA}"
    assert [node["frameworks"][0]["support"] for node in report["nodes"]] == [
        "native",
        "none",
        "jit",
    ]
    assert [each["name"] for each in report["inventory"]["frameworks"]] == ["torch"]
    assert "no-gpu-code" in report["error"]["message"]


def test_poetrys_environment_is_installed_and_other_cached_copies_are_not(cukiln):
    poetry = "root/.cache/pypoetry/virtualenvs/app/lib/python3.12/site-packages"
    copies = [
        {path.replace(SITE, site): data for path, data in torch().items()}
        for site in (poetry, "root/.cache/uv/archive-v0/a/lib/python3.12/site-packages")
    ]
    image = image_of(cukiln.folder / "image", *copies)
    (finding,) = cukiln.json("check", image, "--gpu", "P100", status=1)["findings"]
    assert finding["rule"] == "no-gpu-code"
    assert finding["paths"] == [f"/{poetry}/torch/lib/libtorch_cuda.so"]


def test_repeated_findings_are_grouped(cukiln):
    broken = {f"opt/lib{i}.so": parts.runtime_bytes(12)[:2000] for i in range(9)}
    image = image_of(cukiln.folder / "image", runtime(13), broken)
    target = ["--driver", "535", "--gpu", "T4", "--gpu", "L4"]
    old, malformed = cukiln.json("check", image, *target, status=1)["findings"]
    assert (len(old["nodes"]), len(malformed["paths"])) == (2, 9)
    assert "and 6 more" in cukiln("check", image).stdout


def test_waived_findings_are_shown_and_do_not_count(cukiln, stack):
    flags = [*NODES, "--fail-on", "warn", "--ignore", "NO-GPU-CODE:torch/lib"]
    assert "check: ptx-only\n" in cukiln("check", stack, *flags, status=1).stderr
    report = cukiln.json("check", stack, *flags, "--ignore", "ptx-only")
    assert report["verdict"] == "pass"
    assert [(f["level"], f["waived"]) for f in report["findings"]] == [
        ("fail", True),
        ("warn", True),
    ]
    text = cukiln("check", stack, *flags, "--ignore", "ptx-only").stdout
    assert "waived  no-gpu-code" in text
    assert text.startswith(f"PASS  {stack} passes the check, with waivers")
    assert "failure waived" in text
    cukiln("check", stack, *NODES, "--ignore", "no-gpu-code:/elsewhere", status=1)


def test_recipe_sets_limits_and_waivers_and_the_image_records_its_target(cukiln, cuda12):
    recipe = f"""
        base: {cuda12}
        target: [{{driver: "470", gpus: [T4, V100]}}]
        check:
          ignore: [{{rule: driver-too-old, gpu: T4, reason: retired in May}}]
    """
    built = cukiln.build(recipe, "--smoke", "off", "-t", "waived", status=1)
    counted, waived = built["check"]["findings"]
    assert counted["nodes"][0].startswith("V100")
    assert (waived["nodes"][0][:2], waived["reason"]) == ("T4", "retired in May")
    assert "fail driver-too-old: CUDA 12.9 needs driver 525.60.13" in built["log"]

    cukiln.build(recipe, "--smoke", "off", "-t", "waived", "--ignore", "driver-too-old")
    assert rules_of(cukiln.json("check", "waived", status=1)) == ["driver-too-old"]
    nodes = cukiln.json("check", "waived", "--driver", "575")["nodes"]
    assert [node["gpu"] for node in nodes] == ["V100", "T4"]


def test_a_step_that_drops_the_gke_folder_is_noticed(cukiln):
    env = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64"}
    base = image_of(cukiln.folder / "base", runtime(12), env=env)
    built = cukiln.build(f"base: {base}\nenv: {{LD_LIBRARY_PATH: /opt}}", "--smoke", "off")
    (finding,) = built["check"]["findings"]
    assert finding["fix"].endswith('env: {LD_LIBRARY_PATH: "/usr/local/nvidia/lib64:/opt"}')


def test_where_the_bytes_are(cukiln):
    cublas = parts.library("libcublas.so.12", "char weights[2000000] = { 1 };")
    wheel = parts.package(
        "nvidia-cublas-cu12", "12.9.1", {f"{SITE}/nvidia/libcublas.so.12": cublas}
    )
    first = {
        "usr/local/cuda/lib64/libcublas.so.12": cublas,
        "root/.cache/pip/http/a": bytes(3 * MEGABYTE),
        "data.tar": bytes(4 * MEGABYTE),
    }
    image = image_of(cukiln.folder / "image", first, {**wheel, ".wh.data.tar": ""})
    space = cukiln.json("check", image)["space"]
    assert space["packages"][0]["name"] == "nvidia-cublas-cu12"
    assert [(waste["kind"], waste["size"], waste["paths"][0]) for waste in space["waste"]] == [
        ("hidden", 4 * MEGABYTE, "/data.tar"),
        ("cache", 3 * MEGABYTE, "/root/.cache/pip"),
        ("duplicate", len(cublas), "/usr/local/cuda/lib64/libcublas.so.12"),
    ]
    assert "cuBLAS is here 2 times" in cukiln("check", image).stdout


@pytest.mark.parametrize(
    "sign, is_cache", [("urls.txt", True), ("a-1-0/info/index.json", True), ("default.nix", False)]
)
def test_a_folder_called_pkgs_is_a_cache_only_if_conda_made_it(cukiln, sign, is_cache):
    files = {"opt/x/pkgs/large": bytes(2 * MEGABYTE), f"opt/x/pkgs/{sign}": ""}
    waste = cukiln.json("check", write_layout(cukiln.folder / "image", files))["space"]["waste"]
    assert [each["paths"] for each in waste] == ([["/opt/x/pkgs"]] if is_cache else [])


def test_a_finding_about_several_files_has_a_fix_for_each(cukiln):
    driver = parts.library("libcuda.so.1", "int ioctl(); int cuInit() { return ioctl(); }")
    paths = [f"/opt/{name}/libcuda.so.535.54.03" for name in "ab"]
    listed = {"etc/ld.so.conf": "/opt/a\n/opt/b\n"}
    image = image_of(cukiln.folder / "image", {**listed, **dict.fromkeys(paths, driver)})
    findings = cukiln.json("check", image, status=None)["findings"]
    (finding,) = [each for each in findings if each["rule"] == "baked-driver"]
    advice, *commands = finding["fix"].splitlines()
    assert commands == [f"RUN rm {path}" for path in paths]
    assert finding["fixes"] == [f"{advice}\n{command}" for command in commands]
    for form in ("text", "markdown", "github", "junit"):
        page = cukiln("check", image, "--format", form, status=None).stdout
        assert [page.count(part) for part in (advice, *commands)] == [1, 1, 1], page


def test_growth_is_measured_against_the_baseline(cukiln):
    old = write_layout(cukiln.folder / "old", {"a": os.urandom(MEGABYTE)})
    new = write_layout(cukiln.folder / "new", {"a": os.urandom(MEGABYTE * 11 // 10)})
    for limit, status in [("9%", 1), ("11 %", 0), ("90kB", 1), ("110kB", 0), ("0", 1)]:
        cukiln("check", new, "--baseline", old, "--max-growth", limit, status=status)
    assert f"100 kB smaller than {new}" in cukiln("check", old, "--baseline", new).stdout


def test_remote_image_is_read_once_and_quick_reads_no_layer(fresh, registry):
    env = {"CUDA_VERSION": "11.8.0", "NVIDIA_REQUIRE_CUDA": "cuda>=11.4"}
    local = image_of(fresh.folder / "image", runtime(13), env=env)
    remote = f"{registry.host}/check/remote:1"
    skopeo_copy(local, f"docker://{remote}")

    links = registry.folder / "data/docker/registry/v2/repositories/check/remote/_layers/sha256"
    layers = [links / digest.removeprefix("sha256:") for digest in skopeo_inspect(local)["Layers"]]

    def cuda_found(*flags, status):
        return fresh.json("check", remote, "--driver", "535", *flags, status=status)["cuda"]

    assert cuda_found(status=1) == "13.0"
    for layer in layers:
        shutil.rmtree(layer)
    assert cuda_found(status=1) == "13.0"

    shutil.rmtree(fresh.store)
    fresh("check", remote, status=3)
    assert cuda_found("--quick", status=0) == "11.8"
    report = fresh.json("check", remote, "--quick", "--max-size", "1kB", status=1)
    assert rules_of(report) == ["max-size"]


HOSTILE = "a\n::error::x\x1b[2J|`<b>&]]>%0A\udcff"


@pytest.fixture
def hostile(cukiln):
    """An image whose one finding has a path with every form's special characters in it."""
    files = {f"opt/{HOSTILE}.so": parts.runtime_bytes(12)[:2000]}
    return image_of(cukiln.folder / "hostile", runtime(12), files)


def test_text_cannot_steer_the_terminal(cukiln, hostile):
    text = cukiln("check", hostile).stdout
    assert "/opt/a?::error::x?[2J|`<b>&]]>%0A" in text
    assert "\x1b" not in text


def test_github_has_one_command_for_each_finding(cukiln, hostile):
    flags = ["--driver", "470", "--format", "github"]
    lines = cukiln("check", hostile, *flags, status=1).stdout.splitlines()
    assert [line.split("::")[1] for line in lines] == [
        "notice title=cukiln check",
        "error title=cukiln driver-too-old",
        "warning title=cukiln malformed-binary",
    ]
    assert "/opt/a%0A::error::x?[2J|`<b>&]]>%250A" in lines[2]


def test_junit_is_well_formed_and_follows_fail_on(cukiln, hostile):
    def outcomes(*flags):
        flags = ["--driver", "470", "--format", "junit", *flags]
        suite = ElementTree.fromstring(cukiln("check", hostile, *flags, status=1).stdout)
        assert int(suite.get("failures")) == len(suite.findall("*/failure"))
        assert "|`<b>&]]>" in "".join(suite.itertext())
        return {case.get("name"): case[0].tag for case in suite if len(case)}

    assert outcomes() == {"driver-too-old": "failure", "malformed-binary": "system-out"}
    assert outcomes("--fail-on", "warn", "--ignore", "driver-too-old") == {
        "driver-too-old": "skipped",
        "malformed-binary": "failure",
    }


def test_markdown_keeps_names_as_text(cukiln, hostile):
    text = cukiln("check", hostile, "--node", "T4@575", "--format", "markdown").stdout
    assert text.startswith("## **WARN** ")
    assert "| Node | CUDA Runtime 12.9.79 | Driver |\n|---|---|---|\n| T4 on driver" in text
    assert "- in: `` /opt/a?::error::x?[2J|`<b>&]]>%0A" in text

    named = parts.package("a", "1|<b>*", {f"{SITE}/a.py": ""})
    text = cukiln("check", image_of(cukiln.folder / "named", named), "--format", "markdown").stdout
    assert r"| a | 1\|\<b\>\* | pip |" in text


def test_damaged_frameworks_never_crash_the_rules(cukiln):
    files, generator = torch(), random.Random(1)
    damaged = {}
    for i in range(60):
        elf = bytearray(files[TORCH_CUDA])
        for _ in range(8):
            elf[generator.randrange(4, 2500 if i % 2 else len(elf))] = generator.randrange(256)
        copy = {**files, TORCH_CUDA: bytes(elf[: generator.choice([20, 700, len(elf)])])}
        damaged |= {f"env{i}/{path}": data for path, data in copy.items() if "/torch/" in path}
    image = image_of(cukiln.folder / "image", damaged)
    assert "malformed-binary" in rules_of(cukiln.json("check", image, *NODES, status=1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--ignore", "no-gpu-cod"], "did you mean 'no-gpu-code'?"),
        (["--ignore", ""], "the rules are wrong-platform, "),
        (["--ignore", "max-size:"], "--ignore: the path is empty"),
        (["--max-size", "big"], "--max-size: 'big' is not a size"),
        (["--cuda", "twelve"], "--cuda: "),
        (["--fail-on", "error"], "write warn or fail"),
        (["--format", "xml"], "text, markdown, github or junit"),
        (["--format", "junit", "--json"], "exclude each other"),
        (["--max-growth", "5%"], "needs --baseline"),
        (["--baseline", "x", "--max-growth", "-5%"], "200MB or 5%"),
    ],
)
def test_bad_flags_are_refused_before_any_image_is_read(cukiln, flags, message):
    assert message in cukiln("check", "oci:absent", *flags, status=2).stderr


def test_a_note_is_shown_and_stops_no_gate(cukiln):
    image = image_of(cukiln.folder / "image", runtime(12), env={"NVIDIA_VISIBLE_DEVICES": None})
    gate = ["check", image, "--fail-on", "warn"]
    text = cukiln(*gate).stdout
    assert text.startswith("PASS") and "1 note" in text and "note    nvidia-variables" in text
    assert "::notice title=cukiln nvidia-variables" in cukiln(*gate, "--format", "github").stdout
    assert 'failures="0"' in cukiln(*gate, "--format", "junit").stdout
