#include "builder/rehearsal/loan.h"

#include <gelf.h>
#include <string.h>
#include <sys/stat.h>

#include "builder/rehearsal/functions.h"
#include "builder/rehearsal/node.h"
#include "builder/rehearsal/shim.h"
#include "builder/smoke/probe_output.h"
#include "support/embed.h"
#include "support/size.h"
#include "support/text.h"

EMBED_FILE(stand_in_library, BUILD_DIR "/" STAND_IN_LIBRARY);
EMBED_FILE(cross_library, BUILD_DIR "/cross-" STAND_IN_LIBRARY); /* may be empty */
EMBED_FILE(nvidia_smi_script, "builder/rehearsal/data/nvidia-smi");

#define LENT "lent" /* the folder that is mounted as STAND_IN_DIR */
#define LIBRARY_PATH STAND_IN_DIR "/" STAND_IN_LIBRARY

/* The compilers need no GPU, and stay real. What else stays is stopped by the driver's stand-in. */
static const char *const *const replaced_names = STRINGS(
    "cudart", "cublas", "cublasLt", "cudnn", "nccl", "cufft", "curand", "cusolver", "cusparse");

typedef struct {
    const char *soname, *alias, *functions;
} DriverLibrary;

static const DriverLibrary driver_libraries[] = {
    { "libcuda.so.1", "libcuda.so", "^cu[A-Z]" },
    { "libnvidia-ml.so.1", "libnvidia-ml.so", "^nvml[A-Z]" },
};

static GBytes *library_for(const Cpu *cpu)
{
    return cpu == cpu_of_host()
               ? g_bytes_new_static(stand_in_library,
                                    (size_t)(stand_in_library_end - stand_in_library))
               : g_bytes_new_static(cross_library, (size_t)(cross_library_end - cross_library));
}

bool loan_serves(const Cpu *cpu)
{
    g_autoptr(GBytes) library = library_for(cpu);
    return g_bytes_get_size(library) > 0;
}

void loan_free(Loan *loan)
{
    if (!loan)
        return;
    driver_injection_free(loan->driver);
    g_array_unref(loan->mounts);
    temp_dir_free(loan->folder);
    g_ptr_array_unref(loan->replaced);
    g_string_chunk_free(loan->paths);
    g_free(loan);
}

static const char *get_path(const Loan *loan, const char *name)
{
    g_autofree char *path = g_build_filename(loan->folder, name, NULL);
    return g_string_chunk_insert_const(loan->paths, path);
}

static bool write_shim(const Loan *loan, const char *path, const Shim *shim, GError **error)
{
    g_autoptr(GBytes) file = shim_encode(shim, loan->cpu->machine);
    return file_write(AT_FDCWD, path, g_bytes_get_data(file, NULL), g_bytes_get_size(file), 0755,
                      error);
}

/* An inventory lacks them, since the driver's symbols have no version to tell them by. */
static void add_imports(const Rootfs *rootfs, const char *path, const char *pattern,
                        GPtrArray *names)
{
    auto_fd int fd = rootfs_open(rootfs, path, NULL);
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        bool is_wanted = gelf_getshdr(section, &header) && header.sh_type == SHT_DYNSYM;
        Elf_Data *data = is_wanted ? elf_getdata(section, NULL) : NULL;
        GElf_Sym symbol;
        for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
            const char *name =
                symbol.st_shndx ? NULL : elf_strptr(elf, header.sh_link, symbol.st_name);
            if (name && g_regex_match(regex, name, 0, NULL))
                text_array_add_once(names, name);
        }
    }
    elf_end(elf);
}

static GPtrArray *list_driver_functions(const DriverLibrary *library, const Rootfs *rootfs,
                                        const Inventory *inventory)
{
    GPtrArray *names = text_array_new();
    functions_list(library->functions, names);
    for (guint i = 0, count = names->len; i < count; i++) {
        g_autofree char *second = g_strconcat(names->pdata[i], "_v2", NULL);
        if (!strchr(names->pdata[i], '_'))
            text_array_add_once(names, second);
    }
    for (guint i = 0; i < inventory->binaries->len; i++) {
        const InventoryFile *file = inventory->binaries->pdata[i];
        if (g_ptr_array_find_with_equal_func(file->binary->needed, library->soname, g_str_equal,
                                             NULL))
            add_imports(rootfs, file->path, library->functions, names);
    }
    return names;
}

static GArray *bind_functions(const GPtrArray *names, unsigned major)
{
    GArray *functions = g_array_new(FALSE, FALSE, sizeof(ShimFunction));
    for (guint i = 0; i < names->len; i++) {
        ShimFunction function = { names->pdata[i], function_find_stand_in(names->pdata[i], major) };
        /* A version is listed as a symbol too. */
        if (!strchr(function.name, '.'))
            g_array_append_val(functions, function);
    }
    return functions;
}

