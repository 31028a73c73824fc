"""Whatever a step reads is in its cache key, and makes the lock file stale if it should."""

import json

import pytest
from channel import Channel, FileServer
from lab import Lab
from pip_project import PipProject
from sources import add_sdist, write_project
from wheels import pinned_uv


@pytest.fixture
def project(cukiln, debian_python):
    cukiln.env["CUKILN_UV"] = pinned_uv()
    with PipProject(cukiln, debian_python) as project:
        for version in ("1.0", "2.0"):
            project.index.add("lib", version)
        yield project


def gone(project):
    """The address of an index that has stopped."""
    with FileServer(project.cukiln.folder / "gone") as server:
        return server.url


def copied(name):
    return {"copy": {"from": name, "to": f"/app/{name}"}}


# The file that names lib's version, and steps that come to read it. URL is the index's server.
ROUTES = {
    "copied": ("needs.txt", [copied("needs.txt"), {"pip": ["-r", "/app/needs.txt"]}]),
    "constraint by variable": (
        "needs.txt",
        [copied("needs.txt"), {"pip": ["lib"], "env": {"PIP_CONSTRAINT": "/app/needs.txt"}}],
    ),
    "address": ("index/needs.txt", [{"pip": ["-r", "URL/needs.txt"]}]),
    "address beside an address": ("index/needs.txt", [{"pip": ["-r", "URL/outer.txt"]}]),
    "address in the image": (
        "index/needs.txt",
        [{"run": "echo -r URL/needs.txt > /far.txt"}, {"pip": ["-r", "/far.txt"]}],
    ),
    "project in the context": ("app/needs.txt", [{"pip": ["./app"]}]),
    "project in the image": ("app/needs.txt", [copied("app"), {"pip": ["/app/app"]}]),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_changed_requirement_is_noticed_by_every_route(project, route):
    file, steps = ROUTES[route]
    steps = json.loads(json.dumps(steps).replace("URL", project.server.url))
    write_project(project.cukiln.folder / "app", "app")
    project.cukiln.write("index/outer.txt", "-r needs.txt")
    project.cukiln.write(file, "lib==1.0\n")
    project.lock(*steps)
    project.build(*steps, flags=["--locked"])
    assert "lib-1.0" in project.installed()
    assert "done in" not in project.build(*steps, flags=["--locked"])["log"]

    project.cukiln.write(file, "lib==2.0\n")
    assert "is stale" in project.build(*steps)["log"]
    assert "lib-2.0" in project.installed()
    assert "run 'cukiln lock'" in project.fail(*steps, flags=["--locked"], status=2)
    assert project.lock(*steps)["moved"] == {"lib": "2.0"}
    project.build(*steps, flags=["--locked"])
    assert "lib-2.0" in project.installed()


def test_code_and_line_ends_leave_the_lock_alone(project):
    write_project(project.cukiln.folder / "app", "app", needs="lib\n")
    project.cukiln.write("app/more.txt", "lib\n")
    steps = [copied("app"), {"pip": ["/app/app", "-r", "/app/app/more.txt"]}]
    project.lock(*steps)
    before = project.lock_file.read_text()
    project.index.add("lib", "3.0")
    project.cukiln.write("app/code.py", "EDITED = True\n")
    (project.cukiln.folder / "app/more.txt").write_bytes(b"lib\r\n")
    project.build(*steps, flags=["--locked"])
    assert project.installed() == "app-1.0 lib-2.0"
    project.lock(*steps)
    assert project.lock_file.read_text() == before


def test_a_remote_file_takes_its_login_from_the_address_or_netrc(project):
    project.cukiln.write("private/needs.txt", "lib==1.0")
    project.cukiln.write("netrc", "machine other login a password b\n" + NETRC)
    flags = ["--secret", "id=netrc,src=netrc", "--secret", "id=T,env=T"]
    with FileServer(project.cukiln.folder / "private", token="s3/cret") as server:
        plain = {"pip": ["-r", f"{server.url}/needs.txt"]}
        assert "401" in project.fail(plain)
        in_address = {"pip": ["-r", f"http://ci:${{T}}@{server.host}/needs.txt"], "secrets": ["T"]}
        for step in (in_address, {**plain, "secrets": ["netrc"]}):
            project.build(step, flags=flags, env={"T": "s3/cret"})
            assert project.installed() == "lib-1.0"


NETRC = "machine 127.0.0.1\n  password s3/cret\n  login ci\n"


def test_the_index_of_the_host_is_in_the_key_but_not_its_login_or_timeout(project):
    project.subindex("staging").add("lib", "3.0")
    project.settings["mirrors"] = {}
    step = {"pip": ["lib"]}
    project.build(step, env={"PIP_INDEX_URL": f"{project.server.url}/staging"})
    assert project.installed() == "lib-3.0"
    project.cukiln.write(".config/pip/pip.conf", f"[global]\nindex-url =\n    {project.url}\n")
    project.build(step, env={"PIP_INDEX_URL": ""})
    assert project.installed() == "lib-2.0"
    same = {"PIP_INDEX_URL": project.url.replace("://", "://ci:new@"), "PIP_TIMEOUT": "7"}
    assert "cached" in project.build(step, env=same)["log"].split()

    project.cukiln.write(".config/pip/pip.conf", "index-url = https://ci:hidden@host\n")
    message = project.fail(step, status=2)
    assert "pip.conf': line 1" in message and "hidden" not in message


def test_an_index_of_the_user_must_answer(project):
    """Otherwise the main index's lib would pass for the private one."""
    down = {"PIP_EXTRA_INDEX_URL": gone(project), "PIP_RETRIES": "0"}
    step = {"pip": ["lib"]}
    assert down["PIP_EXTRA_INDEX_URL"] in project.fail(step, env=down)
    assert down["PIP_EXTRA_INDEX_URL"] in project.fail({**step, "env": down})
    with FileServer(project.cukiln.folder / "private", token="current") as private:
        expired = {"PIP_EXTRA_INDEX_URL": f"http://ci:expired@{private.host}"}
        assert f"{private.url} answers 401" in project.fail(step, env=expired)

    project.lock(step)
    assert "going on without it" in project.build(step, flags=["--no-cache"], env=down)["log"]
    assert project.installed() == "lib-2.0"


def test_a_dead_index_that_only_the_base_names_is_passed_over(project):
    """As in NGC's images."""
    conf = f"[global]\\nretries = 0\\nextra-index-url =\\n  {gone(project)}\\n"
    write_conf = {"run": f"printf '{conf}' > /etc/pip.conf"}
    assert "Failed to fetch" in project.fail(write_conf, {"pip": ["lib"]})
    project.build(write_conf, flags=["-t", "localhost/dead-index:1"])
    project.settings["base"] = "localhost/dead-index:1"
    assert "going on without it" in project.build({"pip": ["lib"]})["log"]
    assert project.installed() == "lib-2.0"


def test_what_was_built_here_is_built_again_for_other_variables(project):
    add_sdist(project.index, "kernels", "1.0+cu124")
    seen = "python3 -c 'import kernels; print(*kernels.SEEN)'"
    for gpu, flavour, expected in [
        ("T4", "a", "7.5 a"),
        ("H100", "a", "9.0 a"),
        ("T4", "b", "7.5 b"),
    ]:
        step = {"pip": ["kernels==1.0+cu124", "lib"], "env": {"FLAVOUR": flavour}}
        log = project.build(step, flags=["--node", f"{gpu}@550"])["log"]
        assert project.shell(seen).strip() == expected
    assert "1 of 2 packages are cached" in log


@pytest.fixture
def lab(cukiln, debian):
    with Lab(cukiln, debian) as lab:
        lab.add("rich", "1")
        lab.add("rich", "2")
        yield lab


def test_condas_mirror_and_the_hosts_alias_are_in_the_key(lab):
    Channel(lab.channels / "other/conda-forge").add("rich", "3")
    step, other = {"conda": ["rich"]}, f"{lab.server.url}/other"
    for mirrors, alias, expected in [
        ({"conda": lab.server.url}, "", "rich-2-0"),
        ({"conda": other}, "", "rich-3-0"),
        ({}, lab.server.url, "rich-2-0"),
        ({}, other, "rich-3-0"),
    ]:
        lab.recipe(step, mirrors=mirrors)
        lab.build(env={"CONDA_CHANNEL_ALIAS": alias})
        assert lab.installed() == [expected]


def test_copied_conda_settings_make_the_lock_stale(lab):
    lab.recipe({"copy": {"from": "etc", "to": "/etc/conda"}}, {"conda": ["rich"]})
    lab.cukiln.write("etc/notes", "")
    lab.lock()
    settings = lab.cukiln.write("etc/.condarc", "pinned_packages: [rich<2]")
    assert "/etc/conda/.condarc" in lab.build("--locked", status=2)["error"]["message"]
    assert lab.lock()["changed"] == {"rich": ("2", "1")}
    lab.build("--locked")
    assert lab.installed() == ["rich-1-0"]
    settings.unlink()
    assert "/etc/conda/.condarc" in lab.build("--locked", status=2)["error"]["message"]


def test_whether_an_optional_secret_is_given_is_in_the_key(cukiln, busybox):
    run = (
        "RUN --mount=type=secret,id=key (test -f /run/secrets/key && echo full || echo lite) > /out"
    )
    cukiln.write("Dockerfile", f"FROM {busybox}\n{run}")
    for value, expected in [(None, "lite"), ("first", "full"), ("second", "full"), (None, "lite")]:
        flags = ["--secret", "id=key,env=KEY"] if value else []
        log = cukiln("build", "-t", "localhost/edition", *flags, env={"KEY": value or ""}).stderr
        assert cukiln.shell("localhost/edition", "cat /out").strip() == expected
        assert value != "second" or "cached" in log
