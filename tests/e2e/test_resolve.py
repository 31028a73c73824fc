"""cukiln resolve, against a registry with tags named and configured as the publishers' are."""

import http.client
import json
import re

import pytest
from images import OCI, digest_of, skopeo_inspect

BRANDS = ("tesla", "nvidia", "nvidiartx")


def nvidia(cuda, *branches):
    """The variables of an image built on nvidia/cuda, whose compat library serves `branches`."""
    hosts = [f"brand={b},driver>={n},driver<{n + 1}" for n in branches for b in BRANDS]
    release = ".".join(cuda.split(".")[:2])
    return {"CUDA_VERSION": cuda, "NVIDIA_REQUIRE_CUDA": " ".join([f"cuda>={release}", *hosts])}


def ngc(cuda):
    return {"CUDA_VERSION": cuda, "NVIDIA_REQUIRE_CUDA": "cuda>=9.0"}


def alike(tags, env=None):
    return dict.fromkeys(tags.split(), env or {})


REPOSITORIES = {
    "pytorch/pytorch": alike("""
        1.5.1-cuda10.1-cudnn7-runtime 1.6.0-cuda10.1-cudnn7-devel 1.6.0-cuda10.1-cudnn7-runtime
        1.8.1-cuda11.1-cudnn8-runtime 2.4.0-cuda11.8-cudnn9-runtime 2.4.0-cuda12.4-cudnn9-runtime
        2.10.0-cuda12.8-cudnn9-runtime 2.10.0-cuda13.0-cudnn9-runtime
        2.11.0-cuda12.8-cudnn9-runtime 2.11.0-cuda13.0-cudnn9-runtime latest"""),
    "rocker/cuda": {
        **alike("4.2.1 4.2.1-cuda10.1", nvidia("10.1.243")),
        "4.2.1-cuda11.1": nvidia("11.1.1", 450),
        **alike("4 4.3 4.3.1 4.3.3 4.4 4.4.1 4.4.2", nvidia("11.8.0", 470)),
        **alike("cuda13.0 cuda13.0-py3.12 cuda13.0-py3.12-rapids25.12 latest", nvidia("13.0.2")),
    },
    "rocker/ml": {"4.4.2": nvidia("11.8.0"), **alike("py3.12 latest")},
    "rapidsai/base": {
        "23.12-cuda11.8-py3.10": nvidia("11.8.0"),
        "24.08-cuda12.2-py3.11": nvidia("12.2.2"),
        **alike(
            """25.08-cuda12.9-py3.12 25.10-cuda12-py3.13 25.10-cuda12.9-py3.13 25.12-cuda12-py3.9
            25.12-cuda12-py3.13 26.02a-cuda12-py3.13""",
            nvidia("12.9.1", 535),
        ),
        "25.12-cuda13-py3.13": nvidia("13.0.2", 535, 550),
    },
    "rapidsai/rapidsai": alike(
        """21.06-cuda11.0-devel-ubuntu18.04-py3.7 21.06-cuda11.0-runtime-ubuntu18.04
        21.06-cuda11.0-runtime-ubuntu18.04-py3.7 cuda11.0-runtime-ubuntu18.04""",
        nvidia("11.0.3"),
    ),
    "nvidia/cuda": {
        **alike(
            """12.2.2-base-ubuntu22.04 12.2.2-devel-ubuntu22.04 12.2.2-runtime-ubi9
            12.2.2-runtime-ubuntu20.04 12.2.2-runtime-ubuntu22.04
            12.2.2-cudnn8-runtime-ubuntu22.04""",
            nvidia("12.2.2", 470),
        ),
        "12.8.1-runtime-ubuntu24.04": nvidia("12.8.1", 535),
        "13.9.0-runtime-ubuntu26.04": nvidia("13.9.0"),
    },
    "nvidia/pytorch": {
        "22.12-py3": ngc("11.8.0.065"),
        "25.06-py3": ngc("12.9.1.010"),
        "25.06-py3-igpu": ngc("12.9.1.010"),
        "26.10-py3": ngc("13.4.1.002"),
    },
    "tensorflow/tensorflow": {
        **alike("2.14.0-gpu 2.14.0-gpu-jupyter", nvidia("11.8.0", 470)),
        **alike("2.21.0-gpu 2.22.0rc0-gpu nightly-gpu", nvidia("12.3.0", 535)),
        **alike("1.4.1-gpu 2.21.1"),
    },
    "pangeo/pytorch-notebook": alike("2024.05.20 2025.01.24 2026.01.30 2026.06.04 latest master"),
    "jupyter/pytorch-notebook": alike("""
        latest pytorch-2.13.0 2026-08-03 cuda11-pytorch-2.7.1 cuda12-latest cuda12-python-3.13
        cuda12-2026-07-27 cuda12-2026-08-03 cuda12-pytorch-2.10.0 cuda12-pytorch-2.11.0
        cuda13-latest cuda13-pytorch-2.13.0 x86_64-cuda13-pytorch-2.13.0"""),
    "jupyter/tensorflow-notebook": alike("""
        tensorflow-2.21.0 cuda-latest cuda-2026-08-03 cuda-tensorflow-2.21.0"""),
    "pangeo/base-notebook": alike("2025.01.24 2026.01.30 latest"),
    "lab/serving": {
        **{f"v1.{n}": nvidia("11.8.0" if n <= 7 else "12.4.1") for n in range(60)},
        "v2.0rc1": nvidia("11.8.0"),
        "v1.60-cpu": {},
    },
    "lab/plain": alike("12 13 14 15 latest"),
}
REPOSITORIES["mirror/rapidsai/base"] = REPOSITORIES["lab/ml"] = REPOSITORIES["rapidsai/base"]


