/*
 * The keeper's half of a backend: see backend/backend.h. The keeper calls plan(), start() and await_start() in that
 * order, and destroy() at whatever stage. A dry run calls describe() after plan(), and starts nothing.
 */
#pragma once

#include "backend/guest.h"

/* What a spec may ask for that not every host can enforce. */
enum feature {
    FEATURE_MEMORY,
    FEATURE_CPUS,
    FEATURE_PIDS,
    FEATURE_DISK,
    FEATURE_COUNT,
};

typedef void backend_reporter(void *context, const char *name, bool works, const char *detail);

enum sync_moment {
    SYNC_BEFORE_COMMAND, /* before a command of exec */
    SYNC_AFTER_COMMAND,  /* after a command of exec, and before a review */
    SYNC_FOR_SNAPSHOT,   /* with BACKEND_PULLS_IMAGES */
    SYNC_AT_END,         /* the channel is no longer in use, and destroy() comes next */
};

struct backend_keeper {
    /* Works out what would be set up, and allocates the guest's `state`. With `for_real` false, leaves no trace. */
    int (*plan)(struct guest *guest, bool for_real, struct error *error);
    void (*describe)(const struct guest *guest, struct buf *out);
    /* Returns once there is a channel, on which frames may be queued before the agent is there to read them. */
    int (*start)(struct guest *guest, struct error *error);
    /* Whether the running guest can read that host file. */
    bool (*shows)(const struct guest *guest, const char *path);
    /* How many of the guest's processes were killed for want of memory, besides those of FRAME_MEMORY_KILLS. */
    uint64_t (*memory_kills)(const struct guest *guest);
    /* Ends every process of the guest and frees `state`, at whatever stage. May add warnings. */
    void (*destroy)(struct guest *guest);

    /* The rest may be NULL. */

    /* 0 if the feature can be enforced here; otherwise the cause and the cure. May prepare this process for it. */
    int (*probe)(const struct spec *spec, enum feature feature, struct error *error);
    /* For `doctor`, which otherwise starts a guest of any backend that has probe() and await_start(). */
    void (*check)(const struct spec *spec, backend_reporter *report, void *context);
    /* Refuses what this backend could not do if another machine's hushbox ran it for us. */
    int (*check_relayed)(const struct spec *spec, struct error *error);
    /* Refuses an update, to the spec `fresh`, that the running guest would escape. */
    int (*check_update)(const struct guest *guest, const struct spec *fresh, struct error *error);
    int (*await_start)(struct guest *guest, struct error *error);
    /* Upkeep, if the backend sets the guest's `attention_fd` or `attention_interval_ms`. A failure ends the sandbox. */
    int (*attend)(struct guest *guest, struct error *error);
    /* For a guest with a `view`: kills it, without waiting. The process, a child, is the last of the guest to end. */
    const struct process *(*kill)(struct guest *guest);
    /* Why the channel has ended, or gone silent; false if the backend cannot say. */
    bool (*explain_loss)(struct guest *guest, struct error *why);
    /*
     * Only for a guest with `copies`: copies files to or from the guest. sync() and a remote backend's explain_loss()
     * may wait, as they run in a job: see backend/remote/sync_job.h.
     */
    int (*sync)(struct guest *guest, enum sync_moment moment, struct error *error);
};

#define DECLARE_KEEPER(name) extern const struct backend_keeper name##_keeper;
BACKENDS(DECLARE_KEEPER, DECLARE_KEEPER)

const struct backend_keeper *backend_keeper_of(const struct backend *backend);
/* Gives the keeper's half of the spec's backend, after checking that it can enforce all that the spec asks. */
int backend_choose(const struct spec *spec, const struct backend_keeper **out, struct error *error);
enum option_id backend_feature_option(enum feature feature);

/* `keeper` may be NULL. The notices and warnings stay, until guest_free(). */
void guest_destroy(struct guest *guest, const struct backend_keeper *keeper);
