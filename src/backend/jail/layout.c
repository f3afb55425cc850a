#include "backend/jail/layout.h"

#include "backend/jail/ids.h"
#include "base/fd.h"
#include "base/listing.h"

#include <stdio.h>

static void entry_free(struct layout_entry *entry)
{
    free(entry->path);
    free(entry->source);
    fd_close(&entry->fd);
}

static void guard_free(struct layout_guard *guard)
{
    free(guard->path);
    free(guard->host_path);
    free(guard->file);
}

void layout_free(struct layout *layout)
{
    for (size_t i = 0; i < layout->entry_count; i++)
        entry_free(&layout->entries[i]);
    for (size_t i = 0; i < layout->guard_count; i++)
        guard_free(&layout->guards[i]);
    for (size_t i = 0; i < layout->file_count; i++) {
        free(layout->files[i].name);
        buf_free(&layout->files[i].content);
    }
    free(layout->entries);
    free(layout->guards);
    free(layout->files);
    strv_free(&layout->shown);
    *layout = (struct layout){ 0 };
}

void layout_close_mounts(struct layout *layout)
{
    FOR_EACH (struct layout_entry, entry, layout->entries, layout->entry_count)
        fd_close(&entry->fd);
}

static char *copy(struct layout *layout, const char *string)
{
    char *copied = string ? strdup(string) : NULL;

    layout->failed |= string && !copied;
    return copied;
}

struct layout_entry *layout_add(struct layout *layout, enum entry_kind kind, const char *path, const char *source)
{
    struct layout_entry fresh = { .kind = kind, .path = copy(layout, path), .source = copy(layout, source), .fd = -1 };
    struct layout_entry *entry = NULL;

    for (size_t i = 0; i < layout->entry_count && !entry; i++)
        if (strcmp(layout->entries[i].path, path) == 0)
            entry = &layout->entries[i];
    if (entry && !layout->failed)
        entry_free(entry);
    else if (layout->failed || !(entry = APPEND(layout->entries, layout->entry_count))) {
        entry_free(&fresh);
        layout->failed = true;
        return NULL;
    }
    *entry = fresh;
    return entry;
}

void layout_remove(struct layout *layout, size_t index)
{
    entry_free(&layout->entries[index]);
    layout->entries[index] = layout->entries[--layout->entry_count];
}

const struct layout_entry *layout_entry_at(const struct layout *layout, const char *path)
{
    const struct layout_entry *found = NULL;

    for (size_t i = 0; i < layout->entry_count; i++)
        if (path_within(path, layout->entries[i].path) &&
            (!found || strlen(layout->entries[i].path) > strlen(found->path)))
            found = &layout->entries[i];
    return found;
}

bool layout_shows(const struct layout *layout, const char *host_path)
{
    const struct layout_entry *entry = layout_entry_at(layout, host_path);

    return entry && layout_entry_is_host(entry) && strcmp(entry->path, entry->source) == 0;
}

bool layout_contains(const struct layout *layout, const char *host_path)
{
    for (size_t i = 0; i < layout->entry_count; i++)
        if (layout_entry_is_host(&layout->entries[i]) && !layout->entries[i].served &&
            path_within(host_path, layout->entries[i].source))
            return true;
    return false;
}

bool layout_serves_grant(const struct layout *layout)
{
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count)
        if (entry->kind == ENTRY_GRANT && entry->served)
            return true;
    return false;
}

bool layout_writes(const struct layout *layout, const char *host_path)
{
    for (size_t i = 0; i < layout->entry_count; i++)
        if (layout->entries[i].writable && path_within(host_path, layout->entries[i].source))
            return true;
    return false;
}

bool layout_exposes(const struct layout *layout, const char *host_path)
{
    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count)
        if (guard->kind == GUARD_REPLACE && guard->host_path && !guard->yields &&
            path_within(host_path, guard->host_path))
            return false;
    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count)
        if (layout_entry_is_host(entry) && !entry->served && path_within(host_path, entry->source) &&
            (entry->kind == ENTRY_GRANT || ids_guest_can_read(host_path)))
            return true;
    return false;
}

