"""What Dockerfiles get beyond their files: flags, refusals, the cache, the target and the lock."""

import hashlib
import json
import re
import shutil
import socket
import subprocess

import pytest
from channel import Channel, FileServer
from cran import TORCH, Cran
from images import layers_of, skopeo_inspect


@pytest.fixture
def build(cukiln, busybox):
    """build(text, flags...) builds "image". BASE stands for busybox."""

    def run(text, *flags, **options):
        cukiln.write("Dockerfile", text.replace("BASE", busybox))
        result = cukiln("build", "--json", "-t", "image", *flags, ".", **options)
        return {**json.loads(result.stdout), "log": result.stderr}

    return run


@pytest.fixture
def hub(cukiln, registry):
    """hub(name, text) publishes a stand-in for an image of Docker Hub, and gives its digest."""
    settings = {"mirrors": {"docker.io": registry.host}}
    cukiln.write(".config/cukiln/config.yaml", json.dumps(settings))

    def publish(name, text):
        flags = ["--no-check", "--push", "-t", f"{registry.host}/{name}"]
        return cukiln.json("build", "-f", "-", *flags, stdin=text)["digest"]

    return publish


def cuda_base(base, version):
    needs = ".".join(version.split(".")[:2])
    return f"FROM {base}\nENV CUDA_VERSION={version} NVIDIA_REQUIRE_CUDA=cuda>={needs}\n"


def config_of(cukiln):
    cukiln("push", "image", "oci:out:image")
    return skopeo_inspect(f"oci:{cukiln.folder}/out:image", "--config")["config"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("RUM make", "unknown instruction 'RUM'"),
        ("COPY --form=a b c", "unknown flag '--form'"),
        ("COPY --chown app a b", "--chown=VALUE"),
        ("COPY a", "a source and a destination"),
        ("COPY --chmod=9 a b", "'9' is not a file mode"),
        ("COPY --from=7 a b", "no stage 7"),
        ("COPY --from=later a b\nFROM scratch AS later\nCOPY --from=0 a b", "must come before"),
        ("COPY https://example.invalid/a b", "cannot fetch a URL"),
        ("ADD --checksum=sha256:00 a b", "--checksum needs one source, a URL"),
        ("RUN --security=insecure true", "--security=insecure is not supported"),
        ("RUN --device=nvidia.com/gpu=all true", "--device is not supported"),
        ("RUN --mount=type=tmpfs,target=/t,ro true", "'ro' is not supported"),
        ("RUN --mount=type=tmpfs,target=/t,size=big true", "'big' is not a size"),
        ("RUN --mount=type=cache,traget=/t true", "'traget' is no option"),
        ("RUN --mount=type=secret,id=key,required true", "needs the secret 'key'"),
        ("RUN --mount=type=ssh,required true", "needs the SSH agent"),
        ("RUN --mount=type=cache,target=/t,source=/s true", "without 'from'"),
        ("RUN --mount=type=tmpfs,target=// true", "cannot be '/'"),
        ("RUN --mount=source=*.whl,target=/w true", "cannot have wildcards"),
        ("RUN --mount=type=secret,id=a,env=A=B true", "only the name of a variable"),
        ("ADD https://git.invalid/r.git?ref=a /r", "a query in a repository's URL"),
        ("RUN <<EOF\ntrue", "'EOF' never ends"),
        ("ENV a=1 b", "'b' is not NAME=VALUE"),
        ('ENV a="b', "is not closed"),
        ("ENV a=${b:?give b}", "give b"),
        ("ONBUILD FROM a", "FROM cannot be a trigger"),
        ("SHELL /bin/bash -c", "JSON list"),
        ("EXPOSE http", "'http' is not a port"),
        ("STOPSIGNAL SIGNONE", "not a signal"),
        ("HEALTHCHECK --interval=5 CMD true", "--interval takes a time"),
        ("FROM $UNSET", "'$UNSET' is empty"),
    ],
)
def test_mistakes_are_refused_by_name_and_line_before_any_step(build, line, words):
    result = build(f"FROM BASE\nRUN true\n{line}\n", status=2)
    assert "Dockerfile:3: " in result["error"]["message"]
    assert words in result["error"]["message"]
    assert result["error"]["line"] == 3
    assert "[1/" not in result["log"]


