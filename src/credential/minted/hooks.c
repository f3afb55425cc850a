/* The stage that swaps minted credentials back into requests, and captures new ones from replies. */
#include "credential/hook.h"
#include "credential/minted/capture.h"
#include "credential/minted/member_watch.h"
#include "credential/minted/swap.h"

/* Of a reply that streams: from its first token to the end of that object. */
#define LIMIT_MINTED_TAIL_BYTES MIB
/* What a reply, or one piece of one that streams, may decode to. */
#define LIMIT_MINTED_DECODED_BYTES (32 * MIB)

struct minting {
    struct purpose purpose;
    struct buf spent; /* the placeholder of the refresh token that the request had */
    struct buf endpoint, owners;

    /* For a reply that is watched. */
    struct member_watch watch;
    struct members_seen seen;
    bool is_encoded;
    struct buf tail; /* what is held, after `lead_len` bytes that make it an object of its own */
    size_t lead_len;
};

static void free_state(void *state)
{
    struct minting *minting = state;

    buf_free(&minting->spent);
    buf_free(&minting->tail);
    buf_free(&minting->endpoint);
    buf_free(&minting->owners);
    free(minting);
}

static const char *host_of(const struct hook_call *call)
{
    return call->query->name ? call->query->name : "";
}

static enum hook_verdict on_request(struct hook_call *call)
{
    struct minting *minting = call->state;

    if (!minting) {
        if (!(call->state = minting = calloc(1, sizeof(*minting))))
            return hook_refuse(call, 502, REASON_MINTED_NO_MEMORY);
        minting->purpose = purpose_of(call->head, call->query->path, host_of(call));
        purpose_add_endpoint(&minting->endpoint, call->query->path, host_of(call));
        call->head->scratch.failed |= minting->endpoint.failed;
    }

    struct purpose *purpose = &minting->purpose;
    if (call->has_body && purpose_needs_body(purpose, call->head, minted_has_tokens())) {
        if (!call->body)
            return HOOK_NEEDS_BODY;
        purpose_add_body(purpose, buf_span(call->body));
        if (purpose->asks_for_token || purpose->ends_in_login)
            minted_swap_in_body(call, purpose, buf_span(&minting->endpoint), &minting->spent);
    }
    /* To refuse only the reply would leave a key that nobody has. */
    if (purpose->asks_aws && purpose->asks_lasting_key)
        return hook_refuse(call, 403, REASON_LASTING_KEY);
    if (purpose->is_about_login)
        http_head_remove(call->head, "accept-charset");
    if (purpose->asks_for_token && !purpose->is_get)
        http_head_remove(call->head, "range");
    if (minted_drop_stale(call->head))
        call->gateway->notice(call, "a token or a cookie that the gateway no longer has was left out of a request, so "
                                    "that the client logs in again");
    minted_swap_in_head(call);
    return HOOK_PASS;
}

static enum hook_verdict verdict_of(struct hook_call *call, const char *reason)
{
    return reason ? hook_refuse(call, 502, reason) : HOOK_PASS;
}

static bool is_encoded(const struct http_head *reply)
{
    struct span name = http_head_get(reply, "content-encoding");

    return http_head_count(reply, "content-encoding") > 1 || (name.len && !span_is_nocase(name, "identity"));
}

/* A refresh token that has been exchanged for another need not be kept. */
static void note_renewal(const struct minting *minting, const struct capture_job *job, struct span reply)
{
    const struct minted *old = job->has_refresh_token ? minted_find(buf_span(&minting->spent)) : NULL;

    if (old && !span_contains(reply, old->placeholder))
        minted_note_spent(old);
}

static const char *capture_held(struct hook_call *call, struct capture_job *job)
{
    static const char *const outdated[] = { "content-encoding", "content-md5", "content-digest", "digest",
                                            "x-amz-crc32" };
    struct span text = buf_span(call->body);
    AUTO_BUF struct buf decoded = { 0 };
    AUTO_BUF struct buf clean = { 0 };
    int r = 0;

    if (text.len && is_encoded(call->head)) {
        r = call->gateway->begin_decoding(call);
        for (bool has_more = r == 0; has_more; has_more = r >= 0 && (r || text.len))
            r = buf_len(&decoded) > LIMIT_MINTED_DECODED_BYTES ? -EFBIG : call->gateway->decode(call, &text, &decoded);
        text = buf_span(&decoded);
    }
    if (r < 0)
        return REASON_UNREADABLE_TOKEN;

    const char *reason = capture_body(job, text, &clean);
    if (reason || !job->count)
        return reason;
    note_renewal(call->state, job, buf_span(&clean));
    buf_clear(call->body);
    buf_add(call->body, buf_span(&clean));
    for (size_t i = 0; i < COUNT(outdated); i++)
        http_head_remove(call->head, outdated[i]);
    return NULL;
}

static const char *begin_watch(struct hook_call *call)
{
    struct minting *minting = call->state;
    int r = (minting->is_encoded = is_encoded(call->head)) ? call->gateway->begin_decoding(call) : 0;

    /* No client could read it either, unless it asked for that encoding, and the gateway lets it ask for none. */
    if (r == -ENOTSUP && !minting->purpose.is_about_login)
        return NULL;
    if (r < 0)
        return r == -ENOTSUP ? REASON_UNREADABLE_TOKEN
                             : "too many compressed responses are under way; fetch fewer at once";
    call->gateway->filter_body(call, false);
    return NULL;
}

/* A guest can make any request look signed, so this goes by the secrets that were used. */
static bool has_only_aws_keys(const struct hook_call *call)
{
    for (size_t i = 0; i < call->used->count; i++) {
        const struct spec_secret *secret = spec_find_secret(call->spec, span_of(call->used->items[i]));

        if (!secret || secret->kind != SECRET_KIND_aws)
            return false;
    }
    return true;
}