static int copy_link(void *context, const char *component, const struct stat *status)
{
    struct layout *layout = context;
    char target[PATH_MAX];

    if (!S_ISLNK(status->st_mode) || layout->has_root)
        return 0;
    /* Links are made only in the jail's own tmpfs folders, never in a folder of the host. */
    const struct layout_entry *around = layout_entry_at(layout, component);
    if (around && ((around->kind != ENTRY_SCRATCH && around->kind != ENTRY_FRAME) || !strcmp(around->path, component)))
        return 0;
    ssize_t len = readlink(component, target, sizeof(target) - 1);
    if (len < 0)
        return -errno;
    target[len] = '\0';
    layout_add(layout, ENTRY_LINK, component, target);
    return 0;
}

int layout_add_links(struct layout *layout, const char *host_path, char *out)
{
    return path_walk(host_path, out, copy_link, layout);
}

static void freeze_folder(struct layout *layout, const char *folder)
{
    AUTO_LISTING struct listing listing = { 0 };
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int r = fd < 0 ? -errno : listing_read(fd, NULL, 0, 0, &listing);
    char child[PATH_MAX];
    struct stat status;

    layout->failed |= errno_is_scarcity(-r);
    /* A listing that is cut short shows the guest less. A folder that is not frozen would show it all. */
    if (fd < 0)
        return;
    layout_add(layout, ENTRY_FRAME, folder, "755");
    for (size_t i = 0; i < listing.count; i++) {
        if (!path_join(child, folder, span_of(listing.items[i].name)) || lstat(child, &status) < 0 ||
            strcmp(layout_entry_at(layout, child)->path, child) == 0)
            continue;
        if (S_ISLNK(status.st_mode))
            copy_link(layout, child, &status);
        else
            layout_add(layout, ENTRY_SYSTEM, child, child);
    }
}

/* Whether the guest can reach `folder` from `top`. If not, it must not be frozen, as a frozen folder is open to all. */
static bool is_open_to_guest(const char *folder, const char *top)
{
    char way[PATH_MAX];
    bool is_open = span_copy(span_of(folder), way, sizeof(way));

    do
        is_open = is_open && ids_guest_can_read(way);
    while (is_open && strcmp(way, top) != 0 && path_up(way));
    return is_open;
}

int layout_freeze_around(struct layout *layout, const char *host_path)
{
    AUTO_LISTING struct listing listing = { 0 };
    char folder[PATH_MAX];
    const struct layout_entry *around = path_parent(folder, host_path) ? layout_entry_at(layout, folder) : NULL;

    if (!around || around->kind != ENTRY_SYSTEM || around->served || !is_open_to_guest(folder, around->source))
        return 0;
    /* "." and ".." count too. */
    if (listing_read(AT_FDCWD, folder, 0, LAYOUT_FROZEN_MAX_ENTRIES - 2, &listing) == -E2BIG)
        return -E2BIG;
    freeze_folder(layout, folder);
    return 0;
}

void layout_make_room(struct layout *layout, const char *path)
{
    const struct layout_entry *around = layout_entry_at(layout, path);
    char folder[PATH_MAX];
    struct stat status;

    if (!around || around->kind != ENTRY_SYSTEM || around->served || !path_join(folder, "/", span_of(path)) ||
        lstat(path, &status) == 0)
        return;
    while (path_up(folder) && lstat(folder, &status) < 0)
        continue;
    freeze_folder(layout, folder);
}

void layout_add_file(struct layout *layout, const char *name, struct span content)
{
    struct layout_file *file = APPEND(layout->files, layout->file_count);

    if (file) {
        file->name = copy(layout, name);
        buf_add(&file->content, content);
    }
    layout->failed |= !file || file->content.failed;
}

static void add_guard(struct layout *layout, enum guard_kind kind, const char *path, const char *host_path,
                      const char *file, bool yields)
{
    struct layout_guard *guard = NULL;

    for (size_t i = 0; i < layout->guard_count && !guard && !layout->failed; i++)
        if (strcmp(layout->guards[i].path, path) == 0)
            guard = &layout->guards[i];
    if (guard && guard->kind >= kind && !(guard->yields && kind == GUARD_REPLACE && !file))
        return;
    if (guard)
        guard_free(guard);
    else if (!(guard = APPEND(layout->guards, layout->guard_count))) {
        layout->failed = true;
        return;
    }
    *guard = (struct layout_guard){ kind, copy(layout, path), copy(layout, host_path), copy(layout, file), yields };
}

