#include "credential/minted/swap.h"

#include "base/encoding.h"
#include "credential/brokered/credential_header.h"
#include "credential/minted/fields.h"
#include "credential/minted/table.h"

/* What OAuth's requests to refresh, exchange, inspect and revoke call their tokens. */
#define TOKEN_PARAMETERS "refreshtoken accesstoken token idtoken idtokenhint subjecttoken actortoken assertion"

/* The text in which a header's placeholders lie: a Basic login, decoded into `login`, or else the value itself. */
static struct span text_of(const struct http_field *field, struct buf *login)
{
    struct span digits = field->value;

    if (span_eat(&digits, "Basic ") && base64_decode(login, digits))
        return buf_span(login);
    buf_clear(login);
    return field->value;
}

static bool is_owned(const struct minted *minted, const struct spec_secret *owner)
{
    return strcmp(minted->owner, owner->name) == 0;
}

static bool mentions(struct span text, const struct spec_secret *owner)
{
    const struct minted *minted;

    for (size_t at; (minted = minted_find_in(text, &at)); text = span_skip(text, at + minted->placeholder.len))
        if (is_owned(minted, owner))
            return true;
    return false;
}

bool minted_is_mentioned(const struct spec_secret *owner, const struct http_head *request)
{
    if (minted_is_empty())
        return false;
    FOR_EACH (const struct http_field, field, request->fields, request->field_count) {
        AUTO_BUF struct buf login = { 0 };

        if (mentions(text_of(field, &login), owner) || login.failed)
            return true;
    }
    return mentions(request->target, owner);
}

static struct span without_stale_cookies(struct http_head *request, struct span cookies)
{
    AUTO_BUF struct buf kept = { 0 };

    FOR_EACH_PART (cookie, cookies, ';')
        if (!minted_has_stale(cookie))
            buf_printf(&kept, "%s%.*s", buf_len(&kept) ? "; " : "", SPAN_ARG(span_trim(cookie)));
    return http_head_keep(request, &kept);
}

bool minted_drop_stale(struct http_head *request)
{
    size_t kept = 0;
    bool has_stale = false;

    for (size_t i = 0; i < request->field_count; i++) {
        struct http_field field = request->fields[i];
        AUTO_BUF struct buf login = { 0 };
        bool is_stale = minted_has_stale(text_of(&field, &login)) && header_carries_credentials(field.name);

        request->scratch.failed |= login.failed;
        has_stale |= is_stale;
        if (is_stale && span_is_nocase(field.name, "cookie"))
            is_stale = (field.value = without_stale_cookies(request, field.value)).len == 0;
        if (!is_stale)
            request->fields[kept++] = field;
    }
    request->field_count = kept;
    return has_stale;
}

static bool may_be_sent(const struct minted *minted, const struct spec_secret *owner)
{
    return minted && is_owned(minted, owner) && (minted->kind == MINTED_TOKEN || minted->kind == MINTED_COOKIE);
}

/* With `add` to write each value. Returns whether there was one. */
static bool add_swapped(struct buf *out, struct span text, const struct spec_secret *owner,
                        void (*add)(struct buf *, struct span))
{
    const struct minted *minted;
    bool has_swapped = false;

    for (size_t at; (minted = minted_find_in(text, &at)); text = span_skip(text, at + minted->placeholder.len)) {
        buf_add(out, span_head(text, at));
        if (!may_be_sent(minted, owner) || !span_fits_in_header(minted->value)) {
            buf_add(out, minted->placeholder);
            continue;
        }
        add(out, minted->value);
        minted_note_use(minted);
        has_swapped = true;
    }
    buf_add(out, text);
    return has_swapped;
}

static bool swap_in_field(const struct spec_secret *owner, struct http_head *request, struct http_field *field)
{
    AUTO_BUF struct buf login = { 0 };
    AUTO_BUF struct buf swapped = { 0 };
    struct span text = text_of(field, &login);

    if (field->is_for_this_hop || !mentions(text, owner) || !header_takes_secret(field->name, owner) ||
        !add_swapped(&swapped, text, owner, buf_add))
        return false;
    if (buf_len(&login)) {
        buf_clear(&login);
        buf_add_string(&login, "Basic ");
        base64_encode(&login, buf_span(&swapped));
        login.failed |= swapped.failed;
    }
    field->value = http_head_keep(request, buf_len(&login) ? &login : &swapped);
    field->holds_secret = true;
    return true;
}

static bool swap_in_query(const struct spec_secret *owner, struct http_head *request)
{
    struct span path = span_until(request->target, "?");
    AUTO_BUF struct buf target = { 0 };

    buf_add(&target, path);
    if (!add_swapped(&target, span_skip(request->target, path.len), owner, percent_encode))
        return false;
    request->target = http_head_keep(request, &target);
    request->target_holds_secret = true;
    return true;
}

bool minted_swap_in_head(const struct spec_secret *owner, struct http_head *request)
{
    if (minted_is_empty())
        return false;

    bool has_swapped = (owner->places & PLACE_QUERY) && swap_in_query(owner, request);
    FOR_EACH (struct http_field, field, request->fields, request->field_count)
        has_swapped |= swap_in_field(owner, request, field);
    return has_swapped;
}

bool minted_swap_in_body(const struct spec_secret *owner, struct buf *body, struct buf *refresh_token)
{
    struct span rest = buf_span(body);
    struct field_reader reader = fields_begin(rest, fields_guess_syntax(rest));
    AUTO_BUF struct buf swapped = { 0 };

    for (struct named_field field; reader.syntax != FIELDS_IN_XML && fields_next(&reader, &field) == 1;) {
        AUTO_BUF struct buf value = { 0 };

        if (!field.is_top || !field_is(&field.name, TOKEN_PARAMETERS))
            continue;
        field_unescape(&value, field.value, reader.syntax);

        const struct minted *minted = minted_find(buf_span(&value));
        if (!may_be_sent(minted, owner))
            continue;

        size_t at = (size_t)(field.value.data - rest.data);
        buf_add(&swapped, span_head(rest, at));
        rest = span_skip(rest, at + field.value.len);
        (reader.syntax == FIELDS_IN_JSON ? json_escape : percent_encode)(&swapped, minted->value);
        minted_note_use(minted);
        if (field_is(&field.name, "refreshtoken") && !buf_len(refresh_token))
            buf_add(refresh_token, minted->placeholder);
    }
    if (rest.len == buf_len(body))
        return false;
    buf_add(&swapped, rest);
    buf_clear(body);
    buf_add(body, buf_span(&swapped));
    body->failed |= swapped.failed;
    return true;
}