def test_another_frontend_is_refused(build):
    build("# syntax=docker/dockerfile:1.7-labs\nFROM scratch", "--dry-run")
    result = build("# syntax=example.org/other\nFROM scratch", status=2)
    assert "Dockerfile:1: the frontend 'example.org/other'" in result["error"]["message"]


def test_dry_run_lists_the_needed_stages_and_asks_nobody(cukiln, tmp_path):
    with FileServer(tmp_path / "served") as server:
        text = f"""
            ARG TAG=1
            FROM {server.host}/unused AS unused
            FROM {server.host}/devel:$TAG AS build
            ADD {server.url}/a /
            FROM {server.host}/runtime
            EXPOSE $SET_BY_THE_BASE/tcp
            COPY --from=build \\
                /a /a
            """
        cukiln.write("Dockerfile", text)
        printed = cukiln("build", "--dry-run", "--build-arg", "TAG=2").stdout
        assert server.requests == []
    assert printed.replace(server.host, "HOST").splitlines() == [
        "   3  FROM HOST/devel:2 AS build",
        "   4    ADD http://HOST/... /",
        "   5  FROM HOST/runtime",
        "   6    EXPOSE $SET_BY_THE_BASE/tcp",
        "   7    COPY --from=build /a /a",
        "Stages not needed: unused",
    ]


def test_crlf_and_a_bom_change_nothing(build):
    text = "# escape=`\nFROM BASE\nENV a=1 `\n b=2\nRUN <<EOF\necho $a$b > /out\nEOF\nCMD go\n"
    saved_on_windows = "\ufeff" + text.replace("\n", "\r\n")
    assert build(saved_on_windows, "--no-cache")["digest"] == build(text)["digest"]


@pytest.mark.parametrize("name", ["dockerfile", "Containerfile"])
def test_other_usual_names_are_found(cukiln, name):
    cukiln.write(name, "FROM scratch")
    assert cukiln.json("build", "--dry-run")["file"] == name


def test_the_flags_of_docker_build(cukiln, busybox):
    flags = ["-q", "-f", "-", "-t", "image", "--iidfile", "id", "--progress=plain", "--pull"]
    flags += ["--no-cache", "--platform", "linux/arm64", "--build-arg", "FROM_HOST"]
    text = "FROM scratch\nARG TARGETARCH FROM_HOST\nLABEL seen=$TARGETARCH,$FROM_HOST"
    result = cukiln("build", *flags, ".", stdin=text, env={"FROM_HOST": "yes"})
    assert result.stderr == ""
    assert result.stdout.strip().endswith((cukiln.folder / "id").read_text())
    assert config_of(cukiln)["Labels"]["seen"] == "arm64,yes"
    wrong = cukiln("build", "-f", "-", "--target", "T4", stdin="FROM scratch AS a", status=2)
    assert "these are: a" in wrong.stderr


def test_the_network_flag_holds_for_every_run(cukiln, build):
    with FileServer(cukiln.folder / "served") as server:
        text = f"FROM BASE\nRUN wget -Y off -O /out {server.url}"
        build(text, "--network", "host")
        build(text, "--network", "none", status=3)


def test_a_dockerfiles_own_ignore_list_wins(cukiln, build):
    for name, text in {
        "a": "",
        "b": "",
        ".dockerignore": "a",
        "Dockerfile.dockerignore": "b",
    }.items():
        cukiln.write(name, text)
    build("FROM BASE\nCOPY ? /out/")
    assert cukiln.shell("image", "ls /out") == "a\n"


def test_a_named_context_replaces_an_image(cukiln, build, hub, busybox):
    hub("lab/other:1", f"FROM {busybox}\nRUN touch /other")
    build(
        "FROM lab/missing\nRUN ls /other", "--build-context=lab/missing=docker-image://lab/other:1"
    )


