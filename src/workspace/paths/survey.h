/* The folders that the judge has looked into: each is listed once, when a path in or below it is first judged. */
#pragma once

#include "workspace/paths/findings.h"

/* Past this many, most are forgotten, and listed again when they are next used. */
#define SURVEY_MAX_FOLDERS 16384

struct known_folder {
    struct name_node node;
    struct folder_facts facts;
    struct path_place place;
    uint64_t generation; /* of the findings that `place` follows from */
    bool is_listed;
    bool is_large;
};

struct survey {
    struct findings findings;
    struct known_folder root;
    size_t folder_count;
    struct strv queue; /* folders to look into before the next verdict */
    bool has_followed_home;
};

/* As judge_open(), for a zeroed survey, which must be freed even after a failure. */
int survey_open(struct survey *survey, const struct path_rules *rules, struct strv *readable);
void survey_free(struct survey *survey);

/* The place of the folder with the real path `folder`, which need not exist. It lasts until the next call. */
int survey_enter(struct survey *survey, const char *folder, struct path_place *out);
/* Takes note of whatever is at `path` now. */
int survey_note_change(struct survey *survey, const char *path);
void survey_forget(struct survey *survey, const char *folder);

/* The signs of a repository that a folder has at this moment. */
unsigned survey_probe_signs(const char *folder);
