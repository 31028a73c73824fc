"""Files in the encodings that users save them in, and bytes that are in none."""

import os

import pytest
import yaml

SMI = "name, driver_version\nTesla T4, 535.183.01\n"


@pytest.fixture(params=["utf-8", "utf-16-le", "utf-16-be"])
def save(request, cukiln):
    """save(name, text) writes as Windows does, with a byte order mark and CRLF."""

    def write(name, text):
        saved = ("\ufeff" + text.replace("\n", "\r\n")).encode(request.param)
        cukiln.write(name, "").write_bytes(saved)

    return write


def test_init_reads_marked_files(cukiln, save):
    save("node.txt", SMI)
    save("requirements.txt", "git+https://git.invalid/tool\n")
    save("values.yaml", "worker:\n  env:\n    - {name: EXTRA_PIP_PACKAGES, value: s3fs}\n")
    sources = ["--from", "requirements.txt", "--from", "values.yaml"]
    text = cukiln("init", "-f", "-", "--nvidia-smi", "node.txt", *sources).stdout
    recipe = yaml.load(text, yaml.BaseLoader)
    assert recipe["target"] == [{"driver": "535.183.01", "gpus": ["T4"]}]
    assert "git" in recipe["steps"][0]["apt"] and {"pip": ["s3fs"]} in recipe["steps"]


def test_build_reads_marked_files(cukiln, busybox, save):
    cukiln.write("context/kept", "")
    cukiln.write("context/hidden", "")
    save("context/.dockerignore", "hidden\n.dockerignore\n")
    save("Dockerfile", f"FROM {busybox}\nENV WORD=café\nCOPY . /app\n")
    cukiln("lock", "context", "-f", "Dockerfile")
    save("Dockerfile.lock", (cukiln.folder / "Dockerfile.lock").read_text())
    save(".config/cukiln/config.yaml", "retries: 1\n")
    cukiln("build", "context", "-f", "Dockerfile", "--locked", "-t", "localhost/marked")
    assert cukiln.shell("localhost/marked", "echo $WORD; ls -A /app") == "café\nkept\n"


@pytest.mark.parametrize(
    "lines",
    [
        "RUN echo x@ >/out",
        "ARG WORD\nRUN echo $WORD >/out",
        "COPY x? /in/\nRUN cd /in && echo * >/out",
        "COPY Dockerfile /in/x@\nRUN cd /in && echo * >/out",
    ],
)
def test_bytes_that_are_not_utf8_are_part_of_the_key(cukiln, busybox, lines):
    for byte in "\udce9", "\udce8":
        context = cukiln.folder / f"context{ord(byte)}"
        context.mkdir()
        (context / f"x{byte}").touch()
        (context / "Dockerfile").touch()
        text = f"FROM {busybox}\n{lines}\n".replace("@", byte)
        (cukiln.folder / "Dockerfile").write_bytes(os.fsencode(text))
        flags = ["-f", "Dockerfile", "--build-arg", f"WORD=x{byte}", "-t", "localhost/bytes"]
        cukiln("build", context, *flags)
        found = cukiln.shell("localhost/bytes", "xxd -p /out")
        assert bytes.fromhex(found) == os.fsencode(f"x{byte}\n")


@pytest.mark.parametrize("line", [b"ENV A=caf\xe9", b"CMD caf\xe9", b"WORKDIR $A", b"VOLUME $A"])
def test_a_setting_that_is_not_utf8_is_refused(cukiln, line):
    (cukiln.folder / "Dockerfile").write_bytes(b"FROM scratch\n# Jos\xe9\nARG A=/caf\xe9\n" + line)
    message = cukiln("build", "--dry-run", status=2).stderr
    assert "Dockerfile:4" in message and "must be UTF-8" in message
