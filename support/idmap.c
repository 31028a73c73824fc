#include "support/idmap.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "support/file.h"
#include "support/size.h"
#include "support/spawn.h"
#include "support/text.h"

static enum {
    MAP_NONE,
    MAP_SINGLE,
    MAP_SUBORDINATE,
} map;

enum {
    USUAL_RANGE = 65536,
    FIRST_SUBORDINATE = 100000
};

/* As the host knows the user, who is called root from inside. NULL if that began as root. */
static const char *login;
/* The fewer of the subordinate users and groups. */
static unsigned long range_size = ULONG_MAX;

static bool write_setting(const char *path, const char *text)
{
    auto_fd int fd = file_open(AT_FDCWD, path, O_WRONLY, NULL);
    return fd >= 0 && fd_write_all(fd, text, strlen(text), path, NULL);
}

static bool map_single(uid_t uid, gid_t gid)
{
    g_autofree char *users = g_strdup_printf("0 %u 1", uid);
    g_autofree char *groups = g_strdup_printf("0 %u 1", gid);
    return write_setting("/proc/self/uid_map", users) &&
           write_setting("/proc/self/setgroups", "deny") &&
           write_setting("/proc/self/gid_map", groups);
}

static bool child_succeeds(pid_t child)
{
    int status = -1;
    return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0;
}

/* There is no way back out of a namespace, and Ubuntu hands out ones that have no powers. */
static bool namespaces_work(uid_t uid, gid_t gid)
{
    pid_t child = fork();
    if (child == 0)
        _exit(!(unshare(CLONE_NEWUSER) == 0 && map_single(uid, gid) && unshare(CLONE_NEWNS) == 0));
    return child_succeeds(child);
}

typedef struct {
    unsigned long start, count;
} Range;

/* The ranges in /etc/subuid or /etc/subgid that are for one of `names`, or for anybody if NULL. */
static GArray *read_ranges(const char *table, const char *const *names)
{
    GArray *ranges = g_array_new(FALSE, FALSE, sizeof(Range));
    g_autofree char *text = file_read_text(AT_FDCWD, table, 64 * MIB, NULL);
    g_auto(GStrv) lines = text_split_lines(text ?: "");
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", -1);
        if (g_strv_length(fields) != 3 || (names && !g_strv_contains(names, fields[0])))
            continue;
        Range range = { strtoul(fields[1], NULL, 10), strtoul(fields[2], NULL, 10) };
        g_array_append_val(ranges, range);
    }
    return ranges;
}

/* The command that maps root to `own_id`, and 1 upward to the user's ranges in `table`. */
static GStrv mapping_command(const char *program, const char *table, unsigned own_id)
{
    g_autofree char *user_id = g_strdup_printf("%u", geteuid());
    g_autoptr(GArray) ranges = read_ranges(table, STRINGS(login, user_id));
    g_autoptr(GString) numbers = g_string_new(NULL);
    g_string_printf(numbers, "%d 0 %u 1", getpid(), own_id);
    unsigned long next = 1;
    for (guint i = 0; i < ranges->len; i++) {
        Range range = g_array_index(ranges, Range, i);
        g_string_append_printf(numbers, " %lu %lu %lu", next, range.start, range.count);
        next += range.count;
    }
    range_size = MIN(range_size, next - 1);
    g_autofree char *path = g_find_program_in_path(program);
    if (!path || next == 1)
        return NULL;

    g_auto(GStrv) arguments = g_strsplit(numbers->str, " ", -1);
    GStrv command = NULL;
    strv_append(&command, path);
    strv_extend(&command, (const char *const *)arguments);
    return command;
}

static bool command_succeeds(GStrv command)
{
    g_auto(SpawnResult) result = { 0 };
    Spawn spawn = { (const char *const *)command, .shows_errors = true };
    return spawn_try(&spawn, &result, NULL) && result.wait_status == 0;
}

/* As under `unshare -r`, or in a rootless container whose user has no subordinate IDs. */
static bool is_only_user(void)
{
    g_autofree char *users = file_read_text(AT_FDCWD, "/proc/self/uid_map", MIB, NULL);
    return users && g_regex_match_simple("^ *0 +\\d+ +1$", users, 0, 0);
}

