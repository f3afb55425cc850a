#include "store/guest_writable.h"

#include "base/fd.h"
#include "base/text.h"
#include "store/folder.h"
#include "store/state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define RECORD_FOLDER "shares"
/* What may stand before and after a path in a variable or a command. */
#define PATH_SEPARATORS " \t\n=:,;'\"`()<>|&@"

/* The names under which one share is recorded. */
struct share_marks {
    char names[2][STATE_IDENTITY_BYTES];
    size_t count;
    struct flock range; /* of the record's folder, locked while a guest has the share */
};

/* Two paths with one hash would both count as shared, which errs on the safe side. */
static uint64_t hash_path(const char *path)
{
    return span_hash(SPAN_HASH_START, span_of(path));
}

static struct share_marks marks_of(const char *real)
{
    uint64_t hash = hash_path(real);
    struct share_marks marks = { .range = { .l_type = F_RDLCK, .l_start = (off_t)(hash >> 2), .l_len = 1 } };

    snprintf(marks.names[0], sizeof(marks.names[0]), "path-%016" PRIx64, hash);
    marks.count = state_identify(real, marks.names[1]) ? 2 : 1;
    return marks;
}

static int put_marks(int record_fd, const struct share_marks *marks)
{
    for (size_t i = 0; i < marks->count; i++)
        if (mknodat(record_fd, marks->names[i], S_IFREG | 0600, 0) < 0 && errno != EEXIST)
            return -errno;
    return 0;
}

static void add_real(struct strv *list, const char *path)
{
    char real[PATH_MAX];

    if (path[0] == '/' && realpath(path, real))
        strv_add(list, span_of(real));
    else if (path[0] == '/' && errno == ENOMEM)
        list->failed = true;
}

static void list_writable(const struct spec *spec, struct strv *out)
{
    if (spec->workspace_mode != WORKSPACE_READ_ONLY)
        add_real(out, spec->workspace);
    for (size_t i = 0; i < spec->mount_count; i++)
        if (!spec->mounts[i].read_only)
            add_real(out, spec->mounts[i].source);
}

/* Whether the record's folder, which `path` then names, can be written or made. */
static bool can_record(const struct spec *spec, char *path)
{
    char above[PATH_MAX];

    if (state_folder(spec, RECORD_FOLDER, false, path, NULL) < 0)
        return false;
    span_copy(span_of(path), above, sizeof(above));
    while (access(above, W_OK | X_OK) < 0)
        if (errno != ENOENT || !path_up(above))
            return errno == ENOMEM;
    return true;
}

