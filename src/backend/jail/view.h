/*
 * What the guest sees of the file system, as a plan that mounts.c carries out.
 *
 * Entries build the tree. Guards then hide or protect single paths in it. A guard is asked for by host path, and lands
 * wherever that path shows, so one folder shared twice is guarded twice.
 */
#pragma once

#include "base/path.h"
#include "base/strv.h"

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

struct view_entry {
    enum entry_kind kind;
    char *path;   /* in the guest */
    char *source; /* the real host path, a link's target, or a tmpfs's mode */
    bool writable;
    bool layered; /* what is written there goes to the sandbox's folder: a :cow grant, or a scratch home that lasts */
    bool is_volume;
    bool named; /* given with -v or --show, so it is shared as it is, sockets included */
    int fd;     /* its mount, once it has one */
};

/* Of two guards on one path, the later kind wins. */
enum guard_kind {
    GUARD_PIN, /* cannot be renamed or removed */
    GUARD_READ_ONLY,
    GUARD_REPLACE,
};

struct view_guard {
    enum guard_kind kind;
    char *path;      /* in the guest */
    char *host_path; /* NULL if there is none */
    char *file;      /* the replacement, below GUEST_FILES_PATH; NULL for an empty file or folder */
    bool yields;     /* the file is a blanked copy, which gives way to hiding the path whole */
};

struct view_file {
    char *name;
    struct buf content;
};

/* A zeroed view is empty. A failed allocation is remembered, and view_finish() reports it. */
struct view {
    struct view_entry *entries;
    size_t entry_count;
    struct view_guard *guards;
    size_t guard_count;
    struct view_file *files;
    size_t file_count;
    struct strv shown;          /* real host paths that are exempt from being hidden by default */
    struct strv audit_files;    /* real host paths whose rotated copies are hidden too */
    uint64_t memory_disk_bytes; /* of a --disk that is in memory, and so shares the bound of the scratch folders */
    bool has_root;              /* an image lies under the entries, so the host's links mean nothing in the guest */
    bool failed;
};

void view_free(struct view *view);
void view_close_mounts(struct view *view);
/* Sorts entries and guards so that a folder comes before what is in it. */
int view_finish(struct view *view);

static inline bool view_entry_is_host(const struct view_entry *entry)
{
    return entry->kind == ENTRY_SYSTEM || entry->kind == ENTRY_GRANT;
}

/* Replaces any entry at that path. Returns the new entry, valid until the next is added, or NULL. */
struct view_entry *view_add(struct view *view, enum entry_kind kind, const char *path, const char *source);
/* Removes an entry. The last entry moves into the gap. */
void view_remove(struct view *view, size_t index);
/* The innermost entry at or above a guest path; NULL for the bare root. */
const struct view_entry *view_entry_at(const struct view *view, const char *path);
/* Whether a real host path shows at the same path in the guest. */
bool view_shows(const struct view *view, const char *host_path);
/* Whether a real host path lies in what any entry shares. */
bool view_contains(const struct view *view, const char *host_path);
/* Whether a real host path lies in a writable grant. */
bool view_writes(const struct view *view, const char *host_path);
/* Whether what is at a real host path can be read through any entry. */
bool view_exposes(const struct view *view, const char *host_path);
/* Resolves a host path into `out`, and gives the guest the links on the way. Returns as path_walk() does. */
int view_add_links(struct view *view, const char *host_path, char *out);
/* Makes a read-only system folder a tmpfs, with each thing that is in it now shared singly. */
void view_freeze_folder(struct view *view, const char *folder);
/* Makes room for a mount at a guest path that a read-only system folder does not have. */
void view_make_room(struct view *view, const char *path);

void view_add_file(struct view *view, const char *name, struct span content);
/* Adds a guard by its guest path, on the final component even if that is a link. */
void view_guard_guest(struct view *view, enum guard_kind kind, const char *path, const char *file);

/*
 * The next three take a host path, and pin each folder and link on the way to it. They return whether the path shows.
 * A NULL `content` reads as empty. Unless `always`, what the caller shows or names with -v is left alone.
 */
bool view_pin(struct view *view, const char *host_path);
bool view_protect(struct view *view, const char *host_path);
bool view_replace(struct view *view, const char *host_path, const struct buf *content, bool always);
/* As view_replace() with no content, for a real path. Pins nothing, so it also works while the guest runs. */
bool view_hide(struct view *view, const char *real);
/* Whether a real host path lies in what the caller named with --show. */
bool view_is_shown(const struct view *view, const char *real);
