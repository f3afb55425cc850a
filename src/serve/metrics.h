/* Counts for Prometheus. They name no tenant, so they need no token. */
#pragma once

#include "base/buf.h"

void metrics_count_request(unsigned status, uint64_t elapsed_ms);
void metrics_count_connection(int change);
void metrics_count_cut(void);
void metrics_print(struct buf *out);