def test_from_follows_a_pulled_tag_unless_offline(cukiln, build, hub, busybox):
    hub("lab/moving:latest", f"FROM {busybox}\nENV v=old")
    cukiln("pull", "lab/moving")
    hub("lab/moving:latest", f"FROM {busybox}\nENV v=new")
    build("FROM lab/moving", "--offline")
    assert "v=old" in config_of(cukiln)["Env"]
    build("FROM lab/moving")
    assert "v=new" in config_of(cukiln)["Env"]


def test_a_bases_triggers_run(cukiln, build, hub, busybox):
    hub("lab/onbuild:1", f"FROM {busybox}\nONBUILD RUN <<EOF\necho ran > /out\nEOF")
    build("FROM lab/onbuild:1")
    assert cukiln.shell("image", "cat /out") == "ran\n"


def test_a_failure_keeps_earlier_steps_and_an_image_to_look_into(cukiln, build):
    text = "FROM BASE\nRUN date +%N > /early\nARG a=arg\nUSER app\nWORKDIR /tmp\nRUN exit 7\n"
    failed = build(text, "--keep-failed", "wreck", status=3)
    assert (failed["error"]["line"], failed["error"]["step"]) == (6, "RUN exit 7")
    seen = cukiln("run", "-i", "wreck", stdin="ls /early; echo $a $PWD $(id -u)").stdout
    assert seen.split() == ["/early", "arg", "/tmp", "1000"]
    assert build(text.replace("exit 7", "true"))["log"].count("cached") == 2


def test_the_cache_follows_what_a_step_reads(cukiln, build):
    text = """
        FROM BASE AS first
        RUN --mount=src=input,dst=/input head -c 1 /input > /result
        FROM BASE
        COPY --from=first /result /
        RUN cat /result /proc/sys/kernel/random/uuid > /out
        """
    digests = []
    for content in ("a1", "a2", "b2"):
        cukiln.write("input", content)
        digests.append(build(text, "--build-arg", f"FTP_PROXY={content}")["digest"])
    assert digests[0] == digests[1] != digests[2]


def test_a_cache_mount_outlasts_the_build(cukiln, build):
    mount = f"--mount=type=cache,target=/cache,id={cukiln.folder.name}"
    build(f"FROM BASE\nRUN {mount} echo kept > /cache/file")
    build(f"FROM BASE\nRUN {mount} cp /cache/file /out")
    assert cukiln.shell("image", "cat /out; test ! -e /cache") == "kept\n"


def test_a_mounted_folder_keeps_its_owner_and_mode(cukiln, build):
    build("""
        FROM BASE AS first
        RUN mkdir -m 750 /d && chown app /d
        FROM BASE
        RUN --mount=from=first,src=/d,dst=/m stat -c %u:%a /m > /out
        """)
    assert cukiln.shell("image", "cat /out") == "1000:750\n"


def test_a_tmpfs_has_the_size_asked_for(cukiln, build):
    build("FROM BASE\nRUN --mount=type=tmpfs,target=/t,size=2m grep ' /t ' /proc/mounts > /out")
    assert "size=2048k" in cukiln.shell("image", "cat /out")


def test_a_cache_starts_with_a_stages_files_and_again_when_they_change(cukiln, build):
    mount = f"--mount=type=cache,target=/cache,from=seed,source=/d,id={cukiln.folder.name}"
    for word in ("old", "new"):
        build(f"""
            FROM BASE AS seed
            RUN mkdir /d && echo {word} > /d/file
            FROM BASE
            RUN {mount} echo more >> /cache/file
            RUN {mount} cp /cache/file /out
            """)
        assert cukiln.shell("image", "cat /out") == f"{word}\nmore\n"


