#include "builder/rehearsal/node.h"

#include <string.h>

#include "builder/cuda/compat.h"
#include "builder/smoke/host_gpu.h"
#include "support/size.h"

bool library_is_driver_copy(const CudaLibrary *library)
{
    return g_str_equal(library->name, "cuda") && !library->file->binary->is_stub;
}

static Version choose_driver(const Node *node, const Inventory *inventory)
{
    Version driver = node->driver;
    for (guint i = 0; driver.count && i < inventory->libraries->len; i++) {
        const CudaLibrary *library = inventory->libraries->pdata[i];
        Version own = driver_library_version(library->file->path);
        if (library_is_driver_copy(library) && version_compare(own, driver) > 0)
            driver = own;
    }
    return driver;
}

static void set_driver(NodeModel *model, const Node *node, Version driver)
{
    Version newest = cuda_newest_known((Version){ 0 });
    Version cuda = version_compare(driver, node->driver) == 0 ? node_native_cuda(node)
                                                              : driver_native_cuda(driver);
    Version ptx = driver.count ? driver_newest_ptx(driver) : (Version){ 0 };
    if (!driver.count) {
        cuda = newest;
        driver = cuda_oldest_driver(newest, COMPAT_NATIVE);
    }
    g_strlcpy(model->driver, version_format(driver).text, sizeof model->driver);
    model->cuda = (int32_t)(cuda.field[0] * 1000 + cuda.field[1] * 10);
    model->newest_ptx = (int32_t)(ptx.field[0] * 100 + ptx.field[1] * 10);
}

static void set_gpu(NodeModel *model, const Gpu *gpu)
{
    GpuLimits limits = gpu_get_limits(gpu);
    /* As the driver has it, but for the form and the memory that it may add. */
    bool is_tesla = gpu->data_centre && gpu->capability <= 75 && *gpu->brand;
    const char *maker = g_str_equal(gpu->brand, "geforce") ? "NVIDIA GeForce"
                        : is_tesla                         ? "Tesla"
                                                           : "NVIDIA";
    g_snprintf(model->name, sizeof model->name, "%s %s", maker, gpu->name);
    model->capability = gpu->capability;
    model->memory = (uint64_t)limits.memory_gib * GIB;
    model->multiprocessors = limits.multiprocessors;
    model->shared_memory = limits.shared_kib << 10;
    model->block_shared_memory = limits.block_shared_kib << 10;
    model->threads = limits.threads;
    model->blocks = limits.blocks;
}

GArray *rehearsal_list_nodes(const Target *target, const Inventory *inventory)
{
    GArray *nodes = g_array_new(FALSE, TRUE, sizeof(RehearsedNode));
    for (guint i = 0; i < target->nodes->len; i++) {
        const Node *node = target->nodes->pdata[i];
        for (guint j = 0; j < node->gpus->len; j++) {
            const Gpu *gpu = &g_array_index(node->gpus, Gpu, j);
            /* The same GPU may come again for another cloud. */
            if (j && g_str_equal(gpu->name, gpu[-1].name))
                continue;
            g_array_set_size(nodes, nodes->len + 1);
            RehearsedNode *added = &g_array_index(nodes, RehearsedNode, nodes->len - 1);
            g_snprintf(added->title, sizeof added->title, "%s%s%s", gpu->name,
                       node->driver.count ? " on driver " : "", version_format(node->driver).text);
            set_gpu(&added->model, gpu);
            set_driver(&added->model, node, choose_driver(node, inventory));
        }
    }
    return nodes;
}
