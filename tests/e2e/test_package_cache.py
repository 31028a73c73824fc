"""A changed list of packages costs only the change, and gives what a cold build would."""

import json
import os
import stat
import subprocess

import pytest
from images import umoci_unpack
from lab import Lab
from pip_project import PipProject

LARGE = "\0" * (33 << 20)


@pytest.fixture
def lab(fresh, debian):
    with Lab(fresh, debian) as lab:
        yield lab


def build_warm_and_cold(lab, *specs):
    """Gives the warm build, with the names of the packages that it downloaded."""
    lab.recipe({"conda": list(specs)})
    lab.server.requests.clear()
    warm = lab.build()
    names = sorted(path.split("/")[-1].split("-")[0] for path in lab.downloads())
    assert lab.build("--no-cache", "--jobs", "1")["digest"] == warm["digest"]
    return {**warm, "downloads": names}


def test_conda_packages_are_added_upgraded_and_removed(lab):
    script = 'ls "$PREFIX/share" > "$PREFIX/listing"; echo edited >> "$PREFIX/share/large"'
    lab.add(
        "large", files={"lib/large": LARGE, "share/large": "", "bin/.large-post-link.sh": script}
    )
    lab.add("kept", files={"lib/kept": LARGE})
    lab.add("small", "1", files={"share/small": "1", "share/only-in-1": ""})
    lab.add("small", "2", files={"share/small": "2"})
    first = build_warm_and_cold(lab, "large", "kept")

    added = build_warm_and_cold(lab, "large", "kept", "small=1")
    assert added["downloads"] == ["small"]
    new = [layer["packages"] for layer in added["layers"] if layer not in first["layers"]]
    assert new == [["small"], []]

    assert build_warm_and_cold(lab, "large", "kept", "small=2")["downloads"] == ["small"]
    seen = lab.shell("cd /opt/conda; cat listing share/large share/small")
    assert seen == "large\nsmall\nedited\n2"

    assert build_warm_and_cold(lab, "kept")["downloads"] == []
    assert lab.shell("ls /opt/conda /opt/conda/lib | xargs").split()[1:] == [
        *("conda-meta", "lib", "/opt/conda/lib:", "kept")
    ]


def test_packages_that_overwrite_each_other_are_installed_in_order(lab):
    lab.add("first", depends=[], files={"share/both": "first"})
    lab.add("second", depends=["first"], files={"share/both": "second"})
    lab.add("other")
    build_warm_and_cold(lab, "first", "other")
    together = build_warm_and_cold(lab, "second", "other")
    assert set(together["downloads"]) == {"first", "second"}
    assert lab.shell("cat /opt/conda/share/both") == "second"
    lab.recipe({"conda": ["first"]})
    lab.build()
    assert lab.shell("cat /opt/conda/share/both") == "first"


def test_packages_bring_no_folder_modes_from_another_image(lab):
    lab.add("tool", files={"share/tool/data": ""})

    def modes_after(command):
        lab.recipe({"run": f"mkdir -p /opt/conda/share; {command}"}, {"conda": ["tool"]})
        lab.build()
        return lab.shell("stat -c %a:%g /opt/conda/share/tool").strip()

    assert modes_after("mkdir -m 777 /opt/conda/share/tool") == "777:0"
    assert modes_after("true") == "755:0"
    for mode in ("2775", "2755"):
        command = f"chgrp 50 /opt/conda/share; chmod {mode} /opt/conda/share"
        assert modes_after(command) == f"{mode}:50"


def listing(root):
    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return stat.S_IMODE(path.stat().st_mode), path.is_file() and path.read_bytes()

    paths = (path for path in root.rglob("*") if path.parent.name != "conda-meta")
    return {path.relative_to(root): describe(path) for path in paths}


def test_split_layers_unpack_to_a_plain_install(lab):
    lab.add("large", files={"lib/large": LARGE, "bin/large": "#!/bin/sh"})
    lab.add("small", files={"lib/deep/small": "x", "bin/.small-post-link.sh": "touch $PREFIX/ran"})
    build_warm_and_cold(lab, "large")
    lab.recipe({"conda": ["large", "small"]})
    assert len(lab.build("-o", "oci:out:x")["layers"]) == 4

    folder = lab.cukiln.folder
    plain = [
        "micromamba",
        "create",
        "-qy",
        "--no-rc",
        "-r",
        folder / "mamba",
        "-p",
        folder / "plain",
    ]
    plain += ["-c", f"{lab.server.url}/conda-forge", "large", "small"]
    subprocess.run(plain, check=True, env={**os.environ, "HOME": str(folder)}, umask=0o022)
    root = umoci_unpack(f"oci:{folder}/out:x", folder / "back")
    assert listing(root / "opt/conda") == listing(folder / "plain")


