"""Follows docs/how-to/signing.md with the real cosign and oras."""

import json
import re
import subprocess
from collections import defaultdict
from urllib.parse import parse_qs, urlsplit

import pytest
from gateway import Answer
from harness import BUILD, PROJECT, conda_prefix
from images import digest_of
from platforms import INDEX, write_base


def serve_referrers(gateway):
    """docker-registry has no referrers API, so this imitates one in front of it."""
    lists = defaultdict(dict)

    def remember(request):
        manifest, answer = json.loads(request.body), gateway.forward(request)
        if "subject" not in manifest:
            return answer
        digest, subject = digest_of(request.body), manifest["subject"]["digest"]
        entry = {key: manifest[key] for key in ("mediaType", "artifactType", "annotations")}
        lists[subject][digest] = {**entry, "digest": digest, "size": len(request.body)}
        return answer._replace(headers={**answer.headers, "OCI-Subject": subject})

    def answer_list(request):
        url = urlsplit(request.path)
        wanted = parse_qs(url.query).get("artifactType")
        entries = lists[url.path.rpartition("/")[2]].values()
        entries = [entry for entry in entries if not wanted or entry["artifactType"] in wanted]
        index = {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}
        return Answer(200, {"Content-Type": INDEX}, json.dumps(index).encode())

    gateway.on("^PUT .*/manifests/", remember)
    gateway.on("^GET .*/referrers/", answer_list)


@pytest.mark.parametrize("has_api", [False, True])
def test_cosign_verifies_what_oras_lists(cukiln, gateway, path, has_api):
    if has_api:
        serve_referrers(gateway)
    tools = conda_prefix("signing", "cosign=3", "oras", "jq") / "bin"
    base = write_base(cukiln.folder / "base")
    cukiln.write("cukiln.yaml", f"base: {base}\nplatform: [amd64, arm64]")
    page = (PROJECT / "docs/how-to/signing.md").read_text()
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    # oras speaks plain HTTP only to a host of this name.
    host = gateway.host.replace("127.0.0.1", "localhost")
    script = script.replace("registry.example.org/lab/torch", f"{host}/{path}")
    script += '\nrm cosign.*; cosign generate-key-pair\n! cosign verify $public "$image"'
    env = {**cukiln.env, "PATH": f"{BUILD}:{tools}:{cukiln.env['PATH']}", "COSIGN_PASSWORD": ""}
    subprocess.run(["bash", "-ec", script], cwd=cukiln.folder, env=env, check=True)
    listed = json.loads((cukiln.folder / "attached.json").read_text())
    assert len(listed.get("referrers") or listed["manifests"]) == 2
    assert bool(gateway.seen("^PUT .*/manifests/sha256-")) != has_api
