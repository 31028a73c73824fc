#include "builder/sandbox/launch.h"

#include <unistd.h>

/* Byte strings throughout, since paths and arguments need not be UTF-8. */
#define LAUNCH_TYPE "(ayayaybua(ayaybtb)aayaayayuuaubbiayayat)"
#define LAUNCH_FIELDS "(^ay^ay^aybu@a(ayaybtb)^aay^aay^ayuu@aubbi^ay^ay@at)"
#define LIMIT_FIELDS (sizeof(ResourceLimit) / sizeof(uint64_t))
#define MOUNT_FIELDS "(^ay^aybtb)"

static void mount_free(void *item)
{
    LaunchMount *mount = item;
    g_free(mount->source);
    g_free(mount->target);
    g_free(mount);
}

Launch *launch_new(void)
{
    Launch *launch = g_new0(Launch, 1);
    launch->mounts = g_ptr_array_new_with_free_func(mount_free);
    launch->groups = g_array_new(FALSE, FALSE, sizeof(gid_t));
    launch->limits = g_array_new(FALSE, FALSE, sizeof(ResourceLimit));
    launch->parent = getpid();
    return launch;
}

void launch_free(Launch *launch)
{
    if (!launch)
        return;
    g_free(launch->folder);
    g_free(launch->root);
    g_free(launch->overlay);
    g_ptr_array_unref(launch->mounts);
    g_strfreev(launch->argv);
    g_strfreev(launch->env);
    g_free(launch->workdir);
    g_array_unref(launch->groups);
    g_free(launch->emulator);
    g_free(launch->hostname);
    g_array_unref(launch->limits);
    g_free(launch);
}

LaunchMount *launch_add_mount(Launch *launch, const char *source, const char *target, bool writable)
{
    LaunchMount *mount = g_new0(LaunchMount, 1);
    *mount = (LaunchMount){ g_strdup(source ?: ""), g_strdup(target), writable };
    g_ptr_array_add(launch->mounts, mount);
    return mount;
}

bool launch_mount_is_device(const LaunchMount *mount)
{
    struct stat status;
    return stat(mount->source, &status) == 0 && S_ISCHR(status.st_mode);
}

GBytes *launch_encode(const Launch *launch)
{
    GVariantBuilder mounts;
    g_variant_builder_init(&mounts, G_VARIANT_TYPE("a(ayaybtb)"));
    for (guint i = 0; i < launch->mounts->len; i++) {
        const LaunchMount *mount = launch->mounts->pdata[i];
        g_variant_builder_add(&mounts, MOUNT_FIELDS, mount->source, mount->target, mount->writable,
                              (guint64)mount->size, mount->discards_writes);
    }
    GVariant *groups = g_variant_new_fixed_array(G_VARIANT_TYPE_UINT32, launch->groups->data,
                                                 launch->groups->len, sizeof(gid_t));
    GVariant *limits =
        g_variant_new_fixed_array(G_VARIANT_TYPE_UINT64, launch->limits->data,
                                  launch->limits->len * LIMIT_FIELDS, sizeof(uint64_t));
    g_autoptr(GVariant) value = g_variant_ref_sink(g_variant_new(
        LAUNCH_FIELDS, launch->folder ?: "", launch->root ?: "", launch->overlay ?: "",
        launch->has_namespaces, launch->interception, g_variant_builder_end(&mounts), launch->argv,
        launch->env, launch->workdir ?: "/", launch->uid, launch->gid, groups, launch->offline,
        launch->keep_terminal, launch->parent, launch->emulator ?: "",
        launch->hostname ?: LAUNCH_HOSTNAME, limits));
    return g_variant_get_data_as_bytes(value);
}

Launch *launch_decode(GBytes *bytes)
{
    g_autoptr(GVariant) value =
        g_variant_ref_sink(g_variant_new_from_bytes(G_VARIANT_TYPE(LAUNCH_TYPE), bytes, FALSE));
    g_autoptr(GVariant) mounts = NULL;
    g_autoptr(GVariant) groups = NULL;
    g_autoptr(GVariant) limits = NULL;
    gboolean has_namespaces, offline, keep_terminal, writable, discards_writes;
    Launch *launch = launch_new();
    g_variant_get(value, LAUNCH_FIELDS, &launch->folder, &launch->root, &launch->overlay,
                  &has_namespaces, &launch->interception, &mounts, &launch->argv, &launch->env,
                  &launch->workdir, &launch->uid, &launch->gid, &groups, &offline, &keep_terminal,
                  &launch->parent, &launch->emulator, &launch->hostname, &limits);
    launch->has_namespaces = has_namespaces;
    launch->offline = offline;
    launch->keep_terminal = keep_terminal;

    for (gsize i = 0; i < g_variant_n_children(mounts); i++) {
        g_autofree char *source = NULL, *target = NULL;
        guint64 size;
        g_variant_get_child(mounts, i, MOUNT_FIELDS, &source, &target, &writable, &size,
                            &discards_writes);
        LaunchMount *mount = launch_add_mount(launch, source, target, writable);
        mount->size = size;
        mount->discards_writes = discards_writes;
    }
    gsize count;
    const gid_t *ids = g_variant_get_fixed_array(groups, &count, sizeof(gid_t));
    g_array_append_vals(launch->groups, ids, (guint)count);
    const uint64_t *numbers = g_variant_get_fixed_array(limits, &count, sizeof(uint64_t));
    g_array_append_vals(launch->limits, numbers, (guint)(count / LIMIT_FIELDS));
    return launch;
}