class Shelf:
    """Puts images without layers into a registry, and counts the manifests taken out."""

    def __init__(self, registry):
        self.registry = registry
        self.blobs = set()

    def send(self, method, path, body=b"", media_type="application/octet-stream"):
        connection = http.client.HTTPConnection(self.registry.host)
        connection.request(method, path, body, {"Content-Type": media_type})
        response = connection.getresponse()
        assert response.status < 300, response.read()
        connection.close()
        return response

    def put_manifest(self, repository, tag, kind, **fields):
        media_type = f"{OCI}.{kind}.v1+json"
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        self.send("PUT", f"/v2/{repository}/manifests/{tag}", data, media_type)
        return {"mediaType": media_type, "digest": digest_of(data), "size": len(data)}

    def put(self, repository, tag, env, architecture="amd64"):
        settings = {"Env": [f"{name}={value}" for name, value in env.items()]}
        fields = {"os": "linux", "architecture": architecture, "config": settings}
        config = json.dumps({**fields, "rootfs": {"type": "layers", "diff_ids": []}}).encode()
        digest = digest_of(config)
        if (repository, digest) not in self.blobs:
            self.blobs.add((repository, digest))
            upload = self.send("POST", f"/v2/{repository}/blobs/uploads/").getheader("Location")
            self.send("PUT", f"{upload}&digest={digest}", config)
        blob = {"mediaType": f"{OCI}.config.v1+json", "digest": digest, "size": len(config)}
        return self.put_manifest(
            repository, tag, "manifest", config=blob, layers=[], annotations={"tag": tag}
        )

    def name(self, base):
        """A repository goes in when it is first named."""
        repository = re.split("[:@]", base)[0]
        if not any(known == f"shelf/{repository}" for known, _ in self.blobs):
            for tag, env in REPOSITORIES.get(repository, {}).items():
                self.put(f"shelf/{repository}", tag, env)
        return f"{self.registry.host}/shelf/{base}"

    def downloads(self):
        return len(re.findall(r'"GET /v2/shelf/\S+/manifests/', self.registry.log.read_text()))


@pytest.fixture(scope="module")
def shelf(registry):
    return Shelf(registry)


