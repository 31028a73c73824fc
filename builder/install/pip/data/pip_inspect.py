"""Describes the Python that runs it, for a pip step. Runs on Python 3.6 and later.

Usage: pip_inspect.py FOLDER, where FOLDER/inspect.json holds the question. The answer is printed.

uv resolves without looking at an environment. So each package that is installed, or that an
earlier step of a lock will install, becomes a wheel in FOLDER/present with nothing but metadata.
"""

import configparser
import email
import glob
import json
import os
import platform
import re
import sys
import sysconfig
import zipfile
from typing import Any, Dict, Iterator, List, Tuple

# Name -> the value, and the file or variable that gives it, which is empty for the host's.
Settings = Dict[str, Tuple[str, str]]

LISTS = {"extra-index-url", "find-links", "trusted-host", "constraint", "build-constraint"}


def read(path: str) -> str:
    """Empty if there is no such file."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return file.read()


def egg_requirements(text: str) -> Iterator[str]:
    """In requires.txt, a heading [EXTRA:MARKER] applies to the lines below it."""
    markers: List[str] = []
    for line in filter(None, text.splitlines()):
        if line.startswith("["):
            extra, _, marker = line[1:-1].partition(":")
            markers = [f"({marker})"] * bool(marker) + [f"extra == '{extra}'"] * bool(extra)
        else:
            yield f"{line} ; {' and '.join(markers)}" if markers else line


def installed_packages() -> Iterator[Tuple[str, str, List[str], str]]:
    """Name, version, requirements and installer, in the order in which imports find them."""
    for folder in map(glob.escape, sys.path):
        for info in sorted(glob.glob(folder + "/*.*-info") + glob.glob(folder + "/EGG-INFO")):
            text = read(info + "/METADATA") or read(info + "/PKG-INFO") or read(info)
            fields = email.message_from_string(text.partition("\n\n")[0])
            needs = fields.get_all("Requires-Dist") or egg_requirements(
                read(info + "/requires.txt")
            )
            if fields["Name"] and fields["Version"]:
                yield (
                    fields["Name"],
                    fields["Version"],
                    list(needs),
                    read(info + "/INSTALLER").strip(),
                )


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def unconditional_versions(needs: List[str]) -> Dict[str, str]:
    form = r"([\w.-]+)\s*(?:\[.*\])?\s*\(?([<>=!~][^;()]*)\)?"
    matches = filter(None, (re.fullmatch(form, need.strip()) for need in needs))
    return {normalise(match[1]): match[2].replace(" ", "") for match in matches}


def write_stub(folder: str, name: str, version: str, needs: List[str]) -> Dict[str, Any]:
    # The local label tells it from the index's release of the same number, and satisfies the same.
    # conda-forge adds its build number, as in 2.3.1.post300, which "torch==2.3.1" would refuse.
    label = version if "+" in version else re.sub(r"\.post\d{3}$", "", version) + "+installed"
    stem = f"{name.replace('-', '_')}-{re.sub('[-/]', '.', label)}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {label}"]
    # A package from an index may not need one by URL.
    lines += ["Requires-Dist: " + re.sub(r"@\s*\S+", "", need) for need in needs]
    extras = re.findall(r"""extra\s*==\s*["']([^"']+)""", " ".join(needs))
    lines += [f"Provides-Extra: {extra}" for extra in sorted(set(extras))]
    wheel = f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{wheel}", "w") as archive:
        archive.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr(f"{stem}.dist-info/RECORD", f"{stem}.dist-info/METADATA,,\n")
    return {"version": version, "label": label, "wheel": wheel}


def present_packages(folder: str, planned: Dict[str, str]) -> Dict[str, Dict[str, Any]]:
    """A planned version of "" removes the package."""
    os.mkdir(folder)
    present: Dict[str, Dict[str, Any]] = {}
    seen = set()
    coming: List[Tuple[str, str, List[str], str]] = [(*pair, [], "") for pair in planned.items()]
    for position, (name, version, needs, installer) in enumerate([*coming, *installed_packages()]):
        name = normalise(name)
        if name not in seen and re.match(r"\d", version):
            present[name] = write_stub(folder, name, version, needs)
            present[name]["planned"] = position < len(coming)
            present[name]["conda_needs"] = unconditional_versions(
                needs if installer == "conda" else []
            )
        seen.add(name)
    return present


def settings_of_image() -> Settings:
    sections: Dict[str, Settings] = {"global": {}, "install": {}}
    for path in image_files():
        parser = configparser.RawConfigParser(strict=False)
        parser.read_string(read(path), "pip.conf")
        for section in filter(parser.has_section, sections):
            for name, value in parser.items(section):
                sections[section][name.lstrip("-").replace("_", "-")] = (value, path)
    return {**sections["global"], **sections["install"]}


def settings_of_variables() -> Settings:
    return {
        name[4:].lower().replace("_", "-"): (value, name)
        for name, value in os.environ.items()
        if name.startswith("PIP_") and value
    }


def image_files() -> List[str]:
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    home = os.path.expanduser("~")
    paths = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", home + "/.pip/pip.conf"]
    paths += [os.environ.get("XDG_CONFIG_HOME", home + "/.config") + "/pip/pip.conf"]
    return [*paths, sys.prefix + "/pip.conf", chosen]


def each_value(settings: Settings) -> List[Tuple[str, str, str]]:
    return [
        (name, value, origin)
        for name, (text, origin) in sorted(settings.items())
        for value in (text.split() if name in LISTS else [text.strip()])
        if value
    ]


def pip_settings(host: Dict[str, str]) -> List[Tuple[str, str, str]]:
    """Later ones win: the image's files, then the host's settings, then the step's variables."""
    variables = settings_of_variables()
    image = {k: v for k, v in settings_of_image().items() if k not in variables}
    lent = {name: (value, "") for name, value in host.items()}
    return [
        (name, value, origin)
        for name, value, origin in each_value(image) + each_value(lent) + each_value(variables)
        if name != "find-links" or "://" in value or os.path.exists(value)
        # pip reads these two backwards, so that nobody's setting can be taken at its word.
        if name not in ("no-build-isolation", "no-compile")
    ]


def main(folder: str) -> None:
    question = json.loads(read(folder + "/inspect.json"))
    try:
        settings = pip_settings(question["host"] or {})
    except configparser.Error:
        # The parser's own message quotes the line, which may hold a password.
        sys.exit("a pip.conf of the image is malformed; 'pip config list' shows where")
    bundles = [question["ca_bundle"], "/etc/ssl/certs/ca-certificates.crt"]
    bundles += [settings_of_image().get("cert", ("", ""))[0], os.environ.get("PIP_CERT", "")]
    with open(folder + "/certificates.pem", "w", encoding="utf-8") as file:
        file.write("\n".join(map(read, sorted(set(bundles)))))
    answer = {
        "version": ".".join(map(str, sys.version_info[:3])),
        "executable": sys.executable,
        "platform": " ".join([str(sysconfig.get_config_var("SOABI")), *platform.libc_ver()]),
        "prefix": sysconfig.get_path("data"),
        "present": present_packages(folder + "/present", question["planned"]),
        "settings": settings,
    }
    print(json.dumps(answer))


main(sys.argv[1])
