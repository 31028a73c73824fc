"""pip steps, with the real uv and Debian's Python, which is externally managed and has no pip."""

import re
import subprocess

import pytest
from channel import FileServer
from harness import PROJECT
from pip_project import PipProject
from wheels import sha256_of, write_wheel

SITE = "/usr/local/lib/python3.11/dist-packages"
TOKEN = "t0ken-5f3a9c"

# A build backend that needs nothing from an index.
BACKEND = """
import os, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None, files=None):
    open("written-by-the-build", "w").close()
    with zipfile.ZipFile(f"{folder}/own-3-py3-none-any.whl", "w") as wheel:
        for name, text in (files or {"own.py": open("own.py").read()}).items():
            wheel.writestr(name, text)
        info = "own-3.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: own\\nVersion: 3\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\\n" for name in wheel.namelist()))
    return "own-3-py3-none-any.whl"

def build_editable(folder, config_settings=None, metadata_directory=None):
    return build_wheel(folder, files={"own.pth": os.getcwd()})
"""


@pytest.fixture
def project(cukiln, debian_python):
    with PipProject(cukiln, debian_python) as project:
        yield project


def write_source(cukiln, folder):
    cukiln.write(f"{folder}/backend.py", BACKEND)
    cukiln.write(f"{folder}/own.py", "VERSION = 'first'")
    cukiln.write(
        f"{folder}/pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    )


def test_a_real_package_arrives_compiled_and_alone(project):
    project.settings["mirrors"] = {}
    project.build({"pip": ["six==1.16.0"]})
    assert "code object from" in project.shell("python3 -v -c 'import six' 2>&1 | grep six.cpython")
    files = [path.removeprefix(SITE[1:]) for path in project.added_files()]
    record = project.shell(f"cut -d, -f1 {SITE}/six-*/RECORD").split()
    assert sorted(files) == sorted(f"/{path}" for path in [*record, "cukiln-pins.txt"])
    assert "/__pycache__/six.cpython-311.pyc" in files


def test_the_result_repeats_on_any_number_of_cores(project):
    modules = {f"many/m{i}.py": f"x = {{'a', 'b{i}', {i}}}\nq = 'q' in x\n" for i in range(120)}
    project.index.add("many", files={**modules, "many/bad.py": "print 1"}, script="many")
    write_source(project.cukiln, "own")
    step = {"pip": ["many", "./own"]}
    first, second = (project.build(step, flags=["--no-cache", "--jobs", n]) for n in (1, 3))
    assert first["layers"] == second["layers"]
    assert project.shell("many") == "1.0\n"


def test_wheels_that_share_sources_compile_side_by_side(project):
    """As NVIDIA's do with nvidia/__init__.py. There are many, so that a race would show."""
    modules = {f"shared/m{i}.py": "" for i in range(40)}
    names = [f"part{i}" for i in range(16)]
    for name in names:
        project.index.add(name, files=modules)
    step = {"pip": names}
    first, second = (project.build(step, flags=["--no-cache", "--jobs", n]) for n in (1, 8))
    assert first["layers"] == second["layers"]
    compiled = project.shell(f"ls {SITE}/shared/__pycache__").split()
    assert sorted(compiled) == sorted(f"m{i}.cpython-311.pyc" for i in range(40))


def test_a_virtual_environment_is_filled_as_its_owner(project):
    project.index.add("tool", script="tool")
    project.settings["env"] = {"PATH": "/opt/venv/bin:/usr/bin:/bin"}
    project.build(
        {"run": "python3 -m venv --without-pip /opt/venv && chown -R 1000:100 /opt/venv"},
        {"pip": ["tool"]},
    )
    assert project.shell("tool; head -1 /opt/venv/bin/tool") == "1.0\n#!/opt/venv/bin/python3\n"
    assert project.shell("find /opt/venv ! -user 1000 -o ! -group 100 -o -name '.*'") == ""


def test_what_is_installed_stays_unless_it_must_move(project):
    for version in ("1.0", "2.0"):
        project.index.add("kept", version, ["more; extra == 'more'"])
        project.index.add("moved", version)
        project.index.add("upgraded", version)
    project.index.add("more")
    project.index.add("app", requires=["kept[more]", "moved>1"])
    project.build(
        {"pip": ["kept==1.0", "moved==1.0", "upgraded==1.0"]},
        {"pip": {"packages": ["app", "upgraded"], "args": ["-U", "--no-cache-dir"]}},
    )
    assert project.installed() == "app-1.0 kept-1.0 more-1.0 moved-2.0 upgraded-2.0"


def test_a_requirements_file_and_all_that_it_names_decide_the_cache(project):
    cukiln = project.cukiln
    for version in ("1.0", "2.0"):
        project.index.add("limited", version)
    write_wheel(cukiln.folder / "deps/wheels", "linked")
    wheel = write_wheel(cukiln.folder / "my files", "given")
    write_source(cukiln, "own")
    cukiln.write("deps/more.txt", "-c limits.txt\n-f wheels\nlinked\n")
    cukiln.write("deps/limits.txt", "limited<2")
    cukiln.write(
        "requirements.txt",
        f"\ufeff-r deps/more.txt\r\nLimited \\\r\n >=${{LEAST}} # why\r\n"
        f"./my files/{wheel.name}\r\nabsent; sys_platform == 'win32'\r\n./own\r\n",
    )
    step = {"pip": {"file": "requirements.txt"}, "env": {"LEAST": "1"}}
    project.build(step)
    assert project.installed() == "given-1.0 limited-1.0 linked-1.0 own-3"
    assert not (cukiln.folder / "own/written-by-the-build").exists()

    project.server.requests.clear()
    cukiln.write("unrelated.txt", "")
    project.build(step)
    assert project.server.requests == []

    cukiln.write("deps/limits.txt", "")
    project.build(step)
    assert "limited-2.0" in project.installed()
    project.lock(step)
    cukiln.write("own/own.py", "VERSION = 'second'")
    project.build(step, flags=["--locked"])
    assert "second" in project.shell(f"cat {SITE}/own.py")
    cukiln.write("own/setup.cfg", "")
    assert "stale" in project.fail(step, status=2, flags=["--locked"])


def test_an_editable_project_keeps_its_source_but_not_what_is_private(project):
    write_source(project.cukiln, ".")
    project.cukiln.write(".git/config", TOKEN)
    project.cukiln.write(".env", TOKEN)
    project.cukiln.write(".dockerignore", ".env\nindex")
    project.build({"pip": ["-e ."]})
    script = "cd /; python3 -c 'import own; print(own.__file__)'"
    assert project.shell(script) == "/usr/local/src/own/own.py\n"
    assert project.shell(f"grep -rl {TOKEN} /usr/local || true") == ""


def test_hashes_in_a_requirements_file_are_enforced(project):
    app, lib = project.index.add("app", requires=["lib"]), project.index.add("lib")
    step = {"pip": {"file": "requirements.txt"}}
    first = f"app==1.0 --hash=sha256:{sha256_of(app)}\n"
    project.cukiln.write("requirements.txt", first)
    assert "lib 1.0 is needed, and has no --hash" in project.fail(step, status=2)
    project.cukiln.write("requirements.txt", f"{first}lib==1.0 --hash=sha256:{'0' * 64}")
    assert "no file of lib 1.0 matches" in project.fail(step)
    project.cukiln.write("requirements.txt", f"{first}lib==1.0 --hash=sha256:{sha256_of(lib)}")
    project.build(step)
    assert project.installed() == "app-1.0 lib-1.0"


def test_the_settings_of_the_image_and_the_host_apply(project):
    """As in NGC's images: constraints by variable, and settings in a file."""
    for version in ("1.0", "2.0"):
        project.index.add("cukiln-limited", version)
    project.settings["mirrors"] = {}
    project.settings["env"] = {"PIP_CONSTRAINT": "/etc/limits.txt"}
    project.subindex("extra").add("cukiln-limited", "1.5")
    conf = f"[global]\\nextra-index-url =\\n  {project.server.url}/extra\\n"
    project.cukiln.write(".config/pip/pip.conf", f"[install]\nindex_url: {project.url}\n")
    project.build(
        {"run": f"echo 'cukiln-limited<2' > /etc/limits.txt; printf '{conf}' > /etc/pip.conf"},
        {"pip": ["cukiln-limited"]},
        env={"PIP_FIND_LINKS": "/only/on/the/host", "PIP_NO_DEPS": "1", "PIP_INDEX_URL": ""},
    )
    assert project.installed() == "cukiln_limited-1.5"
    assert project.shell(f"grep -rl {project.url} /etc /usr/local /root || true") == ""


def test_the_next_mirror_is_used_and_the_best_version_on_any_index_wins(project):
    project.index.add("both", "2.0")
    project.subindex("other").add("both", "1.0")
    with FileServer(project.cukiln.folder / "gone") as gone:
        project.settings["mirrors"] = {"pip": [gone.url, project.url]}
    args = ["--retries=0", "--extra-index-url", f"{project.server.url}/other"]
    project.build({"pip": {"packages": ["both"], "args": args}})
    assert project.installed() == "both-2.0"


def test_the_proxy_of_the_host_is_used(project):
    """A proxy is asked for whole addresses, which the file server takes as paths."""
    project.subindex("http:/index.invalid").add("far")
    project.settings["mirrors"] = {"pip": "http://index.invalid"}
    project.build({"pip": ["far"]}, env={"http_proxy": project.server.url})
    assert project.installed() == "far-1.0"


def test_a_private_index_works_and_its_token_is_kept_nowhere(cukiln, debian_python):
    with PipProject(cukiln, debian_python, token=TOKEN, tls=True) as project:
        project.index.add("secret")
        direct = project.index.add("direct")
        private = project.url.replace("://", "://me:${KEY}@")
        project.settings["mirrors"] = {"pip": private}
        step = {"pip": ["secret", f"{private}/direct/{direct.name}?k=${{KEY}}"]}
        assert "'${KEY}' is neither a secret" in project.fail(step, status=2)

        step["secrets"] = ["KEY"]
        project.flags = ["--secret", "id=KEY,env=KEY", "--ca-file", project.server.ca_file]
        assert "401" in project.fail(step, env={"KEY": "wrong"})
        log = project.lock(step, env={"KEY": TOKEN})["log"]
        log += project.build(step, flags=["--locked"], env={"KEY": TOKEN})["log"]
        assert project.installed() == "direct-1.0 secret-1.0"
        assert direct.name in project.shell(f"cat {SITE}/direct-*/direct_url.json")
        assert TOKEN not in log + project.lock_file.read_text()
        assert not any(TOKEN.encode() in data for data in project.added_files().values())

        project.settings["mirrors"] = {"pip": project.url}
        cukiln.write("netrc", f"machine 127.0.0.1 login me password {TOKEN}")
        project.flags[1] = "id=netrc,src=netrc"
        project.lock_file.unlink()
        project.build({"pip": ["secret"], "secrets": ["netrc"]})


def test_a_lock_holds_versions_and_hashes_until_they_must_move(project):
    project.index.add("app", "1.0", ["lib==1.0"])
    lib = project.index.add("lib", "1.0")
    project.index.add("other", "1.0")
    project.lock({"pip": ["app", "other"]})
    assert sha256_of(lib) in project.lock_file.read_text()

    project.index.add("app", "2.0", ["lib==2.0"])
    for name in ("lib", "other", "new"):
        project.index.add(name, "2.0")
    project.build({"pip": ["app", "other"]}, flags=["--locked"])
    assert project.installed() == "app-1.0 lib-1.0 other-1.0"

    step = {"pip": ["app", "other", "new"]}
    assert project.lock(step)["moved"] == {"new": "2.0"}
    assert project.lock(step, flags=["--update", "app"])["moved"] == {"app": "2.0", "lib": "2.0"}

    project.index.add("new", "2.0", files={"new/planted.py": ""})
    assert "Hash mismatch" in project.fail(step, flags=["--locked"])


def test_a_lock_counts_on_what_earlier_steps_will_install(project):
    for version in ("1.0", "2.0"):
        project.index.add("lib", version, ["more; extra == 'more'"])
    project.index.add("more")
    project.index.add("app", requires=["lib[more]"])
    steps = {"pip": ["lib==1.0"]}, {"pip": ["app"]}
    assert project.lock(*steps)["moved"] == {"app": "1.0", "lib": "1.0", "more": "1.0"}
    project.build(*steps, flags=["--locked"])
    assert project.installed() == "app-1.0 lib-1.0 more-1.0"


def test_a_repository_is_pinned_by_commit(cukiln, debian_python):
    def commit():
        git = ["git", "-C", cukiln.folder / "index/repo", "-c", "user.name=a", "-c", "user.email=a"]
        for words in ("init -q", "add .", "commit -qm a", "update-server-info"):
            subprocess.run([*git, *words.split()], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    with PipProject(cukiln, debian_python) as project:
        write_source(cukiln, "index/repo/inner")
        first = commit()
        step = {"pip": [f"-e git+{project.server.url}/repo/.git#egg=own&subdirectory=inner"]}
        project.lock(step)
        assert first in project.lock_file.read_text()
        cukiln.write("index/repo/inner/own.py", "VERSION = 'second'")
        commit()
        project.build(step, flags=["--locked"])
        assert "first" in project.shell(f"cat {SITE}/own.py")


def test_a_base_without_python_gets_the_one_that_the_recipe_names(project, debian):
    project.index.add("new", requires=["backport; python_version < '3.8'"], script="new")
    project.index.add("backport")
    project.settings["base"] = debian
    step = {"pip": ["new"]}
    assert "add 'python: 3.12'" in project.fail(step, status=2)

    project.settings["python"] = "3.6"
    moved = project.lock(step)["moved"]
    assert moved["python"].startswith("3.6.") and moved["backport"] == "1.0"
    project.build(step, flags=["--locked"])
    assert project.shell("new; head -1 /opt/conda/bin/new") == "1.0\n#!/opt/conda/bin/python\n"


def test_failures_say_what_is_wrong(project):
    project.index.add("app", requires=["lib>1"])
    project.index.add("lib")
    assert re.search(r"No solution.*lib>1", project.fail({"pip": ["app"]}), re.DOTALL)
    project.settings["python"] = "3.12"
    assert "says 'python: 3.12', but" in project.fail({"pip": ["lib"]}, status=2)


def test_uv_is_refused_unless_it_is_the_pinned_one(fresh, debian_python):
    source = (PROJECT / "builder/install/pip/uv.h").read_text()
    with PipProject(fresh, debian_python) as project:
        project.index.add("uv", re.search(r'PIP_UV_VERSION "(.*)"', source)[1])
        assert "its wheel has the SHA-256" in project.fail({"pip": ["uv"]})