def reasons(result):
    return {rejection["tag"]: rejection["reason"] for rejection in result["rejected"]}


CHOICES = """
pytorch/pytorch             --driver 418.165.02              1.6.0-cuda10.1-cudnn7-runtime   native
pytorch/pytorch             --driver 450.80.02               2.4.0-cuda11.8-cudnn9-runtime   minor
pytorch/pytorch:1.*         --driver 450.80.02               1.8.1-cuda11.1-cudnn8-runtime   minor
pytorch/pytorch             --driver 450.80.02 --compat native 1.6.0-cuda10.1-cudnn7-runtime native
pytorch/pytorch:2.4.*       --driver 535                     2.4.0-cuda11.8-cudnn9-runtime   native
pytorch/pytorch             --node V100@580                  2.10.0-cuda12.8-cudnn9-runtime  native
pytorch/pytorch             --node T4@535 --node B200@570    2.11.0-cuda12.8-cudnn9-runtime  minor
pytorch/pytorch             --node A100@535 --compat forward  2.11.0-cuda12.8-cudnn9-runtime  minor
pytorch/pytorch             --driver 580 --cuda <12          2.4.0-cuda11.8-cudnn9-runtime   native
rocker/cuda                 --node V100@450.80.02            4.2.1-cuda10.1                  native
rocker/cuda:*-cuda11*       --node V100@450.80.02            4.2.1-cuda11.1                  minor
rocker/cuda                 --node V100@580                  4.4.2                           native
rocker/cuda                 --node T4@580                    cuda13.0-py3.12                 native
rocker/cuda:4.3*            --driver 535                     4.3.3                           native
rocker/ml                   --driver 580                     4.4.2                           native
rapidsai/base               --node T4@535                    25.12-cuda12-py3.13             minor
rapidsai/base               --node T4@535 --cuda 13 --compat forward  25.12-cuda13-py3.13    forward
rapidsai/base          --node A6000@550 --cuda 13 --compat forward  25.12-cuda13-py3.13    forward
rapidsai/base:25.10*        --driver 575                     25.10-cuda12.9-py3.13           native
rapidsai/base               --node P100@580                  23.12-cuda11.8-py3.10           native
mirror/rapidsai/base        --driver 580                     25.12-cuda13-py3.13             native
lab/ml                      --driver 580 --family rapidsai/base  25.12-cuda13-py3.13         native
rapidsai/rapidsai           --driver 450.80.02     21.06-cuda11.0-runtime-ubuntu18.04-py3.7  native
nvidia/cuda                 --node g4dn.xlarge@535           12.2.2-runtime-ubuntu22.04      native
nvidia/pytorch              --driver 570                     25.06-py3                       minor
nvidia/pytorch              --driver 580                     26.10-py3                       minor
tensorflow/tensorflow       --node T4@470                    2.14.0-gpu                      minor
tensorflow/tensorflow       --driver 570                     2.21.0-gpu                      native
pangeo/pytorch-notebook     --node T4@470                    2024.05.20                      minor
pangeo/pytorch-notebook     --node T4@535                    2026.01.30                      minor
pangeo/pytorch-notebook     --node T4@580                    2026.06.04                      native
jupyter/pytorch-notebook    --node T4@580                    cuda13-pytorch-2.13.0           native
jupyter/pytorch-notebook    --node T4@535                    cuda12-pytorch-2.11.0           minor
jupyter/pytorch-notebook    --node V100@570                  cuda12-pytorch-2.10.0           native
jupyter/pytorch-notebook    --node P100@570                  cuda11-pytorch-2.7.1            native
jupyter/pytorch-notebook:cuda12-2*  --node T4@535            cuda12-2026-08-03               -
jupyter/tensorflow-notebook --node T4@535                    cuda-tensorflow-2.21.0          minor
pangeo/base-notebook        --driver 535                     2026.01.30                      -
lab/serving                 --driver 550                     v1.59                           native
lab/plain                   --driver 550                     latest                          -
lab/plain:1*                --driver 550                     15                              -
"""


