#include "agent/logins.h"

#include "agent/files.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/temp_file.h"
#include "base/wire.h"
#include "proto/trust_files.h"

#include <stdio.h>
#include <sys/stat.h>

/* Every guest can write in /dev/shm, which is empty at each start. */
#define NOTE_PREFIX "/dev/shm/.hushbox-login"

static int write_login(const char *path, struct span text)
{
    char folder[PATH_MAX], draft[TEMP_FILE_NAME_BYTES];
    int r = path_parent(folder, path) ? path_make_folders(folder, 0700) : -EISDIR;

    if (r < 0)
        return r;

    AUTO_CLOSE int dir_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = dir_fd < 0 ? -errno : temp_file_open(dir_fd, path_base(path), draft);
    return fd < 0 ? fd : file_end_draft(dir_fd, draft, path_base(path), fd_write_all(fd, text));
}

/* A folder of the caller's shows this text already, or else has a file that is not ours to replace. */
static bool is_callers(const char *path)
{
    AUTO_BUF struct buf shared = { 0 };

    return access(path, F_OK) == 0 &&
           (file_read(AT_FDCWD, GUEST_FILES_PATH "/" GUEST_FILE_SHARED_PATHS, &shared, CHANNEL_AGENT_MAX_BYTES) < 0 ||
            files_path_is_shared(buf_span(&shared), path));
}

static void place(const char *path, struct span text)
{
    char note[sizeof(NOTE_PREFIX) + 32];

    snprintf(note, sizeof(note), NOTE_PREFIX "-%llx",
             (unsigned long long)span_hash(span_hash(SPAN_HASH_START, span_of(path)), text));
    if (access(note, F_OK) == 0)
        return;

    int r = is_callers(path) ? 0 : write_login(path, text);
    /* A system folder is read-only, and a mount there shows the text. */
    if (r == 0 || access(path, R_OK) == 0)
        mknod(note, S_IFREG | 0444, 0);
    else
        dprintf(STDERR_FILENO, "hushbox: cannot give the guest its --login file: %s; keep that in your home folder\n",
                strerror(-r));
}

void logins_prepare_command(const struct strv *environment)
{
    const char *home = strv_get(environment, "HOME");
    AUTO_BUF struct buf list = { 0 };
    char path[PATH_MAX];

    if (file_read(AT_FDCWD, GUEST_FILES_PATH "/" GUEST_FILE_LOGINS, &list, CHANNEL_AGENT_MAX_BYTES) < 0)
        return;
    for (struct reader reader = reader_of(buf_span(&list)); reader.rest.len && !reader.failed;) {
        struct span name = wire_get_blob(&reader), text = wire_get_blob(&reader);

        if (!reader.failed && path_join(path, home && home[0] == '/' ? home : "/", name))
            place(path, text);
    }
}
