"""A repository of tiny R packages, and a stand-in for torch with the archives that it downloads."""

import gzip
import subprocess
import zipfile

from images import tar_of

# It downloads what the real package does, from where the real one does, and is as silent about the
# CPU build.
TORCH = """
kind <- function() sub("^([0-9]+)[.]", "cu\\\\1", Sys.getenv("CUDA", "cpu"))
libtorch_url <- function()
    Sys.getenv("TORCH_URL", sprintf("https://torch.invalid/libtorch/%s/libtorch.zip", kind()))
torch_install_path <- function() system.file(package = "torch")
torch_is_installed <- function() file.exists(file.path(torch_install_path(), "lib/liblantern.so"))
torch_ones <- function(size) lapply(Sys.glob(file.path(torch_install_path(), "lib/*.so")), dyn.load)
cuda_is_available <- function() file.exists("/dev/nvidiactl")
install_torch <- function(reinstall = FALSE) {
    lantern <- sprintf("%slantern-%s.zip", Sys.getenv("LANTERN_BASE_URL"), kind())
    for (url in c(libtorch_url(), lantern)) {
        utils::download.file(url, archive <- tempfile())
        utils::unzip(archive, exdir = torch_install_path())
    }
}
"""


class Cran:
    def __init__(self, folder):
        self.folder = folder
        self.contrib = folder / "src/contrib"
        self.contrib.mkdir(parents=True)
        self.descriptions = {}

    def add(self, name, version="1.0", code="value <- 1", archived=False, **fields):
        fields = {"Package": name, "Version": version, "License": "Unlimited", **fields}
        description = "".join(f"{key}: {value}\n" for key, value in fields.items())
        files = {"DESCRIPTION": description, "NAMESPACE": 'exportPattern(".")', "R/code.R": code}
        folder = self.contrib / "Archive" / name if archived else self.contrib
        folder.mkdir(parents=True, exist_ok=True)
        archive = tar_of({f"{name}/{path}": text for path, text in files.items()})
        (folder / f"{name}_{version}.tar.gz").write_bytes(gzip.compress(archive))
        if not archived:
            self.descriptions[name] = description
        (self.contrib / "PACKAGES").write_text("\n".join(self.descriptions.values()))

    def add_libtorch(self, build, libraries=("libtorch.so", "libtorch_cuda.so")):
        """Makes the folder a torch mirror too."""
        library = self.folder / "empty.so"
        subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", library], check=True)
        archives = {
            f"libtorch/{build}/libtorch.zip": libraries,
            f"lantern/lantern-{build}.zip": ["liblantern.so"],
        }
        for path, names in archives.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(self.folder / path, "w") as archive:
                for name in names:
                    archive.write(library, f"lib/{name}")
                if "libtorch.so" in names:
                    archive.writestr("build-version", f"2.0.1+{build}\n")
