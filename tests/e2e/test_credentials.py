"""A build stops rather than publish a credential, and only then."""

import json
import subprocess

import pytest
from images import layers_of, tar_of
from pip_project import PipProject
from test_pip import write_source
from wheels import write_wheel

TOKEN = "q8Zr2LmX0vB7tY4c"
ENV = f"HF_TOKEN={TOKEN}\n"
KEY = "-----{} PRIVATE KEY-----\n{}\n-----{} PRIVATE KEY-----\n".format("BEGIN", TOKEN, "END")
BUILDER = "FROM BASE AS builder\nCOPY . /src\n"


@pytest.fixture
def build(fresh, busybox):
    """build(text, flags...) builds a Dockerfile in the folder c, and gives the error's text."""
    fresh.write("c/.env", ENV)
    fresh.write("c/app.py", "print()")

    def run(text, *flags, status=1, **options):
        fresh.write("Dockerfile", text.replace("BASE", busybox))
        flags = ["-f", "Dockerfile", "--no-check", "-t", "localhost/app", "-o", "oci:out", *flags]
        result = fresh("build", "c", *flags, status=status, **options)
        assert TOKEN not in result.stdout + result.stderr
        if status:
            assert not list(fresh.folder.glob("out/blobs/*/*"))
        return result.stderr

    return run


def names_in(layout):
    return subprocess.check_output(["tar", "tf", layers_of(layout)[-1]], text=True).split()


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("FROM scratch\nCOPY . /app", "/app/.env"),
        ("FROM scratch\nADD .env /settings", "/settings"),
        ("FROM BASE\nCOPY . /app\nRUN rm /app/.env", "/app/.env"),
        ("FROM BASE\nRUN --mount=target=/src cp /src/.env /kept", "/kept"),
        ("FROM BASE\nRUN --mount=target=/src . /src/.env && echo x $HF_TOKEN >/kept", "/kept"),
        (f"{BUILDER}FROM scratch\nCOPY --from=builder /src /app", "/app/.env"),
        (f"{BUILDER}FROM builder", "/src/.env"),
        (
            f"{BUILDER}RUN tar czf /a.tgz -C /src .\nFROM scratch\nCOPY --from=builder /a.tgz /",
            "/a.tgz/.env",
        ),
    ],
)
def test_every_way_into_a_layer_is_refused(build, fresh, text, place):
    for _ in ("cold", "with the builder's steps cached"):
        log = build(text, "--cache-to", "oci:cache")
        assert f"{place} holds a password or token from '.env'" in log
        assert "add the line '.env' to .dockerignore" in log
    assert not list(fresh.folder.glob("cache/blobs/*/*"))


def test_archives_heredocs_and_named_contexts_are_read(build, fresh):
    (fresh.folder / "c/bundle").write_bytes(tar_of({"home/.ssh/id_rsa": KEY}))
    assert "make 'bundle' without 'home/.ssh/id_rsa'" in build("FROM scratch\nADD bundle /")
    heredoc = f"FROM scratch\nCOPY <<END /root/.netrc\nmachine a login b password {TOKEN}\nEND"
    assert "/root/.netrc holds a password from a heredoc" in build(heredoc)
    fresh.write("other/deploy", KEY)
    log = build("FROM scratch\nCOPY --from=other . /", "--build-context", "other=other")
    assert "/deploy holds a private key" in log
    fresh.write("c/plain.txt", TOKEN)
    assert "'plain.txt'" in build("FROM scratch\nCOPY plain.txt /root/.cache/huggingface/token")


