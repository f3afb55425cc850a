/* The messages of Postgres's protocol after the startup packet: a type, a length that counts itself, and a body. */
#pragma once

#include "base/buf.h"

#define POSTGRES_HEADER_BYTES 5

/* The first field of a message of type 'R'. */
enum postgres_request {
    POSTGRES_AUTH_OK = 0,
    POSTGRES_AUTH_CLEARTEXT = 3,
    POSTGRES_AUTH_MD5 = 5,
    POSTGRES_AUTH_SASL = 10,
    POSTGRES_AUTH_SASL_CONTINUE = 11,
    POSTGRES_AUTH_SASL_FINAL = 12,
};

struct postgres_message {
    char type;
    struct span body, whole;
};

/*
 * Takes one of a login's messages off `in`. Returns 1, 0 if it is not all there, or -EPROTO for an impossible length or
 * one over LIMIT_POSTGRES_LOGIN_MESSAGE_BYTES. The message is valid until the next write to `in`.
 */
int postgres_take_message(struct buf *in, struct postgres_message *out);

/* These pass a failure of `body` or `data` on to `out`. `data` may be NULL. */
void postgres_add_message(struct buf *out, char type, const struct buf *body);
void postgres_add_request(struct buf *out, enum postgres_request request, const struct buf *data);
/* A fatal ErrorResponse, with an SQLSTATE. */
void postgres_add_error(struct buf *out, const char *code, const char *text);
