/* The node's one GPU and its driver, as the runtime and the driver API describe them. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "builder/rehearsal/stand_in/stand_in.h"

NodeModel node;

__attribute__((constructor)) static void read_node(void)
{
    int fd = open(STAND_IN_DIR "/" STAND_IN_NODE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, &node, sizeof node) != sizeof node)
        abort();
    close(fd);
}

int device_count(void)
{
    static atomic_bool told;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
    bool is_hidden = !*visible || *visible == '-';
    if (!atomic_exchange(&told, true)) {
        note("reached", "yes");
        if (!is_hidden && strcmp(visible, "0") != 0)
            note_unmodelled("a choice among several GPUs");
    }
    return !is_hidden;
}

static Status check_device(int device)
{
    if (!device_count())
        return NO_DEVICE;
    if (device > 0)
        note_unmodelled("a second GPU");
    return device ? INVALID_DEVICE : SUCCESS;
}

void device_get_uuid(unsigned char uuid[16])
{
    memset(uuid, 0xcc, 16);
}

/* An attribute's number, and its place in cudaDeviceProp up to CUDA 12 and from 13, or else 0. */
typedef struct {
    short number, offset_12, offset_13;
    bool is_size;
    int value;
} Attribute;

enum {
    MOST_ATTRIBUTES = 64
};

/* Others are 0. What the tables do not know of a GPU, such as its clock, is a typical figure. */
static void list_attributes(Attribute list[MOST_ATTRIBUTES])
{
    bool is_ampere = node.capability >= 80, is_hopper = node.capability >= 90;
    const Attribute attributes[MOST_ATTRIBUTES] = {
        { 1, 320, 320, .value = 1024 }, /* threads in a block */
        { 2, 324, 324, .value = 1024 }, /* its three dimensions */
        { 3, 328, 328, .value = 1024 },
        { 4, 332, 332, .value = 64 },
        { 5, 336, 336, .value = INT32_MAX }, /* a grid's */
        { 6, 340, 340, .value = 65535 },
        { 7, 344, 344, .value = 65535 },
        { 8, 296, 296, true, 48 << 10 },     /* shared memory of a block, unasked */
        { 9, 352, 352, true, 64 << 10 },     /* constant memory */
        { 10, 308, 308, .value = 32 },       /* threads in a warp */
        { 11, 312, 312, true, INT32_MAX },   /* pitch */
        { 12, 304, 304, .value = 64 << 10 }, /* registers of a block */
        { 13, 348, .value = 1500000 },       /* clock, in kHz */
        { 14, 368, 368, true, 512 },         /* alignment of textures */
        { 15, 384, .value = 1 },             /* copies beside kernels */
        { 16, 388, 384, .value = node.multiprocessors },
        { 19, 400, 392, .value = 1 },       /* maps the host's memory */
        { 31, 576, 560, .value = 1 },       /* concurrent kernels */
        { 33, 584, 568, .value = 1 },       /* PCI bus */
        { 36, 608, .value = 1500000 },      /* the memory's clock */
        { 37, 612, 592, .value = 1024 },    /* and its bus's width */
        { 38, 616, 596, .value = 4 << 20 }, /* L2 cache */
        { 39, 624, 604, .value = node.threads },
        { 40, 600, 584, .value = 2 }, /* copy engines */
        { 41, 604, 588, .value = 1 }, /* unified addresses */
        { 51, 376, 376, true, 32 },   /* alignment of textures' pitch */
        { 75, 360, 360, .value = node.capability / 10 },
        { 76, 364, 364, .value = node.capability % 10 },
        { 78, 628, 608, .value = 1 }, /* priorities of streams */
        { 81, 640, 624, true, node.shared_memory },
        { 82, 648, 632, .value = 64 << 10 }, /* registers of a multiprocessor */
        { 83, 652, 636, .value = 1 },        /* managed memory */
        { 87, 668, .value = 2 },             /* speed of single over double precision */
        { 89, 676, 656, .value = 1 },        /* concurrent access to managed memory */
        { 91, 684, 664, .value = 1 },        /* registered memory has the host's address */
        { 95, 688, 668, .value = node.capability >= 60 }, /* cooperative launches */
        { 97, 696, 672, true, node.block_shared_memory },
        { 99, 728, 704, .value = 1 }, /* registers the host's memory */
        { 102, .value = 1 },          /* virtual memory management */
        { 103, .value = 1 },          /* shares memory by file descriptor */
        { 106, 712, 688, .value = node.blocks },
        { 111, 720, 696, true, is_ampere << 10 }, /* shared memory that the driver keeps */
        { 115, 744, 720, .value = 1 },            /* memory pools */
        { 120, 772, 748, .value = is_hopper },    /* clusters of blocks */
        { 127, .value = is_hopper },              /* tensor maps */
    };
    memcpy(list, attributes, sizeof attributes);
}

