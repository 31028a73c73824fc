#include "support/spawn.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "support/file.h"

void spawn_result_clear(SpawnResult *result)
{
    g_free(result->output);
    g_free(result->errors);
}

static void prepare_child(void *input)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (*(int *)input >= 0)
        dup2(*(int *)input, STDIN_FILENO);
}

bool spawn_try(const Spawn *spawn, SpawnResult *result, GError **error)
{
    auto_fd int input = spawn->input ? memfd_create("input", MFD_CLOEXEC) : -1;
    if (spawn->input && (input < 0 || pwrite(input, spawn->input, strlen(spawn->input), 0) < 0))
        return error_errno(error, "cannot prepare its input");
    GSpawnFlags flags =
        G_SPAWN_SEARCH_PATH | (spawn->keeps_descriptors ? G_SPAWN_LEAVE_DESCRIPTORS_OPEN : 0);
    return g_spawn_sync(spawn->directory, (GStrv)spawn->argv, (GStrv)spawn->env, flags,
                        prepare_child, &input, &result->output,
                        spawn->shows_errors ? NULL : &result->errors, &result->wait_status, error);
}
