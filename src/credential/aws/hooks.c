/*
 * The stage that signs. It judges every request with an AWS signature that goes to a secret's target, since only it can
 * tell whether that was made with a placeholder. It comes last, as a signature covers what the others change.
 */
#include "base/clock.h"
#include "credential/aws/chunks.h"
#include "credential/aws/errors.h"
#include "credential/aws/form.h"
#include "credential/aws/parts.h"
#include "credential/aws/query.h"
#include "credential/aws/signer.h"
#include "credential/aws/swapped_body.h"
#include "credential/foreign/known.h"
#include "credential/foreign/setting.h"

#define PAYLOAD_FIELD "x-amz-content-sha256"

#define REASON_FOREIGN \
    "it is not signed with a key that hushbox gave the guest for this host, so it may be for another account; sign " \
    "with the placeholder, or add --on-foreign pass"
#define REASON_UNREADABLE \
    "its AWS signature is malformed, is one of two, leaves the host unsigned or comes with more than 1,024 parameters"
#define REASON_OTHER_SCHEME \
    "it is signed with SigV4A or with version 2 of a query API, which cannot be brokered; use a regional endpoint " \
    "and Signature Version 4"
#define REASON_EVENTS "it sends a signed event stream, which cannot be brokered; use an operation that takes one body"
#define REASON_FORM \
    "it is a POST form, whose signature cannot be brokered; use a presigned PUT, or for a form that a server has " \
    "signed, add --on-foreign pass"

_Static_assert(LIMIT_AWS_PARAMETERS == 1024 && LIMIT_AWS_SIGNATURE_SECONDS == 15 * 60, "the reasons name these");

struct signed_request {
    struct aws_claim claim; /* AWS_UNSIGNED for a form, which may yet turn out to have a signature */
    enum aws_error_form error_form;
    struct aws_proof proof;
    bool awaits_body; /* to be verified */
    struct aws_chunks chunks;
    struct buf form_tail;
    struct buf written_text;
    struct http_head written; /* as the guest wrote it */
};

static void free_state(void *state)
{
    struct signed_request *request = state;

    aws_claim_free(&request->claim);
    aws_proof_free(&request->proof);
    aws_chunks_free(&request->chunks);
    buf_free(&request->form_tail);
    buf_free(&request->written_text);
    http_head_free(&request->written);
    free(request);
}

static bool is_proved(const struct signed_request *request)
{
    return buf_len(&request->proof.placeholder);
}

static bool verify(struct hook_call *call, struct span payload)
{
    struct signed_request *request = call->state;

    return aws_verify(call, &request->written, &request->claim, payload, &request->proof);
}

static bool verify_with_body(struct hook_call *call, struct span body)
{
    AUTO_BUF struct buf hash = { 0 };

    sigv4_add_hash(&hash, body);
    call->head->scratch.failed |= hash.failed;
    return verify(call, buf_span(&hash));
}

/* Verifies as far as the head alone allows. */
static void verify_head(struct hook_call *call, struct signed_request *request)
{
    const struct aws_claim *claim = &request->claim;
    AUTO_BUF struct buf declared = { 0 };

    buf_add(&declared, http_head_get(call->head, PAYLOAD_FIELD));
    if (claim->is_presigned && buf_len(&declared) == 0)
        aws_query_get(call->head, PAYLOAD_FIELD, &declared);
    call->head->scratch.failed |= declared.failed;

    bool is_declared = buf_len(&declared) || claim->scheme == AWS_SIGV2;
    if (is_declared && verify(call, buf_span(&declared)))
        return;
    if (claim->is_presigned && claim->scheme == AWS_SIGV4 && verify(call, SPAN(SIGV4_UNSIGNED_PAYLOAD)))
        return;
    if (is_declared || (!call->has_body && verify_with_body(call, SPAN(""))))
        return;
    request->awaits_body = call->has_body && !(claim->is_presigned && aws_claim_is_for_s3(claim));
}

/* Why a request that no placeholder has signed is refused; NULL if it goes on as it is. */
static const char *judge_unproved(const struct hook_call *call, const struct aws_claim *claim)
{
    struct span id = buf_span(&claim->id);
    struct aws_bound_keys keys = aws_keys_survey(call, id);

    if (claim->scheme == AWS_OTHER && (keys.has_id || keys.lacks_id))
        return REASON_OTHER_SCHEME;
    if (!foreign_is_blocked(call->spec))
        return NULL;
    /* Servers hand out presigned URLs, and the user may have made one with the real key. A download sends nothing. */
    if (claim->is_presigned && claim->scheme != AWS_UNREADABLE &&
        (keys.has_id || (aws_claim_is_for_s3(claim) && !call->has_body && span_among(call->head->method, "GET HEAD"))))
        return NULL;
    if (claim->is_presigned && !keys.has_aws_key)
        return NULL;
    if (claim->scheme == AWS_UNREADABLE || claim->scheme == AWS_OTHER)
        return claim->scheme == AWS_OTHER ? REASON_OTHER_SCHEME : REASON_UNREADABLE;
    return !keys.has_id && foreign_is_known(call, id) ? NULL : REASON_FOREIGN;
}

