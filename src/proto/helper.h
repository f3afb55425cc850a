/* Asking one of our own programs to do something, and being that program. */
#pragma once

#include "base/process.h"
#include "proto/message.h"

/* The answer to any request that fails: an errno, and the message. */
#define HELPER_REFUSED 0

struct helper {
    const char *name;
    struct process process; /* zeroed for one that was only connected to */
    int fd;
};

#define HELPER_INIT(program) \
    { \
        .name = (program), .fd = -1 \
    }
#define AUTO_HELPER AUTO(helper_close)

/* Starts the helper unless it is connected, and sends the request after this build's version. Empties `request`. */
int helper_send(struct helper *helper, struct message *request, struct error *error);
/* The helper's next message. A refusal becomes the error; -EPIPE if the helper has ended. */
int helper_receive(struct helper *helper, struct message *answer, struct error *error);
/* Returns the code in the body of a HELPER_REFUSED, and puts its message into `error`. */
int helper_read_refusal(struct span body, struct error *error);
int helper_ask(struct helper *helper, struct message *request, struct message *answer, struct error *error);
/* The whole of a conversation of one request and one answer. */
int helper_call(const char *name, struct message *request, struct message *answer, struct error *error);
/* Hangs up, and waits until the helper has ended. */
void helper_close(struct helper *helper);

/* In a helper: opens a request's body, past the version. */
int helper_open_request(const struct message *request, struct reader *out, struct error *error);
void helper_refuse(int fd, int code, const struct error *error);
/* Whether the caller has hung up, so that long work can stop. */
bool helper_is_abandoned(void);
/* The whole of main() for a helper that serves one request on PROCESS_CONTROL_FD. */
int helper_main(int (*serve)(struct message *request, struct reader *body, struct error *error));
/* In a helper: sends its caller a line of text ahead of the answer. */
PRINTF(2) void helper_tell(uint32_t type, const char *format, ...);
