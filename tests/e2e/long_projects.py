"""Projects that conda-lock and renv have locked, compared with those tools' own installs."""

import json

from channel import FileServer
from cran import Cran
from harness import conda_prefix
from project_tools import LockedProject, list_distributions, python_tool, run_tool


def test_the_image_has_what_conda_lock_installs(cukiln, debian):
    with LockedProject(cukiln, debian) as project:
        del project.settings["mirrors"]
        project.write(
            "environment.yml",
            """
            channels: [conda-forge]
            platforms: [linux-64]
            dependencies: [python=3.12, six, pip, pip: [einops]]
            """,
        )
        names = project.write("names.json", "{}")
        tool = [python_tool("conda-lock")]
        flags = ["--micromamba", "--pypi_to_conda_lookup_file", f"file://{names}"]
        run_tool(project.root, *tool, "lock", *flags)
        run_tool(project.root, *tool, "install", "--micromamba", "-p", project.own_environment)
        project.build({"conda": {"file": "conda-lock.yml"}})
        records = {path.name for path in project.own_environment.glob("conda-meta/*.json")}
        assert set(project.shell("cd /opt/conda/conda-meta; ls *.json").split()) == records
        assert project.installed_in_image() == project.installed_by_tool()
        assert "einops" in list_distributions(project.own_environment / "bin/python")


def test_the_image_has_what_renv_restores(cukiln, debian_r):
    cran = Cran(cukiln.folder / "cran")
    cran.add("leaf", Repository="CRAN")
    cran.add("branch", "2.0", Imports="leaf", Repository="CRAN")
    app = cukiln.write("app/main.R", "cat(branch::value)\n").parent
    rscript = conda_prefix("renv", "r-renv") / "bin/Rscript"
    listing = "x <- installed.packages('{}'); cat(paste(x[, 'Package'], x[, 'Version']), sep='\\n')"
    with FileServer(cran.folder) as server:
        start = f"options(repos = c(CRAN = '{server.url}'))"
        run_tool(app, rscript, "-e", start, "-e", "renv::init()")
        cran.add("leaf", archived=True, Repository="CRAN")
        cran.add("leaf", "1.1", Repository="CRAN")
        # The repository on loopback has no renv.
        lock = json.loads((app / "renv.lock").read_text())
        del lock["Packages"]["renv"]
        (app / "renv.lock").write_text(json.dumps(lock))
        own = cukiln.folder / "restored"
        own.mkdir()
        run_tool(app, rscript, "--vanilla", "-e", f"renv::restore(library='{own}', prompt=FALSE)")
        cukiln("init", app, "--base", debian_r, "-t", "localhost/renv")
        cukiln("build", app)
    expected = run_tool(app, rscript, "--vanilla", "-e", listing.format(own))
    in_image = ["run", "localhost/renv", "--", "Rscript"]
    assert (
        cukiln(*in_image, "-e", listing.format("/usr/local/lib/R/site-library")).stdout == expected
    )
    assert expected == "branch 2.0\nleaf 1.0\n"
    assert cukiln(*in_image, "main.R").stdout == "1"
