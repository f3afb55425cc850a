#include "backend/jail/view.h"

#include "backend/jail/ids.h"
#include "base/fd.h"
#include "base/listing.h"

#include <stdio.h>

static void entry_free(struct view_entry *entry)
{
    free(entry->path);
    free(entry->source);
    fd_close(&entry->fd);
}

static void guard_free(struct view_guard *guard)
{
    free(guard->path);
    free(guard->host_path);
    free(guard->file);
}

void view_free(struct view *view)
{
    for (size_t i = 0; i < view->entry_count; i++)
        entry_free(&view->entries[i]);
    for (size_t i = 0; i < view->guard_count; i++)
        guard_free(&view->guards[i]);
    for (size_t i = 0; i < view->file_count; i++) {
        free(view->files[i].name);
        buf_free(&view->files[i].content);
    }
    free(view->entries);
    free(view->guards);
    free(view->files);
    strv_free(&view->shown);
    strv_free(&view->audit_files);
    *view = (struct view){ 0 };
}

void view_close_mounts(struct view *view)
{
    FOR_EACH (struct view_entry, entry, view->entries, view->entry_count)
        fd_close(&entry->fd);
}

static char *copy(struct view *view, const char *string)
{
    char *copied = string ? strdup(string) : NULL;

    view->failed |= string && !copied;
    return copied;
}

struct view_entry *view_add(struct view *view, enum entry_kind kind, const char *path, const char *source)
{
    struct view_entry fresh = { .kind = kind, .path = copy(view, path), .source = copy(view, source), .fd = -1 };
    struct view_entry *entry = NULL;

    for (size_t i = 0; i < view->entry_count && !entry; i++)
        if (strcmp(view->entries[i].path, path) == 0)
            entry = &view->entries[i];
    if (entry && !view->failed)
        entry_free(entry);
    else if (view->failed || !(entry = APPEND(view->entries, view->entry_count))) {
        entry_free(&fresh);
        view->failed = true;
        return NULL;
    }
    *entry = fresh;
    return entry;
}

void view_remove(struct view *view, size_t index)
{
    entry_free(&view->entries[index]);
    view->entries[index] = view->entries[--view->entry_count];
}

const struct view_entry *view_entry_at(const struct view *view, const char *path)
{
    const struct view_entry *found = NULL;

    for (size_t i = 0; i < view->entry_count; i++)
        if (path_within(path, view->entries[i].path) && (!found || strlen(view->entries[i].path) > strlen(found->path)))
            found = &view->entries[i];
    return found;
}

bool view_shows(const struct view *view, const char *host_path)
{
    const struct view_entry *entry = view_entry_at(view, host_path);

    return entry && view_entry_is_host(entry) && strcmp(entry->path, entry->source) == 0;
}

bool view_contains(const struct view *view, const char *host_path)
{
    for (size_t i = 0; i < view->entry_count; i++)
        if (view_entry_is_host(&view->entries[i]) && path_within(host_path, view->entries[i].source))
            return true;
    return false;
}

bool view_writes(const struct view *view, const char *host_path)
{
    for (size_t i = 0; i < view->entry_count; i++)
        if (view->entries[i].writable && path_within(host_path, view->entries[i].source))
            return true;
    return false;
}

bool view_exposes(const struct view *view, const char *host_path)
{
    FOR_EACH (const struct view_guard, guard, view->guards, view->guard_count)
        if (guard->kind == GUARD_REPLACE && guard->host_path && !guard->yields &&
            path_within(host_path, guard->host_path))
            return false;
    FOR_EACH (const struct view_entry, entry, view->entries, view->entry_count)
        if (view_entry_is_host(entry) && path_within(host_path, entry->source) &&
            (entry->kind == ENTRY_GRANT || ids_guest_can_read(host_path)))
            return true;
    return false;
}

static int copy_link(void *context, const char *component, const struct stat *status)
{
    struct view *view = context;
    char target[PATH_MAX];

    if (!S_ISLNK(status->st_mode) || view->has_root)
        return 0;
    /* Links are made only in the jail's own tmpfs folders, never in a folder of the host. */
    const struct view_entry *around = view_entry_at(view, component);
    if (around && ((around->kind != ENTRY_SCRATCH && around->kind != ENTRY_FRAME) || !strcmp(around->path, component)))
        return 0;
    ssize_t len = readlink(component, target, sizeof(target) - 1);
    if (len < 0)
        return -errno;
    target[len] = '\0';
    view_add(view, ENTRY_LINK, component, target);
    return 0;
}

int view_add_links(struct view *view, const char *host_path, char *out)
{
    return path_walk(host_path, out, copy_link, view);
}

void view_freeze_folder(struct view *view, const char *folder)
{
    AUTO_LISTING struct listing listing = { 0 };
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int r = fd < 0 ? -errno : listing_read(fd, NULL, 0, 0, &listing);
    char child[PATH_MAX];
    struct stat status;

    view->failed |= errno_is_scarcity(-r);
    /* A listing that is cut short shows the guest less. A folder that is not frozen would show it all. */
    if (fd < 0)
        return;
    view_add(view, ENTRY_FRAME, folder, "755");
    for (size_t i = 0; i < listing.count; i++) {
        if (!path_join(child, folder, span_of(listing.items[i].name)) || lstat(child, &status) < 0 ||
            strcmp(view_entry_at(view, child)->path, child) == 0)
            continue;
        if (S_ISLNK(status.st_mode))
            copy_link(view, child, &status);
        else
            view_add(view, ENTRY_SYSTEM, child, child);
    }
}