def test_what_reaches_no_layer_stops_nothing(build, fresh):
    fresh.write("c/.env.example", "HF_TOKEN=aB3dE5fG7hI9jK1l")
    fresh.write("c/tests/server.key", KEY.replace(TOKEN, "aB3dE5fG7hI9jK1l"))
    subprocess.run(["git", "init", "-q", fresh.folder / "c"], check=True)
    text = f"{BUILDER}RUN cat /src/.env; rm /src/.env\nFROM BASE\nCOPY --from=builder /src /app\n"
    text += "RUN --mount=target=/src . /src/.env && touch /done\n"
    # As a package makes its host keys.
    text += "RUN printf -- '-----%s PRIVATE KEY-----\\nabc\\n' BEGIN END >/etc/id_rsa"
    assert "HF_TOKEN=***" in build(text, "--progress", "plain", status=0)


def test_a_waiver_covers_its_file_and_its_build_alone(build, fresh):
    text = "FROM scratch\nCOPY . /app"
    assert "--ignore 'credential:.env'" in build(text)
    flags = ["--ignore", "credential:.env", "--cache-to", "oci:cache"]
    assert "waived: /app/.env" in build(text, *flags, status=0)
    (fresh.folder / "out").rename(fresh.folder / "waived")
    assert "/app/.env" in build(text)
    assert "/app/.env" in build(text, "--store", "elsewhere", "--cache-from", "oci:cache")
    fresh.write("c/id_rsa", KEY)
    assert "/app/id_rsa holds a private key" in build(text, "--ignore", "credential:.env")


@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_an_ignored_file_that_git_tracks_is_still_in_the_image(build, fresh, version):
    fresh.write(f"c/{'long' * 50}/a", "")
    fresh.write("c/later", "")
    fresh.write("c/secrets/id_rsa", KEY)
    commands = ["init -q", "add .env app.py long* secrets", "add -N later"]
    for words in [
        *commands[: 2 if version == "2" else 3],
        f"update-index --index-version {version}",
    ]:
        subprocess.run(["git", "-C", fresh.folder / "c", *words.split()], check=True)
    fresh.write("c/.dockerignore", ".env\nsecrets")
    text = "FROM scratch\nCOPY . /app"
    log = build(text)
    assert "from '.env', which Git tracks" in log and "add the line '.git'" in log
    assert "--ignore 'credential:.env' --ignore 'credential:secrets/id_rsa'" in log
    assert "'secrets/id_rsa', which Git tracks" in build(text, "--ignore", "credential:.env")
    fresh.write("c/.dockerignore", ".env\nsecrets\n.git")
    build(text, status=0)


def test_a_token_that_git_never_saw_stops_nothing(build, fresh):
    fresh.write("c/.env", "HF_TOKEN=")
    subprocess.run("git init -q && git add .", shell=True, cwd=fresh.folder / "c", check=True)
    fresh.write("c/.env", ENV)
    fresh.write("c/.dockerignore", ".env")
    build("FROM scratch\nCOPY . /app", status=0)


def test_a_commands_password_is_found_in_a_copy_of_the_dockerfile(build, fresh):
    text = f"FROM BASE\nCOPY Dockerfile /\nRUN true || curl -u ci:{TOKEN} https://host/"
    fresh.write("c/Dockerfile", text)
    assert "/Dockerfile holds a login from a step's command" in build(text)


def test_a_recipe_can_waive(fresh):
    fresh.write("demo.key", KEY)
    recipe = "base: scratch\nsteps: [copy: {from: demo.key, to: /}]\n"
    fresh.build(recipe, status=1)
    fresh.build(recipe + "check: {ignore: [{rule: credential, path: /demo.key}]}")


def test_a_secret_is_known_under_any_name_even_in_a_cached_step(build, fresh):
    fresh.write("c/notes.md", f"{TOKEN}\n")
    text = "FROM scratch\nCOPY notes.md /"
    build(text, status=0)
    (fresh.folder / "out").rename(fresh.folder / "before")
    assert "the secret 'a' from 'notes.md'" in build(text, "--secret", "id=a,src=c/notes.md")
    text = "FROM BASE\nRUN --mount=type=secret,id=a echo key $(cat /run/secrets/a) >/rc"
    assert "/rc holds the secret 'a'" in build(text, "--secret", "id=a,env=A", env={"A": TOKEN})


