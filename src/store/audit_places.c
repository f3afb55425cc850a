/* One file in the state folder: the paths, each ended by a NUL, the oldest first. */
#include "store/audit_places.h"

#include "base/fd.h"
#include "store/state.h"

#include <sys/file.h>

#define PLACES_FOLDER "audits"
#define PLACES_FILE "paths"
#define MAX_PLACES 256

int audit_places_list(const struct spec *spec, struct strv *out)
{
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];

    if (state_folder(spec, PLACES_FOLDER "/" PLACES_FILE, false, path, NULL) < 0)
        return 0;

    int r = file_read(AT_FDCWD, path, &text, (size_t)MAX_PLACES * PATH_MAX);
    FOR_EACH_PART (place, buf_span(&text), '\0')
        if (span_starts(place, "/"))
            strv_add(out, place);
    return out->failed ? -ENOMEM : errno_is_scarcity(-r) || r == -EIO ? r : 0;
}

static bool has_folder(const char *path)
{
    char folder[PATH_MAX];

    return path_parent(folder, path) && (access(folder, F_OK) == 0 || errno != ENOENT);
}

int audit_places_add(const struct spec *spec, const char *path)
{
    AUTO_STRV struct strv places = { 0 };
    AUTO_BUF struct buf text = { 0 };
    char folder[PATH_MAX];
    int r = state_folder(spec, PLACES_FOLDER, true, folder, NULL);

    if (r < 0)
        return r;

    AUTO_CLOSE int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0 || flock(folder_fd, LOCK_EX) < 0)
        return -errno;
    if ((r = audit_places_list(spec, &places)) < 0 || strv_has(&places, path))
        return r;
    for (size_t i = places.count - MIN(places.count, MAX_PLACES - 1); i < places.count; i++)
        if (has_folder(places.items[i]))
            buf_add(&text, span_make(places.items[i], strlen(places.items[i]) + 1));
    buf_add(&text, span_make(path, strlen(path) + 1));
    return text.failed ? -ENOMEM : file_replace(folder_fd, PLACES_FILE, buf_span(&text), 0600);
}
