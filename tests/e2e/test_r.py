"""The R step, with Debian's R and a repository on loopback."""

import gzip
import json
import tarfile

import pytest
from channel import FileServer
from cran import TORCH, Cran
from images import layers_of, tar_of

LIBRARY = "/usr/local/lib/R/site-library"
TOKEN = "s3cr@t/token"


@pytest.fixture
def cran(tmp_path):
    cran = Cran(tmp_path / "cran")
    cran.add("leaf")
    cran.add("branch", "2.0", Imports="leaf", Suggests="unwanted")
    cran.add("unwanted")
    with FileServer(cran.folder) as cran.server:
        yield cran


@pytest.fixture
def recipe(debian_r, cran):
    def write(*steps, url=cran.server.url, **keys):
        keys = {"base": debian_r, "mirrors": f"{{cran: '{url}', torch: '{url}/whl'}}", **keys}
        lines = [f"{key}: {value}" for key, value in keys.items()]
        return "\n".join([*lines, "steps:", *(f"  - {{{step}}}" for step in steps)])

    return write


def versions(cukiln, image):
    listing = cukiln.shell(image, f"cd {LIBRARY}; grep -H ^Version: */DESCRIPTION")
    return dict(line.split("/DESCRIPTION:Version: ") for line in listing.splitlines())


def test_packages_install_as_the_librarys_owner_and_leave_nothing_else(cukiln, recipe):
    text = recipe(f"run: 'chown 1234:1234 {LIBRARY}'", "r: [branch]")
    cukiln.build(text, "-t", "r", "-o", "oci:out")
    assert versions(cukiln, "r") == {"branch": "2.0", "leaf": "1.0"}
    assert cukiln.shell("r", "Rscript -e 'cat(branch::value)'") == "1"
    with tarfile.open(layers_of(cukiln.folder / "out")[-1]) as layer:
        files = [entry for entry in layer if not entry.isdir()]
    assert {(entry.uid, entry.gid) for entry in files} == {(1234, 1234)}
    assert all(f"/{entry.name}".startswith(LIBRARY) for entry in files)


def test_a_version_comes_from_the_archive_with_its_own_dependencies(cukiln, recipe, cran):
    cran.add("branch", "1.5.0", archived=True, Imports="unwanted")
    cukiln.build(recipe("r: branch==1.5"), "-t", "archived")
    assert versions(cukiln, "archived") == {"branch": "1.5.0", "unwanted": "1.0"}


@pytest.mark.parametrize(
    "package, words",
    [
        ("broken", ["unexpected", "could not install broken"]),
        ("Branch", ["there is no package 'Branch'", "did you mean 'branch'?"]),
        ("branch==0.1", ["branch 0.1 is in neither the list nor the archive"]),
        ("future", ["needs R (>= 99.0)"]),
        ("orphan", ["absent", "is not available"]),
    ],
)
def test_a_package_that_does_not_install_fails_the_step(cukiln, recipe, cran, package, words):
    cran.add("broken", code="value <- )")
    cran.add("future", Depends="R (>= 99.0)")
    cran.add("orphan", Imports="absent")
    message = cukiln.build(recipe(f"r: [{package}]"), status=3)["error"]["message"]
    assert [word for word in words if word not in message] == [], message


def test_an_image_without_r_is_told_how_to_get_it(cukiln, recipe, busybox):
    error = cukiln.build(recipe("r: [leaf]", base=busybox), status=3)["error"]
    assert "no Rscript" in error["message"] and "r-base-dev" in error["hint"]