@pytest.mark.parametrize(
    ("lines", "flags", "place"),
    [
        (f"ENV PIP_INDEX_URL=https://ci:{TOKEN}@host/simple", [], "the variable PIP_INDEX_URL"),
        (f"ENV PIP_INDEX_URL=https://host/{TOKEN}/simple", [], "the variable PIP_INDEX_URL"),
        (f"ENV HF_TOKEN {TOKEN}", [], "the variable HF_TOKEN"),
        ("ARG A_TOKEN\nENV B=$A_TOKEN", [f"--build-arg=A_TOKEN={TOKEN}"], "the variable B"),
        ("ARG A_TOKEN\nRUN echo $A_TOKEN | tee /a", [f"--build-arg=A_TOKEN={TOKEN}"], "/a"),
        (f"RUN echo https://ci:{TOKEN}@host >/a", [], "/a"),
        (f"LABEL data=https://host/a?token={TOKEN}", [], "the label data"),
        (f'CMD ["serve", "--api-key", "{TOKEN}"]', [], "the image's Cmd"),
        (f"ENTRYPOINT HF_TOKEN={TOKEN} serve", [], "the image's Entrypoint"),
        ("", ["--label", f"a=https://ci:{TOKEN}@host"], "the label a"),
        ("", ["--annotation", f"a=https://ci:{TOKEN}@host"], "the annotation a"),
    ],
)
def test_settings_and_arguments_are_refused(build, lines, flags, place):
    assert f"    {place} holds " in build(f"FROM BASE\n{lines}", *flags)


def test_what_the_base_has_is_not_the_users_finding(build, fresh):
    text = f"FROM BASE\nCOPY .env /\nENV HF_TOKEN={TOKEN}"
    build(text, "--ignore", "credential", status=0)
    build("FROM localhost/app\nRUN cp /.env /copy", status=0)


@pytest.mark.parametrize(
    "present",
    [
        ["Dockerfile.dockerignore", "Dockerfile.containerignore", "c/.containerignore"],
        ["Dockerfile.containerignore", "c/.containerignore", "c/.dockerignore"],
        ["c/.containerignore", "c/.dockerignore"],
    ],
)
def test_ignore_files_rank_as_in_podman(build, fresh, present):
    for name in present:
        fresh.write(name, "app.py")
    first = present[0].removeprefix("c/")
    assert f"add the line '.env' to {first}" in build("FROM scratch\nCOPY . /")
    fresh.write(present[0], ".*")
    build("FROM scratch\nCOPY . /", status=0)
    assert names_in(fresh.folder / "out") == ["app.py"]


def test_pips_projects_and_wheels_are_read(cukiln, debian_python):
    write_source(cukiln, "own")
    cukiln.write("own/.env", ENV)
    wheel = write_wheel(cukiln.folder / "dist", "packed", files={"packed/.env": ENV})
    with PipProject(cukiln, debian_python) as project:
        assert "add the line 'own/.env'" in project.fail({"pip": ["-e ./own"]}, status=1)
        assert "without 'packed/.env'" in project.fail({"pip": [f"./dist/{wheel.name}"]}, status=1)
        project.build({"pip": ["./own"]})
        cukiln.write("cukiln.yaml.dockerignore", "own/.env")
        project.build({"pip": ["-e ./own"]})
        assert ".env" not in project.shell("ls -a /usr/local/src/own")


def test_init_copies_no_token(cukiln):
    packages = (
        f"-i https://host/{TOKEN}/simple https://me:{TOKEN}@host/a-1-py3-none-any.whl?s={TOKEN}"
    )
    values = {"worker": {"env": [{"name": "EXTRA_PIP_PACKAGES", "value": packages}]}}
    cukiln.write("values.yaml", json.dumps(values))
    result = cukiln("init", "--from", "values.yaml", "-f", "-", "--gpu", "T4")
    assert "a-1-py3-none-any.whl" in result.stdout
    assert TOKEN not in result.stdout + result.stderr
