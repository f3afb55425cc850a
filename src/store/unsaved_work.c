#include "store/unsaved_work.h"

#include "base/path.h"
#include "base/tree.h"
#include "store/disk.h"
#include "store/held_folders.h"

bool unsaved_work_find_cow_workspace(const struct item *sandbox, char *out)
{
    struct span workspace = span_of(strv_get(&sandbox->fields, "option.workspace"));

    return span_ends(workspace, ":cow") && !strv_has(&sandbox->fields, "option.no-workspace=true") &&
           span_copy(span_head(workspace, workspace.len - strlen(":cow")), out, PATH_MAX);
}

int unsaved_work_open_data(int folder_fd, struct error *error)
{
    int fd = disk_mount(folder_fd, error);

    if (fd != -ENOENT)
        return fd;
    fd = fcntl(folder_fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? error_set(error, -errno, "open the sandbox's folder") : fd;
}

void work_place_free(struct work_place *place)
{
    run_record_close(&place->record);
    fds_free(&place->fds);
}

static int add_layer(struct work_place *place, int data_fd, struct error *error)
{
    int fd = open(place->workspace, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    place->workspace_failure = fd < 0 ? errno : 0;
    if (errno_is_scarcity(place->workspace_failure))
        return error_set(error, -errno, "open the workspace %s", place->workspace);
    if (fd >= 0 && fds_add(&place->fds, fd) < 0)
        return error_memory(error);
    place->task.workspace_fd = fd;
    place->task.changes_fd = data_fd;
    return 0;
}

int work_place_of_sandbox(struct work_place *place, const struct store *store, const struct item *sandbox,
                          int folder_fd, int data_fd, struct error *error)
{
    bool is_layered = unsaved_work_find_cow_workspace(sandbox, place->workspace);
    char records[PATH_MAX];
    int r = path_join(records, store->path, SPAN(RUN_RECORDS_NAME))
                ? run_record_open(records, sandbox->folder, &place->record)
                : -ENAMETOOLONG;

    if (r < 0 && r != -ENOENT)
        return error_set(error, r, "read the record of '%s'", sandbox->name);
    if (r == 0 && place->record.workspace[0])
        span_copy(span_of(place->record.workspace), place->workspace, sizeof(place->workspace));
    place->task.user = store->user;
    place->task.name = sandbox->name;
    place->task.flags = REVIEW_RESTARTS | (folder_is_running(folder_fd) ? REVIEW_RUNNING : 0);
    place->task.caller = store->caller;
    place->task.workspace = place->workspace;
    place->task.folder_fd = folder_fd;
    place->task.record_fd = r == 0 ? place->record.fd : -1;
    return is_layered ? add_layer(place, data_fd, error) : 0;
}

int work_place_of_record(struct work_place *place, const struct spec *spec, const struct run_record *record,
                         bool has_layer, struct error *error)
{
    span_copy(span_of(record->workspace), place->workspace, sizeof(place->workspace));
    place->task.user = spec_caller(spec, "USER");
    place->task.name = run_record_label(record);
    place->task.flags = run_record_is_running(record) ? REVIEW_RUNNING : 0;
    place->task.caller = spec->caller;
    place->task.workspace = place->workspace;
    place->task.record_fd = record->fd;
    if (!record->is_layered && !record->name[0])
        return 0;

    int fd = run_record_open_sandbox(record), r = fds_add(&place->fds, fd);
    if (r < 0)
        return r == -ENOENT ? 0 : error_set(error, r, "open the run's changes");
    place->task.folder_fd = fd;
    return has_layer && record->is_layered ? add_layer(place, fd, error) : 0;
}

static bool has_written_nothing(int data_fd)
{
    AUTO_CLOSE int fd = data_fd < 0 ? -ENOENT : tree_open_folder(data_fd, FOLDER_CHANGES);
    AUTO_STRV struct strv names = { 0 };

    return fd == -ENOENT || (fd >= 0 && tree_list(fd, &names) == 0 && names.count == 0);
}

static bool holds_nothing(int record_fd)
{
    AUTO_STRV struct strv folders = { 0 };

    if (record_fd >= 0 && held_folders_list(record_fd, &folders) < 0)
        return false;
    for (size_t i = 0; i < folders.count; i++) {
        AUTO_CLOSE int fd = held_folders_open(record_fd, folders.items[i], false);

        if (fd < 0 || !has_written_nothing(fd))
            return false;
    }
    return true;
}

int unsaved_work_find(const struct work_place *place, struct tree_result *out, struct error *error)
{
    struct tree_task task = place->task;

    task.type = TREE_FIND_WORK;
    task.paths = (struct strv){ 0 };
    /* A sandbox that wrote nothing can be removed even if its workspace and its baseline are gone. */
    if (has_written_nothing(task.changes_fd))
        task.changes_fd = task.workspace_fd = -1;
    if (task.changes_fd >= 0 && place->workspace_failure)
        return error_report(error, -EBUSY,
                            "'%s' has changes to %.300s, which cannot be opened (%s); put that folder back to see them "
                            "with 'hushbox diff %s'",
                            task.name, place->workspace, strerror(place->workspace_failure), task.name);
    if (task.changes_fd < 0 && holds_nothing(task.record_fd) && !(task.flags & REVIEW_NOTES_GIT))
        return 0;

    int r = tree_call(&task, out, error);
    return r < 0 ? error_wrap(error, r == -ENOENT ? -EIO : r, "'%s' may have changes that were not applied", task.name)
                 : 0;
}

int unsaved_work_check_changes(const struct work_place *place, struct error *error)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    const char *name = place->task.name;
    int r = unsaved_work_find(place, &result, error);

    if (r < 0)
        return r;

    struct span due = buf_span(&result.due), stranded = buf_span(&result.stranded);
    if (due.len)
        return error_report(error, -EBUSY,
                            "'%s' has changes that were not applied: %.*s; see them with 'hushbox diff %s', and keep "
                            "them with 'hushbox apply %s'",
                            name, SPAN_ARG(span_head(due, 500)), name, name);
    if (stranded.len)
        return error_report(error, -EBUSY,
                            "'%s' has changes that cannot be applied: %.*s; 'hushbox diff %s' says why, and "
                            "'hushbox cp' takes them out",
                            name, SPAN_ARG(span_head(stranded, 500)), name);
    if (place->record.fd >= 0 && run_record_has_work(&place->record))
        run_record_note_work(&place->record, "");
    return 0;
}

int unsaved_work_check_stopped(const struct store *store, const struct item *sandbox, int folder_fd,
                               struct error *error)
{
    char path[PATH_MAX];

    if (faccessat(folder_fd, FOLDER_UNFETCHED, F_OK, 0) == 0)
        return error_report(
            error, -EBUSY,
            "the last changes to the workspace of '%s' may still be on its host, its volume claim or its private copy; "
            "bring them back with 'hushbox start %s' and 'hushbox stop %s'",
            sandbox->name, sandbox->name, sandbox->name);

    bool is_layered = unsaved_work_find_cow_workspace(sandbox, path);
    AUTO_CLOSE int data_fd = is_layered ? unsaved_work_open_data(folder_fd, error) : -1;
    AUTO_WORK_PLACE struct work_place place = WORK_PLACE_INIT;
    int r =
        is_layered && data_fd < 0 ? data_fd : work_place_of_sandbox(&place, store, sandbox, folder_fd, data_fd, error);

    return r < 0 ? r : unsaved_work_check_changes(&place, error);
}
