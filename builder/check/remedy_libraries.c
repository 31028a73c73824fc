/* How to get a library that is missing or too old. */
#include <string.h>

#include "builder/check/remedy.h"
#include "image/config.h"
#include "support/text.h"

/* NVIDIA published no wheels before it. */
#define OLDEST_WHEEL_CUDA 11

static bool is_released_apart(const LibraryRow *library)
{
    return strstr(library->wheel, "-cuN") != NULL;
}

static bool has_soname(const LibraryRow *library, unsigned major, const char *soname)
{
    g_autofree char *own = library_dup_soname(library, major);
    return own && g_strcmp0(strstr(own, ".so."), strstr(soname, ".so.")) == 0;
}

/* The major version of CUDA that has this SONAME, best the workload's own. 0 if none does. */
static unsigned choose_cuda_major(const Check *check, const Workload *workload, const char *soname)
{
    const LibraryRow *library = library_find(soname);
    unsigned newest = cuda_newest_for(check->target, COMPAT_MINOR).field[0];
    unsigned own = workload->cuda.field[0] ?: check_get_cuda(check).field[0] ?: newest;
    if (!library->sonames || has_soname(library, own, soname))
        return own;
    for (unsigned major = OLDEST_WHEEL_CUDA; major <= MAX(own, newest) + 2; major++)
        if (has_soname(library, major, soname))
            return major;
    return 0;
}

/* The site-packages that the image's installer writes to, or NULL. */
static char *dup_site(const Check *check, const Workload *workload)
{
    const char *path = config_get_env(check->config, "PATH");
    const InventoryFile *files[] = { workload->file,
                                     inventory_find_program(check->inventory, path, "pip") };
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        if (remedy_get_installer(files[i]) == ORIGIN_PIP)
            return g_strconcat("/", files[i]->owner->package->home, NULL);
    return workload->framework && !workload->framework->row->is_r
               ? g_strdup(workload->framework->folder->parent->path)
               : NULL;
}

static char *dup_wheel_folder(const char *site, const LibraryRow *library, unsigned cuda)
{
    g_autofree char *name =
        g_strdelimit(text_replace(library->wheel, "^nvidia-|-cuN", ""), "-", '_');
    if (!g_str_has_prefix(library->wheel, "nvidia-"))
        return g_build_filename(site, name, g_str_has_suffix(name, "_libs") ? NULL : "lib", NULL);
    return cuda < 13 || is_released_apart(library)
               ? g_strdup_printf("%s/nvidia/%s/lib", site, name)
               : g_strdup_printf("%s/nvidia/cu%u/lib", site, cuda);
}

/* Whether the image has the package in a major version that others may depend on. */
static bool has_other_major(const Check *check, const char *name, unsigned major)
{
    for (guint i = 0; i < check->inventory->packages->len; i++) {
        const Package *package =
            ((InventoryPackage *)check->inventory->packages->pdata[i])->package;
        if (g_str_equal(package->name, name) && version_scan(package->version).field[0] != major)
            return true;
    }
    return false;
}

/* What to ask an installer for. */
typedef struct {
    const Check *check;
    const Workload *workload;
    GStrv specs;
    GPtrArray *folders; /* where the wheels put them */
    bool is_hopeless;   /* one is not published, needs a newer driver, or would displace another */
} Order;

static void order_add(Order *order, const char *soname, Version from, Version until)
{
    const LibraryRow *library = library_find(soname);
    bool by_conda = remedy_get_installer(order->workload->file) == ORIGIN_CONDA;
    unsigned cuda = choose_cuda_major(order->check, order->workload, soname);
    const char *suffix = strstr(soname, ".so.");
    unsigned number = version_scan(suffix ? suffix + strlen(".so.") : NULL).field[0];
    g_autofree char *site = dup_site(order->check, order->workload);
    g_autofree char *name = by_conda ? g_strdup(library->conda) : library_dup_wheel(library, cuda);
    Version newest = cuda_newest_for(order->check->target, COMPAT_MINOR);
    if (!name || cuda < OLDEST_WHEEL_CUDA || cuda > newest.field[0] || (!by_conda && !site) ||
        (number && has_other_major(order->check, name, number))) {
        order->is_hopeless = true;
        return;
    }
    from = from.count ? from : version_cut(VERSION_OF(number, 0), 1);
    until = until.count ? until : version_cut(VERSION_OF(number + 1, 0), 1);
    g_autofree char *spec = by_conda && cuda < 12 && !is_released_apart(library)
                                ? g_strdup_printf("cudatoolkit=%u", cuda)
                            : number
                                ? g_strdup_printf("%s>=%s,<%s", name, version_format(from).text,
                                                  version_format(until).text)
                                : g_strdup(name);
    if (!order->specs || !g_strv_contains((const char *const *)order->specs, spec))
        strv_append(&order->specs, spec);
    g_autofree char *folder = by_conda ? NULL : dup_wheel_folder(site, library, cuda);
    if (folder)
        text_array_add_once(order->folders, folder);
}

