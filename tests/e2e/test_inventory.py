"""The inventory of small real files, judged by glibc's loader and by cuobjdump."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PROJECT, conda_prefix
from images import Link, layers_of, skopeo_copy, tar_of, write_layout

sys.path.append(str(PROJECT / "tests/stacks"))
import compare  # noqa: E402

LIBDIR = "/lib/x86_64-linux-gnu"


@pytest.fixture
def library(tmp_path):
    """library(soname, *linker_flags) compiles one. `needs` are libraries made before."""

    def make(soname, *flags, needs=(), source="int x;"):
        output = tmp_path / f"{len(list(tmp_path.glob('*.so')))}.so"
        command = ["cc", "-shared", "-fPIC", "-o", output, "-xc", "-", "-xnone"]
        linker = ",".join(["-Wl,--no-as-needed,-soname", soname, *flags])
        subprocess.run([*command, linker, *needs], input=source, text=True, check=True)
        return output

    return make


@pytest.fixture(scope="module")
def system():
    """A layer with the host's glibc, a shell, and an ldd that asks that loader."""
    loader = f"{LIBDIR}/ld-linux-x86-64.so.2"
    names = ["ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0"]
    return tar_of(
        {f"{LIBDIR}/{name}": Path(LIBDIR, name).resolve() for name in [*names, "librt.so.1"]}
        | {f"/bin/{name}": Link("busybox") for name in ("sh", "readlink")}
        | {
            "/bin/busybox": Path("/bin/busybox"),
            "/lib64/ld-linux-x86-64.so.2": Link(loader),
            "/bin/ldd": f'#!/bin/sh\nLD_TRACE_LOADED_OBJECTS=1 exec {loader} "$1"',
        }
    )


def inspect(cukiln, address):
    return compare.Image(["env", f"CUKILN_STORE={cukiln.store}", *cukiln.command], address)


def binaries_of(cukiln, address):
    report = cukiln.json("check", "--binaries", address, status=None)
    return {binary["path"]: binary for binary in report["inventory"]["binaries"]}


def ld_so_cache(root, files, cache_format):
    for path, source in files.items():
        (root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / path.lstrip("/"))
    (root / "etc").mkdir()
    (root / "etc/ld.so.conf").write_text("\n".join(str(Path(path).parent) for path in files))
    subprocess.run(["/sbin/ldconfig", "-r", root, "-X", "-c", cache_format], check=True)
    return root / "etc/ld.so.cache"


