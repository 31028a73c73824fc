"""`cukiln inspect` and `cukiln diff`, and the annotations that say where an image came from."""

import os
import random
import shutil
import subprocess

import pytest
from check_parts import runtime
from images import layers_of, skopeo_copy, skopeo_inspect, write_layout
from records import conda, dpkg, r_package, wheel

OCI = "org.opencontainers.image"
NOISE = random.Random(0).randbytes(200_000)
SYSTEM = dpkg(("git", "1:2.39"), ("gone", None))
LARGE = wheel("large", "1.0", NOISE)


def sizes_in(layout):
    return [path.stat().st_size for path in layers_of(layout)]


def test_an_image_of_any_builder_is_described_from_a_layout_or_a_registry(fresh, registry):
    small = {**r_package("rJava", "1.0-4"), **wheel("small", "2"), **wheel("half", "3", NOISE[::2])}
    labels = {f"{OCI}.source": "https://example.org/\033[31mml"}
    local = write_layout(fresh.folder / "image", SYSTEM, LARGE, small, runtime(12), Labels=labels)
    remote = f"{registry.host}/inspected:1"
    skopeo_copy(local, f"docker://{remote}", "--format", "v2s2")

    quick = fresh("inspect", remote, "--quick")
    assert "scanned" not in quick.stderr and "unpacked" not in quick.stdout
    found = fresh.json("inspect", remote)
    assert found["digest"] == skopeo_inspect(f"docker://{remote}")["Digest"]
    assert [layer["size"] for layer in found["layers"]] == sizes_in(fresh.folder / "image")
    assert [layer["packages"] for layer in found["layers"]] == [
        ["git"],
        ["large"],
        ["half", "rJava", "small"],
        ["nvidia-cuda-runtime-cu12"],
    ]
    assert (found["cuda"], found["target"]) == ("12.9", None)
    assert found["base"] == {"name": None, "digest": None, "layers": None}
    assert [each["name"] for each in found["software"]] == ["CUDA Runtime"]

    page = fresh("inspect", local)
    assert "scanned" not in page.stderr and "\033" not in page.stdout
    assert "https://example.org/" in page.stdout
    rows = [line for line in page.stdout.splitlines() if "large" in line or "half" in line]
    large, half = (row.count("█") for row in rows)
    assert large == pytest.approx(16 * len(NOISE) / max(sizes_in(fresh.folder / "image")), abs=1)
    assert half == pytest.approx(large / 2, abs=1)


def test_a_built_image_shows_its_base_target_and_steps(cukiln, busybox, registry):
    base = f"{registry.host}/inspected-base:1"
    pushed = cukiln.json("push", busybox, base)
    recipe = f"base: {base}\ntarget: {{driver: 535.183.01, gpus: [T4]}}\nsteps: [run: touch /a]"
    cukiln.build(recipe, "-t", "described")
    found = cukiln.json("inspect", "described")
    assert found["base"] == {"name": base, "digest": pushed["digest"], "layers": 1}
    assert found["target"]["nodes"][0]["driver"] == "535.183.01"
    page = cukiln("inspect", "described").stdout
    for part in (pushed["digest"], "T4 on driver 535.183.01", " base ", "run touch /a"):
        assert part in page

    cukiln("push", busybox, "oci:local")
    cukiln.build("base: oci:local", "-t", "described")
    assert cukiln.json("inspect", "described")["annotations"] == {
        f"{OCI}.base.digest": pushed["digest"],
        "io.cukiln.base.layers": "1",
    }


def test_diff_names_what_changed_and_counts_the_bytes_to_pull(cukiln):
    def stack(major, six, python, **more):
        site = f"opt/conda/lib/python{python}/site-packages"
        return {
            **conda("magma", "2.7", f"cuda{major}_0", {"opt/conda/lib/magma": "x" * major}),
            **wheel("six", six, site=site),
            **wheel("moved", "1", site=site),
            **runtime(major),
            **more,
        }

    old = write_layout(
        cukiln.folder / "old", SYSTEM, stack(11, "1.16", "3.11", **r_package("dropped", "1")), LARGE
    )
    added = wheel("added", "1")
    new = write_layout(
        cukiln.folder / "new",
        SYSTEM,
        stack(12, "1.17", "3.12"),
        LARGE,
        added,
        added,
        env={"A": "1"},
    )
    found = cukiln.json("diff", old, new)
    changes = {each["name"]: each for each in found["packages"]}
    assert {name: (each["from"], each["to"]) for name, each in changes.items()} == {
        "added": (None, "1"),
        "dropped": ("1", None),
        "magma": ("2.7", "2.7"),
        "nvidia-cuda-runtime-cu11": ("11.8.89", None),
        "nvidia-cuda-runtime-cu12": (None, changes["nvidia-cuda-runtime-cu12"]["to"]),
        "six": ("1.16", "1.17"),
    }
    assert changes["magma"]["growth"] == 1
    assert {"name": "CUDA", "from": "11.8", "to": "12.9"} in found["cuda"]
    assert found["settings"] == [{"name": "env A", "from": None, "to": "1"}]

    before, after = sizes_in(cukiln.folder / "old"), sizes_in(cukiln.folder / "new")
    assert found["growth"] == sum(after) - sum(before)
    assert found["pull_bytes"] == after[1] + after[3]
    assert found["pull_bytes_without_blobs"] == sum(after[1:4])
    assert found["layers_to_unpack"] == 4
    quick = cukiln.json("diff", "--quick", old, new)
    assert (quick["pull_bytes"], quick["packages"]) == (found["pull_bytes"], None)

    page = cukiln("diff", old, new).stdout
    for part in ("in 2 of 5 layers", "2 added, 2 removed, 2 changed", "2.7 cuda12_0", "env A"):
        assert part in page
    assert "| six | pip | 1.16 | 1.17 |" in cukiln("diff", old, new, "--format", "markdown").stdout
    assert cukiln("diff", old, old).stdout.startswith("SAME")


