#include "credential/login/tokens.h"

#include "base/json_scan.h"
#include "credential/guess.h"
#include "credential/minted/jwt.h"
#include "credential/placeholder.h"
#include "spec/key_shapes.h"

#include <inttypes.h>
#include <stdio.h>

#define FACT_GUEST_TEXT "text"
#define FACT_PLACE "place"
#define LABEL_MAX_BYTES 32

/* The names of parts. A fact of the same name has what precedes a JWT's signature. */
static const char *const names[] = {
    [TOKEN_ACCESS] = "access_token",
    [TOKEN_REFRESH] = "refresh_token",
    [TOKEN_ID] = "id_token",
    [HOLDS_CLIENT_SECRET] = "client_secret",
};

struct login_splitter {
    const struct spec *spec;
    struct spec_secret *secret;
    size_t other_count;
    int failure;
};

static struct span secret_end_of(struct span value)
{
    return jwt_signature(value).len ? jwt_signature(value) : value;
}

static void add_core(const struct spec_secret *secret, const char *name, struct buf *out)
{
    placeholder_add_for_part(out, secret, name, SPAN(""));
}

/* It is no shorter than the value, so that a file in which it masks the value keeps its core. */
static void make_placeholder(const struct spec_secret *secret, const char *name, struct span value, struct buf *out)
{
    AUTO_BUF struct buf core = { 0 };

    add_core(secret, name, &core);
    out->failed |= core.failed;
    if (jwt_signature(value).len) {
        jwt_add_placeholder(out, value, buf_span(&core));
        return;
    }
    buf_add(out, key_shapes_prefix(value));
    buf_add(out, buf_span(&core));
    while (buf_len(out) < value.len && !out->failed)
        buf_add(out, span_head(buf_span(&core), value.len - buf_len(out)));
}

static bool is_sought_already(const struct spec *spec, const struct spec_secret *secret, struct span value)
{
    FOR_EACH (const struct spec_secret, other, spec->secrets, spec->secret_count)
        if (secret_stays_outside(other) && secret_has_sought(other, value))
            return true;
    return secret_has_sought(secret, value);
}

static void add_part(struct login_splitter *splitter, const char *name, struct span value)
{
    AUTO_BUF struct buf placeholder = { 0 };
    size_t public_len = value.len - secret_end_of(value).len;

    make_placeholder(splitter->secret, name, value, &placeholder);
    if (splitter->failure == 0)
        splitter->failure = placeholder.failed ? -ENOMEM
                                               : secret_add_part(splitter->secret, name, secret_end_of(value),
                                                                 span_skip(buf_span(&placeholder), public_len));
}

static int add_own_parts(struct login_splitter *splitter, const struct login_file *file, struct error *error)
{
    for (unsigned role = 0; role < COUNT(names); role++) {
        AUTO_BUF struct buf text = { 0 };

        login_file_get(file, role, &text);
        if (text.failed)
            return error_memory(error);

        struct span value = buf_span(&text);
        if (!value.len)
            continue;
        if (role < TOKEN_COUNT && (value.len < KEY_SHAPES_MIN_BYTES || !login_token_is_valid(value)))
            return error_refuse(error,
                                "its %s cannot be brokered, which takes one word of %d bytes to 16 KiB; log in again, "
                                "or hand the guest the file with --show",
                                names[role], KEY_SHAPES_MIN_BYTES);
        add_part(splitter, names[role], value);
        strv_set(&splitter->secret->facts, span_of(names[role]),
                 span_head(value, value.len - secret_end_of(value).len));
    }
    return 0;
}

/* Only the credential itself is searched for elsewhere, and not the rest of a URL or a command that it stands in. */
static void hide_other(struct login_splitter *splitter, const struct login_field *field, struct buf *out)
{
    AUTO_BUF struct buf value = { 0 };
    AUTO_BUF struct buf placeholder = { 0 };
    char name[LABEL_MAX_BYTES];
    struct span part;

    snprintf(name, sizeof(name), "other%zu", ++splitter->other_count);
    json_unescape(&value, field->text);
    if (field->role == HOLDS_OTHER_SECRET && guess_credential(field->key, buf_span(&value), GUESS_LIKELY, &part) &&
        part.len >= KEY_SHAPES_MIN_BYTES && !is_sought_already(splitter->spec, splitter->secret, secret_end_of(part)))
        add_part(splitter, name, part);
    make_placeholder(splitter->secret, name, buf_span(&value), &placeholder);
    buf_add(out, buf_span(&placeholder));
    out->failed |= value.failed || placeholder.failed;
}

