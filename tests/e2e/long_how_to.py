"""Follows pages of docs/how-to/ as they are written, with example.org's hosts on loopback."""

import re
import shutil
import subprocess

import stand_ins
import yaml
from channel import Channel
from harness import BUILD, PROJECT, conda_prefix
from long_recipes import mirror, publish, real_python, site  # noqa: F401
from project_tools import run_tool
from wheels import Index, pinned_uv


def follow(page, cukiln, addresses):
    """Saves each YAML block under the name in its first line, and runs each shell block."""
    text = (PROJECT / "docs/how-to" / page).read_text()
    for address, stand_in in addresses.items():
        text = text.replace(address, stand_in)
    env = {**cukiln.env, "PATH": f"{BUILD}:{cukiln.env['PATH']}"}
    output = ""
    for kind, block in re.findall(r"^```(yaml|sh)\n(.*?)^```", text, re.M | re.S):
        if kind == "yaml":
            cukiln.write(block.split()[1].removeprefix("~/"), block)
        else:
            output += subprocess.check_output(
                ["sh", "-ec", block], cwd=cukiln.folder, env=env, text=True
            )
    return output


def test_old_driver(cukiln, mirror):  # noqa: F811
    channel = Channel(mirror.folder / "old/conda/conda-forge")
    stand_ins.fill_channel(channel, real_python())
    channel.add("cuda-version", "11.8", constrains=["__cuda >=11"])
    files = stand_ins.torch_files(stand_ins.CONDA_SITE, "2.5.1", "11.8")
    needs = ["python", "__cuda", "cuda-version 11.8"]
    channel.add("pytorch", "2.5.1", "cuda118_0", files, depends=needs)
    addresses = {
        "  apt: https://mirror.example.org/debian\n": "",
        "https://mirror.example.org": f"{mirror.url}/old",
        "registry.example.org": mirror.registry.host,
    }
    assert "\n11.8\n" in follow("old-driver.md", cukiln, addresses)
    cukiln("check", "oci-archive:pytorch.tar")


def test_r_torch(site, mirror, debian_r):  # noqa: F811
    publish(site, mirror, "rocker/cuda", stand_ins.ROCKER, debian_r)
    output = follow("r-torch.md", site, {"registry.example.org": mirror.registry.host})
    assert "+cu118\n" in output


def test_ci_gate(site, mirror, debian):  # noqa: F811
    stand_in = stand_ins.RAPIDS
    publish(site, mirror, "rapidsai/base", stand_in, debian)
    addresses = {
        "registry.example.org": mirror.registry.host,
        "/usr/share/doc/cukiln": str(PROJECT),
    }
    follow("ci-gate.md", site, addresses)
    assert "<testsuite" in (site.folder / "check.xml").read_text()
    assert (site.folder / ".github/workflows/image.yml").exists()


def test_dask(site, mirror, debian):  # noqa: F811
    publish(site, mirror, "rapidsai/base", stand_ins.RAPIDS, debian)
    follow("dask.md", site, {"registry.example.org": mirror.registry.host})
    worker = yaml.safe_load((site.folder / "gpu-values.yaml").read_text())["worker"]
    image = "docker://{repository}:{tag}".format(**worker["image"])
    script = "python -c 'import einops, torch; print(torch.version.cuda)'"
    assert site.shell(image, script) == "12.0\n"


def test_jupyterhub(site, mirror, debian):  # noqa: F811
    publish(site, mirror, "pangeo/pytorch-notebook", stand_ins.PANGEO, debian)
    follow("jupyterhub.md", site, {"registry.example.org": mirror.registry.host})
    values = yaml.safe_load((site.folder / "gpu-profile.yaml").read_text())
    (profile,) = values["singleuser"]["profileList"]
    assert profile["display_name"] == "PyTorch on a T4"
    site.shell(profile["kubespawner_override"]["image"], "python -c 'import tabulate, torchinfo'")


def test_openshift(site, mirror, debian, capfd):  # noqa: F811
    publish(site, mirror, "pangeo/pytorch-notebook", stand_ins.PANGEO, debian)
    follow("openshift.md", site, {"registry.example.org": mirror.registry.host})
    assert "OpenShift picks such an ID" not in capfd.readouterr().err
    pod = yaml.safe_load((site.folder / "notebook.yaml").read_text())["spec"]["template"]["spec"]
    assert pod["containers"][0]["args"][:2] == ["jupyter", "lab"]


def test_uv(cukiln, mirror):  # noqa: F811
    manifest = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.12"\n'
    cukiln.write("pyproject.toml", manifest + 'dependencies = ["torch"]')
    index = Index(mirror.folder / "uv/simple")
    files = stand_ins.torch_files("", "2.5.1", "12.4")
    index.add("torch", "2.5.1", files={path[1:]: text for path, text in files.items()})
    python = real_python() / "bin/python"
    run_tool(cukiln.folder, pinned_uv(), "lock", "-p", python, "-i", f"{mirror.url}/uv/simple")
    assert follow("uv.md", cukiln, {}).endswith("\n12.4\n")
    cukiln("build", "-f", shutil.copy(PROJECT / "recipes/uv-project.yaml", cukiln.folder))


def test_pixi(cukiln, mirror):  # noqa: F811
    channel = Channel(mirror.folder / "pixi")
    stand_ins.fill_channel(channel, real_python())
    channel.add("cuda-version", "12.4", constrains=["__cuda >=12"])
    files = stand_ins.torch_files(stand_ins.CONDA_SITE, "2.5.1", "12.4")
    channel.add("pytorch-gpu", "2.5.1", "cuda124_0", files, depends=["python", "__cuda"])
    page = (PROJECT / "docs/how-to/pixi.md").read_text()
    workspace = f'[workspace]\nchannels = ["{mirror.url}/pixi"]\nplatforms = ["linux-64"]\n'
    workspace += '[dependencies]\npython = "*"\n'
    cukiln.write("pixi.toml", workspace + re.search("```toml\n(.*?)```", page, re.S)[1])
    run_tool(cukiln.folder, conda_prefix("pixi", "pixi") / "bin/pixi", "lock")
    assert follow("pixi.md", cukiln, {}).endswith("\n12.4\n")
    recipe = (PROJECT / "recipes/pixi-project.yaml").read_text().replace(": default", ": gpu")
    cukiln("build", "-f", cukiln.write("pixi-project.yaml", recipe))
