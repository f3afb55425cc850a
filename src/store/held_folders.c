#include "store/held_folders.h"

#include "base/tree.h"
#include "base/walk.h"
#include "store/run_record.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#define PATH_FILE "path"

static int open_folder(int dir_fd, const char *name, bool makes)
{
    return makes && mkdirat(dir_fd, name, 0700) < 0 && errno != EEXIST ? -errno : tree_open_folder(dir_fd, name);
}

int held_folders_open(int record_fd, const char *path, bool makes)
{
    AUTO_CLOSE int all_fd = open_folder(record_fd, RUN_RECORD_HELD, makes);
    AUTO_BUF struct buf named = { 0 };
    char name[17];

    /* A name that follows from the path lets two writers make the same folder. */
    snprintf(name, sizeof(name), "%016" PRIx64, span_hash(SPAN_HASH_START, span_of(path)));

    AUTO_CLOSE int fd = all_fd < 0 ? all_fd : open_folder(all_fd, name, makes);
    int r = fd < 0 ? fd : file_read(fd, PATH_FILE, &named, PATH_MAX);

    if (fd >= 0 && (r == -ENOENT || (r == 0 && buf_len(&named) == 0)))
        r = makes ? file_replace_unflushed(fd, PATH_FILE, span_of(path), 0600) : -ENOENT;
    else if (r == 0 && !span_is(buf_span(&named), path))
        r = -EEXIST;
    return r < 0 ? r : fd_take(&fd);
}

int held_folders_list(int record_fd, struct strv *paths)
{
    AUTO_CLOSE int all_fd = tree_open_folder(record_fd, RUN_RECORD_HELD);
    AUTO_STRV struct strv names = { 0 };
    int r = all_fd < 0 ? all_fd : tree_list(all_fd, &names);

    for (size_t i = 0; i < names.count && r == 0; i++) {
        AUTO_CLOSE int fd = tree_open_folder(all_fd, names.items[i]);
        AUTO_BUF struct buf path = { 0 };

        /* The path is written before anything is held. A review keeps its own files beside the folders. */
        if ((r = fd < 0 ? fd : file_read(fd, PATH_FILE, &path, PATH_MAX)) == -ENOENT || fd == -ENOTDIR)
            r = 0;
        else if (r == 0 && buf_len(&path))
            r = strv_add(paths, buf_span(&path));
    }
    strv_sort(paths);
    return r == -ENOENT ? 0 : r;
}

static int add_file(struct walk *walk, const struct walk_entry *entry)
{
    int r = entry->listed->type == DT_DIR ? walk_descend(entry, NULL) : -ENOTDIR;

    if (r == -ENOTDIR || r == -EACCES || r == -EMLINK)
        return strv_add(walk->context, buf_span(&walk->path));
    return r == -ENOENT ? 0 : r;
}

int held_folders_list_files(int record_fd, struct strv *paths)
{
    AUTO_STRV struct strv folders = { 0 };
    int r = held_folders_list(record_fd, &folders);

    for (size_t i = 0; i < folders.count && r == 0; i++) {
        AUTO_CLOSE int fd = held_folders_open(record_fd, folders.items[i], false);
        AUTO_CLOSE int tree_fd = fd < 0 ? fd : tree_open_folder(fd, FOLDER_CHANGES);
        AUTO_WALK struct walk walk = { .visit = add_file, .context = paths };

        buf_add(&walk.path, span_without_suffix(span_of(folders.items[i]), "/"));
        if (tree_fd != -ENOENT)
            r = tree_fd < 0 ? tree_fd : walk_tree(&walk, tree_fd, -1, NULL);
    }
    return r;
}
