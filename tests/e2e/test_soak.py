"""Builds that are killed, run out of disk, or share a store with gc all end in the right digest.

`make soak` runs the long form. CUKILN_SOAK_SEED chooses other moments and sizes.
"""

import collections
import itertools
import json
import os
import random
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from channel import Channel, FileServer
from harness import Cukiln
from hosts import as_only_user, in_container
from images import OCI, digest_of
from processes import INTERRUPTIONS, Orphans, start
from small_disk import SmallDisk

IS_LONG = os.environ.get("CUKILN_SOAK") == "long"
KILLS, DISK_SIZES, ROUNDS = (200, 4, 12) if IS_LONG else (8, 1, 1)

HOSTS = {"root": lambda cukiln: cukiln, "chroot": in_container, "one ID": as_only_user}

STEPS = [
    {"copy": {"from": "src", "to": "/app"}},
    {"conda": ["small"]},
    {
        "run": "sleep 600 & cat /app/* /opt/conda/share/* > /out; chown app /out; rm -r /root",
        "secrets": ["TOKEN"],
    },
]


def write_base(root, busybox):
    """busybox, with the C library that micromamba needs."""
    subprocess.run(["cp", "-a", busybox.removeprefix("rootfs:"), root], check=True)
    needs = subprocess.run(["ldd", "/bin/sh", shutil.which("micromamba")], capture_output=True)
    for library in set(re.findall(r"\s/(\S+) \(0x", needs.stdout.decode())):
        (root / library).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"/{library}", root / library)


class Soak:
    """One recipe, pushed to a new repository each time. An undisturbed build sets `digest`."""

    def __init__(self, folder, host, channel_url):
        self.folder, self.host = folder, host
        mirrors = {"conda": channel_url, "micromamba": channel_url}
        self.recipe = {"base": f"{host}/soak/base:1", "mirrors": mirrors}
        self.numbers = itertools.count()
        self.digest, self.pauses = None, {}
        bare = Cukiln(folder, None)
        self.wrappers = {host: become(bare).command[:-1] for host, become in HOSTS.items()}
        self.write("cukiln.yaml", STEPS, "test -s /out")
        self.write("untested.yaml", STEPS)
        (folder / "token").write_text("hunter2")
        (folder / "src").mkdir()
        for i in range(20):
            (folder / f"src/{i}").write_bytes(random.Random(i).randbytes(20_000))

    def write(self, file, steps, *tests):
        (self.folder / file).write_text(json.dumps({**self.recipe, "steps": steps, "test": tests}))

    def empty_store(self, name="store"):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        return Cukiln(self.folder, self.folder / name)

    def on(self, host, cukiln):
        """The same cukiln and store, on that kind of host."""
        other = Cukiln(self.folder, cukiln.store)
        other.command = [*cukiln.command[:-1], *self.wrappers[host], cukiln.command[-1]]
        return other

    def new_name(self):
        return f"{self.host}/soak/{next(self.numbers)}:1"

    def arguments(self, name):
        flags = ["--json", "--smoke=off", "--secret=id=TOKEN,src=token"]
        return ["build", *flags, "--push", "-t", name]

    def rehearse(self, host):
        """Also notes how long the build takes to come to each line of its progress."""
        build = start(self.on(host, self.empty_store()), *self.arguments(self.new_name()))
        times = [time.monotonic(), *(time.monotonic() for _ in build.stderr)]
        self.pauses[host] = [after - before for before, after in itertools.pairwise(times)]
        output = build.communicate()[0]
        assert build.returncode == 0, output
        self.digest = self.digest or json.loads(output)["digest"]
        assert json.loads(output)["digest"] == self.digest

    def pushed_digest(self, name):
        url = f"http://{name.replace('/', '/v2/', 1).removesuffix(':1')}/manifests/1"
        request = urllib.request.Request(url, headers={"Accept": f"{OCI}.manifest.v1+json"})
        try:
            return digest_of(urllib.request.urlopen(request).read())
        except urllib.error.HTTPError as error:
            assert error.code == 404
            return None

    def assert_right(self, output, name):
        result = json.loads(output)
        assert result["digest"] == self.pushed_digest(name) == self.digest
        assert result["test"]["status"] == "passed"

    def assert_nothing_wrong(self, store, name):
        """Whatever a stopped build has published is whole, and nothing of it is mounted."""
        for blob in store.glob("blobs/sha256/*"):
            assert digest_of(blob.read_bytes()) == f"sha256:{blob.name}"
        for tag in store.glob("tags/[0-9a-f]*"):
            assert json.loads(tag.read_text())["manifest"] == self.digest
            assert (store / "blobs" / self.digest.replace(":", "/")).exists()
        assert self.pushed_digest(name) in (None, self.digest)
        assert str(self.folder) not in Path("/proc/self/mountinfo").read_text()

    def finish(self, cukiln, name):
        self.assert_right(cukiln(*self.arguments(name)).stdout, name)