int device_attribute(int attribute)
{
    Attribute list[MOST_ATTRIBUTES];
    list_attributes(list);
    for (const Attribute *each = list; each->number; each++)
        if (each->number == attribute)
            return each->value;
    return 0;
}

STAND_IN(Status, call_get_properties, const CallInfo *call, char *properties, int device)
{
    enum {
        UUID = 256,
        MEMORY = 288,
    };
    Status status = runtime_result(check_device(device));
    if (status)
        return status;
    /* CUDA 12 keeps 11's function under the plain name. */
    bool is_13 = call->major >= 13;
    size_t size = is_13 ? 1008 : strstr(call->name, "_v2") ? 1032 : 728;
    memset(properties, 0, size);
    memcpy(properties, node.name, sizeof node.name);
    device_get_uuid((unsigned char *)properties + UUID);
    memcpy(properties + MEMORY, &node.memory, sizeof node.memory);
    Attribute list[MOST_ATTRIBUTES];
    list_attributes(list);
    for (const Attribute *each = list; each->number; each++) {
        size_t offset = (size_t)(is_13 ? each->offset_13 : each->offset_12);
        int64_t value = each->value; /* little-endian, so its start is the int */
        if (offset && offset < size)
            memcpy(properties + offset, &value, each->is_size ? sizeof value : sizeof(int));
    }
    return SUCCESS;
}

STAND_IN(Status, get_attribute, int *value, int attribute, int device)
{
    *value = device_attribute(attribute);
    return check_device(device);
}

STAND_IN(Status, start, void)
{
    return check_device(0);
}

STAND_IN(Status, count_devices, int *count)
{
    *count = device_count();
    return check_device(0);
}

STAND_IN(Status, get_device, int *device)
{
    *device = 0;
    return check_device(0);
}

STAND_IN(Status, find_device, int *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

STAND_IN(Status, get_name, char *name, int size)
{
    snprintf(name, (size_t)size, "%s", node.name);
    return SUCCESS;
}

STAND_IN(Status, get_uuid, unsigned char *uuid)
{
    device_get_uuid(uuid);
    return SUCCESS;
}

STAND_IN(Status, get_bus_id, char *id, int size)
{
    snprintf(id, (size_t)size, "0000:01:00.0");
    return SUCCESS;
}

STAND_IN(Status, get_capability, int *major, int *minor)
{
    *major = node.capability / 10;
    *minor = node.capability % 10;
    return SUCCESS;
}

STAND_IN(Status, get_driver_cuda, int *version)
{
    *version = node.cuda;
    return SUCCESS;
}

/* There is one context, the primary one, which the runtime makes current as it needs it. */

static atomic_bool is_active;
char primary_context;

STAND_IN(Status, set_device, int device)
{
    is_active = true;
    return runtime_result(check_device(device));
}

STAND_IN(Status, retain_context, void **context)
{
    is_active = true;
    *context = &primary_context;
    return check_device(0);
}

STAND_IN(Status, get_context, void **context)
{
    if (context)
        *context = is_active || memory_in_use() ? &primary_context : NULL;
    return SUCCESS;
}

STAND_IN(Status, get_context_state, UNUSED int device, unsigned *flags, int *active)
{
    *flags = 0;
    *active = is_active || memory_in_use();
    return SUCCESS;
}

/* Functions that programs look up by name. */

static Status unmodelled_by_address(void)
{
    return note_unmodelled("a function of the driver that it looked up by name");
}

static Status look_up(const char *name, void **function, int *result)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    *function = (driver ? dlsym(driver, name) : NULL) ?: (void *)unmodelled_by_address;
    if (result)
        *result = 0;
    return SUCCESS;
}

STAND_IN(Status, look_up_11, const char *name, void **function)
{
    return look_up(name, function, NULL);
}

STAND_IN(Status, look_up_12, const char *name, void **function, UNREAD, int *result)
{
    return look_up(name, function, result);
}

STAND_IN(Status, look_up_version, const char *name, void **function, int version, UNREAD,
         int *result)
{
    bool wants_itself = strcmp(name, "cuGetProcAddress") == 0 && version >= 12000;
    return look_up(wants_itself ? "cuGetProcAddress_v2" : name, function, result);
}