@pytest.mark.parametrize("row", [" ".join(row.split()) for row in CHOICES.strip().splitlines()])
def test_the_target_chooses_the_tag(cukiln, shelf, row):
    base, *flags, tag, compatibility = row.split()
    result = cukiln.json("resolve", shelf.name(base), *flags)
    assert (result["tag"], result["compatibility"] or "-") == (tag, compatibility)
    assert result["reference"] == f"{shelf.name(base.split(':')[0])}:{tag}@{result['digest']}"


def test_every_other_tag_has_its_reason(cukiln, shelf):
    arguments = ("resolve", shelf.name("pytorch/pytorch"), "--driver", "580", "--gpu", "V100")
    why = reasons(cukiln.json(*arguments))
    assert len(why) == len(REPOSITORIES["pytorch/pytorch"]) - 1
    assert "CUDA 13.0 has dropped the V100" in why["2.11.0-cuda13.0-cudnn9-runtime"]
    assert "no code for the V100" in why["2.11.0-cuda12.8-cudnn9-runtime"]
    assert "older release" in why["1.6.0-cuda10.1-cudnn7-runtime"]
    assert "moving name" in why["latest"]

    text = cukiln(*arguments).stdout
    assert "pytorch:2.10.0-cuda12.8-cudnn9-runtime@sha256:" in text.splitlines()[0]
    assert "2.11.0-cuda13.0-cudnn9-runtime, 2.10.0-cuda13.0-cudnn9-runtime\n" in text


@pytest.mark.parametrize(
    ("base", "node", "tag", "most"),
    [
        ("nvidia/cuda", "T4@535", "12.2.2-runtime-ubuntu22.04", 1),
        ("rapidsai/base", "RTX 4090@535", "24.08-cuda12.2-py3.11", 3),
        ("lab/serving", "T4@520", "v1.7", 11),
    ],
)
def test_few_manifests_are_downloaded(fresh, shelf, base, node, tag, most):
    name = shelf.name(base)
    before = shelf.downloads()
    assert fresh.json("resolve", name, "--node", node)["tag"] == tag
    assert 1 <= shelf.downloads() - before <= most


@pytest.mark.parametrize(
    ("package", "tag", "loser", "reason"),
    [
        ("torch==0.12.0", "4.4.2", "cuda13.0-py3.12", "R torch 0.12.0 needs CUDA 11.7 or 11.8"),
        ("torch", "4.4.1", "4.3.1", "R torch 0.11.0, which its CRAN snapshot has, needs"),
    ],
)
def test_r_torch_limits_the_choice(cukiln, shelf, package, tag, loser, reason):
    base = shelf.name("rocker/cuda")
    cukiln.write("cukiln.yaml", f"target: {{driver: 580}}\nbase: {base}\nsteps: [r: [{package}]]")
    result = cukiln.json("resolve")
    assert (result["tag"], result["cuda"]) == (tag, "11.8")
    assert reason in reasons(result)[loser]


@pytest.mark.parametrize(
    ("flags", "target"),
    [
        ("", "V100 on driver 535.54.03; T4 on driver 570.26"),
        ("--driver 580", "V100, T4 on driver 580.65.06"),
        ("--gpu L4,A100", "A100, L4 on driver 535.54.03; A100, L4 on driver 570.26"),
        ("--node L4@550", "L4 on driver 550.54.14"),
        ("--node L4@550 --gpu A2 --driver 570", "L4 on driver 550.54.14; A2 on driver 570.26"),
        ("--nvidia-smi - --gpu 3090", "3090 on driver 470.57.02"),
    ],
)
def test_flags_override_their_part_of_the_recipes_target(cukiln, shelf, flags, target):
    nodes = "[{driver: 535, gpus: [V100]}, {driver: 570, gpus: [T4]}]"
    cukiln.write("job.yaml", f"target: {nodes}\nbase: {shelf.name('pytorch/pytorch')}")
    paste = "Driver Version: 470.57.02\n|  0  NVIDIA GeForce ...  Off  | 00000000:01:00.0 Off |"
    text = cukiln("resolve", "-f", "job.yaml", *flags.split(), stdin=paste).stdout
    assert f"Target:         {target}\n" in text


