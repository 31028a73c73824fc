"""--slim, on nvcc's output. tests/unit/slim_test.c has the choice of entries, byte for byte."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest
from harness import PROJECT, conda_prefix
from hosts import RANGES
from images import Link, layers_of, skopeo_inspect, tar_of, umoci_unpack, write_layout
from lab import Lab
from pip_project import PipProject
from smoke_parts import debian_glibc, shell_files, use_simulated_driver
from wheels import record_fields

sys.path += [str(PROJECT / "tests/gpu"), str(PROJECT / "tests/stacks")]
import compare_slim  # noqa: E402
import slimmed  # noqa: E402

UNGATED = ("--no-check", "--smoke", "off")


@pytest.fixture(scope="module")
def whole():
    return slimmed.whole_library().read_bytes()


@pytest.fixture
def project(cukiln, busybox, whole):
    """project(*flags, **keys) builds a recipe for a T4 that copies the library to /lib."""
    (cukiln.folder / "libk.so.1.0").write_bytes(whole)

    def build(*flags, status=0, builder=cukiln, **keys):
        copy = {"copy": {"from": "libk.so.1.0", "to": "/lib/"}}
        recipe = {"base": busybox, "target": {"gpus": ["T4"]}, "steps": [copy], **keys}
        name = () if "-t" in flags else ("-t", "slim")
        ungated = ("--no-check",) if "--smoke" in flags else UNGATED
        return builder.build(json.dumps(recipe), *ungated, *name, *flags, status=status)

    return build


def unpack(cukiln, image):
    folder = cukiln.folder / "unpacked"
    shutil.rmtree(folder, ignore_errors=True)
    cukiln("push", image, "oci:pushed:image")
    return umoci_unpack(f"oci:{cukiln.folder}/pushed:image", folder)


def rewritten(result):
    return [file["path"] for file in result["slim"]["rewritten"]]


def without_fatbins(path):
    data = bytearray(path.read_bytes())
    table = subprocess.check_output(["readelf", "-SW", path], text=True)
    sections = re.findall(r"(?:\.nv_fatbin|__nv_relfatbin) +PROGBITS +\w+ (\w+) (\w+)", table)
    assert len(sections) == 2
    for offset, size in ((int(offset, 16), int(size, 16)) for offset, size in sections):
        data[offset : offset + size] = bytes(size)
    return data


def test_cuobjdump_finds_the_same_code_for_the_target(cukiln, project, debian):
    cuobjdump = conda_prefix("cuobjdump", "cuda-cuobjdump", no_deps=True) / "bin/cuobjdump"
    assert project("-t", "whole", base=debian)["slim"] is None
    images = {
        gpu: project("-t", gpu, "--slim", "--gpu", gpu, base=debian)["slim"]
        for gpu in ("t4", "a10", "h100", "b200")
    }
    for _, count, differing in compare_slim.compare(cukiln, "whole", images, cuobjdump):
        assert count >= 6 and not differing
    # The comparison can fail.
    crossed = {"h100": images["t4"]}
    assert all(result[2] for result in compare_slim.compare(cukiln, "whole", crossed, cuobjdump))

    left = compare_slim.extract(cukiln, "t4", cuobjdump, ["/usr/lib/libk.so.1.0"], range(75, 122))
    assert {name for name, _ in left["/usr/lib/libk.so.1.0"]} == {"sm_75.cubin", "sm_75.ptx"}


def test_only_the_fatbins_change_and_trees_get_holes(cukiln, fresh, project, whole):
    script = "mkdir /lib; cd /lib; cp /run/secrets/library libk.so.1.0; ln libk.so.1.0 twin"
    steps = [{"run": f"{script}; chown app twin; chmod 4750 twin", "secrets": ["library"]}]
    secret = ["--secret", "id=library,src=libk.so.1.0", "--ignore", "credential:library"]
    result = project("--slim", ".", *secret, steps=steps)
    assert "experimental" in result["log"]
    assert rewritten(result) == ["/lib/libk.so.1.0"]

    library = unpack(cukiln, "slim") / "lib/libk.so.1.0"
    assert library.read_bytes() != whole
    assert without_fatbins(library) == without_fatbins(cukiln.folder / "libk.so.1.0")
    status = library.stat()
    assert (status.st_uid, status.st_mode, status.st_nlink) == (1000, 0o104750, 2)
    assert status.st_mtime == library.parent.stat().st_mtime == 946684800

    for store, image in ((cukiln, "slim"), (fresh, "oci:pushed:image")):
        blocks = int(store.shell(image, "stat -c %b /lib/twin"))
        assert blocks * 512 < len(whole) - result["slim"]["size"] / 3


def test_check_tells_the_saving_and_fails_other_gpus(cukiln, project):
    project("-t", "whole")
    result = project(slim=True)
    size = result["slim"]["size"]
    saving = {"gpus": ["T4"], "size": size, "size_with_base": size}
    assert cukiln.json("check", "whole", status=None)["slim_savings"] == [saving]
    assert "--slim would save" in cukiln("check", "whole", status=None).stdout
    project("-t", "untargeted", target=None)
    examples = cukiln.json("check", "untargeted", status=None)["slim_savings"]
    assert [example["gpus"] for example in examples] == [["T4"], ["A100"], ["H100"]]

    def judge(image, *flags):
        report = cukiln.json("check", image, *flags, status=None)
        return report, {finding["rule"]: finding for finding in report["findings"]}

    report, findings = judge("slim")
    assert report["slim_savings"] == [] and "slimmed" not in findings
    assert (report["slimmed"]["size"], report["slimmed"]["files"]) == (size, 1)
    assert "slimmed" not in judge("slim", "--gpu", "RTX 2080")[1]
    assert "slimmed" not in judge("whole", "--gpu", "A100")[1]
    for flags in ([], ["--quick"]):
        report, findings = judge("slim", "--gpu", "A100", "--gpu", "T4", *flags)
        assert report["verdict"] == "fail" and "no-gpu-code" not in findings
        assert findings["slimmed"]["nodes"] == ["A100"]
        assert re.search(r"sm_80, .* capability 7\.5", findings["slimmed"]["message"])
    assert judge("slim", "--gpu", "A100", "--ignore", "slimmed")[1]["slimmed"]["waived"]


def test_an_image_on_a_slimmed_one_inherits_its_limits(cukiln, project):
    project("--slim", "--gpu", "T4", "--gpu", "A100", "-o", "oci:parent:1")
    child = {"base": "oci:parent:1", "target": {"gpus": ["H100"]}}
    refused = cukiln.build(json.dumps(child), "--smoke", "off", status=1)
    assert "slimmed" in refused["error"]["message"]

    project("--slim", "--gpu", "A100", "--gpu", "H100", base="oci:parent:1")
    record = cukiln.json("check", "--quick", "slim", status=1)["slimmed"]
    assert (record["capabilities"], record["files"]) == (["8.0"], 2)


def test_patterns_and_known_cases_spare_files(cukiln, project, whole):
    names = ["a/libx.so.1.2", "cuda-13/liby.so", "b/libcuda.so.1", "c/libz.so", "d/libw.so"]
    for name in names:
        cukiln.write(f"files/{name}", "").write_bytes(whole)
    cukiln.write("files/c/.libz.so.hmac", "0")
    (cukiln.folder / "files/a/libx.so.1").symlink_to("libx.so.1.2")
    steps = [{"run": "ln -s cuda-13 /cuda"}, {"copy": {"from": "files", "to": "/"}}]

    result = project("--slim-keep", "/cuda/", steps=steps, slim={"keep": ["libx.so.1"]})
    assert rewritten(result) == ["/d/libw.so"]
    assert {file["path"][1:] for file in result["slim"]["spared"]} == set(names[:-1])
    assert (unpack(cukiln, "slim") / names[0]).read_bytes() == whole
    assert "no pattern to keep" in project(slim={"keep": "libq*"})["log"]
    assert project("--slim=false", slim=True)["slim"] is None
    assert project("--slim", "false", slim=True)["slim"] is None


@pytest.mark.parametrize(
    ("flags", "keys", "words"),
    [
        (["--slim"], {"target": None}, "needs a target that names its GPUs"),
        ([], {"slim": True, "target": [{"gpus": "T4"}, {"driver": 550}]}, "every node's GPUs"),
        (["--slim=most"], {}, "--slim: 'most' is not a way to slim"),
        ([], {"slim": {"kep": []}}, "did you mean 'keep'"),
        ([], {"slim": ["libk*"]}, "cukiln.yaml:1:"),
        (["--slim-keep", "libk*"], {}, "--slim-keep needs --slim"),
    ],
)
def test_mistakes_are_named(project, flags, keys, words):
    assert words in str(project(*flags, status=2, **keys)["error"])


def test_all_rewrites_only_the_base_layers_that_need_it(cukiln, fresh, project, whole, registry):
    def sums(content):
        return f"{hashlib.md5(content).hexdigest()}  lib/libk.so.1\n{'0' * 32}  lib/other\n"

    md5sums = "var/lib/dpkg/info/libk.md5sums"
    layers = [
        {**shell_files(), "lib": Link("usr/lib")},
        {"usr/lib/libk.so.1": whole, md5sums: sums(whole)},
        {"etc/unrelated": ""},
        {md5sums: sums(whole)},
    ]
    base = write_layout(cukiln.folder / "base", *map(tar_of, layers))
    cukiln("push", base, f"{registry.host}/slim-base:1")
    keys = {"base": f"{registry.host}/slim-base:1", "steps": [{"run": "cat /lib/libk.so.1 >/copy"}]}
    plain = project("--slim", **keys | {"steps": []})
    assert rewritten(plain) == [] and "--slim=all" in plain["log"]
    (saving,) = cukiln.json("check", "slim", status=None)["slim_savings"]

    name = f"{registry.host}/slim-all:1"
    result = project("--slim=all", "-t", name, "--push", **keys)
    assert (saving["size"], saving["size_with_base"]) == (0, result["slim"]["size"])
    same = [ours == theirs for ours, theirs in zip(result["layers"], plain["layers"], strict=False)]
    assert same == [True, False, True, False]
    root = umoci_unpack(f"docker://{name}", cukiln.folder / "pulled")
    library = (root / "usr/lib/libk.so.1").read_bytes()
    assert (root / "copy").read_bytes() == library != whole
    assert (root / md5sums).read_text() == sums(library)
    assert "io.cukiln.slim" in skopeo_inspect(f"docker://{name}")["Labels"]

    again = project(slim="all", **keys)
    assert again["log"].count("cached") == 2
    cold = project("--jobs", "1", slim={"mode": "all"}, builder=fresh, **keys)
    assert cold["digest"] == again["digest"] == result["digest"]


def test_records_in_a_lower_layer_are_updated_reproducibly(cukiln, project, whole):
    """Changing a file's mode copies it into the step, without the record that lists it."""
    files = shell_files()
    for name in ("a", "b"):
        files[f"lib/lib{name}.so"] = whole
        files[f"var/lib/dpkg/info/{name}.md5sums"] = f"{'0' * 32}  lib/lib{name}.so\n"
    base = write_layout(cukiln.folder / "base", files)
    project("--slim", base=base, steps=[{"run": "busybox chmod 644 /lib/lib?.so"}])
    script = "cd /; busybox md5sum -c var/lib/dpkg/info/*; busybox stat -c %Y var/lib/dpkg/info"
    assert cukiln.shell("slim", script) == "lib/liba.so: OK\nlib/libb.so: OK\n0\n"


