#include <signal.h>
#include <stdio.h>

#include "builder/sandbox/launch.h"
#include "cmd/arguments.h"
#include "cmd/commands.h"
#include "support/credential.h"
#include "support/redact.h"
#include "support/self.h"
#include "support/text.h"

static const Subcommand commands[] = {
    { "init", "[DIR]", "Write a first recipe from this host's GPU and the files at hand",
      "cukiln init --from values.yaml --node T4@535.183.01", cmd_init },
    { "build", "[DIR]", "Build a recipe or Dockerfile, and check, test and push the image",
      "cukiln build --driver 535 --gpu T4 -t registry.example.org/lab/torch:1 --push", cmd_build },
    { "lock", "[DIR] [--update [base|PACKAGE]...]",
      "Pin a recipe's base and packages in a lock file", "cukiln lock --update base numpy",
      cmd_lock },
    { "check", "IMAGE", "Predict, without a GPU, whether an image will run on the target",
      "cukiln check registry.example.org/lab/torch:1 --node T4@535.183.01 --max-size 6GB",
      cmd_check },
    { "rehearse", "IMAGE [-- COMMAND...]",
      "Run a command as each of the target's GPUs, with no GPU",
      "cukiln rehearse torch:1 --node T4@535 --node H100@580 -- python train.py --steps 1",
      cmd_rehearse },
    { "smoke", "IMAGE", "Launch a kernel on the GPU, inside an image",
      "cukiln smoke --smoke require registry.example.org/lab/torch:1", cmd_smoke },
    { "run", "IMAGE [-- COMMAND...]", "Run a command in an image",
      "cukiln run --gpus all torch:1 -- python -c 'import torch'", cmd_run },
    { "emit", "KIND IMAGE [-- ARGUMENT...]", "Print cluster configuration, pinned by digest",
      "cukiln emit dask registry.example.org/lab/workers:1 >gpu-values.yaml\n\n"
      "KIND is dask, rapids, jupyterhub, k8s, openshift, slurm, smoke-job or build-job.",
      cmd_emit },
    { "resolve", "[BASE]", "Show which tag of a base suits the target, and why others do not",
      "cukiln resolve pytorch/pytorch --driver 535.183.01 --gpu T4", cmd_resolve },
    { "pull", "IMAGE", "Download an image into the store", "cukiln pull rocker/cuda:4.3.3",
      cmd_pull },
    { "push", "IMAGE [DEST]", "Send an image to a registry, a layout or an archive",
      "cukiln push torch:1 registry.example.org/lab/torch:1", cmd_push },
    { "tag", "IMAGE NAME", "Give an image in the store another name",
      "cukiln tag torch:1 registry.example.org/lab/torch:1", cmd_tag },
    { "join", "-t REF IMAGE...", "Publish images for different platforms under one tag",
      "cukiln join -t registry.example.org/lab/torch:1 oci:amd64 oci:arm64", cmd_join },
    { "login", "[SERVER]", "Try a login for a registry, and save it where Docker does",
      "echo \"$TOKEN\" | cukiln login -u alice --password-stdin ghcr.io", cmd_login },
    { "logout", "[SERVER]", "Forget the login for a registry", "cukiln logout ghcr.io",
      cmd_logout },
    { "images", "", "List the images in the store", "cukiln images --json", cmd_images },
    { "inspect", "IMAGE", "Show an image's layers, packages, CUDA software and origin",
      "cukiln inspect registry.example.org/lab/torch:1", cmd_inspect },
    { "diff", "OLD NEW", "Show what changed between two images, and what a node must pull",
      "cukiln diff docker://registry.example.org/lab/torch:1 torch:2", cmd_diff },
    { "rm", "IMAGE...", "Remove images' names from the store; gc then frees their layers",
      "cukiln rm torch:1 && cukiln gc --older-than 0", cmd_rm },
    { "gc", "", "Free the space of cache that is old, or over a size; tagged images stay",
      "cukiln gc --older-than 7d --max-size 50GB", cmd_gc },
    { "doctor", "[REGISTRY...]", "Probe what builds need of this host, and print each remedy",
      "cukiln doctor --work-dir /scratch/me nvcr.io", cmd_doctor },
    { NULL },
};

enum {
    EXIT_VERDICT = 1,
    EXIT_USAGE = 2,
    EXIT_WORK_FAILED = 3,
    EXIT_NO_GPU = 4,
};

static void print_help(FILE *to)
{
    fputs("Usage: cukiln COMMAND [OPTION...] [ARGUMENT...]\n\n"
          "Builds container images for CUDA stacks, with no daemon, root or GPU.\n\n",
          to);
    for (const Subcommand *command = commands; command->name; command++)
        fprintf(to, "  %-9s %s\n", command->name, command->summary);
    fputs("\nSee 'cukiln COMMAND --help' for its options and an example.\n", to);
}

