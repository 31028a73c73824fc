"""Plants a marked secret in every place that takes one, and searches all that a build leaves."""

import base64
import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from channel import Channel, FileServer
from gateway import Gateway, Quirks, basic
from harness import Registry
from processes import start
from registry_parts import save_login
from test_apt import publish
from test_pip import write_source
from wheels import Index, write_wheel

# Every secret starts with this, and ends with the name of its place.
MARK = "Pl4nT3d"
PASSWORD = f"{MARK}password"


class Watch:
    """Runs cukiln, and keeps its output and the command lines of all its descendants."""

    def __init__(self, cukiln, registry):
        self.cukiln, self.registry = cukiln, registry
        self.evidence = {}
        self.logins = []
        self.trace = cukiln.folder / "trace"
        strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "execve", "-e", "signal=none"]
        cukiln.command = [*strace, "-s", "100000", "-o", self.trace, *cukiln.command]

    def __call__(self, *arguments, **options):
        result = self.cukiln(*arguments, **options)
        # The first is the test's own command line.
        children = self.trace.read_bytes().partition(b"\n")[2]
        for name, data in (
            ("stdout", result.stdout.encode()),
            ("stderr", result.stderr.encode()),
            ("processes", children),
        ):
            self.evidence[name] = self.evidence.get(name, b"") + data
        return result

    def files(self):
        folder = self.cukiln.folder
        yield from (("lock", path) for path in folder.glob("c/*.lock"))
        for name, top in (
            ("store", self.cukiln.store),
            ("layout", folder / "out"),
            ("registry", self.registry.folder / "data"),
        ):
            for parent, _, names in os.walk(top):
                yield from ((name, Path(parent, leaf)) for leaf in names)

    def search(self):
        """Maps each sort of evidence to the secrets in it, with where the first was."""
        found = {}
        encoded = [base64.b64encode(login.encode()) for login in self.logins]

        def look(sort, place, data):
            if data.startswith(b"\x1f\x8b") and "/blobs/" in place:
                data = gzip.decompress(data)
            for match in re.finditer(MARK.encode() + rb"\w*", data):
                found.setdefault(sort, {}).setdefault(match[0].decode(), place)
                print(place, data[max(match.start() - 200, 0) : match.end() + 50])
            for login in filter(data.__contains__, encoded):
                found.setdefault(sort, {}).setdefault(login.decode(), place)

        for sort, data in self.evidence.items():
            look(sort, sort, data)
        for sort, path in self.files():
            if path.is_file() and not path.is_symlink():
                look(sort, str(path), path.read_bytes())
        return found


@pytest.fixture
def watch(client, tmp_path):
    # The session's registry holds what other tests publish on purpose.
    with Registry(tmp_path / "registry") as registry:
        with Gateway(registry, Quirks("basic")) as gateway:
            gateway.PASSWORD = f"{MARK}registry"
            save_login(
                client, auths={gateway.host: {"auth": basic(gateway.USER, gateway.PASSWORD)}}
            )
            watch = Watch(client, registry)
            watch.logins += [f"{gateway.USER}:{gateway.PASSWORD}", f"me:{PASSWORD}"]
            watch.outputs = ["-t", f"{gateway.host}/app", "--push", "-o", "oci:out", "--sbom"]
            watch.outputs += ["--cache-to", f"{gateway.host}/app:cache", "--progress", "plain"]
            watch.outputs += ["--smoke", "off", "--json"]
            # Only a host that is never asked lies behind it.
            client.env["ftp_proxy"] = f"http://me:{MARK}proxy@127.0.0.1:9"
            yield watch


@pytest.fixture
def servers(tmp_path):
    """One folder, served to anybody and to those who know PASSWORD."""
    with FileServer(tmp_path / "www") as public:
        with FileServer(tmp_path / "www", token=PASSWORD) as private:
            yield public, private


def commit(folder, remote=None):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ("init -q", "add .", "commit -qm a", "update-server-info"):
        subprocess.run([*git, *words.split()], check=True)
    if remote:
        subprocess.run([*git, "remote", "add", "origin", remote], check=True)


def write_context(cukiln):
    cukiln.write("c/app/main.py", "print()")
    cukiln.write("c/.dockerignore", ".git\n.env\n*file\ncukiln.*\n*.txt")
    commit(cukiln.folder / "c", f"https://me:{MARK}remote@git.example.org/lab/app")
    cukiln.write("c/.env", f"HF_TOKEN={MARK}context")


