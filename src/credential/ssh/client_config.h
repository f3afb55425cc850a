/*
 * What the caller's ssh config says of one host. We read it ourselves: `ssh -G` would run the commands of `Match exec`,
 * and would obey an included file that a guest wrote. A Match block counts only if it goes by names alone.
 */
#pragma once

#include "store/guest_writable.h"

#define SSH_CONFIG_MAX_DEPTH 16

struct ssh_config {
    const char *host; /* as ssh would be given it */
    /* KEYWORD=ARGUMENT in lower case, for each argument of the line that counts. Only what hushbox uses is kept. */
    struct strv settings;

    /* Reads the files of an Include, with ssh_config_scan(). */
    int (*include)(struct ssh_config *config, const char *pattern, struct error *error);
    struct guest_writable *shares;
    char home[PATH_MAX], folder[PATH_MAX]; /* `folder` is where a relative Include starts */
    unsigned depth;
};

void ssh_config_free(struct ssh_config *config);
/* Adds the settings of one file's text. Does no I/O of its own. */
int ssh_config_scan(struct ssh_config *config, struct span text, struct error *error);
/* Fills a zeroed `out` from the caller's config and the system's. */
int ssh_config_read(struct guest_writable *shares, const char *host, struct ssh_config *out, struct error *error);

/* Adds the name that ssh would connect to. */
void ssh_config_add_host_name(const struct ssh_config *config, struct buf *out);
/* Appends the files of a setting, or else those of the space-separated `defaults`, by their full paths. */
void ssh_config_list_files(const struct ssh_config *config, const char *keyword, const char *defaults,
                           struct strv *out);