static void inspect(struct hook_call *call)
{
    struct aws_claim claim = { 0 };

    if (call->bound->count == 0 && !aws_keys_survey(call, SPAN("")).has_aws_key)
        return;
    aws_claim_read(call->head, &claim);
    if (claim.scheme == AWS_UNSIGNED && !aws_form_may_be_signed(call))
        return;
    /* With nothing bound there is nothing to prove, and credential/foreign judges a header by its key id. */
    if (call->bound->count == 0 && !claim.is_presigned && claim.scheme != AWS_UNSIGNED &&
        claim.scheme != AWS_UNREADABLE) {
        aws_claim_free(&claim);
        return;
    }

    struct signed_request *request = call->state = calloc(1, sizeof(*request));
    if (!request) {
        aws_claim_free(&claim);
        call->head->scratch.failed = true;
        return;
    }
    request->error_form = aws_error_form_of(call->head, &claim);
    request->claim = claim;
    if (claim.scheme == AWS_UNSIGNED)
        return;
    http_head_copy(&request->written, call->head, &request->written_text);
    call->head->scratch.failed |= request->written.scratch.failed;
    if ((claim.scheme == AWS_SIGV4 || claim.scheme == AWS_SIGV2) &&
        aws_keys_survey(call, buf_span(&request->claim.id)).has_any)
        verify_head(call, request);
    /* One that will be refused here counts too, so that the guest learns this reason and no lesser one. */
    call->signs = is_proved(request) || request->awaits_body || judge_unproved(call, &request->claim);
    /* Beside another login the signature may be a show, to have a path sent that the other guards have not seen. */
    call->keeps_dots =
        aws_claim_is_for_s3(&request->claim) && !(claim.is_presigned && http_head_count(call->head, "authorization"));
}

static void verify_without_swaps(struct hook_call *call)
{
    AUTO_BUF struct buf body = { 0 };

    aws_body_undo_swaps(call, &body);
    call->head->scratch.failed |= body.failed;
    verify_with_body(call, buf_span(&body));
}

static void hash_swapped_body(struct hook_call *call, struct buf *payload)
{
    buf_clear(payload);
    sigv4_add_hash(payload, buf_span(call->body));
    call->head->scratch.failed |= payload->failed;
    FOR_EACH (struct http_field, field, call->head->fields, call->head->field_count)
        if (span_is_nocase(field->name, PAYLOAD_FIELD))
            field->value = http_head_keep(call->head, payload);
}

static enum hook_verdict sign(struct hook_call *call, struct signed_request *request, const struct aws_key *key)
{
    struct aws_chunks *chunks = &request->chunks;
    struct span payload = buf_span(&request->proof.payload);
    bool has_chunks = span_among(payload, AWS_SIGNED_CHUNKS " " AWS_SIGNED_CHUNKS_AND_TRAILER);

    if (span_ends(payload, "-EVENTS"))
        return aws_refuse(call, request->error_form, REASON_EVENTS);
    if (request->claim.signed_at >= clock_wall_ms() / 1000 + LIMIT_AWS_SIGNATURE_SECONDS)
        return aws_refuse(
            call, request->error_form,
            "its signature is dated 15 minutes or more ahead; correct the clock of the guest or the host");
    if (payload.len == SIGV4_HEX_BYTES && aws_body_may_be_swapped(call)) {
        if (!call->body)
            return HOOK_NEEDS_BODY;
        hash_swapped_body(call, &request->proof.payload);
    }
    aws_sign(call, key, &request->claim, &request->proof, &chunks->real.signature);
    if (!has_chunks)
        return HOOK_PASS;
    chunks->claim = &request->claim;
    chunks->has_trailer = span_is(payload, AWS_SIGNED_CHUNKS_AND_TRAILER);
    buf_add(&chunks->guest.signature, buf_span(&request->claim.signature));
    sigv4_key_derive(&chunks->guest.key, key->placeholder, &request->claim);
    sigv4_key_derive(&chunks->real.key, key->secret, &request->claim);
    call->gateway->filter_body(call, false);
    return HOOK_PASS;
}

static bool has_placeholder(const struct http_head *head, struct span placeholder)
{
    for (size_t i = 0; i < head->field_count; i++)
        if (span_contains(head->fields[i].value, placeholder))
            return true;
    return span_contains(head->target, placeholder);
}

