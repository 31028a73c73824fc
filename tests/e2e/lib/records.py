"""Packages as their installers record them, each with one file, for images.write_layout()."""

import json

SITE = "opt/conda/lib/python3.12/site-packages"


def dpkg(*packages):
    """Each is (name, version). No version means that it was removed, but not purged."""
    files = {"etc/os-release": 'ID=debian\nVERSION_ID="12"\n', "var/lib/dpkg/status": ""}
    for name, version in packages:
        state = "install ok installed" if version else "deinstall ok config-files"
        files["var/lib/dpkg/status"] += (
            f"Package: {name}\nStatus: {state}\nArchitecture: amd64\nVersion: {version or 0}\n\n"
        )
        files |= {f"var/lib/dpkg/info/{name}.list": f"/etc/{name}\n", f"etc/{name}": name}
    return files


def wheel(name, version, content="", site=SITE):
    info = f"{name}-{version}.dist-info"
    return {
        f"{site}/{name}.py": content,
        f"{site}/{info}/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"{site}/{info}/RECORD": f"{name}.py,,\n",
    }


def conda(name, version, build, files):
    paths = [path.removeprefix("opt/conda/") for path in files]
    record = {"name": name, "version": version, "build": build, "files": paths}
    return {**files, f"opt/conda/conda-meta/{name}.json": json.dumps(record)}


def r_package(name, version):
    text = f"Package: {name}\nVersion: {version}\nBuilt: R 4.4.2; ; ; unix\n"
    return {f"usr/lib/R/site-library/{name}/DESCRIPTION": text}