@pytest.mark.parametrize("ranges", [RANGES, ""])
def test_an_ordinary_user_slims_what_another_owns(ordinary, whole, ranges):
    user = ordinary(ranges)
    (user.folder / "libk.so").write_bytes(whole)
    copy = {"from": "libk.so", "to": "/lib/", "chown": "app", "chmod": "444"}
    recipe = {"base": "rootfs:base", "steps": [{"copy": copy}], "target": {"gpus": "T4"}}
    assert user.build(json.dumps(recipe), *UNGATED, "--slim", "-o", "oci:out")["slim"]["files"] == 1
    with tarfile.open(layers_of(user.folder / "out")[-1]) as layer:
        library = layer.getmember("lib/libk.so")
    assert (library.uid, library.mode) == (1000, 0o444)


def test_a_build_host_outside_the_target_skips_the_smoke_test(cukiln, project):
    use_simulated_driver(cukiln)  # with an sm_80 and an sm_90
    base = write_layout(cukiln.folder / "base", debian_glibc())

    def smoke(mode, *gpus, status=0):
        flags = ["--smoke", mode, *(f"--gpu={gpu}" for gpu in gpus)]
        return project(*flags, base=base, slim=True, status=status)["smoke"]

    assert smoke("auto", "A100", "H100")["status"] == "passed"
    for result in (smoke("auto", "A100"), smoke("require", "A100", status=4)):
        assert result["status"] == "skipped"
        assert re.search(r"slimmed for other GPUs .*\(sm_90\)", result["reason"])


