#include "registry/login.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "cmd/commands.h"
#include "support/file.h"
#include "support/size.h"
#include "support/text.h"

#define LARGEST_PASSWORD (64 * KIB)

typedef struct {
    char *host;
    char *user;
    char *password;
    gboolean password_stdin;
} Login;

static void login_clear(Login *login)
{
    g_free(login->host);
    g_free(login->user);
    g_free(login->password);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Login, login_clear)

/* Docker reads -uNAME and -p=WORD. GOption would refuse them, and quote the password. */
static void spell_out_joined_values(GStrv arguments)
{
    const char *const *with_value = STRINGS("-u", "--username", "-p", "--password");
    for (; *arguments; arguments++) {
        const char *word = *arguments;
        if (g_strv_contains(with_value, word)) {
            arguments += arguments[1] != NULL;
        } else if (g_str_has_prefix(word, "-u") || g_str_has_prefix(word, "-p")) {
            g_autofree char *joined = *arguments;
            *arguments = g_strconcat(
                word[1] == 'u' ? "--username=" : "--password=", word + 2 + (word[2] == '='), NULL);
        }
    }
}

static bool check_flags(const Cli *cli, Login *login, GError **error)
{
    if (cli->argument_count > 1) {
        error_set(error, ERROR_USAGE, "only the server is an argument");
        return error_hint(error, "give the user with -u and the password with --password-stdin");
    }
    if (login->user && g_str_has_prefix(login->user, "-")) {
        error_set(error, ERROR_USAGE, "-u is followed by a flag, not by a user name");
        return error_hint(error, "put a name such as '$oauthtoken' in single quotes");
    }
    if (g_strcmp0(login->password, "-") == 0) {
        g_clear_pointer(&login->password, g_free);
        login->password_stdin = true;
    }
    if (login->password && login->password_stdin)
        return error_set(error, ERROR_USAGE, "--password and --password-stdin exclude each other");
    if (login->password)
        progress_warn("other users of this machine can see --password; use --password-stdin");
    return true;
}

static bool parse_flags(Cli *cli, Login *login, GError **error)
{
    char *user = NULL, *password = NULL;
    cli_add_flags(cli,
                  FLAGS(FLAG_VALUE("username", 'u', &user, "NAME", "Log in as this user"),
                        FLAG_VALUE("password", 'p', &password, "WORD", "The password or token"),
                        FLAG_SWITCH("password-stdin", 0, &login->password_stdin,
                                    "Read the password or token from standard input")));
    spell_out_joined_values(cli->arguments);
    if (!cli_parse(cli, 0, G_MAXUINT, error)) {
        /* The value of a misspelt flag may be the password. */
        *strchrnul((*error)->message, '=') = '\0';
        return false;
    }
    login->user = g_strdup(user);
    login->password = g_strdup(password);
    if (!check_flags(cli, login, error))
        return false;
    login->host = login_parse_server(cli->arguments[0], error);
    return login->host != NULL;
}

/* All of it, since Google's passwords are JSON files. */
static char *read_piped_password(GError **error)
{
    char *password = fd_read_text(STDIN_FILENO, LARGEST_PASSWORD, "standard input", error);
    if (!password) {
        error_wrap(error, "cannot read the password");
        error_recode(error, ERROR_USAGE);
        return NULL;
    }
    text_drop_line_ends(password);
    return password;
}

static bool ask_on_terminal(Login *login, GError **error)
{
    if (!isatty(STDIN_FILENO) || login->password_stdin) {
        error_set(error, ERROR_USAGE, "the %s is missing", login->user ? "password" : "user name");
        return error_hint(error, "pipe the password to 'cukiln login -u NAME --password-stdin %s'",
                          login->host);
    }
    char line[BUFSIZ] = "";
    if (!login->user) {
        fprintf(stderr, "User name for %s: ", login->host);
        login->user = g_strdup(fgets(line, sizeof line, stdin) ? g_strstrip(line) : "");
    }
    /* Unlike getpass(), this heeds Ctrl-C, and turns the echo back on. */
    if (*login->user && !login->password)
        login->password =
            g_strdup(EVP_read_pw_string(line, sizeof line - 1, "Password: ", 0) ? "" : line);
    return true;
}

