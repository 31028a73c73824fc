#include "tests/unit/testing.h"

#include "registry/challenge.h"
#include "registry/credentials.h"
#include "registry/login.h"
#include "registry/push.h"
#include "registry/url.h"
#include "support/file.h"
#include "support/size.h"

#define ME "bWU6YTpi" /* me:a:b */

TEST(challenges_are_read_as_servers_write_them)
{
    static const char *const cases[][2] = {
        { "Bearer realm=\"https://a/t\",service=\"s\",scope=\"repository:x:pull,push\"",
          "bearer https://a/t s repository:x:pull,push" },
        { "bearer  REALM = https://a/t?k=v , Service=s", "bearer https://a/t?k=v s -" },
        { "Bearer realm=\"https://a/proxy_auth\",scope=\"\"", "bearer https://a/proxy_auth - -" },
        { "Basic realm=\"a, Bearer realm=b\"", "basic a, Bearer realm=b - -" },
        { "Basic realm=\"x\", Bearer error=\"a \\\"b\\\"\", realm=\"r\"", "bearer r - -" },
        { "Negotiate abc==, Basic", "basic - - -" },
        { "Bearer service=\"s\", Basic realm=x", "basic x - -" },
        { "Bearer realm=\"cut\\", "bearer cut\\ - -" },
        { "Negotiate", "none" },
        { ",=,\" =", "none" },
        { "", "none" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Challenge) found = challenge_parse(cases[i][0]);
        g_autofree char *text =
            found ? g_strjoin(" ", found->is_bearer ? "bearer" : "basic", found->realm ?: "-",
                              found->service ?: "-", found->scope ?: "-", NULL)
                  : g_strdup("none");
        assert_string_equal(text, cases[i][1]);
    }
}

TEST(origins_differ_by_scheme_host_and_port)
{
    assert_true(url_has_same_origin("https://A.example/x", "https://a.example:443/y?z"));
    static const char *const others[] = { "http://a.example/", "https://a.example:444/",
                                          "https://cdn.a.example/", "https://a.example@b.example/",
                                          "ftp://a.example/" };
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
        assert_false(url_has_same_origin("https://a.example/", others[i]));
}

TEST(loopback_is_known_without_a_lookup)
{
    static const struct {
        const char *url;
        bool is_loopback;
    } cases[] = {
        { "http://localhost:5000", true }, { "http://127.1.2.3", true },
        { "http://[::1]:5000", true },     { "http://127.0.0.1.example", false },
        { "http://192.0.2.1", false },     { "http://localhost.example", false },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Origin) origin = origin_of_url(cases[i].url, NULL);
        assert_int_equal(origin_is_loopback(origin), cases[i].is_loopback);
    }
}

TEST(upload_locations_keep_their_query)
{
    g_autofree char *location =
        url_resolve("https://a.example/v2/x/blobs/uploads/", "/up/1?_state=a%2Fb%3D+c", NULL);
    g_autoptr(GString) url = g_string_new(location);
    url_add_parameter(url, "digest", "sha256:1");
    assert_string_equal(url->str, "https://a.example/up/1?_state=a%2Fb%3D+c&digest=sha256%3A1");
}

/* In `config`, ' stands for ". */
static Credentials *find_in(const char *config, const char *host, GError **error)
{
    g_autoptr(TempDir) folder = temp_dir_new(g_get_tmp_dir(), NULL);
    g_autofree char *path = g_build_filename(folder, "config.json", NULL);
    g_autofree char *json = g_strdelimit(g_strdup(config), "'", '"');
    g_file_set_contents(path, json, -1, NULL);
    g_setenv("DOCKER_CONFIG", folder, TRUE);
    return credentials_find(host, error);
}

