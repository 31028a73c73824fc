"""Input past each limit of docs/limits.md is refused, by a cukiln that has little memory."""

import struct
import tarfile

import images
import pytest

MIB = 1 << 20
GIB = 1 << 30
SCRATCH = "FROM scratch\n"
RECIPE = "base: scratch\n"
CHECK = ("check", "--driver", "535")


@pytest.fixture
def small(fresh):
    """A cukiln that is killed past these, so that a limit which is missing cannot pass."""
    fresh.command = ["prlimit", f"--data={384 * MIB}", f"--fsize={64 * MIB}", *fresh.command]
    return fresh


def doubled(line, count):
    return "".join(line.format(old=i, new=i + 1) for i in range(count))


def big_value(count):
    """Sets V to 16 bytes, doubled `count` times."""
    return "ENV V=0123456789abcdef\n" + "ENV V=$V$V\n" * count


TEXTS = {
    "recipe-size": ("r.yaml", lambda: RECIPE + "#" * 4 * MIB, "larger than the limit"),
    "recipe-depth": ("r.yaml", lambda: "[" * MIB, "nested more than 64 deep"),
    "recipe-values": ("r.yaml", lambda: "- a\n" * 100_000, "100000 values"),
    "aliases": (
        "r.yaml",
        lambda: "- &a0 x\n" + doubled("- &a{new} [*a{old}, *a{old}]\n", 60),
        "100000 values",
    ),
    "aliased-text": ("r.yaml", lambda: f"- &a {'x' * MIB}\n" + "- *a\n" * 9000, "4 MiB of text"),
    "recipe-variable": (
        "r.yaml",
        lambda: RECIPE + "env:\n  V0: x\n" + doubled("  V{new}: $V{old}$V{old}\n", 60),
        "grows past",
    ),
    "recipe-variables": (
        "r.yaml",
        lambda: RECIPE + f"env:\n  V: {'x' * 100_000}\n" + doubled("  V{new}: $V\n", 9000),
        "past the limit of 2 MiB",
    ),
    "recipe-ports": ("r.yaml", lambda: RECIPE + "expose:\n" + "- 1-65535\n" * 9000, "ports"),
    "dockerfile-size": ("Dockerfile", lambda: SCRATCH + "#" * 4 * MIB, "larger than the limit"),
    "instructions": ("Dockerfile", lambda: SCRATCH + "CMD\n" * 900_000, "10000 instructions"),
    "stages": ("Dockerfile", lambda: SCRATCH * 1001, "1000 stages"),
    "implied-stages": (
        "Dockerfile",
        lambda: SCRATCH + doubled("COPY --from=rootfs:i{new} a b\n", 1000),
        "1000 stages",
    ),
    "nesting": ("Dockerfile", lambda: SCRATCH + "USER " + "${a:-" * 9000, "deeper than 32"),
    "doubling": ("Dockerfile", lambda: SCRATCH + big_value(60), "past the limit of 4 MiB"),
    "squaring": (
        "Dockerfile",
        lambda: SCRATCH + big_value(14) + "USER ${V//?/$V}",
        "past the limit of 4 MiB",
    ),
    "uses": (
        "Dockerfile",
        lambda: SCRATCH + big_value(16) + "COPY" + " $V" * 9000,
        "past the limit of 128 MiB",
    ),
    "copies": (
        "Dockerfile",
        lambda: SCRATCH + big_value(16) + "CMD\n" * 9000,
        "past the limit of 128 MiB",
    ),
    "ports": ("Dockerfile", lambda: SCRATCH + "EXPOSE" + " 1-65535" * 9000, "131070 ports"),
}


@pytest.mark.parametrize("case", TEXTS)
def test_a_recipe_or_dockerfile_past_a_limit(small, case):
    name, make, cause = TEXTS[case]
    (small.folder / name).write_text(make())
    message = small.json("build", "-f", name, status=2)["error"]["message"]
    assert cause in message
    assert name in message


def test_a_dockerfile_far_larger_than_real_ones_is_planned(small):
    small.write("Dockerfile", SCRATCH + doubled("ENV V{new}=$PATH\n", 500) + "EXPOSE 1-65535\n")
    assert "EXPOSE" in small("build", "--dry-run").stdout


@pytest.mark.parametrize(
    ("text", "count", "cause"),
    [(" ", 16 * MIB + 1, "larger than the limit"), ("[", MIB, "maximum parsing depth")],
    ids=["size", "depth"],
)
def test_a_lock_past_a_limit(small, text, count, cause):
    (small.folder / "cukiln.lock").write_text(text * count)
    assert cause in small.build(RECIPE, status=2)["error"]["message"]


