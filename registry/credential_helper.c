#include "registry/credential_helper.h"

#include <string.h>

#include "support/json.h"
#include "support/spawn.h"
#include "support/text.h"

/* Sets `*output` if the program ran, since helpers explain their failures there too. */
static bool run_helper(const char *program, const char *verb, const char *input, char **output,
                       GError **error)
{
    g_auto(SpawnResult) result = { 0 };
    Spawn spawn = { STRINGS(program, verb), .input = input, .shows_errors = true };
    if (!spawn_try(&spawn, &result, error))
        return false;
    *output = g_steal_pointer(&result.output);
    return g_spawn_check_wait_status(result.wait_status, error);
}

bool credential_helper_get(const char *program, const char *server, char **user, char **secret,
                           GError **error)
{
    g_autofree char *output = NULL;
    if (!run_helper(program, "get", server, &output, error)) {
        bool has_none = output && strstr(output, "credentials not found");
        if (has_none)
            g_clear_error(error);
        return has_none;
    }
    json_auto_t *answer = json_loads(output, 0, NULL);
    json_respell_keys(answer, STRINGS("Username", "Secret"));
    if (!json_get_text(answer, "Username") || !json_get_text(answer, "Secret"))
        return error_set(error, ERROR_FAILED, "its answer has no Username and Secret");
    if (*json_get_text(answer, "Secret")) {
        *user = g_strdup(json_get_text(answer, "Username"));
        *secret = g_strdup(json_get_text(answer, "Secret"));
    }
    return true;
}

bool credential_helper_store(const char *program, const char *server, const char *user,
                             const char *secret, GError **error)
{
    json_auto_t *login = json_pack("{s:o, s:o, s:o}", "ServerURL", json_text(server), "Username",
                                   json_text(user), "Secret", json_text(secret));
    g_autoptr(GBytes) input = json_to_bytes(login);
    g_autofree char *output = NULL;
    if (run_helper(program, "store", g_bytes_get_data(input, NULL), &output, error))
        return true;
    /* A helper that echoes its input has the secret in JSON's spelling. */
    if (!output || !*g_strstrip(output) || strstr(output, secret) || strstr(output, "\"Secret\""))
        return false;
    g_autofree char *complaint = text_make_printable(output);
    g_clear_error(error);
    return error_set(error, ERROR_FAILED, "%.300s", complaint);
}

bool credential_helper_erase(const char *program, const char *server, GError **error)
{
    g_autofree char *output = NULL;
    return run_helper(program, "erase", server, &output, error);
}
