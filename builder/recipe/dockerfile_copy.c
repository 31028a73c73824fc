/* COPY and ADD. */
#include <string.h>

#include "builder/recipe/dockerfile_parts.h"
#include "support/mode.h"
#include "support/text.h"

static bool add_document(Translation *translation, const Heredoc *heredoc, GError **error)
{
    if (strchr(heredoc->name, '/'))
        return error_set(error, ERROR_USAGE, "a heredoc's name cannot have a '/'");
    g_autofree char *content = heredoc_dup_content(heredoc);
    Expander expander = { .variables = translation->expander.variables,
                          .escape = '\\',
                          .growth = translation->expander.growth,
                          .keeps_quotes = true };
    char *text =
        heredoc->is_quoted ? g_strdup(content) : expander_expand(&expander, content, error);
    translation->expander.met_unset |= expander.met_unset;
    if (text)
        copy_request_add(&translation->operation->copy, SOURCE_TEXT, heredoc->name)->text = text;
    return text != NULL;
}

static SourceKind classify_source(const char *text)
{
    if (g_regex_match_simple("^(https?://[^#?]*\\.git($|[#?])|(git|ssh)://|[\\w.-]+@[\\w.-]+:)",
                             text, G_REGEX_RAW, 0))
        return SOURCE_GIT;
    return g_regex_match_simple("^https?://", text, G_REGEX_RAW, 0) ? SOURCE_URL : SOURCE_PATH;
}

static bool add_source(Translation *translation, const char *text, GError **error)
{
    const Instruction *instruction = translation->instruction;
    bool adds = g_str_equal(instruction->keyword, "ADD");
    CopySource *source =
        copy_request_add(&translation->operation->copy, classify_source(text), text);
    if (source->kind != SOURCE_PATH && !adds) {
        error_set(error, ERROR_USAGE, "COPY cannot fetch a URL");
        return error_hint(error, "use ADD");
    }
    if (source->kind == SOURCE_GIT && text[strcspn(text, "?#")] == '?') {
        error_set(error, ERROR_USAGE, "a query in a repository's URL is not supported");
        return error_hint(error, "write URL#REF or URL#REF:FOLDER");
    }
    source->unpack = adds && source->kind == SOURCE_PATH;
    return dockerfile_read_switch("--unpack", instruction_get_flag(instruction, "unpack"),
                                  &source->unpack, error);
}

static bool read_paths(Translation *translation, GError **error)
{
    const Instruction *instruction = translation->instruction;
    g_autoptr(GString) text = g_string_new(instruction->rest);
    for (guint i = 0; i < instruction->heredocs->len; i++)
        g_string_replace(text, ((Heredoc *)instruction->heredocs->pdata[i])->marker, "", 1);
    g_auto(GStrv) paths = translation_expand_list(translation, text->str, error);
    if (!paths)
        return false;
    guint count = g_strv_length(paths);
    if (!count || count + instruction->heredocs->len < 2)
        return error_set(error, ERROR_USAGE, "it needs a source and a destination");
    translation->operation->copy.destination = g_strdup(*paths[count - 1] ? paths[count - 1] : ".");
    for (guint i = 0; i + 1 < count; i++) {
        if (!add_source(translation, paths[i], error))
            return false;
    }
    for (guint i = 0; i < instruction->heredocs->len; i++) {
        if (!add_document(translation, instruction->heredocs->pdata[i], error))
            return false;
    }
    return true;
}

static bool read_excludes(Translation *translation, GError **error)
{
    for (char **flag = translation->instruction->flags; *flag; flag++) {
        const char *written = instruction_flag_value(*flag, "exclude");
        if (!written)
            continue;
        g_autofree char *pattern = expander_expand(&translation->expander, written, error);
        if (!pattern)
            return false;
        strv_append(&translation->operation->copy.excludes, pattern);
    }
    return true;
}

static bool check_checksum(const CopyRequest *copy, GError **error)
{
    const CopySource *source = copy->sources->pdata[0];
    Digest digest;
    if (copy->sources->len > 1 || (source->kind != SOURCE_URL && source->kind != SOURCE_GIT))
        return error_set(error, ERROR_USAGE, "--checksum needs one source, a URL");
    if (source->kind == SOURCE_GIT)
        return g_regex_match_simple("^[0-9a-f]+$", copy->checksum, G_REGEX_RAW, 0) ||
               error_set(error, ERROR_USAGE, "--checksum of a repository is a commit's hash");
    return digest_parse(copy->checksum, &digest, error) || error_wrap(error, "--checksum");
}

bool translate_copy(Translation *translation, GError **error)
{
    const Instruction *instruction = translation->instruction;
    CopyRequest *copy = &translation->operation->copy;
    g_autofree char *from = NULL;
    copy->chmods_new_folders = true;
    return translation_expand_flag(translation, "from", &from, error) &&
           (!instruction_get_flag(instruction, "from") ||
            dockerfile_find_origin(translation, from ?: "", &copy->from, error)) &&
           read_paths(translation, error) && read_excludes(translation, error) &&
           translation_expand_flag(translation, "chown", &copy->chown, error) &&
           translation_expand_flag(translation, "chmod", &copy->chmod, error) &&
           (!copy->chmod || mode_check(copy->chmod, error)) &&
           translation_expand_flag(translation, "checksum", &copy->checksum, error) &&
           (!copy->checksum || check_checksum(copy, error)) &&
           dockerfile_read_switch("--link", instruction_get_flag(instruction, "link"), &copy->link,
                                  error) &&
           dockerfile_read_switch("--parents", instruction_get_flag(instruction, "parents"),
                                  &copy->parents, error) &&
           dockerfile_read_switch("--keep-git-dir",
                                  instruction_get_flag(instruction, "keep-git-dir"),
                                  &copy->keep_git_dir, error);
}
