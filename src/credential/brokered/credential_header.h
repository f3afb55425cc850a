/* Which request headers carry credentials. A server stores or echoes the others, so no value goes in those unasked. */
#pragma once

#include "base/span.h"

/* Judges by the whole words of the header's name. */
bool header_carries_credentials(struct span name);
