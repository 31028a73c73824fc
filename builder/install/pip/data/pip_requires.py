"""Prints, as JSON, what each project needs whose metadata uv had to ask its build backend for.

Usage: pip_requires.py CACHE. uv has no command for this, but leaves the answers in its cache, as
MessagePack arrays that begin with the name, the version and the requirements.
"""

import glob
import json
import sys
from typing import BinaryIO, Dict, List


def read_length(file: BinaryIO, short_mask: int, widths: Dict[int, int]) -> int:
    tag = file.read(1)[0]
    return int.from_bytes(file.read(widths[tag]), "big") if tag in widths else tag & short_mask


def read_text(file: BinaryIO) -> str:
    return file.read(read_length(file, 0x1F, {0xD9: 1, 0xDA: 2, 0xDB: 4})).decode()


def read_count(file: BinaryIO) -> int:
    return read_length(file, 0x0F, {0xDC: 2, 0xDD: 4})


def main(cache: str) -> None:
    needs: Dict[str, List[str]] = {}
    for kind in ("path", "editable"):
        for path in glob.glob(f"{cache}/sdists-*/{kind}/**/metadata.msgpack", recursive=True):
            with open(path, "rb") as file:
                read_count(file)
                name, _version = read_text(file), read_text(file)
                needs[name] = sorted(read_text(file) for _ in range(read_count(file)))
    print(json.dumps(needs))


main(sys.argv[1])