def test_a_recipe_leaves_no_secret(watch, servers, debian_python):
    cukiln, (public, private) = watch.cukiln, servers
    www, login = cukiln.folder / "www", f"http://me:{PASSWORD}@{private.host}"
    write_context(cukiln)
    publish(www / "apt", "Packages", ({"Package": "inhouse"}, {}))
    for folder, name in (
        ("conda/conda-forge", "mirrored"),
        ("condarc/custom", "custom"),
        ("own", "logged-in"),
        ("tokened", "tokened"),
        (f"{MARK}channel/lab", "pathed"),
    ):
        Channel(www / folder).add(name)
    for folder, name in (
        ("simple", "mirrored"),
        ("host", "hosts"),
        ("netrc", "by-netrc"),
        (f"{MARK}index/simple", "pathed"),
        (f"{MARK}variable/simple", "by-secret"),
    ):
        Index(www / folder).add(name)
    wheel = write_wheel(www / f"{MARK}folder", "direct")
    write_source(cukiln, "www/repo")
    commit(www / "repo")

    cukiln.write("netrc", f"machine 127.0.0.1 login me password {PASSWORD}")
    cukiln.write("token", PASSWORD)
    site = {"mirrors": {"pip": f"{login}/simple", "conda": f"{login}/conda"}}
    cukiln.write(".config/cukiln/config.yaml", json.dumps(site))
    cukiln.write(".condarc", json.dumps({"custom_channels": {"custom": f"{login}/condarc"}}))
    cukiln.write("c/more.txt", f"--extra-index-url {public.url}/${{VARIABLE}}/simple\nby-secret")
    # The host's own index supplies uv, so it stays, and this one is added to it.
    cukiln.env["PIP_EXTRA_INDEX_URL"] = f"{login}/host"
    cukiln.env["VARIABLE"] = f"{MARK}variable"
    channels = ["conda-forge", "custom", f"{login}/own", f"{private.url}/t/{PASSWORD}/tokened"]
    recipe = {
        "base": debian_python,
        "mirrors": {"apt": f"deb [trusted=yes] http://me:${{FILE}}@{private.host}/apt ./"},
        "steps": [
            {"apt": ["inhouse"], "secrets": ["FILE"]},
            {
                "pip": [
                    "--extra-index-url",
                    f"{public.url}/{MARK}index/simple",
                    "pathed",
                    "mirrored",
                ]
            },
            {"pip": ["-i", f"{private.url}/netrc", "by-netrc"], "secrets": ["netrc"]},
            {"pip": {"file": "more.txt"}, "secrets": ["VARIABLE"]},
            {"pip": [f"direct @ {login}/{MARK}folder/{wheel.name}?token={MARK}query"]},
            {"pip": [f"own @ git+{login}/repo/.git"]},
            {
                "conda": {
                    "packages": ["mirrored", "custom", "logged-in", "tokened", "pathed"],
                    "channels": [*channels, f"{public.url}/{MARK}channel/lab"],
                }
            },
            {
                "run": "cat /run/secrets/*; env",
                "secrets": ["FILE", "VARIABLE", "netrc"],
                "env": {"STEP_TOKEN": f"{MARK}step"},
            },
            {"copy": {"from": ".", "to": "/app"}},
        ],
    }
    cukiln.write("c/cukiln.yaml", json.dumps(recipe))
    flags = ["--secret=id=FILE,src=token", "--secret=id=VARIABLE", "--secret=id=netrc,src=netrc"]
    watch("build", "c", "--dry-run", *flags)
    watch("lock", "c", "--json", *flags)
    watch("build", "c", "--locked", *flags, *watch.outputs)
    assert b"git-remote-http" in watch.evidence["processes"]

    # And when every address fails.
    for name in ("apt", "simple", f"{MARK}index", f"{MARK}folder", f"{MARK}channel", "repo"):
        (www / name).rename(cukiln.folder / name)
    for step in recipe["steps"][0], recipe["steps"][1], *recipe["steps"][4:7]:
        cukiln.write("c/failing.yaml", json.dumps({**recipe, "steps": [step]}))
        result = watch("build", "c", "-f", "c/failing.yaml", "--json", *flags, status=None)
        assert result.returncode
    assert watch.search() == {}


