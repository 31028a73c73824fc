"""The JSON Schema of recipes agrees with the program's own reader."""

import json
import re

import jsonschema
import pytest
import yaml
from harness import PROJECT

SCHEMA = json.loads((PROJECT / "recipes/recipe.schema.json").read_text())
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)

# For each map of the schema, a recipe that has the key zzzzzz in it.
PLACES = {
    "recipe": "zzzzzz: 1",
    "base": "base: {zzzzzz: 1}",
    "node": "target: {zzzzzz: 1}",
    "stage": "stages: {first: {zzzzzz: 1}}",
    "step": "steps: [zzzzzz: 1]",
    "packages": "steps: [apt: {zzzzzz: 1}]",
    "r": "steps: [r: {zzzzzz: 1}]",
    "conda": "steps: [conda: {zzzzzz: 1}]",
    "pip": "steps: [pip: {zzzzzz: 1}]",
    "model": "steps: [model: {zzzzzz: 1}]",
    "copy": "steps: [copy: {zzzzzz: 1}]",
    "check": "check: {zzzzzz: 1}",
    "waiver": "check: {ignore: [zzzzzz: 1]}",
    "any-uid": "any-uid: {zzzzzz: 1}",
    "slim": "slim: {zzzzzz: 1}",
    "mirrors": "mirrors: {zzzzzz: 1}",
}

RIGHT = [
    "target: [{driver: 535.10, gpus: T4}, {driver: R570, gpus: [8.6, sm_90]}]",
    "base: {image: mirror.lab/base, family: rapidsai/base, cuda: 12}",
    "steps: [{apt: git curl, user: 0, env: [A=1], secrets: netrc}, r: {packages: [torch]}]",
    "steps: [conda: -c pytorch torchvision, pip: {packages: six, args: [-U]}]",
    "steps: [copy: {from: [a, b], to: /app/, chmod: 755, chown: 1000}, run: [sleep, 1]]",
    "{env: {EMPTY: , DEBUG: true}, entrypoint: [], expose: [8888, 53/udp], python: 3.10}",
    "{any-uid: true, annotations: {a: ''}}",
    "steps: [model: hf://lab/tiny@v1, model: {from: a, to: /m, exclude: '*.pt'}]",
    "any-uid: {writable: /data}",
    "check: {cuda: 11.8, fail-on: warn, ignore: [ptx-only, {rule: no-gpu-code, gpu: T4}]}",
    "{compression: 'zstd:19', compat: forward, mirrors: {docker.io: [a.lab, b.lab], pip: c}}",
    "{target: {gpus: T4}, slim: true}",
    "{target: {gpus: T4}, slim: {mode: all, keep: [libcu*]}}",
]

WRONG = [
    *PLACES.values(),
    "base:",
    "base: {family: rapidsai/base}",
    "target: T4",
    "compat: major",
    "any-uid: [/data]",
    "slim: most",
    "compression: zstd:20",
    "steps: {run: make}",
    "steps: [make]",
    "steps: [user: app]",
    "steps: [{run: make, pip: [six]}]",
    "steps: [pip: []]",
    "steps: [r: {file: packages.txt}]",
    "steps: [copy: {from: src}]",
    "steps: [model: checkpoints]",
    "stages: {first: {steps: []}}",
    "env: [DEBUG]",
    "env: {A: [1]}",
    "test: {python: -c}",
    "check: {fail-on: never}",
    "check: {ignore: [no-such-rule]}",
    "check: {ignore: [path: /opt]}",
]


def recipe_with(text):
    return {"base": "scratch", **yaml.safe_load(text)}


def read(cukiln, recipe, status):
    cukiln.write("cukiln.yaml", json.dumps(recipe))
    for copied in "ab":
        cukiln.write(copied, "")
    return cukiln.json("build", "--dry-run", status=status)


def names_in_hint(cukiln, text):
    hint = read(cukiln, recipe_with(text), status=2)["error"]["hint"]
    return set(re.split(", | and ", re.search("(?: are|one of) (.*)", hint)[1]))


def test_it_is_a_schema():
    VALIDATOR.check_schema(SCHEMA)


def test_it_accepts_the_shipped_recipes_and_the_manuals():
    files = [
        path
        for folder in ("recipes", "packaging", "tests/stacks")
        for path in (PROJECT / folder).glob("*.yaml")
    ]
    examples = [
        example
        for page in [PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")]
        for example in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)
        if re.search("^(base|steps):", example, re.M)
    ]
    assert files and examples
    for text in [*(path.read_text() for path in files), *examples]:
        VALIDATOR.validate(recipe_with(text))


def test_it_knows_exactly_the_readers_keys(cukiln):
    maps = {"recipe": SCHEMA, **SCHEMA["definitions"]}
    known = {name: set(map["properties"]) for name, map in maps.items() if "properties" in map}
    assert known == {name: names_in_hint(cukiln, text) for name, text in PLACES.items()}


def test_it_knows_exactly_the_rules(cukiln):
    rules = names_in_hint(cukiln, "check: {ignore: zzzzzz}")
    assert set(SCHEMA["definitions"]["rule"]["enum"]) == rules


@pytest.mark.parametrize("text", RIGHT)
def test_both_accept(cukiln, text):
    VALIDATOR.validate(recipe_with(text))
    read(cukiln, recipe_with(text), status=0)


@pytest.mark.parametrize("text", WRONG)
def test_both_refuse(cukiln, text):
    assert not VALIDATOR.is_valid(recipe_with(text))
    read(cukiln, recipe_with(text), status=2)
