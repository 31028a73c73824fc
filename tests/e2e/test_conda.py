"""conda steps, with the real micromamba."""

import gzip
import json
import os
import shutil
import tarfile

import pytest
from channel import Channel, FileServer
from harness import CACHE, PROJECT, conda_prefix
from images import skopeo_inspect
from lab import Lab

TOKEN = "s3cr3t-t0ken"


@pytest.fixture
def lab(cukiln, debian):
    with Lab(cukiln, debian) as lab:
        yield lab


def added_layers(lab, built):
    """The files of the layers that a build into oci:out put on its base."""
    blobs = lab.cukiln.folder / "out/blobs/sha256"
    inherited = skopeo_inspect(lab.base)["Layers"]
    digests = [layer["digest"] for layer in built["layers"]]
    return [blobs / digest.removeprefix("sha256:") for digest in digests if digest not in inherited]


@pytest.mark.long
def test_a_real_environment_file_builds_the_same_with_and_without_a_lock(cukiln, debian):
    cukiln.write("envs/more.txt", "idna==3.7")
    cukiln.write(
        "envs/environment.yml",
        """
        name: lab
        channels: [conda-forge, nodefaults]
        dependencies:
          - conda-forge::six=1.16.0=pyhd8ed1ab_1
          - pip:
            - python-dateutil==2.9.0.post0
            - -r more.txt
        variables: {GREETING: hello}
        prefix: /home/someone/envs/lab
        """,
    )
    recipe = f"{{base: '{debian}', python: 3.12, steps: [conda: {{file: envs/environment.yml}}]}}"
    flags = ["--no-check", "--smoke", "off", "-t", "real"]
    digest = cukiln.build(recipe, *flags)["digest"]
    output = cukiln.shell("real", "echo $GREETING; python -vc 'import dateutil, idna, six' 2>&1")
    assert output.startswith("hello\n")
    assert (
        "/opt/conda/lib/python3.12/site-packages/__pycache__/six.cpython-312.pyc matches" in output
    )

    changed = {(c["installer"], c["name"]) for c in cukiln.json("lock")["changed"]}
    assert {name for by, name in changed if by == "pip"} == {"python-dateutil", "idna"}
    assert ("conda", "six") in changed
    assert "://" not in (cukiln.folder / "cukiln.lock").read_text()
    assert cukiln.build(recipe, *flags, "--locked", "--jobs", "1")["digest"] == digest


def test_a_step_leaves_only_its_packages(lab):
    script = 'cat "$PREFIX/share/zlib" > "$PREFIX/linked"; touch "$HOME/litter"'
    lab.add("zlib")
    lab.add("app", depends=["zlib"], files={"bin/.app-post-link.sh": script, "bin/app": "echo hi"})
    lab.recipe({"conda": ["app"]})
    built = lab.build("-o", "oci:out:lab")
    assert lab.shell("app; cat /opt/conda/linked") == "hi\n1.0 0\n"

    entries = [entry for layer in added_layers(lab, built) for entry in tarfile.open(layer)]
    assert {entry.name for entry in entries if not entry.isdir()} == {
        f"opt/conda/{path}"
        for path in ["bin/app", "bin/.app-post-link.sh", "share/zlib", "linked"]
        + ["conda-meta/history", "conda-meta/app-1.0-0.json", "conda-meta/zlib-1.0-0.json"]
    }
    assert {entry.name.split("/")[0] for entry in entries} == {"opt"}
    assert lab.server.host not in lab.shell("cat /opt/conda/conda-meta/*")
    assert lab.server.requests.count("/conda-forge/linux-64/repodata.json") == 1


def test_upgrades_and_removals_leave_nothing_behind(lab):
    lab.add("core", "1", files={"share/old": "1"})
    lab.add("core", "2", files={"share/new": "2"})
    lab.add("plugin", depends=["core <2"])
    lab.recipe({"conda": ["plugin"]}, {"conda": ["core=2"]})
    built = lab.build()
    assert "warning: removing plugin 1.0" in built["log"]
    assert lab.installed() == ["core-2-0"]
    assert lab.shell("ls /opt/conda/share") == "new\n"

    lab.lock()
    assert lab.pins()["plugin"]["removed"]
    assert lab.build("--locked")["digest"] == built["digest"]


