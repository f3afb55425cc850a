#include "credential/git_push/refusal.h"

#include "base/text.h"
#include "credential/git_push/packet.h"

#define REPORT_MAX_BYTES (128 * KIB)
#define REPORTED_REF_MAX_BYTES 4096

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

/* With bands, the report's packets lie in those of the first band. Both versions of a report refuse alike. */
static void add_to_report(struct hook_call *call, const struct push_commands *commands, struct span packet)
{
    if (commands->wants_report && commands->wants_bands)
        git_packet_add(&call->answer.body, SPAN("\1"), packet);
    else if (commands->wants_report)
        buf_add(&call->answer.body, packet);
}

static void add_line(struct hook_call *call, const struct push_commands *commands, const struct buf *line)
{
    AUTO_BUF struct buf packet = { 0 };

    git_packet_add(&packet, SPAN(""), buf_span(line));
    add_to_report(call, commands, buf_span(&packet));
    call->answer.body.failed |= line->failed || packet.failed;
}

void git_report_begin(struct hook_call *call, const struct push_commands *commands, const char *failure)
{
    AUTO_BUF struct buf line = { 0 };

    if (commands->wants_report)
        strv_add(&call->answer.fields, SPAN("content-type: application/x-git-receive-pack-result"));
    buf_printf(&line, "unpack %s%s\n", failure ? "hushbox: " : "", failure ? failure : "ok");
    add_line(call, commands, &line);
}

void git_report_add(struct hook_call *call, const struct push_commands *commands, struct span ref, const char *reason)
{
    AUTO_BUF struct buf line = { 0 };

    /* Past that size a report still says that the push has failed, and git marks the other refs as not reported. */
    if (buf_len(&call->answer.body) > REPORT_MAX_BYTES)
        return;
    buf_printf(&line, "ng %.*s hushbox: %s\n", SPAN_ARG(span_head(ref, REPORTED_REF_MAX_BYTES)), reason);
    add_line(call, commands, &line);
}

void git_report_end(struct hook_call *call, const struct push_commands *commands)
{
    add_to_report(call, commands, SPAN(GIT_PACKET_FLUSH));
    if (commands->wants_report && commands->wants_bands)
        buf_add(&call->answer.body, SPAN(GIT_PACKET_FLUSH));
}
