/* Quantities as people type them. Each is positive and may have a fraction; false for anything else. */
#pragma once

#include "base/span.h"

/* 512m, 1.5g, 2GiB: powers of 1024, as in Docker. A bare number is bytes. */
bool units_parse_size(struct span text, uint64_t *bytes);
/* 250ms, 90s, 5m, 2h, 1d, 1h30m. A bare number is seconds. */
bool units_parse_time(struct span text, uint64_t *ms);
bool units_parse_thousandths(struct span text, uint64_t *thousandths);