TEST(credentials_are_found_under_each_spelling_of_their_host)
{
    static const char *const cases[][3] = {
        { "{'auths': {'lab:5000': {'auth': '" ME "'}}}", "lab:5000", "Basic " ME },
        { "{'auths': {'lab:5000': {'auth': '" ME "'}}}", "lab", "none" },
        { "{'auths': {'https://index.docker.io/v1/': {'auth': '" ME "'}}}", "docker.io",
          "Basic " ME },
        { "{'auths': {'https://Lab.org': {'username': 'me', 'password': 'a:b'}}}", "lab.org",
          "Basic " ME },
        { "{'auths': {'https://lab': {'auth': 'eDp5'}, 'lab': {'auth': '" ME "'}}}", "lab",
          "Basic " ME },
        { "\xef\xbb\xbf{\r\n'auths': {'lab': {'auth': '" ME "Cg=='}}}\r\n", "lab", "Basic " ME },
        { "{'auths': {'docker.io': {'auth': '" ME "'}}}", "docker.io/library/x", "Basic " ME },
        { "{'auths': {'lab/v2/': {'auth': '" ME "'}}}", "lab/a", "Basic " ME },
        { "{'auths': {'lab': {'auth': 'eDp5'}, 'lab/a': {'auth': '" ME "'}}}", "lab/a/b",
          "Basic " ME },
        { "{'auths': {'lab/a': {'auth': '" ME "'}}}", "lab/ab", "none" },
        { "{'auths': {'lab': {'auth': 'eDp7Cn0K'}}}", "lab", "Basic eDp7Cn0=" }, /* x:{\n} */
        { "{'Auths': {'lab': {'Username': 'me', 'PASSWORD': 'a:b'}}}", "lab", "Basic " ME },
        { "{'auths': {'lab': {}}, 'credsStore': ''}", "lab", "none" },
        { "\n", "lab", "none" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Credentials) found = NULL;
        assert_ok(found = find_in(cases[i][0], cases[i][1], &error));
        assert_string_equal(found->basic ?: "none", cases[i][2]);
    }
}

TEST(a_broken_config_is_located_but_not_quoted)
{
    static const char *const cases[][2] = {
        { "{\n'auths' 'hunter2'}", "config.json:2:" },
        { "['hunter2']", "config.json: not a JSON object" },
        { "{'auths': {'lab': {'registrytoken': 'hunter2\\nX: y'}}}", "has a line end" },
        { "{'auths': {'lab': {'auth': 'hunter2'}}}", "the entry for lab: 'auth' is not" },
    };
    g_autoptr(GError) error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_null(find_in(cases[i][0], "lab", &error));
        assert_null(strstr(error->message, "hunter2"));
        assert_error(error, ERROR_USAGE, cases[i][1], "cukiln login");
    }
}

TEST(servers_are_read_as_people_write_them)
{
    static const char *const cases[][2] = {
        { NULL, "docker.io" },
        { "https://index.docker.io/v1/", "docker.io" },
        { "GHCR.io/lab/torch:1", "ghcr.io" },
        { "http://lab:5000/", "lab:5000" },
        { "[::1]:5000", "[::1]:5000" },
        { "me:hunter2@lab", "none" },
        { "", "none" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *host = login_parse_server(cases[i][0], NULL);
        assert_string_equal(host ?: "none", cases[i][1]);
    }
    assert_string_equal(login_get_fixed_user("nvcr.io"), "$oauthtoken");
    assert_null(login_get_fixed_user("ghcr.io"));
}

TEST(the_hubs_login_is_saved_under_dockers_key)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TempDir) folder = temp_dir_new(g_get_tmp_dir(), NULL);
    g_setenv("DOCKER_CONFIG", folder, TRUE);
    LoginKeeper keeper;
    assert_ok(login_save("docker.io", "me", "a:b", &keeper, &error));
    g_autofree char *path = keeper.name;
    g_autofree char *text = file_read_text(AT_FDCWD, path, KIB, NULL);
    assert_contains(text, "\"https://index.docker.io/v1/\"");
    assert_contains(text, ME);
}

TEST(layer_limits_are_known_by_host_and_yield_to_settings)
{
    static const struct {
        const char *host;
        uint64_t limit;
    } cases[] = {
        { "ghcr.io", 10000000000 },
        { "123456789012.dkr.ecr.eu-west-1.amazonaws.com", 52000 * MIB },
        { "public.ecr.aws", 10000 * MIB },
        { "lab.azurecr.io", 200 * GIB },
        { "ghcr.io.example.org", 0 },
    };
    g_autoptr(Network) network = network_new();
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(upload_limits_find(network, cases[i].host).largest_layer, cases[i].limit);
    g_hash_table_insert(network->upload_limits, g_strdup("ghcr.io"),
                        g_memdup2(&(UploadLimits){ .largest_layer = GIB }, sizeof(UploadLimits)));
    assert_int_equal(upload_limits_find(network, "ghcr.io").largest_layer, GIB);
}

int main(void)
{
    /* The logins of whoever runs this must be neither read nor written. */
    g_autoptr(TempDir) home = temp_dir_new(g_get_tmp_dir(), NULL);
    g_setenv("HOME", home, TRUE);
    g_setenv("XDG_CONFIG_HOME", home, TRUE);
    g_setenv("XDG_RUNTIME_DIR", home, TRUE);
    g_unsetenv("REGISTRY_AUTH_FILE");
    g_unsetenv("DOCKER_AUTH_CONFIG");

    return testing_run();
}
