/*
 * What the guest sees of the file system, as a plan that mounts.c carries out.
 *
 * Entries build the tree. Guards then hide or protect single paths in it. A guard is asked for by host path, and lands
 * wherever that path shows in a plain mount, so one folder shared twice is guarded twice. In the entries that it
 * serves, the file view does that work.
 */
#pragma once

#include "base/path.h"
#include "base/strv.h"

/* Each becomes a mount. */
#define LAYOUT_FROZEN_MAX_ENTRIES 2000

enum entry_kind {
    ENTRY_SYSTEM, /* a host path, read-only, with the host's owners */
    ENTRY_GRANT,  /* a host path that the caller shares, and whose owner the guest is */
    ENTRY_DEVICE,
    ENTRY_LINK,
    ENTRY_SCRATCH, /* an empty tmpfs */
    ENTRY_FRAME,   /* a tmpfs that only holds other entries */
    ENTRY_PROC,
    ENTRY_SYSFS,
    ENTRY_DEVPTS,
};

struct layout_entry {
    enum entry_kind kind;
    char *path;   /* in the guest */
    char *source; /* the real host path, a link's target, or a tmpfs's mode */
    bool writable;
    bool layered; /* what is written there goes to the sandbox's folder: a :cow grant, or a scratch home that lasts */
    bool is_volume;
    bool named;      /* given with -v or --show, so unless it is served, its sockets lead to the host */
    bool served;     /* through the file view */
    bool direct;     /* not served, at the caller's wish */
    bool is_covered; /* a guard replaces all of it, so the host's is never mounted */
    bool is_file;    /* if served or covered; noted by the keeper, as root's guest may not be able to look */
    int fd;          /* its mount, once it has one */
};

/* Of two guards on one path, the later kind wins. */
enum guard_kind {
    GUARD_PIN, /* cannot be renamed or removed */
    GUARD_READ_ONLY,
    GUARD_REPLACE,
};

struct layout_guard {
    enum guard_kind kind;
    char *path;      /* in the guest */
    char *host_path; /* NULL if there is none */
    char *file;      /* the replacement, below GUEST_FILES_PATH; NULL for an empty file or folder */
    bool yields;     /* the file is a blanked copy, which gives way to hiding the path whole */
};

struct layout_file {
    char *name;
    struct buf content;
};

/* A zeroed layout is empty. A failed allocation is remembered, and layout_finish() reports it. */
struct layout {
    struct layout_entry *entries;
    size_t entry_count;
    struct layout_guard *guards;
    size_t guard_count;
    struct layout_file *files;
    size_t file_count;
    struct strv shown;          /* real host paths that are exempt from being hidden by default */
    uint64_t memory_disk_bytes; /* of a --disk that is in memory, and so shares the bound of the scratch folders */
    bool has_root;              /* an image lies under the entries, so the host's links mean nothing in the guest */
    bool failed;
};

void layout_free(struct layout *layout);
void layout_close_mounts(struct layout *layout);
/* Sorts entries and guards so that a folder comes before what is in it. */
int layout_finish(struct layout *layout);

static inline bool layout_entry_is_host(const struct layout_entry *entry)
{
    return entry->kind == ENTRY_SYSTEM || entry->kind == ENTRY_GRANT;
}

/* Replaces any entry at that path. Returns the new entry, valid until the next is added, or NULL. */
struct layout_entry *layout_add(struct layout *layout, enum entry_kind kind, const char *path, const char *source);
/* Removes an entry. The last entry moves into the gap. */
void layout_remove(struct layout *layout, size_t index);
/* The innermost entry at or above a guest path; NULL for the bare root. */
const struct layout_entry *layout_entry_at(const struct layout *layout, const char *path);
/* Whether a real host path shows at the same path in the guest. */
bool layout_shows(const struct layout *layout, const char *host_path);
/* Whether a real host path lies in an entry that is a plain mount. */
bool layout_contains(const struct layout *layout, const char *host_path);
/* Whether the file view serves any of what the caller shares. */
bool layout_serves_grant(const struct layout *layout);
/* Whether a real host path lies in a writable grant. */
bool layout_writes(const struct layout *layout, const char *host_path);
/* Whether what is at a real host path can be read through an entry that is a plain mount. */
bool layout_exposes(const struct layout *layout, const char *host_path);
/* Resolves a host path into `out`, and gives the guest the links on the way. Returns as path_walk() does. */
int layout_add_links(struct layout *layout, const char *host_path, char *out);
/*
 * If a host path is in a system folder, makes its folder a tmpfs, with each thing that is in it now shared singly. What
 * the host puts there later then never shows. -E2BIG past LAYOUT_FROZEN_MAX_ENTRIES.
 */
int layout_freeze_around(struct layout *layout, const char *host_path);
/* Makes room for a mount at a guest path that a read-only system folder does not have. */
void layout_make_room(struct layout *layout, const char *path);

void layout_add_file(struct layout *layout, const char *name, struct span content);
/* Adds a guard by its guest path, on the final component even if that is a link. */
void layout_guard_guest(struct layout *layout, enum guard_kind kind, const char *path, const char *file);

/*
 * The next two take a host path, and pin each folder and link on the way to it. They return whether the path shows.
 * A NULL `content` reads as empty. Unless `always`, what the caller shows or names with -v is left alone.
 */
bool layout_protect(struct layout *layout, const char *host_path);
bool layout_replace(struct layout *layout, const char *host_path, const struct buf *content, bool always);
/* Whether a real host path lies in what the caller named with --show. */
bool layout_is_shown(const struct layout *layout, const char *real);
