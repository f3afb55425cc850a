#include "store/store.h"

#include "base/tree.h"
#include "store/item.h"
#include "store/state.h"
#include "store/unsaved_work.h"

#include <sys/file.h>

int store_open(const struct spec *spec, struct store *out, struct error *error)
{
    char path[PATH_MAX];
    int r;

    span_copy(span_of(spec_caller(spec, "USER")), out->user, sizeof(out->user));
    if (strv_add_all(&out->caller, &spec->caller) < 0)
        return error_memory(error);
    if ((r = state_folder(spec, "", true, out->path, error)) < 0 ||
        (r = database_open(&out->database, out->path, error)) < 0)
        return r;
    if (!path_join(path, out->path, SPAN(FOLDERS_NAME)))
        return error_set(error, -ENAMETOOLONG, "use %s", out->path);
    /* The set-up of root's jail has other ids, and must pass through. */
    if (mkdir(path, 0700) == 0 && geteuid() == 0)
        chmod(path, 0711);
    out->folders_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return out->folders_fd < 0 ? error_set(error, -errno, "open %s", path) : 0;
}

void store_close(struct store *store)
{
    database_close(&store->database);
    fd_close(&store->folders_fd);
    strv_free(&store->caller);
}

int store_make_folder(const struct store *store, struct folder *out, struct error *error)
{
    struct owners owners;
    int r = owners_choose(store->user, &owners, error);

    return r < 0 ? r : folder_make(store->folders_fd, &owners, out, error);
}

static int forget_if_ended(struct store *store, const char *name, struct error *error)
{
    AUTO_ITEM struct item item = { 0 };
    int r = item_get(store, ITEM_SANDBOX, name, &item, NULL, error);

    /* Since it was listed, the sandbox may have gone, and its name been taken again. */
    if (r < 0 || !strv_has(&item.fields, ITEM_FLEETING))
        return r == -ENOENT ? 0 : r;

    AUTO_CLOSE int folder_fd = tree_open_folder(store->folders_fd, item.folder);
    if (folder_fd != -ENOENT && (folder_fd < 0 || folder_is_running(folder_fd)))
        return 0;
    if (folder_fd < 0 || (r = unsaved_work_check_stopped(store, &item, folder_fd, error)) == 0)
        return item_delete_by_folder(store, item.folder, error);
    /* After a shortage or a kill, the next sweep asks again. */
    return errno_is_scarcity(-r) || r == -EPIPE ? r : item_make_lasting(store, item.folder, error);
}

static int forget_ended(struct store *store, struct error *error)
{
    AUTO_STRV struct strv names = { 0 };
    int failure = item_list_fleeting(store, &names, error), r;

    for (size_t i = 0; i < names.count; i++)
        if ((r = forget_if_ended(store, names.items[i], error)) < 0)
            failure = r;
    return failure;
}

static int forget_if_unborn(struct store *store, const char *name, struct error *error)
{
    AUTO_CLOSE int folder_fd = tree_open_folder(store->folders_fd, name);
    AUTO_CLOSE int lock_fd = folder_fd < 0 ? folder_fd : folder_lock(folder_fd, LOCK_RUNNING, false);

    /* The sandbox may have passed its trial, and stopped, since the mark was listed. */
    if ((lock_fd < 0 && lock_fd != -ENOENT) || !folder_is_on_trial(store->folders_fd, name))
        return 0;

    int r = item_delete_by_folder(store, name, error);
    if (r == 0 && (r = folder_end_trial(store->folders_fd, name)) < 0)
        return error_set(error, r, "remove " FOLDERS_NAME "/%s" FOLDER_TRIAL_SUFFIX " from the store", name);
    return r;
}

static int forget_unborn(struct store *store, const struct strv *present, struct error *error)
{
    char name[FOLDER_NAME_BYTES + 1];
    int r = 0;

    for (size_t i = 0; i < present->count && r == 0; i++) {
        struct span entry = span_of(present->items[i]);

        if (span_is(span_skip(entry, FOLDER_NAME_BYTES), FOLDER_TRIAL_SUFFIX) &&
            span_copy(span_head(entry, FOLDER_NAME_BYTES), name, sizeof(name)))
            r = forget_if_unborn(store, name, error);
    }
    return r;
}

static int remove_if_rubbish(struct store *store, const char *name, struct error *error)
{
    AUTO_CLOSE int fd = tree_open_folder(store->folders_fd, name);

    if (fd < 0 && errno_is_scarcity(-fd))
        return error_set(error, fd, "remove " FOLDERS_NAME "/%s from the store", name);
    if (strlen(name) != FOLDER_NAME_BYTES || fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return 0;
    /* Whoever held the folder may have written a record that names it, since the records were listed. */
    int r = item_names_folder(store, name, error);
    return r != 0 ? MIN(r, 0) : folder_remove(store->folders_fd, name, store->user, error);
}

int store_sweep(struct store *store, struct error *error)
{
    AUTO_STRV struct strv present = { 0 };
    AUTO_STRV struct strv named = { 0 };
    int failure = forget_ended(store, error), r;

    if ((r = tree_list(store->folders_fd, &present)) < 0)
        return error_set(error, r, "read %s/" FOLDERS_NAME, store->path);
    if ((r = forget_unborn(store, &present, error)) < 0)
        failure = r;
    if ((r = item_list_folders(store, &named, error)) < 0)
        return r;
    /* Both lists are sorted. */
    for (size_t p = 0, n = 0; p < present.count; p++) {
        while (n < named.count && strcmp(named.items[n], present.items[p]) < 0)
            n++;
        if ((n == named.count || strcmp(named.items[n], present.items[p]) != 0) &&
            (r = remove_if_rubbish(store, present.items[p], error)) < 0)
            failure = r;
    }
    return failure;
}
