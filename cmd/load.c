#include "cmd/load.h"

#include "builder/publish/publish.h"
#include "image/cpu.h"
#include "support/file.h"
#include "support/spawn.h"
#include "support/text.h"

static bool ask(const char *const *argv, GError **error)
{
    g_auto(SpawnResult) answer = { 0 };
    return spawn_try(&(Spawn){ argv }, &answer, error) &&
           (answer.wait_status == 0 || error_set(error, ERROR_FAILED, "'%s %s' failed: %s", argv[0],
                                                 argv[1], g_strchomp(answer.errors)));
}

char *load_find_engine(GError **error)
{
    g_autoptr(GError) failure = NULL;
    for (const char *const *name = STRINGS("docker", "podman"); *name; name++) {
        g_autofree char *engine = g_find_program_in_path(*name);
        /* Docker's client may have no daemon. */
        if (engine && ask(STRINGS(engine, "version"), failure ? NULL : &failure))
            return g_steal_pointer(&engine);
    }
    error_set(error, ERROR_USAGE, "--load needs docker or podman: %s",
              failure ? failure->message : "neither is on PATH");
    error_hint(error, "leave it out and use 'cukiln run', or write -o docker-archive:FILE");
    return NULL;
}

static const Image *choose_image(const BuildResult *result)
{
    g_autoptr(GPtrArray) images = build_result_list_images(result);
    for (guint i = 0; i < images->len; i++) {
        if (cpu_of_config(((Image *)images->pdata[i])->config) == cpu_of_host())
            return images->pdata[i];
    }
    return images->pdata[0];
}

static bool write_archive(const Host *host, const Image *image, const Reference *name,
                          const char *path, GError **error)
{
    g_autoptr(GPtrArray) destinations =
        g_ptr_array_new_with_free_func((GDestroyNotify)address_free);
    g_ptr_array_add(destinations, address_of_path(ADDRESS_DOCKER_ARCHIVE, path, NULL));
    g_autoptr(Publisher) publisher = publisher_new(host, destinations, error);
    uint64_t pushed_bytes;
    if (publisher)
        publisher_set_name(publisher, name);
    return publisher && publisher_finish(publisher, image, &pushed_bytes, error);
}

bool load_image(const char *engine, const BuildRequest *request, const BuildResult *result,
                GError **error)
{
    const GPtrArray *names = request->outputs.names;
    const Reference *first = ((Address *)names->pdata[0])->reference;
    progress_step("load into %s", engine);
    g_autoptr(TempDir) folder = temp_dir_new(store_get_temp_dir(request->host->store), error);
    g_autofree char *path = folder ? g_build_filename(folder, "image.tar", NULL) : NULL;
    bool ok = path && write_archive(request->host, choose_image(result), first, path, error) &&
              ask(STRINGS(engine, "load", "-i", path), error);
    for (guint i = 1; ok && i < names->len; i++) {
        g_autofree char *loaded = reference_to_text(first),
                        *name = reference_to_text(((Address *)names->pdata[i])->reference);
        ok = ask(STRINGS(engine, "tag", loaded, name), error);
    }
    return ok || error_wrap(error, "the image is built, but not loaded");
}
