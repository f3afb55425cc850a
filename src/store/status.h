/* How a named sandbox's latest start went. Its keeper writes this file, and so needs no access to the records. */
#pragma once

#include "base/strv.h"
#include "hushbox.h"

struct status {
    uint64_t started_ms, ended_ms; /* 0 for not yet, or for a keeper that was killed */
    uint64_t pid;
    int exit_code;
    enum hushbox_reason reason;
    char instance[256]; /* the guest's `instance_name`, or empty. Its key is "pod", as in `inspect` */
    struct strv ports;  /* ADDRESS:HOST:GUEST */
};

#define AUTO_STATUS AUTO(status_free)

void status_free(struct status *status);
/* Replaces the status file with the facts of a start. */
int status_write(int folder_fd, const struct status *status);
/* Appends how the run ended. The text fits in the file's existing block, so this works on a full disk. */
int status_write_end(int folder_fd, const struct status *status);
/* Fills a zeroed `out`. If no end was written, the exit code and the reason say "refused". */
int status_read(int folder_fd, struct status *out);
