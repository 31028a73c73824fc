#include "builder/verdict_cache.h"

#include <link.h>

#include "builder/cuda/tables.h"
#include "support/progress.h"

/* The program comes first. Its read-only segments hold the linker's digest of the others. */
static int hash_program(struct dl_phdr_info *object, G_GNUC_UNUSED size_t size, void *hasher)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W))
            hasher_add(hasher, GSIZE_TO_POINTER(object->dlpi_addr + segment->p_vaddr),
                       segment->p_filesz);
    }
    return 1;
}

/* Rules change between builds of cukiln that have the same version. */
static Digest digest_program(void)
{
    Hasher *hasher = hasher_new();
    dl_iterate_phdr(hash_program, hasher);
    return hasher_finish(hasher);
}

Digest verdict_cache_make_key(const WorkingImage *working, const json_t *settings)
{
    json_auto_t *inputs = json_pack(
        "[s, s?, O, o, O, i]", digest_program().text, tables_get_site_digest(), settings,
        working_image_dup_config(working), working->base->config, (int)working->base_tree_count);
    g_autoptr(GArray) ids = working_image_list_tree_ids(working);
    for (guint i = 0; i < ids->len; i++)
        json_array_append_new(inputs, json_string(g_array_index(ids, Digest, i).text));
    return digest_of_json(inputs);
}

static void replay(const json_t *record, const char *heading, SmokeReport *report)
{
    if (json_array_size(json_object_get(record, "probes")))
        progress_step("%s", heading);
    smoke_report_replay(report, record);
}

bool verdict_cache_recall(const Store *store, const Digest *key, Report **check,
                          SmokeReport *rehearsal, SmokeReport *test)
{
    json_auto_t *record = store_read_record(store, RECORDS_VERDICTS, key);
    json_auto_t *report = json_loads(json_get_text(record, "check"), 0, NULL);
    if (!report)
        return false;
    progress_step("check");
    *check = report_from_json(report);
    report_show_progress(*check);
    progress_note("cached");
    replay(json_object_get(record, "rehearsal"), "rehearse", rehearsal);
    replay(json_object_get(record, "test"), "test", test);
    return true;
}

/* Any other outcome may be a timeout or a crash, until the probes' own cache vouches for it. */
static bool is_repeatable(const SmokeReport *report)
{
    for (guint i = 0; report->probes && i < report->probes->len; i++) {
        const ProbeResult *result = report->probes->pdata[i];
        if (!result->cached && result->status != SMOKE_PASSED && result->status != SMOKE_CLEAR)
            return false;
    }
    return true;
}

bool verdict_cache_remember(const Store *store, const Digest *key, const Report *check,
                            const SmokeReport *rehearsal, const SmokeReport *test, GError **error)
{
    if (!is_repeatable(rehearsal) || !is_repeatable(test))
        return true;
    /* As text, since a record's keys are sorted, and --json shows these in their own order. */
    json_auto_t *report = report_to_json(check);
    g_autofree char *text = json_dumps(report, JSON_COMPACT);
    json_auto_t *record =
        json_pack("{s:s, s:o, s:o}", "check", text, "rehearsal", smoke_report_to_json(rehearsal),
                  "test", smoke_report_to_json(test));
    return store_write_record(store, RECORDS_VERDICTS, key, record, error);
}