void layout_guard_guest(struct layout *layout, enum guard_kind kind, const char *path, const char *file)
{
    bool is_plain = layout_shows(layout, path) && !layout_entry_at(layout, path)->served;

    add_guard(layout, kind, path, is_plain ? path : NULL, file, false);
}

/* Guards a real host path in each entry through which it shows. */
static bool guard_everywhere(struct layout *layout, enum guard_kind kind, const char *real, const char *file,
                             bool always)
{
    char path[PATH_MAX];
    bool shows = false;

    FOR_EACH (const struct layout_entry, entry, layout->entries, layout->entry_count) {
        if (!layout_entry_is_host(entry) || entry->served || !path_within(real, entry->source) ||
            !path_join(path, entry->path, span_of(path_below(real, entry->source))))
            continue;
        bool is_whole_entry = strcmp(real, entry->source) == 0;
        if (kind == GUARD_REPLACE ? is_whole_entry && entry->named && !always
                                  : !entry->writable || (kind == GUARD_PIN && is_whole_entry))
            continue;
        if (layout_entry_at(layout, path) != entry)
            continue;
        /* Anyone may read a blanked copy, so a file that the guest could not read itself is hidden whole. */
        bool is_copy = file && !always, is_closed = is_copy && entry->kind == ENTRY_SYSTEM && !ids_guest_can_read(real);
        add_guard(layout, kind, path, real, is_closed ? NULL : file, is_copy);
        shows = true;
    }
    return shows;
}

static int pin_component(void *layout, const char *component, const struct stat *status)
{
    (void)status;
    guard_everywhere(layout, GUARD_PIN, component, NULL, true);
    return 0;
}

bool layout_protect(struct layout *layout, const char *host_path)
{
    char real[PATH_MAX];

    return path_walk(host_path, real, pin_component, layout) == 0 &&
           guard_everywhere(layout, GUARD_READ_ONLY, real, NULL, true);
}

bool layout_is_shown(const struct layout *layout, const char *real)
{
    for (size_t i = 0; i < layout->shown.count; i++)
        if (path_within(real, layout->shown.items[i]))
            return true;
    return false;
}

bool layout_replace(struct layout *layout, const char *host_path, const struct buf *content, bool always)
{
    char real[PATH_MAX], name[32];

    if (!realpath(host_path, real) || (!always && layout_is_shown(layout, real)))
        return false;
    snprintf(name, sizeof(name), "stand-in.%zu", layout->file_count);
    if (!guard_everywhere(layout, GUARD_REPLACE, real, content ? name : NULL, always))
        return false;
    if (content)
        layout_add_file(layout, name, buf_span(content));
    path_walk(host_path, real, pin_component, layout);
    return true;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct layout_entry *)a)->path, ((const struct layout_entry *)b)->path);
}

static int compare_guards(const void *a, const void *b)
{
    return strcmp(((const struct layout_guard *)a)->path, ((const struct layout_guard *)b)->path);
}

int layout_finish(struct layout *layout)
{
    if (layout->failed || layout->shown.failed)
        return -ENOMEM;
    qsort(layout->entries, layout->entry_count, sizeof(*layout->entries), compare_entries);
    SORT(layout->guards, layout->guard_count, compare_guards);
    /* A mount on the host's own file would come off when the host renamed another over it, and bare the old one. */
    FOR_EACH (const struct layout_guard, guard, layout->guards, layout->guard_count) {
        struct layout_entry *entry = (struct layout_entry *)layout_entry_at(layout, guard->path);

        if (guard->kind == GUARD_REPLACE && entry && entry->kind == ENTRY_SYSTEM && !entry->served &&
            strcmp(entry->path, guard->path) == 0)
            entry->is_covered = true;
    }
    FOR_EACH (struct layout_entry, entry, layout->entries, layout->entry_count)
        entry->is_file = (entry->served || entry->is_covered) && !S_ISDIR(path_type(entry->source));
    return 0;
}