def test_requirements_files_that_multiply(small):
    for i in range(15):
        small.write(f"{i}.txt", f"-r {i + 1}.txt\n" * 9 if i < 14 else "six")
    result = small.build(RECIPE + "steps: [pip: {file: 0.txt}]", status=2)
    assert "included more than 1000 times" in result["error"]["message"]


def test_many_stars_in_an_ignore_file_cost_little(small):
    small.command.insert(1, "--cpu=20")
    small.write(".dockerignore", "**/" * 40 + "never\n")
    small.write("src/" + "d/" * 40 + "file", "")
    small.build(RECIPE + "steps: [copy: {from: src, to: /}]")


def test_a_manifest_past_a_limit(small):
    image = images.write_layout(small.folder / "many", *[b""] * 1001)
    assert "1001 layers, over the limit of 1000" in small(*CHECK, image, status=3).stderr
    (small.folder / "many/index.json").write_text(" " * (4 * MIB + 1))
    assert "larger than the limit" in small(*CHECK, image, status=3).stderr
    image = images.write_layout(small.folder / "large", env={"A": "x" * 4 * MIB})
    assert "for a manifest or config" in small(*CHECK, image, status=3).stderr


def header(name, size, **pax):
    entry = tarfile.TarInfo(name)
    entry.size, entry.pax_headers = size, pax
    return entry.tobuf(tarfile.PAX_FORMAT)


def zstd_of_zeros(name, size, window_log=17):
    """One tar entry full of zeros, as a frame of one raw block and then runs of 128 KiB."""

    def block(kind, length, last=False):
        return struct.pack("<I", length << 3 | kind << 1 | last)[:3]

    start = header(name, size)
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([window_log - 10 << 3]) + block(0, len(start)) + start
    return frame + (block(1, 1 << 17) + b"\0") * (size >> 17) + block(0, 0, last=True)


def sparse_tar(name, size):
    """Its file is an "x" at byte 100, and holes."""
    layout = {"GNU.sparse.size": str(size), "GNU.sparse.numblocks": "1", "GNU.sparse.map": "100,1"}
    return header(name, 1, **layout) + b"x".ljust(1536, b"\0")


@pytest.fixture
def image_of(small, monkeypatch):
    """Gives the address of an image whose one layer is this very blob."""
    monkeypatch.setattr(images, "compress", bytes)
    return lambda blob: images.write_layout(small.folder / "layout", blob)


@pytest.mark.parametrize("make", [zstd_of_zeros, sparse_tar])
def test_a_bomb_is_refused_at_its_header(small, image_of, make):
    bomb = make("zeros", 64 * GIB)
    image = image_of(bomb)
    (small.folder / "bomb").write_bytes(bomb)
    small.write("Dockerfile", SCRATCH + "ADD bomb /")
    small.write("base.Dockerfile", f"FROM {image}\nCOPY Dockerfile /")
    for command in [(*CHECK, image), ("build",), ("build", "-f", "base.Dockerfile")]:
        error = small.json(*command, status=3)["error"]
        assert "at 'zeros': it unpacks to more than 17." in error["message"]
        assert "--no-log-init" in error["hint"]


def test_a_gigabyte_of_zeros_is_no_bomb(small, image_of):
    small(*CHECK, image_of(zstd_of_zeros("zeros", GIB, window_log=27)))


def test_a_zstd_window_past_the_limit(small, image_of):
    error = small.json(*CHECK, image_of(zstd_of_zeros("a", 0, window_log=31)), status=3)["error"]
    assert "window over the limit of 128 MiB" in error["message"]
    assert "--long=27" in error["hint"]
    (small.folder / "a.tar.zst").write_bytes(zstd_of_zeros("a", 0, window_log=31))
    small.write("Dockerfile", SCRATCH + "ADD a.tar.zst /")
    assert "window over the limit" in small("build", status=3).stderr
    (small.folder / "a.tar.zst").write_bytes(b"\x28\xb5\x2f\xfd only looks like zstd")
    small("build")


def test_a_check_keeps_only_so_much_of_a_layer(small, image_of):
    blob = b"".join(zstd_of_zeros(f"etc/ld.so.{i}", 4 * MIB) for i in range(900))
    assert "package records are over the limit" in small(*CHECK, image_of(blob), status=3).stderr


def test_a_sparse_file_keeps_the_hole_at_its_end(small):
    (small.folder / "sparse.tar").write_bytes(sparse_tar("holes", 9000))
    small.write("Dockerfile", SCRATCH + "ADD sparse.tar /")
    small("build", "-o", "oci:out")
    (layer,) = images.layers_of(small.folder / "out")
    with tarfile.open(layer) as tar:
        assert tar.extractfile("holes").read() == (bytes(100) + b"x").ljust(9000, b"\0")
