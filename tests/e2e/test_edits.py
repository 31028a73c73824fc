"""After any series of edits, a build on a warm store equals a cold build of the same inputs.

`make soak` runs the long form. CUKILN_SOAK_SEED chooses other edits.
"""

import json
import os
import random
import shutil

import pytest
from channel import Channel, FileServer
from harness import Cukiln
from sources import add_sdist, write_project
from wheels import Index, pinned_uv

PASSES = 8 if os.environ.get("CUKILN_SOAK") == "long" else 1
SEED = int(os.environ.get("CUKILN_SOAK_SEED", "1"))

VERSIONS = ["1.0", "2.0", "3.0"]
# Each is the version of a package of that name, which the image reaches by that route.
REQUIREMENTS = {
    "listed": "listed.txt",
    "copied": "src/copied.txt",
    "remote": "../www/remote.txt",
    "declared": "app/needs.txt",
}
CHOICES = {
    **dict.fromkeys(REQUIREMENTS, VERSIONS),
    "file": ["one", "two", "six"],
    "variable": ["sweet", "sour"],
    "pip index": ["old", "new"],
    "conda mirror": ["old", "new"],
    "target": ["T4@550", "H100@550"],
    "tag": ["first", "second"],
}


class World:
    """A project, its base's tag, and two editions of an index and a channel."""

    def __init__(self, cukiln, python, registry, server, chance):
        self.server, self.python = server, python
        self.base = f"{registry.host}/{cukiln.folder.name.lower().strip('_')}:1"
        self.publisher = cukiln
        self.warm = Cukiln(cukiln.folder / "project", cukiln.folder / "warm")
        self.state = {kind: chance.choice(values) for kind, values in CHOICES.items()}
        self.published = None
        write_project(self.warm.folder / "app", "app")
        for edition, newest in (("old", 1), ("new", 2)):
            index = Index(cukiln.folder / "www" / edition / "simple")
            channel = Channel(cukiln.folder / "www" / edition / "conda-forge")
            for name in REQUIREMENTS:
                for version in VERSIONS:
                    index.add(name, version)
            for version in VERSIONS[:newest]:
                index.add("floating", version)
                channel.add("tool", version)
        add_sdist(Index(cukiln.folder / "www/old/simple"), "kernels")
        shutil.copytree(*(cukiln.folder / "www" / e / "simple/kernels" for e in ("old", "new")))

    def write(self, **overrides):
        """Gives the host's variables."""
        state = self.state | overrides
        for name, path in REQUIREMENTS.items():
            self.warm.write(path, f"{name}=={state[name]}\n")
        self.warm.write("src/data", state["file"])
        lists = ["listed.txt", "/src/copied.txt", f"{self.server.url}/remote.txt"]
        steps = [
            {"conda": ["tool"]},
            {"copy": {"from": "src", "to": "/src"}},
            {
                "pip": ["floating", "kernels", "./app", *(f"-r {place}" for place in lists)],
                "env": {"FLAVOUR": state["variable"]},
            },
        ]
        mirrors = {"conda": f"{self.server.url}/{state['conda mirror']}"}
        recipe = {"base": self.base, "mirrors": mirrors, "steps": steps}
        self.warm.write("cukiln.yaml", json.dumps(recipe))
        if self.published != state["tag"]:
            self.published = state["tag"]
            base = f"base: {self.python}\nenv: {{EDITION: {self.published}}}"
            self.publisher.build(base, "--no-check", "-t", self.base, "--push")
        index = f"{self.server.url}/{state['pip index']}/simple"
        return {"PIP_INDEX_URL": index, "CUKILN_UV": pinned_uv()}

    def lock(self):
        """Against the old editions, whose packages the new ones have too."""
        env = self.write(**{"pip index": "old", "conda mirror": "old"})
        self.warm("lock", "--node", self.state["target"], "--update", "base", env=env)

    def build(self, cukiln, *flags, status=0):
        flags = ["--no-check", "-t", "localhost/edited", "--node", self.state["target"], *flags]
        return cukiln.json("build", *flags, env=self.write(), status=status)

    def build_cold(self):
        cold = Cukiln(self.warm.folder, self.publisher.folder / "cold")
        digest = self.build(cold)["digest"]
        shutil.rmtree(cold.store)
        return digest

    def assert_image_follows_requirements(self):
        """A cold build would repeat whatever a stale lock got wrong."""
        names = ", ".join(REQUIREMENTS)
        script = f"import {names}; print(*(module.VERSION for module in ({names})))"
        found = self.warm.shell("localhost/edited", f"python3 -c '{script}'").split()
        assert found == [self.state[name] for name in REQUIREMENTS]


@pytest.mark.parametrize(
    "locked", [False, pytest.param(True, marks=pytest.mark.long)], ids=["free", "locked"]
)
def test_a_warm_build_equals_a_cold_one(cukiln, debian_python, registry, locked):
    chance = random.Random(f"{SEED} {locked}")
    with FileServer(cukiln.folder / "www") as server:
        world = World(cukiln, debian_python, registry, server, chance)
        if locked:
            world.lock()
        world.build(world.warm)
        # Every kind of edit comes once in a pass, and alone, so that no other can hide it.
        kinds = [kind for _ in range(PASSES) for kind in chance.sample(list(CHOICES), len(CHOICES))]
        if PASSES == 1:
            # The two forms share the kinds. A lock is most about the requirements.
            kinds = [kind for kind in kinds if locked == (kind in [*REQUIREMENTS, "target"])]
        for kind in kinds:
            others = [value for value in CHOICES[kind] if value != world.state[kind]]
            world.state[kind] = chance.choice(others)
            print(f"{kind} -> {world.state[kind]}")
            if locked and kind in REQUIREMENTS:
                assert "stale" in world.build(world.warm, "--locked", status=2)["error"]["message"]
            if locked and chance.random() < 0.5:
                world.lock()
            digest = world.build(world.warm)["digest"]
            world.assert_image_follows_requirements()
            assert digest == world.build_cold()
            if locked and kind in REQUIREMENTS:
                world.lock()
                world.build(world.warm, "--locked")
