#include "credential/aws/errors.h"

#include "credential/aws/query.h"

#define CODE "AccessDenied"

enum aws_error_form aws_error_form_of(const struct http_head *request, const struct aws_claim *claim)
{
    struct span service = aws_claim_service(claim), type = http_head_get(request, "content-type");

    if (aws_claim_is_for_s3(claim))
        return AWS_ERROR_S3;
    if (span_is(service, "ec2"))
        return AWS_ERROR_EC2;
    if (span_contains_nocase(type, "urlencoded") || aws_query_get(request, "Action", NULL) ||
        span_among(service, "cloudfront route53"))
        return AWS_ERROR_QUERY;
    return service.len || span_contains_nocase(type, "json") ? AWS_ERROR_JSON : AWS_ERROR_S3;
}

enum hook_verdict aws_refuse(struct hook_call *call, enum aws_error_form form, const char *reason)
{
    static const char *const wrappers[][2] = {
        [AWS_ERROR_S3] = { "", "" },
        [AWS_ERROR_EC2] = { "<Response><Errors>", "</Errors></Response>" },
        [AWS_ERROR_QUERY] = { "<ErrorResponse>", "</ErrorResponse>" },
    };
    struct hook_answer *answer = &call->answer;

    if (form == AWS_ERROR_JSON) {
        strv_add(&answer->fields, SPAN("content-type: application/json"));
        strv_add(&answer->fields, SPAN("x-amzn-errortype: " CODE "Exception"));
        buf_printf(&answer->body, "{\"__type\":\"" CODE "Exception\",\"message\":\"hushbox: %s\"}\n", reason);
    } else {
        strv_add(&answer->fields, SPAN("content-type: application/xml"));
        buf_printf(&answer->body, "%s<Error><Code>" CODE "</Code><Message>hushbox: %s</Message></Error>%s\n",
                   wrappers[form][0], reason, wrappers[form][1]);
    }
    return hook_refuse(call, 403, reason);
}

void aws_error_drop_bytes(struct buf *body)
{
    struct buf kept = { 0 };
    struct span rest = buf_span(body), before;

    while (span_cut(&rest, SPAN("Bytes>"), &before)) {
        buf_add(&kept, before);
        buf_add_string(&kept, "Bytes>");
        if (span_eat_ending(&before, "<CanonicalRequest <StringToSign"))
            span_take_until(&rest, "<");
    }
    buf_add(&kept, rest);
    kept.failed |= body->failed;
    buf_free(body);
    *body = kept;
}