def test_a_dockerfile_slims_what_reaches_the_image_and_caches_it(cukiln, fresh, busybox, whole):
    (cukiln.folder / "libk.so").write_bytes(whole)
    cukiln.write(
        "Dockerfile",
        f"""
        FROM {busybox} AS builder
        COPY libk.so /built/
        RUN sha256sum /built/libk.so > /built/sum
        FROM {busybox} AS parent
        COPY --from=builder /built /lib
        FROM parent
        LABEL name=value
        """,
    )
    flags = [*UNGATED, "--slim", "--gpu", "T4", "-t", "slim"]
    first = cukiln.json("build", *flags, "--cache-to", "oci:cache")
    assert rewritten(first) == ["/lib/libk.so"]
    assert cukiln.shell("slim", "cat /lib/sum").startswith(hashlib.sha256(whole).hexdigest())
    assert cukiln.json("check", "--quick", "slim", status=None)["slimmed"]["files"] == 1

    elsewhere = fresh("build", "--json", *flags, "--cache-from", "oci:cache")
    assert re.search(r"COPY --from.*\n +cached", elsewhere.stderr), elsewhere.stderr
    second = json.loads(elsewhere.stdout)
    assert (second["digest"], second["slim"]) == (first["digest"], first["slim"])


def test_conda_packages_stay_cached_whole_and_their_hashes_true(fresh, debian, whole):
    def inode():
        return lab.shell("stat -c %i /opt/conda/lib/libk.so.1 /opt/conda/conda-meta/k-*")

    record = "lib/python3.12/site-packages/k-1.0.dist-info/RECORD"
    files = {"lib/libk.so.1": whole, record: f"../../libk.so.1,{record_fields(whole)}\r\n"}
    with Lab(fresh, debian) as lab:
        lab.add("k", files=files)
        lab.add("other")
        lab.recipe({"conda": ["k"]})
        lab.build("--slim", "--gpu", "T4")
        first = inode()
        lab.recipe({"conda": ["k", "other"]})
        warm = lab.build("--slim", "--gpu", "T4")
        assert inode() == first

        fresh("push", "lab", "oci:pushed")
        with tarfile.open(layers_of(fresh.folder / "pushed")[-1]) as layer:
            seen = {
                e.name[len("opt/conda/") :]: layer.extractfile(e).read()
                for e in layer
                if e.isfile()
            }
        library = seen["lib/libk.so.1"]
        assert library != whole
        assert seen[record].decode() == f"../../libk.so.1,{record_fields(library)}\r\n"
        listed = json.loads(seen["conda-meta/k-1.0-0.json"])["paths_data"]["paths"]
        assert len(listed) == 2
        for file in listed:
            actual = hashlib.sha256(seen[file["_path"]]).hexdigest()
            assert file["sha256"] == file["sha256_in_prefix"] == actual

        lab.server.requests.clear()
        assert lab.build("--slim", "--gpu", "A100")["layers"] != warm["layers"]
        lab.build()
        assert not lab.downloads()
        assert hashlib.sha256(whole).hexdigest() in lab.shell("sha256sum /opt/conda/lib/libk.so.1")
        assert lab.build("--slim", "--gpu", "T4", "--no-cache")["digest"] == warm["digest"]


