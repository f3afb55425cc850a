/*
 * A guest that reads a document, edits it and writes it back would store the placeholder over the real value that was
 * scrubbed from it. So the URLs of scrubbed responses are remembered, and what is written to them is searched.
 */
#pragma once

#include "gateway/destination.h"

/* Stands for a destination and a path, whatever the query. Never 0. */
uint64_t write_back_key(const struct destination *destination, const struct url_path *path);
void write_back_remember(uint64_t key);
/* Whether this request would replace what a scrubbed response had. */
bool write_back_is_suspect(uint64_t key, struct span method);

#define REASON_WRITE_BACK \
    "it has a placeholder, and would store that over the real value that was scrubbed from this URL; leave that " \
    "field out, or have it swapped with --secret-in NAME=body"
