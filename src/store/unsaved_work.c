#include "store/unsaved_work.h"

#include "base/tree.h"
#include "proto/tree_messages.h"
#include "store/disk.h"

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

/* A sandbox that wrote nothing can be removed even if its workspace and its baseline are gone. */
static bool has_written_nothing(int data_fd)
{
    AUTO_CLOSE int fd = tree_open_folder(data_fd, FOLDER_CHANGES);
    AUTO_STRV struct strv names = { 0 };

    return fd == -ENOENT || (fd >= 0 && tree_list(fd, &names) == 0 && names.count == 0);
}

int unsaved_work_check_changes(const struct store *store, const struct item *sandbox, int folder_fd, int data_fd,
                               struct error *error)
{
    AUTO_TREE_RESULT struct tree_result result = { 0 };
    const char *name = sandbox->name;
    char path[PATH_MAX];
    int r;

    if (!unsaved_work_find_cow_workspace(sandbox, path) || has_written_nothing(data_fd))
        return 0;

    AUTO_CLOSE int workspace_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (workspace_fd < 0 && errno_is_scarcity(errno))
        return error_set(error, -errno, "open the workspace %s", path);
    if (workspace_fd < 0)
        return error_report(error, -EBUSY,
                            "'%s' has changes to %.300s, which cannot be opened (%s); put that folder back to see them "
                            "with 'hushbox diff %s'",
                            name, path, strerror(errno), name);

    const struct tree_task task = { TREE_FIND_WORK,
                                    store->user,
                                    name,
                                    .caller = store->caller,
                                    .folder_fd = folder_fd,
                                    .workspace_fd = workspace_fd,
                                    .changes_fd = data_fd };
    if ((r = tree_call(&task, &result, error)) < 0)
        return error_wrap(error, r == -ENOENT ? -EIO : r, "'%s' may have changes that were not applied", name);

    struct span due = buf_span(&result.due), stranded = buf_span(&result.stranded);
    if (due.len)
        return error_report(error, -EBUSY,
                            "'%s' has changes that were not applied: %.*s; see them with 'hushbox diff %s', and keep "
                            "them with 'hushbox apply %s'",
                            name, SPAN_ARG(span_head(due, 500)), name, name);
    if (stranded.len)
        return error_report(error, -EBUSY,
                            "'%s' has changes that cannot be applied: %.*s; 'hushbox diff %s' says why, and "
                            "'hushbox cp' takes them out, once you have moved aside any file of yours that hides one",
                            name, SPAN_ARG(span_head(stranded, 500)), name);
    return 0;
}

int unsaved_work_check_stopped(const struct store *store, const struct item *sandbox, int folder_fd,
                               struct error *error)
{
    char path[PATH_MAX];

    if (faccessat(folder_fd, FOLDER_UNFETCHED, F_OK, 0) == 0)
        return error_report(error, -EBUSY,
                            "the last changes to the workspace of '%s' may still be on its host or its volume claim; "
                            "bring them back with 'hushbox start %s' and 'hushbox stop %s'",
                            sandbox->name, sandbox->name, sandbox->name);
    if (!unsaved_work_find_cow_workspace(sandbox, path))
        return 0;

    AUTO_CLOSE int data_fd = unsaved_work_open_data(folder_fd, error);
    return data_fd < 0 ? data_fd : unsaved_work_check_changes(store, sandbox, folder_fd, data_fd, error);
}
