/* What makes a restored VM into one sandbox. The layout is the channel's first frame, FRAME_BOOT. */
#pragma once

#include "base/path.h"
#include "base/wire.h"

/* The agent's argument when it is a VM's init. */
#define LAYOUT_BOOT_WORD "boot"
/* The agent writes this byte once it has booted, and is ready to be saved. */
#define LAYOUT_READY 'R'
#define LAYOUT_SEED_BYTES 32
/* Starts a line on the console that says why the agent gave up. */
#define LAYOUT_COMPLAINT "hushbox-agent: "

/* The 9p tags. Both show the whole of the guest's layout, and the guest caches only what it reads through the first. */
#define LAYOUT_TAG_CACHED "cached"
#define LAYOUT_TAG_SHARED "shared"

struct boot_layout {
    struct span seed;
    uint64_t wall_ms;
    uint32_t uid, gid, umask; /* the agent's */
    bool has_root;            /* the root is an image */
    struct span steps;
};

void boot_layout_put(struct buf *out, const struct boot_layout *layout);
bool boot_layout_get(struct reader *reader, struct boot_layout *out);

/* The comments say what a step's `path` and `detail` are. */
enum boot_layout_step_kind {
    STEP_FILE,    /* name, content: for GUEST_FILES_PATH */
    STEP_SCRATCH, /* path, mode: a tmpfs */
    STEP_CACHED,  /* path: shows the layout there again, in a tmpfs */
    STEP_SHARED,  /* path, and "ro" or nothing: as STEP_CACHED, for files that the host may change meanwhile */
    STEP_LINK,    /* path, target */
    STEP_COVER,   /* path, name: that file of GUEST_FILES_PATH stands in for the path */
    STEP_FOLDER,  /* name: an empty one, for GUEST_FILES_PATH */
};

struct boot_layout_step {
    enum boot_layout_step_kind kind;
    char path[PATH_MAX];
    struct span detail;
};

void boot_layout_put_step(struct buf *steps, enum boot_layout_step_kind kind, const char *path, struct span detail);
bool boot_layout_get_step(struct reader *steps, struct boot_layout_step *out);
