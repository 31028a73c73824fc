/* Counts the GPU's memory, which is only a range of addresses here. */
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "builder/rehearsal/stand_in/stand_in.h"

/* As cudaMemoryType and CUmemorytype number them. */
typedef enum {
    MEMORY_UNKNOWN,
    MEMORY_HOST,
    MEMORY_DEVICE,
    MEMORY_MANAGED,
} MemoryKind;

typedef struct {
    char *start;
    size_t size;
    MemoryKind kind;
    bool is_counted;
} Region;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *regions;
static _Atomic uint64_t used;
static uint64_t peak;
static atomic_bool has_pinned, may_have_written_pinned;

static int compare_regions(const void *a, const void *b)
{
    const Region *first = a, *second = b;
    return (first->start >= second->start + second->size) -
           (second->start >= first->start + first->size);
}

static Region find_region(const void *address)
{
    pthread_mutex_lock(&lock);
    Region **found = tfind(&(Region){ (char *)address, 1 }, &regions, compare_regions);
    Region region = found ? **found : (Region){ 0 };
    pthread_mutex_unlock(&lock);
    return region;
}

static void add_region(Region region)
{
    Region *kept = malloc(sizeof *kept);
    *kept = region;
    pthread_mutex_lock(&lock);
    if (*(Region **)tsearch(kept, &regions, compare_regions) != kept)
        free(kept);
    pthread_mutex_unlock(&lock);
}

static Region take_region(const void *address)
{
    pthread_mutex_lock(&lock);
    Region **found = tfind(&(Region){ (char *)address, 1 }, &regions, compare_regions);
    Region *kept = found ? *found : NULL, region = kept ? *kept : (Region){ 0 };
    if (kept)
        tdelete(kept, &regions, compare_regions);
    pthread_mutex_unlock(&lock);
    free(kept);
    return region;
}

bool memory_is_device(const void *address)
{
    return find_region(address).kind == MEMORY_DEVICE;
}

uint64_t memory_in_use(void)
{
    return used;
}

static Status claim(size_t size)
{
    pthread_mutex_lock(&lock);
    bool fits = size <= node.memory - used;
    used += fits ? size : 0;
    if (used > peak)
        note("peak", "%ju", (uintmax_t)(peak = used));
    pthread_mutex_unlock(&lock);
    if (!fits)
        return note_error(OUT_OF_MEMORY, NULL, NULL);
    note_work();
    return SUCCESS;
}

static Status map(void **address, size_t size, MemoryKind kind, bool is_counted)
{
    *address = NULL;
    Status status = !device_count() ? NO_DEVICE : is_counted ? claim(size) : SUCCESS;
    if (status || !size)
        return status;
    char *start = mmap(NULL, size, kind == MEMORY_DEVICE ? PROT_NONE : PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) {
        used -= is_counted ? size : 0;
        return note_unmodelled("more memory than this host lets a process address");
    }
    add_region((Region){ start, size, kind, is_counted });
    *address = start;
    return SUCCESS;
}

void *memory_for_variable(void)
{
    void *address;
    map(&address, 1 << 20, MEMORY_DEVICE, false);
    return address;
}

STAND_IN(Status, allocate, void **address, size_t size)
{
    return map(address, size, MEMORY_DEVICE, true);
}

STAND_IN(Status, runtime_allocate, void **address, size_t size)
{
    return runtime_result(map(address, size, MEMORY_DEVICE, true));
}

STAND_IN(Status, allocate_rows, void **address, size_t *pitch, size_t width, size_t height)
{
    *pitch = (width + 511) / 512 * 512;
    return runtime_result(map(address, *pitch * height, MEMORY_DEVICE, true));
}

STAND_IN(Status, allocate_pinned, void **address, size_t size)
{
    has_pinned = true;
    return map(address, size, MEMORY_HOST, false);
}

/* It may exceed the GPU's, and the host reads what kernels write to it with no call. */
STAND_IN(Status, allocate_managed, void **address, size_t size)
{
    note_read("managed memory");
    return map(address, size, MEMORY_MANAGED, false);
}

STAND_IN(Status, map_pinned, void **device_address, void *address)
{
    note_read("memory that the host and the GPU share");
    *device_address = address;
    return SUCCESS;
}

