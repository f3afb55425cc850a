/*
 * The stage of --login. It swaps the access token and the id token in, answers a refresh, and refuses a logout. The
 * refresh token is never swapped into a guest's request.
 */
#include "base/encoding.h"
#include "credential/brokered/credential_header.h"
#include "credential/login/paths.h"
#include "gateway/http/exchange.h"
#include "gateway/login/refresh.h"

#define REASON_LOGOUT "it may be a logout or a revocation, which would log the host out too; log out on the host"

struct login_use {
    struct login_waiter waiter;
    uint64_t version; /* of the access token that was sent */
};

static bool serves(const struct spec_secret *secret)
{
    return secret->kind == SECRET_KIND_login;
}

static bool is_mentioned(const struct spec_secret *secret, const struct http_head *head)
{
    FOR_EACH (const struct http_field, field, head->fields, head->field_count) {
        AUTO_BUF struct buf login = { 0 };

        if (login_mentions(secret, header_open(field, &login)) || login.failed)
            return true;
    }
    return login_mentions(secret, head->target);
}

/* Adds `text` with the tokens in place of their placeholders. Returns false, and adds nothing, if it has none. */
static bool add_swapped(const struct spec_secret *secret, struct span text, bool is_form, struct buf *out)
{
    bool has_swapped = false;

    /* One of each is all that a client sends, and keeps the work small. */
    for (unsigned tried = 0; tried < 2; tried++) {
        struct span access = login_find_placeholder(secret, TOKEN_ACCESS, text);
        struct span id = login_find_placeholder(secret, TOKEN_ID, text);
        unsigned role = id.len && (!access.len || id.data < access.data) ? TOKEN_ID : TOKEN_ACCESS;
        struct span found = role == TOKEN_ID ? id : access;
        AUTO_BUF struct buf token = { 0 };

        if (!found.len || !login_part(secret, role))
            break;
        login_add_token(secret, role, &token);
        out->failed |= token.failed;
        buf_add(out, span_head(text, (size_t)(found.data - text.data)));
        (is_form ? percent_encode : buf_add)(out, buf_span(&token));
        text = span_skip(text, (size_t)(found.data - text.data) + found.len);
        has_swapped = true;
    }
    if (has_swapped)
        buf_add(out, text);
    return has_swapped;
}

static bool swap_in_field(const struct spec_secret *secret, struct http_head *head, struct http_field *field)
{
    AUTO_BUF struct buf login = { 0 };
    AUTO_BUF struct buf swapped = { 0 };

    if (field->is_for_this_hop || !header_carries_credentials(field->name))
        return false;
    if (!add_swapped(secret, header_open(field, &login), false, &swapped))
        return false;
    swapped.failed |= login.failed;
    header_put_swapped(head, field, &swapped, buf_len(&login));
    return true;
}

static bool swap_in_parameters(struct hook_call *call)
{
    struct span path = span_until(call->head->target, "?");
    AUTO_BUF struct buf target = { 0 };
    AUTO_BUF struct buf body = { 0 };

    buf_add(&target, path);

    bool is_in_query = add_swapped(call->secret, span_skip(call->head->target, path.len), true, &target);
    if (is_in_query) {
        call->head->target = http_head_keep(call->head, &target);
        call->head->target_holds_secret = true;
    }
    if (!call->body || !add_swapped(call->secret, buf_span(call->body), true, &body))
        return is_in_query;
    buf_clear(call->body);
    buf_add(call->body, buf_span(&body));
    call->head->scratch.failed |= body.failed || call->body->failed;
    return true;
}

static enum hook_verdict swap(struct hook_call *call, struct login_use *use)
{
    FOR_EACH (struct http_field, field, call->head->fields, call->head->field_count)
        call->used_secret |= swap_in_field(call->secret, call->head, field);
    if (login_path_describes_token(call->query->path))
        call->used_secret |= swap_in_parameters(call);
    use->version = refresh_token_version(call->secret);
    return HOOK_PASS;
}

