"""The apt step, with Debian's own archive and with repositories on loopback."""

import gzip
import hashlib
import socket
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from channel import FileServer
from images import layers_of

TOKEN = "s3cr@t/token"


def publish(folder, index, *packages):
    """Builds packages into `folder` and lists them in `index`. Each is its fields and files."""
    stanzas = []
    for fields, files in packages:
        fields = {"Version": "1.0", "Architecture": "all", "Description": "test", **fields}
        control = "".join(f"{name}: {value}\n" for name, value in fields.items())
        deb = folder / f"{fields['Package']}_{fields['Version']}.deb"
        (folder / index).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as root:
            Path(root).chmod(0o755)
            for name, text in {"DEBIAN/control": control, **files}.items():
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).write_text(text)
                Path(root, name).chmod(0o755)
            subprocess.run(["dpkg-deb", "--build", root, deb], check=True, capture_output=True)
        digest = hashlib.sha256(deb.read_bytes()).hexdigest()
        stanzas.append(
            f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
        )
    (folder / index).write_text("\n".join(stanzas))


@pytest.fixture
def repository(tmp_path):
    service = {"DEBIAN/postinst": "#!/bin/sh\npolicy-rc.d service start; echo $? > /policy\n"}
    publish(
        tmp_path / "repository",
        "Packages",
        ({"Package": "service", "Depends": "needed", "Recommends": "optional"}, service),
        ({"Package": "needed"}, {}),
        ({"Package": "optional"}, {}),
    )
    return tmp_path / "repository"


def recipe(base, url, step="apt: [service]"):
    return f"base: {base}\nmirrors: {{apt: 'deb [trusted=yes] {url} ./'}}\nsteps: [{{{step}}}]"


def installed(cukiln, image, *names):
    listed = cukiln.shell(image, "dpkg-query -Wf '${Package}\n'").split()
    return [name for name in names if name in listed]


def test_debian_packages_install_cleanly_and_repeatably(cukiln, debian):
    text = f"base: {debian}\nsteps:\n  - apt: [less, libaio1]\nuser: nobody"
    first = cukiln.build(text, "-t", "apt", "-o", "oci:out")
    assert "less" in cukiln.shell("apt", "less --version")

    with tarfile.open(layers_of(cukiln.folder / "out")[-1]) as layer:
        files = [entry.name for entry in layer if not entry.isdir()]
    assert "usr/bin/less" in files
    unwanted = (
        ".wh.",
        "var/lib/apt/lists",
        "var/cache/apt",
        "var/log/",
        "etc/apt",
        "-old",
        "aux-cache",
        "policy-rc",
    )
    assert [name for name in files if any(part in name for part in unwanted)] == []
    assert cukiln.build(text, "--no-cache", "-o", "oci:again")["digest"] == first["digest"]


def test_daemons_and_recommendations_are_left_out(cukiln, debian, repository):
    with FileServer(repository) as server:
        cukiln.build(recipe(debian, server.url), "-t", "service")
    assert installed(cukiln, "service", "service", "needed", "optional") == ["service", "needed"]
    assert cukiln.shell("service", "cat /policy; test ! -e /usr/sbin/policy-rc.d") == "101\n"


@pytest.mark.parametrize("secret, tls", [("TOKEN", True), ("netrc", False)])
def test_a_private_repository_takes_a_token(cukiln, debian, repository, secret, tls):
    cukiln.write("TOKEN", f"{TOKEN}\n")
    cukiln.write("netrc", f"machine 127.0.0.1\n  login me\n  password {TOKEN}\n")
    with FileServer(repository, token=TOKEN, tls=tls) as server:
        assert "401" in cukiln.build(recipe(debian, server.url), *trust(server), status=3)["log"]
        url = server.url.replace("://", "://me:${TOKEN}@") if secret == "TOKEN" else server.url
        result = cukiln.build(
            recipe(debian, url, f"apt: [needed], secrets: [{secret}]"),
            *["--secret", f"id={secret},src={secret}", "-t", "private", "-o", "oci:out"],
            *trust(server),
        )
    assert installed(cukiln, "private", "needed") == ["needed"]
    layer = gzip.decompress(layers_of(cukiln.folder / "out")[-1].read_bytes())
    assert b"s3cr" not in layer and server.host.encode() not in layer
    assert "s3cr" not in result["log"]


def trust(server):
    return ["--ca-file", server.ca_file] if server.url.startswith("https") else []