def test_unreadable_conda_settings_stop_the_step(lab):
    lab.add("core")
    lab.recipe({"run": "echo 'channels: [private' >/root/.condarc"}, {"conda": ["core"]})
    assert "/root/.condarc:" in lab.build(status=2)["error"]["message"]
    lab.recipe({"conda": ["core"]})
    hosts = lab.cukiln.write("condarc", "channel_alias: [private")
    assert f"{hosts}:" in lab.build(status=2, env={"CONDARC": str(hosts)})["error"]["message"]


def test_a_new_python_takes_noarch_packages_along(lab):
    for version in ("3.4", "3.5"):
        lab.add("python", f"{version}.0", files={"bin/python": "#!/bin/sh\n"})
    lab.add("pip", depends=["python"], noarch="python", files={"site-packages/pip.py": ""})
    lab.add("pure", depends=["python"], noarch="python", files={"site-packages/pure.py": ""})
    lab.add("other", depends=["python"])
    steps = [{"conda": ["python=3.4", "pure"]}, {"conda": ["other"]}]
    lab.recipe(*steps)
    lab.build()
    assert "python-3.4.0-0" in lab.installed()

    lab.recipe(*steps, {"conda": ["python=3.5"]})
    lab.build()
    found = lab.shell("cd /opt/conda/lib; find . -name '*.py' | sort").split()
    assert found == [f"./python3.5/site-packages/{name}.py" for name in ("pip", "pure")]


@pytest.mark.parametrize(
    ("prefix", "env"),
    [
        ("/opt/conda/envs/rapids", {"PATH": "/opt/conda/bin:/usr/sbin:/usr/bin"}),
        ("/srv/conda/envs/notebook", {"CONDA_ENV": "notebook"}),
        ("/data/env", {"CONDA_PREFIX": "/data/env"}),
    ],
)
def test_the_base_s_environment_owner_settings_and_pins_hold(lab, prefix, env):
    own = Channel(lab.channels / "own")
    own.add("tool", "1")
    own.add("tool", "2")
    setup = f"""
        mkdir -p /opt/conda/conda-meta /etc/conda {prefix}/conda-meta
        echo 'channels: [own]' > /etc/conda/condarc
        echo 'tool <2' > {prefix}/conda-meta/pinned
        chown -R 1001:100 {prefix}
    """
    lab.recipe({"run": setup}, {"conda": ["tool"], "env": env})
    lab.build()
    assert lab.installed(prefix) == ["tool-1-0"]
    assert lab.shell(f"find {prefix} -printf '%U:%G\\n' | sort -u") == "1001:100\n"
    assert lab.shell("ls -A /opt/conda/conda-meta") == ""


def test_command_lines_reach_other_channels_and_prefixes(lab):
    lab.add("zlib")
    Channel(lab.channels / "extra").add("tool", depends=["zlib"], files={"bin/tool": "echo hi"})
    lab.recipe({"conda": "-y -c extra -n work tool", "user": "nobody"})
    assert "also searching conda-forge" in lab.build()["log"]
    assert lab.shell("tool; stat -c %U /opt/conda/envs/work/bin/tool") == "hi\nnobody\n"


def test_explicit_lists_need_no_index(lab):
    record = lab.add("one")
    url = f"{lab.server.url}/conda-forge/linux-64/one-1.0-0.tar.bz2"
    lab.recipe({"conda": {"file": "list.txt"}})
    lab.cukiln.write("list.txt", f"@EXPLICIT\r\n{url}#{record['md5']}\r\n")
    lab.build()
    assert lab.installed() == ["one-1.0-0"]
    assert lab.server.requests == lab.downloads()

    lab.cukiln.write("list.txt", f"@EXPLICIT\n{url}#{'0' * 64}\n")
    assert "SHA256" in lab.build(status=3)["error"]["message"]

    lab.cukiln.write("list.txt", f"@EXPLICIT\n{url}\n")
    lab.lock()
    assert lab.pins()["one"]["sha256"] == record["sha256"]


