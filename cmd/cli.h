/*
 * What every command shares: the common flags, the host, and the result for --json.
 *
 * A command adds its flags, calls cli_parse(), opens the host if it needs one, and works. It prints
 * its result unless cli->json is set, and leaves the same in cli->result, also when it then fails.
 * main() prints that and any error, and chooses the exit status.
 */
#pragma once

#include "builder/host/host.h"

typedef struct {
    gboolean json;
    GStrv arguments; /* what is left after the flags */
    guint argument_count;
    json_t *result;
    int exit_status; /* on success; only `run` sets it */
    Host host;

    GArray *flags; /* of GOptionEntry: those added so far */

    /* The rest is private to cli.c. */
    GOptionContext *options;
    GData *owned;
    HostSettings settings;
    char *progress, *isolation, *snapshotter;
    gboolean quiet;
} Cli;

typedef struct {
    const char *name;
    const char *arguments;
    const char *summary;
    const char *example;
    bool (*run)(Cli *cli, GError **error);
} Subcommand;

void cli_init(Cli *cli, const Subcommand *command, char **arguments);
void cli_clear(Cli *cli);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Cli, cli_clear)

/* Entries for GOption. Values stay bytes, since G_OPTION_ARG_STRING would recode them. */
#define FLAG_SWITCH(name, letter, gboolean_slot, help)                                             \
    ((GOptionEntry){ name, letter, 0, G_OPTION_ARG_NONE, gboolean_slot, help, NULL })
#define FLAG_VALUE(name, letter, string_slot, value, help)                                         \
    ((GOptionEntry){ name, letter, 0, G_OPTION_ARG_FILENAME, string_slot, help, value })
#define FLAG_LIST(name, letter, strv_slot, value, help)                                            \
    ((GOptionEntry){ name, letter, 0, G_OPTION_ARG_FILENAME_ARRAY, strv_slot, help, value })
#define FLAGS(...) ((const GOptionEntry[]){ __VA_ARGS__, { NULL } })

void cli_add_flags(Cli *cli, const GOptionEntry *flags);
/* For commands that upload. */
void cli_add_upload_flags(Cli *cli);
/* For a command that runs programs in an image. */
void cli_add_sandbox_flags(Cli *cli);
/* The flags' variables, which must start as NULL, borrow their values from the Cli. */
bool cli_parse(Cli *cli, guint fewest_arguments, guint most_arguments, GError **error);
/* Has `value`, which may be NULL, freed with the Cli. `name` is unique. */
void cli_own(Cli *cli, const char *name, void *value, GDestroyNotify free_value);

/* Fills in cli->host. Must come before any thread starts. */
bool cli_open_host(Cli *cli, HostUse use, GError **error);
/* Fills in only cli->host.network. */
bool cli_open_network(Cli *cli, GError **error);

/* Whether to print the result as text. Makes room for it on a terminal. */
bool cli_prints_text(const Cli *cli);
/* Whether standard output is a terminal that wants colours. */
bool cli_prints_colour(void);
