#include "backend/ssh/slot.h"

#include "base/fd.h"
#include "store/folder.h"
#include "store/state.h"

#include <sha2.h>
#include <stdio.h>
#include <sys/file.h>

#define SLOTS_NAME "copies"
#define ID_FILE "id"

/* Reads the slot's id, or makes one. Ids are random, since callers on other machines may share the remote account. */
static int read_id(int fd, char *id)
{
    AUTO_BUF struct buf text = { 0 };

    if (file_read(fd, ID_FILE, &text, FOLDER_NAME_BYTES) == 0 && buf_len(&text) == FOLDER_NAME_BYTES &&
        span_copy(buf_span(&text), id, FOLDER_NAME_BYTES + 1))
        return 0;

    int r = folder_choose_name(id);
    return r < 0 ? r : file_replace(fd, ID_FILE, span_of(id), 0600);
}

static int choose_copy(int fd, char *id, char *left_id)
{
    static const char *const files[] = { FOLDER_SYNC_STATE, ID_FILE, FOLDER_UNFETCHED };
    int r = read_id(fd, id);

    if (r < 0 || faccessat(fd, FOLDER_UNFETCHED, F_OK, 0) < 0)
        return r;
    memcpy(left_id, id, FOLDER_NAME_BYTES + 1);
    for (size_t i = 0; i < COUNT(files); i++)
        if (unlinkat(fd, files[i], 0) < 0 && errno != ENOENT)
            return -errno;
    return read_id(fd, id);
}

int slot_take(const struct spec *spec, const char *workspace, char *id, char *left_id, struct error *error)
{
    char digest[SHA256_DIGEST_STRING_LENGTH], name[NAME_MAX], path[PATH_MAX];
    AUTO_BUF struct buf key = { 0 };

    /* The key has the mode too, so that nothing of a :cow run reaches a later run that writes. */
    buf_printf(&key, "%d %s %s", spec->workspace_mode, spec_get(spec, OPTION_HOST), workspace);
    if (key.failed)
        return error_memory(error);
    SHA256Data((const uint8_t *)buf_string(&key), buf_len(&key), digest);
    for (int i = 0; i < SLOT_MAX_COUNT; i++) {
        snprintf(name, sizeof(name), SLOTS_NAME "/%.24s.%d", digest, i);

        int r = state_folder(spec, name, true, path, error);
        if (r < 0)
            return r;

        AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        r = fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -errno : choose_copy(fd, id, left_id);
        if (r != -EWOULDBLOCK)
            return r < 0 ? error_set(error, r, "use %s", path) : fd_take(&fd);
    }
    return error_report(error, -EBUSY, "%d runs have this workspace on that machine; wait for some to finish",
                        SLOT_MAX_COUNT);
}
