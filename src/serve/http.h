/* `hushbox serve`. Each connection has a thread. docs/api.md says what happens past each limit. */
#pragma once

#include "serve/service.h"

#include <microhttpd.h>

#define HTTP_MAX_CONNECTIONS 1024
#define HTTP_HEAD_MAX_BYTES (32 * KIB)
#define HTTP_IDLE_MS 10000 /* for a whole head, and between requests */
#define HTTP_BODY_MS 10000 /* and a second more for each of the following */
#define HTTP_BODY_BYTES_PER_SECOND (256 * KIB)
#define HTTP_UNREAD_MS 60000
#define HTTP_OUTPUT_MAX_BYTES (4 * MIB) /* of each stream of a command that is not streamed */
#define TENANT_MAX_REQUESTS 128
#define TENANT_MAX_BODY_BYTES (256 * MIB) /* of all its requests and their replies at once */
#define HTTP_SMALL_REPLY_BYTES (64 * KIB) /* is sent even past that */
#define TOKEN_MAX_BYTES 255
#define REPLAY_MAX_KEYS 1000
#define REPLAY_MAX_BYTES (32 * MIB)
#define REPLAY_MAX_MS (24 * 3600 * 1000)

/* A tenant, as the server knows it. */
struct account {
    struct tenant tenant;
    char token[TOKEN_MAX_BYTES + 1]; /* padded with zeros */

    pthread_mutex_t lock; /* for the rest */
    uint64_t spent_thousandths, spent_at_ms;
    size_t request_count, body_bytes;
    json_t *replays;
    size_t replay_bytes;
};

struct server {
    struct service service;
    struct account *accounts;
    size_t account_count;
    unsigned long rate;
};

struct reply {
    unsigned status;
    json_t *json;                  /* its body, or else */
    struct MHD_Response *response; /* this, or else none */
};

struct request {
    struct MHD_Connection *connection;
    const struct route *route;
    struct account *account; /* once it is admitted */
    char name[NAME_MAX_BYTES + 2];
    char *body;
    size_t body_len, body_room;
    size_t reply_room; /* taken from the account, as `body_room` is */
    uint64_t began_ms;
    bool is_answered;
    struct call call;
    struct reply reply;
};

struct route {
    const char *method;
    const char *path; /* "*" stands for a name */
    unsigned status;  /* of a success */
    enum {
        BODY_NONE,
        BODY_JSON,
        BODY_BYTES
    } body;
    operation *operate;
    bool is_open; /* it takes no token */
};

/* http.c: serves until the program ends. Without a key, it is plain HTTP. */
bool http_start(struct server *server, int listener_fd, const char *certificates, const char *key);

/* routes.c */
/* NULL if there is none; `*allowed` then has the path's methods, or is empty. */
const struct route *routes_find(const char *method, const char *path, char name[NAME_MAX_BYTES + 2], char allowed[32]);
/* Both set the request's reply. */
void routes_run(struct request *request);
void reply_error(struct request *request, unsigned status, const char *code, const char *message);
const char *request_header(const struct request *request, const char *name);
struct request *request_of(struct call *call);

/* accounts.c */
int accounts_load(struct server *server, const char *path, struct hushbox_error *error);
/* Takes the same time whichever token it is, and however nearly. */
struct account *accounts_find(const struct server *server, const char *authorization);
/* NULL, and account_dismiss() must follow; or why not. */
const char *account_admit(const struct server *server, struct account *account);
/* Whether there is room for more of a body. */
bool account_take_bytes(struct account *account, size_t bytes);
void account_dismiss(struct account *account, size_t body_bytes);

/* replay.c: runs the request unless its Idempotency-Key has been seen. */
void replay_run(struct request *request, const char *key);

/* watchdog.c: libmicrohttpd's own timeout starts again at every byte. */
struct watched;

struct watched *watchdog_add(int fd);
void watchdog_remove(struct watched *watched);
/* 0 is no deadline. */
void watchdog_set(struct watched *watched, uint64_t deadline_ms);
/* Cuts the connections that are overdue. */
void watchdog_look(void);

/* stream.c: a response whose body a thread writes, for as long as the client stays. It takes over the request's call.
 */
typedef void producer(struct call *call, void *subject, int fd);

/* On failure `produce` is called at once, with no descriptor, to free its subject. */
int stream_reply(struct request *request, const char *content_type, producer *produce, void *subject);

/* metrics.c */
void metrics_count_request(unsigned status, uint64_t elapsed_ms);
void metrics_count_connection(int change);
void metrics_count_cut(void);
void metrics_print(FILE *out);
