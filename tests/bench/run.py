"""Measures cukiln beside Buildah and BuildKit. docs/performance.md has the method and results."""

import argparse
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from builders import Buildah, BuildKit, Cukiln, disk_usage
from harness import BUILD
from weights import move_with_curl, open_weights
from workload import OTHER_SMALL, SMALL, base_layout, open_workload

results = {}


def report(case, who, result):
    """Prints a result, and for a peer how it compares with cukiln's."""
    results[case, who] = result
    parts = [f"{result.seconds:.2f} s"]
    if result.size:
        parts += [f"{result.size / 1e9:.2f} GB", f"{result.pushed / result.size:.2%} pushed"]
    if case.startswith("fresh"):
        parts += [f"{result.fetched / result.size:.2%} fetched"]
    ours = results.get((case, "cukiln"))
    if who == "cukiln":
        parts += [f"{result.peak_bytes / 1e6:.0f} MB of memory"]
    elif ours:
        parts += [f"{result.seconds / ours.seconds:.2f} times cukiln's time"]
        if result.size:
            parts += [f"cukiln's is {ours.size / result.size:.3f} times the size"]
    print(f"{case:28} {who:9} {', '.join(parts)}")


def rebuild(bench, who):
    report("nothing changed", who, bench.build())
    (bench.context / "src/train.py").write_text("import torch  # edited\n")
    report("one file changed", who, bench.build())
    bench.workload.packages.append(SMALL)
    report("one package added", who, bench.build())


def measure_store(bench):
    static = re.search(r"checked in ([\d.]+) s", bench.log.read_text())[1]
    print(f"{'static check in the build':38} {static} s")
    du = bench.command("run", bench.image, "--", "du", "-sxB1", "/")
    unpacked = int(subprocess.run(du, check=True, capture_output=True).stdout.split()[0])
    ratio = disk_usage(bench.folder / "store") / unpacked
    print(f"{'store':38} {ratio:.2f} times the unpacked {unpacked / 1e9:.2f} GB")


def beside_floor(bench, case, ours, floor):
    """The floor goes first too, so that both find their input in the page cache."""
    first = bench.time(floor)
    report(case, "cukiln", bench.time(ours))
    report(case, "floor", min(first, bench.time(floor), key=lambda result: result.seconds))


def measure_export(bench):
    store = bench.folder / "store"
    for kind in ("layers", "parts"):
        shutil.rmtree(store / "records" / kind)
    for layer in bench.layers()[1:]:
        (store / "blobs" / layer["digest"].replace(":", "/")).unlink()
    floor = [BUILD / "tests/bench/floor", max(store.glob("trees/*/fs"), key=disk_usage)]
    beside_floor(bench, "export alone", bench.build_command(), floor)
    assert bench.build().pushed == 0, "packing the same files again gave other layers"


def measure_checks(bench):
    check = bench.command("check", f"docker://{bench.image}", store="checker")
    blobs = f"http://{bench.registry.host}/v2/image/blobs"
    urls = [f"{blobs}/{layer['digest']}" for layer in bench.layers()]
    fetch = 'curl -fsS --noproxy "*" "$0" | igzip -dc > /dev/null'
    every = f"printf '%s\\n' \"$@\" | xargs -P \"$(nproc)\" -n 1 bash -o pipefail -c '{fetch}'"
    beside_floor(bench, "remote check", check, ["sh", "-c", every, "sh", *urls])
    report("remote check again", "cukiln", bench.time(check))


def measure_pulls(bench):
    unpack = bench.command("run", bench.image, "--", "true", store="puller")
    report("pull and unpack", "cukiln", bench.time(unpack))
    shutil.rmtree(bench.folder / "puller")
    pull = bench.containers("podman", "pull", "--tls-verify=false", bench.image)
    report("pull and unpack", "podman", bench.time(pull))

    flags = ["--rm", "--network", "host", "--runtime", "runc", "--cgroup-manager", "cgroupfs"]
    flags += ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096"]
    python = ["python", "-c", "import torch; print(torch.version.cuda)"]
    run = bench.containers("podman", "run", *flags, bench.image, *python)
    version = subprocess.check_output(run, text=True).strip()
    print(f"{'torch.version.cuda under Podman':38} {version}")
    assert version == "11.8"


def reference(scratch, workload):
    with Cukiln(scratch, workload) as bench:
        report("cold", "cukiln", bench.build())
        measure_store(bench)
        measure_export(bench)
        rebuild(bench, "cukiln")
        bench.workload.packages = [*workload.packages, OTHER_SMALL]
        bench.image = bench.image.replace("/image:", "/second:")
        report("second image", "cukiln", bench.build())
        bench.image = bench.image.replace("/second:", "/image:")
        shutil.rmtree(bench.folder / "store")
        measure_checks(bench)
        measure_pulls(bench)


def reference_by(builder):
    def run(scratch, workload):
        with builder(scratch, workload) as bench:
            report("cold", builder.__name__.lower(), bench.build())
            rebuild(bench, builder.__name__.lower())

    return run


def cold(case, builder, compression="gzip"):
    def run(scratch, workload):
        with builder(scratch, workload, compression) as bench:
            report(case, builder.__name__.lower(), bench.build())

    return run


def build_fresh(bench, case, who):
    """On a machine that has only the registry's cache."""
    bench.empty()
    result = bench.build()
    report(f"fresh, {case}", who, result)
    if who == "cukiln":
        assert bench.build_cold() == result.digest, f"{case}: a cold build gives another image"


