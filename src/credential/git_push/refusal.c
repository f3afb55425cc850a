#include "credential/git_push/refusal.h"

#include "base/text.h"
#include "credential/git_push/packet.h"

/* git prints the text of a failed GET, with which it begins. Of a POST it reads only a success. */
enum hook_verdict git_refuse(struct hook_call *call, const char *reason)
{
    struct span path = buf_span(&call->query->path->loose), service = span_take_last(&path, '/');
    struct hook_answer *answer = &call->answer;
    AUTO_BUF struct buf text = { 0 };
    unsigned status = 403;

    buf_printf(&text, "hushbox: %s", reason);
    if (span_is(call->head->method, "POST") && span_among(service, "git-upload-pack git-receive-pack")) {
        strv_printf(&answer->fields, "content-type: application/x-%.*s-result", SPAN_ARG(service));
        /* The answer to a push is read in bands, of which the third is for a fatal error. */
        git_packet_add(&answer->body, span_is(service, "git-upload-pack") ? SPAN("ERR ") : SPAN("\3"), buf_span(&text));
        status = 200;
    } else if (span_contains_nocase(http_head_get(call->head, "accept"), "application/vnd.git-lfs")) {
        strv_add(&answer->fields, SPAN("content-type: application/vnd.git-lfs+json"));
        buf_add_string(&answer->body, "{\"message\":");
        text_add_quoted(&answer->body, buf_span(&text));
        buf_add_string(&answer->body, "}\n");
    }
    answer->body.failed |= text.failed;
    return hook_refuse(call, status, reason);
}
