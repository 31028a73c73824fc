#include <stdio.h>

#include "builder/doctor.h"
#include "cmd/commands.h"
#include "image/reference.h"
#include "support/text.h"

static GStrv choose_registries(const Cli *cli, GError **error)
{
    g_auto(GStrv) hosts = NULL;
    const char *const *usual = STRINGS(DOCKER_HUB);
    for (const char *const *text = cli->argument_count ? (const char *const *)cli->arguments
                                                       : usual;
         *text; text++) {
        g_autofree char *host = reference_normalize_host(*text);
        if (!reference_is_host(host)) {
            error_set(error, ERROR_USAGE, "a registry is HOST or HOST:PORT, as in nvcr.io");
            return NULL;
        }
        strv_append(&hosts, host);
    }
    return g_steal_pointer(&hosts);
}

static void print_checks(const json_t *checks)
{
    size_t i;
    json_t *check;
    json_array_foreach (checks, i, check) {
        printf("%-4s  %-11s  %s\n", json_get_text(check, "status"), json_get_text(check, "name"),
               json_get_text(check, "message"));
        if (json_get_text(check, "fix"))
            printf("%17s  %s\n", "fix:", json_get_text(check, "fix"));
    }
}

bool cmd_doctor(Cli *cli, GError **error)
{
    cli_add_sandbox_flags(cli);
    g_auto(GStrv) registries = NULL;
    if (!cli_parse(cli, 0, G_MAXUINT, error) || !(registries = choose_registries(cli, error)))
        return false;
    g_autoptr(GError) closed = NULL;
    bool is_open = cli_open_host(cli, HOST_TREES, &closed);
    /* A mistake in the settings, found before the user namespace that the probes need. */
    if (error_is(closed, ERROR_USAGE))
        return error_take(error, &closed);
    cli->result =
        doctor_examine(is_open ? &cli->host : NULL, closed, (const char *const *)registries);
    if (cli_prints_text(cli))
        print_checks(json_object_get(cli->result, "checks"));
    return !g_str_equal(json_get_text(cli->result, "verdict"), "fail") ||
           error_set(error, ERROR_VERDICT, "this host cannot run steps");
}