static bool hide_field(void *context, const struct login_field *field, struct buf *out)
{
    struct login_splitter *splitter = context;

    if (field->role > HOLDS_MAYBE_SECRET || !field->is_string || !field->text.len)
        return false;
    buf_add_char(out, '"');
    if (field->role < COUNT(names))
        login_add_placeholder(splitter->secret, field->role, out);
    else
        hide_other(splitter, field, out);
    buf_add_char(out, '"');
    return true;
}

static void name_place(const struct login_file *file, char text[LABEL_MAX_BYTES])
{
    snprintf(text, LABEL_MAX_BYTES, "%" PRIx64, file->place);
}

int login_split(const struct spec *spec, struct spec_secret *secret, const struct login_file *file, struct error *error)
{
    struct login_splitter splitter = { spec, secret };
    AUTO_BUF struct buf text = { 0 };
    char place[LABEL_MAX_BYTES];
    int r = add_own_parts(&splitter, file, error);

    if (r < 0)
        return r;
    login_file_rewrite(file, hide_field, &splitter, &text);
    buf_add_char(&text, '\n');
    if (splitter.failure == -E2BIG)
        return error_refuse(error, "it has more than %d credentials; remove some", SECRET_MAX_PARTS);
    if (splitter.failure == -EAGAIN)
        return error_refuse(error, "its tokens cannot be locked in memory; raise the limit that 'ulimit -l' shows");
    if (splitter.failure < 0 || text.failed)
        return error_memory(error);
    FOR_EACH_SOUGHT (part, secret)
        if (span_contains(buf_span(&text), secret_expose(part.value)))
            return error_refuse(error, "it has a credential in a key or a setting too, which the guest would read; "
                                       "take that out");
    name_place(file, place);
    strv_set(&secret->facts, SPAN(FACT_PLACE), span_of(place));
    strv_set(&secret->facts, SPAN(FACT_GUEST_TEXT), buf_span(&text));
    return 0;
}

const char *login_guest_text(const struct spec_secret *secret)
{
    return secret->kind == SECRET_KIND_login ? strv_get(&secret->facts, FACT_GUEST_TEXT) : NULL;
}

bool login_is_in(const struct spec_secret *secret, const struct login_file *file)
{
    char place[LABEL_MAX_BYTES];

    name_place(file, place);
    return span_is(span_of(strv_get(&secret->facts, FACT_PLACE)), place);
}

const struct secret_part *login_part(const struct spec_secret *secret, unsigned role)
{
    return secret_find_part(secret, names[role]);
}

static void add_whole(const struct spec_secret *secret, unsigned role, bool is_real, struct buf *out)
{
    const struct secret_part *part = login_part(secret, role);

    if (!part)
        return;
    buf_add(out, span_of(strv_get(&secret->facts, names[role])));
    buf_add(out, is_real ? secret_expose(part->value) : span_of(part->placeholder));
}

void login_add_token(const struct spec_secret *secret, unsigned role, struct buf *out)
{
    add_whole(secret, role, true, out);
}

void login_add_placeholder(const struct spec_secret *secret, unsigned role, struct buf *out)
{
    add_whole(secret, role, false, out);
}

/* "=" may pad the header or the claims of a JWT, and otherwise comes between a name and its value. */
static bool is_in_placeholder(struct span text, size_t index)
{
    struct span rest = span_skip(text, index);

    return ascii_is_alnum(rest.data[0]) || ascii_in(rest.data[0], "-_.") || span_starts(rest, "=.") ||
           span_starts(rest, "==.");
}

struct span login_find_placeholder(const struct spec_secret *secret, unsigned role, struct span text)
{
    AUTO_BUF struct buf core = { 0 };
    struct span rest = text, before;

    if (!span_contains(text, SPAN(KEY_SHAPES_PLACEHOLDER_MARK)))
        return SPAN("");
    add_core(secret, names[role], &core);
    if (core.failed || !span_cut(&rest, buf_span(&core), &before))
        return SPAN("");

    size_t start = before.len, end = text.len - rest.len + span_word(rest, "").len;
    while (start && is_in_placeholder(text, start - 1))
        start--;
    return span_make(text.data + start, end - start);
}

bool login_mentions(const struct spec_secret *secret, struct span text)
{
    for (unsigned role = 0; role < COUNT(names) && secret->kind == SECRET_KIND_login; role++)
        if (login_find_placeholder(secret, role, text).len)
            return true;
    return false;
}
