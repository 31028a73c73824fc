#include "builder/sandbox/binfmt.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include "builder/sandbox/emulation.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

static bool write_line(int folder, const char *path, const char *text, GError **error)
{
    auto_fd int fd = file_open(folder, path, O_WRONLY, error);
    return fd >= 0 && fd_write_all(fd, text, strlen(text), path, error);
}

/* Gives a process each of our own IDs under the same number. */
static bool copy_map(int process, const char *name)
{
    g_autofree char *path = g_build_filename("/proc/self", name, NULL);
    g_autofree char *own = file_read_text(AT_FDCWD, path, MIB, NULL);
    g_autofree char *same = own ? text_replace(own, " *(\\d+) +\\d+ +(\\d+)", "\\1 \\1 \\2") : NULL;
    return same && write_line(process, name, same, NULL);
}

static bool enter_user_namespace(GError **error)
{
    auto_fd int self = file_open(AT_FDCWD, "/proc/self", O_PATH | O_DIRECTORY, error);
    int entered[2];
    pid_t mapper = self >= 0 && pipe2(entered, O_CLOEXEC) == 0 ? fork() : -1;
    if (mapper < 0)
        return self >= 0 && error_errno(error, "cannot start a process");
    /* Only a process outside the namespace may give it more than one ID. */
    if (mapper == 0) {
        char nothing;
        close(entered[1]);
        _exit(!(read(entered[0], &nothing, 1) == 0 && copy_map(self, "uid_map") &&
                copy_map(self, "gid_map")));
    }
    bool inside = unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 ||
                  error_errno(error, "cannot create a user namespace for QEMU");
    close(entered[0]);
    close(entered[1]);
    int status = -1;
    (void)TEMP_FAILURE_RETRY(waitpid(mapper, &status, 0));
    return inside && (status == 0 || error_set(error, ERROR_DENIED,
                                               "cannot map the IDs of a user namespace for QEMU"));
}

/* Matches an ELF header of either type of program, with any ABI. */
static char *describe_handler(const char *emulator)
{
    /* F opens QEMU now, P keeps argv[0], and C lets a setuid program work. */
    return g_strdup_printf(
        ":qemu:M::"
        "\\x7fELF\\x02\\x01\\x01\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x02\\x00\\x%02x\\x00"
        ":\\xff\\xff\\xff\\xff\\xff\\xff\\xff\\x00\\xff\\xff\\xff\\xff\\xff\\xff\\xff\\xff\\xfe\\xf"
        "f\\xff\\xff"
        ":%s:FPC",
        emulation_get_cpu()->machine, emulator);
}

bool binfmt_enter(const char *emulator, GError **error)
{
    const char *point = "/dev"; /* any folder will do, for a moment */
    if (!enter_user_namespace(error))
        return false;
    if (mount("binfmt_misc", point, "binfmt_misc", 0, NULL) < 0)
        return error_errno(error,
                           "cannot mount binfmt_misc in a user namespace, which needs Linux 6.7");
    /* Never closed, since the handler goes with the last use of the mount. */
    int handlers = file_open(AT_FDCWD, point, O_RDONLY | O_DIRECTORY, error);
    g_autofree char *handler = describe_handler(emulator);
    return handlers >= 0 &&
           (umount2(point, MNT_DETACH) == 0 || error_errno(error, "cannot unmount binfmt_misc")) &&
           (write_line(handlers, "register", handler, error) ||
            error_wrap(error, "cannot register '%s'", emulator));
}
