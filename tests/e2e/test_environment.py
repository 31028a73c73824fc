"""The image's environment is what the steps said: one Python, activated, with every pin kept."""

import json

import pytest
from harness import conda_prefix
from lab import Lab
from long_recipes import real_uv
from stand_ins import SYSTEM_SITE, add_real_packages, torch_files
from wheels import Index

PYTHON = "3.11"  # Debian's
SITE = f"/opt/conda/lib/python{PYTHON}/site-packages"
VENV_FIRST = {"PATH": "/opt/venv/bin:$PATH"}


class Site(Lab):
    """A channel with a real Python, and an index beside it."""

    tag = "localhost/lab"

    def __init__(self, cukiln, base):
        super().__init__(cukiln, base)
        self.index = Index(self.channels / "simple")
        self.index.folder.mkdir()
        (self.index.folder / "uv").symlink_to(real_uv())

    def add_pythons(self):
        add_real_packages(self.channel, conda_prefix("python-3.11", f"python={PYTHON}", "pip"))
        self.add("python", "3.99.0", files={"bin/python": "#!/bin/sh\n"})
        self.add("pip", "0.1")  # the real one rules that Python out

    def add_module(self, name, version="1.0", depends=(), module=None, requires=""):
        module = module or name
        info = f"site-packages/{module}-{version}.dist-info"
        files = {
            f"site-packages/{module}/__init__.py": f"VERSION = '{version}'\n",
            f"site-packages/{module}/from_conda.py": "",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: {version}\n"
            + (requires and f"Requires-Dist: {requires}\n"),
            f"{info}/INSTALLER": "conda\n",
        }
        files[f"{info}/RECORD"] = f"{module}/__init__.py,,\n" + "".join(
            f"{module}-{version}.dist-info/{name},,\n"
            for name in ("INSTALLER", "METADATA", "RECORD")
        )
        self.add(name, version, "py_0", files, noarch="python", depends=["python", *depends])

    def recipe(self, *steps, **keys):
        url = self.server.url
        mirrors = {"conda": url, "pip": f"{url}/simple", "torch": f"{url}/whl"}
        super().recipe(*steps, **{"mirrors": mirrors, **keys})

    def refusal(self, command=None, status=3):
        error = (command or self.build)(status=status)["error"]
        return f"{error['message']}\n{error.get('hint')}"

    def versions(self, *modules):
        listed = ", ".join(f"__import__('{module}').VERSION" for module in modules)
        return self.shell(f'python -c "print({listed})"').split()

    def variables(self):
        return dict(line.split("=", 1) for line in self.shell("env").splitlines())

    def build_as_base(self, *flags, **options):
        """Later recipes start from the result."""
        self.base = f"oci:{self.cukiln.folder}/base"
        self.build("-o", self.base, *flags, **options)

    def build_as_locked(self):
        """Builds, and confirms that a lock leads to the same image."""
        built = self.build()
        self.lock()
        assert self.build("--locked")["digest"] == built["digest"]
        self.lock_file.unlink()
        return built


@pytest.fixture
def site(cukiln, debian_python):
    with Site(cukiln, debian_python) as site:
        yield site


@pytest.fixture
def torch_site(site):
    """pip's torch and numpy are in the system's Python, and conda has newer ones."""
    site.add_pythons()
    site.index.add("numpy", "1.26")
    files = torch_files(".", "2.10.0", "12.8")
    files = {path[2:]: text for path, text in files.items()}
    files["torch/__init__.py"] += "VERSION = '2.10.0'\ndef main():\n    import dask\n"
    site.index.add("torch", "2.10.0", ["numpy"], files, script="torchrun")
    site.add_module("numpy", "2.3")
    site.add_module("pytorch", "2.11", module="torch")
    site.add_module("dask", "1", ["numpy >=1.24", "pytorch"])
    site.add_module("dask", "2", ["numpy >=2", "pytorch"])
    return site


@pytest.mark.parametrize("shape", ["system", "venv", "prefix"])
def test_conda_s_python_joins_the_base_s(torch_site, shape):
    site = torch_site
    site.index.add("later", requires=["torch", "dask"], script="later")
    conda = {"packages": ["dask"], **({"prefix": "/opt/tools"} if shape == "prefix" else {})}
    if shape == "venv":
        site.recipe({"run": "python3 -m venv --without-pip /opt/venv"}, env=VENV_FIRST)
        site.build_as_base()
    steps = [{"pip": ["torch==2.10.0"]}, {"conda": conda}, {"pip": ["later"]}]
    site.recipe(*steps, test=["torchrun"])
    built = site.build_as_locked()
    assert [probe["status"] for probe in built["test"]["probes"]] == ["passed", "passed"]
    assert site.versions("torch", "numpy", "dask", "later") == ["2.10.0", "1.26", "1", "1.0"]
    site.shell("later; python3 -c 'import dask, torch'; pip show torch dask")
    assert len(site.shell("find /opt /usr/local -name torch -o -name numpy").split()) == 2


