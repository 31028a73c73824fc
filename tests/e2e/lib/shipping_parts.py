"""What the tests of cukiln's own packages share."""

import json
import os
import subprocess
import sys

import smoke_parts
from harness import BUILD, PROJECT, Cukiln
from images import tar_of

USER = 4242  # whom tests/simulated/nss_site.c knows

# Not chroot, in which the kernel gives no user namespace.
ENTER = f"""
import os, sys
os.chdir(sys.argv[1])
assert not os.system(
    "mount --bind . . && cd $PWD && for folder in dev proc sys; do mount -R /$folder $folder; done"
    " && pivot_root . host && /bin/umount -l /host")
os.chdir("/home/user")
os.setgroups([]); os.setgid({USER}); os.setuid({USER})
os.execve(sys.argv[2], sys.argv[2:], {{"PATH": "/bin", "LD_LIBRARY_PATH": "/lib64"}})
"""


def make(*arguments):
    """Runs make in the project, on the program that is built already."""
    build = os.path.relpath(BUILD, PROJECT)
    command = ["make", "-s", "-C", PROJECT, f"BUILD={build}", "-o", f"{build}/cukiln"]
    subprocess.run([*command, *arguments], check=True)


def assert_builds_and_pushes(cukiln, program, base, registry):
    cukiln.command = [program]
    name = f"{registry.host}/{cukiln.folder.name.lower()}:1"
    result = cukiln.build(f"base: {base}\nsteps: [run: touch /made]", "-t", name, "--push")
    inspect = ["skopeo", "inspect", "--tls-verify=false", f"docker://{name}"]
    pushed = json.loads(subprocess.check_output(inspect))
    assert (pushed["Digest"], len(pushed["Layers"])) == (result["digest"], 2)


class LoginNode(Cukiln):
    """An ordinary user on a system with CentOS 7's glibc 2.17, no locales, and RHEL's paths.

    The user has no HOME, and is known only to a module of that system's name service.
    """

    def __init__(self, root, certificates):
        super().__init__(root / "home/user", None)
        self.root = root
        glibc = smoke_parts.centos_glibc()
        module = smoke_parts.compile_c(
            "tests/simulated/nss_site.c",
            *["-shared", "-fPIC", "-Wl,-soname,libnss_site.so.2,--no-as-needed"],
            "-l:libpthread.so.0",
        )
        files = {
            **glibc,
            "bin/umount": smoke_parts.Link("busybox"),
            "lib64/libnss_site.so.2": module,
            "etc/nsswitch.conf": "passwd: files site\nhosts: files myhostname\n",
            "etc/hosts": "127.0.0.1 registry.site\n",
            "etc/ld.so.conf": "",
            "etc/pki/tls/certs/ca-bundle.crt": certificates,
        }
        for folder in ("dev", "proc", "sys", "host", "home/user"):
            (root / folder).mkdir(parents=True)
        subprocess.run(["tar", "-xC", root], input=tar_of(files), check=True)
        subprocess.run(["chmod", "-R", "755", root], check=True)
        subprocess.run(["chroot", root, "/sbin/ldconfig"], check=True)
        os.chown(self.folder, USER, USER)
        self.command = ["unshare", "-m", sys.executable, "-c", ENTER, root]