int guest_writable_open(const struct spec *spec, struct guest_writable *out, struct error *error)
{
    static const char *const stored[] = { STATE_VOLUMES, FOLDERS_NAME };
    char path[PATH_MAX];

    out->spec = spec;
    list_writable(spec, &out->own);
    for (size_t i = 0; i < COUNT(stored); i++)
        if (state_folder(spec, stored[i], false, path, NULL) == 0)
            add_real(&out->own, path);
    if (out->own.failed)
        return error_memory(error);
    out->is_unrecorded = !can_record(spec, path);
    if (!out->is_unrecorded && (out->record_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 && errno != ENOENT)
        return error_set(error, -errno, "open %s", path);
    return 0;
}

void guest_writable_close(struct guest_writable *shares)
{
    fd_close(&shares->record_fd);
    strv_free(&shares->own);
    strv_free(&shares->found);
}

static bool is_recorded(struct guest_writable *shares, const char *real)
{
    struct share_marks marks = shares->record_fd < 0 ? (struct share_marks){ 0 } : marks_of(real);

    for (size_t i = 0; i < marks.count; i++) {
        if (faccessat(shares->record_fd, marks.names[i], F_OK, 0) == 0)
            return true;
        if (errno != ENOENT)
            shares->failure = -errno;
    }
    return shares->is_unrecorded && strcmp(real, "/") == 0;
}

static void note_if_share(struct guest_writable *shares, const char *real)
{
    if (!strv_has(&shares->found, real) && (strv_has(&shares->own, real) || is_recorded(shares, real)))
        strv_add(&shares->found, span_of(real));
}

/* A guest has no more rights than its caller, and root's guest has none to the system's folders. */
static bool guest_writes(const struct guest_writable *shares, const char *real)
{
    bool is_shared = false;
    struct stat status;

    for (size_t i = 0; i < shares->found.count; i++)
        is_shared |= path_within(real, shares->found.items[i]);
    if (!is_shared || path_is_special(real))
        return false;
    if (geteuid() == 0)
        return !spec_is_system_folder(real);
    return lstat(real, &status) < 0 || status.st_uid == geteuid() ||
           (!S_ISLNK(status.st_mode) && access(real, W_OK) == 0);
}

struct share_walk {
    struct guest_writable *shares;
    bool is_reached, has_link;
};

static int visit(void *context, const char *component, const struct stat *status)
{
    struct share_walk *walk = context;
    char parent[PATH_MAX];

    path_parent(parent, component);
    if (guest_writes(walk->shares, parent)) {
        walk->is_reached = true;
        walk->has_link |= S_ISLNK(status->st_mode);
    }
    if (!S_ISLNK(status->st_mode))
        note_if_share(walk->shares, component);
    return 0;
}

static struct share_walk walk_to(struct guest_writable *shares, const char *path)
{
    struct share_walk walk = { shares };
    char real[PATH_MAX] = "/";
    struct stat status;

    strv_free(&shares->found);
    note_if_share(shares, "/");
    if (path_walk(path, real, visit, &walk) == -ENOMEM || shares->found.failed)
        shares->failure = -ENOMEM;
    /* What is missing can be made by whoever writes the nearest folder. */
    while (lstat(real, &status) < 0 && path_up(real))
        continue;
    walk.is_reached |= guest_writes(shares, real);

    shares->found_own = false;
    for (size_t i = 0; i < shares->found.count; i++)
        shares->found_own |= strv_has(&shares->own, shares->found.items[i]);
    return shares->failure ? (struct share_walk){ shares, true, true } : walk;
}

bool guest_writable_path(struct guest_writable *shares, const char *path)
{
    return walk_to(shares, path).is_reached;
}

bool guest_writable_link(struct guest_writable *shares, const char *path)
{
    return walk_to(shares, path).has_link;
}

static bool reach_spelled(struct guest_writable *shares, struct span text)
{
    const char *base = span_eat(&text, "~/") ? spec_caller(shares->spec, "HOME") : "/";
    char path[PATH_MAX];

    return path_join(path, base, span_head(text, PATH_MAX / 2)) && guest_writable_path(shares, path);
}

bool guest_writable_in_text(struct guest_writable *shares, struct span text)
{
    while (text.len) {
        struct span word = span_until(text, PATH_SEPARATORS);
        size_t option_len = span_starts(word, "-") ? span_until(word, "/").len : 0; /* as in -I/a/b */

        if (span_starts(span_skip(word, option_len), "/") || span_starts(word, "~/")) {
            struct span rest = span_skip(text, option_len);

            /* A path may have separators in it, so it may end at any of them. */
            for (size_t len = word.len - option_len; len < PATH_MAX / 2;
                 len += 1 + span_until(span_skip(rest, len + 1), PATH_SEPARATORS).len) {
                if (reach_spelled(shares, span_head(rest, len)))
                    return true;
                if (len >= rest.len || span_starts(span_skip(rest, len), ":/"))
                    break;
            }
        }
        text = span_skip(text, word.len + 1);
    }
    return false;
}

int guest_writable_refuse(const struct guest_writable *shares, struct error *error, const char *cure, const char *what,
                          ...)
{
    AUTO_BUF struct buf folders = { 0 };
    char subject[ERROR_MAX_BYTES / 2];
    va_list arguments;

    if (shares->failure || shares->found.count == 0)
        return error_set(error, shares->failure, "find out which folders guests can write");
    va_start(arguments, what);
    vsnprintf(subject, sizeof(subject), what, arguments);
    va_end(arguments);

    const char *innermost = shares->found.items[shares->found.count - 1];
    if (shares->found_own)
        return error_refuse(error, "%s in %s, which a guest can write; %s", subject, innermost, cure);
    if (shares->is_unrecorded)
        return error_refuse(error,
                            "%s where a guest may have written, as there is no state folder to tell; set "
                            "HUSHBOX_HOME to a folder that you can write",
                            subject);
    for (size_t i = 0; i < shares->found.count; i++) {
        buf_add_char(&folders, ' ');
        text_add_for_shell(&folders, shares->found.items[i]);
    }
    return error_refuse(error,
                        "%s in %s, which an earlier guest could write; %s, or check that folder and run: hushbox "
                        "trust --folder%s",
                        subject, innermost, cure, buf_string(&folders));
}

static int record(const struct spec *spec, const struct strv *paths, int *hold_fd, struct error *error)
{
    char folder[PATH_MAX];

    *hold_fd = -1;
    if (paths->failed)
        return error_memory(error);
    if (paths->count == 0 || !can_record(spec, folder))
        return 0;

    int r = path_make_folders(folder, 0700);
    AUTO_CLOSE int record_fd = r < 0 ? -1 : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (r == 0 && record_fd < 0)
        r = -errno;
    for (size_t i = 0; i < paths->count && r == 0; i++) {
        struct share_marks marks = marks_of(paths->items[i]);

        r = fcntl(record_fd, F_OFD_SETLK, &marks.range) < 0 ? -errno : put_marks(record_fd, &marks);
    }
    if (r < 0)
        return error_set(error, r, "record in %s what the guest can write%s", folder,
                         r == -ENOSPC || r == -EDQUOT ? "; free some space there" : "");
    *hold_fd = fd_take(&record_fd);
    return 0;
}

int guest_writable_record(const struct spec *spec, int *hold_fd, struct error *error)
{
    AUTO_STRV struct strv paths = { 0 };

    list_writable(spec, &paths);
    return record(spec, &paths, hold_fd, error);
}

int guest_writable_record_folder(const struct spec *spec, const char *path, struct error *error)
{
    AUTO_STRV struct strv paths = { 0 };
    AUTO_CLOSE int hold_fd = -1;

    add_real(&paths, path);
    return record(spec, &paths, &hold_fd, error);
}

/* Whether a running sandbox has the folder. True also after a failure to ask. */
static bool is_held(int record_fd, const struct share_marks *marks)
{
    struct flock range = marks->range;

    range.l_type = F_WRLCK;
    return fcntl(record_fd, F_OFD_GETLK, &range) < 0 || range.l_type != F_UNLCK;
}

int guest_writable_forget(const struct spec *spec, const char *path, struct error *error)
{
    char real[PATH_MAX], folder[PATH_MAX];
    int r = state_folder(spec, RECORD_FOLDER, true, folder, error);

    if (r < 0)
        return r;
    if (!realpath(path, real))
        return error_set(error, -errno, "find %s; name a folder that exists", path);

    AUTO_CLOSE int record_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (record_fd < 0)
        return error_set(error, -errno, "open %s", folder);

    struct share_marks marks = marks_of(real);
    for (size_t i = 0; i < marks.count && !is_held(record_fd, &marks); i++)
        if (unlinkat(record_fd, marks.names[i], 0) < 0 && errno != ENOENT)
            return error_set(error, -errno, "write in %s", folder);
    if (!is_held(record_fd, &marks))
        return 0;
    /* Put the marks back: the sandbox may have started just now, and found them still in place. */
    if ((r = put_marks(record_fd, &marks)) < 0)
        return error_set(error, r, "write in %s", folder);
    return error_report(error, -EBUSY, "a running sandbox can write %s; stop it first", real);
}
