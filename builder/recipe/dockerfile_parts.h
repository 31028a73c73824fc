/* Shared between the files of the Dockerfile reader. */
#pragma once

#include "builder/recipe/dockerfile.h"
#include "builder/recipe/dockerfile_expand.h"
#include "builder/recipe/dockerfile_syntax.h"

/* A FROM with the instructions under it, and what they have made of the image so far. */
typedef struct {
    Stage *stage;
    const Instruction *from;
    GPtrArray *instructions; /* borrowed from the Dockerfile's */
    json_t *config;
    GStrv arguments; /* NAME=VALUE: the ARGs in force */
    bool base_is_unknown;
} DockerfileSection;

struct Dockerfile {
    char escape;
    GPtrArray *instructions;
    GPtrArray *sections;
    GStrv given;    /* NAME=VALUE, from --build-arg */
    GStrv globals;  /* NAME=VALUE: the predefined ARGs, and those before the first FROM */
    GStrv contexts; /* NAME=PLACE, from --build-context */
    size_t growth;  /* see growth_add() */
};

/* One instruction on its way to becoming an operation. */
typedef struct {
    const Plan *plan;
    DockerfileSection *section;
    const Instruction *instruction;
    Operation *operation;
    Expander expander; /* with the variables from before the instruction */
    bool has_own_cmd;
    bool is_trigger; /* the instruction is an ONBUILD of the base */
} Translation;

/* Applies ARG to `*arguments`. Later defaults see earlier ones through the expander. */
bool dockerfile_declare(const Dockerfile *dockerfile, const Instruction *instruction,
                        Expander *expander, GStrv *arguments, GError **error);
/* What --from names: a stage, a named context or an image. */
bool dockerfile_find_origin(const Translation *translation, const char *name, FileOrigin *origin,
                            GError **error);

/* Leaves `*value` as it is if the instruction has no such flag. */
bool translation_expand_flag(Translation *translation, const char *name, char **value,
                             GError **error);
/* Reads a JSON list or blank-separated words, and expands each. */
GStrv translation_expand_list(Translation *translation, const char *text, GError **error);
/* The JSON list in `text`, or else the stage's shell with `text` as its script. */
GStrv translation_dup_argv(const Translation *translation, const char *text, GError **error);
GStrv translation_dup_shell_argv(const Translation *translation, const char *script);
/* `text` may be NULL, for a switch that is not given, or empty, which means true. */
bool dockerfile_read_switch(const char *name, const char *text, bool *value, GError **error);

bool translate_run(Translation *translation, GError **error);
bool translate_copy(Translation *translation, GError **error);
/* Every other instruction but FROM. It changes the section, and leaves the operation alone. */
bool translate_setting(Translation *translation, GError **error);
