#include "credential/redact.h"

/* Some services take the token as the login. */
#define NETRC_CREDENTIALS "login user password passwd account"
#define NETRC_KEYWORDS NETRC_CREDENTIALS " machine default macdef port"

/* Whether the value is only ${NAME} or ${NAME?}. In ${NAME:-default}, the default may be a credential. */
static bool is_reference(struct span value)
{
    return span_eat(&value, "${") && span_among(span_skip(value, span_word(value, "_").len), "} ?}");
}

bool redact_login_is_harmless(struct span login, struct span scheme)
{
    struct span password = login, user = span_next(&password, ':');

    /* Over SSH a lone user name is needed, and is no credential; over HTTP it is often a token. */
    return user.len == login.len ? span_ends(scheme, "ssh") || is_reference(user) : is_reference(password);
}

static bool add_without_logins(struct span text, struct buf *out)
{
    bool changed = false;

    for (struct span before; span_cut(&text, SPAN("://"), &before);) {
        struct span authority = span_until(text, "/ \t\""), login = authority, host = span_take_last(&login, '@');

        buf_add(out, before);
        buf_add_string(out, "://");
        if (host.len < authority.len && !redact_login_is_harmless(login, before)) {
            text = span_skip(text, login.len + 1);
            changed = true;
        }
    }
    buf_add(out, text);
    return changed;
}

static bool names_credential(struct span key)
{
    key = span_unquote(span_trim(key));
    return span_eat_ending(&key,
                           "token password passwd passphrase pass secret _auth extraheader apikey api_key api-key");
}

static bool is_credential(struct span key, struct span value)
{
    if (value.len == 0 || is_reference(span_unquote(value)))
        return false;
    return names_credential(key) || span_contains_nocase(value, "password=") || span_contains_nocase(value, "token=") ||
           span_contains(value, SPAN("PRIVATE KEY"));
}

/* The key ends at the first "=", or in the style of "password: x" at a colon and a space. */
static struct span key_of(struct span line)
{
    struct span key = span_until(line, "="), short_key = span_until(line, ":");

    return short_key.len < key.len && span_is_nocase(span_trim(short_key), "password") ? short_key : key;
}

struct span redact_take_line(struct span *text, struct span *end)
{
    struct span line = span_take_until(text, "\r\n");

    *end = span_head(*text, span_starts(*text, "\r\n") ? 2 : 1);
    *text = span_skip(*text, end->len);
    return line;
}

/* In Python's config files, lines indented further than a key continue its value. In git's, such lines are keys. */
static bool continues_value(struct span line, struct span key)
{
    struct span content = span_trim(line);

    if (content.len == 0 || content.data - line.data <= span_trim(key).data - key.data || content.data[0] == '[')
        return false;
    while (span_ends(content, "="))
        content.len--;
    return !span_has(content, '=');
}

bool redact_settings(struct span text, struct buf *out)
{
    bool changed = false;

    while (text.len) {
        struct span end, line = redact_take_line(&text, &end), key = key_of(line);
        struct span value = span_trim(span_skip(line, key.len + 1));
        bool is_blanked = is_credential(key, value);

        changed |= add_without_logins(is_blanked ? span_head(line, key.len + 1) : line, out) || is_blanked;
        while (is_blanked && span_ends(value, "\\") && text.len)
            value = span_trim(redact_take_line(&text, &end));
        buf_add(out, end);
        while (key.len < line.len && names_credential(key) && continues_value(span_until(text, "\r\n"), key)) {
            redact_take_line(&text, &end);
            changed = true;
        }
    }
    return changed;
}

/* Quotes count only around a value, and only within a line: a stray one must not hide the keywords after it. */
static struct span take_word(struct span *rest, bool is_value)
{
    struct span word = span_until(*rest, " \t\r\n");

    if (is_value && span_starts(word, "\"")) {
        for (word.len = 1; word.len < rest->len && !ascii_in(rest->data[word.len], "\"\r\n"); word.len++)
            word.len +=
                rest->data[word.len] == '\\' && span_until(span_head(span_skip(*rest, word.len + 1), 1), "\r\n").len;
        word.len += span_starts(span_skip(*rest, word.len), "\"");
    }
    *rest = span_skip(*rest, word.len);
    return word;
}

static bool is_keyword(struct span word, const char *keywords)
{
    span_eat_all(&word, "#");
    return span_among_nocase(span_unquote(word), keywords);
}

/*
 * Programs disagree on netrc's comments, quotes and escapes, and a comment may end in "login". So a keyword always
 * counts, even where it is also taken as a value, and a value runs to the next keyword or the end of its line.
 */
enum netrc_part redact_take_netrc(struct netrc_reader *reader, struct span *part)
{
    *part = span_eat_all(&reader->rest, " \t\r\n");
    if (span_until(*part, "\r\n").len < part->len)
        reader->is_in_value = reader->is_in_line = false;
    if (part->len)
        return NETRC_SPACE;
    *part = take_word(&reader->rest, reader->wants_value);

    bool is_key = is_keyword(*part, NETRC_KEYWORDS), is_value = reader->wants_value && (reader->is_in_line || !is_key);
    reader->is_in_value = is_value || (reader->is_in_value && !is_key);
    reader->wants_value = is_keyword(*part, NETRC_CREDENTIALS);
    reader->is_in_line = true;
    return is_value ? NETRC_VALUE : reader->is_in_value ? NETRC_MORE_VALUE : is_key ? NETRC_KEYWORD : NETRC_OTHER;
}

bool redact_netrc(struct span text, struct buf *out)
{
    bool changed = false;

    for (struct netrc_reader reader = { text }; reader.rest.len;) {
        struct span part;
        enum netrc_part kind = redact_take_netrc(&reader, &part);

        buf_add(out, kind == NETRC_VALUE ? SPAN("\"\"") : kind == NETRC_MORE_VALUE ? SPAN("") : part);
        changed |= kind == NETRC_VALUE;
    }
    return changed;
}