def test_pip_packages_are_added_upgraded_and_removed(cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        for name, version in (("one", "7.1"), ("two", "7.1"), ("two", "7.2")):
            files = {"shared/__init__.py": "", f"{name}/empty/folder/": ""}
            project.index.add(name, version, files=files, script=name)

        def downloads_of(*requirements):
            project.server.requests.clear()
            warm = project.build({"pip": list(requirements)})
            cold = project.build({"pip": list(requirements)}, flags=["--no-cache", "--jobs", "1"])
            assert warm["digest"] == cold["digest"]
            return [line.split(" + ")[1] for line in warm["log"].splitlines() if " + " in line]

        assert downloads_of("one") == ["one==7.1"]
        assert downloads_of("one", "two==7.1") == ["two==7.1"]
        assert downloads_of("one", "two==7.2") == ["two==7.2"]
        assert downloads_of("two==7.1") == []
        project.settings["env"] = dict.fromkeys(
            ["PYTHONOPTIMIZE", "PYTHONSAFEPATH", "SOURCE_DATE_EPOCH"], "1"
        )
        assert downloads_of("two==7.1") == []
        assert project.installed() == "two-7.1"
        assert project.shell("two; python3 -c 'import shared'") == "7.1\n"


def test_rerun_step_compresses_only_what_differs(fresh, busybox):
    def build(fill, comment):
        return fresh.build(f"base: {busybox}\nsteps: [run: 'echo {fill} > /f; : {comment}']")

    first = build("a", "one")
    same, other = build("a", "two"), build("b", "two")
    assert same["layers"] == first["layers"] and "packed" not in same["log"]
    assert other["layers"] != first["layers"] and "packed" in other["log"]


def test_large_copy_is_cut_to_the_layer_limit(cukiln):
    (cukiln.folder / "weights/deep").mkdir(parents=True)
    shards = {f"weights/deep/{n}": os.urandom(400_000) for n in range(5)}
    for name, content in shards.items():
        (cukiln.folder / name).write_bytes(content)
    recipe = "base: scratch\nsteps: [copy: {from: weights, to: /weights}]"
    result = cukiln.build(recipe, "--max-layer-size", "1MB", "-o", "oci:out:x")
    assert [round(layer["size"], -5) for layer in result["layers"]] == [800_000, 800_000, 400_000]
    root = umoci_unpack(f"oci:{cukiln.folder}/out:x", cukiln.folder / "back")
    assert {name: (root / name).read_bytes() for name in shards} == shards


def test_an_image_built_here_is_not_unpacked_to_serve_as_a_base(lab):
    lab.add("large", files={"lib/large": LARGE})
    changes = "cd /etc; rm -r hostname apt; mkdir apt; ln passwd twin; chown 7:7 group; mkfifo pipe"
    lab.recipe({"conda": ["large"]}, {"run": changes})
    lab.build("-t", "localhost/base", "-o", "oci:base:1")
    listing = (
        "find /etc /opt -printf '%p %m %U %y\\n' | sort > /listing; test /etc/twin -ef /etc/passwd"
    )
    steps = f"steps: [run: {json.dumps(listing)}]"
    linked = lab.cukiln.build(f"base: localhost/base\n{steps}")
    unpacked = lab.cukiln.build(f"base: oci:base:1\n{steps}", "--store", "other-store")
    assert "unpacked" in unpacked["log"] and "unpacked" not in linked["log"]
    assert linked["layers"] == unpacked["layers"]


def test_a_node_keeps_nvidia_s_libraries_when_another_large_package_changes(lab):
    lab.add("libcublas", files={"lib/cublas": LARGE})
    for version in "12":
        lab.add("arrow", version, files={"lib/arrow": LARGE + version})
        lab.recipe({"conda": ["libcublas", f"arrow={version}"]})
        result = lab.build()
    assert [layer["packages"] for layer in result["layers"][1:]] == [["libcublas"], ["arrow"], []]
    assert result["update"]["layers_to_unpack"] == 2


def test_wheels_that_share_a_file_are_cached_together(cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        for name in ("early", "late", "middle"):
            project.index.add(name, "8.1", files={"backend.py": f"print('{name}')"})
        project.index.add("apart", "8.1")

        def build(*names):
            log = project.build({"pip": list(names)})["log"]
            installed = {line.split(" + ")[1][:-5] for line in log.splitlines() if " + " in line}
            return installed, project.shell("python3 -m backend").strip()

        assert build("early", "late") == ({"early", "late"}, "late")
        assert build("early", "late", "apart") == ({"apart"}, "late")
        assert build("early", "late", "middle")[1] == "middle"
        assert build("early", "late")[1] == "late"
        assert build("early") == ({"early"}, "early")


def test_a_vendored_copy_is_not_taken_for_the_package(cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        record = "inner/__init__.py,,\ninner-0.1.dist-info/RECORD,,\n"
        copy = {"inner/__init__.py": "VERSION = '0.1'", "inner-0.1.dist-info/RECORD": record}
        project.index.add("outer", "9.1", files={f"outer/vendor/{k}": v for k, v in copy.items()})
        project.index.add("inner", "9.1")
        project.index.add("added", "9.1")
        project.build({"pip": ["outer", "inner"]})
        step = {"pip": ["outer", "inner", "added"]}
        warm = project.build(step)
        assert "2 of 3 packages are cached" in warm["log"]
        assert warm["digest"] == project.build(step, flags=["--no-cache"])["digest"]
