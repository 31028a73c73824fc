"""Settles files that two packages own: two wheels, or a wheel and the conda package it replaces."""

import glob
import json
import os
import re
import sys
from typing import Dict, List, Set, Tuple

Record = Dict[str, List[str]]  # as in RECORD: path -> [hash, size]


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def rank(name: str) -> Tuple[int, bool, str]:
    """The highest wins: a build for GPUs, then one with more in it, then the last by name.

    So onnxruntime-gpu wins over onnxruntime, and opencv-python-headless, which needs no display
    libraries, over opencv-python.
    """
    for_gpu = bool(re.search(r"(^|-)(gpu|cuda\d*x?|cu\d+)(-|$)", name))
    return for_gpu - name.endswith("-cpu"), "contrib" in name, name


def list_winners(records: Dict[str, Record]) -> List[str]:
    """uv writes wheels side by side. These must be written again, in this order."""
    hashes: Dict[str, str] = {}
    winners = []
    for name in sorted(records, key=rank):
        own = {path: fields[0] if fields else "" for path, fields in records[name].items()}
        if any(path in hashes and (not hash or hash != hashes[path]) for path, hash in own.items()):
            winners.append(name)
        # Who shares a disputed file must follow the winners so far, even with their content.
        hashes.update({p: h if hashes.get(p, h) == h else "" for p, h in own.items()})
    return winners


def remove_file(path: str) -> None:
    if os.path.islink(path) or os.path.isfile(path):
        os.remove(path)
        if not os.listdir(os.path.dirname(path)):
            os.removedirs(os.path.dirname(path))


def retire_conda_packages(replaced: Set[str], written: Set[str]) -> None:
    """Removes the records of what wheels have replaced, and the modules that uv did not know of."""
    metadata = re.compile(r"/site-packages/([^/-]+)[^/]*\.(?:dist|egg)-info(?:/|$)")
    for path in sorted(glob.glob(glob.escape(sys.prefix) + "/conda-meta/*.json")):
        with open(path, encoding="utf-8") as file:
            record = json.load(file)
        files = [os.path.realpath(sys.prefix) + "/" + name for name in record.get("files", [])]
        names = {normalise(match[1]) for match in map(metadata.search, files) if match}
        # conda's dask and matplotlib, for two, hold nothing and only stand for the package.
        names = names if files else {normalise(record.get("name", ""))}
        if names and names <= replaced:
            for name in files:
                if "/site-packages/" in name and name not in written:
                    remove_file(name)
            os.remove(path)
