/* The arithmetic of S3's Signature Version 2, in the terms of sigv4.h. */
#pragma once

#include "credential/aws/claim.h"

/* A bucket may be named by the first labels of the host. The style is how many those are. */
unsigned sigv2_count_styles(const struct http_head *head);
void sigv2_add_text(struct buf *out, const struct http_head *head, const struct aws_claim *claim, unsigned style);
void sigv2_add_signature(struct buf *out, struct span secret, const struct buf *text);