def fresh(builder):
    who = builder.__name__.lower()

    def run(scratch, workload):
        with builder(scratch, workload) as bench:
            report("cold", who, bench.build())
            repeats = [bench.build() for _ in range(5)]
            report("nothing changed", who, sorted(repeats, key=lambda each: each.seconds)[2])
            bench.cache = f"{bench.registry.host}/image:cache"
            bench.workload.installs_project = True
            report("project added, cache written", who, bench.build())
            (bench.context / "src/train.py").write_text("import torch  # edited\n")
            build_fresh(bench, "project edited", who)
            bench.workload.packages.append(SMALL)
            build_fresh(bench, "package added", who)
            if builder is Cukiln:
                before = bench.layers()
                bench.set_base(base_layout(scratch, "less"))
                build_fresh(bench, "base updated", who)
                assert bench.layers()[1] not in before, "the base is the same"
                assert all(layer in bench.layers() for layer in before[1:] if layer["size"] > 50e6)

    return run


def pull_with_podman(bench):
    """Gives the bytes that its storage then holds."""
    bench.time(bench.containers("podman", "pull", "--tls-verify=false", bench.image))
    return disk_usage(bench.folder / "storage")


def vllm(scratch, workload):
    with Cukiln(scratch, workload) as bench:
        bench.node, bench.cache = "A100@580.65.06", f"{bench.registry.host}/image:cache"
        bench.workload.packages = ["einops==0.8.0"]
        report("vLLM, cold", "cukiln", bench.build())
        bench.empty()
        before = pull_with_podman(bench)
        bench.workload.packages = ["einops==0.8.1"]
        report("fresh, vLLM's einops bumped", "cukiln", bench.build())
        again = pull_with_podman(bench) - before
        print(f"{'unpacked again by Podman':38} {again / before:.2%} of {before / 1e9:.2f} GB")


def dockerfile(scratch, workload):
    with Cukiln(scratch, workload) as bench:
        bench.recipe = "Dockerfile"
        report("Dockerfile, cold", "cukiln", bench.build())
        bench.workload.packages.append(SMALL)
        report("Dockerfile, package added", "cukiln", bench.build())


def slim(suffix):
    """Beside a build without --slim, so that the two meet the same machine."""

    def run(scratch, workload):
        for case, flags in (("cold", ()), ("cold, --slim", ("--slim",))):
            with Cukiln(scratch, workload) as bench:
                bench.flags = flags
                report(case + suffix, "cukiln", bench.build())
                if workload.kind == "conda":
                    bench.workload.packages.append(SMALL)
                    report(case.replace("cold", "package added"), "cukiln", bench.build())

    return run


def crowded(scratch, workload):
    for count in (10, 100):
        with Cukiln(scratch, workload) as bench:
            bench.workload.packages = [f"p{n}" for n in range(count)]
            report(f"{count * 3000:,} files", "cukiln", bench.build())


def weights(scratch, workload):
    with Cukiln(scratch, workload) as bench:
        report("weights", "cukiln", bench.build())
        print(f"{'its store':38} {disk_usage(bench.folder / 'store') / 1e9:.2f} GB")
    with Cukiln(scratch, workload) as bench:
        report("weights", "curl", move_with_curl(bench))


CASES = {
    "cukiln": ("reference", reference),
    "buildah": ("reference", reference_by(Buildah)),
    "buildkit": ("reference", reference_by(BuildKit)),
    "cukiln-fresh": ("reference", fresh(Cukiln)),
    "buildkit-fresh": ("reference", fresh(BuildKit)),
    "cukiln-vllm": ("vllm", vllm),
    "cukiln-cold": ("reference", cold("cold", Cukiln)),
    "buildkit-cold": ("reference", cold("cold", BuildKit)),
    "cukiln-zstd": ("reference", cold("cold, zstd", Cukiln, "zstd")),
    "buildkit-zstd": ("reference", cold("cold, zstd", BuildKit, "zstd")),
    "cukiln-weights": ("weights", weights),
    "buildkit-weights": ("weights", cold("weights", BuildKit, "uncompressed")),
    "cukiln-dockerfile": ("reference", dockerfile),
    "cukiln-files": ("crowded", crowded),
    "cukiln-pip": ("pip", cold("cold, pip", Cukiln)),
    "cukiln-slim": ("reference", slim("")),
    "cukiln-slim-pip": ("pip", slim(", pip")),
    "buildah-pip": ("pip", cold("cold, pip", Buildah)),
    "buildkit-pip": ("pip", cold("cold, pip", BuildKit)),
}
SHORT = ["cukiln-fresh", "cukiln-zstd", "buildkit-zstd"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help=f"short, or any of {', '.join(CASES)}; all by default"
    )
    names = parser.parse_args().cases or list(CASES)
    names = SHORT if names == ["short"] else names
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown case: {', '.join(unknown)}")
    if not BuildKit.is_installed():
        print("BuildKit is left out: buildkitd and buildctl are not on PATH.")
        names = [name for name in names if not name.startswith("buildkit")]

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        scratch = Path(folder)
        for name in names:
            source, run = CASES[name]
            with (
                open_weights(scratch, base_layout(scratch))
                if source == "weights"
                else open_workload(source, scratch)
            ) as workload:
                run(scratch, workload)


if __name__ == "__main__":
    main()
