/* What the parts of this folder share. A failure shows in `environment`, or in the channel's next flush. */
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
/* Whether that is the secret's value, present or former, less its blanks and its scheme. */
bool give_is_value_of(const struct provision *provision, const struct spec_secret *secret, struct span text);
/* Of two targets that match, the one with more of this is meant. It is 0 for a whole host. */
size_t give_narrowness(const struct rule *target);
/* Reads a file of the caller's, but not through a link that a guest could have made to choose what it is given. */
int give_read_source(const struct spec *spec, const char *path, struct buf *out);

/* Each `name` is that of a file below GUEST_FILES_PATH. */
void give_file(struct channel *channel, const char *name, struct span content, uint32_t owner);
void give_path(const struct provision *provision, struct span variable, const char *name);
/* For what comes from the caller's own files: lines that would leak are left out. */
void give_text(const struct provision *provision, const char *name, const struct buf *content);
/* Both the text and its path, unless it is empty. */
void give_settings(const struct provision *provision, const char *variable, const char *name,
                   const struct buf *content);