static bool gather_credentials(Login *login, GError **error)
{
    const char *fixed_user = login_get_fixed_user(login->host);
    if (fixed_user && (!login->user || !*login->user))
        text_assign(&login->user, fixed_user);
    if (login->user && login->password_stdin && !(login->password = read_piped_password(error)))
        return false;
    if ((!login->user || !login->password) && !ask_on_terminal(login, error))
        return false;

    if (!*login->user || !*login->password) {
        error_set(error, ERROR_USAGE, "the %s is empty", *login->user ? "password" : "user name");
        return error_hint(error, "if it comes from a variable, check that the variable is set");
    }
    if (strchr(login->user, ':'))
        return error_set(error, ERROR_USAGE, "a user name cannot hold ':'");
    if (!g_utf8_validate(login->user, -1, NULL) || !g_utf8_validate(login->password, -1, NULL))
        return error_set(error, ERROR_USAGE, "the user name and the password must be UTF-8");
    return true;
}

static void report_login(Cli *cli, const char *host, const char *user, const char *keeper,
                         bool was_asked)
{
    if (!was_asked)
        progress_warn("%s did not ask for credentials, so they are untried", host);
    cli->result = json_pack("{s:s, s:o, s:o, s:b}", "registry", host, "username", json_text(user),
                            "saved_in", json_text(keeper), "verified", was_asked);
    if (cli_prints_text(cli))
        printf("logged in to %s\n", host);
}

/* Leaves cli->result unset if the user must be asked. */
static bool try_saved_login(Cli *cli, const char *host, GError **error)
{
    g_autoptr(Credentials) saved = credentials_find(host, error);
    if (!saved || credentials_are_anonymous(saved))
        return saved != NULL;
    g_autofree char *user = g_strdup(saved->user);
    g_autofree char *source = g_strdup(saved->source);
    progress_note("trying the credentials from %s", source);
    bool was_asked;
    if (login_try(host, g_steal_pointer(&saved), cli->host.network, &was_asked, error))
        report_login(cli, host, user, source, was_asked);
    else if (error_is(*error, ERROR_DENIED) && isatty(STDIN_FILENO))
        g_clear_error(error);
    return !*error;
}

static void warn_if_overruled(const char *host, const char *keeper)
{
    g_autoptr(Credentials) used = credentials_find(host, NULL);
    if (used && !g_str_equal(used->source, keeper))
        progress_warn("the login for %s in %s wins over this one", host, used->source);
}

static bool log_in(Cli *cli, const Login *login, GError **error)
{
    bool was_asked;
    LoginKeeper keeper;
    if (!login_try(login->host, credentials_new(login->user, login->password, "the user"),
                   cli->host.network, &was_asked, error))
        return error_wrap(error, "cannot log in to %s", login->host);
    if (!login_save(login->host, login->user, login->password, &keeper, error))
        return error_wrap(error, "cannot save the login");

    g_autofree char *place = keeper.name;
    progress_note("saved %s %s", keeper.is_helper ? "with" : "unencrypted, for you alone, in",
                  place);
    warn_if_overruled(login->host, place);
    report_login(cli, login->host, login->user, place, was_asked);
    return true;
}

bool cmd_login(Cli *cli, GError **error)
{
    g_auto(Login) login = { 0 };
    if (!parse_flags(cli, &login, error) || !cli_open_network(cli, error))
        return false;
    bool is_bare = !login.user && !login.password && !login.password_stdin;
    if (is_bare && !try_saved_login(cli, login.host, error))
        return error_wrap(error, "cannot log in to %s", login.host);
    return cli->result || (gather_credentials(&login, error) && log_in(cli, &login, error));
}

bool cmd_logout(Cli *cli, GError **error)
{
    if (!cli_parse(cli, 0, 1, error))
        return false;
    g_autofree char *host = login_parse_server(cli->arguments[0], error);
    if (!host)
        return false;
    bool was_saved;
    if (!login_forget(host, &was_saved, error))
        return error_wrap(error, "cannot log out of %s", host);

    g_autoptr(Credentials) left = credentials_find(host, NULL);
    if (left && !credentials_are_anonymous(left))
        progress_warn("%s has a login for %s too, which cukiln leaves alone and will use",
                      left->source, host);
    cli->result = json_pack("{s:s, s:b}", "registry", host, "removed", was_saved);
    if (cli_prints_text(cli))
        printf(was_saved ? "logged out of %s\n" : "no login for %s was saved\n", host);
    return true;
}
