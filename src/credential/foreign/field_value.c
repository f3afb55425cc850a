#include "credential/foreign/field_value.h"

#include "base/encoding.h"
#include "credential/foreign/known.h"
#include "credential/guess.h"
#include "credential/minted/jwt.h"
#include "credential/minted/table.h"
#include "spec/key_shapes.h"

#define LABEL_MAX_BYTES 64
#define LABEL_MAX_DIGITS 4
/* Stands for each byte of a placeholder. No header can have it. */
#define MASK "\x01"
#define ITEM_SEPARATORS " \t,;&"

/* What clients send when they have no credential, and the values of switches. */
#define EMPTY_WORDS "bearer basic token undefined null none nil anonymous plaintext true false yes no on off 0 1"
/* The other half of a Basic login, where one half is a token. */
#define TOKEN_USERS "x-access-token x-token-auth oauth2 oauth2accesstoken __token__ <token> token git aws api apikey"
#define TOKEN_PASSWORDS "x x-oauth-basic api_token"
/* The parameters that say whose account a signature is for. */
#define ACCOUNT_PARAMETERS \
    "username username* id keyid credential apikey api_key key token client_token access_token oauth_consumer_key " \
    "oauth_token"

enum proof {
    PROOF_FOREIGN,
    PROOF_NONE, /* there are only labels */
    PROOF_WEAK, /* ours, though a person could have chosen the same text as a password */
    PROOF_STRONG,
};

static enum proof combine(enum proof a, enum proof b)
{
    return a == PROOF_FOREIGN || b == PROOF_FOREIGN ? PROOF_FOREIGN : MAX(a, b);
}

/* Whether text is a scheme, a user's name or the like, and nothing that a service would issue as a key. */
static bool is_label(struct span text)
{
    size_t digits = 0;

    if (text.len < KEY_SHAPES_MIN_BYTES || text.len > LABEL_MAX_BYTES)
        return text.len < KEY_SHAPES_MIN_BYTES;
    for (size_t i = 0; i < text.len; i++)
        digits += ascii_is_digit(text.data[i]);
    return key_shapes_is_words(text) && key_shapes_prefix(text).len == 0 &&
           (digits <= LABEL_MAX_DIGITS || span_has(text, '@'));
}

/* A placeholder of an earlier run, or one that is bound to nothing. No service issues a key of this shape. */
static bool is_like_placeholder(struct span text)
{
    struct span signature = jwt_signature(text);
    struct span rest = signature.len ? signature : span_skip(text, key_shapes_prefix(text).len);

    return rest.len >= MINTED_PLACEHOLDER_MIN_BYTES &&
           (span_eat(&rest, MINTED_MARK) || span_eat(&rest, KEY_SHAPES_PLACEHOLDER_MARK)) &&
           span_is_word(rest, signature.len ? "-_" : "");
}

static bool is_placeholder(const struct spec *spec, struct span text)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (span_equal(text, span_of(secret->placeholder)))
            return true;
        FOR_EACH (const struct secret_part, part, secret->parts, secret->part_count)
            if (span_equal(text, span_of(part->placeholder)))
                return true;
    }
    return minted_find(text);
}

/* For all of `text` as one credential. Never PROOF_FOREIGN. */
static enum proof prove_whole(const struct hook_call *call, struct span text)
{
    if (text.len && is_placeholder(call->spec, text))
        return PROOF_STRONG;
    if (foreign_is_known(call, text))
        return is_label(text) ? PROOF_WEAK : PROOF_STRONG;
    return is_like_placeholder(text) ? PROOF_WEAK : PROOF_NONE;
}

static void mask(char *text, size_t len, struct span placeholder)
{
    for (struct span rest = span_make(text, len); placeholder.len && span_cut(&rest, placeholder, NULL);)
        memset(text + (len - rest.len - placeholder.len), MASK[0], placeholder.len);
}

static void mask_placeholders(const struct spec *spec, char *text, size_t len)
{
    const struct minted *minted;

    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        mask(text, len, span_of(secret->placeholder));
        FOR_EACH (const struct secret_part, part, secret->parts, secret->part_count)
            mask(text, len, span_of(part->placeholder));
    }
    for (size_t done = 0, at; (minted = minted_find_in(span_make(text + done, len - done), &at));) {
        memset(text + done + at, MASK[0], minted->placeholder.len);
        done += at + minted->placeholder.len;
    }
}

/* For a credential that may be joined from several, as in ID:SECRET. */
static enum proof prove_joined(const struct hook_call *call, struct span text)
{
    enum proof proof = prove_whole(call, text);

    if (proof != PROOF_NONE)
        return proof;
    if (span_has(text, MASK[0]))
        proof = PROOF_STRONG;
    while (text.len && proof != PROOF_FOREIGN) {
        struct span piece = span_next_of(&text, MASK ":#|\"");
        enum proof own = prove_whole(call, piece);

        proof = combine(proof, own == PROOF_NONE && !is_label(piece) ? PROOF_FOREIGN : own);
    }
    return proof;
}

static enum proof prove_item(const struct hook_call *call, struct span item)
{
    struct span value = item, name = span_next(&value, '='), key;

    /* Padded base64 is no parameter. */
    if (value.len == 0 || value.data[0] == '=' || !is_label(name) || span_has(name, MASK[0]))
        return prove_joined(call, item);

    enum proof proof = prove_joined(call, value = span_unquote(value));
    if (guess_name_kind(name) >= NAME_DOUBTFUL)
        return proof == PROOF_NONE && !span_among_nocase(value, EMPTY_WORDS) ? PROOF_FOREIGN : proof;
    /* A nonce or a device's id is as random as a key. */
    if (proof == PROOF_FOREIGN && !span_has(value, MASK[0]) && !key_shapes_find_key(value, &key))
        return PROOF_NONE;
    return proof;
}