def write_dockerfile(cukiln, servers, base):
    public, private = servers
    write_context(cukiln)
    cukiln.write(f"www/{MARK}folder/data.bin", "data")
    cukiln.write("www/repo/file", "file")
    commit(cukiln.folder / "www/repo")
    cukiln.write("token", f"{MARK}file")
    cukiln.write(
        "c/Dockerfile",
        f"""
        FROM {base} AS builder
        ENV BUILDER_TOKEN={MARK}builder
        RUN env && touch /built
        FROM {base}
        ARG HF_TOKEN INDEX
        RUN --mount=type=secret,id=a --mount=type=secret,id=b,env=B cat /run/secrets/a; env
        ADD {public.url}/{MARK}folder/data.bin?X-Amz-Signature={MARK}query /signed
        ADD http://me:{PASSWORD}@{private.host}/{MARK}folder/data.bin /logged-in
        ADD --keep-git-dir http://me:{PASSWORD}@{private.host}/repo/.git /repo
        COPY --from=builder /built /
        COPY . /app
        """,
    )
    cukiln.env["B"] = f"{MARK}variable"
    return [
        *["--secret", "id=a,src=token", "--secret", "id=b,env=B"],
        *["--build-arg", f"HF_TOKEN={MARK}argument"],
        *["--build-arg", f"INDEX=https://me:{MARK}index@host/simple"],
        *["--build-arg", f"ftp_proxy=http://me:{MARK}given@127.0.0.1:9"],
    ]


def test_a_dockerfile_leaves_no_secret(watch, servers, busybox):
    flags = write_dockerfile(watch.cukiln, servers, busybox)
    watch("build", "c", "--dry-run", "--json", *flags)
    watch("lock", "c", *flags)
    watch("build", "c", *flags, *watch.outputs)
    assert b"git-remote-http" in watch.evidence["processes"]
    (watch.cukiln.folder / f"www/{MARK}folder/data.bin").unlink()
    watch("build", "c", "--json", *flags, status=3)
    assert watch.search() == {}


def test_a_bootstrap_leaves_no_secret(watch, servers):
    mirror = f"http://me:${{A}}@{servers[1].host}/{MARK}path/debian"
    recipe = {"base": "bootstrap:debian/bookworm", "mirrors": {"apt": mirror}}
    watch.cukiln.write("c/cukiln.yaml", json.dumps(recipe))
    watch("build", "c", "--secret", "id=A", env={"A": PASSWORD}, status=3)
    # Only a client that has logged in learns that the first is missing, and asks for this.
    assert f"/{MARK}path/debian/dists/bookworm/Release" in servers[1].requests
    assert watch.search() == {}


def test_cukilns_own_command_line_is_masked(fresh, busybox):
    fresh.write("Dockerfile", f"FROM {busybox}\nARG A_TOKEN\nRUN echo started; sleep 100")
    with start(fresh, "build", "--progress=plain", f"--build-arg=A_TOKEN={PASSWORD}") as build:
        assert any("| started" in line for line in build.stderr)
        shown = Path(f"/proc/{build.pid}/cmdline").read_text()
        build.terminate()
    assert "A_TOKEN=***" in shown and MARK not in shown


def test_the_search_finds_what_is_let_out(watch, busybox):
    """A mark that looks like no credential gets everywhere, and so does a waived one."""
    cukiln = watch.cukiln
    cukiln.write("c/.env", f"HF_TOKEN={MARK}layer")
    text = f"FROM {busybox}\nCOPY .env /\nENV A={MARK}config\nRUN echo {MARK}command"
    cukiln.write("c/Dockerfile", text)
    cukiln.write("c/other.lock", base64.b64encode(watch.logins[0].encode()).decode())
    watch("build", "c", "--dry-run")
    watch("build", "c", "--ignore", "credential", f"--annotation=a={MARK}manifest", *watch.outputs)
    found = {sort: set(secrets) for sort, secrets in watch.search().items()}
    published = {MARK + place for place in ("layer", "config", "command", "manifest")}
    assert found["layout"] == found["registry"] == found["store"] == published
    assert all(f"{MARK}command" in found[sort] for sort in ("stdout", "stderr", "processes"))
    assert found["lock"]
