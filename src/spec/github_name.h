/* The argument of --github. */
#pragma once

#include "base/buf.h"

/*
 * Adds OWNER/REPO in lower case, from that or from any URL of the repository on github.com. Returns false for anything
 * else, such as a URL with a login in it.
 */
bool github_name_parse(struct span text, struct buf *out);
