# Runs inside the image, for builder/install/r.c:  Rscript install.R ACTION [NAME[=VERSION]]...
# Answers are lines that start with "cukiln", since the image's profile may print too.

answer <- function(...) cat(sprintf("\ncukiln\t%s\n", paste(..., sep = "\t")), sep = "")

fail <- function(...) {
    message("Error: ", ...)
    quit(status = 1)
}

# Packages' build scripts need not inherit an address with a token in it.
take_setting <- function(name) {
    on.exit(Sys.unsetenv(name))
    strsplit(Sys.getenv(name), "\n", fixed = TRUE)[[1]]
}

# Credentials. R reads no netrc and prints each address that it tries, so they go in a header.

logins <- character()

host_of <- function(url) sub("^[a-z]+://([^/]*).*", "\\1", url)

base64 <- function(text) {
    bits <- as.integer(rev(rawToBits(rev(charToRaw(text)))))
    sextets <- colSums(matrix(c(bits, integer(-length(bits) %% 6)), 6) * 2^(5:0))
    digits <- c(LETTERS, letters, 0:9, "+", "/")[sextets + 1]
    paste(c(digits, rep("=", -length(digits) %% 4)), collapse = "")
}

keep_login <- function(url) {
    login <- sub("@?[^@]*$", "", host_of(url))
    url <- sub("/$", "", sub("://[^/]*@", "://", url))
    if (nzchar(login))
        logins[host_of(url)] <<- URLdecode(if (grepl(":", login)) login else paste0(login, ":"))
    url
}

read_netrc <- function(path) {
    words <- scan(text = grep("^\\s*#", readLines(path, warn = FALSE), invert = TRUE, value = TRUE),
                  what = "", quote = "\"", na.strings = character(), quiet = TRUE)
    for (entry in split(words, cumsum(words %in% c("machine", "default")))) {
        field <- function(name) c(entry[which(entry == name)[1] + 1][name %in% entry], "")[1]
        host <- if (entry[1] == "default") "*" else field("machine")
        logins[host] <<- paste0(field("login"), ":", field("password"))
    }
}

authorization <- function(url) {
    host <- host_of(url[1])
    known <- intersect(c(host, sub(":[0-9]+$", "", host), "*"), names(logins))
    if (length(known)) c(Authorization = paste("Basic", base64(logins[[known[1]]])))
}

read_mirrors <- function() {
    mirrors <- vapply(take_setting("CUKILN_MIRRORS"), keep_login, "", USE.NAMES = FALSE)
    if (nzchar(Sys.getenv("NETRC")))
        read_netrc(Sys.getenv("NETRC"))
    if (length(logins))
        suppressMessages(trace("download.file", where = asNamespace("utils"), print = FALSE,
                               bquote(headers <- c(headers, .(authorization)(url)))))
    options(timeout = max(3600, getOption("timeout")))
    mirrors
}

# Packages

repositories <- function() {
    mirrors <- read_mirrors()
    uses_bspm <<- uses_bspm && !length(mirrors)
    repos <- getOption("repos")
    is_cran <- if (is.null(names(repos))) TRUE else names(repos) == "CRAN"
    if (length(mirrors))
        return(c(mirrors, repos[!is_cran]))
    replace(repos, repos == "@CRAN@", getCRANmirrors(local.only = TRUE)$URL[1])
}

installed_version <- function(name) {
    file <- system.file("DESCRIPTION", package = name)
    if (nzchar(file)) read.dcf(file, "Version")[[1]] else NA
}

is_version <- function(actual, wanted) {
    !is.na(actual) && (is.na(wanted) || package_version(actual) == wanted)
}

# Repositories list only the newest release, and keep the others in Archive/.
fetch_archived <- function(name, version, repos) {
    for (file in sprintf("%s_%s.tar.gz", name, c(version, paste0(version, ".0")))) {
        for (url in file.path(contrib.url(repos, "source"), "Archive", name, file)) {
            dir.create(folder <- tempfile())
            status <- tryCatch(utils::download.file(url, file.path(folder, file), quiet = TRUE),
                               condition = function(condition) 1)
            if (status == 0 && tools::write_PACKAGES(folder, type = "source") == 1)
                return(available.packages(paste0("file://", folder), filters = list()))
        }
    }
    fail(name, " ", version, " is in neither the list nor the archive of ", toString(repos))
}