@pytest.fixture(scope="module")
def soak(tmp_path_factory, registry, busybox):
    folder = tmp_path_factory.mktemp("soak")
    write_base(folder / "base", busybox)
    files = {f"share/{i}": f"{i}\n" * 1000 for i in range(20)}
    Channel(folder / "channels/conda-forge").add("small", files=files)
    with FileServer(folder / "channels") as server:
        soak = Soak(folder, registry.host, server.url)
        soak.empty_store()("push", "rootfs:base", soak.recipe["base"])
        for host in HOSTS:
            soak.rehearse(host)
        yield soak
    shutil.rmtree(folder)


@pytest.fixture
def chance():
    return random.Random(os.environ.get("CUKILN_SOAK_SEED", "1"))


def scratch_folders(store):
    return list(store.glob("*/tmp/cukiln-*"))


def stage_of(log):
    """The last heading of a build's progress, in one word."""
    headings = re.findall(r"^==> (?:\[\S+\] )?(\w+)", log, re.MULTILINE)
    return headings[-1] if headings else "start"


def interrupt_build(soak, cukiln, name, pauses, chance, interruption):
    """Gives the stage in which the build died, or None if it was too quick."""
    # Half of the moments go by the lines of progress, or short stages would seldom be hit.
    lines = chance.randrange(len(pauses)) if chance.random() < 0.5 else None
    pause = chance.random() * (sum(pauses) if lines is None else pauses[lines])
    with start(cukiln, *soak.arguments(name)) as build:
        log = "".join(build.stderr.readline() for _ in range(lines or 0))
        time.sleep(pause)
        INTERRUPTIONS[interruption](build)
        if build.wait() < 0:
            return stage_of(log + build.stderr.read())
        soak.assert_right(build.stdout.read(), name)
        return None


def test_killed_builds(soak, chance):
    stages, interruptions = collections.Counter(), itertools.cycle(INTERRUPTIONS)
    hosts = itertools.cycle(HOSTS)
    with Orphans() as orphans:
        while stages.total() < KILLS:
            host, name = next(hosts), soak.new_name()
            cukiln, pauses = soak.on(host, soak.empty_store()), soak.pauses[host]
            # A later one meets what the earlier ones left.
            for interruption in itertools.islice(interruptions, chance.choice([1, 1, 2, 3])):
                abandoned = scratch_folders(cukiln.store)
                stage = interrupt_build(soak, cukiln, name, pauses, chance, interruption)
                orphans.assert_all_end()
                soak.assert_nothing_wrong(cukiln.store, name)
                if "cleaner" not in interruption:
                    left = set(scratch_folders(cukiln.store)) - set(abandoned)
                    # One that dies before it has a cleaner has put nothing there yet.
                    assert {file.name for each in left for file in each.iterdir()} <= {"lock"}
                stages.update([stage] if stage else [])
                if not stage or stages.total() == KILLS:
                    break
            soak.finish(cukiln, name)
            assert not scratch_folders(cukiln.store)
    print(f"\n{stages.total()} builds killed: {dict(stages)}")


