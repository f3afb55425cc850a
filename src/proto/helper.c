#include "proto/helper.h"

#include "base/fd.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>

void helper_refuse(int fd, int code, const struct error *error)
{
    /* The body is on the stack, as the failure may be for want of memory. */
    char body[sizeof(uint16_t) + ERROR_MAX_BYTES] = { (char)(-code >> 8), (char)-code };
    size_t len = strlen(error->message);

    memcpy(body + sizeof(uint16_t), error->message, len);
    message_send(fd, HELPER_REFUSED, span_make(body, sizeof(uint16_t) + len), NULL, 0);
}

int helper_read_refusal(struct span body, struct error *error)
{
    struct reader reader = reader_of(body);
    int code = -(int)wire_get_u16(&reader);

    return error_report(error, code, "%.*s", SPAN_ARG(reader.rest));
}

int helper_send(struct helper *helper, struct message *request, struct error *error)
{
    AUTO_BUF struct buf body = { 0 };
    char path[PATH_MAX];
    int r;

    if (helper->fd < 0 && ((r = process_find_helper(helper->name, path, error)) < 0 ||
                           (r = process_start_helper(&helper->process, path, &helper->fd, error)) < 0))
        return r;
    wire_put_blob(&body, SPAN(HUSHBOX_VERSION));
    buf_add(&body, buf_span(&request->body));
    if (body.failed || request->body.failed)
        r = request->copy_failure ? request->copy_failure : -ENOMEM;
    else
        r = message_send(helper->fd, request->type, buf_span(&body), request->fds, request->fd_count);
    message_free(request);
    /* If the helper has gone, its last message says why. */
    return r < 0 && r != -EPIPE ? error_set(error, r, "reach %s", helper->name) : 0;
}

int helper_receive(struct helper *helper, struct message *answer, struct error *error)
{
    message_free(answer);

    int r = message_receive(helper->fd, answer);
    if (r == -EPIPE)
        return error_report(error, r, "%s ended before it had answered; try again, or run 'hushbox doctor'",
                            helper->name);
    if (r < 0)
        return error_set(error, r, "reach %s", helper->name);
    return answer->type == HELPER_REFUSED ? helper_read_refusal(buf_span(&answer->body), error) : 0;
}

int helper_ask(struct helper *helper, struct message *request, struct message *answer, struct error *error)
{
    int r = helper_send(helper, request, error);

    return r < 0 ? r : helper_receive(helper, answer, error);
}

int helper_call(const char *name, struct message *request, struct message *answer, struct error *error)
{
    AUTO_HELPER struct helper helper = HELPER_INIT(name);

    return helper_ask(&helper, request, answer, error);
}

void helper_close(struct helper *helper)
{
    /* close() alone is not enough: a fork of the caller may hold a copy, and the helper need not be our child. */
    if (helper->fd >= 0 && shutdown(helper->fd, SHUT_WR) == 0)
        fd_drain(helper->fd);
    fd_close(&helper->fd);
    process_wait(&helper->process);
}

int helper_open_request(const struct message *request, struct reader *out, struct error *error)
{
    *out = reader_of(buf_span(&request->body));
    if (!span_is(wire_get_blob(out), HUSHBOX_VERSION))
        return error_refuse(error,
                            "%s is version " HUSHBOX_VERSION ", unlike its caller; stop and start the sandbox, or "
                            "install hushbox again",
                            program_invocation_short_name);
    return 0;
}

bool helper_is_abandoned(void)
{
    return fd_poll(PROCESS_CONTROL_FD, POLLRDHUP, 0) > 0;
}

int helper_main(int (*serve)(struct message *request, struct reader *body, struct error *error))
{
    AUTO_MESSAGE struct message request = { 0 };
    struct error error = { "" };
    struct reader body;
    int r;

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || chdir("/") < 0 || message_receive(PROCESS_CONTROL_FD, &request) < 0) {
        /* The helper was started by hand, or its caller has already gone. */
        if (isatty(STDIN_FILENO))
            fprintf(stderr, "%s is started by hushbox; see 'hushbox --help'\n", program_invocation_short_name);
        return EXIT_FAILURE;
    }
    if ((r = helper_open_request(&request, &body, &error)) == 0 && (r = serve(&request, &body, &error)) == 0)
        return EXIT_SUCCESS;
    helper_refuse(PROCESS_CONTROL_FD, r, &error);
    return EXIT_FAILURE;
}

void helper_tell(uint32_t type, const char *format, ...)
{
    char text[ERROR_MAX_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    message_send(PROCESS_CONTROL_FD, type, span_of(text), NULL, 0);
}
