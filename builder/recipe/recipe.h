/*
 * The reader of YAML recipes, which plan_load() calls. docs/recipe.md is its reference.
 *
 * Each function takes NULL for a key that the recipe leaves out. After a failure, whatever it
 * filled in is freed with the plan.
 */
#pragma once

#include "builder/recipe/plan.h"
#include "support/yaml_node.h"

bool recipe_read(const YamlNode *root, Plan *plan, GError **error);

/* These two read what Dockerfiles spell alike. `ports` points to a GStrv. */
bool recipe_parse_base(const char *text, const char *context_dir, Base *base, GError **error);
bool recipe_append_ports(const char *text, void *ports, GError **error);

/* The rest is shared between the reader's own files. */

bool recipe_read_base(const YamlNode *node, const char *context_dir, Base *base, GError **error);
bool recipe_read_step(const YamlNode *step, const Plan *plan, Stage *stage, GError **error);
bool recipe_read_model(const YamlNode *node, Operation *operation, GError **error);

Position recipe_position_of(const YamlNode *node);
/* The value under a key that must be there. `example` goes into the hint. */
const YamlNode *recipe_require(const YamlNode *map, const char *key, const char *example,
                               GError **error);
/* A text that is not empty. */
bool recipe_read_text(const YamlNode *node, char **text, GError **error);

typedef bool (*TextReader)(const char *text, void *context, GError **error);
/* Hands over a text, and puts its place before any error. */
bool recipe_read_one(const YamlNode *node, TextReader read, void *context, GError **error);
/* The same for each text of a list. A single text counts as a list of one. */
bool recipe_read_each(const YamlNode *node, TextReader read, void *context, GError **error);
/* A TextReader that appends to the GStrv that `list` points to. */
bool recipe_append(const char *text, void *list, GError **error);

/* Appends NAME=VALUE strings, from a map or from a list of them. */
bool recipe_read_pairs(const YamlNode *node, GStrv *pairs, GError **error);
/* Shell commands: one, or a list. */
bool recipe_read_commands(const YamlNode *node, GStrv *commands, GError **error);
/* A text is a shell command, and a list is a program with its arguments. */
bool recipe_read_argv(const YamlNode *node, GStrv *argv, GError **error);
