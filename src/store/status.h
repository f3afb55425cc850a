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
/* Writes the start. */
int status_write(int folder_fd, const struct status *status);
/* Appends the end. That fits in the file's block, and so works on a full disk. */
int status_write_end(int folder_fd, const struct status *status);
/* Fills a zeroed `out`. Where no end was written, it reads as refused. */
int status_read(int folder_fd, struct status *out);
