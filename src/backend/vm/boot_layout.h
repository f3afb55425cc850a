/*
 * What makes a restored virtual machine into one sandbox. It comes on the channel's port ahead of any frame, as a blob:
 * a seed as a blob; the time of day in 64 bits of milliseconds; in 32 bits each, the agent's user, its group, its umask
 * and whether the root is an image; and then steps, each a kind in 8 bits and two blobs.
 */
#pragma once

/* The agent's argument when it is a VM's init. */
#define LAYOUT_BOOT_WORD "boot"
/* It writes this one byte once it has booted, and is ready to be saved. */
#define LAYOUT_READY 'R'
#define LAYOUT_SEED_BYTES 32
/* Starts a line on the console that says why the agent gave up. */
#define LAYOUT_COMPLAINT "hushbox-agent: "

/* The 9p tags. Both show the whole of the guest's view, and the guest caches only what it reads through the first. */
#define LAYOUT_TAG_CACHED "cached"
#define LAYOUT_TAG_SHARED "shared"

enum layout_step {
    STEP_FILE,    /* name, content: for GUEST_FILES_PATH */
    STEP_SCRATCH, /* path, mode: a tmpfs */
    STEP_CACHED,  /* path: shows the view there again, in a tmpfs */
    STEP_SHARED,  /* path, and "ro" or nothing: the same for what the host may change meanwhile */
    STEP_LINK,    /* path, target */
    STEP_COVER,   /* path, name: that file of GUEST_FILES_PATH stands in for it */
};