def test_a_python_that_would_hide_packages_is_refused(torch_site):
    site = torch_site
    site.add_module("modern", depends=["python >=3.99"])
    for specs in (["python=3.99"], ["modern"]):
        site.recipe({"pip": ["torch"]}, {"conda": specs})
        for command in (site.build, site.lock):
            refusal = site.refusal(command, status=2)
            assert "(numpy, torch)" in refusal and f"python={PYTHON}" in refusal

    apart = {"conda": {"packages": ["python=3.99"], "prefix": "/opt/new"}}
    site.recipe({"pip": ["numpy"]}, {**apart, "env": {"PATH": "/opt/new/bin:$PATH"}})
    site.build()
    assert site.shell("command -v python") == "/opt/new/bin/python\n"


def test_conda_brings_no_second_torch_and_no_other_major_numpy(torch_site):
    site = torch_site
    site.add_module("newest", depends=["pytorch >=2.11"])
    for spec, blamed in [("newest", "torch 2.10.0"), ("dask=2", "numpy 1.26")]:
        site.recipe({"pip": ["torch"]}, {"conda": [spec]})
        assert blamed in site.refusal()


def test_a_python_with_nothing_to_lose_gives_way(site):
    site.add("pip")
    site.add("python", "3.99.0", files={"bin/python": "#!/bin/sh\n"})
    site.recipe({"conda": ["python"]})
    site.build()
    assert site.installed() == ["pip-1.0-0", "python-3.99.0-0"]


def test_the_import_test_uses_the_python_on_path(site):
    steps = [{"run": f"mkdir -p {SYSTEM_SITE}/torch; python3 -m venv --without-pip /opt/venv"}]
    for path, text in torch_files(SYSTEM_SITE, "2.10.0", "12.8").items():
        steps += [{"run": ["sh", "-c", 'printf %s "$1" >"$0"', path, text]}]
    site.recipe(*steps, env=VENV_FIRST, test=["true"])
    probe = site.build()["test"]["probes"][0]
    assert probe["status"] == "warned"
    assert "/opt/venv/bin/python3, the Python on PATH, does not find it" in probe["reason"]


def test_pip_s_pins_hold_against_conda(site):
    site.add_pythons()
    for version in ("1.0", "2.0"):
        site.index.add("lib", version, files={"lib/from_pip.py": ""})
    site.add_module("lib", "3.0")
    site.add_module("app", depends=["lib"])
    site.add_module("new", depends=["lib >=3"])
    python, listing = {"conda": [f"python={PYTHON}"]}, f"cd {SITE}; echo lib-* lib/*.py"

    site.recipe(python, {"pip": ["lib==1.0"]}, {"conda": ["app"]})
    site.build_as_locked()
    assert site.shell(listing) == "lib-1.0.dist-info lib/__init__.py lib/from_pip.py\n"

    site.recipe(python, {"pip": ["lib==1.0"]}, {"conda": ["new"]})
    assert "lib 1.0" in site.refusal() and "lib 1.0" in site.refusal(site.lock)

    url = f"{site.server.url}/conda-forge/noarch/lib-3.0-py_0.tar.bz2"
    site.cukiln.write("list.txt", f"@EXPLICIT\n{url}\n")
    site.recipe(python, {"pip": ["lib==1.0"]}, {"conda": {"file": "list.txt"}})
    assert "pinned as lib==1.0" in site.refusal(status=2)

    site.recipe(python, {"pip": ["lib"]}, {"conda": ["new"]})
    site.build_as_locked()
    assert site.shell(listing) == "lib-3.0.dist-info lib/__init__.py lib/from_conda.py\n"

    site.recipe(python, {"pip": ["lib"]}, {"conda": ["python=3.99"]})
    assert "that pip put in /opt/conda (lib)" in site.refusal(status=2)


