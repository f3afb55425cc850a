/* The stage for --git-push: no byte of a push's commands reaches a server until all of them have been judged. */
#include "credential/git_push/patterns.h"
#include "credential/git_push/refusal.h"
#include "credential/git_push/route.h"
#include "credential/git_push/upload.h"

_Static_assert(LIMIT_PUSH_COMMANDS_BYTES / MIB == 8, "REASON_TOO_LARGE names it");

#define REASON_TOO_LARGE "its list of refs is past 8 MiB, or too many such are under way; push fewer refs at once"
#define REASON_MALFORMED "it may be a push, which --git-push must read, and its commands are malformed"
#define REASON_ENCODED "it may be a push, which --git-push must read; send it uncompressed, or in gzip"
#define REASON_WEBDAV "it writes a ref as a file, as WebDAV does, which --git-push cannot judge; push by smart HTTP"
#define REASON_MERGE "a push option asks the server to merge, which --git-push cannot judge; leave it out"
#define REASON_UNAUDITED "it cannot be audited"
#define REASON_OTHER_REF "not pushed, since --git-push refuses another ref of this push"

enum push_stage {
    PUSH_HOLDING,
    PUSH_PASSING,
    PUSH_DISCARDING, /* git reads no answer until it has sent its pack */
};

struct push {
    enum push_stage stage;
    struct push_upload upload;
    struct buf path;   /* for the audit */
    struct buf reason; /* of the refusal */
};

static void free_push(void *state)
{
    struct push *push = state;

    push_upload_free(&push->upload);
    buf_free(&push->path);
    buf_free(&push->reason);
    free(push);
}

static struct push *begin_push(struct hook_call *call)
{
    struct push *push = call->state = calloc(1, sizeof(*push));

    if (push)
        buf_add(&push->path, buf_span(&call->query->path->strict));
    call->head->scratch.failed |= !push || push->path.failed;
    return push;
}

static const char *reason_of(const struct push *push)
{
    return push->reason.failed ? "--git-push refuses it" : buf_string(&push->reason);
}

/* `refusal` is NULL for a command that goes on. */
static bool audit_command(struct hook_call *call, const struct push_command *command, const char *refusal)
{
    const struct push *push = call->state;
    const struct hook_fact facts[] = {
        { "path", buf_span(&push->path) },
        { "ref", command->ref },
        { "old", command->old_id },
        { "new", command->new_id },
    };

    return call->gateway->audit(call, "push", refusal, facts, COUNT(facts));
}

/* Makes the answer, in which each ref has its own reason unless `for_all` is given. */
static void reject_commands(struct hook_call *call, const char *for_all)
{
    struct push *push = call->state;
    const struct push_commands *commands = &push->upload.commands;
    struct push_command command;
    AUTO_BUF struct buf why = { 0 };

    buf_add_string(&push->reason, for_all ? for_all : "");
    git_report_begin(call, commands, NULL);
    for (struct span rest = buf_span(&commands->list); push_command_next(&rest, &command); buf_clear(&why)) {
        if (for_all || git_push_allows(call->spec, command.ref, command.change)) {
            buf_add_string(&why, for_all ? for_all : REASON_OTHER_REF);
        } else {
            git_push_explain(call->spec, command.ref, command.change, &why);
            if (buf_len(&push->reason) == 0)
                buf_add(&push->reason, buf_span(&why));
        }
        call->answer.body.failed |= why.failed;
        git_report_add(call, commands, command.ref, buf_string(&why));
        audit_command(call, &command, buf_string(&why));
    }
    git_report_end(call, commands);
}