refuse_missing <- function(name, repos) {
    listed <- suppressWarnings(available.packages(repos = repos, filters = list()))
    if (!nrow(listed))
        fail("cannot read the list of packages at ", toString(repos),
             "; check the address, the step's secrets and --ca-file")
    if (name %in% rownames(listed))
        fail("'", name, "' ", listed[name, "Version"], " needs ", listed[name, "Depends"],
             ", and this is R ", format(getRversion()), "; ask for an older ", name, "==VERSION")
    distance <- adist(name, rownames(listed), ignore.case = TRUE)
    nearest <- rownames(listed)[which.min(distance)]
    fail("there is no package '", name, "' in ", toString(repos),
         if (min(distance) <= 2) sprintf("; did you mean '%s'?", nearest))
}

# Versions by name, with NA for any.
unmet <- function(requests) {
    versions <- setNames(ifelse(grepl("=", requests), sub(".*=", "", requests), NA),
                         sub("=.*", "", requests))
    versions[!mapply(is_version, lapply(names(versions), installed_version), versions)]
}

# A commit's archive has the whole repository, under a folder of another name.
fetch_commit <- function(name, version, url) {
    dir.create(folder <- tempfile())
    utils::download.file(sub("#.*", "", url), archive <- tempfile(), quiet = TRUE)
    untar(archive, exdir = unpacked <- tempfile())
    file.rename(file.path(list.files(unpacked, full.names = TRUE)[1], sub("^[^#]*#", "", url)),
                file.path(folder, name))
    previous <- setwd(folder)
    on.exit(setwd(previous))
    tar(sprintf("%s_%s.tar.gz", name, version), name, compression = "gzip")
    if (tools::write_PACKAGES(folder, type = "source") != 1)
        fail("there is no package '", name, "' in ", url)
    available.packages(paste0("file://", folder), filters = list())
}

# Each package comes from its own repository, so that none elsewhere can take its place.
find_locked <- function(versions) {
    places <- read.delim(Sys.getenv("CUKILN_PLACES"), header = FALSE, quote = "",
                         col.names = c("name", "kind", "url"), colClasses = "character")
    mirrors <- read_mirrors()
    uses_bspm <<- FALSE
    usual <- function(url) if (length(mirrors)) mirrors else if (nzchar(url)) url else repositories()
    lists <- list()
    find <- function(name) {
        own <- places[places$name == name, ]
        if (own$kind[1] == "commit")
            return(fetch_commit(name, versions[[name]], own$url))
        repos <- unique(unlist(Map(function(kind, url)
            if (kind == "cran") usual(url) else keep_login(url), own$kind, own$url)))
        for (url in repos) {
            if (is.null(lists[[url]]))
                lists[[url]] <<- available.packages(repos = url, type = "source", filters = list())
            listed <- lists[[url]][rownames(lists[[url]]) == name, , drop = FALSE]
            for (row in which(package_version(listed[, "Version"]) == versions[[name]]))
                return(listed[row, , drop = FALSE])
        }
        fetch_archived(name, versions[[name]], repos)
    }
    plan <- do.call(rbind, lapply(names(versions), find))
    needs <- unique(unlist(tools::package_dependencies(rownames(plan), plan)))
    lacking <- Filter(function(name) is.na(installed_version(name)), setdiff(needs, rownames(plan)))
    if (length(lacking))
        fail("renv.lock lacks ", toString(lacking), ", which its packages need; ",
             "run renv::snapshot(), and commit the result")
    plan
}

# The rows of available.packages() that the requests and their dependencies come to.
plan_packages <- function(requests) {
    versions <- unmet(requests)
    if (!length(versions))
        return(NULL)
    if (nzchar(Sys.getenv("CUKILN_PLACES")))
        return(find_locked(versions))
    repos <- repositories()
    available <- available.packages(repos = repos, type = "source")
    for (name in names(versions)) {
        listed <- rownames(available) == name
        if (is_version(available[listed, "Version"][1], versions[[name]]))
            next
        if (is.na(versions[[name]]))
            refuse_missing(name, repos)
        available <- rbind(available[!listed, , drop = FALSE],
                           fetch_archived(name, versions[[name]], repos))
    }
    names <- withCallingHandlers(
        suppressMessages(utils:::getDependencies(names(versions), NA, available, .libPaths()[1])),
        warning = function(warning) fail(conditionMessage(warning), " from ", toString(repos)))
    available[names, , drop = FALSE]
}

