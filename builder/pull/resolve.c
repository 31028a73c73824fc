#include "builder/pull/resolve.h"

#include "builder/check/policy.h"
#include "builder/install/project.h"
#include "builder/install/r.h"
#include "builder/install/renv.h"
#include "builder/pull/locate.h"
#include "builder/pull/names.h"
#include "support/file.h"
#include "support/progress.h"

void resolved_base_clear(ResolvedBase *base)
{
    tag_choice_clear(&base->choice);
    g_clear_pointer(&base->reference, g_free);
    g_clear_pointer(&base->image, image_free);
}

static void note_r_torch(const Plan *plan, const InstallRequest *request, BaseNeeds *needs)
{
    /* The step itself reports a mistake in the file. */
    g_autofree char *path =
        request->file ? g_build_filename(plan->context_dir, request->file, NULL) : NULL;
    g_autofree char *locked =
        path ? file_read_text(AT_FDCWD, path, PROJECT_MOST_BYTES, NULL) : NULL;
    g_auto(RenvLock) lock = { 0 };
    if (locked && renv_lock_parse(&lock, path, locked, NULL) && pins_have(lock.pins, "torch")) {
        needs->r_torch = true;
        needs->r_torch_release = version_scan(pins_find(lock.pins, "torch").version);
    }
    for (char **text = request->packages; *text; text++) {
        g_auto(RPackage) package = { 0 };
        if (r_package_parse(*text, &package, NULL) && g_str_equal(package.name, "torch")) {
            needs->r_torch = true;
            needs->r_torch_release = version_scan(package.version);
        }
    }
}

BaseNeeds base_needs_of_stage(const Plan *plan, const Stage *stage, const Target *target)
{
    BaseNeeds needs = { .query = stage->base.query, .target = target };
    if (plan->check)
        needs.cuda = plan->check->cuda;
    for (guint i = 0; i < stage->operations->len; i++) {
        const Operation *operation = stage->operations->pdata[i];
        if (operation->kind == OPERATION_INSTALL &&
            g_str_equal(operation->install.installer->name, "r"))
            note_r_torch(plan, &operation->install, &needs);
    }
    return needs;
}

/* A repository's tags, and the images of those that the resolver has asked about. */
typedef struct {
    const Host *host;
    const Platform *platform;
    Repository *repository;
    GPtrArray *tags;
    GHashTable *images; /* a tag of `tags` -> Image */
} TagList;

static void tag_list_clear(TagList *list)
{
    g_clear_pointer(&list->images, g_hash_table_unref);
    g_clear_pointer(&list->tags, g_ptr_array_unref);
    g_clear_pointer(&list->repository, repository_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TagList, tag_list_clear)

static bool tag_list_open(TagList *list, const Host *host, const BaseNeeds *needs, GError **error)
{
    if (host->offline && !needs->pull) {
        error_set(error, ERROR_USAGE, "a tag cannot be chosen while cukiln is offline");
        return error_hint(error, "name one tag, or pin it with 'cukiln lock' while online");
    }
    *list = (TagList){
        .host = host,
        .platform = target_get_platform(needs->target),
        .images = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)image_free),
        .repository = repository_open(needs->query->reference, host->network, error),
    };
    if (list->repository)
        list->tags = repository_list_tags(list->repository, error);
    return list->tags != NULL;
}

static const json_t *read_config(const char *tag, void *context, GError **error)
{
    TagList *list = context;
    Image *image = g_hash_table_lookup(list->images, tag);
    if (image)
        return image->config;
    image = locate_in_repository(list->host, list->repository, tag, list->platform, error);
    if (!image)
        return NULL;
    g_hash_table_insert(list->images, (char *)tag, image);
    return image->config;
}

static bool choose_image(const Host *host, const BaseNeeds *needs, ResolvedBase *base,
                         GError **error)
{
    g_auto(TagList) list = { 0 };
    if (!tag_list_open(&list, host, needs, error) ||
        !resolver_choose(needs, list.tags, read_config, &list, &base->choice, error))
        return false;
    base->image = g_hash_table_lookup(list.images, base->choice.tag);
    g_hash_table_steal(list.images, base->choice.tag);
    base->digest = base->image->pin;
    return true;
}