def test_secrets_reach_no_log_or_layer(cukiln, build):
    mounts = "--mount=type=secret,id=a --mount=type=secret,id=a,env=A"
    text = f'FROM BASE\nRUN {mounts} cat /run/secrets/a && echo " $A" && touch /done'
    flags = ["--secret", "id=a,env=TOKEN", "-o", "oci:out", "--no-cache"]
    log = build(text, *flags, env={"TOKEN": "hunter2-hunter2"})["log"]
    assert "*** ***" in log
    assert "hunter2" not in log
    layer = layers_of(cukiln.folder / "out")[-1]
    assert subprocess.check_output(["tar", "tf", layer], text=True).split() == ["done"]


def test_an_ssh_agent_is_lent(cukiln, build):
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(cukiln.folder / "agent"))
        text = 'FROM BASE\nRUN --mount=type=ssh test -S $SSH_AUTH_SOCK -a -n "$SSH_AUTH_SOCK"'
        build(text, "--ssh", "default", env={"SSH_AUTH_SOCK": agent.getsockname()})


def test_a_download_is_verified_and_then_kept(cukiln, build):
    content = cukiln.write("served/data", cukiln.folder.name).read_bytes()
    with FileServer(cukiln.folder / "served") as server:
        text = f"FROM BASE\nADD --checksum=sha256:%s {server.url}/data /"
        assert "but --checksum is" in build(text % ("0" * 64), status=3)["error"]["message"]
        assert "404" in build(f"FROM BASE\nADD {server.url}/none /", status=3)["error"]["message"]
        build(text % hashlib.sha256(content).hexdigest())
    build(text % hashlib.sha256(content).hexdigest())


def test_add_checks_out_a_repository(cukiln, build):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *arguments]
        return subprocess.check_output(command, cwd=cukiln.folder / "repo.git", text=True).strip()

    cukiln.write("repo.git/sub/file", "tagged")
    for command in ("init -q", "add .", "commit -qm 1", "tag v1"):
        git(*command.split())
    cukiln.write("repo.git/sub/file", "newest")
    git("commit", "-qam", "2")
    # This host's git finds the repository where its configuration says.
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_VALUE_0": "https://git.invalid/"}
    env["GIT_CONFIG_KEY_0"] = f"url.file://{cukiln.folder}/.insteadOf"
    text = f"""
        FROM BASE
        ADD https://git.invalid/repo.git /a
        ADD --checksum={git("rev-parse", "v1")[:12]} https://git.invalid/repo.git#v1:sub /b
        ADD --keep-git-dir https://git.invalid/repo.git#v1 /c
        """
    first = build(text, env=env)
    seen = cukiln.shell("image", "ls -A /a; cat /a/sub/file /b/file /c/.git/HEAD")
    assert seen == f"sub\nnewesttagged{git('rev-parse', 'v1')}\n"
    assert build(text, env=env)["digest"] == first["digest"]
    assert "but --checksum" in build(text.replace("#v1:", "#:"), env=env, status=3)["log"]


def test_run_is_steered_by_the_target_and_the_image_is_not(cukiln, build):
    text = "FROM BASE\nRUN echo $CONDA_OVERRIDE_CUDA $TORCH_CUDA_ARCH_LIST $CUDAARCHS > /out"
    build(text, "--driver", "535", "--gpu", "T4")
    assert re.fullmatch(r"12\.2 7\.5\S* 75\S*\n", cukiln.shell("image", "cat /out"))
    assert [variable.split("=")[0] for variable in config_of(cukiln)["Env"]] == ["PATH"]
    build(text)
    assert cukiln.shell("image", "cat /out") == "\n"


def test_from_is_judged_before_any_step(build, hub, busybox):
    for version in ("11.8.0", "13.0.1"):
        hub(f"judged/nvidia/cuda:{version}-runtime-ubuntu22.04", cuda_base(busybox, version))
    text = """
        FROM BASE AS first
        RUN touch /a
        FROM judged/nvidia/cuda:13.0.1-runtime-ubuntu22.04
        COPY --from=first /a /
        """
    refused = build(text, "--driver", "525", "--gpu", "T4", status=1)
    assert refused["error"]["line"] == 3
    assert "11.8.0-runtime-ubuntu22.04" in refused["error"]["hint"]
    assert "RUN touch" not in refused["log"]
    build(text, "--driver", "525", "--gpu", "T4", "--no-check")


