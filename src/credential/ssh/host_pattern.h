/* The patterns of host names in ssh's config, known_hosts and certificates. Letter case never matters. */
#pragma once

#include "base/span.h"

/* "*" stands for any text, and "?" for one byte. */
bool host_pattern_matches(struct span pattern, struct span name);
/* Whether a pattern of the list matches, and none that starts with "!" does. */
bool host_pattern_list_matches(struct span list, char separator, struct span name);
