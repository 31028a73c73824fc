/* Modules, their kernels, and whether the node could launch them. */
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "builder/rehearsal/stand_in/stand_in.h"

typedef struct {
    const void *code; /* read at a launch; NULL if `loading` is known */
    Loading loading;
    const void *origin; /* an address in the file that brought it */
} Module;

/* What the driver API calls a function or a kernel, and the runtime knows by its host's address. */
typedef struct {
    const void *key;
    const Module *module;
    const char *name;
    atomic_bool was_launched;
} Kernel;

typedef struct {
    unsigned x, y, z;
} Dimensions;

typedef struct {
    Dimensions grid, block;
    size_t shared_memory;
    void *stream;
} Configuration;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *kernels;

static int compare_kernels(const void *a, const void *b)
{
    const char *first = ((const Kernel *)a)->key, *second = ((const Kernel *)b)->key;
    return (first > second) - (first < second);
}

/* Without a key, it is its own. A later one wins, as where a library was unloaded. */
static Kernel *add_kernel(const Module *module, const void *key, const char *name)
{
    Kernel *kernel = malloc(sizeof *kernel);
    *kernel = (Kernel){ key ?: kernel, module, name };
    pthread_mutex_lock(&lock);
    *(Kernel **)tsearch(kernel, &kernels, compare_kernels) = kernel;
    pthread_mutex_unlock(&lock);
    return kernel;
}

static Kernel *find_kernel(const void *key)
{
    pthread_mutex_lock(&lock);
    Kernel **found = tfind(&(Kernel){ key }, &kernels, compare_kernels);
    Kernel *kernel = found ? *found : NULL;
    pthread_mutex_unlock(&lock);
    return kernel;
}

static Module *module_new(Module module)
{
    return memcpy(malloc(sizeof module), &module, sizeof module);
}

static Loading load_kernel(const Kernel *kernel)
{
    if (!device_count())
        return (Loading){ NO_DEVICE };
    if (!kernel)
        return (Loading){ note_unmodelled("a kernel of another CUDA Runtime") };
    const Module *module = kernel->module;
    Loading loading = module->code ? code_load(module->code) : module->loading;
    if (loading.status)
        note_error(loading.status, module->origin, kernel->name);
    return loading;
}

static Status launch(const void *key, Dimensions grid, Dimensions block, size_t shared_memory)
{
    static atomic_uint count;
    Kernel *kernel = find_kernel(key);
    Status status = load_kernel(kernel).status;
    if (status)
        return status;
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    if (!threads || threads > 1024 || block.z > 64 || !grid.x || !grid.y || !grid.z ||
        grid.y > 65535 || grid.z > 65535)
        return note_error(INVALID_CONFIGURATION, kernel->module->origin, kernel->name);
    if (shared_memory > (size_t)node.block_shared_memory)
        return note_error(INVALID_VALUE, kernel->module->origin, kernel->name);
    note_work();
    contents_forget();
    memory_note_launch();
    if (!atomic_exchange(&kernel->was_launched, true))
        note("kernels", "%u", ++count);
    return SUCCESS;
}

/* What nvcc's host code calls. */

STAND_IN(Module *, register_module, const void *wrapper)
{
    return module_new((Module){ wrapper, .origin = wrapper });
}

STAND_IN(void, register_kernel, Module *module, const void *function, UNREAD, const char *name)
{
    add_kernel(module, function, name);
}

STAND_IN(void, register_managed, UNREAD, void **variable, UNREAD, UNREAD, UNREAD, size_t size)
{
    note_read("managed memory");
    *variable = calloc(1, size);
}

STAND_IN(char, start_module, void)
{
    return 1;
}

/* The arguments of one launch may make another. */
static __thread Configuration pending[16];
static __thread unsigned depth;

STAND_IN(Status, push_configuration, Dimensions grid, Dimensions block, size_t shared_memory,
         void *stream)
{
    pending[depth++ % 16] = (Configuration){ grid, block, shared_memory, stream };
    return SUCCESS;
}

STAND_IN(Status, pop_configuration, Dimensions *grid, Dimensions *block, size_t *shared_memory,
         void **stream)
{
    Configuration configuration = pending[--depth % 16];
    *grid = configuration.grid;
    *block = configuration.block;
    *shared_memory = configuration.shared_memory;
    *stream = configuration.stream;
    return SUCCESS;
}

STAND_IN(Status, same_handle, const void **handle, const void *key)
{
    *handle = key;
    return SUCCESS;
}

STAND_IN(Status, launch, const void *key, Dimensions grid, Dimensions block, UNREAD,
         size_t shared_memory)
{
    return runtime_result(launch(key, grid, block, shared_memory));
}

STAND_IN(Status, launch_configured, const Configuration *configuration, const void *key)
{
    return runtime_result(
        launch(key, configuration->grid, configuration->block, configuration->shared_memory));
}

STAND_IN(Status, driver_launch, const void *key, unsigned grid_x, unsigned grid_y, unsigned grid_z,
         unsigned x, unsigned y, unsigned z, unsigned shared_memory)
{
    return launch(key, (Dimensions){ grid_x, grid_y, grid_z }, (Dimensions){ x, y, z },
                  shared_memory);
}

/* The driver's has 32 bits for the shared memory, and then padding. */
STAND_IN(Status, driver_launch_configured, const Configuration *configuration, const void *key)
{
    return launch(key, configuration->grid, configuration->block,
                  (unsigned)configuration->shared_memory);
}