def test_a_pasted_gpu_that_is_unknown_is_not_left_out(cukiln, shelf):
    paste = (
        "Driver Version: 580.65.06\nGPU 0: Tesla T4 (UUID: GPU-1)\nGPU 1: NVIDIA Zz9 (UUID: GPU-2)"
    )
    arguments = ["resolve", shelf.name("pytorch/pytorch"), "--nvidia-smi", "-"]
    message = cukiln(*arguments, stdin=paste, status=2).stderr
    assert "Zz9" in message and "add --gpu" in message
    assert "sm_70" in cukiln(*arguments, "--gpu", "7.0", stdin=paste).stdout


def test_both_of_a_recipes_ranges_count(cukiln, shelf):
    base = f"{{image: '{shelf.name('pytorch/pytorch')}', cuda: '<13'}}"
    cukiln.write("cukiln.yaml", f"base: {base}\ncheck: {{cuda: '<=12.4'}}")
    result = cukiln.json("resolve")
    assert result["tag"] == "2.4.0-cuda12.4-cudnn9-runtime"
    assert "'<13'" in reasons(result)["2.11.0-cuda13.0-cudnn9-runtime"]
    assert "'<=12.4'" in reasons(result)["2.11.0-cuda12.8-cudnn9-runtime"]


@pytest.mark.parametrize("tags", ["2.1*", "2.11.0-cuda12.8-cudnn9-runtime"])
def test_when_nothing_fits_a_driver_and_an_older_tag_are_named(cukiln, shelf, tags):
    base = shelf.name(f"pytorch/pytorch:{tags}")
    error = cukiln.json("resolve", base, "--driver", "470", status=1)["error"]
    assert "driver 525.60.13 would be enough" in error["hint"]
    assert "the tag 2.4.0-cuda11.8-cudnn9-runtime would work" in error["hint"]


def test_the_driver_that_is_advised_also_meets_the_images_requirement(cukiln, shelf):
    base = shelf.name("rocker/cuda:4.3*")
    error = cukiln.json("resolve", base, "--driver", "418.165.02", status=1)["error"]
    assert "driver 520.61.05 would be enough for 4.3.3" in error["hint"]
    assert cukiln.json("resolve", base, "--driver", "520.61.05")["tag"] == "4.3.3"


@pytest.mark.parametrize(
    ("base", "node", "reason"),
    [
        ("tensorflow/tensorflow", "RTX 5090@580", "CUDA 12.5 does not know the RTX 5090"),
        ("rapidsai/rapidsai", "K80@470", "needs compute capability 6.0"),
    ],
)
def test_no_old_or_moving_tag_slips_past_a_gpu_that_it_cannot_serve(
    cukiln, shelf, base, node, reason
):
    error = cukiln.json("resolve", shelf.name(base), "--node", node, status=1)["error"]
    assert reason in error["message"]
    assert "would be enough" not in error["hint"]


def test_a_digest_is_judged_by_its_config(cukiln, shelf):
    digest = cukiln.json("resolve", shelf.name("rocker/cuda:4.3.3"))["digest"]
    pinned = shelf.name(f"rocker/cuda@{digest}")
    result = cukiln.json("resolve", pinned, "--node", "T4@470")
    assert (result["reference"], result["cuda"], result["tag"]) == (pinned, "11.8", None)
    assert "NVIDIA_REQUIRE_CUDA" in cukiln("resolve", pinned, "--node", "T4@510", status=1).stderr


def test_a_build_starts_from_the_choice_and_records_its_target(cukiln, shelf):
    recipe = f"target: {{driver: 535, gpus: [T4]}}\nbase: {shelf.name('rocker/cuda')}"
    log = cukiln.build(recipe, "--no-check", "--smoke", "off", "-o", "oci:out:image")["log"]
    assert "rocker/cuda:4.4.2@sha256:" in log
    labels = skopeo_inspect(f"oci:{cukiln.folder}/out:image")["Labels"]
    assert json.loads(labels["io.cukiln.target"]) == cukiln.json("resolve")["target"]