# An image that turns bspm on counts on the system's packages, which bring the libraries that they
# need, and has no headers to compile against. Only the planned releases are taken from there.
install_system_packages <- function(plan) {
    leftovers <- function() Sys.glob(c("/var/lib/apt/lists/*_*", "/var/cache/apt/*.bin",
                                       "/var/cache/apt/archives/*.deb"))
    before <- leftovers()
    on.exit(unlink(setdiff(leftovers(), before)))
    writeLines('APT::Install-Recommends "false";', settings <- tempfile())
    Sys.setenv(APT_CONFIG = settings)
    offered <- bspm::available_sys()
    versions <- offered[match(tolower(rownames(plan)), tolower(offered[, "Package"])), "Version"]
    wanted <- rownames(plan)[mapply(is_version, versions, plan[, "Version"])]
    if (length(wanted))
        bspm::install_sys(wanted)
}

# install.packages() only warns when a package fails, so the library has the last word.
install_packages <- function(requests) {
    plan <- plan_packages(requests)
    if (is.null(plan))
        return(message("already installed: ", toString(requests)))
    planned <- paste0(rownames(plan), "=", plan[, "Version"])
    if (uses_bspm)
        tryCatch(install_system_packages(plan), error = function(error)
            message("compiling instead, since bspm failed: ", conditionMessage(error)))
    logs <- tempfile()
    jobs <- if (nzchar(Sys.which("make"))) as.integer(Sys.getenv("CUKILN_JOBS")) else 1
    if (length(sources <- names(unmet(planned))))
        install.packages(sources, .libPaths()[1], contriburl = unique(plan[, "Repository"]),
                         available = plan, type = "source", Ncpus = jobs, keep_outputs = logs,
                         INSTALL_opts = "--built-timestamp=1970-01-01")
    failed <- unique(names(unmet(c(planned, requests))))
    if (!length(failed))
        return()
    for (log in head(Filter(file.exists, file.path(logs, paste0(failed, ".out"))), 1))
        message(paste(tail(readLines(log), 15), collapse = "\n"))
    fail("install.packages() could not install ", toString(failed))
}

# torch's native libraries

# Tries the mirrors in order. Each holds libtorch/ as its publisher lays it out, and lantern/.
install_from_mirrors <- function(mirrors) {
    given <- nzchar(Sys.getenv(c("TORCH_URL", "LANTERN_BASE_URL")))
    path <- sub("^[a-z]+://[^/]+", "", torch:::libtorch_url())
    for (root in sub("/whl$", "", mirrors)) {
        urls <- list(TORCH_URL = paste0(root, path), LANTERN_BASE_URL = paste0(root, "/lantern/"))
        if (!all(given))
            do.call(Sys.setenv, urls[!given])
        if (!inherits(try(torch::install_torch(reinstall = TRUE)), "try-error"))
            return()
    }
    fail("no torch mirror has both LibTorch and Lantern")
}

install_libtorch <- function() {
    build <- sub("^([0-9]+)[.]", "cu\\1", Sys.getenv("CUDA"))
    mirrors <- read_mirrors()
    home <- torch::torch_install_path()
    has <- function(file) any(file.exists(file.path(home, c("lib", "lib64"), file)))
    record <- file.path(home, "build-version")
    if (has("liblantern.so") && file.exists(record) && endsWith(readLines(record)[1], build))
        return(message("LibTorch for ", build, " is already installed"))
    if (length(mirrors)) install_from_mirrors(mirrors) else torch::install_torch(reinstall = TRUE)
    if (build != "cpu" && !has("libtorch_cuda.so"))
        fail("install_torch() gave a CPU build, not ", build, ": there is no libtorch_cuda.so in ",
             home, "; check TORCH_URL and the torch mirror")
}

arguments <- commandArgs(trailingOnly = TRUE)
options(warn = 1)
# Left on, bspm would hand every package to apt, whatever the versions and the repositories are.
uses_bspm <- isNamespaceLoaded("bspm")
if (uses_bspm)
    bspm::disable()
.libPaths(c(take_setting("CUKILN_LIBRARIES"), .libPaths()))

invisible(switch(arguments[1],
    inspect = {
        answer("library", .libPaths())
        answer("R", format(getRversion()))
        if (!is.na(installed_version("torch")))
            answer("torch", installed_version("torch"), system.file(package = "torch"))
    },
    plan = {
        plan <- plan_packages(arguments[-1])
        if (!is.null(plan))
            answer("package", rownames(plan), plan[, "Version"])
    },
    install = install_packages(arguments[-1]),
    libtorch = install_libtorch()
))
