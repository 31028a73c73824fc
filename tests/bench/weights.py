"""Made-up weights on a hub on loopback, and each builder's way to get them into a registry."""

import contextlib
import hashlib
import json
import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from hub import Handler, Hub

NAME, SHARDS, BLOCK = "lab/made-up", 5, 250_000_000
BLOCKS = int(os.environ.get("WEIGHTS_GB", 20)) * 10**9 // (SHARDS * BLOCK)
# The floor: each file is saved and hashed in one pass, and then uploaded.
BY_CURL = """set -eo pipefail
name=${0##*/}
digest=$(curl -fsS "$0" | tee "$name" | openssl dgst -sha256 -r | cut -c1-64)
place=$(curl -fsS -X POST -o /dev/null -w '%header{location}' "$UPLOADS")
curl -fsS -T "$name" -H 'Content-Type: application/octet-stream' "$place&digest=sha256:$digest"
"""


class RepeatedBlock(Handler):
    """Each shard is its own name and then one block many times, which the kernel sends."""

    def send_file(self, path, start):
        self.answer(200, start, Content_Length=len(start) + BLOCKS * BLOCK)
        with self.server.hub.block.open("rb") as block:
            for _ in range(BLOCKS):
                self.connection.sendfile(block, 0)


@dataclass
class Weights:
    hub: str
    urls: list
    base: str
    packages: list = field(default_factory=list)

    def write(self, context, base):
        context.mkdir(exist_ok=True)
        step = {"model": {"from": f"hf://{NAME}", "to": "/models/m"}}
        recipe = {"base": base, "mirrors": {"huggingface": self.hub}, "steps": [step]}
        (context / "cukiln.yaml").write_text(json.dumps(recipe))
        # ADD would keep one more copy. Four at a time, as cukiln does.
        shutil.copy("/bin/busybox", context)
        fetch = f"echo {' '.join(self.urls)} | xargs -n1 -P4 /busybox wget -q -P /models/m"
        run = f"RUN --mount=source=busybox,target=/busybox mkdir -p /models/m && {fetch}"
        (context / "Dockerfile").write_text(f"FROM {base}\n{run}\n")


@contextlib.contextmanager
def open_weights(scratch, base):
    block = b"".join(random.Random(n).randbytes(BLOCK // 10) for n in range(10))
    names = [f"model-{n + 1:05}-of-{SHARDS:05}.safetensors" for n in range(SHARDS)]
    with Hub(RepeatedBlock) as hub:
        hub.block = Path(scratch, "block")
        hub.block.write_bytes(block)
        for item in hub.add(NAME, {name: name.encode() for name in names})["listing"]:
            digest = hashlib.sha256(item["path"].encode())
            for _ in range(BLOCKS):
                digest.update(block)
            item["size"] += BLOCKS * BLOCK
            item["lfs"] = {"oid": digest.hexdigest()}
        yield Weights(hub.url, [f"{hub.url}/{NAME}/resolve/main/{name}" for name in names], base)


def move_with_curl(bench):
    uploads = f"UPLOADS=http://{bench.registry.host}/v2/image/blobs/uploads/"
    each = 'printf "%s\\n" "$@" | xargs -P 4 -n 1 bash -c "$0"'
    return bench.time(
        ["env", uploads, "no_proxy=*", "sh", "-c", each, BY_CURL, *bench.workload.urls]
    )
