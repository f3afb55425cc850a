#include "credential/guess.h"

#include "base/macro.h"
#include "credential/encoded_search.h"
#include "policy/name.h"
#include "spec/key_shapes.h"

/* Anything shorter is taken for a setting, whatever its name. */
#define PASSWORD_MIN_BYTES 6
#define RANDOM_MIN_BYTES 8
#define PAIR_NAME_MAX_BYTES 64
#define URL_MAX_BYTES (4 * KIB)

/* Last words that mark a name as a credential's. They may be glued to other words, as in PGPASSWORD. */
#define SURE_ENDINGS "password passwd passphrase secret token apikey accesskey secretkey privatekey credentials"
#define SURE_WORDS "pass passcode pwd pw pat credential creds mnemonic pepper"
/* Words that also have other meanings, as in SORT_KEY and AUTH_PROVIDER. */
#define DOUBTFUL_WORDS "key keys tokens secrets auth authorization bearer cookie salt seed sig signature"
/* Words that leave no doubt when they come before KEY. */
#define KINDS_OF_KEY "api secret private access auth account signing encryption master license app admin role"
/* Last words that only tell one credential from another, as in TOKEN_PROD. */
#define QUALIFIERS "base b hex json pem value prod production staging dev test live old new"
/* Last words that make a name a setting about a credential, as in TOKEN_URL. */
#define SETTINGS \
    "id ids name url uri endpoint path file dir arn ref header type alg algorithm prefix issuer audience domain host " \
    "scope scopes region expires expiry ttl in"
#define FILE_ENDINGS "pem key crt json yaml yml txt p8 p12 pfx jks"
#define PUBLIC_WORDS "public pub publishable anon site sitekey"
#define PUBLIC_STARTS "pk_ pk. ssh- ecdsa- age1"

struct span guess_take_word(struct span *rest)
{
    size_t len = 1;

    while (rest->len && !ascii_is_alpha(rest->data[0]))
        *rest = span_skip(*rest, 1);
    while (len < rest->len && ascii_is_alpha(rest->data[len]) && !(rest->data[len - 1] >= 'a' && rest->data[len] < 'a'))
        len++;

    struct span word = span_head(*rest, len);
    *rest = span_skip(*rest, len);
    return word;
}

static bool is_sure_word(struct span word)
{
    return span_eat_ending(&word, SURE_ENDINGS) || span_among_nocase(word, SURE_WORDS);
}

enum name_kind guess_name_kind(struct span name)
{
    struct span last = SPAN(""), before_last = last;
    bool has_hint = false, is_public = false, is_private = false;

    for (struct span word; (word = guess_take_word(&name)).len;) {
        has_hint |= is_sure_word(word) || span_among_nocase(word, DOUBTFUL_WORDS);
        is_public |= span_among_nocase(word, PUBLIC_WORDS);
        is_private |= span_among_nocase(word, "secret private password pass admin");
        if (!span_among_nocase(word, QUALIFIERS)) {
            before_last = last;
            last = word;
        }
    }
    /* A site's key is public, but not its token. */
    if (is_public && !is_private && !(span_is_nocase(before_last, "site") && is_sure_word(last)))
        return NAME_PUBLIC;
    if (is_sure_word(last) || (span_is_nocase(last, "key") && span_among_nocase(before_last, KINDS_OF_KEY)))
        return NAME_SURE;

    /* SECRET_ID ends like a setting, but is Vault's name for a password. */
    bool is_secret_id = span_is_nocase(before_last, "secret") && span_is_nocase(last, "id");
    return has_hint && (is_secret_id || !span_among_nocase(last, SETTINGS)) ? NAME_DOUBTFUL : NAME_PLAIN;
}

/* The length of a leading {{NAME}}, ${NAME} or $NAME in capitals that ends the text; or 0. */
static size_t reference_len(struct span text)
{
    struct span rest = text;
    const char *end = span_eat(&rest, "{{") ? "}}" : span_eat(&rest, "${") ? "}" : span_eat(&rest, "$") ? "" : NULL;
    size_t len = 0;

    while (end && len < rest.len &&
           (ascii_in(rest.data[len], *end ? "_. " : "_") ||
            (ascii_is_alnum(rest.data[len]) && (*end || rest.data[len] < 'a'))))
        len++;
    rest = span_skip(rest, len);
    return len && (*end ? span_eat(&rest, end) : rest.len == 0) ? text.len - rest.len : 0;
}

