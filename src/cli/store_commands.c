#include "cli/store_commands.h"

#include "base/fd.h"
#include "base/temp_file.h"
#include "cli/print.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define TEMP_SUFFIX ".hushbox-draft"

static enum hushbox_kind kind_of(const struct invocation *invocation)
{
    char first = invocation->command->name[0];

    return first == 'i' ? HUSHBOX_IMAGE : first == 's' ? HUSHBOX_SNAPSHOT : HUSHBOX_VOLUME;
}

int command_pull(struct invocation *invocation)
{
    return finish(invocation, hushbox_pull(invocation->spec, invocation->operands[0], &invocation->error));
}

int command_list_stored(struct invocation *invocation)
{
    return finish(invocation,
                  hushbox_list(kind_of(invocation), NULL, invocation->flags, &invocation->text, &invocation->error));
}

int command_remove_stored(struct invocation *invocation)
{
    int status = EXIT_SUCCESS;

    for (char **name = invocation->operands; *name; name++)
        status |= finish(invocation, hushbox_remove(kind_of(invocation), *name, &invocation->error));
    return status;
}

int command_prune(struct invocation *invocation)
{
    return finish(invocation, hushbox_prune(&invocation->text, &invocation->error));
}

int command_import(struct invocation *invocation)
{
    const char *path = invocation->operands[0];
    int fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0)
        return refuse("cannot read the archive: %s; name the file first, and then what it is to be called",
                      strerror(errno));
    return finish(invocation, hushbox_import(invocation->spec, kind_of(invocation), invocation->operands[1], fd,
                                             &invocation->error));
}

/* Exports to `fd`, which may be the negative errno of opening the file. */
static int export_to(struct invocation *invocation, int fd)
{
    if (fd < 0)
        return refuse("cannot write the archive: %s; name a file in a folder that you can write", strerror(-fd));
    return finish(invocation, hushbox_export(invocation->spec, kind_of(invocation), invocation->operands[0], fd,
                                             &invocation->error));
}

/* temp_file_claim(), under the first name that no other export holds. `temp_path` holds PATH_MAX bytes. */
static int claim_temp_path(const char *path, int nameless_fd, char *temp_path)
{
    int fd = -EEXIST;

    for (unsigned i = 0; i < TEMP_FILE_MAX_COUNT && fd == -EEXIST; i++) {
        /* The first name has no number. */
        bool fits = snprintf(temp_path, PATH_MAX, "%s" TEMP_SUFFIX "%.0u", path, i) < PATH_MAX;

        fd = fits ? temp_file_claim(AT_FDCWD, temp_path, nameless_fd) : -ENAMETOOLONG;
    }
    return fd;
}

/* Flushes the folder of the archive. A folder that can only be written to cannot be flushed, and is passed over. */
static int flush_names(const char *folder)
{
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0 && fsync(fd) < 0 && errno != EINVAL)
        return refuse("cannot flush the archive to the disk: %s", strerror(errno));
    return 0;
}

/*
 * The file gets its name once it is whole, so that a failure loses nothing. Until then the file is nameless, if its
 * file system allows that. A temporary file that a kill has left is removed by the next export.
 */
static int export_to_file(struct invocation *invocation, const char *path)
{
    char folder[PATH_MAX], temp_path[PATH_MAX];

    if (snprintf(folder, sizeof(folder), "%s" TEMP_SUFFIX, path) >= (int)sizeof(folder))
        return refuse("cannot write the archive: %s", strerror(ENAMETOOLONG));

    const char *parent = dirname(folder);
    int fd = open(parent, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
    bool has_name = fd < 0 && (fd = claim_temp_path(path, -1, temp_path)) >= 0;
    int status = export_to(invocation, fd), r = status == 0 && fsync(fd) < 0 ? -errno : 0;

    if (status == 0 && r == 0 && !has_name)
        has_name = (r = claim_temp_path(path, fd, temp_path)) >= 0;
    if (status == 0 && r >= 0 && rename(temp_path, path) < 0)
        r = -errno;
    if (r < 0)
        status = refuse("cannot write the archive: %s", strerror(-r));
    if (status != 0 && has_name)
        unlink(temp_path);
    return status == 0 ? flush_names(parent) : status;
}

int command_export(struct invocation *invocation)
{
    const char *path = invocation->operands[1];
    struct stat status;

    if (strcmp(path, "-") == 0)
        return isatty(STDOUT_FILENO) ? refuse("an archive is not for a terminal; name a file, or pipe it")
                                     : export_to(invocation, STDOUT_FILENO);
    if (stat(path, &status) < 0 || S_ISREG(status.st_mode))
        return export_to_file(invocation, path);

    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    return export_to(invocation, fd < 0 ? -errno : fd);
}

int command_volume_create(struct invocation *invocation)
{
    return finish(invocation, hushbox_volume_create(invocation->operands[0], &invocation->error));
}
