#include "keeper/host/redact.h"

static bool is_reference(struct span value)
{
    return span_starts(value, "${") && span_until(value, "}").len == value.len - 1;
}

static bool add_without_logins(struct span text, struct buf *out)
{
    bool changed = false;

    for (const char *mark; text.len && (mark = memmem(text.data, text.len, "://", 3));) {
        struct span before = span_head(text, (size_t)(mark - text.data) + 3);

        buf_add(out, before);
        text = span_skip(text, before.len);

        struct span authority = span_until(text, "/ \t\"'");
        const char *at = authority.len ? memrchr(authority.data, '@', authority.len) : NULL;
        struct span login = span_head(authority, at ? (size_t)(at - authority.data) : 0);
        /* Over SSH a lone user name is needed, and is no credential; over HTTP it is often a token. */
        if (at && (span_has(login, ':') || !span_ends(before, "ssh://"))) {
            text = span_skip(text, login.len + 1);
            changed = true;
        }
    }
    buf_add(out, text);
    return changed;
}

static bool is_credential(struct span key, struct span value)
{
    static const char *const endings[] = { "token", "password", "pass", "secret", "_auth", "extraheader", "apikey" };

    if (value.len == 0 || is_reference(value))
        return false;
    for (size_t i = 0; i < COUNT(endings); i++)
        if (key.len >= strlen(endings[i]) && span_is_nocase(span_skip(key, key.len - strlen(endings[i])), endings[i]))
            return true;
    return span_contains_nocase(value, "password=") || span_contains(value, SPAN("PRIVATE KEY"));
}

/* The key ends at the first "=", or in the style of "password: x" at a colon and a space. */
static struct span key_of(struct span line)
{
    struct span key = span_until(line, "="), short_key = span_until(line, ":");

    return short_key.len < key.len && span_is_nocase(span_trim(short_key), "password") ? short_key : key;
}

bool redact_settings(struct span text, struct buf *out)
{
    bool changed = false;

    while (text.len) {
        bool has_end = span_has(text, '\n');
        struct span line = span_next(&text, '\n'), key = key_of(line), value = span_trim(span_skip(line, key.len + 1));

        if (is_credential(span_trim(key), value)) {
            add_without_logins(span_head(line, key.len + 1), out);
            while (span_ends(value, "\\") && text.len)
                value = span_trim(span_next(&text, '\n'));
            changed = true;
        } else {
            changed |= add_without_logins(line, out);
        }
        if (has_end)
            buf_add_char(out, '\n');
    }
    return changed;
}

static struct span take_word(struct span *text)
{
    struct span word = span_until(*text, " \t\r\n");

    if (span_starts(word, "\"")) {
        for (word.len = 1; word.len < text->len && text->data[word.len] != '"';)
            word.len += text->data[word.len] == '\\' ? 2 : 1;
        word = span_head(*text, word.len + 1);
    }
    *text = span_skip(*text, word.len);
    return word;
}

bool redact_netrc(struct span text, struct buf *out)
{
    bool changed = false, blank_next = false;

    while (text.len) {
        struct span word = take_word(&text);

        if (word.len == 0) {
            buf_add_char(out, text.data[0]);
            text = span_skip(text, 1);
            continue;
        }
        buf_add(out, blank_next ? SPAN("\"\"") : word);
        changed |= blank_next;
        /* Some services take the token as the login. */
        blank_next = !blank_next && span_among_nocase(word, "login password account");
    }
    return changed;
}
