#include "credential/postgres/startup.h"

#include "base/encoding.h"
#include "base/text.h"
#include "base/wire.h"
#include "credential/postgres/facts.h"

#define MAJOR_VERSION 3
#define REQUEST_CODE(number) (1234U << 16 | (number))
#define CANCEL_CODE REQUEST_CODE(5678)
#define TLS_CODE REQUEST_CODE(5679)
#define GSS_CODE REQUEST_CODE(5680)
/* The length, the code and the server's process id. */
#define CANCEL_HEADER_BYTES 12
#define BLANKS " \t\r\n\v\f"

bool startup_may_begin(struct span bytes)
{
    static const char versions[][2] = { { 0, 2 }, { 0, MAJOR_VERSION }, { 1234 >> 8, (char)(1234 & 0xff) } };
    /* Other servers of this protocol take longer packets than PostgreSQL does, so only the length's top byte tells. */
    struct span top = span_head(bytes, 1), version = span_head(span_skip(bytes, 4), 2);

    for (size_t i = 0; i < COUNT(versions); i++)
        if (span_equal(top, span_make("\0", top.len)) && span_equal(version, span_make(versions[i], version.len)))
            return true;
    return false;
}

static struct startup malformed(const char *fault)
{
    return (struct startup){ .kind = STARTUP_MALFORMED, .fault = fault };
}

/* Servers differ on which of two counts, and on whether case does, so what decides a login must be there once. */
static struct startup parse_login(struct span packet, struct span rest)
{
    struct startup login = { .kind = STARTUP_LOGIN, .packet = packet, .parameters = rest };
    bool has_user = false, has_database = false;
    struct span key = { 0 }, value;

    while (span_cut(&rest, SPAN("\0"), &key) && key.len) {
        bool is_user = span_is_nocase(key, "user"), *is_there = is_user ? &has_user : &has_database;

        if (!span_cut(&rest, SPAN("\0"), &value))
            return malformed("its startup packet has a name without a value");
        if (!is_user && !span_is_nocase(key, "database"))
            continue;
        if (*is_there || !span_among(key, "user database"))
            return malformed("its startup packet names the user or the database twice, or not in lower case");
        *is_there = true;
        *(is_user ? &login.user : &login.database) = value;
    }
    if (!has_user || login.user.len == 0)
        return malformed("its startup packet names no user");
    if (key.len || rest.len)
        return malformed("its startup packet does not end where its length says");
    if (login.database.len == 0)
        login.database = login.user;
    return login;
}

struct startup startup_parse(struct span bytes)
{
    struct reader reader = reader_of(bytes);
    uint32_t len = wire_get_u32(&reader);

    if (!reader.failed && (len < 8 || len > STARTUP_MAX_BYTES))
        return malformed("its startup packet is too short, or has more than 10000 bytes");
    if (reader.failed || bytes.len < len)
        return (struct startup){ .kind = STARTUP_UNFINISHED };

    struct span packet = span_head(bytes, len);
    uint32_t code = wire_get_u32(&reader);
    if (len == 8 && (code == TLS_CODE || code == GSS_CODE))
        return (struct startup){ .kind = code == TLS_CODE ? STARTUP_ASKS_TLS : STARTUP_ASKS_GSS, .packet = packet };
    if (code == CANCEL_CODE && len > CANCEL_HEADER_BYTES && len <= CANCEL_HEADER_BYTES + STARTUP_MAX_CANCEL_KEY_BYTES)
        return (struct startup){ .kind = STARTUP_CANCEL, .packet = packet };
    if (code >> 16 != MAJOR_VERSION)
        return malformed("it does not speak version 3 of Postgres's protocol");
    return parse_login(packet, span_skip(packet, 8));
}

/* Whether a word of `options` sets something that is guarded: "-cNAME=", "--NAME=", or "NAME=" after a "-c". */
static bool is_guarded_option(struct span word)
{
    AUTO_BUF struct buf plain = { 0 };

    percent_decode(&plain, word);
    buf_replace(&plain, SPAN("\\"), SPAN(""));

    struct span rest = buf_span(&plain);
    if (!span_eat(&rest, "--") && span_starts(rest, "-"))
        span_next(&rest, 'c');

    struct span name = span_until(rest, "=");
    return plain.failed || span_among_nocase(name, POSTGRES_GUARDED_SETTINGS " session-authorization user database");
}

static bool has_word(struct span options, struct span word)
{
    while (options.len)
        if (span_equal(span_next_of(&options, BLANKS "&"), word))
            return true;
    return false;
}

/* Returns the word that the secret's own options lack, or the empty span. */
static struct span find_stray_option(struct span options, struct span own)
{
    while (options.len) {
        struct span word = span_next_of(&options, BLANKS "&");

        if (is_guarded_option(word) && !has_word(own, word))
            return word;
    }
    return SPAN("");
}

static bool is_stray_setting(struct span key, struct span value, const struct strv *facts)
{
    FOR_EACH_PART (guarded, SPAN(POSTGRES_GUARDED_SETTINGS), ' ') {
        char name[32];

        if (span_equal_nocase(key, guarded) && span_copy(guarded, name, sizeof(name)))
            return !span_equal(value, span_of(strv_get(facts, name))) &&
                   !(span_is(guarded, "replication") && span_among_nocase(value, "0 false off no"));
    }
    return false;
}

static bool keeps_to(const char *pinned, struct span asked, const char *what, struct buf *why)
{
    if (!pinned || span_is(asked, pinned))
        return true;
    buf_printf(why, "is only for the %s '", what);
    text_add_plain(why, span_of(pinned));
    buf_add_char(why, '\'');
    return false;
}

bool startup_fits(const struct startup *login, const struct strv *facts, struct buf *why)
{
    const char *user = strv_get(facts, POSTGRES_FACT_USER), *database = strv_get(facts, POSTGRES_FACT_DATABASE);

    if (!keeps_to(user, login->user, "user", why) || !keeps_to(database, login->database, "database", why))
        return false;
    for (struct span rest = login->parameters; (user || database) && rest.len > 1;) {
        struct span key = span_next(&rest, '\0'), value = span_next(&rest, '\0');
        struct span stray = span_is_nocase(key, "options")
                                ? find_stray_option(value, span_of(strv_get(facts, POSTGRES_FACT_OPTIONS)))
                                : span_head(key, is_stray_setting(key, value, facts) ? key.len : 0);

        if (stray.len) {
            buf_add_string(why, "does not have the login's setting '");
            text_add_plain(why, span_head(span_until(stray, "="), 32));
            buf_add_string(why, "', which could lead to another user or database");
            return false;
        }
    }
    return true;
}