static const Subcommand *find_command(const char *name, GError **error)
{
    g_auto(GStrv) names = NULL;
    for (const Subcommand *command = commands; command->name; command++) {
        if (g_str_equal(command->name, name))
            return command;
        strv_append(&names, command->name);
    }
    error_set(error, ERROR_USAGE, "'%s' is not a command", name);
    if (g_str_equal(name, "bake"))
        error_hint(error,
                   "run 'cukiln build' for each target that 'docker buildx bake --print' lists");
    if (g_str_equal(name, "manifest"))
        error_hint(error, "'cukiln join -t REF IMAGE...' makes and pushes an index");
    const char *nearest = text_nearest(name, (const char *const *)names);
    if (nearest)
        error_hint(error, "did you mean '%s'?", nearest);
    error_hint(error, "the command comes first; 'cukiln --help' lists them");
    return NULL;
}

/* An error may quote an address, or what a program wrote. */
static void redact_error(GError *error)
{
    g_autofree char *message = error->message;
    error->message = redact_message(message);
}

static void print_error(const GError *error)
{
    fprintf(stderr, "error: %s\n", error->message);
    if (error_get_hint(error))
        fprintf(stderr, "hint: %s\n", error_get_hint(error));
}

static void print_json(json_t *result, const GError *error)
{
    json_auto_t *value = result ? json_incref(result) : json_object();
    if (error) {
        int line = error_get_line(error);
        json_object_set_new(value, "error",
                            json_pack("{s:o, s:o, s:o, s:o}", "message", json_text(error->message),
                                      "hint", json_text(error_get_hint(error)), "step",
                                      json_text(error_get_step(error)), "line",
                                      line ? json_integer(line) : json_null()));
    }
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

static int exit_status_of(const GError *error)
{
    if (error_is(error, ERROR_VERDICT))
        return EXIT_VERDICT;
    if (error_is(error, ERROR_USAGE))
        return EXIT_USAGE;
    return error_is(error, ERROR_NO_GPU) ? EXIT_NO_GPU : EXIT_WORK_FAILED;
}

/* Drops the words that Docker, Podman and Buildah put before a command. Says whether there were
 * any. */
static bool respell_command(char ***arguments)
{
    static const char *const synonyms[][2] = { { "bud", "build" },
                                               { "build-using-dockerfile", "build" } };
    char **words = *arguments;
    if (words[1] && g_strv_contains(STRINGS("buildx", "builder", "image"), *words))
        words++;
    if (g_str_equal(*words, "imagetools") && words[1] &&
        g_strv_contains(STRINGS("create", "inspect"), words[1]) && g_str_equal(*++words, "create"))
        text_assign(words, "join");
    bool is_respelt = words != *arguments;
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++) {
        if (g_str_equal(*words, synonyms[i][0])) {
            text_assign(words, synonyms[i][1]);
            is_respelt = true;
        }
    }
    *arguments = words;
    return is_respelt;
}

static int run_command(char **arguments, bool is_dockers)
{
    g_autoptr(GError) error = NULL;
    g_auto(Cli) cli = { .json = arguments_have_switch(arguments, "--json") };
    const Subcommand *command = find_command(arguments[0], &error);
    if (command) {
        cli_init(&cli, command, arguments);
        (is_dockers && command->run == cmd_build ? build_as_docker : command->run)(&cli, &error);
    }

    progress_clear();
    if (error)
        redact_error(error);
    if (cli.json)
        print_json(cli.result, error);
    if (fflush(stdout) != 0 && !error)
        error_errno(&error, "cannot write the result");
    if (!error)
        return cli.exit_status;
    print_error(error);
    return exit_status_of(error);
}

/* Gives a copy of the arguments, since every user of the host can read the originals. */
static GStrv take_arguments(char **argv)
{
    GStrv copy = g_strdupv(argv);
    for (; *argv; argv++) {
        g_autoptr(GArray) found =
            strpbrk(*argv, "=@") ? credential_find_all(*argv, CREDENTIALS_IN_COMMAND) : NULL;
        for (guint i = 0; found && i < found->len; i++) {
            const Credential *credential = &g_array_index(found, Credential, i);
            memset(*argv + credential->start, '*', credential->length);
        }
    }
    return copy;
}

int main(int argc, char **argv)
{
    self_init();
    sandbox_helper_intercept(argv[0]);
    g_auto(GStrv) arguments = take_arguments(argv);
    argv = arguments;
    self_fork_if_pid_1();
    signal(SIGPIPE, SIG_IGN);

    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (g_strv_contains(STRINGS("--help", "-h", "help"), argv[1])) {
        if (argc > 2 && argv[2][0] != '-')
            return run_command((char *[]){ argv[2], "--help", NULL }, false);
        print_help(stdout);
        return 0;
    }
    /* `buildx rm` and `buildx inspect` are about a builder, and must not reach an image. */
    if (argc > 2 && g_str_equal(argv[1], "buildx") &&
        g_strv_contains(STRINGS("create", "use", "inspect", "ls", "stop", "rm"), argv[2])) {
        fprintf(stderr, "cukiln needs no builder, so 'buildx %s' does nothing\n", argv[2]);
        return 0;
    }
    char **command = argv + 1;
    bool is_dockers = respell_command(&command);
    if (g_strv_contains(STRINGS("--version", "version"), *command)) {
        puts("cukiln " VERSION);
        return 0;
    }
    return run_command(command, is_dockers);
}
