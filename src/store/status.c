#include "store/status.h"

#include "base/fd.h"
#include "store/output.h"

#include <inttypes.h>
#include <stdio.h>

#define STATUS_FILE "status"

void status_free(struct status *status)
{
    strv_free(&status->ports);
}

int status_write(int folder_fd, const struct status *status)
{
    AUTO_BUF struct buf text = { 0 };

    buf_printf(&text, "started=%" PRIu64 "\npid=%" PRIu64 "\n", status->started_ms, status->pid);
    if (status->instance[0])
        buf_printf(&text, "pod=%s\n", status->instance);
    for (size_t i = 0; i < status->ports.count; i++)
        buf_printf(&text, "port=%s\n", status->ports.items[i]);
    return text.failed || status->ports.failed ? -ENOMEM
                                               : file_replace_unflushed(folder_fd, STATUS_FILE, buf_span(&text), 0600);
}

int status_write_end(int folder_fd, const struct status *status)
{
    AUTO_CLOSE int fd = openat(folder_fd, STATUS_FILE, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    char text[128];

    snprintf(text, sizeof(text), "exit_code=%d\nreason=%s\nended=%" PRIu64 "\n", status->exit_code,
             output_reason_name(status->reason), status->ended_ms);
    return fd < 0 ? -errno : fd_write_all(fd, span_of(text));
}

int status_read(int folder_fd, struct status *out)
{
    AUTO_BUF struct buf text = { 0 };
    int r = folder_fd < 0 ? 0 : file_read(folder_fd, STATUS_FILE, &text, 64 * KIB);

    out->exit_code = HUSHBOX_EXIT_REFUSED;
    out->reason = HUSHBOX_REASON_REFUSED;
    FOR_EACH_PART (value, buf_span(&text), '\n') {
        struct span key = span_next(&value, '=');
        uint64_t number = 0;

        span_to_number(value, UINT64_MAX, &number);
        if (span_is(key, "started"))
            out->started_ms = number;
        else if (span_is(key, "ended"))
            out->ended_ms = number;
        else if (span_is(key, "pid"))
            out->pid = number;
        else if (span_is(key, "exit_code"))
            out->exit_code = (uint8_t)number;
        else if (span_is(key, "pod"))
            span_copy(value, out->instance, sizeof(out->instance));
        else if (span_is(key, "port"))
            strv_add(&out->ports, value);
        for (enum hushbox_reason reason = 0; span_is(key, "reason") && reason <= HUSHBOX_REASON_REFUSED; reason++)
            if (span_is(value, output_reason_name(reason)))
                out->reason = reason;
    }
    return r == -ENOENT ? 0 : out->ports.failed ? -ENOMEM : r;
}
