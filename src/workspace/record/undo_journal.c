#include "workspace/record/undo_journal.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "store/run_record.h"

#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

#define JOURNAL_FILE "journal"
#define JOURNAL_MAGIC 0x3130306f646e7568ULL
#define FIRST_OFFSET ((uint32_t)sizeof(struct undo_journal_head))
#define ALIGNMENT 8
#define GROWTH_MIN_BYTES (16 * KIB)
#define GROWTH_MAX_BYTES MIB
/* How far the times of files can lag behind the clock. */
#define LONGEST_TICK_NS 20000000

/* Gives blocks to all up to `needed`, as a store to a hole on a full disk would raise SIGBUS. */
static int grow(struct undo_journal *journal, uint64_t needed)
{
    uint64_t ample = MIN(needed + MIN(MAX(journal->len, GROWTH_MIN_BYTES), GROWTH_MAX_BYTES), UNDO_JOURNAL_MAX_BYTES);
    const uint64_t lens[] = { ample, needed };
    int code = EFBIG;

    if (needed <= journal->len)
        return 0;
    for (size_t i = 0; i < COUNT(lens) && needed <= UNDO_JOURNAL_MAX_BYTES; i++) {
        if ((code = posix_fallocate(journal->fd, journal->len, (off_t)(lens[i] - journal->len))) == 0) {
            journal->len = (uint32_t)lens[i];
            return 0;
        }
    }
    return -code;
}

/* Otherwise Btrfs wants a new block for a page that changes again, reserved or not. */
static void write_in_place(int fd)
{
    int flags;

    if (ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0)
        ioctl(fd, FS_IOC_SETFLAGS, &(int){ flags | FS_NOCOW_FL });
}

static int map(int record_fd, bool makes, struct undo_journal *journal)
{
    struct stat status;
    int r;

    if (makes && mkdirat(record_fd, RUN_RECORD_UNDO, 0700) < 0 && errno != EEXIST)
        return -errno;
    if ((journal->folder_fd = tree_open_folder(record_fd, RUN_RECORD_UNDO)) < 0)
        return journal->folder_fd;
    journal->fd =
        openat(journal->folder_fd, JOURNAL_FILE, O_RDWR | O_NOFOLLOW | O_CLOEXEC | (makes ? O_CREAT : 0), 0600);
    if (journal->fd < 0 || fstat(journal->fd, &status) < 0)
        return -errno;
    journal->len = (uint32_t)MIN(status.st_size, UNDO_JOURNAL_MAX_BYTES);
    journal->end = FIRST_OFFSET;
    if (journal->len < FIRST_OFFSET && !makes)
        return -ENOENT;
    if (journal->len == 0)
        write_in_place(journal->fd);
    if ((r = grow(journal, FIRST_OFFSET)) < 0)
        return r;

    void *bytes = mmap(NULL, UNDO_JOURNAL_MAX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, journal->fd, 0);
    if (bytes == MAP_FAILED)
        return -errno;
    journal->bytes = bytes;

    struct undo_journal_head *head = bytes;
    if (head->magic == 0)
        head->magic = JOURNAL_MAGIC;
    return head->magic == JOURNAL_MAGIC ? 0 : -EBADMSG;
}

int undo_journal_open(int record_fd, bool makes, struct undo_journal *out)
{
    *out = UNDO_JOURNAL_INIT;

    int r = map(record_fd, makes, out);
    if (r < 0)
        undo_journal_close(out);
    return r;
}

void undo_journal_close(struct undo_journal *journal)
{
    if (journal->bytes)
        munmap(journal->bytes, UNDO_JOURNAL_MAX_BYTES);
    fd_close(&journal->fd);
    fd_close(&journal->folder_fd);
    *journal = UNDO_JOURNAL_INIT;
}

static size_t fixed_size(uint32_t type)
{
    return type == UNDO_FILE ? sizeof(struct undo_file) : sizeof(struct undo_entry);
}

const char *undo_entry_path(const struct undo_entry *entry)
{
    return (const char *)entry + fixed_size(entry->type);
}

struct span undo_entry_extra(const struct undo_entry *entry)
{
    return span_make(undo_entry_path(entry) + entry->path_len + 1, entry->extra_len);
}

