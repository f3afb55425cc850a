/* Which request headers carry credentials. Servers store or echo other headers, so those need --secret-in. */
#pragma once

#include "base/span.h"

/* Judges by the whole words of the header's name. */
bool header_carries_credentials(struct span name);