@pytest.mark.parametrize(
    ("specs", "flags", "build", "said"),
    [
        (["pytorch"], "--driver 470", "2.5 cuda118_0", "passing over pytorch 2.9"),
        (["lightning"], "--driver 550", "2.7 cuda129_0", "CUDA 12.9 suits"),
        (["pytorch"], "--driver 550 --compat native", "2.6 cuda124_0", "(native)"),
        (["pytorch"], "--node T4@580 --node V100@580", "2.7 cuda129_0", "CUDA 12.9"),
        (["pytorch"], "", "2.8 cuda130_0", "CUDA 13.0 needs driver 580"),
        (["pytorch"], "--driver 418", "2.9 cpu_0", "warning: pytorch 2.9 is a CPU build"),
        (["pytorch=*=cpu*"], "--driver 550", "2.9 cpu_0", "build cpu_0"),
        (["pytorch=*=cuda130*"], "--driver 550", "2.8 cuda130_0", "keeping CUDA 13.0"),
        (["pytorch", "cuda-version=11.8"], "--driver 550", "2.5 cuda118_0", "CUDA 11.8 suits"),
    ],
)
def test_the_target_steers_the_solver(lab, specs, flags, build, said):
    lab.add_frameworks()
    lab.recipe({"conda": specs})
    assert said in lab.lock(*flags.split())["log"]
    assert "{version} {build}".format(**lab.pins()["pytorch"]) == build
    assert lab.server.requests.count("/conda-forge/linux-64/repodata.json") == 1


@pytest.mark.parametrize(
    ("first", "kept"),
    [
        ("pytorch", "2.7-cuda129_0"),
        ("pytorch=2.6", "2.6-cuda124_0"),
        ("pytorch=2.9", "2.9-cpu_0"),
        ("pytorch=2.6=cpu*", "2.6-cpu_0"),
    ],
)
def test_an_installed_cpu_build_stays_only_if_it_was_asked_for(lab, first, kept):
    lab.add_frameworks()
    lab.recipe({"conda": [first], "env": {"CONDA_OVERRIDE_CUDA": ""}}, {"conda": ["lightning"]})
    lab.build("--driver", "550")
    assert f"pytorch-{kept}" in lab.installed()


def test_a_link_script_that_fails_fails_the_step(lab):
    lab.add("data", files={"bin/.data-post-link.sh": "echo cannot fetch the data; false"})
    lab.recipe({"conda": ["data"]})
    failed = lab.build(status=3)
    assert "link script of 'data'" in failed["error"]["message"]
    assert "cannot fetch the data" in failed["log"]


def test_what_cannot_be_solved_is_explained(lab):
    lab.add_frameworks()
    lab.add("kernels", depends=["cuda-version >=13"])
    lab.recipe({"conda": ["pytroch"]})
    assert "pytroch =* * does not exist" in lab.build(status=3)["error"]["message"]
    lab.recipe({"conda": ["kernels"]})
    assert "driver 550" in lab.build("--driver", "550", status=3)["error"]["hint"]


@pytest.mark.parametrize("way", ["password", "path", "netrc", "mirror", "address"])
def test_a_token_is_found_nowhere(cukiln, debian, way):
    with Lab(cukiln, debian, token=TOKEN, tls=True) as lab:
        lab.add("private")
        host = lab.server.host
        url, secret = {
            "password": (f"https://me:${{TOKEN}}@{host}", "TOKEN"),
            "path": (f"https://{host}/t/${{TOKEN}}", "TOKEN"),
            "netrc": (f"https://{host}", "netrc"),
            "address": ("${ADDRESS}", "ADDRESS"),
            "mirror": (f"https://me:${{TOKEN}}@{host}", "TOKEN"),
        }[way]
        value = {
            "netrc": f"machine 127.0.0.1 login me password {TOKEN}",
            "address": f"https://me:{TOKEN}@{host}",
        }.get(way, TOKEN)
        cukiln.write("secret", f"{value}\n")
        flags = ["--secret", f"id={secret},src=secret", "--ca-file", lab.server.ca_file]
        channels = [] if way == "mirror" else [f"{url}/conda-forge"]
        step = {"conda": {"packages": ["private"], "channels": channels}, "secrets": [secret]}
        lab.recipe(step, mirrors={"conda": url} if way == "mirror" else {})

        texts = [lab.lock(*flags)["log"], lab.lock_file.read_text()]
        built = lab.build("--locked", "-o", "oci:out:lab", *flags)
        texts += [
            json.dumps(built),
            json.dumps(skopeo_inspect(f"oci:{cukiln.folder}/out:lab", "--config")),
        ]
        assert lab.installed() == ["private-1.0-0"]
        lab.channel.withdraw("private-1.0-0.tar.bz2")
        texts.append(json.dumps(lab.build("--no-cache", *flags, status=3)))

    texts += [str(gzip.decompress(layer.read_bytes())) for layer in added_layers(lab, built)]
    assert any("private-1.0-0.json" in text for text in texts)
    assert not [text for text in texts if TOKEN in text]