/* The room that has been claimed at `offset`, or NULL. */
static struct undo_entry *claimed_at(const struct undo_journal *journal, uint64_t offset)
{
    if (offset < FIRST_OFFSET || offset % ALIGNMENT || offset + sizeof(struct undo_entry) > journal->len)
        return NULL;

    struct undo_entry *entry = (struct undo_entry *)(journal->bytes + offset);
    uint32_t size = __atomic_load_n(&entry->size, __ATOMIC_ACQUIRE);
    return size >= sizeof(*entry) && size % ALIGNMENT == 0 && offset + size <= journal->len ? entry : NULL;
}

/* Absolute, and with no component that is empty, "." or "..". */
static bool is_real_path(struct span path)
{
    if (path.len > UNDO_PATH_MAX_BYTES || !span_starts(path, "/") || span_ends(path, "/") || span_has(path, '\0'))
        return false;
    FOR_EACH_PART (part, span_skip(path, 1), '/')
        if (part.len == 0 || span_is(part, ".") || span_is(part, ".."))
            return false;
    return true;
}

static bool fits(const struct undo_entry *entry)
{
    uint32_t type = __atomic_load_n(&entry->type, __ATOMIC_ACQUIRE);

    return type >= UNDO_FILE && type <= UNDO_UNSAVED &&
           fixed_size(type) + (uint64_t)entry->path_len + entry->extra_len + 2 <= entry->size &&
           undo_entry_path(entry)[entry->path_len] == '\0' && undo_entry_extra(entry).data[entry->extra_len] == '\0';
}

static bool is_whole(const struct undo_entry *entry)
{
    return fits(entry) &&
           (entry->type == UNDO_DETAILS || is_real_path(span_make(undo_entry_path(entry), entry->path_len))) &&
           (entry->type != UNDO_RENAME || is_real_path(undo_entry_extra(entry)));
}

static struct undo_entry *claimed_after(const struct undo_journal *journal, const struct undo_entry *entry)
{
    return claimed_at(journal, entry ? (uint64_t)undo_journal_offset(journal, entry) + entry->size : FIRST_OFFSET);
}

struct undo_entry *undo_journal_next(const struct undo_journal *journal, const struct undo_entry *entry)
{
    struct undo_entry *next = claimed_after(journal, entry);

    while (next && !is_whole(next))
        next = claimed_after(journal, next);
    return next;
}

bool undo_journal_is_damaged(const struct undo_journal *journal)
{
    uint64_t end = FIRST_OFFSET;

    for (const struct undo_entry *entry; (entry = claimed_at(journal, end)); end += entry->size)
        if (__atomic_load_n(&entry->type, __ATOMIC_ACQUIRE) && !is_whole(entry))
            return true;
    /* A power cut can lose a page and keep a later one. What a live writer has added just now is no damage. */
    for (uint64_t at = end; journal->bytes && at < journal->len; at++)
        if (journal->bytes[at])
            return end + sizeof(uint32_t) > journal->len || *(const uint32_t *)(journal->bytes + end) == 0;
    return false;
}

struct undo_entry *undo_journal_at(const struct undo_journal *journal, uint32_t offset, enum undo_type type)
{
    struct undo_entry *entry = claimed_at(journal, offset);

    return entry && fits(entry) && entry->type == type ? entry : NULL;
}

static struct undo_entry *claim(struct undo_journal *journal, uint64_t size)
{
    for (;;) {
        int r = grow(journal, journal->end + size);
        uint32_t found = 0;

        if (r < 0) {
            errno = -r;
            return NULL;
        }

        struct undo_entry *entry = (struct undo_entry *)(journal->bytes + journal->end);
        if (__atomic_compare_exchange_n(&entry->size, &found, (uint32_t)size, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE)) {
            journal->end += (uint32_t)size;
            return entry;
        }
        if (found < sizeof(*entry) || found % ALIGNMENT || found > UNDO_JOURNAL_MAX_BYTES - journal->end) {
            errno = EBADMSG;
            return NULL;
        }
        journal->end += found;
    }
}