def test_conda_s_pins_hold_against_pip(site):
    site.add_pythons()
    site.add_module("lib", "1.0")
    site.index.add("lib", "2.0")
    site.index.add("app", "1.0", ["lib"])
    site.index.add("app", "2.0", ["lib>=2"])

    site.recipe({"conda": [f"python={PYTHON}", "lib=1"]}, {"pip": ["app"]})
    site.build_as_locked()
    assert site.versions("app", "lib") == ["1.0", "1.0"]

    site.recipe({"conda": [f"python={PYTHON}", "lib=1"]}, {"pip": ["app==2.0"]})
    for command in (site.build, site.lock):
        assert "conda has lib==1.* pinned" in site.refusal(command)

    site.recipe({"conda": [f"python={PYTHON}", "lib"]}, {"pip": ["app==2.0"]})
    site.build()
    assert site.shell(f"cd {SITE}; echo lib-* lib/*.py") == "lib-2.0.dist-info lib/__init__.py\n"
    assert "lib-1.0-py_0" not in site.installed()


def test_pip_keeps_what_conda_s_packages_need(site):
    site.add_pythons()
    site.add_module("lib", "1.0")
    site.add_module("tool", depends=["lib"], requires="lib (<2)")
    site.index.add("lib", "2.0")
    site.index.add("app", "1.0", ["lib"])
    site.index.add("app", "2.0", ["lib>=2"])
    conda = {"conda": [f"python={PYTHON}", "tool"]}

    site.recipe(conda, {"pip": ["app"]})
    site.build()
    assert site.versions("app", "lib") == ["1.0", "1.0"]
    site.recipe(conda, {"pip": ["app==2.0"]})
    assert "would break conda's tool, which needs lib<2" in site.refusal(status=2)

    site.index.add("tool", "2.0", ["lib"])
    for packages, tool in ((["app==2.0", "tool"], "2.0"), (["--no-deps", "lib==2.0"], "1.0")):
        site.recipe(conda, {"pip": packages})
        site.build()
        assert site.versions("lib", "tool") == ["2.0", tool]