static bool judge_commands(struct hook_call *call)
{
    const struct push_commands *commands = &((struct push *)call->state)->upload.commands;
    struct push_command command;
    bool is_allowed = true;

    for (struct span rest = buf_span(&commands->list); is_allowed && push_command_next(&rest, &command);)
        is_allowed = git_push_allows(call->spec, command.ref, command.change);
    if (!is_allowed || commands->asks_to_merge) {
        reject_commands(call, is_allowed ? REASON_MERGE : NULL);
        return false;
    }
    for (struct span rest = buf_span(&commands->list); is_allowed && push_command_next(&rest, &command);)
        is_allowed = audit_command(call, &command, NULL);
    if (!is_allowed)
        reject_commands(call, REASON_UNAUDITED);
    return is_allowed;
}

static enum hook_verdict pass_body(struct hook_call *call, bool of_response, struct span in, bool is_last,
                                   struct buf *out)
{
    struct push *push = call->state;

    (void)of_response;
    if (push->stage == PUSH_HOLDING) {
        enum push_reading reading = push_upload_take(&push->upload, in, is_last);

        if (reading == PUSH_INCOMPLETE)
            return HOOK_PASS;
        if (reading == PUSH_TOO_LARGE) {
            buf_add_string(&push->reason, REASON_TOO_LARGE);
            git_report_begin(call, &push->upload.commands, REASON_TOO_LARGE);
            git_report_end(call, &push->upload.commands);
        }
        push->stage =
            reading == PUSH_NONE || (reading == PUSH_COMPLETE && judge_commands(call)) ? PUSH_PASSING : PUSH_DISCARDING;
        if (push->stage == PUSH_PASSING)
            buf_add(out, buf_span(&push->upload.held));
        push_upload_free(&push->upload);
        if (reading == PUSH_MALFORMED)
            return hook_refuse(call, 403, REASON_MALFORMED);
    } else if (push->stage == PUSH_PASSING) {
        buf_add(out, in);
    }
    if (push->stage == PUSH_DISCARDING && is_last)
        return hook_refuse(call, call->answer.fields.count ? 200 : 403, reason_of(push));
    return HOOK_PASS;
}

static enum hook_verdict guard_ref_in_url(struct hook_call *call)
{
    AUTO_BUF struct buf ref = { 0 };
    enum ref_change change = REF_WRITE;

    /* The stage for GitHub knows all of that API's ways to move a ref, and refuses in the form that gh shows. */
    if ((call->is_tls && !call->query->name_is_claimed && span_is(span_of(call->query->name), "api.github.com")) ||
        !push_route_changes_ref(call->head, &ref, &change))
        return HOOK_PASS;
    if (buf_len(&ref) == 0 || ref.failed)
        return hook_refuse(call, 403, REASON_WEBDAV);
    if (git_push_allows(call->spec, buf_span(&ref), change))
        return HOOK_PASS;

    struct push *push = begin_push(call);
    if (!push)
        return HOOK_PASS;
    git_push_explain(call->spec, buf_span(&ref), change, &push->reason);
    return hook_refuse(call, 403, reason_of(push));
}

static enum hook_verdict guard_request(struct hook_call *call)
{
    enum hook_verdict verdict = guard_ref_in_url(call);
    enum push_route route = call->has_body ? push_route_of(call->head) : ROUTE_NO_PUSH;

    if (verdict != HOOK_PASS || route == ROUTE_NO_PUSH)
        return verdict;
    if (push_route_is_encoded(call->head))
        return hook_refuse(call, 403, REASON_ENCODED);

    struct push *push = begin_push(call);
    if (!push)
        return HOOK_PASS;
    push->upload.is_declared = route == ROUTE_PUSH;
    /* The answer and the audit quote the body, and even the way in which it fails to parse would tell of a value. */
    call->gateway->forbid_swaps_in_body(call);
    if (!call->body) {
        call->gateway->filter_body(call, false);
        return HOOK_PASS;
    }

    /* An earlier stage has had the body held, and a later one might put a value in it. */
    AUTO_BUF struct buf passed = { 0 };
    return pass_body(call, false, buf_span(call->body), true, &passed);
}

const struct credential_hooks git_push_hooks = {
    .guards = git_push_is_limited,
    .request = guard_request,
    .pass_body = pass_body,
    .free_state = free_push,
};
