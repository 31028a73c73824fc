/* The build context that `build` names: a folder, a Git address, or standard input. */
#pragma once

#include "builder/host/host.h"
#include "support/file.h"

typedef struct {
    char *folder;
    char *file;       /* what -f means there; may be NULL */
    json_t *from_git; /* as annotations_from_git() gives them; NULL for a folder */
    TempDir *scratch;
} BuildContext;

void build_context_clear(BuildContext *context);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildContext, build_context_clear)

bool build_context_is_folder(const char *text);

typedef struct {
    const char *text;
    const char *file;         /* may be NULL */
    const GPtrArray *secrets; /* GIT_AUTH_TOKEN among them logs in */
    bool keeps_git_dir;
} ContextRequest;

bool build_context_open(const Host *host, const ContextRequest *request, BuildContext *context,
                        GError **error);
