/* A Loan: the stand-ins and their shims, as mounts for one image. None of it reaches the image. */
#pragma once

#include "builder/inventory/inventory.h"
#include "builder/rehearsal/stand_in/node.h"
#include "builder/smoke/host_gpu.h"
#include "image/cpu.h"
#include "support/file.h"

typedef struct {
    DriverInjection *driver; /* commands run in its `rootfs` */
    GArray *mounts;          /* of Mount, ending with zeros; the driver's are among them */

    /* The rest is private. */
    const Cpu *cpu;
    TempDir *folder;
    GPtrArray *replaced; /* of CudaLibrary */
    GStringChunk *paths;
} Loan;

/* Whether this program has the stand-ins for that CPU. */
bool loan_serves(const Cpu *cpu);
Loan *loan_new(const Host *host, const Cpu *cpu, const Rootfs *rootfs, const Inventory *inventory,
               GError **error);
void loan_free(Loan *loan);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Loan, loan_free)

/* Makes the next command see this node, and forgets the last one's events. */
bool loan_set_node(Loan *loan, const NodeModel *node, GError **error);
/* Adds the command's events to `output`, which is as probe_output_parse() gives it. */
bool loan_read_events(const Loan *loan, json_t *output, GError **error);

/* Changes with the stand-ins. */
Digest loan_digest(const Cpu *cpu);