def test_each_target_keeps_its_package_layers(fresh, debian, whole):
    def blob_of(gpu, *packages):
        lab.recipe({"conda": ["large", *packages]})
        (layer,) = (
            layer
            for layer in lab.build("--slim", "--gpu", gpu)["layers"]
            if layer["packages"] == ["large"]
        )
        blob = fresh.store / "blobs" / layer["digest"].replace(":", "/")
        return layer["digest"], blob.stat().st_ino

    with Lab(fresh, debian) as lab:
        lab.add("large", files={"lib/libk.so": whole + bytes(33 << 20)})
        lab.add("small")
        t4, a100 = blob_of("T4"), blob_of("A100")
        assert t4 != a100
        assert (blob_of("T4", "small"), blob_of("A100", "small")) == (t4, a100)


def test_a_wheels_record_stays_true(cukiln, debian_python, whole):
    with PipProject(cukiln, debian_python) as project:
        project.index.add("k", files={"k/libk.so": whole, "k-1.0.data/scripts/tool": whole})
        result = project.build({"pip": ["k"]}, flags=["--slim", "--gpu", "T4"])
        assert result["slim"]["files"] == 2
        files = project.added_files()
    (record,) = (data.decode() for path, data in files.items() if path.endswith("/RECORD"))
    slim = record_fields(files["usr/local/bin/tool"])
    assert slim != record_fields(whole)
    assert f"k/libk.so,{slim}\n" in record and f"/bin/tool,{slim}\n" in record


@pytest.mark.skipif(os.path.exists("/dev/nvidiactl"), reason="on a GPU host, run make gpu-test")
@pytest.mark.usefixtures("whole")
def test_the_real_runtime_registers_the_gpu_tests_libraries(tmp_path):
    """That is as far as a launch gets without a driver."""
    slimmed.write_files(tmp_path)
    for name in ("whole", *slimmed.GPUS):
        command = [tmp_path / "launch", tmp_path / name / slimmed.LIBRARY, *slimmed.VARIANTS]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        assert output == "".join(f"{variant}: CUDA error 35\n" for variant in slimmed.VARIANTS)
