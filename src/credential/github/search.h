/* GitHub's search syntax, as far as it decides which repositories are searched. */
#pragma once

#include "spec/spec.h"

#define GITHUB_SEARCH_RULE \
    "a search needs repo:OWNER/REPO outside any brackets, and no org:, user:, bare @NAME, NOT or outer OR"

/* Whether a search surely finds nothing outside the named repositories, by the old syntax or the advanced one. */
bool github_search_is_confined(const struct spec *spec, struct span text);
/* The same for the query string of a REST request, without its "?". */
bool github_search_url_is_confined(const struct spec *spec, struct span query);
