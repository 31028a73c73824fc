"""Imitates what Kubernetes does with a pod: where it may go, and running it with `cukiln run`."""

import re

import smoke_parts


def node(capability, driver, cpu="amd64"):
    """A node's labels, as GPU Feature Discovery sets them."""
    major, minor = capability.split(".")
    return {
        "kubernetes.io/arch": cpu,
        "nvidia.com/gpu.compute.major": major,
        "nvidia.com/gpu.compute.minor": minor,
        "nvidia.com/cuda.driver-version.major": str(driver),
    }


def fits(pod, labels):
    def holds(key, operator, values):
        if key not in labels:
            return False
        assert operator in ("In", "Gt")
        return labels[key] in values if operator == "In" else int(labels[key]) > int(values[0])

    affinity = pod.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return pod["nodeSelector"].items() <= labels.items() and any(
        all(holds(**condition) for condition in term["matchExpressions"])
        for term in terms.get("nodeSelectorTerms", [{"matchExpressions": []}])
    )


def expand(argument):
    """As the kubelet would if every variable were set."""
    return re.sub(r"\$(\$|\([^)]*\))", lambda m: "$" if m[1] == "$" else "EXPANDED", argument)


def run_pod(cukiln, pod, *flags, secrets=None, status=0):
    """Runs each container with no way to make a namespace or a mount, and gives the last result.

    `secrets` maps each Secret's name to its keys and texts.
    """
    volumes = cukiln.folder / "volumes"
    for volume in pod["volumes"]:
        folder = volumes / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)
        for item in volume.get("secret", {}).get("items", []):
            (folder / item["path"]).write_text(secrets[volume["secret"]["secretName"]][item["key"]])
    (volumes / "message").touch()
    flags += ("-v", f"{volumes}/message:/dev/termination-log", "--entrypoint", "/confine")
    flags += ("-v", f"{smoke_parts.forbid_namespaces(cukiln.folder)}:/confine:ro")

    def run(container, status):
        options = [f"--env={each['name']}={each['value']}" for each in container.get("env", [])]
        for mount in container["volumeMounts"]:
            options += ["-v", f"{volumes / mount['name']}:{mount['mountPath']}"]
        if "workingDir" in container:
            options += ["-w", container["workingDir"]]
        if "nvidia.com/gpu" in container.get("resources", {}).get("limits", {}):
            options += ["--gpus", "all"]
        command = [expand(word) for word in container["command"] + container.get("args", [])]
        if "capabilities" not in container.get("securityContext", {}):
            command.insert(0, "--container")
        return cukiln("run", *flags, *options, container["image"], "--", *command, status=status)

    for container in pod["initContainers"]:
        run(container, 0)
    (container,) = pod["containers"]
    return run(container, status)
