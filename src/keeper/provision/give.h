/* Shared by this folder's files. A failure shows in `environment->failed`, or in the channel's next flush. */
#pragma once

#include "backend/guest.h"
#include "proto/channel.h"

struct provision {
    const struct guest *guest;
    const struct spec *spec;
    struct channel *channel;
    struct strv *environment;
    struct strv *warnings;
};

/* Whether the text has a brokered value, present or former. */
bool give_would_leak(const struct provision *provision, struct span text);
/* Whether `text` is the secret's present or former value, taken without its blanks and its scheme. */
bool give_is_value_of(const struct provision *provision, const struct spec_secret *secret, struct span text);
/* How specific a target's path is; 0 for a whole host. Of two targets that match, the narrower one wins. */
size_t give_narrowness(const struct rule *target);
/* Reads a file of the caller's, but not through a link that a guest could have made to choose what it is given. */
int give_read_source(const struct spec *spec, const char *path, struct buf *out);

/* Each `name` is that of a file below GUEST_FILES_PATH. */
void give_file(struct channel *channel, const char *name, struct span content, uint32_t owner);
void give_path(const struct provision *provision, struct span variable, const char *name);
/* Gives the list that GUEST_FILE_SHARED_PATHS is. */
void give_shared_paths(const struct provision *provision, const char *name);
/* Gives a file made from the caller's own files, leaving out each line that would leak a secret. */
void give_text(const struct provision *provision, const char *name, const struct buf *content);
/* Gives `content` as give_text() does, and sets `variable` to the file's path. Does nothing if `content` is empty. */
void give_settings(const struct provision *provision, const char *variable, const char *name,
                   const struct buf *content);
