#include <stdio.h>

#include "builder/store/tags.h"
#include "cmd/commands.h"
#include "image/reference.h"
#include "support/text.h"

/* All are looked up first, so that a mistake in one removes nothing. */
static GStrv find_names(const Cli *cli, GError **error)
{
    g_auto(GStrv) names = g_new0(char *, 1);
    for (char **argument = cli->arguments; *argument; argument++) {
        g_autoptr(Reference) reference = reference_parse(*argument, error);
        if (!reference)
            return NULL;
        g_autofree char *name = reference_to_text(reference);
        if (!tag_load(cli->host.store, name, &(Tag){ 0 }, error))
            return NULL;
        if (!g_strv_contains((const char *const *)names, name))
            strv_append(&names, name);
    }
    return g_steal_pointer(&names);
}

bool cmd_rm(Cli *cli, GError **error)
{
    if (!cli_parse(cli, 1, G_MAXUINT, error) || !cli_open_host(cli, HOST_NAMES, error))
        return false;
    g_auto(GStrv) names = find_names(cli, error);
    if (!names)
        return false;

    json_t *removed = json_array();
    cli->result = json_pack("{s:o}", "removed", removed);
    for (char **name = names; *name; name++) {
        if (!tag_remove(cli->host.store, *name, error))
            return false;
        json_array_append_new(removed, json_text(*name));
        if (cli_prints_text(cli))
            puts(*name);
    }
    progress_note("the layers stay as cache; 'cukiln gc --older-than 0' frees all cache now");
    return true;
}
