"""cukiln in the place of `docker buildx build`, on a command line and as a GitHub action."""

import json
import os
import subprocess
import sys
import tarfile

import pytest
import yaml
from harness import BUILD, PROJECT
from images import skopeo_inspect, tar_of

STAGES = """
    FROM base AS compile
    RUN cat /proc/sys/kernel/random/uuid >/made && echo compiling-$((1 + 1)) {more}
    FROM base
    COPY --from=compile /made /made
    RUN echo {last} >/last
"""
RAN = "compiling-2"


@pytest.fixture
def name(registry, path):
    return f"{registry.host}/{path}:1"


@pytest.fixture
def buildx(cukiln, busybox):
    cukiln.write("Dockerfile", "FROM base\nRUN echo hello >/hello")
    base = f"--build-context=base={busybox.removeprefix('rootfs:')}"

    def build(*flags, context=".", **options):
        return cukiln("buildx", "build", base, *flags, context, **options)

    build.base = base
    return build


def test_dockers_spellings_and_metadata(cukiln, buildx, name):
    idle = ["--rm", "--force-rm=true", "--builder", "b", "--layers", "--provenance", "false"]
    built = buildx(f"-t={name}", "--push", *idle, "--progress=quiet", "--metadata-file", "m.json")
    assert not built.stderr
    metadata = json.loads((cukiln.folder / "m.json").read_text())
    manifest = skopeo_inspect(f"docker://{name}", "--raw")
    assert metadata["containerimage.digest"] == skopeo_inspect(f"docker://{name}")["Digest"]
    assert metadata["containerimage.config.digest"] == manifest["config"]["digest"]
    assert metadata["image.name"] == name
    assert (
        cukiln("version").stdout == cukiln("buildx", "version").stdout == cukiln("--version").stdout
    )
    cukiln("buildx", "rm", name)
    assert name in cukiln("images").stdout


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--squash"], "COPY --from=STAGE / /"),
        (["--cache-to=type=gha,mode=max"], "type=registry"),
        (["--tls-verify=false"], "--insecure-registry"),
        (["-o", "type=tar,dest=-"], "name a file"),
        (["-o", "type=image,nmae=x"], "no field 'nmae'"),
        (["-o", 'type=image,"name=a'], "quote a whole field"),
        (["--no-cache-filter=nothing"], "no stage"),
        (["--add-host=db:10.0.0.1\n1.1.1.1 evil"], "NAME:ADDRESS"),
        (["--annotation=manifest[linux/arm64]:a=b"], "cukiln join"),
        (["--ulimit=nofile=9:1"], "NAME=SOFT"),
        (["--format=docker", "--compression=zstd"], "--compression gzip"),
        (["--platform=amd64,arm64", "-o", "type=docker,dest=x.tar"], "oci-archive:"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_step(buildx, flags, remedy):
    refused = buildx(*flags, status=2)
    assert remedy in refused.stderr and "RUN" not in refused.stderr


def test_every_type_of_output(cukiln, buildx, name):
    folder = cukiln.folder
    cukiln.write("outside/kept", "")
    cukiln.write("files/mine", "")
    (folder / "files/etc").symlink_to(folder / "outside")
    outputs = [f'type=registry,"name={name},{name}b"', "type=oci,dest=o.tar", "files"]
    outputs += ["type=oci,dest=l,tar=false", "type=docker,dest=d.tar", "type=tar,dest=f.tar"]
    built = buildx(*(f"--output={output}" for output in outputs))
    for place in f"docker://{name}b", f"oci-archive:{folder}/o.tar", f"oci:{folder}/l":
        assert built.stdout.strip().endswith(skopeo_inspect(place)["Digest"])
    assert skopeo_inspect(f"docker-archive:{folder}/d.tar")["Layers"]
    with tarfile.open(folder / "f.tar") as tar:
        assert (
            tar.extractfile("hello").read() == b"hello\n" and tar.getmember("home/app").uid == 1000
        )
    assert (folder / "files/hello").read_text() == "hello\n" and (folder / "files/mine").exists()
    assert os.listdir(folder / "outside") == ["kept"] and (folder / "files/etc/passwd").exists()


def test_format_docker_writes_dockers_types_throughout(buildx, name):
    buildx("-t", name, "--push", "--format", "docker")
    manifest = skopeo_inspect(f"docker://{name}", "--raw")
    parts = [manifest, manifest["config"], *manifest["layers"]]
    assert all(part["mediaType"].startswith("application/vnd.docker.") for part in parts)
    assert "annotations" not in manifest


def test_load_hands_an_archive_and_each_name_to_the_engine(cukiln, buildx):
    imitation = '#!/bin/sh\necho "$@" >>calls; [ "$1" != load ] || cp "$3" loaded.tar\n'
    cukiln.write("bin/docker", imitation).chmod(0o755)
    flags = ["--load", "-t", "localhost/a", "-t", "localhost/b"]
    buildx(*flags, env={"PATH": f"{cukiln.folder}/bin:{os.defpath}"})
    assert (
        (cukiln.folder / "calls")
        .read_text()
        .endswith("tag localhost/a:latest localhost/b:latest\n")
    )
    assert cukiln.shell("docker-archive:loaded.tar", "cat /hello") == "hello\n"
    assert "docker or podman" in buildx(*flags, env={"PATH": "/nowhere"}, status=2).stderr


@pytest.mark.parametrize("place", ["type=registry,ref={name}-cache", "type=local,{key}=cache"])
def test_mode_max_spares_an_empty_store_the_compiling_stage(cukiln, buildx, name, place):
    cukiln.write("Dockerfile", STAGES.format(last=1, more=""))
    to = place.format(name=name, key="dest")
    assert RAN in buildx("--cache-to", f"{to},mode=max", "--store=a").stderr
    cukiln.write("Dockerfile", STAGES.format(last=2, more=""))
    flags = ["--cache-from", place.format(name=name, key="src")]
    assert RAN not in buildx(*flags, "--store=b").stderr
    assert RAN in buildx(*flags, "--store=b", "--no-cache-filter=compile").stderr
    buildx("--cache-to", to, "--store=a")
    assert RAN in buildx(*flags, "--store=c").stderr


def test_mode_max_leaves_out_a_stage_that_holds_a_secret(cukiln, buildx):
    value = "s3cr3t-value-of-some-length"
    text = STAGES.format(last=1, more="&& cp /run/secrets/key /key")
    cukiln.write("Dockerfile", text.replace("RUN cat", "RUN --mount=type=secret,id=key cat"))
    flags = ["--secret=id=key,env=KEY", "--cache-to=type=local,dest=cache,mode=max"]
    for _ in "run", "cached":
        assert "left out of the cache" in buildx(*flags, env={"KEY": value}).stderr
    for blob in filter(tarfile.is_tarfile, (cukiln.folder / "cache/blobs/sha256").iterdir()):
        with tarfile.open(blob) as tar:
            assert "key" not in tar.getnames()


def test_mode_max_leaves_out_a_stage_whose_weights_hold_a_secret(cukiln, buildx):
    value = "s3cr3t-value-of-some-length"
    cukiln.write("key", value)
    cukiln.write("weights", "\0" * ((32 << 20) - 2560))
    with tarfile.open(cukiln.folder / "model.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for member in "key", "weights":
            tar.add(cukiln.folder / member, member)
    # The largest archive that is searched is the smallest file that gets a layer of weights.
    os.truncate(cukiln.folder / "model.tar", 32 << 20)
    first = "FROM base AS first\nCOPY --link model.tar /\nRUN wc -c </model.tar >/size\n"
    cukiln.write("Dockerfile", first + "FROM base\nCOPY --from=first /size /")
    flags = ["--secret=id=key,env=KEY", "--cache-to=type=local,dest=cache,mode=max"]
    for _ in "run", "cached":
        assert "left out of the cache" in buildx(*flags, env={"KEY": value}).stderr
    for blob in filter(tarfile.is_tarfile, (cukiln.folder / "cache/blobs/sha256").iterdir()):
        with tarfile.open(blob) as tar:
            assert "model.tar" not in tar.getnames()


@pytest.mark.parametrize("flag", ["--cache-to=type=inline", "--build-arg=BUILDKIT_INLINE_CACHE=1"])
def test_an_inline_cache_is_found_by_the_images_name(cukiln, buildx, name, flag):
    cukiln.write("Dockerfile", "FROM base\nRUN echo compiling-$((1 + 1)) | tee /made")
    first = buildx("-t", name, "--push", flag, "--store=a")
    second = buildx("-t", name, "--cache-from", name, "--store=b")
    assert RAN in first.stderr and RAN not in second.stderr and first.stdout == second.stdout


def test_steps_get_the_hosts_limits_name_and_groups_that_buildkit_gives(cukiln, buildx):
    script = "hostname; ulimit -n; ulimit -Hn; df -k /dev/shm; id -G; head -3 /etc/hosts"
    cukiln.write(
        "Dockerfile",
        f"FROM base\nUSER app\nRUN ({script}; grep Groups /proc/self/status) >/tmp/seen",
    )
    flags = ["--add-host=db:10.1.2.3,six=[::2]", "--shm-size=3m", "--ulimit=nofile=100:200"]
    buildx(*flags, "--build-arg=BUILDKIT_SANDBOX_HOSTNAME=kiln", "-o", "out")
    seen = (cukiln.folder / "out/tmp/seen").read_text()
    assert seen.startswith("kiln\n100\n200\n") and " 3072 " in seen
    assert "10.1.2.3\tdb\n::2\tsix\n127.0.0.1\tkiln\nGroups:\t50 1000" in seen
    assert not (cukiln.folder / "out/etc/hosts").exists()


def test_settings_have_history_entries_without_the_values_of_arguments(cukiln, buildx):
    lines = ["ARG VERSION=1", "ENV A=b", "RUN touch /x", "LABEL c=d", "USER app", 'CMD ["sh"]']
    cukiln.write("Dockerfile", "\n".join(["FROM base", *lines]))
    buildx("--build-arg=VERSION=private", "-o", "oci:out")
    history = skopeo_inspect(f"oci:{cukiln.folder}/out", "--config")["history"][-len(lines) :]
    assert [event["created_by"] for event in history] == lines
    assert [not event.get("empty_layer") for event in history] == ["RUN" in line for line in lines]


def test_a_layout_is_named_by_digest(cukiln, buildx):
    digest = buildx("-o", "oci:layout:old").stdout.strip().split("@")[1]
    cukiln.write("Dockerfile", "FROM base")
    buildx("-o", "oci:layout:old")
    for place in f"layout@{digest}", f"layout:old@{digest}":
        cukiln("build", f"--build-context=base=oci-layout://{place}", "-t", "localhost/pinned")
        assert cukiln.shell("localhost/pinned", "cat /hello") == "hello\n"


def test_the_context_may_be_a_repository_a_tar_or_a_dockerfile(cukiln, buildx):
    files = {"sub/Build": "FROM base\nCOPY . /app", "sub/note": "committed"}
    for path, text in files.items():
        cukiln.write(f"repository/{path}", text)
    script = "git init -qb x; git add .; git -c user.name=t -c user.email=t@localhost commit -qm x"
    subprocess.run(["sh", "-ec", script], cwd=cukiln.folder / "repository", check=True)
    cukiln.write("repository/sub/note", "edited")
    buildx(
        "-f",
        "Build",
        "-o",
        "git",
        "-o",
        "oci:l",
        context=f"file://{cukiln.folder}/repository#x:sub",
    )
    assert (cukiln.folder / "git/app/note").read_text() == "committed"
    annotations = skopeo_inspect(f"oci:{cukiln.folder}/l", "--raw")["annotations"]
    assert len(annotations["org.opencontainers.image.revision"]) == 40

    buildx("-f", "sub/Build", "-o", "tar", context="-", stdin=tar_of(files).decode())
    assert (cukiln.folder / "tar/app/sub/note").read_text() == "committed"
    buildx("-o", "text", context="-", stdin="FROM base\nRUN touch /piped\nCOPY . /app")
    assert (cukiln.folder / "text/piped").exists() and not (cukiln.folder / "text/app/git").exists()
    refused = buildx(context="-", stdin=tar_of({"../out": "x"}).decode(), status=2)
    assert "cannot unpack" in refused.stderr


def run_action(cukiln, inputs, status):
    """Runs the action's last step, as a runner would. GitHub itself takes no part."""
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    assert set(inputs) <= set(action["inputs"])
    env = {
        **cukiln.env,
        "PATH": f"{BUILD}:{os.path.dirname(sys.executable)}:{os.defpath}",
        "CUKILN_INPUTS": json.dumps(dict.fromkeys(action["inputs"], "") | inputs),
        "GITHUB_ACTION_PATH": str(PROJECT),
        "GITHUB_OUTPUT": str(cukiln.write("outputs", "")),
        "GITHUB_STEP_SUMMARY": str(cukiln.write("summary", "")),
    }
    command = ["bash", "-ec", action["runs"]["steps"][-1]["run"]]
    result = subprocess.run(command, cwd=cukiln.folder, env=env, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    outputs = (cukiln.folder / "outputs").read_text().splitlines()
    return (
        result.stdout,
        dict(line.split("=", 1) for line in outputs),
        (cukiln.folder / "summary").read_text(),
    )


def test_the_action_takes_dockers_inputs_and_shows_the_verdict(cukiln, buildx, name):
    cukiln.write(
        "Dockerfile", "FROM base\nRUN --mount=type=secret,id=key wc -l </run/secrets/key >/lines"
    )
    inputs = {
        "build-contexts": buildx.base.partition("=")[2],
        "tags": f"{name},{name}b\n\n{name}c\n",
        "labels": "a=b, c; $(d)\r\n",
        "push": "true",
        "load": "false",
        "secrets": '"key=first line\nsecond ""line""\n"\nunset=',
        "cache-to": "type=gha,mode=max",
    }
    log, outputs, summary = run_action(cukiln, inputs, 0)
    pushed = skopeo_inspect(f"docker://{name}c")
    assert outputs["digest"] == pushed["Digest"] and pushed["Labels"]["a"] == "b, c; $(d)"
    assert cukiln.shell(name, "cat /lines") == "2\n"
    assert "::warning::cukiln has no cache of type=gha" in log and outputs["digest"] in summary

    _, outputs, summary = run_action(cukiln, inputs | {"args": "--max-size 1kB"}, 1)
    assert not outputs and "The build failed" in summary and "max-size" in summary