void view_make_room(struct view *view, const char *path)
{
    const struct view_entry *around = view_entry_at(view, path);
    char folder[PATH_MAX];
    struct stat status;

    if (!around || around->kind != ENTRY_SYSTEM || !path_join(folder, "/", span_of(path)) || lstat(path, &status) == 0)
        return;
    while (path_up(folder) && lstat(folder, &status) < 0)
        continue;
    view_freeze_folder(view, folder);
}

void view_add_file(struct view *view, const char *name, struct span content)
{
    struct view_file *file = APPEND(view->files, view->file_count);

    if (file) {
        file->name = copy(view, name);
        buf_add(&file->content, content);
    }
    view->failed |= !file || file->content.failed;
}

static void add_guard(struct view *view, enum guard_kind kind, const char *path, const char *host_path,
                      const char *file, bool yields)
{
    struct view_guard *guard = NULL;

    for (size_t i = 0; i < view->guard_count && !guard && !view->failed; i++)
        if (strcmp(view->guards[i].path, path) == 0)
            guard = &view->guards[i];
    if (guard && guard->kind >= kind && !(guard->yields && kind == GUARD_REPLACE && !file))
        return;
    if (guard)
        guard_free(guard);
    else if (!(guard = APPEND(view->guards, view->guard_count))) {
        view->failed = true;
        return;
    }
    *guard = (struct view_guard){ kind, copy(view, path), copy(view, host_path), copy(view, file), yields };
}

void view_guard_guest(struct view *view, enum guard_kind kind, const char *path, const char *file)
{
    add_guard(view, kind, path, view_shows(view, path) ? path : NULL, file, false);
}

/* Guards a real host path in each entry through which it shows. */
static bool guard_everywhere(struct view *view, enum guard_kind kind, const char *real, const char *file, bool always)
{
    char path[PATH_MAX];
    bool shows = false;

    FOR_EACH (const struct view_entry, entry, view->entries, view->entry_count) {
        if (!view_entry_is_host(entry) || !path_within(real, entry->source) ||
            !path_join(path, entry->path, span_of(path_below(real, entry->source))))
            continue;
        bool is_whole_entry = strcmp(real, entry->source) == 0;
        if (kind == GUARD_REPLACE ? is_whole_entry && entry->named && !always
                                  : !entry->writable || (kind == GUARD_PIN && is_whole_entry))
            continue;
        if (view_entry_at(view, path) != entry)
            continue;
        /* Anyone may read a blanked copy, so a file that the guest could not read itself is hidden whole. */
        bool is_copy = file && !always, is_closed = is_copy && entry->kind == ENTRY_SYSTEM && !ids_guest_can_read(real);
        add_guard(view, kind, path, real, is_closed ? NULL : file, is_copy);
        shows = true;
    }
    return shows;
}

static int pin_component(void *view, const char *component, const struct stat *status)
{
    (void)status;
    guard_everywhere(view, GUARD_PIN, component, NULL, true);
    return 0;
}

bool view_pin(struct view *view, const char *host_path)
{
    char real[PATH_MAX];

    return path_walk(host_path, real, pin_component, view) == 0 && view_writes(view, real);
}

bool view_protect(struct view *view, const char *host_path)
{
    char real[PATH_MAX];

    return path_walk(host_path, real, pin_component, view) == 0 &&
           guard_everywhere(view, GUARD_READ_ONLY, real, NULL, true);
}

bool view_is_shown(const struct view *view, const char *real)
{
    for (size_t i = 0; i < view->shown.count; i++)
        if (path_within(real, view->shown.items[i]))
            return true;
    return false;
}

bool view_hide(struct view *view, const char *real)
{
    return !view_is_shown(view, real) && guard_everywhere(view, GUARD_REPLACE, real, NULL, false);
}

bool view_replace(struct view *view, const char *host_path, const struct buf *content, bool always)
{
    char real[PATH_MAX], name[32];

    if (!realpath(host_path, real) || (!always && view_is_shown(view, real)))
        return false;
    snprintf(name, sizeof(name), "stand-in.%zu", view->file_count);
    if (!guard_everywhere(view, GUARD_REPLACE, real, content ? name : NULL, always))
        return false;
    if (content)
        view_add_file(view, name, buf_span(content));
    view_pin(view, host_path);
    return true;
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct view_entry *)a)->path, ((const struct view_entry *)b)->path);
}

static int compare_guards(const void *a, const void *b)
{
    return strcmp(((const struct view_guard *)a)->path, ((const struct view_guard *)b)->path);
}

int view_finish(struct view *view)
{
    if (view->failed || view->shown.failed || view->audit_files.failed)
        return -ENOMEM;
    qsort(view->entries, view->entry_count, sizeof(*view->entries), compare_entries);
    SORT(view->guards, view->guard_count, compare_guards);
    return 0;
}