@pytest.mark.parametrize("cache_format", ["new", "compat"])
def test_libraries_resolve_as_in_glibc(cukiln, system, library, cache_format):
    a, b, c, gone = (library(f"lib{name}.so.1") for name in ("a", "b", "c", "gone"))
    middle = library("libmiddle.so.1", needs=[b])
    guarded = library("libguarded.so.1", "--enable-new-dtags,-rpath,/nowhere", needs=[b])
    foreign = bytearray(a.read_bytes())
    foreign[18] = 183  # EM_AARCH64
    cached = {"/cached/libc.so.1": c, "/cached/liba.so.1": a, "/stale/libgone.so.1": gone}

    def versioned(version):
        script = cukiln.write("versions", f"{version} {{ f; }};")
        return library("libv.so.1", f"--version-script={script}", source="void f(void) {}")

    def user(tags, path, *needs):
        return library("user.so", f"--{tags}-new-dtags,-rpath,{path}", needs=needs)

    files = {
        "/etc/ld.so.cache": ld_so_cache(cukiln.folder / "root", cached, cache_format),
        "/cached/libc.so.1": c,
        "/cached/liba.so.1": a,
        "/foreign/liba.so.1": bytes(foreign),
        "/path/liba.so.1": a,
        "/path/libv.so.1": versioned("V1"),
        "/own/liba.so.1": a,
        "/own/libb.so.1": b,
        "/own/libmiddle.so.1": middle,
        "/own/libguarded.so.1": guarded,
        "/opt/lib/x86_64-linux-gnu/libb.so.1": b,
        "/app/link": Link("../own/deeper"),
        "/own/deeper/file": "",
        "/app/rpath-beats-path.so": user("disable", "$ORIGIN/../own", a),
        "/app/path-beats-runpath.so": user("enable", "/own", a),
        "/app/rpath-is-inherited.so": user("disable", "${ORIGIN}/link/..", middle),
        "/app/runpath-is-not.so": user("enable", "/own", middle),
        "/app/runpath-ends-inheritance.so": user("disable", "/own", guarded),
        "/app/loaded-already.so": user("enable", "/own", middle, b),
        "/app/lib-token.so": user("enable", "/opt/$LIB", b),
        "/app/cache.so": user("enable", "/nowhere", c, gone),
        "/app/version.so": library(
            "user.so", needs=[versioned("V2")], source="void f(void); void g(void) { f(); }"
        ),
    }
    env = {"LD_LIBRARY_PATH": "/foreign:/path"}
    image = inspect(cukiln, write_layout(cukiln.folder / "image", system, files, env=env))
    assert list(compare.compare_with_ldd(image)) == []

    binaries = {binary["path"]: binary for binary in image.inventory["binaries"]}
    routes = {
        Path(path).stem: [load["from"] for load in binary["loads"] if ".so.1" in load["name"]]
        for path, binary in binaries.items()
        if path.startswith("/app/")
    }
    assert routes == {
        "rpath-beats-path": ["RPATH"],
        "path-beats-runpath": ["LD_LIBRARY_PATH"],
        "rpath-is-inherited": ["RPATH", "RPATH"],
        "runpath-is-not": ["RUNPATH", "nowhere"],
        "runpath-ends-inheritance": ["RPATH", "nowhere"],
        "loaded-already": ["RUNPATH", "RUNPATH"],
        "lib-token": ["RUNPATH"],
        "cache": ["ld.so.cache", "nowhere"],
        "version": ["LD_LIBRARY_PATH"],
    }
    assert [unmet["version"] for unmet in binaries["/app/version.so"]["unmet"]] == ["V2"]


def test_a_symbol_that_an_older_nvidia_library_lacks_is_unmet(cukiln, library):
    def nvjitlink(symbol):
        return library("libnvJitLink.so.12", "--default-symver", source=f"void {symbol}() {{}}")

    source = "void add_12_4(); void f() { add_12_4(); }"
    files = {
        "/l/libnvJitLink.so.12": nvjitlink("add_12_1"),
        "/l/user.so": library("user.so", "-rpath,/l", needs=[nvjitlink("add_12_4")], source=source),
    }
    user = binaries_of(cukiln, write_layout(cukiln.folder / "image", files))["/l/user.so"]
    assert [unmet["symbol"] for unmet in user["unmet"]] == ["add_12_4"]


def test_architectures_match_cuobjdump(cukiln, system):
    source = cukiln.write("kernel.cu", "__global__ void kernel(int *x) { *x = 1; }")
    codes = ["sm_75", "sm_90a", "sm_120f", "compute_80"]
    flags = [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in codes]
    output = cukiln.folder / "kernels.so"
    nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-cudart=none", "-Xfatbin=-compress-all"]
    subprocess.run([*nvcc, *flags, "-o", output, source], check=True)

    image = inspect(cukiln, write_layout(cukiln.folder / "image", system, {"/kernels.so": output}))
    (groups,) = [binary["fatbins"] for binary in image.inventory["binaries"] if binary["fatbins"]]
    (group,) = [group for group in groups if group["ptx_isa"]]
    assert group["code"] == codes
    ptx = subprocess.check_output(["nvcc", "-ptx", "-o", "-", source], text=True)
    assert f".version {group['ptx_isa']}\n" in ptx
    cuobjdump = conda_prefix("cuobjdump", "cuda-cuobjdump", no_deps=True) / "bin/cuobjdump"
    assert list(compare.compare_with_cuobjdump(image, str(cuobjdump))) == []


def test_damaged_libraries_have_defects(cukiln, library):
    whole = library("libx.so.1").read_bytes()
    files = {
        "/l/libwhole.so.1": whole,
        "/l/libcut.so.1": whole[:5000],
        "/l/libempty.so.1.2": "",
        "/l/libpage.so.1": "<html>",
        "/l/libscript.so": "GROUP(libwhole.so.1)",
        "/l/libwhole.so.1-gdb.py": "import gdb",
    }
    binaries = binaries_of(cukiln, write_layout(cukiln.folder / "image", files))
    assert {Path(path).name: binary["defect"] for path, binary in binaries.items()} == {
        "libwhole.so.1": None,
        "libcut.so.1": "it ends after 5000 bytes, before the end of its code and data",
        "libempty.so.1.2": "it is empty",
        "libpage.so.1": "it is not an ELF file",
    }


