"""A flag does what it says, or is refused."""

import json
import re

import pytest
from images import skopeo_inspect
from test_help import COMMANDS, help_of

DOCKERFILE = "FROM scratch\nCOPY file /file\n"


@pytest.fixture
def project(client, gateway):
    """Whatever is meant for Docker Hub ends at the gateway, which stands in as the proxy."""
    client.env.update(https_proxy=f"http://{gateway.host}", no_proxy="", NO_PROXY="")
    client.write("file", "content")
    client.write("Dockerfile", DOCKERFILE)
    return client


def test_false_turns_a_switch_off_and_the_last_one_wins(project, gateway, path):
    name = f"{gateway.host}/{path}"
    for flags in (["--push=false"], ["--push", "--push=0"], ["--label", "a=--push"]):
        project("build", "-t", name, *flags)
    assert not gateway.requests
    project("build", "-t", name, "--push=false", "--push=True")
    assert gateway.seen("^PUT .*/manifests/")
    project("build", "--no-check=false", "--max-size", "1", status=1)
    assert project("build", "-q", "--quiet=false").stderr
    assert project("images", "--json=false").stdout.startswith("NAME")
    assert "error" in json.loads(project("images", "--json=true", "--wrong", status=2).stdout)


def test_arguments_of_the_images_command_are_not_flags(cukiln, busybox):
    words = ["--rm=false", "-u", "a", "-u", "b"]
    assert cukiln("run", "-it", busybox, "--", "echo", *words).stdout.split() == words
    assert "always discarded" in cukiln("run", "--rm=false", busybox, "true", status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_switch_refuses_another_value(project, command):
    switches = re.findall(r"^ +(?:-\w, )?(--[\w-]+)(?:  |$)", help_of(command), re.M)
    assert "--json" in switches
    for switch in set(switches) - {"--help", "--update"}:
        refusal = project(command, f"{switch}=maybe", status=2).stderr
        assert f"{switch} is true or false, not 'maybe'" in refusal


@pytest.mark.parametrize(
    "flags",
    [
        "--format oci --format=docker",
        "-qf Dockerfile --file other",
        "--max-size 1 --max-size 1GB",
        "--digest-file a --digest-file b",
    ],
)
def test_a_second_value_is_refused(project, flags):
    assert "takes one value" in project("build", *flags.split(), status=2).stderr


def test_the_same_value_again_or_another_store_is_taken(project):
    project("build", "--platform=amd64", "--platform", "amd64", "--store", "a", "--store", "b")
    assert (project.folder / "b").exists() and not (project.folder / "a").exists()


@pytest.mark.parametrize(
    "command",
    [
        "build -o out.tar",
        "build -o dist/image",
        "build -o dist/image:1",
        "build -o out.d/image",
        "build --cache-to cache",
        "build --cache-to dist/cache:main",
        "build --cache-from dist/cache",
        "push localhost/app out.tar",
        "push localhost/app dist/image",
        "push localhost/app out.d/image:1",
    ],
)
def test_a_path_is_not_taken_for_a_registry(project, gateway, command):
    (project.folder / "out.d").mkdir()
    project("build", "-t", "localhost/app")
    error = project.json(*command.split(), status=2)["error"]
    assert re.search(f"oci(-archive)?:{command.split()[-1]}", error["hint"])
    assert not gateway.requests


def test_docker_hub_can_still_be_named(project):
    for flags in (
        "-o docker.io/alice/app",
        "-o docker://alice/app",
        "-t alice/app --cache-from bob/app:cache --cache-to alice/app:cache",
    ):
        project("build", "--dry-run", *flags.split())


@pytest.mark.parametrize(
    "line", ["COPY --from=$STAGE file /file", "RUN --mount=from=${STAGE},target=/in true"]
)
def test_an_empty_from_is_not_the_context(project, line):
    project.write("Dockerfile", f"FROM scratch AS first\nFROM scratch\nARG STAGE\n{line}\n")
    error = project.json("build", status=2)["error"]
    assert "'from' is empty" in error["message"] and error["line"] == 4
    project("build", "--dry-run", "--build-arg", "STAGE=first")


def test_source_date_epoch_as_a_build_argument(project):
    flags = ["-o", "oci:out", "--build-arg", "SOURCE_DATE_EPOCH=1700000000"]
    project("build", *flags, env={"SOURCE_DATE_EPOCH": "1"})
    assert skopeo_inspect(f"oci:{project.folder}/out")["Created"] == "2023-11-14T22:13:20Z"


@pytest.mark.parametrize(
    "flags",
    [
        "--push",
        "-t oci:out",
        "-o rootfs:out",
        "-o oci-archive:missing/out.tar",
        "-o oci:file/out",
        "-o oci-archive:out.tar -o docker-archive:out.tar",
        "--cache-to type=gha",
        "--cache-to oci:file",
        "--cache-from oci-archive:cache.tar",
        "--digest-file missing/digest",
        "--iidfile .",
        "--compression brotli",
        "--label =1",
        "--locked",
        "--build-arg SOURCE_DATE_EPOCH=today",
        "-f Dockerfile.missing",
        "-f Dockerfile.ignored",
        "-f copy.yaml",
    ],
)
def test_dry_run_refuses_as_the_build_does(project, flags):
    project.write("Dockerfile.missing", "FROM scratch\nCOPY missing /\n")
    project.write("Dockerfile.ignored", DOCKERFILE)
    project.write("Dockerfile.ignored.dockerignore", "file")
    project.write("copy.yaml", "{base: scratch, steps: [copy: {from: missing, to: /}]}")
    real = project("build", "-q", *flags.split(), status=None)
    dry = project("build", "-q", "--dry-run", *flags.split(), status=real.returncode)
    assert real.returncode and dry.stderr == real.stderr


def test_dry_run_misses_no_package_file_or_local_base(project):
    for recipe in ("{base: scratch, steps: [pip: {file: gone.txt}]}", "base: oci:gone"):
        project.write("recipe.yaml", recipe)
        refused = project("build", "--dry-run", "-f", "recipe.yaml", status=None)
        assert refused.returncode and "gone" in refused.stderr


def test_dry_run_writes_nothing_and_leaves_the_bases_variables_open(project, gateway):
    project.write("Dockerfile", f"FROM {gateway.host}/base\nCOPY $SET_BY_THE_BASE/missing /\n")
    flags = "-o oci:out -o oci-archive:out.tar --cache-to oci:out:cache --digest-file out.digest"
    project("build", "--dry-run", "-t", f"{gateway.host}/app", "--push", *flags.split())
    assert not [*project.folder.glob("out*")] and not gateway.requests


def test_init_hides_no_dockerfile(project):
    assert "Dockerfile" in project("init", status=2).stderr
    assert not (project.folder / "cukiln.yaml").exists()
    project("init", "--force")
    for command in ("build", "lock"):
        assert "hides 'Dockerfile'" in project(command, status=2).stderr
    project("build", "-f", "Dockerfile")
    assert "and not 'Dockerfile'" in project.build("base: scratch")["log"]
