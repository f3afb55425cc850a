/*
 * The bodies of GATEWAY_LOGIN_ASK and GATEWAY_LOGIN_ANSWER, by which the gateway has the keeper use the file of a
 * --login. The keeper answers once the gateway and the file view have what the file holds now.
 */
#pragma once

#include "proto/body.h"

#define LOGIN_TOKEN_MAX_BYTES (16 * KIB)
#define LOGIN_LIFETIME_MAX_SECONDS 1000000000
/* How many former values of each token are still searched for. A guest can have tokens replaced that stay valid. */
#define LOGIN_FORMER_TOKENS 16
/* For one request to a token endpoint. It is less than `hushbox stop` waits for a keeper. */
#define LOGIN_REQUEST_MAX_MS 50000

enum login_step {
    LOGIN_READ,
    LOGIN_LOCK,   /* against other sandboxes, and makes sure that the file can be written. May be repeated */
    LOGIN_FINISH, /* saves the grant, if it has a token, and unlocks */
    LOGIN_STEP_COUNT,
};

enum login_token {
    TOKEN_ACCESS,
    TOKEN_REFRESH,
    TOKEN_ID,
    TOKEN_COUNT,
};

/* What a refresh gave, which is all that a gateway can have written. Empty or 0 for what it did not give. */
struct login_grant {
    struct span spent; /* the refresh token that it was given for */
    struct span tokens[TOKEN_COUNT];
    uint32_t lifetime_seconds, refresh_lifetime_seconds;
};

/* Whether the text can be a token: printable ASCII without blanks, up to LOGIN_TOKEN_MAX_BYTES. */
bool login_token_is_valid(struct span text);

struct login_ask {
    enum login_step step;
    struct span name;
    struct login_grant grant;
};

void login_ask_put(struct buf *out, const struct login_ask *ask);
int login_ask_get(struct span body, struct login_ask *out);

struct login_answer {
    enum login_step step;
    struct span name;
    bool is_logged_out;  /* the file is gone, or no longer has this login */
    struct span problem; /* empty if all went well */
};

void login_answer_put(struct buf *out, const struct login_answer *answer);
int login_answer_get(struct span body, struct login_answer *out);