@pytest.mark.parametrize("secret", ["TOKEN", "netrc"])
def test_a_private_repository_takes_a_token(cukiln, recipe, cran, secret):
    cukiln.write("TOKEN", f"{TOKEN}\n")
    cukiln.write("netrc", f"# lab\nmachine 127.0.0.1\n  login me\n  password {TOKEN}\n")
    with FileServer(cran.folder, token=TOKEN, tls=True) as server:
        url = server.url.replace("://", "://me:${TOKEN}@") if secret == "TOKEN" else server.url
        result = cukiln.build(
            recipe(f"r: [leaf], secrets: [{secret}]", url=url),
            *["--secret", f"id={secret},src={secret}", "--ca-file", server.ca_file],
            *["-o", "oci:out"],
        )
    layer = gzip.decompress(layers_of(cukiln.folder / "out")[-1].read_bytes())
    assert b"leaf/DESCRIPTION" in layer
    assert b"s3cr" not in layer and "s3cr" not in result["log"]


def test_locked_versions_come_from_the_archive_or_are_missed(cukiln, recipe, cran):
    cukiln.write("cukiln.yaml", recipe("r: [branch]"))
    changed = {change["name"]: change["to"] for change in cukiln.json("lock")["changed"]}
    assert (changed["branch"], changed["leaf"]) == ("2.0", "1.0")
    assert not [path for path in cran.server.requests if path.endswith(".tar.gz")]
    cran.add("leaf", "1.1")
    assert "leaf 1.1 (locked: 1.0)" in cukiln("build").stderr
    assert "leaf 1.1 (locked: 1.0)" in cukiln("build", "--locked", status=2).stderr
    cran.add("branch", "2.1")
    cran.add("branch", "2.0", archived=True, Imports="leaf")
    cran.add("leaf", "1.0", archived=True)
    cukiln("build", "--locked", "-t", "localhost/locked")
    found = cukiln.shell("localhost/locked", f"cd {LIBRARY}; grep ^Version */DESCRIPTION")
    assert found.split() == [
        "branch/DESCRIPTION:Version:",
        "2.0",
        "leaf/DESCRIPTION:Version:",
        "1.0",
    ]


def test_torch_gets_its_cuda_build_even_as_a_dependency(cukiln, recipe, cran):
    cran.add("torch", "0.14.2", TORCH)
    cran.add("luz", Imports="torch")
    cran.add_libtorch("cu118")
    text = recipe("r: [luz]", target="{driver: 470.82.01, gpus: [T4]}")
    log = cukiln.build(text, "-t", "luz")["log"]
    assert "R torch 0.14.2: the build for CUDA 11.8" in log
    assert cukiln.shell("luz", f"cat {LIBRARY}/torch/build-version").endswith("+cu118\n")


def test_torch_never_ends_on_the_cpu_build_in_silence(cukiln, recipe, cran):
    cran.add("torch", "0.16.3", TORCH)
    cran.add_libtorch("cu128", ["libtorch.so"])
    cran.add_libtorch("cpu", ["libtorch.so"])

    error = cukiln.build(recipe("r: [torch]", env="{CUDA_VERSION: 11.8.0}"), status=1)["error"]
    assert "no CUDA build that fits" in error["message"] and "torch==0.15.1" in error["hint"]
    assert not [path for path in cran.server.requests if path.endswith(".tar.gz")]

    error = cukiln.build(recipe("r: [torch]"), status=3)["error"]
    assert "gave a CPU build, not cu128" in error["message"]

    log = cukiln.build(recipe("r: [torch], env: {CUDA: cpu}"), "--no-check", status=None)["log"]
    assert "CUDA=cpu asks for, but it cannot use a GPU" in log


def test_an_old_torch_whose_lantern_is_gone_names_a_newer_one(cukiln, recipe, cran):
    cran.add("torch", "0.12.0", TORCH)
    error = cukiln.build(recipe("r: [torch]"), status=3)["error"]
    assert "torch==0.13.0" in error["hint"]


