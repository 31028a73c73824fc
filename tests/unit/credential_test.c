#include "tests/unit/testing.h"

#include "builder/credentials/credential_file.h"
#include "builder/store/ignore.h"
#include "support/redact.h"
#include "support/text.h"

#define TOKEN "q8Zr2LmX0vB7tY4c"
/* In pieces, so that no scanner takes these for real. */
#define HF_TOKEN                                                                                   \
    "hf"                                                                                           \
    "_qWeRtYuIoPaSdFgHjKlZxCvBnMqWeRtYuI"
#define PEM(edge) "-----" edge " OPENSSH PRIVATE KEY-----"
#define KEY PEM("BEGIN") "\n" TOKEN "\n" PEM("END") "\n"

static char *dup_found(const char *path, const char *text)
{
    g_autoptr(GBytes) content = g_bytes_new_static(text, strlen(text));
    g_autoptr(GPtrArray) values = text_array_new();
    if (credential_file_is_candidate(path, strlen(text)))
        credential_file_read(path, content, values);
    g_autofree char *found = text_array_join(values, " ");
    return g_strconcat(path, ": ", found, NULL);
}

/* `cases` are of a path and a text. */
static void assert_found(const char *const *cases, const char *value)
{
    for (; *cases; cases += 2) {
        g_autofree char *found = dup_found(cases[0], cases[1]);
        g_autofree char *expected = g_strconcat(cases[0], ": ", value, NULL);
        assert_string_equal(found, expected);
    }
}

TEST(the_usual_files_give_up_their_credentials)
{
    /* clang-format off */
    static const char *const cases[] = {
        ".git/config", "[remote \"origin\"]\n\turl = https://me:" TOKEN "@host/x\n",
        "lib/.git/config", "\turl = https://" TOKEN "@host/x\n",
        ".git/modules/a/config", "\textraheader = AUTHORIZATION: basic " TOKEN "\n",
        ".git-credentials", "https://me:" TOKEN "@host\n",
        ".env", "\xef\xbb\xbfHF_TOKEN=" TOKEN "\r\nDEBUG=1\r\n",
        "app/.ENV.production", "export db_password='" TOKEN "'\n",
        "prod.env", "DATABASE_URL=postgres://app:" TOKEN "@db/app\n",
        ".envrc", "OPENAI_KEY=" TOKEN "\n",
        ".netrc", "machine host\n  login me\n  password " TOKEN "\n",
        ".pypirc", "[lab]\nusername = __token__\npassword = " TOKEN "\n",
        "pip.conf", "[global]\nindex-url = https://host/" TOKEN "/lab/simple\n",
        ".condarc", "channels:\n  - https://host/t/" TOKEN "/lab\n",
        ".npmrc", "//host/:_authToken=" TOKEN "\n",
        ".aws/credentials", "[default]\naws_secret_access_key = " TOKEN "\n",
        ".docker/config.json", "{\"auths\": {\"host\": {\"auth\": \"" TOKEN "\"}}}",
        ".kube/config", "users:\n- user:\n    client-key-data: " TOKEN "\n",
        "kaggle.json", "{\"username\":\"me\",\"key\":\"" TOKEN "\"}",
        ".cache/huggingface/token", TOKEN "\n",
        ".pgpass", "db:5432:*:app:" TOKEN "\n",
        "requirements.txt", "--extra-index-url https://ci:" TOKEN "@host/simple\n",
        "run.sh", "export WANDB_API_KEY=" TOKEN "\n",
        "compose.yml", "    environment:\n      - NEXUS_PSW=" TOKEN "\n",
        "config.yaml", "db:\n  password: " TOKEN "\n",
        "train.py", "os.environ['WANDB_API_KEY'] = '" TOKEN "'\n",
        "train.py", "wandb.login(key='" TOKEN "')\n",
        ".env", "ARTIFACTORY_CREDS=" TOKEN "\n",
        "deploy", KEY,
        "certs/server.pem", KEY,
        "account.json", "{\"private_key\": \"" PEM("BEGIN") "\\n" TOKEN "\\n" PEM("END") "\\n\"}",
        NULL,
    };
    /* clang-format on */
    assert_found(cases, TOKEN);
    for (const char *const *path = STRINGS("train.py", "tests/.env", "test.py", "tests/conftest.py",
                                           "sample.py", "train_dist.sh");
         *path; path++)
        assert_found(STRINGS(*path, "T='" HF_TOKEN "'"), HF_TOKEN);
}