def test_lock_pins_each_from(cukiln, build, hub, busybox):
    names = ["build", "spare", "tool", "final"]

    def publish(version):
        text = f"FROM {busybox}\nRUN echo {version} > /%s"
        return {name: hub(f"pinned/{name}:1", text % name) for name in names}

    old = publish("old")
    text = """
        FROM pinned/build:1 AS build
        FROM pinned/spare:1 AS spare
        FROM pinned/final:1
        COPY --from=build /build /
        COPY --from=pinned/tool:1 /tool /
        """
    cukiln.write("Dockerfile", text)
    cukiln("lock")
    lock = (cukiln.folder / "Dockerfile.lock").read_text()
    assert set(re.findall(r"sha256:\w+", lock)) == set(old.values())
    assert cukiln.json("lock")["changed"] == []

    publish("new")
    build(text, "--locked")
    assert cukiln.shell("image", "cat /build /tool /final").split() == ["old"] * 3
    build(text, "--locked", "--target", "spare")
    assert cukiln.shell("image", "cat /spare") == "old\n"
    assert "is stale" in build(text.replace("build:1", "tool:1"), "--locked", status=2)["log"]
    cukiln.write("Dockerfile", text)
    assert len(cukiln.json("lock", "--update", "base")["changed"]) == 4


def test_rocker_with_r_torch_builds_as_written(cukiln, build, hub, debian_r):
    cran = Cran(cukiln.folder / "cran")
    cran.add("torch", "0.12.0", TORCH)
    cran.add_libtorch("cu118")
    with FileServer(cran.folder) as server:
        base = cuda_base(debian_r, "11.8.0") + (
            f"RUN echo 'options(repos = \"{server.url}\")' > /etc/R/Rprofile.site\n"
            f"ENV CUDA=11.8 TORCH_URL={server.url}/libtorch/cu118/libtorch.zip\n"
            f"ENV LANTERN_BASE_URL={server.url}/lantern/\n"
        )
        build(f"""
            FROM rocker/cuda@{hub("rocker/cuda:stand-in", base)}
            RUN R -e 'install.packages("torch")'
            RUN R -e 'torch::install_torch()'
            """)
    assert cukiln.shell("image", "Rscript -e 'cat(torch::torch_is_installed())'") == "TRUE"


def test_rapids_with_conda_builds_as_written_and_in_package_layers(cukiln, build, hub, debian):
    channel = Channel(cukiln.folder / "channels/conda-forge")
    large = {"share/xgboost": "1.2 cuda110\n", "lib/ballast": "x" * (33 << 20)}
    channel.add("xgboost", "1.2", "cuda110", large, depends=["__cuda >=11.0,<11.1"])
    channel.add("xgboost", "1.1", "cpu")
    channel.add("tqdm")
    shutil.copy(shutil.which("micromamba"), cukiln.folder / "micromamba")
    name = "rapidsai/rapidsai:cuda11.0-runtime-ubuntu18.04-py3.8"
    with FileServer(cukiln.folder / "channels") as server:
        base = cuda_base(debian, "11.0.3") + (
            "COPY micromamba /opt/conda/bin/conda\n"
            "ENV PATH=/opt/conda/bin:$PATH MAMBA_ROOT_PREFIX=/opt/conda\n"
            f"RUN echo 'channel_alias: {server.url}' > ~/.condarc && conda create -qy -n rapids\n"
        )
        hub(name, base)
        text = f"FROM {name}\nRUN conda install -n rapids -y -c conda-forge xgboost"
        first = build(text, "--driver", "450", "--gpu", "T4")
        second = build(f"{text} tqdm", "--driver", "450", "--gpu", "T4")
    assert cukiln.shell("image", "cat /opt/conda/envs/rapids/share/xgboost") == "1.2 cuda110\n"
    [layer] = [layer for layer in first["layers"] if layer["packages"] == ["xgboost"]]
    assert layer in second["layers"]