# The stage; how many steps are cached before it; and less room than it needs, in bytes and files.
SHORTAGES = [
    ("start", None, 0, 14),
    ("copy", None, 6_000_000, 300),
    ("conda", 1, 19_000_000, 80),
    ("run", 2, 1_400_000, 30),
    ("check", 3, 8_000, 10),
    ("test", 3, 700_000, 30),
    ("write", 3, 700_000, 10),
]


@pytest.mark.parametrize("host", HOSTS if IS_LONG else ["root"])
def test_full_disks(soak, chance, host):
    stages = collections.Counter()
    with SmallDisk(soak.folder / f"disk of {host}", "size=200m,nr_inodes=9999") as disk:
        cukiln = soak.on(host, disk.cukiln(soak.folder, disk.path / "store"))
        store, warm = disk.from_outside / "store", soak.on(host, soak.empty_store("warm"))
        warm.store.mkdir()
        for stage, cached, size, files in SHORTAGES:
            if cached:
                soak.write("part.yaml", [*STEPS[:cached], {"run": "false"}])
                warm(*soak.arguments(soak.new_name()), "-f", "part.yaml", status=3)
            # In a chroot, a test takes more room than the layers do.
            file = "untested.yaml" if stage == "write" else "cukiln.yaml"
            for part, kind in itertools.product(range(DISK_SIZES), ("size", "files")):
                share = (part + chance.random()) / DISK_SIZES
                shutil.rmtree(store, ignore_errors=True)
                subprocess.run(["cp", "-a", warm.store, store], check=True)
                disk.leave(**{kind: int(share * (size if kind == "size" else files))})
                name = soak.new_name()
                short = cukiln(*soak.arguments(name), "-f", file, status=None)
                disk.restore()
                if short.returncode == 0:
                    assert soak.pushed_digest(name) == soak.digest
                    continue
                assert short.returncode == 3 and "cukiln gc" in short.stderr, short.stderr
                stages[stage_of(short.stderr)] += 1
                soak.assert_nothing_wrong(store, name)
                assert not scratch_folders(store)
                soak.finish(cukiln, name)
    print(f"\n{stages.total()} disks filled for {host}: {dict(stages)}")
    every = {"base", *(stage for stage, *_ in SHORTAGES)}
    assert every <= set(stages) if IS_LONG else len(stages) >= 3


def test_four_builds_beside_gc(soak, chance):
    cukiln, waits = soak.empty_store(), 0
    for _ in range(ROUNDS):
        names = [soak.new_name() for _ in range(4)]
        limits = ["--older-than=0", f"--max-size={chance.randrange(1, 12)}MB"]
        chance.shuffle(limits)
        # One gc races the builds for the store, and the other comes while they are at work.
        collectors = [start(cukiln, "gc", limits[0])]
        builds = [
            start(soak.on(host, cukiln), *soak.arguments(name))
            for host, name in zip(itertools.cycle(HOSTS), names)
        ]
        for _ in range(chance.randrange(2, 6)):
            builds[0].stderr.readline()
        collectors.append(start(cukiln, "gc", limits[1]))
        for build, name in zip(builds, names, strict=True):
            output, log = build.communicate()
            assert build.returncode == 0, log
            soak.assert_right(output, name)
        logs = [gc.communicate()[1] for gc in collectors]
        assert [gc.returncode for gc in collectors] == [0, 0], logs
        waits += sum("waiting for" in log for log in logs)
        soak.assert_nothing_wrong(cukiln.store, names[0])
        assert cukiln.json("push", names[0], "oci-archive:whole.tar")["digest"] == soak.digest
        cukiln("rm", *names)
        assert not scratch_folders(cukiln.store)
    print(f"\n{ROUNDS * 4} builds beside {ROUNDS * 2} gc, of which {waits} waited")
    assert waits