STAND_IN(Status, release, void *address)
{
    Region region = take_region(address);
    if (region.start)
        munmap(region.start, region.size);
    used -= region.is_counted ? region.size : 0;
    return SUCCESS;
}

STAND_IN(Status, pin, char *address, size_t size)
{
    has_pinned = true;
    add_region((Region){ address, size, MEMORY_HOST });
    return SUCCESS;
}

STAND_IN(Status, unpin, void *address)
{
    take_region(address);
    return SUCCESS;
}

void memory_note_launch(void)
{
    may_have_written_pinned = has_pinned;
}

/* Any kernel may write to pinned memory, which the host reads with no other call than this. */
STAND_IN(Status, wait, void)
{
    static atomic_bool told;
    if (may_have_written_pinned && !atomic_exchange(&told, true))
        note_read("pinned memory that a kernel may have written");
    return SUCCESS;
}

STAND_IN(Status, get_memory, size_t *available, size_t *total)
{
    if (available)
        *available = node.memory - used;
    if (total)
        *total = node.memory;
    return device_count() ? SUCCESS : NO_DEVICE;
}

STAND_IN(Status, get_total_memory, size_t *total)
{
    return stand_in_get_memory(NULL, total);
}

/* Virtual memory, as PyTorch's expandable segments use it. A handle holds its size. */

STAND_IN(Status, reserve_addresses, void **address, size_t size)
{
    return map(address, size, MEMORY_DEVICE, false);
}

STAND_IN(Status, create_pages, size_t **handle, size_t size)
{
    Status status = claim(size);
    if (!status)
        *(*handle = malloc(sizeof size)) = size;
    return status;
}

STAND_IN(Status, release_pages, size_t *handle)
{
    used -= *handle;
    free(handle);
    return SUCCESS;
}

STAND_IN(Status, get_page_size, size_t *size)
{
    *size = 2 << 20;
    return SUCCESS;
}

STAND_IN(Status, describe_pointer, void *attributes, void *address)
{
    MemoryKind kind = find_region(address).kind;
    struct {
        MemoryKind kind;
        int device;
        void *on_device, *on_host;
    } answer = { kind, kind ? 0 : -2, kind ? address : NULL,
                 kind == MEMORY_DEVICE ? NULL : address };
    memcpy(attributes, &answer, sizeof answer);
    return SUCCESS;
}

STAND_IN(Status, get_range, void **start, size_t *size, void *address)
{
    Region region = find_region(address);
    if (start)
        *start = region.start;
    if (size)
        *size = region.size;
    return region.kind ? SUCCESS : INVALID_VALUE;
}

static Status describe(void *value, int attribute, void *address)
{
    Region region = find_region(address);
    switch (attribute) {
    case 1: /* context */
        *(void **)value = &primary_context;
        return SUCCESS;
    case 2: /* type */
        *(unsigned *)value = region.kind == MEMORY_MANAGED ? MEMORY_DEVICE : region.kind;
        return SUCCESS;
    case 3: /* on the device */
    case 4: /* on the host */
        *(void **)value = region.kind ? address : NULL;
        return SUCCESS;
    case 14: /* the kinds of handle by which it may be shared */
    case 17: /* pool */
        *(void **)value = NULL;
        return SUCCESS;
    case 8: /* is managed */
        *(bool *)value = region.kind == MEMORY_MANAGED;
        return SUCCESS;
    case 9: /* device */
        *(int *)value = 0;
        return SUCCESS;
    case 7:  /* the buffer's ID */
    case 11: /* the range's start */
        *(void **)value = region.start;
        return SUCCESS;
    case 12: /* and size */
        *(size_t *)value = region.size;
        return SUCCESS;
    default:
        note("unmodelled", "attribute %d of a pointer", attribute);
        return NOT_SUPPORTED;
    }
}

STAND_IN(Status, get_pointer_attribute, void *value, int attribute, void *address)
{
    return find_region(address).kind ? describe(value, attribute, address) : INVALID_VALUE;
}

STAND_IN(Status, get_pointer_attributes, unsigned count, const int *attributes, void **values,
         void *address)
{
    Status status = SUCCESS;
    for (unsigned i = 0; i < count && !status; i++)
        status = describe(values[i], attributes[i], address);
    return status;
}