/* The longest run of text between references. */
static struct span literal_of(struct span text)
{
    struct span longest = span_head(text, 0);

    for (size_t start = 0, i = 0; i <= text.len; i++) {
        size_t len = i < text.len && ascii_in(text.data[i], "{$") ? reference_len(span_skip(text, i)) : 0;

        if (!len && i < text.len)
            continue;
        if (i - start > longest.len)
            longest = span_make(text.data + start, i - start);
        start = i + len;
        i = len ? start - 1 : i;
    }
    return longest;
}

/* Whether a short text is a number, or a word such as "dev", "postgres" or "change-me". */
static bool is_short_word(struct span text)
{
    size_t digits = 0, signs = 0;

    if (text.len >= KEY_SHAPES_MIN_BYTES)
        return false;
    for (size_t i = 0; i < text.len; i++) {
        digits += ascii_is_digit(text.data[i]);
        signs += !ascii_is_alnum(text.data[i]) && !ascii_in(text.data[i], "-_.:, ");
    }
    return text.len < PASSWORD_MIN_BYTES || digits == text.len || (!digits && !signs && key_shapes_is_words(text));
}

bool guess_is_path(struct span text)
{
    struct span stem = text, ending = span_take_last(&stem, '.');

    /* A key in base64 may start with a slash too. */
    return span_starts(text, "./") || span_starts(text, "../") || span_starts(text, "~/") ||
           (span_starts(text, "/") && key_shapes_is_words(text)) ||
           (ending.len < text.len && span_among(ending, FILE_ENDINGS));
}

static bool is_public_value(struct span value)
{
    FOR_EACH_PART (start, SPAN(PUBLIC_STARTS), ' ')
        if (span_equal(span_head(value, start.len), start))
            return true;
    return span_starts(value, "-----BEGIN ") && !span_contains(value, SPAN("PRIVATE"));
}

static bool judge(enum name_kind kind, struct span value, enum guess_doubt doubt, struct span *part)
{
    if (kind < (doubt == GUESS_SURE ? NAME_SURE : NAME_DOUBTFUL))
        return false;
    *part = key_shapes_bare(literal_of(value));
    if (is_short_word(*part) || guess_is_path(*part) || is_public_value(*part) ||
        (doubt == GUESS_SURE && span_contains(*part, SPAN(KEY_SHAPES_PLACEHOLDER_MARK))))
        return false;
    if (doubt == GUESS_SURE)
        return part->len >= KEY_SHAPES_MIN_BYTES && !key_shapes_is_words(*part);
    return kind == NAME_SURE || (part->len >= RANDOM_MIN_BYTES && !key_shapes_is_words(*part));
}

/* People leave "/", "#", "@" and "'" in a password unescaped. */
struct guessed_url guess_split_url(struct span text)
{
    struct span word = span_until(span_head(text, URL_MAX_BYTES), " \t\r\n\""), login = span_until(word, "/,");

    span_take_last(&login, '@');

    struct span all = span_head(word, login.len + span_until(span_skip(word, login.len), "'").len);
    struct span authority = span_until(all, "/?");
    struct span name, port;
    struct guessed_url url = { 0 };
    uint64_t number;

    bool is_cut_short = !span_has(authority, '@') && authority_split(authority, &name, &port) &&
                        !span_to_number(port, UINT16_MAX, &number);

    url.password = is_cut_short && !span_contains(all, SPAN("://")) ? all : authority;
    all = span_skip(all, (size_t)(span_take_last(&url.password, '@').data - all.data));
    url.has_password = span_has(url.password, ':');
    url.user = span_next(&url.password, ':');
    authority = span_until(all, "/?;");
    authority_split(authority, &url.host, &port);
    url.path = span_until(span_skip(all, authority.len + 1), "?#");
    return url;
}

bool guess_is_this_machine(struct span host)
{
    struct address address;
    struct name name;

    if (address_parse(host, &address))
        return address_is_loopback(&address) || span_is(host, "0.0.0.0");
    return name_parse(host, &name) &&
           (span_among(span_of(name.text), "localhost " NAME_OF_HOST) || name_is_below(name.text, "localhost"));
}