static void notice_key_sent_as_text(struct hook_call *call)
{
    FOR_EACH_AWS_KEY (key, call, SPAN("")) {
        AUTO_BUF struct buf text = { 0 };

        if (!key.only_signs || !has_placeholder(call->head, key.placeholder))
            continue;
        buf_printf(&text,
                   "the placeholder of %s went unswapped, as an AWS key only signs; to send it as it is, add "
                   "--secret-in %s=header:NAME",
                   key.owner, key.owner);
        call->gateway->notice(call, buf_string(&text));
    }
}

static enum hook_verdict take_request(struct hook_call *call)
{
    struct signed_request *request = call->state;

    if (!request) {
        notice_key_sent_as_text(call);
        return HOOK_PASS;
    }
    if (request->claim.scheme == AWS_UNSIGNED) {
        /* A field's name can be spelled in more ways than the search knows, and nothing else vouches for this form. */
        if (foreign_is_blocked(call->spec) && call->used->count == 0)
            return aws_refuse(call, request->error_form, REASON_FORM);
        call->gateway->filter_body(call, false);
        return HOOK_PASS;
    }
    if (request->awaits_body) {
        /* Such a stream would never end, as its sender waits for answers. */
        if (span_starts(http_head_get(call->head, "content-type"), "application/vnd.amazon.eventstream"))
            return aws_refuse(call, request->error_form, REASON_EVENTS);
        if (!call->body)
            return HOOK_NEEDS_BODY;
        if (!verify_with_body(call, buf_span(call->body)) && aws_body_may_be_swapped(call))
            verify_without_swaps(call);
    }
    /* The key is looked up again, as it may have been rotated while the body was read. */
    FOR_EACH_AWS_KEY (key, call, buf_span(&request->claim.id))
        if (is_proved(request) && span_equal(key.placeholder, buf_span(&request->proof.placeholder)))
            return sign(call, request, &key);

    const char *reason = judge_unproved(call, &request->claim);
    if (!reason && call->signs && span_contains(buf_span(&request->claim.signed_names), SPAN("accept-encoding")) &&
        !span_equal(http_head_get(&request->written, "accept-encoding"), http_head_get(call->head, "accept-encoding")))
        reason = "a key of the guest's own signs its Accept-Encoding, so the response cannot be asked for uncompressed";
    return reason ? aws_refuse(call, request->error_form, reason) : HOOK_PASS;
}

static enum hook_verdict pass_body(struct hook_call *call, bool of_response, struct span in, bool is_last,
                                   struct buf *out)
{
    struct signed_request *request = call->state;
    const char *reason = NULL;

    (void)of_response;
    if (request->chunks.claim)
        reason = aws_chunks_pass(&request->chunks, in, is_last, out);
    else if (aws_form_is_signed(call, &request->form_tail, in))
        reason = REASON_FORM;
    else
        buf_add(out, in);
    out->failed |= request->form_tail.failed;
    return reason ? aws_refuse(call, request->error_form, reason) : HOOK_PASS;
}

/* For a request that was not signed anew too: a token that is a --secret of its own has been swapped into it. */
static enum hook_verdict take_reply(struct hook_call *call)
{
    if (!call->state || !call->has_body || call->head->status / 100 != 4)
        return HOOK_PASS;

    struct span type = http_head_get(call->head, "content-type"),
                encoding = http_head_get(call->head, "content-encoding");
    if (type.len && !span_contains_nocase(type, "xml"))
        return HOOK_PASS;
    if (encoding.len && !span_is_nocase(encoding, "identity"))
        return hook_refuse(call, 502, "it is a compressed error, which may quote a session token");
    if (!call->body)
        return HOOK_NEEDS_BODY;
    aws_error_drop_bytes(call->body);
    return HOOK_PASS;
}

/* A request is signed with the placeholder and does not have it, so the key's id stands for it. */
static bool is_mentioned(const struct spec_secret *secret, const struct http_head *head)
{
    AUTO_AWS_CLAIM struct aws_claim claim = { 0 };

    if (secret->kind != SECRET_KIND_aws)
        return false;
    FOR_EACH (const struct secret_part, part, secret->parts, secret->part_count)
        if (has_placeholder(head, span_of(part->placeholder)))
            return true;
    /* What has been signed anew has the id as well. */
    for (size_t i = 0; i < head->field_count; i++)
        if (head->fields[i].holds_secret && span_is(head->fields[i].name, "authorization"))
            return false;
    aws_claim_read(head, &claim);
    return !claim.is_presigned && buf_len(&claim.id) &&
           span_equal(buf_span(&claim.id), span_of(strv_get(&secret->facts, AWS_FACT_ID)));
}

static bool guards(const struct spec *spec)
{
    return spec->secret_count;
}

const struct credential_hooks aws_hooks = {
    .guards = guards,
    .is_mentioned = is_mentioned,
    .inspect = inspect,
    .request = take_request,
    .reply = take_reply,
    .pass_body = pass_body,
    .free_state = free_state,
};
