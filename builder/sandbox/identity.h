/*
 * The users and groups that a sandbox's processes believe they are, where only root has an ID.
 *
 * The reaper sees no fork(), yet a child must inherit its parent's identity. So a process carries
 * the number of its identity as the value of a resource limit that Linux no longer uses.
 */
#pragma once

#include <sys/resource.h>
#include <sys/stat.h>

#include "builder/sandbox/intercept.h"

#define IDENTITY_LIMIT RLIMIT_LOCKS

typedef struct {
    uint32_t real, effective, saved;
} IdSet;

typedef struct {
    IdSet user, group;
    uint32_t group_count;
    gid_t groups[256];
} Identity;

/* A table of Identity, in which this process and its children to come are root. */
GArray *identities_new(void);
Identity identity_of(const GArray *identities, pid_t pid);
bool identity_is_in_group(const Identity *identity, gid_t gid);

/* Answers the calls that get and set IDs. */
bool identity_answer(GArray *identities, const Call *call);
/* What execve() does to a process's IDs, for a program of this mode and owner. */
void identity_execute(GArray *identities, pid_t pid, const struct stat *program);