# It has bspm's functions, and a system whose packages go where Debian's do.
BSPM = """
enable <- function()
    invisible(trace(utils::install.packages, quote(stop("bspm is on")), print = FALSE))
disable <- function() untrace(utils::install.packages)
available_sys <- function() {
    file.create("/var/lib/apt/lists/r2u_Packages")
    cbind(Package = c("leaf", "branch"), Version = c("1.0", "1.9"))
}
install_sys <- function(pkgs) install.packages(pkgs, "/usr/lib/R/site-library")
"""


@pytest.mark.parametrize("mirror", [False, True])
def test_bspm_gives_the_planned_releases_unless_there_is_a_mirror(cukiln, recipe, cran, mirror):
    cran.add("bspm", code=BSPM)
    profile = f'options(repos = c(CRAN = "{cran.server.url}")); try(bspm::enable())'
    cukiln.write("Rprofile.site", profile + "\n")
    steps = "copy: {from: Rprofile.site, to: /etc/R/}", "r: [bspm]", "r: [branch]"
    cukiln.build(recipe(*steps, **({} if mirror else {"mirrors": "{}"})), "-t", "localhost/r")
    compiled = {"bspm": "1.0", "branch": "2.0", **({"leaf": "1.0"} if mirror else {})}
    assert versions(cukiln, "localhost/r") == compiled
    assert cukiln.shell("localhost/r", "Rscript -e 'cat(leaf::value)'") == "1"
    assert "r2u" not in cukiln.shell("localhost/r", "ls /var/lib/apt/lists")


def write_renv_lock(cukiln, cran, **packages):
    repositories = [
        {"Name": "CRAN", "URL": "https://cran.invalid"},
        {"Name": "ours", "URL": f"{cran.server.url}/ours"},
    ]
    records = {
        name: {"Package": name, "Source": "Repository", "Repository": "CRAN", **fields}
        for name, fields in packages.items()
    }
    lock = {"R": {"Version": "4.2.2", "Repositories": repositories}, "Packages": records}
    cukiln.write("app/renv.lock", json.dumps(lock))


def test_a_renv_lock_gives_each_package_from_its_own_place(cukiln, recipe, cran):
    cran.add("leaf", "0.5", archived=True)
    cran.add("inhouse", code="value <- 'impostor'")
    Cran(cran.folder / "ours").add("inhouse", code="value <- 'ours'")
    files = {"DESCRIPTION": "Package: twig\nVersion: 0.1\nImports: leaf\n", "NAMESPACE": ""}
    archive = cran.folder / "repos/lab/trees/tarball/abc123"
    archive.parent.mkdir(parents=True)
    archive.write_bytes(gzip.compress(tar_of({f"lab-abc/pkg/{k}": v for k, v in files.items()})))
    remote = {"Host": cran.server.url, "Username": "lab", "Repo": "trees", "Sha": "abc123"}
    remote = {f"Remote{key}": value for key, value in {**remote, "Subdir": "pkg"}.items()}
    write_renv_lock(
        cukiln,
        cran,
        branch={"Version": "2.0"},
        leaf={"Version": "0.5"},
        inhouse={"Version": "1.0", "Repository": "ours"},
        twig={"Version": "0.1", "Source": "GitHub", **remote},
    )
    text = recipe("r: {file: app/renv.lock, project: /app}")
    cukiln.build(text, "-t", "localhost/r")
    expected = {"branch": "2.0", "inhouse": "1.0", "leaf": "0.5", "twig": "0.1"}
    assert versions(cukiln, "localhost/r") == expected
    assert cukiln.shell("localhost/r", "pwd; Rscript -e 'cat(inhouse::value)'") == "/app\nours"
    assert [change["name"] for change in cukiln.json("lock")["changed"]] == ["base"]

    write_renv_lock(cukiln, cran, branch={"Version": "2.0"})
    assert "renv.lock lacks leaf" in cukiln.build(text, "--locked", status=3)["log"]
    write_renv_lock(cukiln, cran, leaf={"Version": "1.0", "Source": "Local"})
    assert "its source is 'Local'" in cukiln.build(text, status=2)["log"]