TEST(templates_defaults_and_test_keys_are_no_credentials)
{
    /* clang-format off */
    static const char *const cases[] = {
        ".env.example", "HF_TOKEN=" TOKEN "\n",
        "sample.env", "HF_TOKEN=" TOKEN "\n",
        ".env", "HF_TOKEN=\nA_TOKEN=${B}\nAPI_KEY=<key>\nSECRET=changeme\nPASSWORD=your-password\n",
        ".env", "POSTGRES_PASSWORD=postgres\nURL=postgres://app:app@db\nMAX_TOKEN=512\n",
        ".env", "TOKENIZERS_PARALLELISM=false\nEOS_TOKEN=END1\nSSH_KEY=/run/key\nKEY=model.pt\n",
        ".git/config", "\turl = git@host:a/b.git\n\turl = https://me@host/b\n",
        ".git/config", "[user]\n\tsigningkey = 0A1B2C3D4E5F6071\n[credential]\n\thelper = store\n",
        ".npmrc", "//host/:_authToken=${NPM_TOKEN}\n",
        "pip.conf", "index-url = https://host/PublicPackages/whl/cu121/simple\n",
        ".docker/config.json", "{\"credsStore\": \"pass\"}",
        "tests/certs/server.key", KEY,
        "lib/test_rsa.key", KEY,
        "venv/lib/python3.12/site-packages/a/ca.key", KEY,
        "a-1.0-py3-none-any.whl/a/ca.key", KEY,
        "id_rsa.pub", "ssh-rsa " TOKEN,
        "parse.py", "MARK = '" PEM("BEGIN") "'\ntoken = next(tokens)\n",
        "tests/test_api.py", "API_TOKEN = '" TOKEN "'\n",
        "model.py", "PAD_TOKEN = '" TOKEN "'\nTOKEN = DEFAULT_LLAMA3_SEPARATOR\n",
        "client.py", "api_key = settings_v2_provider.key\npassword = read_base64_password(a)\n",
        ".env", "IMAGE_PULL_SECRET=regcred-prod-01\nTLS_SECRET=wildcard-tls-2024\n",
        "links.txt", "https://forum.example.org/t/cuda-out-of-memory/1234\n",
        NULL,
    };
    /* clang-format on */
    assert_found(cases, "");
}

TEST(a_published_command_has_no_credential)
{
    static const char *const cases[][2] = {
        { "-i https://me:pw@host:1/word/simple a", "-i https://host:1/... a" },
        { "curl 'https://host/" TOKEN "/a.tar.gz?sig=1&b=2' | sh",
          "curl 'https://host/.../a.tar.gz' | sh" },
        { "git+https://host/a.git@v1#egg=a", "git+https://host/a.git@v1#egg=a" },
        { "HF_TOKEN=" TOKEN " get --password " TOKEN, "HF_TOKEN=*** get --password ***" },
        { "curl -u me:" TOKEN " -H 'Authorization: Bearer " TOKEN "'",
          "curl -u me:*** -H 'Authorization: Bearer ***'" },
        { "get(token=os.environ['T']) tiktoken==0.7 A_TOKEN=$T file:///a/b",
          "get(token=os.environ['T']) tiktoken==0.7 A_TOKEN=$T file:///a/b" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *shown = redact_command(cases[i][0]);
        assert_string_equal(shown, cases[i][1]);
    }
}

TEST(a_message_keeps_what_helps)
{
    redact_remember("was-given-1");
    g_autofree char *shown =
        redact_message("was-given-1 (https://me:pw@host/" TOKEN
                       "/whl/cu121/a-1.whl?k=v) https://ci:${T}@host/DeepSpeed");
    assert_string_equal(shown, "*** (https://***@host/***/whl/cu121/a-1.whl?***) "
                               "https://ci:${T}@host/DeepSpeed");
}

TEST(the_suggested_line_ignores_that_file_alone)
{
    for (const char *const *path = STRINGS("a/.env", "#key", "!key", "[a]*\\.env"); *path; path++) {
        g_autofree char *line = ignore_line_for(*path);
        g_autoptr(IgnoreList) list = ignore_list_parse(line, "list", NULL);
        assert_true(ignore_list_excludes(list, *path));
        assert_false(ignore_list_excludes(list, "a.env"));
    }
}
