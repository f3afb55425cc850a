/*
 * The records of runs: what `undo` needs, and the work that waits for `apply`. A record is a folder in the state
 * folder, named by the run's id. It holds no variable, no argument and no secret's value.
 *
 * A named sandbox has one record for all its starts. The record of an unnamed run that left nothing in it goes when the
 * run ends. store/run_expiry.h removes the rest.
 */
#pragma once

#include "spec/spec.h"
#include "store/folder.h"

#include <sys/stat.h>

#define RUN_RECORDS_NAME "runs"
#define RUN_ID_BYTES FOLDER_NAME_BYTES
#define RUN_SALT_BYTES 16
#define RUN_WORK_MAX_BYTES 64

/* In a record, each made only when there is something to put in it. */
#define RUN_RECORD_HELD "held"       /* all of workspace/record/held.h */
#define RUN_RECORD_UNDO "undo"       /* all of workspace/record/undo_log.h */
#define RUN_RECORD_KEPT "kept"       /* what `undo` has taken away */
#define RUN_RECORD_SANDBOX "sandbox" /* the sandbox's folder of an unnamed :cow run that has ended */
/* An empty file, which the undo log removes when it is closed. */
#define RUN_RECORD_UNDO_OPEN RUN_RECORD_UNDO "/open"
/* In the mode of a record: some changes are missing from its undo log. Unlike a file, this fits on a full disk. */
#define RUN_RECORD_HAS_GAPS S_ISVTX

struct run_record {
    int fd;
    char *path;                         /* its parent has the other records, and no guest may see that */
    char id[RUN_ID_BYTES + 1];          /* the name of the sandbox's folder, if the run has one */
    char name[SPEC_NAME_MAX_BYTES + 1]; /* empty for an unnamed run */
    char *folder;                       /* real: where the run was started */
    char *workspace;                    /* real; empty for none */
    struct strv shares;                 /* real: all that is writable or :cow */
    bool is_layered;                    /* the workspace is :cow */
    uint64_t started_ns, ended_ns;      /* of the latest start, by the time of day; the end is 0 if it was not seen */
    char *user;                         /* the caller's name: only from run_record_begin(), and not stored */
    uint8_t salt[RUN_SALT_BYTES];       /* for workspace/paths/rules.h */
};

#define RUN_RECORD_INIT ((struct run_record){ .fd = -1 })
#define AUTO_RUN_RECORD AUTO(run_record_close)

void run_record_close(struct run_record *record);

/*
 * For the keeper, before the guest starts. The run counts as running while any process has `fd`. An unnamed run with no
 * `shares` gets only a salt, and `fd` stays -1. Without a usable state folder the record is made in a private temporary
 * one, and `warnings` gets a line.
 */
int run_record_begin(const struct spec *spec, const struct strv *shares, struct run_record *out, struct strv *warnings,
                     struct error *error);
/* Once nothing writes to the record any more, and after run_record_note_work(). Closes it. It need not have begun. */
void run_record_end(struct run_record *record);

/*
 * In place of folder_remove(), for the folder of a sandbox that is over. If it has an unnamed run's unapplied :cow
 * changes, it moves into the run's record, less the guest's other files.
 */
int run_record_release_sandbox(int folders_fd, const char *name, const char *user, struct error *error);

/* What a command calls the run: its sandbox's name while that exists, or else its id. */
const char *run_record_label(const struct run_record *record);
/* Whether the run has changed the host's files, undone or not. */
bool run_record_has_changes(const struct run_record *record);
bool run_record_is_running(const struct run_record *record);
/* Whether the run is of a named sandbox that has not been removed. */
bool run_record_has_sandbox(const struct run_record *record);
/* The sandbox's folder, with the layer and the baseline of a :cow workspace: a descriptor, or a negative errno. */
int run_record_open_sandbox(const struct run_record *record);

enum run_wanted {
    RUN_ANY,
    RUN_WITH_WORK,    /* run_record_has_work() */
    RUN_WITH_CHANGES, /* run_record_has_changes() */
};

/*
 * Finds the latest record with the sandbox's name or the id `name`. If that is NULL, finds the latest `wanted` run that
 * was started in the caller's folder, or whose workspace has that folder. -ENOENT if there is none. Of `spec`, this and
 * the functions below use only the caller.
 */
int run_record_find(const struct spec *spec, const char *name, enum run_wanted wanted, struct run_record *out,
                    struct error *error);
/* Opens the record `id` in the folder of records `records`. -ENOENT if it is not there, -EBADMSG if it is damaged. */
int run_record_open(const char *records, const char *id, struct run_record *out);

/* A result other than 0 ends the visits, and is returned. The visitor may take the record, leaving RUN_RECORD_INIT. */
typedef int run_record_visitor(void *context, struct run_record *record);

/* Adds the caller's folders of records that exist: the state folder's, and the temporary ones. */
int run_records_locate(const struct spec *spec, struct strv *out);
/* Visits every record in one of those folders, in no order. */
int run_records_visit(const char *records, run_record_visitor *visit, void *context);
/* Likewise for all of the folders. */
int run_record_visit_all(const struct spec *spec, run_record_visitor *visit, void *context);

/*
 * Says what waits for `apply`: at the end of a run, and after `apply` or `discard`. `digest` is empty if nothing does.
 * Otherwise it has up to RUN_WORK_MAX_BYTES letters and digits, which are the same for the same work. Of the runs in
 * one workspace with one digest, only the last to be noted has work from then on. Until the note, and while it runs, a
 * run has work if it has RUN_RECORD_HELD or anything in a :cow layer. While it runs, only its keeper's note counts.
 */
int run_record_note_work(const struct run_record *record, const char *digest);
bool run_record_has_work(const struct run_record *record);
/* Removes the held files of a sandbox that the user has removed by force. */
int run_record_drop_work(const struct run_record *record, const char *user, struct error *error);
/* Lets run_record_visit_waiting() find the work of a run whose keeper was killed before its note. */
void run_record_list_work(const struct run_record *record);
/*
 * Visits the records with work that have the same workspace as `record`, or with none the same folder, less `record`
 * itself. Reads no other record, so a start can afford it. Runs that have not ended are left out.
 */
int run_record_visit_waiting(const struct run_record *record, run_record_visitor *visit, void *context);
