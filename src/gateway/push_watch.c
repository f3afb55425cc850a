#include "gateway/push_watch.h"

#include "gateway/report.h"

#define REASON(what) "it is " what ", in which --git-push cannot see what is pushed; give git an https:// URL"
#define GIT_LENGTH_DIGITS 4

static bool refuse(const struct connection *connection, const char *reason)
{
    struct query query = destination_query(&connection->destination);

    if (!connection->gateway->spec.policy.limits_pushes)
        return false;
    report_decision(connection->gateway, &(struct record){ "connect", &query, connection->decision, reason });
    return true;
}

bool push_watch_is_binary(const struct first_line *line)
{
    return memchr(line->start, '\0', MIN(line->start_len, GIT_LENGTH_DIGITS));
}

bool push_watch_refuses_guest(const struct connection *connection, const struct first_line *line, bool is_http)
{
    struct span start = span_make(line->start, line->start_len);

    if (push_watch_is_binary(line))
        return false;
    /* Some servers take versions such as HTTP/01.1. */
    if (is_http || line->names_http)
        return refuse(connection, REASON_DISGUISED);
    if (span_starts(start, "SSH-"))
        return refuse(connection, REASON("SSH"));
    /* A length comes first, in which a lax server takes blanks, and `start` has none. A fetch may pass. */
    return span_contains_nocase(span_head(start, GIT_LENGTH_DIGITS + strlen("git-r")), "git-r") &&
           refuse(connection, REASON("a push by git://"));
}

bool push_watch_refuses_server(const struct connection *connection, struct span first_bytes)
{
    FOR_EACH_PART (line, span_head(first_bytes, PUSH_WATCH_ANSWER_BYTES), '\n')
        if (span_starts(line, "SSH-2.0-") || span_starts(line, "SSH-1."))
            return refuse(connection, REASON("SSH"));
    return false;
}
