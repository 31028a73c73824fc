/* NVML, through which programs learn of the GPU without starting CUDA. */
#include <stdio.h>
#include <string.h>

#include "builder/rehearsal/stand_in/stand_in.h"

enum {
    NVML_INVALID_ARGUMENT = 2
};

static char device;

/* CUDA_VISIBLE_DEVICES hides nothing from it. */
STAND_IN(Status, nvml_count, unsigned *count)
{
    *count = 1;
    return SUCCESS;
}

STAND_IN(int, nvml_find_by_index, unsigned index, void **handle)
{
    *handle = &device;
    if (index)
        note_unmodelled("a second GPU");
    return index ? NVML_INVALID_ARGUMENT : SUCCESS;
}

STAND_IN(Status, nvml_find, UNREAD, void **handle)
{
    *handle = &device;
    return SUCCESS;
}

STAND_IN(Status, nvml_get_name, UNREAD, char *name, unsigned size)
{
    snprintf(name, size, "%s", node.name);
    return SUCCESS;
}

STAND_IN(Status, nvml_get_uuid, UNREAD, char *text, unsigned size)
{
    snprintf(text, size, "GPU-cccccccc-cccc-cccc-cccc-cccccccccccc");
    return SUCCESS;
}

STAND_IN(Status, nvml_get_driver, char *version, unsigned size)
{
    snprintf(version, size, "%s", node.driver);
    return SUCCESS;
}

STAND_IN(Status, nvml_get_capability, UNREAD, int *major, int *minor)
{
    *major = node.capability / 10;
    *minor = node.capability % 10;
    return SUCCESS;
}

STAND_IN(Status, nvml_get_use, UNREAD, unsigned *percentages)
{
    note_read("how busy the GPU is");
    percentages[0] = percentages[1] = 0;
    return SUCCESS;
}

STAND_IN(Status, nvml_get_memory, UNREAD, uint64_t *memory)
{
    uint64_t used = memory_in_use();
    memcpy(memory, (uint64_t[]){ node.memory, node.memory - used, used }, 3 * sizeof used);
    return SUCCESS;
}

/* After the structure's version, and with what the driver reserves. */
STAND_IN(Status, nvml_get_memory_2, UNREAD, uint64_t *memory)
{
    uint64_t used = memory_in_use();
    memcpy(memory + 1, (uint64_t[]){ node.memory, 0, node.memory - used, used }, 4 * sizeof used);
    return SUCCESS;
}