/* XLA builds its graphs by hand. A node is judged when it is added, as its launch would be. */
STAND_IN(Status, add_kernel_node, void **added, UNREAD, UNREAD, UNREAD, const void *parameters)
{
    const struct {
        const void *key;
        Dimensions grid, block;
        unsigned shared_memory;
    } *given = parameters;
    *added = handle_new();
    return launch(given->key, given->grid, given->block, given->shared_memory);
}

STAND_IN(Status, add_node, void **added, UNREAD, UNREAD, UNREAD, UNREAD, const int *parameters)
{
    enum {
        KERNEL_NODE = 0
    };
    *added = handle_new();
    return *parameters == KERNEL_NODE ? stand_in_add_kernel_node(added, 0, 0, 0, parameters + 4)
                                      : SUCCESS;
}

enum {
    REGISTERS = 32 /* few, so that no launch is held back for them */
};

/* CUB and Thrust choose their kernels by the versions. */
STAND_IN(Status, describe_kernel, void *attributes, const void *key)
{
    Loading loading = load_kernel(find_kernel(key));
    struct {
        size_t shared, constant, local;
        int threads, registers, ptx_version, binary_version, caches, dynamic_shared, carveout;
    } answer = { 0, 0, 0, 1024, REGISTERS, loading.capability, node.capability, 0, 48 << 10, -1 };
    memcpy(attributes, &answer, offsetof(__typeof__(answer), carveout) + sizeof(int));
    return runtime_result(loading.status);
}

STAND_IN(Status, get_kernel_attribute, int *value, unsigned attribute)
{
    const int values[] = {
        1024, 0, 0, 0, REGISTERS, node.capability, node.capability, 0, 48 << 10
    };
    *value = attribute < sizeof values / sizeof *values ? values[attribute] : 0;
    return SUCCESS;
}

STAND_IN(Status, set_kernel_attribute, const void *key, int attribute, int value)
{
    enum {
        DYNAMIC_SHARED_MEMORY = 8
    };
    const Kernel *kernel = find_kernel(key);
    Status status = load_kernel(kernel).status;
    if (!status && attribute == DYNAMIC_SHARED_MEMORY && value > node.block_shared_memory)
        return note_error(INVALID_VALUE, kernel->module->origin, kernel->name);
    return status;
}

STAND_IN(Status, runtime_set_kernel_attribute, const void *key, int attribute, int value)
{
    return runtime_result(stand_in_set_kernel_attribute(key, attribute, value));
}

STAND_IN(Status, count_resident_blocks, int *blocks, UNREAD, int threads, size_t shared_memory)
{
    size_t most = (size_t)node.threads / (size_t)(threads > 0 ? threads : 1);
    if (shared_memory && most > (size_t)node.shared_memory / shared_memory)
        most = (size_t)node.shared_memory / shared_memory;
    *blocks = most < (size_t)node.blocks ? (int)most : node.blocks;
    return SUCCESS;
}

STAND_IN(Status, suggest_block, int *grid, int *threads, UNREAD, UNREAD, UNREAD, int limit)
{
    *grid = node.multiprocessors;
    *threads = limit > 0 && limit < 1024 ? limit : 1024;
    return SUCCESS;
}

/* Code that is loaded by hand, as Triton's and NVRTC's is. */

STAND_IN(Status, load_module, Module **module, const void *code)
{
    Loading loading = code_load(code);
    *module = module_new((Module){ .loading = loading });
    return loading.status ? note_error(loading.status, CALLER, NULL) : SUCCESS;
}

/* A library's code is loaded only when one of its kernels is needed. */
STAND_IN(Status, load_library, Module **module, const void *code)
{
    *module = module_new((Module){ .loading = code_load(code), .origin = CALLER });
    return SUCCESS;
}

STAND_IN(Status, load_module_file, Module **module, const char *path)
{
    char start[4096] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return note_unmodelled("a module that it could not open");
    size_t size = fread(start, 1, sizeof start - 1, file);
    fclose(file);
    /* A fatbin's entries go on past this, so only the other two forms are judged. */
    bool is_judged = size && (start[0] == '\x7f' || start[0] == '/');
    return stand_in_load_module(module, is_judged ? start : "");
}

STAND_IN(Status, get_kernel, Kernel **kernel, const Module *module, const char *name)
{
    *kernel = add_kernel(module, NULL, strdup(name));
    return SUCCESS;
}

STAND_IN(Status, get_variable, void **address)
{
    if (address)
        *address = memory_for_variable();
    return SUCCESS;
}

STAND_IN(Status, link_start, UNREAD, UNREAD, UNREAD, void **state)
{
    *state = handle_new();
    return SUCCESS;
}

STAND_IN(Status, link_add, UNREAD, int type, const void *code)
{
    enum {
        INPUT_PTX = 1
    };
    Status status = type == INPUT_PTX ? code_load(code).status : SUCCESS;
    return status ? note_error(status, CALLER, NULL) : SUCCESS;
}

STAND_IN(Status, link_finish, UNREAD, const char **code, size_t *size)
{
    static const char nothing[64] = "// linked in a rehearsal";
    *code = nothing;
    if (size)
        *size = sizeof nothing;
    return SUCCESS;
}