static bool take_image(const Host *host, const BaseNeeds *needs, const BasePin *pin,
                       ResolvedBase *base, GError **error)
{
    Reference reference = *needs->query->reference;
    if (pin) {
        reference.tag = (char *)pin->tag;
        reference.digest = pin->digest;
    }
    g_autofree char *text = reference_to_text(&reference);
    bool pulls = needs->pull && !g_str_equal(reference.host, "localhost");
    Address address = { .kind = pulls ? ADDRESS_REGISTRY : ADDRESS_REFERENCE,
                        .text = text,
                        .reference = &reference };
    base->image = locate_image(host, &address, target_get_platform(needs->target), error);
    if (!base->image)
        return false;
    resolver_judge(needs, reference.tag, base->image->config, &base->choice);
    base->digest = *reference.digest.text ? reference.digest : base->image->pin;
    return true;
}

/* As a build names an image that is given no tag. No registry can offer a choice for it. */
static bool names_local_image(const Host *host, const BaseQuery *query)
{
    g_autofree char *name = reference_to_text(query->reference);
    Tag tag;
    return !query->pattern && tag_load(host->store, name, &tag, NULL) &&
           name_is_local(host->store, query->reference, &tag);
}

bool resolve_base(const Host *host, const BaseNeeds *needs, const BasePin *pin, ResolvedBase *base,
                  GError **error)
{
    *base = (ResolvedBase){ 0 };
    bool is_exact =
        pin || base_query_is_exact(needs->query) || names_local_image(host, needs->query);
    if (!(is_exact ? take_image(host, needs, pin, base, error)
                   : choose_image(host, needs, base, error)))
        return false;

    const char *tag = base->choice.tag;
    g_autofree char *repository = reference_dup_repository(needs->query->reference);
    base->reference =
        g_strdup_printf("%s%s%s@%s", repository, tag ? ":" : "", tag ?: "", base->digest.text);

    Version cuda = base->choice.cuda;
    if (base->choice.cuda_is_guess)
        progress_warn("cukiln's tables lack %s:%s, so its CUDA is taken to be %s", repository, tag,
                      version_format(cuda).text);
    else if (cuda_is_newer_than_tables(cuda))
        progress_warn("CUDA %s is newer than cukiln's tables, so its fit is a best effort",
                      version_format(cuda).text);
    return true;
}

bool resolved_base_require_fit(const Host *host, const BaseNeeds *needs, const ResolvedBase *base,
                               GError **error)
{
    if (base->choice.fit.suits)
        return true;
    /* The tags serve only the advice, so the verdict stands without them. */
    g_auto(TagList) list = { 0 };
    tag_list_open(&list, host, needs, NULL);
    return resolver_refuse(needs, &base->choice.fit, list.tags, read_config, &list, error);
}

void resolved_base_announce(const ResolvedBase *base)
{
    const TagChoice *choice = &base->choice;
    const char *compat = choice->fit.suits ? compat_get_name(choice->fit.compat) : NULL;
    progress_note("%s", base->reference);
    if (choice->cuda.count)
        progress_note("CUDA %s%s%s", version_format(choice->cuda).text,
                      compat ? ", compatibility: " : "", compat ?: "");
    if (!choice->fit.suits)
        progress_warn("the base does not suit: %s", choice->fit.reason);
}

json_t *resolved_base_to_json(const ResolvedBase *base)
{
    const TagChoice *choice = &base->choice;
    json_t *rejected = json_array();
    for (guint i = 0; choice->rejected && i < choice->rejected->len; i++) {
        const Rejection *rejection = choice->rejected->pdata[i];
        json_array_append_new(rejected, json_pack("{s:o, s:o}", "tag", json_text(rejection->tag),
                                                  "reason", json_text(rejection->reason)));
    }
    json_t *result = json_object();
    json_object_set_new(result, "reference", json_text(base->reference));
    json_object_set_new(result, "tag", json_text(choice->tag));
    json_object_set_new(result, "digest", json_text(base->image ? base->digest.text : NULL));
    json_object_set_new(result, "cuda",
                        json_text(choice->cuda.count ? version_format(choice->cuda).text : NULL));
    json_object_set_new(result, "compatibility", json_text(compat_get_name(choice->fit.compat)));
    json_object_set_new(result, "rejected", rejected);
    return result;
}