static enum hook_verdict after_wait(struct hook_call *call, struct login_use *use)
{
    const struct login_waiter *waiter = &use->waiter;

    if (waiter->text.failed)
        return hook_refuse(call, 502, REASON_NO_MEMORY);
    if (!waiter->status)
        return swap(call, use);
    if (waiter->is_refusal)
        return hook_refuse(call, waiter->status, buf_string(&waiter->text));
    call->used_secret = true;
    call->status = waiter->status;
    strv_add(&call->answer.fields, SPAN("content-type: application/json"));
    strv_add(&call->answer.fields, SPAN("cache-control: no-store"));
    buf_add(&call->answer.body, buf_span(&waiter->text));
    return HOOK_ANSWER;
}

/* `wish` is NULL for a request that only needs the file's present tokens. */
static enum hook_verdict begin_wait(struct hook_call *call, struct oauth_wish *wish)
{
    struct login_use *use = call->state = calloc(1, sizeof(*use));

    if (!use)
        return hook_refuse(call, 502, REASON_NO_MEMORY);
    use->waiter.call = call;

    const struct exchange *exchange = ((struct bound_hook *)call)->exchange;
    return (wish ? refresh_await_tokens(&use->waiter, &exchange->destination, wish)
                 : refresh_await_reading(&use->waiter))
               ? HOOK_WAIT
               : hook_refuse(call, 502, REASON_NO_MEMORY);
}

/* A body that is too long for OAuth streams past, and has only placeholders. */
static bool can_hold_body(const struct hook_call *call)
{
    uint64_t len;

    return call->has_body && !http_head_count(call->head, "content-encoding") &&
           (!span_to_number(http_head_get(call->head, "content-length"), UINT64_MAX, &len) ||
            len <= OAUTH_REQUEST_MAX_BYTES);
}

static enum hook_verdict judge_request(struct hook_call *call)
{
    const struct spec_secret *secret = call->secret;
    const struct url_path *path = call->query->path;
    AUTO(oauth_wish_free) struct oauth_wish wish = { 0 };

    if (call->state)
        return after_wait(call, call->state);

    bool logs_out = login_path_logs_out(call->head->method, override_is_in(call->head), path);
    bool may_refresh = !logs_out && span_is(call->head->method, "POST") && login_part(secret, TOKEN_REFRESH) &&
                       login_path_grants_tokens(path);
    bool reads_body = (logs_out || may_refresh || login_path_describes_token(path)) && can_hold_body(call);
    if (reads_body && !call->body)
        return HOOK_NEEDS_BODY;

    struct span body = reads_body ? buf_span(call->body) : SPAN("");
    bool has_placeholder = is_mentioned(secret, call->head) || login_mentions(secret, body);
    /* If the file keeps no access token, the guest's is a minted one, and revoking that ends the whole login too. */
    if (logs_out && (has_placeholder || !login_part(secret, TOKEN_ACCESS)))
        return hook_refuse(call, 403, REASON_LOGOUT);

    int r = may_refresh ? oauth_read_wish(secret, call->head, buf_span(&path->strict), body, &wish) : 0;
    if (r < 0)
        return r == -ENOMEM ? hook_refuse(call, 502, REASON_NO_MEMORY)
                            : hook_refuse(call, 400, "it has a login's refresh token, and is no OAuth refresh");
    return r || has_placeholder ? begin_wait(call, r ? &wish : NULL) : HOOK_PASS;
}

static enum hook_verdict watch_reply(struct hook_call *call)
{
    const struct login_use *use = call->state;

    if (call->used_secret && call->head->status == 401)
        refresh_note_refusal(call->secret, use->version);
    return HOOK_PASS;
}

static void free_use(void *state)
{
    struct login_use *use = state;

    refresh_leave(&use->waiter);
    buf_free(&use->waiter.text);
    free(use);
}

const struct credential_hooks login_hooks = { .serves = serves,
                                              .is_mentioned = is_mentioned,
                                              .request = judge_request,
                                              .reply = watch_reply,
                                              .free_state = free_use };
