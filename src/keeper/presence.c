#include "keeper/presence.h"

#include "base/clock.h"
#include "keeper/sandbox.h"
#include "store/folder.h"
#include "store/state.h"
#include "store/store.h"

#include <stdio.h>

/* The keeper polls, as inotify misses the renaming of a parent folder. Every idle sandbox wakes this often. */
#define CHECK_INTERVAL_MS 3000

int presence_start(struct sandbox *sandbox, struct error *error)
{
    struct presence *presence = &sandbox->presence;
    char path[PATH_MAX];
    int r;

    if (!sandbox->spec->storage.is_named)
        return 0;
    if ((r = state_folder(sandbox->spec, DATABASE_FILE, false, path, error)) < 0)
        return r;
    if ((presence->record_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
        return error_set(error, -errno, "open %s", path);
    path_up(path);
    presence->next_check_ms = clock_now_ms() + CHECK_INTERVAL_MS;
    return (presence->path = strdup(path)) ? 0 : error_memory(error);
}

void presence_free(struct presence *presence)
{
    free(TAKE(presence->path));
    fd_close(&presence->record_fd);
}

/* Whether `path` no longer names the file at `fd`. A failure to look does not count: it must not stop a sandbox. */
static bool has_left(int fd, int dir_fd, const char *path)
{
    struct stat ours, named;

    if (fstatat(dir_fd, path, &named, 0) < 0)
        return errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
    return fstat(fd, &ours) == 0 && (ours.st_dev != named.st_dev || ours.st_ino != named.st_ino);
}

static const char *find_loss(const struct sandbox *sandbox)
{
    const struct presence *presence = &sandbox->presence;
    char path[PATH_MAX + 32];

    snprintf(path, sizeof(path), "%s/" FOLDERS_NAME "/%s", presence->path, sandbox->spec->storage.folder);
    if (has_left(sandbox->records.folder_fd, AT_FDCWD, path))
        return "folder";
    snprintf(path, sizeof(path), "%s/" DATABASE_FILE, presence->path);
    if (has_left(presence->record_fd, AT_FDCWD, path))
        return "record";
    /* Without its lock the sandbox counts as stopped, and may have been started a second time. */
    return has_left(sandbox->records.running_fd, sandbox->records.folder_fd, FOLDER_LOCK_FILE) ? "lock" : NULL;
}

/* Remakes the socket once two checks have missed it. The folder may be being removed, which a new entry would foil. */
static bool mend_socket(struct sandbox *sandbox)
{
    struct presence *presence = &sandbox->presence;
    bool lacked = presence->lacked_socket;

    presence->lacked_socket = faccessat(sandbox->records.folder_fd, CONTROL_SOCKET, F_OK, 0) < 0 && errno == ENOENT;
    if (!lacked || !presence->lacked_socket)
        return true;
    presence->lacked_socket = false;
    return clients_listen(sandbox, NULL) == 0;
}

static uint64_t deadline(const struct sandbox *sandbox)
{
    return sandbox->presence.next_check_ms;
}

static void attend(struct sandbox *sandbox)
{
    struct presence *presence = &sandbox->presence;
    struct outcome outcome = { HUSHBOX_REASON_REFUSED, HUSHBOX_EXIT_REFUSED };

    if (!clock_is_due(presence->next_check_ms))
        return;
    presence->next_check_ms = clock_now_ms() + CHECK_INTERVAL_MS;

    const char *lost = find_loss(sandbox);
    if (!lost && mend_socket(sandbox))
        return;
    presence->is_lost = true;
    presence->next_check_ms = 0;
    error_format(&outcome.why, 0,
                 "the sandbox's %s in %s was deleted or moved, so the sandbox was stopped; start or create it again",
                 lost ? lost : "socket", presence->path);
    life_conclude(&sandbox->life, &outcome);
    loop_feed(sandbox, (struct life_event){ LIFE_STOP, .grace_ms = LIFE_GRACE_MS });
}

const struct loop_part presence_part = { .until = LIFE_DELIVERING, .deadline = deadline, .attend = attend };
