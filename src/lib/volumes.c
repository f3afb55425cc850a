#include "lib/volumes.h"

#include "base/tree.h"
#include "lib/show.h"
#include "lib/stored_spec.h"
#include "store/state.h"

#include <stdio.h>
#include <sys/file.h>

#define HOLD_MAX_TRIES 10

static int open_volumes(const struct spec *spec, struct error *error)
{
    char path[PATH_MAX];
    int r = state_folder(spec, STATE_VOLUMES, true, path, error);

    if (r == 0 && (r = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_set(error, -errno, "open %s", path);
    return r;
}

int volumes_hold(const struct spec *spec, const char *name, struct error *error)
{
    AUTO_CLOSE int volumes_fd = open_volumes(spec, error);
    char path[PATH_MAX];
    int r = volumes_fd < 0 ? volumes_fd : -ENOENT;

    for (int i = 0; i < HOLD_MAX_TRIES && r == -ENOENT && volumes_fd >= 0; i++)
        if ((r = state_volume(spec, name, true, path, error)) == 0 && (r = folder_hold(volumes_fd, name)) < 0)
            error_format(error, r, "open the volume %s", name);
    return r;
}

int hushbox_volume_create(const char *name, struct hushbox_error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    char path[PATH_MAX];
    int r;

    if ((r = spec_check_name(span_of(name), inner(error))) < 0 || (r = handle_new(&caller, inner(error))) < 0)
        return r;
    return state_volume(&caller->spec, name, true, path, inner(error));
}

static int check_unused(struct store *store, const char *name, struct error *error)
{
    AUTO_STRV struct strv sandboxes = { 0 };
    int r = item_list_names(store, ITEM_SANDBOX, &sandboxes, error);

    for (size_t i = 0; i < sandboxes.count && (r == 0 || r == -ENOENT); i++) {
        AUTO_ITEM struct item item = { 0 };
        AUTO_STRV struct strv mounts = { 0 };

        if ((r = item_get(store, ITEM_SANDBOX, sandboxes.items[i], &item, NULL, error)) < 0)
            continue;
        stored_get_option(&item, OPTION_VOLUME, &mounts);
        stored_get_option(&item, OPTION_HOME, &mounts);
        for (size_t m = 0; m < mounts.count; m++)
            if (span_is(span_until(span_of(mounts.items[m]), ":"), name))
                return error_report(error, -EBUSY, "the sandbox '%s' uses the volume '%s'; remove that first",
                                    item.name, name);
        if (mounts.failed)
            return error_memory(error);
    }
    return r == -ENOENT ? 0 : r;
}

/* Renames the volume to a folder that no record names, which is atomic. The next sweep removes its files. */
static int discard(struct store *store, int volumes_fd, const char *name, struct error *error)
{
    AUTO_CLOSE int fd = tree_open_folder(volumes_fd, name);
    char rubbish[FOLDER_NAME_BYTES + 1];
    int r;

    if (fd == -ENOENT)
        return error_report(error, fd, "there is no volume '%s'; 'hushbox volume ls' lists them", name);
    if ((r = check_unused(store, name, error)) < 0)
        return r;
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0)
        return error_report(error, -EBUSY, "a running sandbox uses the volume '%s'; wait for it to end", name);
    if (fd >= 0 && !fd_is_at(fd, volumes_fd, name))
        return 0;
    if ((r = fd) < 0 || (r = folder_choose_name(rubbish)) < 0 ||
        renameat(volumes_fd, name, store->folders_fd, rubbish) < 0)
        return error_set(error, r < 0 ? r : -errno, "remove the volume '%s'", name);
    return 0;
}

int volumes_remove(const char *name, struct error *error)
{
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    AUTO_STORE struct store store = STORE_INIT;
    AUTO_CLOSE int volumes_fd = -1;
    int r;

    if ((r = spec_check_name(span_of(name), error)) < 0 || (r = handle_new(&caller, error)) < 0 ||
        (r = store_open(&caller->spec, &store, error)) < 0 || (r = volumes_fd = open_volumes(&caller->spec, error)) < 0)
        return r;
    store_sweep(&store, NULL);
    return (r = discard(&store, volumes_fd, name, error)) < 0 ? r : store_sweep(&store, error);
}

int volumes_list(unsigned flags, struct buf *out, struct error *error)
{
    AUTO_TABLE struct show_table table = table_begin(flags, "NAME,PATH");
    AUTO_HANDLE struct hushbox_spec *caller = NULL;
    AUTO_STRV struct strv names = { 0 };
    AUTO_CLOSE int volumes_fd = -1;
    char path[PATH_MAX];
    int r;

    if ((r = handle_new(&caller, error)) < 0 || (r = volumes_fd = open_volumes(&caller->spec, error)) < 0)
        return r;
    if ((r = tree_list(volumes_fd, &names)) < 0)
        return error_set(error, r, "list the volumes");
    for (size_t i = 0; i < names.count; i++) {
        if (!spec_name_is_valid(span_of(names.items[i])) ||
            state_volume(&caller->spec, names.items[i], false, path, NULL) < 0)
            continue;

        struct show row = table_row(&table);
        show_text(&row, "name", names.items[i]);
        show_text(&row, "path", path);
        table_cell(&table, "%s", names.items[i]);
        table_cell(&table, "%s", path);
    }
    table_end(&table, out);
    return 0;
}