def test_a_mirror_takes_the_place_of_the_archive_alone(cukiln, debian, repository):
    mirror = repository / "mirror"
    publish(mirror, "dists/one/main/binary-amd64/Packages", ({"Package": "mirrored"}, {}))
    with FileServer(repository) as server:
        cukiln.write(
            "site.sources",
            f"""
            Types: deb
            # The publisher's archive, which is never asked
            URIs: http://archive.debian.invalid/debian
            Suites: one
            Components: main
            Trusted: yes

            Types: deb
            URIs: http://archive.debian.invalid/debian-security/
            Suites: one-security
            Components: main

            Types: deb
            URIs: {server.url}
            Suites: ./
            Trusted: yes
            """,
        )
        result = cukiln.build(
            f"""
            base: {debian}
            mirrors: {{apt: {server.url}/mirror/}}
            steps:
              - copy: {{from: site.sources, to: /etc/apt/sources.list.d/}}
              - apt: mirrored needed
            """,
            *["-t", "mirrored"],
        )
    assert installed(cukiln, "mirrored", "mirrored", "needed") == ["mirrored", "needed"]
    assert "/mirror/dists/bookworm/InRelease" in server.requests
    assert "/mirror-security/dists/one-security/InRelease" in server.requests
    assert "apt goes on without some sources" in result["log"]
    assert "mirror/" not in cukiln.shell("mirrored", "cat /etc/apt/sources.list.d/*")


@pytest.mark.parametrize("variable", ["APT_CONFIG", "http_proxy"])
def test_the_hosts_proxy_is_lent(cukiln, debian, repository, variable):
    with FileServer(repository) as server, FileServer(cukiln.folder / "empty") as proxy:
        config = cukiln.write("apt.conf", f'Acquire::http::Proxy "{proxy.url}";')
        env = {variable: str(config) if variable == "APT_CONFIG" else proxy.url, "no_proxy": ""}
        cukiln.build(recipe(debian, server.url), env=env, status=3)
    assert f"{server.url}/./InRelease" in proxy.requests
    assert server.requests == []


def test_locked_versions_are_installed_or_missed(cukiln, debian, repository):
    with FileServer(repository) as server:
        cukiln.write("cukiln.yaml", recipe(debian, server.url, "apt: [needed]"))
        changed = cukiln.json("lock")["changed"]
        assert [change["to"] for change in changed if change["name"] == "needed"] == ["1.0"]
        assert not [path for path in server.requests if path.endswith(".deb")]
        old, new = ({"Package": "needed"}, {}), ({"Package": "needed", "Version": "2.0"}, {})

        def built_version(*flags):
            log = cukiln("build", "-t", "localhost/needed", *flags).stderr
            return cukiln.shell("localhost/needed", "dpkg-query -Wf '${Version}' needed"), log

        publish(repository, "Packages", new)
        version, log = built_version()
        assert version == "2.0" and "needed 2.0 (locked: 1.0)" in log
        refusal = cukiln("build", "--locked", status=2).stderr
        assert "needed 2.0 (locked: 1.0)" in refusal and "lock --update needed" in refusal

        publish(repository, "Packages", old, new)
        assert built_version("--locked")[0] == "1.0"
        cukiln("lock", "--update", "needed")
        assert built_version("--locked")[0] == "2.0"


def test_a_repository_that_a_step_added_must_answer(cukiln, debian, repository):
    with FileServer(repository) as server:
        cukiln.write("site.list", f"deb [trusted=yes] {server.url}/private ./ # in-house builds\n")
        step = "copy: {from: site.list, to: /etc/apt/sources.list.d/}}, {apt: [needed]"
        text = recipe(debian, server.url, "run: rm /etc/apt/sources.list}, {" + step)
        error = cukiln.build(text, status=3)["error"]
        assert "a step added in '/etc/apt/sources.list.d/site.list'" in error["message"]
        publish(repository / "private", "Packages", ({"Package": "needed", "Version": "2.0"}, {}))
        assert "needed (2.0)" in cukiln.build(text)["log"]


def test_security_updates_are_not_lost_to_an_outage(cukiln, debian, repository):
    with FileServer(repository) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        source = f"deb http://127.0.0.1:{closed.getsockname()[1]}/debian one-security main"
        steps = f"run: 'echo {source} >/etc/apt/sources.list'}}, {{apt: [needed]"
        error = cukiln.build(recipe(debian, server.url, steps), status=3)["error"]
    assert "cannot read the security updates" in error["message"]


def test_failures_name_their_cause(cukiln, debian, busybox, repository):
    with FileServer(repository) as server:
        error = cukiln.build(recipe(debian, server.url, "apt: [neede.]"), status=3)["error"]
    assert "Unable to locate package neede." in error["message"]
    assert error["line"] == 3
    error = cukiln.build(f"base: {busybox}\nsteps: [apt: git]", status=3)["error"]
    assert "no apt-get" in error["message"] and "Debian or Ubuntu" in error["hint"]