static struct capture_job job_of(const struct hook_call *call)
{
    const struct minting *minting = call->state;

    return (struct capture_job){ call->spec, buf_string(&minting->owners), &minting->purpose,
                                 buf_span(&minting->endpoint), minting->seen };
}

static enum hook_verdict on_reply(struct hook_call *call)
{
    struct minting *minting = call->state;

    if (!call->used->count || strcmp(call->used->items[0], call->secret->name) != 0)
        return HOOK_PASS;
    buf_clear(&minting->owners);
    strv_join(call->used, " ", &minting->owners);
    if (minting->owners.failed)
        return hook_refuse(call, 502, REASON_MINTED_NO_MEMORY);

    struct capture_job job = job_of(call);
    const char *reason = NULL;
    minting->purpose.has_only_aws_keys = has_only_aws_keys(call);
    switch (call->has_body ? purpose_choose_reading(&minting->purpose, call->head) : REPLY_PASSED) {
    case REPLY_PASSED:
        break;
    case REPLY_WATCHED:
        reason = begin_watch(call);
        break;
    case REPLY_HELD:
        if (!call->body)
            return HOOK_NEEDS_BODY;
        reason = capture_held(call, &job);
        break;
    case REPLY_UNREADABLE:
        reason = REASON_UNREADABLE_TOKEN;
        break;
    }
    return verdict_of(call, reason ? reason : capture_head(&job, call->head, host_of(call)));
}

static const char *release_tail(struct hook_call *call, bool captures, struct buf *out)
{
    struct minting *minting = call->state;
    struct capture_job job = job_of(call);
    AUTO_BUF struct buf clean = { 0 };
    const char *reason = NULL;

    job.keeps_length = true;
    FOR_EACH_PART (owner, buf_span(&minting->owners), ' ')
        if (captures && !spec_find_secret(call->spec, owner))
            return "it has a new token, and its secret was revoked meanwhile";
    if (captures && (reason = capture_body(&job, buf_span(&minting->tail), &clean)))
        return reason;
    note_renewal(minting, &job, buf_span(&clean));
    buf_add(out, span_skip(buf_span(captures ? &clean : &minting->tail), minting->lead_len));
    buf_free(&minting->tail);
    return NULL;
}

static const char *watch_plain(struct hook_call *call, struct span in, struct buf *out)
{
    struct minting *minting = call->state;
    struct buf *tail = &minting->tail;
    const char *reason = NULL;

    while (in.len && !reason) {
        struct span before = in;
        enum watch_event event = member_watch_next(&minting->watch, &in);

        buf_add(buf_len(tail) ? tail : out, span_head(before, before.len - in.len));
        if (event == WATCH_TEXT_MEMBER || event == WATCH_OTHER_MEMBER)
            members_seen_add(&minting->seen, &minting->watch.name, event == WATCH_TEXT_MEMBER);

        bool may_take = capture_may_take(&minting->purpose, &minting->seen);
        if (may_take && !buf_len(tail)) {
            buf_printf(tail, "{\"%s\":", minting->watch.name.text);
            minting->lead_len = buf_len(tail);
        }
        if (tail->failed || buf_len(tail) > LIMIT_MINTED_TAIL_BYTES)
            return tail->failed ? REASON_MINTED_NO_MEMORY : "more than 1 MiB follows a token in it, so it was cut";
        if (buf_len(tail) && (!may_take || event == WATCH_OBJECT_END))
            reason = release_tail(call, may_take, out);
        if (event == WATCH_OBJECT_END)
            minting->seen = (struct members_seen){ 0 };
    }
    return reason;
}

/*
 * A token in a compressed stream cannot be replaced, so it cuts the reply. The scrubber comes after this stage, and
 * holds each byte until it has decoded to something.
 */
static const char *watch_encoded(struct hook_call *call, struct span in, struct buf *out)
{
    struct minting *minting = call->state;
    AUTO_BUF struct buf decoded = { 0 };
    AUTO_BUF struct buf passed = { 0 };
    struct span rest = in;
    size_t total = 0;

    for (int r = 0; (r || rest.len) && !minting->watch.is_over; buf_clear(&decoded), buf_clear(&passed)) {
        if ((r = call->gateway->decode(call, &rest, &decoded)) == -EBADMSG && minting->watch.depth == 0) {
            minting->is_encoded = false; /* it only claims to be */
            return watch_plain(call, in, out);
        }
        total += buf_len(&decoded);
        if (r < 0 || total > LIMIT_MINTED_DECODED_BYTES)
            return "the rest of its compressed body cannot be searched for tokens, so it was cut";

        const char *reason = watch_plain(call, buf_span(&decoded), &passed);
        if (reason || buf_len(&minting->tail) || !span_equal(buf_span(&passed), buf_span(&decoded)))
            return reason ? reason : "a token is in its compressed body, so it was cut";
    }
    buf_add(out, in);
    return NULL;
}

static enum hook_verdict pass_body(struct hook_call *call, bool of_response, struct span in, bool is_last,
                                   struct buf *out)
{
    struct minting *minting = call->state;
    const char *reason = (minting->is_encoded ? watch_encoded : watch_plain)(call, in, out);

    (void)of_response;
    return verdict_of(call, !reason && is_last && buf_len(&minting->tail) ? REASON_UNREADABLE_TOKEN : reason);
}

const struct credential_hooks minted_hooks = {
    .serves = secret_stays_outside,
    .is_mentioned = minted_is_mentioned,
    .request = on_request,
    .reply = on_reply,
    .pass_body = pass_body,
    .free_state = free_state,
};
