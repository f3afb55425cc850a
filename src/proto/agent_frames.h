/* What the keeper and the agent tell each other: the bodies of proto/channel.h's frames, and the built-in commands. */
#pragma once

#include "proto/channel.h"

#include <limits.h>

/* FRAME_RESIZE, and CONTROL_RESIZE. */
struct window_size {
    uint16_t rows, columns;
};

void window_size_put(struct buf *out, const struct window_size *size);
int window_size_get(struct span body, struct window_size *out);

/* A file for GUEST_FILES_PATH. */
struct frame_file {
    struct span name, content;
    uint32_t owner; /* or FILE_PUBLIC, or FILE_AGENT */
};

/* In place of an owner: the file is the agent's own program, for anyone to run. */
#define FILE_AGENT (FILE_PUBLIC - 1)

void frame_file_put(struct buf *out, const struct frame_file *file);
int frame_file_get(struct span body, struct frame_file *out);

/* NAME=VALUE for each variable. The get fills a zeroed list. */
void frame_environment_put(struct buf *out, const struct strv *variables);
int frame_environment_get(struct span body, struct strv *out);

enum {
    EXEC_TERMINAL = 1 << 0,
    EXEC_MERGE_STDERR = 1 << 1,
    EXEC_LAST = 1 << 2,    /* when the command exits, every other process of the guest is killed */
    EXEC_AS_USER = 1 << 3, /* the guest has users of its own, and the command runs as the one that is named */
    EXEC_MAKE_FOLDER = 1 << 4,
    EXEC_CONFIRM = 1 << 5,
    EXEC_BUILTIN = 1 << 6, /* argv is one of the BUILTIN_ commands */
    EXEC_REAPED = 1 << 7,  /* other commands share the guest, so this one's descendants are tracked apart */
};

struct frame_exec {
    struct strv argv; /* never empty */
    char *folder, *user;
    uint32_t flags; /* EXEC_ */
    struct window_size size;
};

void frame_exec_put(struct buf *out, const struct frame_exec *exec);
/* Fills a zeroed `out`, which the caller must free even after a failure. */
int frame_exec_get(struct span body, struct frame_exec *out);
void frame_exec_free(struct frame_exec *exec);

struct frame_connect {
    uint16_t port;
    bool is_outsider; /* the connection is not to come from the guest's loopback */
};

void frame_connect_put(struct buf *out, const struct frame_connect *request);
int frame_connect_get(struct span body, struct frame_connect *out);

enum exec_stage {
    STAGE_SETUP,
    STAGE_USER,
    STAGE_FOLDER,
    STAGE_EXEC,
};

struct frame_failed {
    enum exec_stage stage;
    int code; /* an errno */
};

void frame_failed_put(struct buf *out, const struct frame_failed *failed);
int frame_failed_get(struct span body, struct frame_failed *out);

struct frame_exited {
    bool by_signal;
    uint8_t number; /* the signal, or the status */
};

void frame_exited_put(struct buf *out, const struct frame_exited *exited);
int frame_exited_get(struct span body, struct frame_exited *out);

/* What the agent does itself, so that a guest needs no tools. A failure is its errno as the status, and a message on
 * stderr. */
#define BUILTIN_SEND "send"       /* PATH: writes the file or folder as in proto/tree_stream.h */
#define BUILTIN_RECEIVE "receive" /* PATH NAME: the reverse. If PATH is a folder, the copy goes in as NAME */
#define BUILTIN_READ "read"       /* PATH: writes a file's content */
#define BUILTIN_WRITE "write"     /* PATH LENGTH: the reverse; makes the folders on the way */
#define BUILTIN_LIST "list"       /* PATH: writes a builtin_entry for each name in that folder */
#define BUILTIN_USAGE "usage"     /* writes a builtin_usage */
#define BUILTIN_PAUSE "pause"     /* stops every other process, writes a byte, and resumes them when stdin ends */

struct builtin_entry {
    uint32_t mode;
    uint64_t bytes, modified_seconds;
    char name[NAME_MAX + 1];
};

void builtin_entry_put(struct buf *out, const struct builtin_entry *entry);
/* Takes the next entry off `listing`. */
int builtin_entry_get(struct span *listing, struct builtin_entry *out);

struct builtin_usage {
    uint64_t processes, resident_bytes, cpu_ms;
};

void builtin_usage_put(struct buf *out, const struct builtin_usage *usage);
int builtin_usage_get(struct span body, struct builtin_usage *out);
