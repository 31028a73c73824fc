/* Does the image work for a user ID that it does not know? */
#include <sys/stat.h>

#include "builder/check/remedy.h"
#include "builder/inventory/uid_access.h"
#include "image/config.h"

#define OR_RECIPE "write 'any-uid: true' in a recipe, or "

static void add_uid_fault(Check *check, const char *path, const char *fix, const char *problem)
{
    check_add(check,
              &(Fault){ RULE_ANY_UID, .fails = true, .by_choice = true, .path = path, .fix = fix },
              "under a user ID that the image does not know, %s", problem);
}

static bool has_variable(const Check *check, const char *name)
{
    return *(config_get_env(check->config, name) ?: "");
}

static void judge_name(Check *check)
{
    const InventoryFile *passwd =
        check->inventory ? inventory_find(check->inventory, "/etc/passwd") : NULL;
    /* An entrypoint can add the user to a passwd file that is left writable for that purpose. */
    bool adds_itself =
        passwd && unknown_uid_may(passwd, W_OK) && config_get(check->config, "Entrypoint");
    if (has_variable(check, "USER") || has_variable(check, "LOGNAME") || adds_itself)
        return;
    g_autofree char *fix = remedy_set_variable(check, OR_RECIPE "name the user", "USER", "user");
    add_uid_fault(check, "USER", fix,
                  "there is no passwd entry and no USER variable, so Python's "
                  "getpass.getuser() fails, and `import torch` with it");
}

static void judge_home(Check *check)
{
    if (has_variable(check, "HOME") &&
        (!check->inventory ||
         unknown_uid_can_write_in(check->inventory, config_get_env(check->config, "HOME"))))
        return;
    g_autofree char *fix = remedy_set_variable(
        check, OR_RECIPE "use a folder that anyone can write in", "HOME", "/tmp");
    add_uid_fault(check, "HOME", fix, "the home folder is not writable, and caches go there");
}

static void judge_need(Check *check, const InventoryFile *need)
{
    for (const InventoryFile *folder = need; (folder = unknown_uid_find_closed_folder(folder));
         folder = folder->parent) {
        g_autofree char *fix = remedy_command("open it", "chmod a+rx", folder->path);
        add_uid_fault(check, folder->path, fix,
                      "the working directory, the command or a framework is in a folder that "
                      "cannot be entered");
    }
    if (need->children || unknown_uid_may(need, R_OK | (need->mode & S_IXUSR ? X_OK : 0)))
        return;
    g_autofree char *fix =
        remedy_command("open it, in the step that adds it", "chmod a+rX", need->path);
    add_uid_fault(check, need->path, fix,
                  "the command or a part of a framework cannot be read or run");
}

void judge_any_uid(Check *check)
{
    if (!check->policy->any_uid)
        return;
    judge_name(check);
    judge_home(check);
    g_autoptr(GPtrArray) needs =
        check->inventory ? unknown_uid_list_needs(check->inventory, check->config) : NULL;
    for (guint i = 0; needs && i < needs->len; i++)
        judge_need(check, needs->pdata[i]);
}
