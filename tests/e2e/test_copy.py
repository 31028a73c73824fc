"""The copy step means what a Dockerfile's COPY does."""

import json
import os

import pytest


@pytest.fixture
def copy(cukiln, busybox):
    """copy(step, ..., then=SCRIPT) builds the steps and gives the script's output as words."""
    for name in ("src/a.txt", "src/b.txt", "src/deep/c.pyc", "single"):
        cukiln.write(name, name)

    def build(*steps, then=None, status=0):
        recipe = json.dumps({"base": busybox, "steps": [{"copy": step} for step in steps]})
        result = cukiln.build(recipe, "-t", "copied", status=status)
        return cukiln.shell("copied", then).split() if then else result

    return build


@pytest.mark.parametrize(
    ("source", "destination", "expected"),
    [
        ("src", "/out", "/out/a.txt /out/b.txt /out/deep/c.pyc"),
        ("single", "/out/renamed", "/out/renamed"),
        ("single", "/out/folder/", "/out/folder/single"),
        ("src/*.txt", "out", "/out/a.txt /out/b.txt"),
        (["single", "src/deep"], "/out/", "/out/c.pyc /out/single"),
    ],
)
def test_files_land_where_docker_puts_them(copy, source, destination, expected):
    found = copy({"from": source, "to": destination}, then="find /out -type f | sort")
    assert found == expected.split()


def test_existing_folders_and_links_to_them_stay_as_they_are(copy, cukiln):
    cukiln.write("root/bin/tool", "tool")
    steps = [{"from": "src", "to": "/tmp"}, {"from": "root", "to": "/"}]
    steps += [{"from": "single", "to": "/bin"}, {"from": "single", "to": "/home/app/x/"}]
    script = "stat -c %a /tmp; stat -c %u /home/app; readlink /bin; cd /usr/bin; cat tool single"
    assert copy(*steps, then=script) == ["1777", "1000", "usr/bin", "toolsingle"]


def test_owner_is_root_unless_chosen(copy, cukiln):
    os.chown(cukiln.folder / "single", 4321, 4321)
    (cukiln.folder / "single").chmod(0o751)
    steps = [
        {"from": "single", "to": "/plain"},
        {"from": "single", "to": "/new/named", "chown": "app:staff", "chmod": "0600"},
        {"from": "single", "to": "/numbered", "chown": "1234"},
    ]
    seen = copy(*steps, then="stat -c %u:%g:%a /plain /new /new/named /numbered")
    assert seen == ["0:0:751", "1000:50:755", "1000:50:600", "1234:1234:751"]


def test_dockerignore_and_the_store_are_left_out(copy, cukiln):
    cukiln.env["CUKILN_STORE"] = str(cukiln.folder / "store")
    ignore = "\ufeff# notes\r\n**/*.pyc\r\n\r\nsrc/*.txt\r\n!src/b.txt\r\n.*\r\n*.yaml\r\n"
    (cukiln.folder / ".dockerignore").write_text(ignore)
    found = copy({"from": ".", "to": "/out"}, then="cd /out; find . | sort")
    assert found == [".", "./single", "./src", "./src/b.txt", "./src/deep"]
    hidden = copy({"from": "src/a.txt", "to": "/"}, status=2)
    assert ".dockerignore" in hidden["error"]["hint"]


def test_links_do_not_lead_out_of_the_context(copy, cukiln):
    (cukiln.folder / "src/outward").symlink_to("/etc/passwd")
    (cukiln.folder / "inward").symlink_to("single")
    steps = [{"from": "src", "to": "/out"}, {"from": "inward", "to": "/out/"}]
    assert copy(*steps, then="readlink /out/outward; cat /out/inward") == ["/etc/passwd", "single"]
    assert "has no 'src/outward'" in copy({"from": "src/outward", "to": "/"}, status=2)["log"]


def test_a_step_whose_patterns_match_nothing_fails(copy):
    empty = copy({"from": "dist/*.whl", "to": "/out/"}, status=2)
    assert "'dist/*.whl' matches nothing" in empty["log"]
    assert "nothing to copy" in empty["error"]["message"]
    assert copy({"from": ["single", "dist/*.whl"], "to": "/out/"}, then="ls /out") == ["single"]


def test_missing_source_gets_the_nearest_name(copy):
    assert (
        copy({"from": "Single", "to": "/"}, status=2)["error"]["hint"] == "did you mean 'single'?"
    )


def test_cache_follows_content_and_not_time(copy, cukiln):
    step = {"from": "src", "to": "/out"}
    first = copy(step)
    os.utime(cukiln.folder / "src/a.txt", (5, 5))
    assert "cached" in copy(step)["log"]
    cukiln.write("src/a.txt", "src/A.txt")
    os.utime(cukiln.folder / "src/a.txt", (5, 5))
    assert copy(step)["digest"] != first["digest"]
