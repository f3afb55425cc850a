#include "credential/minted/swap.h"

#include "base/encoding.h"
#include "credential/brokered/credential_header.h"
#include "credential/minted/fields.h"
#include "credential/minted/table.h"

/* What OAuth's requests to refresh, exchange, inspect and revoke call their tokens. */
#define TOKEN_PARAMETERS "refreshtoken accesstoken token idtoken idtokenhint subjecttoken actortoken assertion"

/* A client sends a cookie unasked, to every path and perhaps to a whole domain, so that is no misuse. */
static bool mentions(struct span text, const struct spec_secret *owner)
{
    const struct minted *minted;

    for (size_t at; (minted = minted_find_in(text, &at)); text = span_skip(text, at + minted->placeholder.len))
        if (minted->kind != MINTED_COOKIE && span_among(span_of(owner->name), minted->owners))
            return true;
    return false;
}

bool minted_is_mentioned(const struct spec_secret *owner, const struct http_head *request)
{
    if (!minted_has_tokens())
        return false;
    FOR_EACH (const struct http_field, field, request->fields, request->field_count) {
        AUTO_BUF struct buf login = { 0 };

        if (mentions(header_open(field, &login), owner) || login.failed)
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
        bool is_stale = minted_has_stale(header_open(&field, &login)) && header_carries_credentials(field.name);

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

/* Whether each of its owners is bound, and may be in `places` and in `field`, which may be NULL. */
static bool may_be_sent(const struct hook_call *call, const struct minted *minted, unsigned places,
                        const struct http_field *field)
{
    FOR_EACH_PART (name, span_of(minted->owners), ' ') {
        const struct spec_secret *owner = spec_find_secret(call->spec, name);

        if (!owner || !strv_has_span(call->bound, name) || (places & ~owner->places) ||
            (field && !header_takes_secret(field->name, owner)))
            return false;
    }
    return minted->kind == MINTED_TOKEN || minted->kind == MINTED_COOKIE;
}

static void note_use(struct hook_call *call, const struct minted *minted)
{
    minted_note_use(minted);
    call->gateway->note_use(call, minted->owners);
}

/* For the text of `field` or, without one, the query. Returns whether it swapped anything. */
static bool add_swapped(struct hook_call *call, const struct http_field *field, struct span text, struct buf *out)
{
    const struct minted *minted;
    bool has_swapped = false;

    for (size_t at; (minted = minted_find_in(text, &at)); text = span_skip(text, at + minted->placeholder.len)) {
        buf_add(out, span_head(text, at));
        if (!may_be_sent(call, minted, field ? 0 : PLACE_QUERY, field) || !span_fits_in_header(minted->value)) {
            buf_add(out, minted->placeholder);
            continue;
        }
        (field ? buf_add : percent_encode)(out, minted->value);
        note_use(call, minted);
        has_swapped = true;
    }
    if (has_swapped)
        buf_add(out, text);
    return has_swapped;
}

static void swap_in_field(struct hook_call *call, struct http_field *field)
{
    AUTO_BUF struct buf login = { 0 };
    AUTO_BUF struct buf swapped = { 0 };

    if (!field->is_for_this_hop && add_swapped(call, field, header_open(field, &login), &swapped))
        header_put_swapped(call->head, field, &swapped, buf_len(&login));
}

static void swap_in_query(struct hook_call *call)
{
    struct http_head *request = call->head;
    struct span path = span_until(request->target, "?");
    AUTO_BUF struct buf target = { 0 };

    buf_add(&target, path);
    if (!add_swapped(call, NULL, span_skip(request->target, path.len), &target))
        return;
    request->target = http_head_keep(request, &target);
    request->target_holds_secret = true;
}

void minted_swap_in_head(struct hook_call *call)
{
    if (minted_is_empty())
        return;
    if (call->secret->places & PLACE_QUERY)
        swap_in_query(call);
    FOR_EACH (struct http_field, field, call->head->fields, call->head->field_count)
        swap_in_field(call, field);
}

static struct span parent_of(struct span endpoint)
{
    span_take_last(&endpoint, '/');
    return endpoint;
}

/* A server may store a body as it is, under a name that the guest chooses, so a login word alone proves nothing. */
static bool goes_back_to_issuer(const struct minted *minted, const struct purpose *purpose, struct span endpoint)
{
    struct span parent = parent_of(endpoint);
    bool is_near =
        parent.len && (span_equal(parent, minted->endpoint) || span_equal(parent, parent_of(minted->endpoint)));

    return endpoint.len &&
           (span_equal(endpoint, minted->endpoint) || (purpose->ends_in_login && (purpose->is_only_login || is_near)));
}

void minted_swap_in_body(struct hook_call *call, const struct purpose *purpose, struct span endpoint,
                         struct buf *refresh_token)
{
    struct buf *body = call->body;
    struct span rest = buf_span(body);
    struct field_reader reader = fields_begin(rest, fields_guess_syntax(rest));
    AUTO_BUF struct buf swapped = { 0 };

    for (struct named_field field; reader.syntax != FIELDS_IN_XML && fields_next(&reader, &field) == 1;) {
        AUTO_BUF struct buf value = { 0 };

        if (!field.is_top || !field_is(&field.name, TOKEN_PARAMETERS))
            continue;
        field_unescape(&value, field.value, reader.syntax);

        const struct minted *minted = minted_find(buf_span(&value));
        if (!minted || !may_be_sent(call, minted, 0, NULL) || !goes_back_to_issuer(minted, purpose, endpoint))
            continue;

        size_t at = (size_t)(field.value.data - rest.data);
        buf_add(&swapped, span_head(rest, at));
        rest = span_skip(rest, at + field.value.len);
        (reader.syntax == FIELDS_IN_JSON ? json_escape : percent_encode)(&swapped, minted->value);
        note_use(call, minted);
        if (field_is(&field.name, "refreshtoken") && !buf_len(refresh_token))
            buf_add(refresh_token, minted->placeholder);
    }
    if (rest.len == buf_len(body))
        return;
    buf_add(&swapped, rest);
    buf_clear(body);
    buf_add(body, buf_span(&swapped));
    body->failed |= swapped.failed;
}