def test_a_grace_gpu_gets_an_arm64_image(cukiln, shelf):
    repository, env = "shelf/grace/nvidia/cuda", nvidia("12.4.1")
    entries = [
        {**shelf.put(repository, cpu, env, cpu), "platform": {"os": "linux", "architecture": cpu}}
        for cpu in ("amd64", "arm64")
    ]
    index = shelf.put_manifest(repository, "12.4.1-base-ubuntu22.04", "index", manifests=entries)
    shelf.put(repository, "12.4.1-runtime-ubuntu22.04", env)

    result = cukiln.json("resolve", shelf.name("grace/nvidia/cuda"), "--node", "GH200@550")
    assert (result["tag"], result["digest"]) == ("12.4.1-base-ubuntu22.04", index["digest"])
    assert "arm64" in reasons(result)["12.4.1-runtime-ubuntu22.04"]

    result = cukiln.json("resolve", shelf.name("lab/serving"), "--gpu", "GH200", status=1)
    assert "not examined, after 8 others" in reasons(result)["v1.0"]


def test_what_is_newer_than_the_tables_gets_warnings_and_a_best_effort(cukiln, shelf):
    paste = "KMD Version: 700.10 CUDA UMD Version: 14.0\nGPU 0: NVIDIA Z9 (UUID: GPU-0)"
    flags = ["--nvidia-smi", "-", "--gpu", "sm_120"]
    result = cukiln("resolve", shelf.name("nvidia/cuda"), *flags, stdin=paste)
    assert ":13.9.0-runtime-ubuntu26.04@" in result.stdout
    for subject in ("driver 700.10 is newer", "CUDA 13.9 is newer", "'NVIDIA Z9'"):
        assert subject in result.stderr


def test_a_site_adds_rows(cukiln, shelf):
    arguments = ("resolve", shelf.name("nvidia/cuda"), "--node", "Z9@640", "--compat", "native")
    cukiln(*arguments, status=2)

    cukiln.write(".config/cukiln/tables/gpus.txt", "\ufeff# Ours\r\n\r\nZ9\t12.0\tnvidia\tno\r\n")
    cukiln.write(".config/cukiln/tables/toolkits.txt", "13.9  640.10  580  -  -")
    result = cukiln(*arguments)
    assert ":13.9.0-runtime-ubuntu26.04@" in result.stdout
    assert "warning" not in result.stderr

    cukiln.write(".config/cukiln/tables/gpus.txt", "# Ours\nZ9  120  nvidia  no")
    assert "gpus.txt:2: capability: '120'" in cukiln(*arguments, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a/b --gpu H1000", "did you mean H100?"),
        ("a/b --driver 12.2", "looks like a CUDA version"),
        ("a/b --node T4", "GPU@DRIVER"),
        ("a/b --compat miner", "did you mean 'minor'?"),
        ("a/b --nvidia-smi absent.txt", "absent.txt"),
        ("a/b --nvidia-smi -", "standard input has no driver"),
        ("a/b --family rocker/coda", "did you mean 'rocker/cuda'?"),
        ("a/b --cuda 12-13", "not a range"),
        ("a/*:1", "only a tag can have a *"),
    ],
)
def test_mistakes_are_explained(cukiln, shelf, arguments, words):
    base, *flags = arguments.split()
    assert words in cukiln("resolve", shelf.name(base), *flags, status=2).stderr


def test_a_base_outside_any_registry_is_sent_to_check(cukiln):
    for base in ("oci:./out", "docker-archive:./a.tar", "bootstrap:debian/bookworm"):
        refused = cukiln("resolve", base, status=2).stderr
        assert f"'{base}' is not in a registry" in refused and "cukiln check" in refused
