/*
 * Marks are appended to logs, so that runs need no lock. A record is "KINDS FORMAT INODE BIRTH PATH" between two NULs,
 * and so one that a full disk has cut short spoils no other. Only sources have a path, and their log is kept whole. The
 * log of other files is set aside when it is long, and a mark that is met again moves to the new one.
 */
#include "workspace/paths/marks.h"

#include "base/fd.h"
#include "base/tree.h"
#include "store/state.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>

#define MARKS_FOLDER "marks"
#define SOURCES_LOG "sources"
#define SEEN_LOG "seen"
#define FORMER_SEEN_LOG "seen.old"
/* Room for 7,000 records or more. */
#define SEEN_LOG_FULL_BYTES (256 * KIB)

static uint64_t statx_ns(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static int take_status(int dir_fd, const char *name, struct statx *out)
{
    int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH;

    if (statx(dir_fd, name, flags, STATX_BASIC_STATS | STATX_BTIME, out) < 0)
        return -errno;
    if (!(out->stx_mask & STATX_BTIME))
        out->stx_btime = (struct statx_timestamp){ 0 };
    return 0;
}

uint64_t file_birth_ns(int dir_fd, const char *name)
{
    struct statx status;

    return take_status(dir_fd, name, &status) < 0 ? 0 : statx_ns(status.stx_btime);
}

/* Where there are no times of birth, that of the last write will do: a rename keeps it too. */
static uint64_t identifying_ns(const struct statx *status)
{
    return statx_ns(status->stx_btime.tv_sec ? status->stx_btime : status->stx_mtime);
}

static size_t first_slot(const struct marks *marks, uint64_t inode)
{
    return (size_t)((inode * 0x9e3779b97f4a7c15ULL) >> 32) & (marks->slot_count - 1);
}

/* The file's slot, or the free one that it would get. With a `birth_ns` of NULL, any file with the inode will do. */
static struct file_mark *find_slot(const struct marks *marks, uint64_t inode, const uint64_t *birth_ns)
{
    for (size_t at = first_slot(marks, inode);; at = (at + 1) & (marks->slot_count - 1)) {
        struct file_mark *slot = &marks->slots[at];

        if (!slot->kinds || (slot->inode == inode && (!birth_ns || slot->birth_ns == *birth_ns)))
            return slot;
    }
}

static int grow(struct marks *marks)
{
    AUTO_FREE struct file_mark *former = marks->slots;
    size_t former_count = marks->slot_count, count = former_count ? former_count * 2 : 64;

    if (!(marks->slots = calloc(count, sizeof(*marks->slots)))) {
        marks->slots = TAKE(former);
        return -ENOMEM;
    }
    marks->slot_count = count;
    for (size_t i = 0; i < former_count; i++)
        if (former[i].kinds)
            *find_slot(marks, former[i].inode, &former[i].birth_ns) = former[i];
    return 0;
}

static int insert(struct marks *marks, const struct file_mark *mark, struct file_mark **out)
{
    if (marks->count >= marks->slot_count / 5 * 4 && grow(marks) < 0)
        return -ENOMEM;

    struct file_mark *slot = *out = find_slot(marks, mark->inode, &mark->birth_ns);
    if (!slot->kinds) {
        if (marks->count == MARKS_MAX_FILES)
            return -E2BIG;
        marks->count++;
        *slot = *mark;
    }
    if (slot->format == FORMAT_UNKNOWN)
        slot->format = mark->format;
    slot->kinds |= mark->kinds;
    slot->saved_kinds |= mark->saved_kinds;
    return 0;
}

static int load_record(struct marks *marks, struct span record, bool is_saved)
{
    uint64_t kinds, format;
    struct file_mark mark = { 0 }, *slot;

    if (!span_to_number(span_next(&record, ' '), MARK_HIDDEN - 1, &kinds) || !kinds ||
        !span_to_number(span_next(&record, ' '), UINT16_MAX, &format) ||
        !span_to_number(span_next(&record, ' '), UINT64_MAX, &mark.inode) ||
        !span_to_number(span_next(&record, ' '), UINT64_MAX, &mark.birth_ns))
        return 0;
    if (span_starts(record, "/") && record.len < PATH_MAX && strv_add(&marks->source_paths, record) < 0)
        return -ENOMEM;
    /* A guest that has flooded the log must not stop later runs. */
    if (!(kinds & MARK_SOURCE) && marks->count >= MARKS_MAX_FILES / 2)
        return 0;
    mark.kinds = (uint8_t)kinds;
    mark.saved_kinds = is_saved ? mark.kinds : 0;
    mark.format = (uint16_t)format;
    return insert(marks, &mark, &slot);
}

static int load_log(struct marks *marks, const char *name, bool is_saved)
{
    AUTO_BUF struct buf text = { 0 };
    ssize_t len;

    if (marks->folder_fd < 0)
        return 0;

    AUTO_CLOSE int fd = openat(marks->folder_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno_is_scarcity(errno) ? -errno : 0;
    while ((len = fd_read_some(fd, &text, 16 * KIB)) > 0) {
        while (span_has(buf_span(&text), '\0')) {
            struct span record = span_of(buf_string(&text));
            int r = load_record(marks, record, is_saved);

            if (r < 0)
                return r;
            buf_consume(&text, record.len + 1);
        }
    }
    return (int)len;
}

/* Not at the start, which needs none of these. */
static int load_seen(struct marks *marks)
{
    int r = 0;

    if (!marks->has_loaded_seen && (r = load_log(marks, FORMER_SEEN_LOG, false)) == 0 &&
        (r = load_log(marks, SEEN_LOG, true)) == 0)
        marks->has_loaded_seen = true;
    return r;
}

/* A failure is no reason to stop a run, in which the mark holds all the same. */
static void save(const struct marks *marks, struct file_mark *mark, unsigned kinds, const char *source_path)
{
    char record[PATH_MAX + 80];
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

    if (marks->folder_fd < 0)
        return;

    AUTO_CLOSE int fd = openat(marks->folder_fd, source_path ? SOURCES_LOG : SEEN_LOG, flags, 0600);
    int len = snprintf(record, sizeof(record), "%c%u %u %" PRIu64 " %" PRIu64 " %s", '\0', kinds, mark->format,
                       mark->inode, mark->birth_ns, source_path ? source_path : "");
    if (fd >= 0 && (size_t)len < sizeof(record) && fd_write_all(fd, span_make(record, (size_t)len + 1)) == 0)
        mark->saved_kinds |= (uint8_t)kinds;
}

static void set_full_log_aside(const struct marks *marks)
{
    struct stat status;

    if (fstatat(marks->folder_fd, SEEN_LOG, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        (size_t)status.st_size < SEEN_LOG_FULL_BYTES)
        return;

    /* Two runs that both did so would lose the full log. */
    AUTO_CLOSE int fd = openat(marks->folder_fd, SEEN_LOG, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && fd_is_at(fd, marks->folder_fd, SEEN_LOG) &&
        fstat(fd, &status) == 0 && (size_t)status.st_size >= SEEN_LOG_FULL_BYTES)
        renameat(marks->folder_fd, SEEN_LOG, marks->folder_fd, FORMER_SEEN_LOG);
}

int marks_open(struct marks *marks, const struct path_rules *rules)
{
    const struct spec spec = { .caller = rules->caller };
    char path[PATH_MAX];

    marks->folder_fd = -1;
    if (state_folder(&spec, MARKS_FOLDER, true, path, NULL) < 0)
        return 0;
    if ((marks->folder_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return errno_is_scarcity(errno) ? -errno : 0;
    set_full_log_aside(marks);
    return load_log(marks, SOURCES_LOG, true);
}

static void release_pins(struct marks *marks)
{
    while (marks->pin_count)
        close(marks->pins[--marks->pin_count]);
}

void marks_close(struct marks *marks)
{
    release_pins(marks);
    fd_close(&marks->folder_fd);
    free(TAKE(marks->slots));
    strv_free(&marks->source_paths);
}

/* Releases the pins of earlier ticks, and returns the time that a new file would get. */
static uint64_t tick(struct marks *marks)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);

    uint64_t now_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    if (now_ns != marks->pinned_ns || marks->pin_count == MARKS_MAX_PINS)
        release_pins(marks);
    return marks->pinned_ns = now_ns;
}

int marks_add(struct marks *marks, const char *path, unsigned kinds, enum stand_in_format format, bool is_fleeting)
{
    struct statx status;
    struct file_mark *slot;

    if (kinds == MARK_CONTROL && take_status(AT_FDCWD, path, &status) == 0 && status.stx_nlink < 2)
        return 0;

    AUTO_CLOSE int fd = tree_open_real(path, O_PATH | O_NOFOLLOW);
    int r = fd < 0 ? fd : take_status(fd, "", &status);

    if (r < 0)
        return errno_is_scarcity(-r) ? r : 0;
    if (!S_ISREG(status.stx_mode))
        kinds &= S_ISDIR(status.stx_mode) ? MARK_HIDDEN : 0;
    if (status.stx_nlink < 2)
        kinds &= ~(unsigned)MARK_CONTROL;
    if (!kinds)
        return 0;

    struct file_mark mark = { status.stx_ino, identifying_ns(&status), (uint16_t)format, (uint8_t)kinds };
    unsigned seen_kinds = is_fleeting && status.stx_nlink < 2 ? 0 : kinds & ~(unsigned)(MARK_HIDDEN | MARK_SOURCE);
    if ((seen_kinds && (r = load_seen(marks)) < 0) || (r = insert(marks, &mark, &slot)) < 0)
        return r;
    if (seen_kinds & ~slot->saved_kinds)
        save(marks, slot, seen_kinds, NULL);
    if (kinds & MARK_SOURCE) {
        bool is_known = strv_has(&marks->source_paths, path);

        if (!is_known || !(slot->saved_kinds & MARK_SOURCE))
            save(marks, slot, MARK_SOURCE, path);
        if (!is_known && strv_add(&marks->source_paths, span_of(path)) < 0)
            return -ENOMEM;
    }
    /* If the file went within the tick of its birth, the next could get its inode and so its identity. */
    if (mark.birth_ns >= tick(marks))
        marks->pins[marks->pin_count++] = fd_take(&fd);
    return 0;
}

int marks_find(struct marks *marks, const char *path, const struct stat *host, struct file_mark *out)
{
    struct statx status;
    int r = S_ISREG(host->st_mode) ? load_seen(marks) : 0;

    *out = (struct file_mark){ 0 };
    if (marks->pin_count)
        tick(marks);
    if (r < 0 || !marks->count || !(S_ISREG(host->st_mode) || S_ISDIR(host->st_mode)))
        return r;

    struct file_mark *slot = find_slot(marks, host->st_ino, NULL);
    if (!slot->kinds)
        return 0;
    if (take_status(AT_FDCWD, path, &status) == 0 && status.stx_ino == host->st_ino) {
        uint64_t birth_ns = identifying_ns(&status);

        slot = find_slot(marks, host->st_ino, &birth_ns);
        *out = *slot;
    } else {
        /* The file has left `path` meanwhile. It may be any that had its inode, of those which were born before it. */
        for (size_t at = (size_t)(slot - marks->slots); marks->slots[at].kinds; at = (at + 1) & (marks->slot_count - 1))
            if (marks->slots[at].inode == host->st_ino && marks->slots[at].birth_ns >= out->birth_ns)
                *out = marks->slots[at];
    }
    if (S_ISDIR(host->st_mode))
        out->kinds &= MARK_HIDDEN;
    if (host->st_nlink < 2)
        out->kinds &= (uint8_t)~MARK_CONTROL;
    return 0;
}

void marks_add_sources(const struct path_rules *rules)
{
    AUTO(marks_close) struct marks marks = { .folder_fd = -1 };

    if (rules->source_count && marks_open(&marks, rules) == 0)
        FOR_EACH (const struct spec_stand_in, source, rules->sources, rules->source_count)
            marks_add(&marks, source->path, MARK_SOURCE, FORMAT_UNKNOWN, false);
}
