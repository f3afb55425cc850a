/*
 * --login: the value is a tool's JSON login file, and the guest has that file with placeholders for its tokens.
 *
 * keeper/logins.h follows the host's file and saves refreshes to it, agent/logins.h puts the guest's in place, and
 * gateway/login/hooks.c swaps the tokens and answers the guest's refreshes.
 */
#include "credential/kind.h"

#include "credential/login/issuers.h"
#include "credential/login/tokens.h"
#include "spec/option_parse.h"

#include <sys/stat.h>

#define LOGIN_NAME_MAX_BYTES 100
/* With a longer word, --revoke would take the name for a value. */
#define WORD_MAX_BYTES 15

static size_t add_words(char *name, size_t len, struct span text)
{
    while (text.len) {
        struct span word = span_word(text, "");

        text = span_skip(text, word.len + 1);
        if (!word.len || len + 1 + WORD_MAX_BYTES > LOGIN_NAME_MAX_BYTES)
            continue;
        name[len++] = '_';
        for (size_t i = 0; i < MIN(word.len, WORD_MAX_BYTES); i++)
            name[len++] = ascii_upper(word.data[i]);
    }
    name[len] = '\0';
    return len;
}

/* ~/.codex/auth.json is LOGIN_CODEX_AUTH. */
static void name_item(struct span item, struct secret_name *out)
{
    struct span path = syntax_take_login_file(&item), file = span_take_last(&path, '/');

    span_eat_ending(&file, ".json");
    span_copy(SPAN("LOGIN"), out->text, sizeof(out->text));
    add_words(out->text, add_words(out->text, strlen(out->text), span_take_last(&path, '/')), file);
}

static int declare(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error)
{
    struct span path = syntax_take_login_file(&item);

    if (secret->source_detail && !span_is(path, secret->source_detail))
        return error_refuse(error, "%s and %.*s would both be named %s; rename the folder of one",
                            secret->source_detail, SPAN_ARG(path), secret->name);

    int r = spec_set_source(secret, SOURCE_FILE, path, error);
    return r < 0 ? r : spec_add_secret_rules(spec, secret, item, ROLE_SECRET, error);
}

static struct span trim(const struct spec_secret *secret, struct span value)
{
    (void)secret;
    span_eat(&value, BYTE_ORDER_MARK);
    /* Blank lines at the start stay, so that an error names the right line. */
    return span_head(value, (size_t)(span_trim(value).data - value.data) + span_trim(value).len);
}

static int check(const struct spec_secret *secret, struct span value, struct error *error)
{
    (void)value;
    if (secret->source != SOURCE_FILE || secret->refresh_ms)
        return error_refuse(error,
                            "%s is read from its file whenever that changes; leave out its --secret-from and "
                            "--secret-refresh",
                            secret->name);
    if (path_is_special(secret->source_detail) || !S_ISREG(path_type(secret->source_detail)))
        return error_refuse(error,
                            "--login %s is no regular file, so a refresh could not be saved; name the tool's own",
                            secret->source_detail);
    return 0;
}

static int split(const struct spec *spec, struct spec_secret *secret, struct error *error)
{
    AUTO_LOGIN_FILE struct login_file file = { 0 };
    int r = login_file_parse(secret_expose(secret->value), &file, error);

    if (r == 0)
        r = login_split(spec, secret, &file, error);
    return r < 0 ? error_wrap(error, r, "--login %s", secret->source_detail) : 0;
}

/* The tool would work until its token expires, and --allow for the refused host would not cure that. */
static void warn(const struct spec *spec, const struct spec_secret *secret, struct buf *out)
{
    const struct login_issuer *missing = login_issuer_find_missing(spec, secret);

    if (missing && span_contains_nocase(secret_expose(secret->value), "refresh"))
        buf_printf(out, "the login %s cannot be refreshed; add %s to its targets, as in --login FILE@%s,%s",
                   secret->name, missing->host, missing->api_host, missing->host);
}

const struct credential_kind login_kind = {
    .description = "a login for",
    .name_item = name_item,
    .declare = declare,
    .trim = trim,
    .check = check,
    .split = split,
    .warn = warn,
};