static enum proof prove_list(const struct hook_call *call, struct span text)
{
    AUTO_BUF struct buf copy = { 0 };
    enum proof proof = prove_whole(call, text);
    char *masked;

    if (proof != PROOF_NONE || text.len == 0)
        return proof;
    if (!(masked = buf_reserve(&copy, text.len)))
        return PROOF_FOREIGN;
    memcpy(masked, text.data, text.len);
    buf_commit(&copy, text.len);
    mask_placeholders(call->spec, masked, text.len);
    for (struct span rest = buf_span(&copy); rest.len && proof != PROOF_FOREIGN;)
        proof = combine(proof, prove_item(call, span_next_of(&rest, ITEM_SEPARATORS)));
    return proof;
}

/* OAuth's client ids are as random as keys, and are the users of Basic logins at its token endpoints. */
static bool is_client_id(const struct hook_call *call, struct span user)
{
    return span_ends(span_until(call->head->target, "?"), "/token") && key_shapes_prefix(user).len == 0;
}

/* A service takes its key as the password, or as the user, and then ignores the other half. */
static bool is_foreign_login(const struct hook_call *call, struct span encoded)
{
    AUTO_BUF struct buf login = { 0 };

    if (!base64_decode(&login, encoded) || login.failed || !span_fits_in_header(buf_span(&login)))
        return true;

    struct span password = buf_span(&login), user = span_next(&password, ':');
    enum proof of_user = prove_whole(call, user), of_password = prove_whole(call, password);
    bool has_no_password = password.len == 0 || span_among_nocase(password, TOKEN_PASSWORDS);

    if (of_password == PROOF_STRONG)
        return prove_list(call, user) == PROOF_FOREIGN && !is_client_id(call, user);
    if (of_password == PROOF_WEAK && (of_user != PROOF_NONE || span_among_nocase(user, TOKEN_USERS)))
        return false;
    if (of_user != PROOF_NONE)
        return !has_no_password && !(of_user == PROOF_STRONG && password.len < KEY_SHAPES_MIN_BYTES);
    return password.len || user.len >= KEY_SHAPES_MIN_BYTES;
}

static bool is_our_account(const struct hook_call *call, struct span name)
{
    struct minted_aws_key key;

    FOR_EACH (const struct spec_secret, secret, call->spec->secrets, call->spec->secret_count) {
        for (size_t i = 0; i < secret->facts.count && name.len; i++) {
            struct span fact = span_of(secret->facts.items[i]);

            span_next(&fact, '=');
            if (span_equal(fact, name))
                return true;
        }
    }
    return prove_whole(call, name) != PROOF_NONE || minted_find_aws_key(name, call->bound, &key);
}

/* Whether a word that is no parameter could be a key. A server that expects another scheme may take it for one. */
static bool has_stray_key(const struct hook_call *call, struct span parameters)
{
    while (parameters.len) {
        struct span word = span_until(span_next_of(&parameters, " \t,()"), "=");

        if (prove_joined(call, word) == PROOF_FOREIGN)
            return true;
    }
    return false;
}

/* A signature tells nothing of its key, so it is judged by the account that it names. */
static bool names_foreign_account(const struct hook_call *call, struct span parameters)
{
    bool has_account = false;

    if (span_has(parameters, ':') && span_until(parameters, ":").len < span_until(parameters, "=").len)
        return !is_our_account(call, span_until(parameters, ":")) ||
               span_until(parameters, " \t,").len < parameters.len;
    if (has_stray_key(call, parameters))
        return true;
    while (parameters.len) {
        struct span value = span_next_of(&parameters, ITEM_SEPARATORS), name = span_next(&value, '=');

        if (!span_among_nocase(name, ACCOUNT_PARAMETERS))
            continue;
        value = span_unquote(value);
        if (!is_our_account(call, span_is_nocase(name, "credential") ? span_until(value, "/") : value))
            return true;
        has_account = true;
    }
    return !has_account;
}

bool foreign_is_aws_signature(struct span value)
{
    return span_eat(&value, "AWS4-") || span_eat(&value, "AWS ");
}

const char *foreign_derived_scheme(struct span value)
{
    static const char *const by_name[] = { "Digest", "NTLM", "Negotiate", "Hawk", "SharedKey", "SharedKeyLite" };
    struct span scheme = span_until(value, " \t");

    if (scheme.len == value.len || span_is_nocase(scheme, "bearer"))
        return NULL;
    for (size_t i = 0; i < COUNT(by_name); i++)
        if (span_is_nocase(scheme, by_name[i]))
            return by_name[i];
    if (span_contains_nocase(value, "oauth_signature="))
        return span_contains(value, SPAN("\"PLAINTEXT\"")) ? NULL : "OAuth 1";
    if (foreign_is_aws_signature(value) || span_contains_nocase(scheme, "hmac") ||
        span_contains_nocase(value, "signature="))
        return "a signature";
    return NULL;
}

bool foreign_is_in_value(const struct hook_call *call, struct span value)
{
    struct span rest = value, scheme = span_take_until(&rest, " \t");

    if ((rest = span_trim(rest)).len == 0 || !span_is_word(scheme, "-_") || !is_label(scheme)) {
        rest = value;
        scheme = SPAN("");
    }
    if (rest.len == 0 || prove_whole(call, rest) != PROOF_NONE || span_among_nocase(rest, EMPTY_WORDS))
        return false;
    if (span_is_nocase(scheme, "basic"))
        return is_foreign_login(call, rest);
    if (foreign_derived_scheme(value))
        return names_foreign_account(call, rest);
    return prove_list(call, rest) <= PROOF_NONE;
}
