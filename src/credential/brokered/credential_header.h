/* Which request headers carry credentials. A server stores or echoes the others, so no value goes in those unasked. */
#pragma once

#include "base/span.h"

/* By the whole words of its name. */
bool header_carries_credentials(struct span name);