struct undo_entry *undo_journal_add(struct undo_journal *journal, const struct undo_entry *model, struct span path,
                                    struct span extra)
{
    const size_t fixed = fixed_size(model->type), copied_from = offsetof(struct undo_entry, flags);

    if (path.len > UNDO_PATH_MAX_BYTES || (model->type == UNDO_RENAME && extra.len > UNDO_PATH_MAX_BYTES)) {
        errno = ENAMETOOLONG;
        return NULL;
    }

    struct undo_entry *entry =
        claim(journal, (fixed + path.len + extra.len + 2 + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    if (!entry)
        return NULL;
    memcpy((char *)entry + copied_from, (const char *)model + copied_from, fixed - copied_from);
    entry->path_len = (uint32_t)path.len;
    entry->extra_len = (uint32_t)extra.len;

    char *text = mempcpy((char *)entry + fixed, path.data, path.len);
    *text++ = '\0';
    *(char *)mempcpy(text, extra.data, extra.len) = '\0';
    __atomic_store_n(&entry->type, model->type, __ATOMIC_RELEASE);
    return entry;
}

void undo_entry_mark(struct undo_entry *entry, unsigned set, unsigned cleared)
{
    uint32_t flags = __atomic_load_n(&entry->flags, __ATOMIC_RELAXED);

    while (!__atomic_compare_exchange_n(&entry->flags, &flags, (flags & ~cleared) | set, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        continue;
}

struct undo_saved_name undo_journal_saved_name(const struct undo_journal *journal, const struct undo_file *file)
{
    struct undo_saved_name name;

    snprintf(name.text, sizeof(name.text), "%x", undo_journal_offset(journal, &file->entry));
    return name;
}

/* A guest can set any time, so this clamps. */
static int64_t nanoseconds(struct timespec time)
{
    const int64_t max_seconds = INT64_MAX / 1000000000 - 1;

    return MAX(MIN(time.tv_sec, max_seconds), -max_seconds) * 1000000000 + time.tv_nsec;
}

int64_t undo_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

struct undo_state undo_state_of(const struct stat *status)
{
    return (struct undo_state){ (uint64_t)status->st_size, nanoseconds(status->st_mtim), nanoseconds(status->st_ctim),
                                status->st_mode, (uint32_t)status->st_nlink };
}

bool undo_state_matches(const struct undo_state *state, const struct stat *status)
{
    return state->mode == status->st_mode && state->size == (uint64_t)status->st_size &&
           state->modified_ns == nanoseconds(status->st_mtim);
}

void undo_file_begin_change(struct undo_file *file)
{
    file->touched_ns = undo_now_ns();
    if (!undo_entry_has(&file->entry, UNDO_CHANGING))
        undo_entry_mark(&file->entry, UNDO_CHANGING, 0);
}

void undo_file_end_change(struct undo_file *file, const struct stat *status)
{
    file->left = undo_state_of(status);
    undo_entry_mark(&file->entry, 0, UNDO_CHANGING);
}

bool undo_file_explains(const struct undo_file *file, int64_t changed_ns, int64_t slack_ns, int64_t ended_ns)
{
    return changed_ns - slack_ns <= file->touched_ns && (ended_ns <= file->touched_ns || changed_ns < ended_ns);
}

bool undo_file_is_as_left(const struct undo_file *file, const struct stat *status, int64_t slack_ns, int64_t ended_ns)
{
    int64_t changed_ns = nanoseconds(status->st_ctim);

    if (file->inode != status->st_ino || ((file->left.mode ^ status->st_mode) & S_IFMT) ||
        undo_entry_has(&file->entry, UNDO_HOSTS))
        return false;
    if (undo_entry_has(&file->entry, UNDO_CHANGING) && undo_file_explains(file, changed_ns, slack_ns, ended_ns))
        return true;
    /* The time of change also moves when another name of the file comes or goes. */
    return undo_state_matches(&file->left, status) &&
           (file->left.changed_ns == changed_ns || file->left.links > 1 || status->st_nlink > 1);
}

int undo_path_open_folder(struct span path)
{
    AUTO_CLOSE int fd = -1;
    char part[PATH_MAX];

    do {
        struct span head = span_head(path, sizeof(part) - 1);

        if (head.len < path.len)
            span_take_last(&head, '/');
        if (!span_copy(head.len || fd >= 0 ? head : SPAN("/"), part, sizeof(part)))
            return -EINVAL;

        int next = fd < 0 ? tree_open_real(part, O_PATH | O_DIRECTORY) : tree_open(fd, part, O_PATH | O_DIRECTORY);
        if (next < 0)
            return next;
        fd_close(&fd);
        fd = next;
        path = span_skip(path, head.len + 1);
    } while (path.len);
    return fd_take(&fd);
}

int undo_path_status(const char *path, struct stat *out)
{
    struct span folder = span_of(path);

    if (folder.len < PATH_MAX)
        return lstat(path, out) < 0 ? -errno : 0;

    const char *name = span_take_last(&folder, '/').data;
    AUTO_CLOSE int fd = undo_path_open_folder(folder);
    return fd < 0 ? fd : fstatat(fd, name, out, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

/* Since it was made, a file may have been written for long. */
static int64_t birth_ns(const char *path, const struct stat *status)
{
    struct statx more;

    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME, &more) < 0 || !(more.stx_mask & STATX_BTIME))
        return nanoseconds(status->st_ctim);
    return nanoseconds((struct timespec){ more.stx_btime.tv_sec, more.stx_btime.tv_nsec });
}

static bool is_made_by(const struct undo_file *step, const struct stat *status, int64_t slack_ns, int64_t ended_ns)
{
    bool is_link = !S_ISDIR(status->st_mode) && status->st_nlink > 1;
    int64_t made_ns = is_link ? nanoseconds(status->st_ctim) : birth_ns(undo_entry_path(&step->entry), status);

    return made_ns + LONGEST_TICK_NS >= step->touched_ns && undo_file_explains(step, made_ns, slack_ns, ended_ns);
}

bool undo_journal_has_happened(const struct undo_journal *journal, const struct undo_entry *step, int64_t slack_ns,
                               int64_t ended_ns, struct stat *status)
{
    const char *path = step->type == UNDO_RENAME ? undo_entry_extra(step).data : undo_entry_path(step);
    const struct undo_file *file = undo_journal_file(journal, step->file);
    bool is_there = undo_path_status(path, status) == 0;

    if (step->type == UNDO_FILE)
        return is_there && is_made_by((const struct undo_file *)step, status, slack_ns, ended_ns);
    if (!file)
        return false;
    is_there = is_there && status->st_ino == file->inode && !((status->st_mode ^ file->left.mode) & S_IFMT);
    if (step->type == UNDO_RENAME)
        return is_there;
    /* The number of a removed inode is soon used again. */
    return !is_there || (!undo_entry_has(&file->entry, UNDO_LINKED) && !S_ISDIR(status->st_mode) &&
                         !undo_state_matches(&file->left, status));
}

static void settle_making(struct undo_file *file, const struct stat *status)
{
    /* If it is a further link, the file may be the host's, and no writer must find it as the guest's. */
    file->device = S_ISDIR(status->st_mode) || status->st_nlink <= 1 ? status->st_dev : 0;
    file->inode = status->st_ino;
    file->before = file->left = undo_state_of(status);
}

void undo_journal_settle(const struct undo_journal *journal, struct undo_entry *step, const struct stat *status)
{
    struct undo_file *file = undo_journal_file(journal, step->file);

    if (!undo_entry_has(step, UNDO_PENDING))
        return;
    if (status && step->type == UNDO_FILE)
        settle_making((struct undo_file *)step, status);
    if (status && step->type == UNDO_REMOVE && file && (S_ISDIR(file->left.mode) || step->other <= 1))
        undo_entry_mark(&file->entry, UNDO_GONE, 0);
    /* A file that stays must not have a name in the record, which would show in its count of links. */
    if (!status && step->type == UNDO_REMOVE && file && undo_entry_has(&file->entry, UNDO_LINKED) && step->other == 1) {
        undo_entry_mark(&file->entry, 0, UNDO_LINKED);
        unlinkat(journal->folder_fd, undo_journal_saved_name(journal, file).text, 0);
    }
    undo_entry_mark(step, status ? 0 : UNDO_VOID, UNDO_PENDING);
}
