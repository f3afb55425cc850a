/*
 * Says what a host path is to a guest. The view, `cp`, `apply` and the copies all ask here.
 *
 * The table of paths (workspace/paths/table.h) goes by names. The judge adds what only the disk can tell: which folders
 * are repositories, what their configs name, where links lead, and which files were credentials under another name.
 * It looks at a folder when it is first asked about a path in or below it, so nothing is searched ahead of use. What it
 * cannot find out is a failure, and never a milder verdict.
 *
 * Every path is absolute, lies in a share, and has no link before its last component.
 */
#pragma once

#include "workspace/paths/rules.h"
#include "workspace/stand_in/stand_in.h"

enum path_reading {
    READING_PLAIN,      /* as it is, unless judge_head() or a brokered value says otherwise */
    READING_CREDENTIAL, /* judge_content() decides */
    READING_HIDDEN,     /* an empty file or folder */
    READING_REFUSED,    /* an error, as a tool would act wrongly on a stand-in */
};

enum path_writing {
    WRITING_THROUGH,
    WRITING_VETTED, /* held, except for what workspace/git/vet.h lets through */
    WRITING_HELD,   /* a control file, or a folder of them */
    WRITING_REFUSED,
};

struct path_verdict {
    enum path_reading reading;
    enum stand_in_format format; /* with READING_CREDENTIAL */
    /* For making, changing or removing the path. A stand-in is held too, but only judge_content() finds those. */
    enum path_writing writing;
    bool is_source;  /* has been a secret's source, so it is a stand-in whoever wrote it */
    bool is_shown;   /* by --show, or a key that ships in a package: judge_head() is not asked */
    bool must_stay;  /* cannot be removed or renamed, like the record of a work tree that the guest does not see */
    bool is_index;   /* git's, which the host gets only whole, and if workspace/git/vet_index.h finds it harmless */
    bool is_rebuilt; /* in a folder that tools rebuild, such as node_modules, and so not saved for `undo` */
};

struct judge;

/* Borrows `rules`. Reads here all that it needs from outside the shares, and adds to `readable` what it reads later. */
int judge_open(const struct path_rules *rules, struct strv *readable, struct judge **out, struct error *error);
void judge_free(struct judge *judge);
/* The folder in which the judge marks files for later runs, borrowed; or -1. */
int judge_marks_fd(const struct judge *judge);
/* Changes whenever the judge has found something that may change an earlier verdict. */
uint64_t judge_generation(const struct judge *judge);
/* Takes new rules with the same shares. What former rules guarded stays guarded. */
int judge_set_rules(struct judge *judge, const struct path_rules *rules);

/*
 * `mode` is the type and permissions that the path has or is to get. `host` is the host's file there, or NULL if there
 * is none. Called for every name that a guest looks up, so it seldom does I/O in a folder that it knows.
 * The folder need not exist. -E2BIG if there is more to guard than the limits in docs/paths.md allow.
 */
int judge_path(struct judge *judge, const char *path, mode_t mode, const struct stat *host, struct path_verdict *out);

/* How much of a READING_PLAIN file judge_head() wants, and the size past which it need not be asked. */
#define JUDGE_HEAD_BYTES (4 * KIB)
#define JUDGE_HEAD_MAX_FILE_BYTES (64 * KIB)
/* Makes `verdict` READING_CREDENTIAL if the file starts as a private key or a service account does. */
void judge_head(struct span head, struct path_verdict *verdict);

/*
 * For a READING_CREDENTIAL file, whose bytes are `content`: returns 0 if the guest may have them, less brokered values,
 * or else 1 and fills a zeroed `out`. Of a file past STAND_IN_MAX_BYTES, `content` has only one byte more than that.
 */
int judge_content(struct judge *judge, const char *path, const struct stat *host, const struct path_verdict *verdict,
                  struct span content, const struct value_mask *values, struct stand_in *out);

/* Returns 0 if a guest may rename the folder, or -EXDEV if something in it would then be judged otherwise. */
int judge_folder_move(struct judge *judge, const char *from, const char *to);

/* After either side has made, removed or written `path` on the host. Quick unless the judge depends on that path. */
void judge_note_change(struct judge *judge, const char *path);
/* After either side has renamed or linked a file or a folder, so that what it is follows it. `to` may be NULL. */
void judge_note_move(struct judge *judge, const char *from, const char *to);
/* Guards in `folder` what git would obey once it has a ".git", for a writer that judges all before it writes any. */
int judge_expect_work_tree(struct judge *judge, const char *folder);
/* Forgets what it has seen in a folder and below, as changes there may have gone unnoticed. */
void judge_forget(struct judge *judge, const char *folder);