# micromamba 2.9 reads freed memory once an index is refused. With these, that always crashes it.
POISONED_HEAP = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}


@pytest.mark.parametrize("env", [{}, POISONED_HEAP], ids=["usual", "crashing"])
def test_a_refusal_names_the_remedy(cukiln, debian, env):
    with Lab(cukiln, debian, token=TOKEN) as lab:
        lab.add("private")
        lab.recipe({"conda": ["private"], "env": env})
        error = lab.build(status=3)["error"]
    assert "--secret" in error["hint"]


def test_a_missing_file_is_blamed_on_the_lock_only_if_there_is_one(lab):
    lab.add("vanished")
    (lab.channel.folder / "linux-64/vanished-1.0-0.tar.bz2").unlink()
    lab.recipe({"conda": ["vanished"]})
    assert "the channel lacks that file" in lab.build(status=3)["error"]["hint"]
    lab.lock()
    assert "cukiln lock --update" in lab.build(status=3)["error"]["hint"]


def test_the_host_s_mirror_is_lent(lab):
    lab.add("tool")
    settings = lab.cukiln.write("condarc", "channel_alias: ${SERVER}\nchannels: [unwanted]")
    lab.recipe({"conda": ["tool"]}, mirrors={})
    lab.build(env={"CONDARC": str(settings), "SERVER": lab.server.url})
    assert lab.installed() == ["tool-1.0-0"]


def test_micromamba_is_downloaded_once_and_verified(lab):
    table = (PROJECT / "builder/install/conda/data/micromamba.tsv").read_text().splitlines()
    version, _, _, url = next(row.split("\t") for row in table if "\tlinux-64\t" in row)
    # Installing writes the prefix into the program, so the package's own copy is needed.
    conda_prefix("micromamba", f"micromamba={version}=0", no_deps=True)
    real = next((CACHE / "micromamba").glob(f"**/micromamba-{version}-0/bin/micromamba"))
    release = lab.cukiln.folder / "releases" / "/".join(url.split("/")[-2:])
    release.parent.mkdir(parents=True)
    # As one that needs its own prefix would, the host's fails to start in the image.
    lab.cukiln.write("bin/micromamba", "#!/nowhere/bin/sh").chmod(0o755)
    env = {"PATH": f"{lab.cukiln.folder}/bin:{os.environ['PATH']}"}
    lab.add("tool")
    with FileServer(lab.cukiln.folder / "releases") as server:
        lab.recipe({"conda": ["tool"]}, mirrors={"conda": lab.server.url, "micromamba": server.url})
        release.write_text("something else")
        assert "SHA-256" in lab.build(env=env, status=3)["error"]["message"]
        shutil.copy(real, release)
        lab.build(env=env)
        lab.build("--no-cache", env=env)
        assert len(server.requests) == 2
    assert lab.installed() == ["tool-1.0-0"]

    error = lab.build("--no-cache", "--micromamba", "bin/micromamba", status=3)["error"]
    assert "cannot use --micromamba" in error["message"]


def test_the_image_s_own_micromamba_serves_when_the_host_s_does_not(lab):
    shutil.copy(shutil.which("micromamba"), lab.cukiln.folder)
    lab.cukiln.write("bin/micromamba", "#!/bin/sh\necho 2.8.1").chmod(0o755)
    lab.add("tool")
    mirrors = {"conda": lab.server.url, "micromamba": lab.server.url}
    copy = {"copy": {"from": "micromamba", "to": "/usr/bin/"}}
    lab.recipe(copy, {"conda": ["tool"]}, mirrors=mirrors)
    log = lab.build(env={"PATH": f"{lab.cukiln.folder}/bin:{os.environ['PATH']}"})["log"]
    assert "too old" in log and "downloading micromamba" not in log
    assert lab.installed() == ["tool-1.0-0"]


def test_a_base_without_glibc_is_refused(lab, busybox):
    lab.recipe({"conda": ["tool"]}, base=busybox)
    assert "glibc" in lab.build(status=2)["error"]["message"]
