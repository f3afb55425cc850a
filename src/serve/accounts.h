/* Who a request is from, and whether that tenant may send another. */
#pragma once

#include "serve/service.h"

#define TOKEN_MAX_BYTES 255

/* A tenant of the HTTP API. */
struct api_account {
    struct tenant tenant;
    char token[TOKEN_MAX_BYTES + 1]; /* padded with zeros */

    pthread_mutex_t lock;                    /* for the fields below */
    uint64_t spent_thousandths, spent_at_ms; /* in thousandths of a request, against the rate */
    size_t request_count, body_bytes;
    json_t *replays; /* by Idempotency-Key */
    size_t replay_bytes;
};

struct api_server {
    struct service service;
    struct api_account *accounts;
    size_t account_count;
    unsigned long rate; /* requests a second, for each tenant */
};

int accounts_load(struct api_server *server, const char *path, struct hushbox_error *error);
/* Takes the same time whichever token is given, and however near it is to a real one. */
struct api_account *accounts_find(const struct api_server *server, const char *authorization);
/* Returns why a request is refused, or NULL. After NULL, account_dismiss() must follow. */
const char *account_admit(const struct api_server *server, struct api_account *account);
/* Whether there is room for more of a body. */
bool account_take_bytes(struct api_account *account, size_t bytes);
void account_return_bytes(struct api_account *account, size_t bytes);
void account_dismiss(struct api_account *account, size_t body_bytes);