def test_later_steps_and_the_image_are_activated_once(site):
    script = """
        echo noise
        export FLAGS="$FLAGS -I$CONDA_PREFIX" CC=conda-cc PATH="$PATH:/opt/extra" DATA="$ROOT/data"
        export LEAKED="$TOKEN$http_proxy$SSL_CERT_FILE$OWN$TORCH_CUDA_ARCH_LIST$(ls /run/secrets)"
        unset GONE; false
    """
    declared = json.dumps({"ROOT": "/srv", "BOTH": "package", "OFF": "on"})
    site.add("cc", files={"etc/conda/activate.d/cc.sh": script, "etc/conda/env_vars.d/a": declared})
    site.add("more", files={"etc/conda/activate.d/more.sh": 'export FLAGS="$FLAGS -O2"'})
    state = json.dumps({"env_vars": {"BOTH": "state", "OFF": "***unset***"}})
    site.cukiln.write("token", "s3cr3t")
    site.recipe(
        {"run": f"mkdir -p /opt/conda/conda-meta; echo '{state}' >/opt/conda/conda-meta/state"},
        {"conda": ["cc"], "secrets": ["TOKEN"], "env": {"OWN": "step"}},
        {"run": 'echo "$CC $FLAGS" >/seen'},
        env={"FLAGS": "-Wall", "GONE": "1"},
    )
    flags = ["--secret", "id=TOKEN,src=token", "--node", "T4@550"]
    site.build_as_base(*flags, env={"http_proxy": site.server.url, "no_proxy": "127.0.0.1"})
    site.recipe({"conda": ["more"]}, env={"CC": "mine", "FLAGS": "$FLAGS -g"})
    site.build()
    assert site.shell("cat /seen") == "conda-cc -Wall -I/opt/conda\n"
    found = site.variables()
    expected = {
        "CONDA_PREFIX": "/opt/conda",
        "CONDA_DEFAULT_ENV": "base",
        "CONDA_SHLVL": "1",
        "FLAGS": "-Wall -I/opt/conda -O2 -g",
        "CC": "mine",
        "DATA": "/srv/data",
        "BOTH": "state",
        "LEAKED": "",
        "OFF": None,
        "GONE": None,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert found["PATH"].count("/opt/extra") == found["PATH"].count("/opt/conda/bin") == 1


def test_an_activation_that_ends_the_shell_fails_the_step(site):
    site.add("rude", files={"etc/conda/activate.d/rude.sh": "echo no licence; exit 0"})
    site.recipe({"conda": ["rude"]})
    assert "no licence" in site.refusal()


def test_an_environment_put_first_on_path_gets_later_steps(site):
    site.add("one")
    site.add("two")
    site.recipe({"conda": ["one"]}, {"run": "mkdir -p /opt/conda/envs/x/conda-meta"})
    site.build_as_base()
    site.recipe({"conda": ["two"]}, env={"PATH": "/opt/conda/envs/x/bin:$PATH"})
    site.build()
    assert site.installed("/opt/conda/envs/x") == ["two-1.0-0"]
    assert site.variables()["CONDA_DEFAULT_ENV"] == "x"


@pytest.mark.parametrize(
    ("loser", "winner"),
    [("ort", "ort-gpu"), ("ort-openvino", "ort-gpu"), ("cv-python", "cv-contrib-python")],
)
def test_overlapping_wheels_have_one_winner(site, loser, winner):
    # The loser is the larger, so that it would finish last.
    for name, count in [(loser, 400), (winner, 40)]:
        site.index.add(name, files={f"shared/{number}": f"{name}\n" for number in range(count)})
    digests = set()
    for names, flags in [([loser, winner], []), ([winner], []), ([loser], [])] + [
        ([winner, loser], []),
        ([winner, loser], ["--no-cache"]),
    ]:
        site.recipe({"pip": names})
        digest = site.build(*flags)["digest"]
        digests |= {digest} if names == [winner, loser] else set()
        found = site.shell(f"cat {SYSTEM_SITE}/shared/? {SYSTEM_SITE}/shared/[123]? | sort -u")
        assert found.split() == [winner if winner in names else loser]
    assert len(digests) == 1


def test_conda_s_clashes_end_alike_with_and_without_the_cache(site):
    for name in ("b", "c"):
        site.add(name, files={"share/both": name})
    site.add("a", depends=["c"])
    site.recipe({"conda": ["a"]})
    site.build()
    site.recipe({"conda": ["a", "b"]})
    warm = site.build()
    assert "new packages overwrite cached ones" in warm["log"]
    assert sum("/a-1.0" in path for path in site.downloads()) == 1
    assert site.build("--no-cache")["digest"] == warm["digest"]


def test_the_newer_of_two_conda_builds_wins_unless_the_other_needs_it(site):
    """As with conda-forge's libsqlite, and the sqlite of before that was split off."""
    site.add("libsql", files={"lib/sql": "new", "etc/sql": "plain"}, timestamp=3)
    site.add("sql", files={"lib/sql": "old"}, timestamp=2)
    site.add("middle", depends=["libsql"])
    site.add("custom", files={"etc/sql": "custom"}, depends=["middle"], timestamp=1)
    site.recipe({"conda": ["custom", "sql"]})
    site.build()
    assert site.shell("cd /opt/conda; cat lib/sql etc/sql") == "newcustom"
    site.recipe({"conda": ["sql", "custom"]})
    assert "1 of 4 packages are cached" in site.build()["log"]
    assert site.shell("cd /opt/conda; cat lib/sql etc/sql") == "newcustom"


def test_a_group_s_prefix_stays_the_group_s(site):
    site.add_pythons()
    site.add("tool", files={"bin/.tool-post-link.sh": 'mkdir "$PREFIX/made"', "share/new/a": ""})
    site.add("other")
    site.index.add("lib", script="lib")
    python = {"conda": [f"python={PYTHON}"]}
    share = """
        groupadd conda; useradd -g conda lab; mkdir /opt/conda/envs
        chown -R root:conda /opt/conda; find /opt/conda -type d -exec chmod g+w {} +
        chmod 770 /opt/conda; touch /opt/conda/conda-meta/history
    """
    steps = [{"conda": ["tool"]}, {"pip": ["lib"]}, {"conda": "-n x other"}]
    site.recipe(python, *steps)
    plain = site.build()["digest"]

    digests = set()
    for mark in ("cold", "warm"):
        marked = [{**step, "env": {"MARK": mark}} for step in steps]
        site.recipe(python, {"run": share}, *marked, user="lab")
        digests.add(site.build()["digest"])
        added = f"{SITE}/lib {SITE}/lib-* bin/lib share/new made envs/x conda-meta/tool-*"
        assert site.shell(f"cd /opt/conda; find {added} ! -writable -o ! -group conda") == ""
    assert len(digests) == 1

    site.recipe(python, *[{**step, "env": {"MARK": "plain"}} for step in steps])
    assert site.build()["digest"] == plain
