/* --github: a token that is swapped as a --secret is, in the requests that scope.c finds to be about its repositories.
 */
#include "credential/kind.h"
#include "credential/placeholder.h"
#include "spec/key_shapes.h"

#define NAME "GITHUB_TOKEN"
#define ALIAS "GH_TOKEN"
/*
 * Whole hosts, as a rule's path could not ignore case. Since these name methods, a rule for another repository does not
 * narrow them, and the gateway normalises each path and refuses a request that overrides its method.
 */
#define TARGETS \
    "GET,HEAD,POST github.com,GET,HEAD,POST,PUT,PATCH,DELETE api.github.com,POST uploads.github.com," \
    "GET,HEAD codeload.github.com,GET,HEAD raw.githubusercontent.com"

static int declare(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error)
{
    (void)item;
    if (spec_find_secret(spec, SPAN(ALIAS)))
        return error_refuse(error, "it sets " ALIAS ", and so does --secret; choose one");
    return secret->target_count ? 0 : spec_add_secret_rules(spec, secret, SPAN(TARGETS), ROLE_SECRET, error);
}

static struct span trim(const struct spec_secret *secret, struct span value)
{
    (void)secret;
    span_eat(&value, BYTE_ORDER_MARK);
    return span_trim(value);
}

static int check(const struct spec_secret *secret, struct span value, struct error *error)
{
    (void)secret;
    if (value.len >= KEY_SHAPES_MIN_BYTES && span_is_word(value, "_-.~+/="))
        return 0;
    return error_refuse(error,
                        "the value for --github is no token, which is one word of at least %d bytes; set " ALIAS
                        " to the token alone",
                        KEY_SHAPES_MIN_BYTES);
}

static void give(const struct spec_secret *secret, const struct credential_guest *guest)
{
    guest->set_variable(guest->context, NAME, secret->placeholder);
    guest->set_variable(guest->context, ALIAS, secret->placeholder);
}

const struct credential_kind github_kind = {
    .description = "swapped for",
    .shows_items = true,
    .name = NAME,
    .alias = ALIAS,
    .fallback_command = "GH_HOST=github.com gh auth token",
    .declare = declare,
    .trim = trim,
    .check = check,
    .make_placeholder = placeholder_make,
    .give = give,
};
