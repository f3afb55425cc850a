/* An AWS key as JSON: what a credential_process prints, and so `aws configure export-credentials`. */
#pragma once

#include "base/buf.h"

struct aws_export {
    struct buf id, secret, token; /* the first and the last may be empty */
};

#define AUTO_AWS_EXPORT AUTO(aws_export_free)

/*
 * Fills a zeroed `out`. False unless the text is a JSON object with exactly one secret key. That may lie deeper, as it
 * does in what `aws sts` prints. A shortage of memory sticks to the buffers.
 */
bool aws_export_read(struct span text, struct aws_export *out);
void aws_export_write(const struct aws_export *key, struct buf *out);
void aws_export_free(struct aws_export *key);

static inline bool aws_export_has_failed(const struct aws_export *key)
{
    return key->id.failed || key->secret.failed || key->token.failed;
}
