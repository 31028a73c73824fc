"""Turns the inputs of action.yml into one `cukiln buildx build`, and its result into outputs."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SWITCHES = ["push", "load", "pull", "no-cache", "provenance", "sbom"]
VALUES = ["file", "target", "network", "shm-size", "driver"]
LINES = {
    "labels": "label",
    "annotations": "annotation",
    "build-args": "build-arg",
    "build-contexts": "build-context",
    "cache-from": "cache-from",
    "cache-to": "cache-to",
    "outputs": "output",
    "attests": "attest",
    "ssh": "ssh",
    "ulimit": "ulimit",
    "nodes": "node",
}
# These may also have commas between their items.
LISTS = {
    "tags": "tag",
    "platforms": "platform",
    "no-cache-filters": "no-cache-filter",
    "add-hosts": "add-host",
    "gpus": "gpu",
}
UNREACHABLE_CACHE = r"(?:^|,)type=(gha|s3|azblob)(?:,|$)"


def split_lines(text: str) -> list[str]:
    """An item that is all in double quotes may span lines, and two of them there stand for one."""
    items = re.finditer(r'^[ \t]*"((?:[^"]|"")*)"[ \t\r]*$|^.+$', text, re.M)
    found = (item[0].strip() if item[1] is None else item[1].replace('""', '"') for item in items)
    return [item for item in found if item]


def lend_secrets(inputs: dict[str, str], env: dict[str, str]) -> list[str]:
    """Values go through the environment, since other users can read a command's arguments."""
    given = split_lines(inputs.get("secrets", ""))
    if inputs.get("github-token"):
        given.append(f"GIT_AUTH_TOKEN={inputs['github-token']}")
    flags = []
    for number, item in enumerate(given):
        name, _, value = item.partition("=")
        if not value:
            print(
                f"::warning::Secret number {number + 1} is empty or not ID=VALUE, so it is left out"
            )
            continue
        env[f"CUKILN_SECRET_{number}"] = value
        flags.append(f"--secret=id={name},env=CUKILN_SECRET_{number}")
    for key, field in ("secret-envs", "env"), ("secret-files", "src"):
        for item in split_lines(inputs.get(key, "")):
            name, _, place = item.partition("=")
            flags.append(f"--secret=id={name},{field}={place}")
    return flags


def list_flags(inputs: dict[str, str]) -> list[str]:
    flags = [
        f"--{key}={inputs[key].strip()}" for key in SWITCHES + VALUES if inputs.get(key, "").strip()
    ]
    for key, flag in LISTS.items():
        items = re.split(r"[,\n]", inputs.get(key, ""))
        flags += [f"--{flag}={item.strip()}" for item in items if item.strip()]
    for key, flag in LINES.items():
        for item in split_lines(inputs.get(key, "")):
            if key.startswith("cache-") and (kind := re.search(UNREACHABLE_CACHE, item)):
                problem = f"cukiln has no cache of type={kind[1]}, so {key} is left out"
                print(f"::warning::{problem}; use type=registry,ref=HOST/NAME:cache")
            else:
                flags.append(f"--{flag}={item}")
    return flags + shlex.split(inputs.get("args", ""))


def write_outputs(metadata: dict[str, object]) -> None:
    digest = metadata["containerimage.digest"]
    with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
        print(f"digest={digest}", file=outputs)
        print(f"imageid={metadata.get('containerimage.config.digest', digest)}", file=outputs)
        print(f"metadata={json.dumps(metadata)}", file=outputs)


def main() -> int:
    env = dict(os.environ)
    inputs = {key: value for key, value in json.loads(env.pop("CUKILN_INPUTS")).items() if value}
    # Ubuntu's runners deny user namespaces to ordinary users.
    command = [] if os.geteuid() == 0 else ["sudo", "--preserve-env"]
    command += [shutil.which("cukiln") or "cukiln", "buildx", "build"]
    command += list_flags(inputs) + lend_secrets(inputs, env)
    # Docker's name for the repository itself, which here is the checkout.
    context = re.sub(r"^\{\{ *defaultContext *\}\}:?", "./", inputs.get("context", ".").strip())
    with tempfile.TemporaryDirectory() as folder:
        metadata = Path(folder, "metadata.json")
        metadata.touch()
        command += [f"--metadata-file={metadata}", f"--summary-file={env['GITHUB_STEP_SUMMARY']}"]
        sys.stdout.flush()
        status = subprocess.run([*command, "--", context], env=env, check=False).returncode
        if metadata.stat().st_size:
            write_outputs(json.loads(metadata.read_text()))
    return status


if __name__ == "__main__":
    sys.exit(main())
