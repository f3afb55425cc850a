/* What confines a guest. A backend only has to start the agent and return the channel to it. */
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
    SYNC_BEFORE_COMMAND, /* one of exec */
    SYNC_AFTER_COMMAND,  /* and before a review */
    SYNC_FOR_SNAPSHOT,   /* of a guest whose files are not here */
    SYNC_AT_END,         /* the channel is no longer in use, and destroy() comes next */
};

struct backend {
    const char *name;

    /* 0 if it can enforce that here; otherwise the cause and the cure. May prepare this process for it, or be NULL. */
    int (*probe)(const struct spec *spec, enum feature feature, struct error *error);
    /* For `doctor`, where starting a sandbox would take long or leave something. Otherwise NULL. */
    void (*check)(const struct spec *spec, backend_reporter *report, void *context);
    /* Works out what would be set up. With `for_real` false, it leaves no trace. */
    int (*plan)(struct guest *guest, bool for_real, struct error *error);
    void (*describe)(const struct guest *guest, struct buf *out);
    /* Returns once there is a channel, on which frames may be queued before the agent is there to read them. */
    int (*start)(struct guest *guest, struct error *error);
    /* May be NULL. */
    int (*await_start)(struct guest *guest, struct error *error);
    /* Upkeep while it runs, if it asks for attention. A failure ends the sandbox. */
    int (*attend)(struct guest *guest, struct error *error);
    /* Whether the running guest can read that host file. */
    bool (*shows)(const struct guest *guest, const char *path);
    /* How many of its processes were killed for want of memory. */
    uint64_t (*memory_kills)(const struct guest *guest);
    /* Why the channel has ended, or gone silent; false if it cannot say. May be NULL. */
    bool (*explain_loss)(struct guest *guest, struct error *why);
    /* For a guest whose files are on another machine; otherwise NULL. It waits with the guest's `waiter`. */
    int (*sync)(struct guest *guest, enum sync_moment moment, struct error *error);
    /* Ends every process of the guest and frees `state`, at whatever stage. May add warnings. */
    void (*destroy)(struct guest *guest);
};

/* NULL past the last. The first is the default. */
const struct backend *backend_at(size_t index);
/* The spec's backend, once it is known to enforce all that the spec asks. */
int backend_choose(const struct spec *spec, const struct backend **out, struct error *error);
enum option_id backend_feature_option(enum feature feature);

void guest_init(struct guest *guest, const struct spec *spec);
/* Refuses rules that this guest's network cannot carry. */
int guest_check_rules(const struct guest *guest, const struct policy *policy, struct error *error);
/* `backend` may be NULL. The notices and warnings stay, until guest_free(). */
void guest_destroy(struct guest *guest, const struct backend *backend);
void guest_free(struct guest *guest);
