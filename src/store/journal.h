/*
 * A named sandbox's output and its events, as files of records: a stream's number, a time, and bytes. When a file is
 * full it becomes the older of two, so a guest cannot fill the disk through it.
 */
#pragma once

#include "base/error.h"
#include "base/span.h"

#define JOURNAL_LOG "log"
/* A record in the events file is the event's name, a space, and a message. */
#define JOURNAL_EVENTS "events"
#define JOURNAL_FILE_MAX_BYTES (8 * MIB)
#define JOURNAL_RECORD_MAX_BYTES (64 * KIB)

struct journal {
    const char *name;
    int fd;
    uint64_t bytes;
};

#define JOURNAL_INIT(file) ((struct journal){ .name = (file), .fd = -1 })

/* Appends a record. If the record does not fit on the disk, no part of it is kept. */
int journal_add(struct journal *journal, int folder_fd, int stream, struct span bytes);
void journal_close(struct journal *journal);

/* A negative result ends the reading. While journal_read() waits for more, the visitor is called with no bytes. */
typedef int journal_visitor(void *context, int stream, uint64_t wall_ms, struct span bytes);

/* With `follows`, the reading goes on until the sandbox has stopped. */
int journal_read(int folder_fd, const char *name, bool follows, journal_visitor *visit, void *context);
