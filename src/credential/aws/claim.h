/* What a request says of its own AWS signature, in Authorization or in its query. Nothing here checks that it is true.
 */
#pragma once

#include "net/http_head.h"

/* They are sorted once for each way of signing that is tried. */
#define LIMIT_AWS_PARAMETERS 1024

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"
#define SIGV4_TERMINATOR "aws4_request"

enum aws_scheme {
    AWS_UNSIGNED,
    AWS_SIGV4,
    AWS_SIGV2,      /* S3's first scheme, in which boto3 still presigns */
    AWS_OTHER,      /* SigV4A, or the version 2 of other services. Only `id` is read */
    AWS_UNREADABLE, /* malformed, past a limit, or with two signatures */
};

struct aws_claim {
    enum aws_scheme scheme;
    bool is_presigned; /* all of it is in the query */
    struct buf id, signature;
    uint64_t signed_at;  /* in seconds since 1970; 0 for a presigned URL of version 2 */
    uint64_t expires_at; /* likewise; 0 unless it is presigned, and says so */

    /* For version 4 */
    struct buf stamp;        /* 20300102T030405Z */
    struct buf scope;        /* 20300102/REGION/SERVICE/aws4_request */
    struct buf signed_names; /* of headers, in lower case with ";" between them; none comes twice */
};

#define AUTO_AWS_CLAIM AUTO(aws_claim_free)

/* Fills a zeroed `out`. An unsigned request costs no allocation. Without memory, the scheme is AWS_UNREADABLE. */
void aws_claim_read(const struct http_head *head, struct aws_claim *out);
void aws_claim_free(struct aws_claim *claim);

struct span aws_claim_service(const struct aws_claim *claim);
/* Whether it is for a store of objects, in whose paths every byte is part of a name. */
bool aws_claim_is_for_s3(const struct aws_claim *claim);