void idmap_enter(void)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    if (uid == 0 && is_only_user())
        map = MAP_SINGLE;
    int entered[2];
    if (uid == 0 || !namespaces_work(uid, gid) || pipe2(entered, O_CLOEXEC) < 0)
        return;

    login = g_get_user_name();
    /* Only a process outside the namespace may give it more than one ID. */
    g_auto(GStrv) map_users = mapping_command("newuidmap", "/etc/subuid", uid);
    g_auto(GStrv) map_groups = mapping_command("newgidmap", "/etc/subgid", gid);
    pid_t mapper = map_users && map_groups ? fork() : -1;
    if (mapper == 0) {
        char nothing;
        close(entered[1]);
        _exit(!(read(entered[0], &nothing, 1) == 0 && command_succeeds(map_users) &&
                command_succeeds(map_groups)));
    }

    bool inside = unshare(CLONE_NEWUSER) == 0;
    close(entered[0]);
    close(entered[1]);
    if (child_succeeds(mapper))
        map = MAP_SUBORDINATE;
    else if (inside && map_single(uid, gid))
        map = MAP_SINGLE;
}

void idmap_inherit_single(void)
{
    map = MAP_SINGLE;
}

static bool sysctl_is(const char *name, const char *value)
{
    g_autofree char *path = g_strdelimit(g_strconcat("/proc/sys/", name, NULL), ".", '/');
    g_autofree char *text = file_read_text(AT_FDCWD, path, KIB, NULL);
    return text && g_str_equal(g_strchomp(text), value);
}

bool idmap_check_apparmor(GError **error)
{
    if (geteuid() == 0 || !sysctl_is("kernel.apparmor_restrict_unprivileged_userns", "1"))
        return true;
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *profile = g_strdup_printf(
        "abi <abi/4.0>, profile cukiln \"%s\" flags=(unconfined) { userns, }", program ?: "");
    g_autofree char *quoted = g_shell_quote(profile);
    error_set(error, ERROR_DENIED, "AppArmor keeps user namespaces from programs with no profile");
    return error_hint(error,
                      "echo %s | sudo tee /etc/apparmor.d/cukiln && "
                      "sudo apparmor_parser -r /etc/apparmor.d/cukiln",
                      quoted);
}

bool idmap_require(GError **error)
{
    if (geteuid() == 0)
        return true;
    if (!idmap_check_apparmor(error))
        return false;
    error_set(error, ERROR_DENIED, "this host does not let ordinary users have user namespaces");
    if (sysctl_is("user.max_user_namespaces", "0"))
        return error_hint(error, "sudo sysctl -w user.max_user_namespaces=15000");
    if (sysctl_is("kernel.unprivileged_userns_clone", "0"))
        return error_hint(error, "sudo sysctl -w kernel.unprivileged_userns_clone=1");
    return error_hint(error, "in a container, run cukiln as its root, or start the container with "
                             "--security-opt seccomp=unconfined");
}

static unsigned long find_free_range(void)
{
    unsigned long start = FIRST_SUBORDINATE;
    for (const char *const *table = STRINGS("/etc/subuid", "/etc/subgid"); *table; table++) {
        g_autoptr(GArray) ranges = read_ranges(*table, NULL);
        for (guint i = 0; i < ranges->len; i++) {
            Range range = g_array_index(ranges, Range, i);
            start = MAX(start, range.start + range.count);
        }
    }
    return start;
}

bool idmap_check_ranges(GError **error)
{
    /* The user's own ID makes up the number. */
    bool enough = range_size >= USUAL_RANGE - 1;
    if (map == MAP_NONE || (map == MAP_SUBORDINATE && enough))
        return idmap_require(error);
    if (!login) {
        error_set(error, ERROR_DENIED, "root is the only user of this container or namespace");
        return error_hint(error, "run cukiln outside it, or start it with subordinate IDs");
    }
    if (enough) {
        error_set(error, ERROR_DENIED,
                  "you have subordinate IDs, but newuidmap and newgidmap are missing or refused");
        return error_hint(error, "sudo apt-get install uidmap, or sudo dnf install shadow-utils");
    }
    unsigned long first = find_free_range(), last = first + USUAL_RANGE - 1;
    g_autofree char *name = g_shell_quote(login);
    error_set(error, ERROR_DENIED, "you have %lu subordinate IDs, and images use up to %d",
              range_size, USUAL_RANGE);
    return error_hint(error, "sudo usermod --add-subuids %lu-%lu --add-subgids %lu-%lu %s", first,
                      last, first, last, name);
}

bool idmap_is_single(void)
{
    return map == MAP_SINGLE;
}

bool idmap_is_unmapped(uid_t uid)
{
    enum {
        OVERFLOW_UID = 65534
    };
    return map != MAP_NONE && uid == OVERFLOW_UID;
}
