/*
 * What a guest can write on this machine, or once could: the workspace and the writable -v paths of this run and of
 * every earlier one, and the volumes and layers of the store. A :cow workspace counts, as its changes can be applied.
 *
 * Earlier shares are recorded as empty files in the state folder, one named for the share's path and one for its
 * inode, which follows a rename. So neither recording nor asking reads a list or opens the database. A caller who can
 * keep no state has no record, and all that this caller can write then counts as shared.
 */
#pragma once

#include "spec/spec.h"

struct guest_writable {
    const struct spec *spec;
    int record_fd;      /* the folder of marks; negative if nothing has been recorded */
    bool is_unrecorded; /* there is no state folder to record in */
    struct strv own;    /* the real paths of this run's shares and of the store's */

    /* The shares on the way to the path that was last asked about, and whether one of them is in `own`. */
    struct strv found;
    bool found_own;
    int failure; /* a failed look-up sticks, and every path then counts as writable by a guest */
};

#define GUEST_WRITABLE_INIT ((struct guest_writable){ .record_fd = -1 })
#define AUTO_GUEST_WRITABLE AUTO(guest_writable_close)

int guest_writable_open(const struct spec *spec, struct guest_writable *out, struct error *error);
void guest_writable_close(struct guest_writable *shares);
/* Whether a guest could have written what an absolute path leads to, or could have chosen where it leads. */
bool guest_writable_path(struct guest_writable *shares, const char *path);
/* As guest_writable_path(), for each path in a text such as "--require=/a/b ~/c". */
bool guest_writable_in_text(struct guest_writable *shares, struct span text);
/* Whether the way to an absolute path has a link that a guest could have made. */
bool guest_writable_link(struct guest_writable *shares, const char *path);
/*
 * After one of the three questions above was answered yes: "WHAT in FOLDER, which a guest can write; CURE", and the
 * cures that apply besides.
 */
PRINTF(4)
int guest_writable_refuse(const struct guest_writable *shares, struct error *error, const char *cure, const char *what,
                          ...);

/*
 * Records the shares of a spec, before its guest starts. While `*hold_fd` is open, the shares cannot be forgotten.
 * `*hold_fd` is -1 if nothing was recorded.
 */
int guest_writable_record(const struct spec *spec, int *hold_fd, struct error *error);
/* Records one folder, before a guest's changes are applied to it. */
int guest_writable_record_folder(const struct spec *spec, const char *path, struct error *error);
/* Takes the user's word that a folder has nothing harmful of a guest's, until it is shared again. */
int guest_writable_forget(const struct spec *spec, const char *path, struct error *error);
