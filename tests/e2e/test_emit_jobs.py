"""Runs the Jobs that `cukiln emit` writes, in imitated pods and with the simulated driver."""

import json
import shutil
import subprocess

import pytest
import shipping_parts
import smoke_parts as parts
import yaml
from harness import Cukiln, Registry
from images import skopeo_inspect, write_layout
from pods import fits, node, run_pod
from test_image_tests import python, torch

RANDOM_USER = ["--user", "54321:0"]


@pytest.fixture(scope="module")
def cukiln_image(tmp_path_factory, shared_store, registry, debian_python):
    """Has what the Jobs need of packaging/image.yaml, without compiling again."""
    builder = Cukiln(tmp_path_factory.mktemp("cukiln-image"), shared_store)
    shipping_parts.make("install-relocatable", f"PREFIX={builder.folder}/tree")
    recipe = f"""
        base: {debian_python}
        steps: [copy: {{from: tree, to: /opt/cukiln}}]
        env: {{PATH: "/opt/cukiln/bin:$PATH"}}
        compression: zstd:1
        """
    name = f"{registry.host}/cukiln:1"
    builder.build(recipe, "--no-check", "--smoke=off", "-t", name, "--push")
    shutil.rmtree(builder.folder)
    return name


@pytest.fixture
def smoke_jobs(cukiln, registry, cukiln_image):
    def emit(*layers, commands=(), flags=(), **settings):
        labels = {"io.cukiln.smoke": json.dumps(commands)}
        name = f"{registry.host}/{'long-' * 12}name:1"
        layout = write_layout(cukiln.folder / "app", *layers, Labels=labels, **settings)
        cukiln("push", layout, name)
        text = cukiln("emit", "smoke-job", name, "--cukiln-image", cukiln_image, *flags).stdout
        return list(yaml.safe_load_all(text))

    parts.use_simulated_driver(cukiln)
    return emit


def pod_of(job):
    return job["spec"]["template"]["spec"]


def test_each_kind_of_node_gets_a_job(smoke_jobs):
    flags = ["--node", "T4,A100,A30@535.183.01", "--node", "T4@535.54.03", "--node", "B200@580"]
    jobs = smoke_jobs({"a": ""}, flags=flags)
    nodes = [node("7.5", 535), node("8.0", 535), node("10.0", 580), node("7.5", 580)]
    chosen = [[i for i, labels in enumerate(nodes) if fits(pod_of(job), labels)] for job in jobs]
    assert chosen == [[0], [1], [2]]
    names = {job["metadata"]["name"] for job in jobs}
    assert len(names) == 3
    assert max(map(len, names)) <= 63
    assert "/cukiln@sha256:" in pod_of(jobs[0])["initContainers"][0]["image"]


def test_smoke_job_runs_kernel_framework_and_commands_without_privilege(cukiln, smoke_jobs):
    (cukiln.folder / "private").mkdir(0o700)
    runtime = {"opt/cuda/libcudart.so.12": parts.simulated_runtime(12)}
    command = 'sleep 600 &\ntest "$(id -u): $PWD $MODEL" = "54321: /etc it\'s"'
    (job,) = smoke_jobs(
        python(),
        {**runtime, **torch(), "private": cukiln.folder / "private"},
        commands=[command],
        flags=["--", "--json"],
        env={"MODEL": "it's"},
        WorkingDir="/etc",
    )
    result = json.loads(run_pod(cukiln, pod_of(job), *RANDOM_USER).stdout)
    assert [(p["name"], p["status"], len(p["devices"])) for p in result["probes"]] == [
        ("CUDA Runtime 12", "passed", 2),
        ("PyTorch 2.5.1", "passed", 2),
        (command, "passed", 0),
    ]


def test_smoke_job_fails_on_a_bad_launch_and_a_slow_command_on_glibc_2_17(cukiln, smoke_jobs):
    (job,) = smoke_jobs(
        parts.centos_glibc(),
        commands=["echo started; sleep 600"],
        flags=["--", "--smoke-timeout=3"],
        env={"SIMULATED_FAULT": "cuModuleLoadData:209"},
    )
    result = run_pod(cukiln, pod_of(job), status=1)
    assert "no code for this GPU" in result.stderr
    assert "ran past its time limit" in result.stderr


def test_smoke_job_fails_in_a_pod_that_got_no_driver(cukiln, smoke_jobs):
    (job,) = smoke_jobs(parts.debian_glibc())
    del pod_of(job)["containers"][0]["resources"]
    assert "no NVIDIA driver" in run_pod(cukiln, pod_of(job), status=4).stderr


def test_build_job_pushes_and_the_next_one_uses_its_cache(cukiln, registry, cukiln_image, busybox):
    base = f"{registry.host}/busybox:1"
    cukiln("push", busybox, base)
    cukiln.write("repo/images/my app.yaml", f"base: {base}\nsteps: [run: cp /proc/uptime /made]")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-qb", "trunk"], ["add", "."], [*identity, "commit", "-qm", "recipe"]):
        subprocess.run(["git", *words], cwd=cukiln.folder / "repo", check=True)
    users = cukiln.folder / "users"
    subprocess.run(["htpasswd", "-cbB", "-C4", users, "alice", "s3cret"], check=True)

    auth = {"htpasswd": {"realm": "private", "path": str(users)}}
    with Registry(cukiln.folder / "registry", auth=auth) as private:
        flags = ["--cukiln-image", cukiln_image, "--git", "file:///repo#trunk:images"]
        flags += ["--registry-secret=login", "--", "-f", "my app.yaml", "--label", "a=$(b)"]
        job = yaml.safe_load(cukiln("emit", "build-job", f"{private.host}/app:t4", *flags).stdout)
        login = {"auths": {private.host: {"username": "alice", "password": "s3cret"}}}
        secrets = {"login": {".dockerconfigjson": json.dumps(login)}}

        def build():
            shutil.rmtree(cukiln.folder / "volumes", ignore_errors=True)
            run_pod(cukiln, pod_of(job), "-v", "repo:/repo:ro", secrets=secrets)
            return (cukiln.folder / "volumes/message").read_text()

        first = build()
        pushed = skopeo_inspect(f"docker://{private.host}/app:t4", "--creds=alice:s3cret")
        assert (first, pushed["Labels"]["a"]) == (f"{private.host}/app@{pushed['Digest']}", "$(b)")
        assert build() == first
