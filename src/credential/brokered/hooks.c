/* The swap: replaces a secret's placeholder with its value, in the parts of a request that the secret allows. */
#include "base/encoding.h"
#include "credential/brokered/credential_header.h"
#include "credential/hook.h"

enum value_encoding {
    AS_IT_IS,
    AS_JSON,
    AS_QUERY,
    AS_PATH,
};

static void add_value(struct buf *out, const struct spec_secret *secret, enum value_encoding encoding)
{
    struct span value = secret_expose(secret->value);

    if (encoding == AS_IT_IS)
        buf_add(out, value);
    else if (encoding == AS_JSON)
        json_escape(out, value);
    else /* A colon is legal in a path, and some servers look for it undecoded. */
        percent_encode_except(out, value, encoding == AS_PATH ? ":" : "");
}

static bool has_placeholder(struct span text, const struct spec_secret *secret)
{
    return span_contains(text, span_of(secret->placeholder));
}

static void add_swapped(struct buf *out, struct span text, const struct spec_secret *secret,
                        enum value_encoding encoding)
{
    for (struct span before; span_cut(&text, span_of(secret->placeholder), &before);) {
        buf_add(out, before);
        add_value(out, secret, encoding);
    }
    buf_add(out, text);
}

/* Decodes a Basic login into `credentials`. Without memory to decode, the placeholder is taken to be there. */
static bool has_in_basic(struct span value, const struct spec_secret *secret, struct buf *credentials)
{
    bool is_basic = span_eat(&value, "Basic ") && base64_decode(credentials, value);

    return credentials->failed || (is_basic && has_placeholder(buf_span(credentials), secret));
}

static bool field_mentions(const struct http_field *field, const struct spec_secret *secret)
{
    AUTO_BUF struct buf credentials = { 0 };

    return has_placeholder(field->value, secret) || has_in_basic(field->value, secret, &credentials);
}

/* Whether the head has the placeholder, plain or inside a Basic login. */
static bool is_mentioned(const struct spec_secret *secret, const struct http_head *head)
{
    for (size_t i = 0; i < head->field_count; i++)
        if (field_mentions(&head->fields[i], secret))
            return true;
    return has_placeholder(head->target, secret);
}

static bool swap_in_field(const struct spec_secret *secret, struct http_head *head, struct http_field *field)
{
    AUTO_BUF struct buf credentials = { 0 };
    AUTO_BUF struct buf swapped = { 0 };

    if (field->is_for_this_hop || !field_mentions(field, secret) || !header_takes_secret(field->name, secret))
        return false;

    bool is_basic = has_in_basic(field->value, secret, &credentials);
    if (!is_basic && !span_fits_in_header(secret_expose(secret->value)))
        return false;
    add_swapped(&swapped, is_basic ? buf_span(&credentials) : field->value, secret, AS_IT_IS);
    swapped.failed |= credentials.failed;
    header_put_swapped(head, field, &swapped, is_basic);
    return true;
}

static bool swap_in_target(const struct spec_secret *secret, struct http_head *head)
{
    if (!(secret->places & (PLACE_PATH | PLACE_QUERY)))
        return false;

    struct span path = span_until(head->target, "?"), query = span_skip(head->target, path.len);
    bool in_path = (secret->places & PLACE_PATH) && has_placeholder(path, secret);
    bool in_query = (secret->places & PLACE_QUERY) && has_placeholder(query, secret);
    AUTO_BUF struct buf target = { 0 };

    if (!in_path && !in_query)
        return false;
    if (in_path)
        add_swapped(&target, path, secret, AS_PATH);
    else
        buf_add(&target, path);
    if (in_query)
        add_swapped(&target, query, secret, AS_QUERY);
    else
        buf_add(&target, query);
    head->target = http_head_keep(head, &target);
    head->target_holds_secret = true;
    return true;
}

/* Finds a placeholder that stands where the secret may not go, and adds the --secret-in name of that place. */
static bool find_missed_place(const struct spec_secret *secret, const struct http_head *head, struct buf *place)
{
    /* In a presigned URL, a key id and a session token are swapped as it is signed anew. */
    if (has_placeholder(head->target, secret) && !span_contains(head->target, SPAN("Signature="))) {
        buf_add_string(place, has_placeholder(span_until(head->target, "?"), secret) ? "path" : "query");
        return true;
    }
    for (size_t i = 0; i < head->field_count; i++) {
        struct span name = head->fields[i].name;

        /* Escape the header's name: the guest chose it, and someone may paste the advice into a shell. */
        if (field_mentions(&head->fields[i], secret) && !header_takes_secret(name, secret)) {
            buf_add_string(place, "header:");
            percent_encode(place, span_head(name, SPEC_NAME_MAX_BYTES));
            return true;
        }
    }
    return false;
}

static enum value_encoding encoding_of_body(const struct http_head *head)
{
    struct span type = span_until(http_head_get(head, "content-type"), ";");

    return span_contains_nocase(type, "json")                    ? AS_JSON
           : span_contains_nocase(type, "x-www-form-urlencoded") ? AS_QUERY
                                                                 : AS_IT_IS;
}

static void swap_in_stream(struct hook_call *call, enum value_encoding encoding, bool in_json)
{
    AUTO_BUF struct buf value = { 0 };

    add_value(&value, call->secret, encoding);
    if (value.failed)
        call->head->scratch.failed = true;
    else
        call->gateway->swap_in_stream(call, span_of(call->secret->placeholder), buf_span(&value), in_json);
}

/* Arranges the swap in the request's body or WebSocket messages, and returns whether the secret allows one. */
static bool swap_after_head(struct hook_call *call)
{
    if (call->opens_websocket && (call->secret->places & PLACE_WEBSOCKET)) {
        swap_in_stream(call, AS_IT_IS, false);
        swap_in_stream(call, AS_JSON, true);
        return true;
    }
    if (!call->has_body || !(call->secret->places & PLACE_BODY) || http_head_count(call->head, "content-encoding"))
        return false;
    swap_in_stream(call, encoding_of_body(call->head), false);
    return true;
}

static enum hook_verdict swap(struct hook_call *call)
{
    const struct spec_secret *secret = call->secret;
    AUTO_BUF struct buf place = { 0 };
    AUTO_BUF struct buf text = { 0 };

    call->used_secret = swap_in_target(secret, call->head);
    for (size_t i = 0; i < call->head->field_count; i++)
        call->used_secret |= swap_in_field(secret, call->head, &call->head->fields[i]);
    call->used_secret |= swap_after_head(call);
    if (!call->used_secret && find_missed_place(secret, call->head, &place)) {
        buf_printf(&text, "the placeholder of %s went unswapped; if it belongs there, add --secret-in %s=%s",
                   secret->name, secret->name, buf_string(&place));
        call->gateway->notice(call, buf_string(&text));
    }
    return HOOK_PASS;
}

const struct credential_hooks brokered_hooks = { .serves = secret_is_swapped,
                                                 .is_mentioned = is_mentioned,
                                                 .request = swap };