/* A chroot moves what it is lent, so each mount has a file of its own. */
static bool lend_copy(Loan *loan, HostGpu *driver, DriverFileKind kind, const char *target,
                      const Shim *shim, GError **error)
{
    g_autofree char *name = g_strdup_printf("driver-%u", driver->files->len);
    host_gpu_add_file(driver, kind, get_path(loan, name), target);
    return write_shim(loan, get_path(loan, name), shim, error);
}

static bool lend_driver_library(Loan *loan, HostGpu *driver, const DriverLibrary *library,
                                const Rootfs *rootfs, const Inventory *inventory, GError **error)
{
    g_autoptr(GPtrArray) names = list_driver_functions(library, rootfs, inventory);
    g_autoptr(GArray) functions = bind_functions(names, 0);
    Shim shim = { library->soname, .needed = STRINGS(LIBRARY_PATH), .functions = functions };
    for (guint i = 0; i < inventory->libraries->len; i++) {
        const InventoryFile *file = ((const CudaLibrary *)inventory->libraries->pdata[i])->file;
        if (g_strcmp0(file->binary->soname, library->soname) == 0 && !file->binary->is_stub &&
            !lend_copy(loan, driver, DRIVER_OTHER, file->path, &shim, error))
            return false;
    }
    return lend_copy(loan, driver, DRIVER_LIBRARY, library->soname, &shim, error) &&
           lend_copy(loan, driver, DRIVER_ALIAS, library->alias, &shim, error);
}

static bool lend_driver(Loan *loan, const Host *host, const Rootfs *rootfs,
                        const Inventory *inventory, GError **error)
{
    g_autoptr(HostGpu) driver = host_gpu_new();
    for (size_t i = 0; i < G_N_ELEMENTS(driver_libraries); i++)
        if (!lend_driver_library(loan, driver, &driver_libraries[i], rootfs, inventory, error))
            return false;
    /* JAX looks for them before it tries the driver. */
    for (const char *const *device = STRINGS("/dev/nvidiactl", "/dev/nvidia0"); *device; device++) {
        const char *source = get_path(loan, strrchr(*device, '/'));
        host_gpu_add_file(driver, DRIVER_OTHER, source, *device);
        if (!file_write(AT_FDCWD, source, "", 0, 0644, error))
            return false;
    }
    const char *smi = get_path(loan, "nvidia-smi");
    host_gpu_add_file(driver, DRIVER_OTHER, smi, "/usr/bin/nvidia-smi");
    if (!file_write(AT_FDCWD, smi, nvidia_smi_script, strlen(nvidia_smi_script), 0755, error) ||
        !(loan->driver = driver_injection_new(driver, host, rootfs, error)))
        return false;
    for (const Mount *mount = loan->driver->mounts; mount->target; mount++)
        g_array_append_vals(loan->mounts, mount, 1);
    return true;
}

static const char *get_shim_path(const Loan *loan, guint index)
{
    g_autofree char *name = g_strdup_printf("library-%u", index);
    return get_path(loan, name);
}

static bool lend_stand_ins(Loan *loan, GError **error)
{
    g_autoptr(GBytes) library = library_for(loan->cpu);
    const char *folder = get_path(loan, LENT);
    g_array_append_vals(loan->mounts, &(Mount){ folder, STAND_IN_DIR, .writable = true }, 1);
    return directory_make(folder, error) &&
           (chmod(folder, 0755) == 0 || error_errno(error, "cannot open '%s' to all", folder)) &&
           file_write(AT_FDCWD, get_path(loan, LENT "/" STAND_IN_LIBRARY),
                      g_bytes_get_data(library, NULL), g_bytes_get_size(library), 0755, error);
}

Loan *loan_new(const Host *host, const Cpu *cpu, const Rootfs *rootfs, const Inventory *inventory,
               GError **error)
{
    g_autoptr(Loan) loan = g_new0(Loan, 1);
    loan->cpu = cpu;
    loan->mounts = g_array_new(TRUE, TRUE, sizeof(Mount));
    loan->replaced = g_ptr_array_new();
    loan->paths = g_string_chunk_new(1024);
    if (!(loan->folder = temp_dir_new(store_get_temp_dir(host->store), error)) ||
        !lend_stand_ins(loan, error) || !lend_driver(loan, host, rootfs, inventory, error))
        return NULL;
    for (guint i = 0; i < inventory->libraries->len; i++) {
        const CudaLibrary *library = inventory->libraries->pdata[i];
        const Binary *binary = library->file->binary;
        if (!g_strv_contains(replaced_names, library->name) || binary->machine != cpu->machine ||
            binary->defect || !binary->defined_symbols->len)
            continue;
        Mount mount = { get_shim_path(loan, loan->replaced->len), library->file->path };
        g_array_append_val(loan->mounts, mount);
        g_ptr_array_add(loan->replaced, (void *)library);
    }
    return g_steal_pointer(&loan);
}