@pytest.fixture
def layered(fresh, library):
    runtime = library("libcudart.so.12")
    base = {"/cuda/libcudart.so.12.1.55": runtime, "/old/libcudart.so.12.0.1": runtime}
    top = {
        "/.wh.old": "",
        "/sp/libcudart.so.12": runtime,
        "/sp/nvidia_cuda_runtime_cu12-12.4.127.dist-info/RECORD": "libcudart.so.12,,",
    }
    return write_layout(fresh.folder / "image", base, top)


def runtimes(report):
    return [(item["version"], item["origin"]) for item in report["inventory"]["libraries"]]


RUNTIMES = [("12.1.55", "base"), ("12.4.127", "pip")]


def test_a_remote_image_is_streamed_once_and_not_kept(fresh, layered, registry):
    remote = f"docker://{registry.host}/inventory:1"
    skopeo_copy(layered, remote)
    for _ in range(2):
        assert runtimes(fresh.json("check", remote, status=None)) == RUNTIMES
    log = registry.log.read_text()
    for layer in layers_of(fresh.folder / "image"):
        assert log.count(f"GET /v2/inventory/blobs/sha256:{layer.name}") == 1
        assert not [path for path in fresh.store.rglob(layer.name) if "blobs" in path.parts]


def test_a_build_scans_its_base_for_later_checks(fresh, layered):
    built = fresh.build(f"base: {layered}", "--smoke", "off", "-t", "derived")
    in_base = [(version, "base") for version, _ in RUNTIMES]
    assert runtimes(built["check"]) == runtimes(fresh.json("check", "derived")) == in_base
    for layer in layers_of(fresh.folder / "image"):
        layer.unlink()
        (fresh.store / "blobs/sha256" / layer.name).unlink()
    assert runtimes(fresh.json("check", layered, status=None)) == RUNTIMES


def test_a_built_image_is_not_scanned_again(fresh, busybox):
    record = '{"name": "large", "version": "1", "files": ["share/large"]}'
    split = "mkdir -p /env/conda-meta /env/share; truncate -s 33M /env/share/large; rm /bin/vi;"
    split += f"ln /env/share/large /env/hard; echo '{record}' > /env/conda-meta/large-1-0.json;"
    split += "echo unowned > /env/share/note"
    recipe = json.dumps({"base": busybox, "steps": [{"run": split}, {"run": "rm /env/share/note"}]})
    built = fresh.build(recipe, "-t", "built", "-o", "oci:out", "--cache-to", "oci:cache")
    assert len(built["layers"]) == 5
    fresh.build(recipe, "-t", "built", "--cache-from", "oci:cache", "--store", "cached")

    for command in (["check", "--binaries"], ["inspect"]):
        streamed = fresh(*command, "--json", "oci:out", "--store", f"empty-{command[0]}")
        assert "scanned" in streamed.stderr
        for store in (fresh.store, "cached"):
            recalled = fresh(*command, "--json", "oci:out", "--store", store)
            assert "scanned" not in recalled.stderr
            assert recalled.stdout == streamed.stdout


def test_a_corrupt_layer_is_an_error_and_leaves_no_record(fresh, layered):
    blob = layers_of(fresh.folder / "image")[1]
    whole = blob.read_bytes()
    blob.write_bytes(whole[:4] + b"time" + whole[8:])  # still a valid gzip file
    assert "layer 2: " in fresh("check", layered, status=3).stderr
    blob.write_bytes(whole)
    assert runtimes(fresh.json("check", layered, status=None)) == RUNTIMES


def test_a_layer_that_is_no_archive_is_an_error(fresh):
    junk = random.Random(1).randbytes(4 << 20)  # more than the pipe holds
    result = fresh("check", write_layout(fresh.folder / "image", junk), status=3)
    assert "cannot scan layer 1" in result.stderr
    assert "pipe" not in result.stderr
