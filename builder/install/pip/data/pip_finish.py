"""Finishes the packages that uv has just installed. Runs on Python 3.6 and later.

Usage: pip_finish.py FOLDER, where FOLDER/finish.json says what to do. It prints, as JSON,
under "built" the names of the packages that uv had to build. If wheels overlap, and that has not
been settled, it does nothing but list under "reinstall" those that must be written again.
"""

import csv
import glob
import json
import os
import re
import shutil
import sys
from base64 import urlsafe_b64encode
from hashlib import sha256
from importlib.util import cache_from_source
from typing import Any, Dict, List, Optional

from bytecode import compile_packages
from pip_overlaps import list_winners, retire_conda_packages


class Package:
    def __init__(self, site: str, info: str, pin: Dict[str, Any]) -> None:
        self.site, self.info, self.pin = site, info, pin
        with open(f"{site}/{info}/RECORD", encoding="utf-8", newline="") as file:
            self.record = {row[0]: row[1:] for row in csv.reader(file) if row}
        self.sources = sorted(
            path for path in self.record if path.endswith(".py") and not path.startswith("..")
        )

    def remove(self, name: str) -> None:
        if self.record.pop(f"{self.info}/{name}", None):
            os.remove(f"{self.site}/{self.info}/{name}")

    def conceal_origin(self) -> None:
        """direct_url.json keeps the address as the pin has it: without credentials."""
        path = f"{self.info}/direct_url.json"
        if path not in self.record or self.pin.get("editable"):
            return
        if re.search(r"\$\{|\*\*\*", self.pin.get("url", "${")):
            self.remove("direct_url.json")
            return
        with open(f"{self.site}/{path}", "r+b") as file:
            origin = json.load(file)
            origin["url"] = re.sub(r"(?<=://)[^/]*@|\?.*", "", origin["url"])
            data = json.dumps(origin, sort_keys=True).encode()
            file.seek(0)
            file.write(data)
            file.truncate()
        digest = urlsafe_b64encode(sha256(data).digest()).decode().rstrip("=")
        self.record[path] = [f"sha256={digest}", str(len(data))]

    def mark_local(self) -> None:
        """Tells builder/inventory/purpose.c that the image is for what this one requires."""
        if self.pin.get("version") == "local" and "path" in self.pin:
            with open(f"{self.site}/{self.info}/LOCAL", "wb"):
                self.record[f"{self.info}/LOCAL"] = ["", ""]

    def write_record(self) -> None:
        for path in map(cache_from_source, self.sources):
            if os.path.exists(f"{self.site}/{path}"):
                self.record[path] = ["", ""]
        with open(f"{self.site}/{self.info}/RECORD", "w", encoding="utf-8", newline="") as file:
            rows = ([path, *fields] for path, fields in sorted(self.record.items()))
            csv.writer(file, lineterminator="\n").writerows(rows)


def is_installed_by_uv(info: str) -> bool:
    if not os.path.isfile(info + "/INSTALLER"):
        return False
    with open(info + "/INSTALLER", "rb") as file:
        return file.read() == b"uv"


def find_packages(pins: List[Dict[str, Any]]) -> List[Package]:
    by_name = {pin["name"]: pin for pin in pins}
    packages = []
    # Not sysconfig's folder, which on older Debian and Ubuntu is not where packages go.
    for site in filter(os.path.isdir, sys.path):
        for info in sorted(os.listdir(site)):
            name = re.sub(r"[_.]+", "-", info.partition("-")[0]).lower()
            if name in by_name and is_installed_by_uv(f"{site}/{info}"):
                packages.append(Package(site, info, by_name.pop(name)))
    return packages


def list_built(cache: str) -> List[str]:
    names = []
    for top in glob.glob(glob.escape(cache) + "/sdists-*"):
        for _, _, files in os.walk(top):
            names += [name.partition("-")[0] for name in files if name.endswith(".whl")]
    return [re.sub(r"[_.]+", "-", name).lower() for name in names]


def note_versions(name: str, asked: Dict[str, Optional[str]]) -> None:
    """Keeps the file that builder/install/python_site.h describes."""
    home = next((path for path in sys.path if path.endswith("-packages")), "")
    path, versions = f"{home}/{name}", {}
    if os.path.exists(path):
        with open(path, encoding="utf-8") as file:
            versions = dict(line.rstrip("\n").partition(" ")[::2] for line in file)
    merged = {name: text for name, text in {**versions, **asked}.items() if text}
    if merged != versions and not home.startswith("/usr/lib") and os.access(home, os.W_OK):
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(f"{name} {text}\n" for name, text in sorted(merged.items()))


def main(folder: str) -> None:
    with open(folder + "/finish.json", encoding="utf-8") as file:
        order = json.load(file)
    packages = find_packages(order["pins"])
    winners = list_winners({package.pin["name"]: package.record for package in packages})
    if winners and not order["settled"]:
        print(json.dumps({"reinstall": winners}))
        return
    built = list_built(order["cache"])
    for path in [*order["discard"], sys.prefix + "/.lock"]:
        if os.path.isdir(path):
            shutil.rmtree(path)
        elif os.path.exists(path):
            os.remove(path)
    if order["compile"]:
        sources = [[f"{package.site}/{path}" for path in package.sources] for package in packages]
        compile_packages(sources, order["jobs"])
    for package in packages:
        package.remove("uv_cache.json")  # holds the time of a build
        package.conceal_origin()
        package.mark_local()
        package.write_record()
    replaced = {package.pin["name"] for package in packages} & set(order["present"])
    if replaced:
        written = {
            os.path.normpath(f"{os.path.realpath(package.site)}/{path}")
            for package in packages
            for path in package.record
        }
        retire_conda_packages(replaced, written)
    note_versions(order["versions_file"], order["versions"])
    print(json.dumps({"built": built}))


main(sys.argv[1])
