/* Does the image work for a user ID that it does not know? */
#include <sys/stat.h>

#include "builder/check/remedy.h"
#include "builder/inventory/uid_access.h"
#include "image/config.h"

#define OR_RECIPE "write 'any-uid: true' in a recipe, or "

static void add_uid_fault(Audit *audit, const char *path, const char *fix, const char *problem)
{
    audit_add(audit,
              &(Fault){ RULE_ANY_UID, .fails = true, .by_choice = true, .path = path, .fix = fix },
              "under a user ID that the image does not know, %s", problem);
}

static bool has_variable(const Audit *audit, const char *name)
{
    return *(config_get_env(audit->config, name) ?: "");
}

static void judge_name(Audit *audit)
{
    const InventoryFile *passwd =
        audit->inventory ? inventory_find(audit->inventory, "/etc/passwd") : NULL;
    /* An entrypoint can add the user to a passwd file that is left writable for that purpose. */
    bool adds_itself =
        passwd && stranger_may(passwd, W_OK) && config_get(audit->config, "Entrypoint");
    if (has_variable(audit, "USER") || has_variable(audit, "LOGNAME") || adds_itself)
        return;
    g_autofree char *fix = remedy_set_variable(audit, OR_RECIPE "name the user", "USER", "user");
    add_uid_fault(audit, "USER", fix,
                  "there is no passwd entry and no USER variable, so Python's "
                  "getpass.getuser() fails, and `import torch` with it");
}

static void judge_home(Audit *audit)
{
    if (has_variable(audit, "HOME") &&
        (!audit->inventory ||
         stranger_can_write_in(audit->inventory, config_get_env(audit->config, "HOME"))))
        return;
    g_autofree char *fix = remedy_set_variable(
        audit, OR_RECIPE "use a folder that anyone can write in", "HOME", "/tmp");
    add_uid_fault(audit, "HOME", fix, "the home folder is not writable, and caches go there");
}

static void judge_need(Audit *audit, const InventoryFile *need)
{
    for (const InventoryFile *folder = need; (folder = stranger_find_closed_folder(folder));
         folder = folder->parent) {
        g_autofree char *fix = remedy_command("open it", "chmod a+rx", folder->path);
        add_uid_fault(audit, folder->path, fix,
                      "the working directory, the command or a framework is in a folder that "
                      "cannot be entered");
    }
    if (need->children || stranger_may(need, R_OK | (need->mode & S_IXUSR ? X_OK : 0)))
        return;
    g_autofree char *fix =
        remedy_command("open it, in the step that adds it", "chmod a+rX", need->path);
    add_uid_fault(audit, need->path, fix,
                  "the command or a part of a framework cannot be read or run");
}

void judge_any_uid(Audit *audit)
{
    if (!audit->policy->any_uid)
        return;
    judge_name(audit);
    judge_home(audit);
    g_autoptr(GPtrArray) needs =
        audit->inventory ? stranger_list_needs(audit->inventory, audit->config) : NULL;
    for (guint i = 0; needs && i < needs->len; i++)
        judge_need(audit, needs->pdata[i]);
}