/* Consumes the order. */
static char *order_finish(Order *order)
{
    g_auto(GStrv) specs = order->specs;
    g_autoptr(GPtrArray) folders = order->folders;
    const Framework *framework = order->workload->framework;
    const BuildFile *file = &order->check->file;
    if (order->is_hopeless)
        return g_strdup("use a base image that has it, or a build of the workload for the "
                        "libraries that the image has");
    if (!folders->len)
        return remedy_join("install a release that suits",
                           snippet_conda(file, (const char *const *)specs, (Version){ 0 }));
    g_autofree char *install = snippet_pip(file, &(PipChange){ (const char *const *)specs });
    /* The large frameworks look among NVIDIA's wheels by themselves. */
    if (framework && !framework->row->optional)
        return remedy_join("install a release that suits", g_steal_pointer(&install));
    g_autofree char *search_path = text_array_join(folders, ":");
    g_autofree char *variable = remedy_prepend_library_path(order->check, search_path);
    return remedy_join("install a release that suits, and put it on the search path",
                       g_strjoin("\n", install, variable, NULL));
}

char *remedy_install_library(const Check *check, const Workload *workload, const char *soname,
                             Version from, Version until)
{
    Order order = { check, workload, .folders = text_array_new() };
    order_add(&order, soname, from, until);
    return order_finish(&order);
}

char *remedy_install_libraries(const Check *check, const Workload *workload,
                               const GPtrArray *sonames)
{
    Order order = { check, workload, .folders = text_array_new() };
    for (guint i = 0; i < sonames->len; i++) {
        const char *soname = sonames->pdata[i];
        bool is_cudnn = workload->framework && g_str_has_prefix(soname, "libcudnn");
        Version from = is_cudnn ? version_cut(workload->framework->cudnn, 2) : (Version){ 0 };
        order_add(&order, soname, from, (Version){ 0 });
    }
    return order_finish(&order);
}

/* Its package in Debian and Ubuntu, or NULL. Where one gained "t64", the old name still finds it.
 */
static const char *find_deb(const char *soname)
{
    static const char *const debs[][2] = {
        { "libEGL.so.1", "libegl1" },
        { "libGL.so.1", "libgl1" },
        { "libGLESv2.so.2", "libgles2" },
        { "libGLU.so.1", "libglu1-mesa" },
        { "libICE.so.6", "libice6" },
        { "libOpenGL.so.0", "libopengl0" },
        { "libSM.so.6", "libsm6" },
        { "libX11.so.6", "libx11-6" },
        { "libXext.so.6", "libxext6" },
        { "libXrender.so.1", "libxrender1" },
        { "libatomic.so.1", "libatomic1" },
        { "libcurl.so.4", "libcurl4" },
        { "libexpat.so.1", "libexpat1" },
        { "libgfortran.so.5", "libgfortran5" },
        { "libglib-2.0.so.0", "libglib2.0-0" },
        { "libgomp.so.1", "libgomp1" },
        { "libgthread-2.0.so.0", "libglib2.0-0" },
        { "libibverbs.so.1", "libibverbs1" },
        { "libnuma.so.1", "libnuma1" },
        { "libopenblas.so.0", "libopenblas0" },
        { "libsndfile.so.1", "libsndfile1" },
        { "libstdc++.so.6", "libstdc++6" },
        { "libusb-1.0.so.0", "libusb-1.0-0" },
        { "libvulkan.so.1", "libvulkan1" },
        { "libxcb.so.1", "libxcb1" },
        { "libz.so.1", "zlib1g" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(debs); i++)
        if (g_str_equal(debs[i][0], soname))
            return debs[i][1];
    return NULL;
}

bool remedy_knows_system_library(const char *soname)
{
    return find_deb(soname) != NULL;
}

char *remedy_install_system_libraries(const BuildFile *file, const GPtrArray *sonames)
{
    g_autoptr(GPtrArray) debs = text_array_new();
    g_auto(GStrv) rpms = NULL;
    for (guint i = 0; i < sonames->len; i++) {
        const char *deb = find_deb(sonames->pdata[i]);
        if (!deb)
            return g_strdup_printf("install the package that has %s", (char *)sonames->pdata[i]);
        g_autofree char *capability = g_strconcat(sonames->pdata[i], "()(64bit)", NULL);
        text_array_add_once(debs, deb);
        strv_append(&rpms, capability);
    }
    g_ptr_array_add(debs, NULL);
    return remedy_join(
        "install it from the distribution",
        snippet_system(file, (const char *const *)debs->pdata, (const char *const *)rpms));
}

char *remedy_install_c_compiler(const BuildFile *file, const InventoryFile *site, bool compiler,
                                bool headers)
{
    const char *python =
        site && g_str_has_prefix(site->parent->name, "python3") ? site->parent->name : "python3";
    g_autofree char *deb = g_strconcat(python, "-dev", NULL);
    g_autofree char *rpm = g_strconcat(python, "-devel", NULL);
    g_auto(GStrv) debs = NULL, rpms = NULL;
    strv_extend(&debs, compiler ? STRINGS("gcc", "libc6-dev") : NULL);
    strv_extend(&rpms, compiler ? STRINGS("gcc", "glibc-devel") : NULL);
    strv_extend(&debs, headers ? STRINGS(deb) : NULL);
    strv_extend(&rpms, headers ? STRINGS(rpm) : NULL);
    const char *advice = !headers   ? "install gcc"
                         : compiler ? "install gcc and Python's headers"
                                    : "install Python's headers";
    return remedy_join(advice,
                       snippet_system(file, (const char *const *)debs, (const char *const *)rpms));
}
