/* One bounded look through a folder, for what must be hidden or protected. All paths in it are real. */
#pragma once

#include "base/strv.h"

/* The search goes breadth first, so a limit cuts off the deepest folders. */
#define SURVEY_MAX_FOLDERS 20000
#define SURVEY_MAX_ENTRIES 500000
#define SURVEY_MAX_FINDS 2000

struct survey {
    struct strv git_entries; /* each ".git", of any type, and each other folder that git would take for a repository */
    struct strv env_files;
    struct strv login_files; /* .npmrc, .pypirc and .netrc */
    struct strv sockets;
    struct strv closed; /* folders that could not be read */
    bool incomplete;
};

#define AUTO_SURVEY AUTO(survey_free)

/* Adds to `survey`. Follows no link, and leaves out installed packages such as node_modules. */
int survey_folder(struct survey *survey, const char *root);
void survey_free(struct survey *survey);