/* A runtime of a later major version than the driver's fails every call that needs the driver. */
static void refuse_driver(GArray *functions)
{
    const char *const *working =
        STRINGS("error_text", "error_name", "get_driver_cuda", "call_get_runtime_version");
    for (guint i = 0; i < functions->len; i++) {
        ShimFunction *function = &g_array_index(functions, ShimFunction, i);
        bool needs_driver = g_str_has_prefix(function->name, "cuda") ||
                            g_str_has_prefix(function->name, "__cudaLaunch");
        if (needs_driver && !g_strv_contains(working, function->stand_in))
            function->stand_in = "refuse_driver";
    }
}

static bool replace_library(const Loan *loan, const CudaLibrary *library, const NodeModel *node,
                            const char *path, GError **error)
{
    const Binary *binary = library->file->binary;
    Version version = library->version;
    /* PyTorch refuses a cuDNN that is older than its own, so one that is unknown counts as late. */
    if (g_str_equal(library->name, "cudnn") && version.count < 2)
        version.field[1] = version.field[0] < 9 ? 9 : 99;
    g_autoptr(GArray) functions = bind_functions(binary->defined_symbols, version.field[0]);
    if (g_str_equal(library->name, "cudart") && (int)version.field[0] > node->cuda / 1000)
        refuse_driver(functions);

    g_auto(GStrv) needed = NULL;
    strv_append(&needed, LIBRARY_PATH);
    for (guint i = 0; i < binary->needed->len; i++)
        strv_append(&needed, binary->needed->pdata[i]);
    const GPtrArray *versions = binary->defined_versions;
    Shim shim = { .soname = binary->soname ?: library->file->name,
                  .symbol_version = versions->len > 1 ? versions->pdata[1] : NULL,
                  .rpath = binary->rpath,
                  .runpath = binary->runpath,
                  .needed = (const char *const *)needed,
                  .version = version,
                  .functions = functions };
    return write_shim(loan, path, &shim, error);
}

/* The last command could write to the folder, and may have left a link under this name. */
static bool lend_file(const Loan *loan, const char *name, const void *data, size_t size,
                      mode_t mode, GError **error)
{
    g_autofree char *path = g_build_filename(loan->folder, LENT, name, NULL);
    return path_remove(AT_FDCWD, path, error) &&
           file_write(AT_FDCWD, path, data, size, mode, error);
}

bool loan_set_node(Loan *loan, const NodeModel *node, GError **error)
{
    for (guint i = 0; i < loan->replaced->len; i++)
        if (!replace_library(loan, loan->replaced->pdata[i], node, get_shim_path(loan, i), error))
            return false;
    uintmax_t mebibytes = node->memory / MIB;
    g_autofree char *facts = g_strdup_printf(
        "name %s\ncount 1\nindex 0\ndriver_version %s\ncompute_cap %d.%d\nmemory.total %ju MiB\n"
        "memory.free %ju MiB\nmemory.used 0 MiB\n",
        node->name, node->driver, node->capability / 10, node->capability % 10, mebibytes,
        mebibytes);
    return lend_file(loan, STAND_IN_NODE, node, sizeof *node, 0644, error) &&
           lend_file(loan, "facts", facts, strlen(facts), 0644, error) &&
           lend_file(loan, STAND_IN_EVENTS, "", 0, 0666, error);
}

bool loan_read_events(const Loan *loan, json_t *output, GError **error)
{
    const char *path = get_path(loan, LENT "/" STAND_IN_EVENTS);
    auto_fd int fd = file_open(AT_FDCWD, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, error);
    g_autoptr(GBytes) text = fd < 0 ? NULL : fd_read_all(fd, 256 * MIB, path, error);
    if (text)
        json_object_update_new(output, probe_output_parse(g_bytes_get_data(text, NULL) ?: ""));
    return text != NULL;
}

Digest loan_digest(const Cpu *cpu)
{
    g_autoptr(Hasher) hasher = hasher_new();
    Digest table = functions_digest();
    hasher_add(hasher, table.text, strlen(table.text));
    hasher_add(hasher, nvidia_smi_script, strlen(nvidia_smi_script));
    g_autoptr(GBytes) library = library_for(cpu);
    hasher_add(hasher, g_bytes_get_data(library, NULL), g_bytes_get_size(library));
    return hasher_finish(hasher);
}
