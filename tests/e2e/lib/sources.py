"""Python projects whose build backend is their own, so that building them needs no index."""

import io
import tarfile

from wheels import sha256_of

PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""

# Its dependencies are the lines of needs.txt, and its module tells what the build saw.
BACKEND = """
import os, zipfile

def build_wheel(folder, *_, **__):
    info = "{name}-{version}.dist-info/"
    needs = "".join("Requires-Dist: " + line for line in open("needs.txt"))
    seen = [os.environ.get(name) for name in ("TORCH_CUDA_ARCH_LIST", "FLAVOUR")]
    files = {{
        "{name}.py": open("code.py").read() + "SEEN = %r\\n" % seen,
        info + "METADATA": "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n" + needs,
        info + "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }}
    files[info + "RECORD"] = "".join(path + ",,\\n" for path in [*files, info + "RECORD"])
    wheel = "{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, wheel), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return wheel
"""


def project_files(name, version="1.0", needs=""):
    backend = BACKEND.format(name=name, version=version)
    return {"pyproject.toml": PYPROJECT, "backend.py": backend, "needs.txt": needs, "code.py": ""}


def write_project(folder, *arguments, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in project_files(*arguments, **options).items():
        (folder / path).write_text(text)


def add_sdist(index, name, version="1.0"):
    """Puts a source distribution in a wheels.Index."""
    path = index.folder / name / f"{name}-{version}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for member, text in project_files(name, version).items():
            entry = tarfile.TarInfo(f"{name}-{version}/{member}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    link = f'<a href="{path.name}#sha256={sha256_of(path)}">{path.name}</a>'
    (path.parent / "index.html").write_text(link)
