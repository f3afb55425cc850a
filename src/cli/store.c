/* The commands for images, snapshots and volumes. The first word of each says which. */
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

static int command_pull(struct invocation *invocation)
{
    return finish(invocation, hushbox_pull(invocation->spec, invocation->operands[0], &invocation->error));
}

static int command_list(struct invocation *invocation)
{
    return finish(invocation,
                  hushbox_list(kind_of(invocation), NULL, invocation->flags, &invocation->text, &invocation->error));
}

static int command_remove(struct invocation *invocation)
{
    int status = EXIT_SUCCESS;

    for (char **name = invocation->operands; *name; name++)
        status |= finish(invocation, hushbox_remove(kind_of(invocation), *name, &invocation->error));
    return status;
}

static int command_prune(struct invocation *invocation)
{
    return finish(invocation, hushbox_prune(&invocation->text, &invocation->error));
}

static int command_import(struct invocation *invocation)
{
    const char *path = invocation->operands[0];
    int fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    if (fd < 0)
        return refuse("cannot read the archive: %s; name the file first, and then what it is to be called",
                      strerror(errno));
    return finish(invocation, hushbox_import(invocation->spec, kind_of(invocation), invocation->operands[1], fd,
                                             &invocation->error));
}

/* `fd` may be the negative errno of opening it. */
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

/* A folder that can only be written to cannot be flushed. */
static int flush_names(const char *folder)
{
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0 && fsync(fd) < 0 && errno != EINVAL)
        return refuse("cannot flush the archive to the disk: %s", strerror(errno));
    return 0;
}

/*
 * The file gets its name once it is whole, so that a failure loses nothing. Until then it has none, if its file system
 * allows that. A temporary file that a kill has left goes with the next export.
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

static int command_export(struct invocation *invocation)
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

static int command_volume_create(struct invocation *invocation)
{
    return finish(invocation, hushbox_volume_create(invocation->operands[0], &invocation->error));
}

/* clang-format off */
#define LISTS .run = command_list, .flags = { JSON_FLAG, { "quiet", 'q', NULL, "print only names", HUSHBOX_BRIEF } }
#define REMOVES .min_operands = 1, .max_operands = ANY_NUMBER, .run = command_remove
#define TRANSFERS .takes = HUSHBOX_OPTION_TRANSFER, .min_operands = 2, .max_operands = 2

const struct cli_command store_commands[] = {
    { "snapshot ls", "[--json]", "List the snapshots", "hushbox snapshot ls", LISTS },
    { "snapshot rm", "SNAPSHOT...", "Remove a snapshot; its forks keep working",
      "hushbox snapshot rm ready", REMOVES, .operands = OPERANDS_SNAPSHOTS },
    { "snapshot export", "SNAPSHOT FILE", "Write a snapshot as an OCI archive; '-' is stdout",
      "hushbox snapshot export ready ready.tar", TRANSFERS, .operands = OPERANDS_SNAPSHOTS, .run = command_export },
    { "snapshot import", "FILE SNAPSHOT", "Read an exported snapshot; '-' is stdin",
      "hushbox snapshot import ready.tar ready", TRANSFERS, .run = command_import },
    { "pull", "[OPTIONS] REF", "Fetch an image from a registry",
      "hushbox pull debian:12", .takes = HUSHBOX_OPTION_PULL, .min_operands = 1, .max_operands = 1,
      .operands = OPERANDS_IMAGES, .run = command_pull },
    { "image import", "FILE REF", "Read an OCI or Docker archive, or a root file system's tar; '-' is stdin",
      "docker save app | hushbox image import - app:1", TRANSFERS, .run = command_import },
    { "image ls", "[--json]", "List the images", "hushbox image ls", LISTS },
    { "image rm", "REF...", "Remove an image; what is built on it keeps working",
      "hushbox image rm debian:12", REMOVES, .operands = OPERANDS_IMAGES },
    { "image prune", "", "Remove the images on which no sandbox or snapshot is built",
      "hushbox image prune", .run = command_prune },
    { "volume create", "VOLUME", "Make a named volume, as its first use would",
      "hushbox volume create cache", .min_operands = 1, .max_operands = 1, .run = command_volume_create },
    { "volume ls", "[--json]", "List the volumes", "hushbox volume ls", LISTS },
    { "volume rm", "VOLUME...", "Remove a volume and its files",
      "hushbox volume rm cache", REMOVES, .operands = OPERANDS_VOLUMES },
    { 0 },
};
/* clang-format on */