def test_diff_shows_where_long_values_differ(cukiln):
    old, new = (
        write_layout(cukiln.folder / name, env={"PATH": f"{'/é:' * 40}/{name}:{'/z:' * 40}"})
        for name in ("before", "after")
    )
    (row,) = (line for line in cukiln("diff", old, new).stdout.splitlines() if "env PATH" in line)
    assert "/é:/before:/z:" in row and "/é:/after:/z:" in row


def test_layers_that_were_only_compressed_again_cost_no_pull(cukiln):
    old = write_layout(cukiln.folder / "old", SYSTEM, LARGE)
    skopeo_copy(old, f"oci:{cukiln.folder}/zstd:image", "--dest-compress-format", "zstd")
    found = cukiln.json("diff", old, "oci:zstd")
    assert found["old"]["digest"] != found["new"]["digest"]
    assert (found["pull_bytes_without_blobs"], found["packages"]) == (0, [])


def test_mistakes_and_an_empty_image(cukiln):
    empty = write_layout(cukiln.folder / "empty")
    assert "0 B in 0 layers" in cukiln("inspect", empty).stdout
    image = write_layout(cukiln.folder / "image", SYSTEM)
    assert cukiln.json("diff", image, empty)["pull_bytes"] == 0
    assert "oci:missing" in cukiln.json("diff", image, "oci:missing", status=3)["error"]["message"]
    for flags in (["--format", "yaml"], ["--sbom", "--quick"], ["--format=text", "--json"]):
        cukiln("inspect", image, *flags, status=2)


@pytest.fixture
def git(cukiln):
    """Runs Git in the test's folder, where `first` is a repository with a recipe in `image`."""

    def run(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=cukiln.folder, text=True).strip()

    cukiln.write("first/image/cukiln.yaml", "base: scratch\n")
    cukiln.write("first/README", "text\n")
    run("init", "-q", "first")
    run("-C", "first", "add", ".")
    run("-C", "first", "commit", "-qm", "Start")
    run("-C", "first", "remote", "add", "origin", "https://me:secret@example.org/lab/ml.git")
    return run


def build_origin(cukiln, *arguments, **options):
    """The digest, source and revision of a build, and its progress."""
    log = cukiln("build", "-t", "annotated", *arguments, **options).stderr
    found = cukiln.json("inspect", "--quick", "annotated")
    return found["digest"], found["source"], found["revision"], log


def test_checkouts_of_one_commit_give_one_digest(cukiln, git):
    commit = git("-C", "first", "rev-parse", "HEAD")
    first = build_origin(cukiln, "first/image")[:3]
    assert first[1:] == ("https://example.org/lab/ml", commit)

    git("clone", "-q", "first", "second")
    assert build_origin(cukiln, "second/image")[1:3] == (None, commit)
    git("-C", "second", "remote", "set-url", "origin", "git@example.org:lab/ml")
    cukiln.write("second/README", "outside the context\n")
    assert build_origin(cukiln, "second/image")[:3] == first
    cukiln.write("second/image/cukiln.yaml", "base: scratch # edited\n")
    assert build_origin(cukiln, "second/image")[2] == f"{commit}-dirty"

    shutil.copytree(cukiln.folder / "first/image", cukiln.folder / "first/untracked")
    plain = build_origin(cukiln, "first/untracked")
    assert plain[1:3] == (None, None) and "warning" not in plain[3]
    assert build_origin(cukiln, "first/image", "--no-git")[:3] == plain[:3]
    without_git = build_origin(cukiln, "first/image", env={"PATH": os.devnull})
    assert without_git[:3] == plain[:3] and "recording no Git commit" in without_git[3]


def test_the_user_sets_or_omits_annotations(cukiln, git):
    with_token = f"{OCI}.source=https://job:secret@example.org/other"
    assert (
        build_origin(cukiln, "first/image", "--label", with_token)[1] == "https://example.org/other"
    )
    cukiln.write("first/image/cukiln.yaml", f'base: scratch\nannotations: {{{OCI}.revision: ""}}')
    assert build_origin(cukiln, "first/image")[1:3] == ("https://example.org/lab/ml", None)
    flags = ["--annotation", f"{OCI}.revision=v1", "--annotation", f"{OCI}.source="]
    assert build_origin(cukiln, "first/image", *flags)[1:3] == (None, "v1")
    assert "NAME=VALUE" in cukiln("build", "first/image", "--annotation", "=1", status=2).stderr
