/*
 * Git checks a path as it adds it to the index, and trusts it from then on. So with an index that git did not write,
 * the host's `git checkout .` would write ".git/hooks/pre-commit" or "../.profile".
 */
#pragma once

#include "base/span.h"

/* Whether git could check out only paths of its work tree, if `bytes` were an index in the repository's folder `dir`.
 */
bool vet_index_is_harmless(const char *dir, struct span bytes);
/* The same for a file that is open at its start: 1, 0 or a negative errno. `fd` may be the errno of opening it. */
int vet_index_file(const char *dir, int fd);
/* Whether the indexes in `dir`, and those of its linked work trees, stay harmless if it comes to use that hash. */
bool vet_index_allows_hash(const char *dir, size_t hash_len);
