/* Which request headers carry credentials. Servers store or echo other headers, so those need --secret-in. */
#pragma once

#include "spec/spec.h"

/* Judges by the whole words of the header's name. */
bool header_carries_credentials(struct span name);
/* Whether it carries credentials, or --secret-in names it. */
bool header_takes_secret(struct span name, const struct spec_secret *secret);