static bool guess_in_url(struct span name, const struct guessed_url *url, enum guess_doubt doubt, struct span *part)
{
    enum name_kind kind = guess_name_kind(name);

    if (url->has_password && judge(NAME_SURE, url->password, doubt, part))
        return true;
    /* A token often stands in for the user name. The token in an error tracker's DSN is public. */
    if (kind != NAME_PUBLIC && !span_contains_nocase(name, "dsn") && url->user.len >= KEY_SHAPES_MIN_BYTES &&
        judge(NAME_SURE, url->user, GUESS_SURE, part))
        return true;

    /* Whoever knows a webhook's or an RPC endpoint's URL can use it, so its path is a credential. */
    bool is_capability = kind == NAME_SURE || span_contains_nocase(name, "hook") || span_contains_nocase(name, "rpc") ||
                         span_contains_nocase(url->host, "hook") || span_contains_nocase(url->path, "webhook");
    return is_capability && kind != NAME_PUBLIC && judge(NAME_SURE, url->path, GUESS_SURE, part);
}

/* NAME=VALUE and "NAME": "VALUE" within a value, as in a query, a connection string, a list of flags or JSON. */
static bool guess_in_pairs(struct span text, enum guess_doubt doubt, struct span *part)
{
    for (size_t i = 1; i < text.len; i++) {
        bool is_json = text.data[i] == ':' && text.data[i - 1] == '"';
        size_t end = i - is_json, start = end;

        if (!is_json && text.data[i] != '=')
            continue;
        while (start && end - start < PAIR_NAME_MAX_BYTES &&
               (ascii_is_alnum(text.data[start - 1]) || ascii_in(text.data[start - 1], "_-.")))
            start--;

        struct span value = span_head(span_skip(text, i + 1), URL_MAX_BYTES);
        enum name_kind kind = guess_name_kind(span_make(text.data + start, end - start));
        if (kind < NAME_DOUBTFUL)
            continue;
        value = is_json ? span_trim(value) : value;
        value = span_eat(&value, "\"")  ? span_until(value, "\"")
                : span_eat(&value, "'") ? span_until(value, "'")
                                        : span_until(value, is_json ? ",} \n" : "&;, \t\n\"'");
        if (!span_contains(value, SPAN("://")) && judge(kind, value, doubt, part))
            return true;
    }
    return false;
}

static bool guess_key(enum name_kind kind, struct span value, struct span *part)
{
    for (struct span rest = value; key_shapes_find_key(rest, part);) {
        /* Google's keys for browsers and the tokens of anonymous roles have the shape of private ones. */
        if (kind != NAME_PUBLIC || !(span_starts(*part, "AIza") || span_starts(*part, "eyJ"))) {
            *part = span_contains(value, SPAN("PRIVATE KEY")) ? value : *part;
            return true;
        }
        rest = span_skip(rest, (size_t)(part->data - rest.data) + part->len);
    }
    return false;
}

bool guess_credential(struct span name, struct span value, enum guess_doubt doubt, struct span *part)
{
    enum name_kind kind = guess_name_kind(name);
    struct span rest = value;
    bool is_url = false, is_local = false;

    if (guess_key(kind, value, part))
        return true;
    while (span_cut(&rest, SPAN("://"), NULL)) {
        struct span scheme = span_head(value, value.len - rest.len - strlen("://"));
        struct guessed_url url = guess_split_url(rest);

        if (!is_url && span_until(span_head(scheme, PAIR_NAME_MAX_BYTES), " \"=").len == scheme.len) {
            is_url = true;
            is_local = guess_is_this_machine(url.host);
        }
        if (!guess_is_this_machine(url.host) && guess_in_url(name, &url, doubt, part))
            return true;
    }
    if ((!is_url && judge(kind, value, doubt, part)) ||
        (!is_local && kind != NAME_PUBLIC && guess_in_pairs(value, doubt, part)))
        return true;
    /* Search encodings only if no key is there in plain: a key accepted as public above would be found again. */
    *part = literal_of(value);
    return !key_shapes_find_key(value, &(struct span){ 0 }) && encoded_search_key(*part);
}
