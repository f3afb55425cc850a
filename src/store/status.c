#include "store/status.h"

#include "base/fd.h"
#include "store/output.h"

#include <inttypes.h>

#define STATUS_FILE "status"

void status_free(struct status *status)
{
    strv_free(&status->ports);
}

int status_write(int folder_fd, const struct status *status)
{
    AUTO_BUF struct buf text = { 0 };

    buf_printf(&text, "started=%" PRIu64 "\npid=%" PRIu64 "\n", status->started_ms, status->pid);
    for (size_t i = 0; i < status->ports.count; i++)
        buf_printf(&text, "port=%s\n", status->ports.items[i]);
    if (status->ended_ms)
        buf_printf(&text, "ended=%" PRIu64 "\nexit_code=%d\nreason=%s\n", status->ended_ms, status->exit_code,
                   output_reason_name(status->reason));
    return text.failed ? -ENOMEM : file_replace(folder_fd, STATUS_FILE, buf_span(&text), 0600);
}

void status_read(int folder_fd, struct status *out)
{
    AUTO_BUF struct buf text = { 0 };

    out->exit_code = HUSHBOX_EXIT_REFUSED;
    out->reason = HUSHBOX_REASON_REFUSED;
    file_read(folder_fd, STATUS_FILE, &text, 64 * KIB);
    for (struct span lines = buf_span(&text); lines.len;) {
        struct span value = span_next(&lines, '\n'), key = span_next(&value, '=');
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
        else if (span_is(key, "port"))
            strv_add(&out->ports, value);
        for (enum hushbox_reason reason = 0; span_is(key, "reason") && reason <= HUSHBOX_REASON_REFUSED; reason++)
            if (span_is(value, output_reason_name(reason)))
                out->reason = reason;
    }
}
