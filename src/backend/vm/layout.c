#include "backend/vm/layout.h"

#include "backend/vm/boot_layout.h"
#include "base/wire.h"

/* For an image, whose /tmp lasts and so is on 9p, where programs could make no socket. */
#define TEMPORARY_FOLDER "/run/tmp"

static const char *const kernels_folders[] = { "/dev", "/proc", "/sys" };

static const struct view_entry *entry_around(const struct view *view, const char *path)
{
    char parent[PATH_MAX];

    return path_parent(parent, path) ? view_entry_at(view, parent) : NULL;
}

static bool is_granted_in_cache(const struct view *view, const struct view_entry *entry)
{
    const struct view_entry *around = entry_around(view, entry->path);

    return entry->kind == ENTRY_GRANT && (!around || (around->kind != ENTRY_GRANT && around->kind != ENTRY_SCRATCH));
}

/* A kernel caches a folder under one name, so the mounts at two of its names would land on top of each other. */
static const struct view_entry *find_twin(const struct view *view, const struct view_entry *entry)
{
    for (const struct view_entry *other = view->entries; other < entry; other++)
        if (other->kind == ENTRY_GRANT && strcmp(other->source, entry->source) == 0 &&
            is_granted_in_cache(view, other) && is_granted_in_cache(view, entry))
            return other;
    return NULL;
}

int layout_check(const struct view *view, struct error *error)
{
    const struct view_entry *twin;
    struct stat status;

    FOR_EACH (const struct view_entry, entry, view->entries, view->entry_count) {
        if (entry->kind != ENTRY_GRANT)
            continue;

        mode_t mode = stat(entry->source, &status) == 0 ? status.st_mode : S_IFREG;
        if (S_ISDIR(mode) && (twin = find_twin(view, entry)))
            return error_refuse(error, "a VM cannot have %s at both %s and %s; share it once, and link to that",
                                entry->source, twin->path, entry->path);
        if (!S_ISDIR(mode) && !S_ISREG(mode))
            return error_refuse(error,
                                "-v cannot share %s with a VM, as it is neither a file nor a folder; for a service, "
                                "use --allow host:PORT",
                                entry->source);
        if (path_within(entry->path, "/sys"))
            return error_refuse(error, "%s belongs to the VM's own kernel; give -v another path", entry->path);
    }
    return 0;
}

static bool is_in_memory(const struct plan *plan, const struct view_entry *entry)
{
    return entry->kind == ENTRY_SCRATCH && !entry->layered &&
           (!plan->spec->limits.disk_bytes || path_within(entry->path, "/dev"));
}

static bool lies_in_memory(const struct plan *plan, const char *path)
{
    const struct view_entry *around = entry_around(&plan->view, path);

    return around && is_in_memory(plan, around);
}

static bool is_provisioned(const char *name)
{
    return span_among(span_of(name), GUEST_FILE_BUNDLE " " GUEST_FILE_JAVA_TRUST);
}

static bool is_linked_to(const struct view *view, const char *name)
{
    for (size_t i = 0; i < view->entry_count; i++)
        if (view->entries[i].kind == ENTRY_LINK && strcmp(path_base(view->entries[i].source), name) == 0)
            return true;
    return false;
}

static void list_steps(const struct plan *plan, struct buf *steps)
{
    const struct view *view = &plan->view;

    FOR_EACH (const struct view_file, file, view->files, view->file_count)
        if (is_provisioned(file->name) || is_linked_to(view, file->name))
            layout_put_step(steps, STEP_FILE, file->name, buf_span(&file->content));
    FOR_EACH (const struct view_entry, entry, view->entries, view->entry_count) {
        if (is_in_memory(plan, entry))
            layout_put_step(steps, STEP_SCRATCH, entry->path, span_of(entry->source));
        else if (entry->kind == ENTRY_GRANT || entry->kind == ENTRY_SCRATCH)
            layout_put_step(steps, STEP_SHARED, entry->path,
                            span_of(entry->kind == ENTRY_GRANT && !entry->writable ? "ro" : ""));
        else if (lies_in_memory(plan, entry->path))
            layout_put_step(steps, entry->kind == ENTRY_LINK ? STEP_LINK : STEP_CACHED, entry->path,
                            span_of(entry->source));
    }
    FOR_EACH (const struct view_guard, guard, view->guards, view->guard_count)
        if (guard->file && is_provisioned(guard->file))
            layout_put_step(steps, STEP_COVER, guard->path, span_of(guard->file));
}

int layout_divide(struct plan *plan, struct buf *steps, struct error *error)
{
    struct view *view = &plan->view;

    if (view->has_root) {
        layout_put_step(steps, STEP_SCRATCH, TEMPORARY_FOLDER, SPAN("1777"));
        steps->failed |= strv_set(&plan->guest->variables, SPAN("TMPDIR"), SPAN(TEMPORARY_FOLDER)) < 0;
    }
    list_steps(plan, steps);
    for (size_t i = view->entry_count; i--;) {
        struct view_entry *entry = &view->entries[i];

        if (is_in_memory(plan, entry))
            entry->kind = ENTRY_FRAME;
        else if (entry->kind == ENTRY_DEVICE || entry->kind == ENTRY_DEVPTS ||
                 (entry->kind == ENTRY_LINK && path_within(entry->path, "/dev")))
            view_remove(view, i);
    }
    for (size_t i = 0; i < COUNT(kernels_folders); i++)
        view_add(view, ENTRY_FRAME, kernels_folders[i], "755");
    return steps->failed || view_finish(view) < 0 ? error_memory(error) : 0;
}
