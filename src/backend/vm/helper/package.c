#include "backend/vm/helper/package.h"

#include "backend/vm/helper/kernel.h"
#include "backend/vm/helper/program.h"
#include "backend/vm/protocol.h"
#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "proto/helper.h"

#include <glob.h>
#include <stdio.h>

#define META_PACKAGE "linux-image-amd64"
#define PACKAGE_FOLDER "package"
#define DRAFT_FOLDER "package.new"
#define CURE "install a kernel, or name one with 'hushbox vm setup --kernel PATH'"

/* These paths are relative: the current folder is that of all templates. */

static bool find_one(const char *pattern, char *out)
{
    glob_t found = { 0 };
    bool exists = glob(pattern, 0, NULL, &found) == 0 && realpath(found.gl_pathv[0], out);

    globfree(&found);
    return exists;
}

static int name_package(const struct maker *maker, char *name, struct error *error)
{
    const char *argv[] = { "/usr/bin/apt-cache", "depends", META_PACKAGE, NULL };
    AUTO_BUF struct buf text = { 0 };

    if (access(argv[0], X_OK) < 0)
        return error_refuse(error, "there is no kernel for a VM, and no apt to get one; " CURE);
    program_run(maker, argv, maker->apt_variables, NULL, &text, NULL);
    for (struct span lines = buf_span(&text); lines.len;) {
        struct span line = span_trim(span_next(&lines, '\n'));

        if (span_eat(&line, "Depends: ") && span_starts(line, "linux-image-") && span_copy(line, name, NAME_MAX))
            return 0;
    }
    return error_refuse(error, "there is no kernel for a VM, and apt knows no " META_PACKAGE
                               "; run 'sudo apt-get update', or " CURE);
}

static int remove_unless_needed(struct walk *walk, const struct walk_entry *entry)
{
    if (entry->listed->type == DT_DIR) {
        walk_descend(entry, NULL);
        unlinkat(entry->folder->fd, entry->name, AT_REMOVEDIR);
    } else if (entry->listed->type == DT_REG && strstr(entry->name, ".ko") &&
               !strv_has(walk->context, buf_string(&walk->path))) {
        unlinkat(entry->folder->fd, entry->name, 0);
    }
    return 0;
}

/* The rest is hundreds of megabytes of drivers. */
static void keep_only_needed(struct kernel *kernel)
{
    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, kernel->modules);
    AUTO_WALK struct walk walk = { .visit = remove_unless_needed, .context = &kernel->needed };

    buf_add_string(&walk.path, kernel->modules);
    walk_tree(&walk, fd, -1, NULL);
}

static int unpack_here(const struct maker *maker, const char *name, struct error *error)
{
    AUTO(kernel_free) struct kernel kernel = { 0 };
    AUTO_BUF struct buf said = { 0 };
    char path[PATH_MAX];
    int r;

    helper_tell(VM_NOTICE, "downloading the kernel %s", name);
    if ((r = program_run(maker, (const char *[]){ "/usr/bin/apt-get", "-qq", "download", name, NULL },
                         maker->apt_variables, ".", &said, error)) < 0)
        return error_wrap(error, r, "cannot download a kernel (try 'sudo apt-get update')");
    helper_tell(VM_NOTICE, "unpacking it");
    if (!find_one("*.deb", path) ||
        (r = program_run(maker, (const char *[]){ "/usr/bin/dpkg-deb", "-x", path, "root", NULL }, maker->apt_variables,
                         ".", &said, error)) < 0 ||
        unlink(path) < 0 || !find_one("root/boot/vmlinuz-*", path))
        return r < 0 ? r : error_refuse(error, "%s has no kernel in it; " CURE, name);
    if ((r = kernel_open(path, &kernel, error)) < 0)
        return r;
    keep_only_needed(&kernel);
    return symlink("root", name) < 0 ? error_set(error, -errno, "write in %s", maker->folder) : 0;
}

static int download(const struct maker *maker, const char *name, struct error *error)
{
    tree_remove(maker->folder_fd, DRAFT_FOLDER);
    if (mkdir(DRAFT_FOLDER, 0700) < 0 || chdir(DRAFT_FOLDER) < 0)
        return error_set(error, -errno, "write in %s", maker->folder);

    int r = unpack_here(maker, name, error);
    if (fchdir(maker->folder_fd) < 0 ||
        (r == 0 && (tree_remove(maker->folder_fd, PACKAGE_FOLDER) < 0 || rename(DRAFT_FOLDER, PACKAGE_FOLDER) < 0)))
        r = error_set(error, -errno, "write in %s", maker->folder);
    tree_remove(maker->folder_fd, DRAFT_FOLDER);
    return r;
}

int package_get(const struct maker *maker, char *image, struct error *error)
{
    static const char pattern[] = PACKAGE_FOLDER "/root/boot/vmlinuz-*";
    char name[NAME_MAX];
    int r;

    if (fchdir(maker->folder_fd) < 0)
        return error_set(error, -errno, "enter %s", maker->folder);
    if (!maker->is_asked_for && find_one(pattern, image))
        return 0;
    /* A link in the folder has the package's name. */
    if ((r = name_package(maker, name, error)) < 0 ||
        (!path_exists_in(PACKAGE_FOLDER, name) && (r = download(maker, name, error)) < 0))
        return r;
    return find_one(pattern, image)
               ? 0
               : error_refuse(error, "the kernel is gone from %s; remove that folder", maker->folder);
}
