/* One bounded search of a workspace, for what must be hidden or protected. The paths that it finds have no links. */
#pragma once

#include "base/strv.h"

/* The search goes breadth first, so a limit cuts off the deepest folders. */
#define GUARD_SEARCH_MAX_FOLDERS 20000
#define GUARD_SEARCH_MAX_ENTRIES 500000
#define GUARD_SEARCH_MAX_FINDS 2000

struct guard_search {
    struct strv git_entries; /* each ".git", of any type, and each other folder that git would take for a repository */
    struct strv env_files;
    struct strv login_files; /* .npmrc, .pypirc and .netrc */
    struct strv sockets;
    struct strv closed;              /* folders that could not be read */
    struct strv tracked_credentials; /* the env and login files that an index names, existing or not */
    bool incomplete;                 /* a limit or the deadline cut the search short */
    int shortage;                    /* see shortage.h */
    uint64_t deadline_ms;            /* for reading what was found; 0 for none */
};

#define AUTO_GUARD_SEARCH AUTO(guard_search_free)

/* Adds finds to `search`. Follows no link, and skips packages such as node_modules. Returns `search->shortage`. */
int guard_search_folder(struct guard_search *search, const char *root);
void guard_search_free(struct guard_search *search);
/* Whether a file of this name belongs among the env files or the login files. */
bool guard_search_names_credentials(const char *name);
/* Whether the deadline has passed, which makes the search incomplete. */
bool guard_search_is_overdue(struct guard_search *search);
