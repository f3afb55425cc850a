#include "workspace/record/undo_log.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/secret.h"
#include "store/run_record.h"
#include "workspace/git/index_file.h"
#include "workspace/record/saved_file.h"
#include "workspace/record/undo_journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#define TABLE_MIN_SLOTS 256
#define UNSAVED_CACHE_SLOTS 64
/* Mapped pages count as this process's memory, so it lets go of them after this many calls. */
#define CALLS_BETWEEN_RELEASES 16384
/* A file with further names is copied up to this size: a link to it would show in the count that they report. */
#define COPY_OF_LINKED_MAX_BYTES (1 * MIB)

/* What the user has been told, as each is said once. */
enum undo_trouble {
    TROUBLE_JOURNAL = 1,
    TROUBLE_LIMIT = 2,
    TROUBLE_COPY = 4,
    TROUBLE_LACK = 8,
};

struct inode_slot {
    uint32_t hash, file;
};

struct undo_log {
    int record_fd;
    undo_log_teller *tell;
    void *context;
    uint64_t max_copy_bytes;
    unsigned told, calls;
    int failure; /* of the change that is being announced */

    struct undo_journal journal;
    int64_t opened_ns;

    /* The latest UNDO_FILE of each inode, by open addressing. */
    struct inode_slot *slots;
    size_t slot_count, used_count;
    size_t removal_count; /* since the table was last rid of removed files */
    uint64_t hash_key;

    struct undo_entry *step, *replaced;    /* pending: the last step, and before a rename the removal of its target */
    struct buf folder;                     /* the last one that note_folder_of() has seen */
    uint32_t unsaved[UNSAVED_CACHE_SLOTS]; /* UNDO_UNSAVED entries, by their paths' hashes */
};

int undo_log_open(int record_fd, undo_log_teller *tell, void *context, struct undo_log **out)
{
    if (!(*out = malloc(sizeof(**out))))
        return -ENOMEM;
    **out = (struct undo_log){ record_fd, tell, context, UNDO_MAX_COPY_BYTES, .journal = UNDO_JOURNAL_INIT };
    random_fill(&(*out)->hash_key, sizeof((*out)->hash_key));
    return 0;
}

void undo_log_set_limit(struct undo_log *log, uint64_t copy_bytes)
{
    log->max_copy_bytes = copy_bytes;
}

static void tell_once(struct undo_log *log, enum undo_trouble trouble, const struct error *warning)
{
    if (!(log->told & trouble) && log->tell)
        log->tell(log->context, warning->message);
    log->told |= trouble;
}

static void note_gap(struct undo_log *log, int code)
{
    struct error warning;

    if (log->told & TROUBLE_JOURNAL)
        return;
    fchmod(log->record_fd, 0700 | RUN_RECORD_HAS_GAPS);
    error_format(&warning, 0, "changes are being made that 'hushbox undo' cannot take back, as the run's record %s%s",
                 code == -EFBIG ? "is full" : "cannot be written: ", code == -EFBIG ? "" : strerror(-code));
    tell_once(log, TROUBLE_JOURNAL, &warning);
}

/* Lets the change go on, although it could not be logged. */
static int accept_gap(struct undo_log *log)
{
    if (log->failure)
        note_gap(log, log->failure);
    log->failure = 0;
    return 0;
}

/* A guest can bring these about, and they pass, so they must not cost the user a file. */
static bool is_lack(int code)
{
    return code == -ENOSPC || code == -EDQUOT || errno_is_scarcity(-code);
}

static int end_announcement(struct undo_log *log)
{
    struct error warning;
    int code = log->failure;

    if (!is_lack(code))
        return accept_gap(log);
    log->failure = 0;
    undo_log_note_failure(log);
    error_format(&warning, 0,
                 "changes to shared files are refused while they cannot be saved for 'hushbox undo': %s; %s",
                 strerror(-code),
                 errno_is_scarcity(-code) ? "close files or end processes in the sandbox"
                                          : "free some space on the state folder's disk");
    tell_once(log, TROUBLE_LACK, &warning);
    return code;
}

static uint32_t hash_inode(const struct undo_log *log, uint64_t device, uint64_t inode)
{
    uint64_t hash = (inode ^ log->hash_key) * 0x9e3779b97f4a7c15ULL + device;

    return (uint32_t)(((hash ^ hash >> 32) * 0xd6e8feb86659fd93ULL) >> 32);
}

static struct undo_file *file_at(const struct undo_log *log, uint32_t offset)
{
    return (struct undo_file *)(log->journal.bytes + offset);
}

static struct inode_slot *find_slot(const struct undo_log *log, uint64_t device, uint64_t inode)
{
    uint32_t hash = hash_inode(log, device, inode);

    for (size_t i = hash;; i++) {
        struct inode_slot *slot = &log->slots[i & (log->slot_count - 1)];

        if (!slot->file || (slot->hash == hash && file_at(log, slot->file)->inode == inode &&
                            file_at(log, slot->file)->device == device))
            return slot;
    }
}

/* A removed inode's number may be another file's by now, unless the record has kept the inode. */
static bool is_forgotten(const struct undo_file *file)
{
    return undo_entry_has(&file->entry, UNDO_GONE) && !undo_entry_has(&file->entry, UNDO_LINKED);
}

static void release_pages(struct undo_log *log)
{
    madvise(log->journal.bytes, log->journal.len, MADV_DONTNEED);
}

static int resize_table(struct undo_log *log)
{
    /* Asking maps in the whole journal, so it must be worth that. */
    bool purges = log->removal_count > log->used_count / 4;
    size_t live = 0, count = TABLE_MIN_SLOTS;

    FOR_EACH (struct inode_slot, slot, log->slots, log->slot_count)
        live += slot->file && !(purges && is_forgotten(file_at(log, slot->file)));
    while (count < live * 2)
        count *= 2;

    struct inode_slot *slots = calloc(count, sizeof(*slots));
    if (!slots)
        return -ENOMEM;
    log->used_count = 0;
    FOR_EACH (struct inode_slot, slot, log->slots, log->slot_count) {
        size_t i = slot->hash;

        if (!slot->file || (purges && is_forgotten(file_at(log, slot->file))) || log->used_count == live)
            continue;
        while (slots[i & (count - 1)].file)
            i++;
        slots[i & (count - 1)] = *slot;
        log->used_count++;
    }
    free(log->slots);
    log->slots = slots;
    log->slot_count = count;
    log->removal_count = purges ? 0 : log->removal_count;
    release_pages(log);
    return 0;
}

static void remember(struct undo_log *log, const struct undo_file *file)
{
    if (log->used_count >= log->slot_count / 4 * 3 && resize_table(log) < 0) {
        log->failure = -ENOMEM;
        return;
    }

    struct inode_slot *slot = find_slot(log, file->device, file->inode);
    log->used_count += !slot->file;
    *slot = (struct inode_slot){ hash_inode(log, file->device, file->inode),
                                 undo_journal_offset(&log->journal, &file->entry) };
}

static struct undo_file *find_file(const struct undo_log *log, const struct stat *status)
{
    uint32_t offset = log->slot_count ? find_slot(log, status->st_dev, status->st_ino)->file : 0;
    struct undo_file *file = offset ? file_at(log, offset) : NULL;

    return file && !is_forgotten(file) && !((file->left.mode ^ status->st_mode) & S_IFMT) ? file : NULL;
}

static int64_t slack_for(const struct undo_log *log, const struct undo_file *file)
{
    return file->touched_ns < log->opened_ns ? UNDO_DEAD_SLACK_NS : UNDO_LIVE_SLACK_NS;
}

/* A change that has just been announced needs no proof, which a file server's clock could spoil. */
static bool is_changing_now(const struct undo_log *log, const struct undo_file *file)
{
    return undo_entry_has(&file->entry, UNDO_CHANGING) && !undo_entry_has(&file->entry, UNDO_HOSTS) &&
           file->touched_ns >= log->opened_ns && undo_now_ns() - file->touched_ns < UNDO_LIVE_SLACK_NS;
}

static bool is_current(const struct undo_log *log, const struct undo_file *file, const struct stat *status)
{
    return S_ISDIR(status->st_mode) || is_changing_now(log, file) ||
           undo_file_is_as_left(file, status, slack_for(log, file), 0);
}

static struct undo_entry *add(struct undo_log *log, const struct undo_entry *model, struct span path, struct span extra)
{
    struct undo_entry *entry = undo_journal_add(&log->journal, model, path, extra);

    if (!entry)
        log->failure = -errno;
    return entry;
}

/*
 * The entry for a file of the host's. If the host has written it since the guest did, it gets a new one: the host's
 * latest version is the one to bring back.
 */
static struct undo_file *take_file(struct undo_log *log, struct span path, const struct stat *status, unsigned flags)
{
    struct undo_file *file = find_file(log, status);

    if (file && is_current(log, file, status))
        return file;
    if (file)
        undo_entry_mark(&file->entry, UNDO_HOSTS, 0);

    const struct undo_file model = {
        .entry = { .type = UNDO_FILE, .flags = flags },
        .device = status->st_dev,
        .inode = status->st_ino,
        .accessed_ns = undo_state_of(&(struct stat){ .st_mtim = status->st_atim }).modified_ns,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .before = undo_state_of(status),
        .left = undo_state_of(status),
    };
    if ((file = (struct undo_file *)add(log, &model.entry, path, SPAN(""))))
        remember(log, file);
    return file;
}

static uint32_t offset_of(const struct undo_log *log, const struct undo_file *file)
{
    return undo_journal_offset(&log->journal, &file->entry);
}

static void settle_making(struct undo_log *log, struct undo_entry *step, const struct stat *status)
{
    if (S_ISDIR(status->st_mode) || status->st_nlink <= 1) {
        undo_journal_settle(&log->journal, step, status);
        remember(log, (struct undo_file *)step);
        accept_gap(log);
        return;
    }

    struct span path = span_make(undo_entry_path(step), step->path_len);
    struct undo_file *file = take_file(log, path, status, UNDO_NAMELESS);
    if (file && add(log, &(struct undo_entry){ .type = UNDO_LINK, .file = offset_of(log, file) }, path, SPAN("")))
        file->left = undo_state_of(status);
    undo_journal_settle(&log->journal, step, NULL);
    accept_gap(log);
}

static void end_change(struct undo_log *log, struct undo_file *file, const struct stat *status)
{
    if (undo_entry_has(&file->entry, UNDO_CHANGING) && is_current(log, file, status))
        undo_file_end_change(file, status);
}

static void end_move(struct undo_log *log, uint32_t offset, const char *path)
{
    struct undo_file *file = undo_journal_file(&log->journal, offset);
    struct stat status;

    if (file && undo_path_status(path, &status) == 0 && status.st_ino == file->inode)
        end_change(log, file, &status);
}

/* `status` is NULL if the step has failed. */
static void settle(struct undo_log *log, struct undo_entry *step, const struct stat *status)
{
    if (!step || !undo_entry_has(step, UNDO_PENDING))
        return;
    if (status && step->type == UNDO_FILE) {
        settle_making(log, step, status);
        return;
    }
    undo_journal_settle(&log->journal, step, status);
    if (step->type == UNDO_RENAME && step->other)
        end_move(log, step->other, status ? undo_entry_path(step) : undo_entry_extra(step).data);
}

static void settle_by_looking(struct undo_log *log, struct undo_entry *step, int64_t slack_ns)
{
    struct stat status;

    if (!step || !undo_entry_has(step, UNDO_PENDING))
        return;

    bool has_happened = undo_journal_has_happened(&log->journal, step, slack_ns, 0, &status);
    settle(log, step, has_happened ? &status : NULL);
    if (step->type == UNDO_RENAME)
        end_move(log, step->file, has_happened ? undo_entry_extra(step).data : undo_entry_path(step));
}

static void settle_last(struct undo_log *log)
{
    settle_by_looking(log, TAKE(log->replaced), UNDO_LIVE_SLACK_NS);
    settle_by_looking(log, TAKE(log->step), UNDO_LIVE_SLACK_NS);
}

/* Takes up where an earlier start, or another writer, has got to. */
static void read_journal(struct undo_log *log)
{
    const struct undo_journal earlier = log->journal;

    for (struct undo_entry *entry = NULL; (entry = undo_journal_next(&earlier, entry));) {
        if (undo_entry_has(entry, UNDO_PENDING))
            settle_by_looking(log, entry, UNDO_DEAD_SLACK_NS);
        else if (entry->type == UNDO_FILE && !undo_entry_has(entry, UNDO_VOID) &&
                 !is_forgotten((struct undo_file *)entry))
            remember(log, (struct undo_file *)entry);
        if (++log->calls % CALLS_BETWEEN_RELEASES == 0)
            release_pages(log);
    }
    release_pages(log);
}

static bool open_journal(struct undo_log *log)
{
    if (log->journal.bytes) {
        if (++log->calls % CALLS_BETWEEN_RELEASES == 0)
            release_pages(log);
        return true;
    }

    int r = undo_journal_open(log->record_fd, true, &log->journal);
    if (r < 0) {
        log->failure = r;
        return false;
    }
    log->opened_ns = undo_now_ns();
    mknodat(log->record_fd, RUN_RECORD_UNDO_OPEN, S_IFREG | 0600, 0);
    read_journal(log);
    accept_gap(log);
    return true;
}

/* False if nothing can be logged. */
static bool begin(struct undo_log *log)
{
    if (!open_journal(log))
        return false;
    settle_last(log);
    return true;
}

void undo_log_close(struct undo_log *log)
{
    if (!log)
        return;
    if (log->journal.bytes) {
        settle_last(log);
        unlinkat(log->record_fd, RUN_RECORD_UNDO_OPEN, 0);
    }
    undo_journal_close(&log->journal);
    buf_free(&log->folder);
    free(log->slots);
    free(log);
}

/* A folder's times move as its entries do, so they are taken before the first. */
static void note_folder_of(struct undo_log *log, const char *path)
{
    struct span folder = span_of(path);
    struct stat status;

    span_take_last(&folder, '/');
    if (folder.len == 0 || span_equal(folder, buf_span(&log->folder)))
        return;
    buf_clear(&log->folder);
    buf_add(&log->folder, folder);
    if (!log->folder.failed && undo_path_status(buf_string(&log->folder), &status) == 0 && S_ISDIR(status.st_mode))
        take_file(log, folder, &status, 0);
}

static void forget_paths(struct undo_log *log)
{
    buf_clear(&log->folder);
    memset(log->unsaved, 0, sizeof(log->unsaved));
}

/* An empty `name` is `dir_fd` itself. */
static void save_details(struct undo_log *log, struct undo_file *file, int dir_fd, const char *name)
{
    AUTO_BUF struct buf details = { 0 };

    if (undo_entry_has(&file->entry, UNDO_GUESTS | UNDO_DETAILED))
        return;

    int r = saved_file_read_details(dir_fd, name, file->before.mode, &details);
    if (is_lack(r))
        log->failure = r;
    if (r < 0)
        return;
    if (buf_len(&details)) {
        struct undo_entry *entry = add(log, &(struct undo_entry){ .type = UNDO_DETAILS }, SPAN(""), buf_span(&details));

        if (!entry)
            return;
        file->details = undo_journal_offset(&log->journal, entry);
    }
    undo_entry_mark(&file->entry, UNDO_DETAILED, 0);
}

/* -EFBIG past the limit. Leaves as much free as it takes, since the guest's own write may need that on the same disk.
 */
static int copy_within_limit(struct undo_log *log, int from_fd, int to_fd, const struct stat *status)
{
    struct undo_journal_head *head = (struct undo_journal_head *)log->journal.bytes;
    uint64_t bytes = MIN((uint64_t)status->st_size, (uint64_t)status->st_blocks * 512);
    struct statvfs disk;

    if (status->st_size == 0 || saved_file_clone(from_fd, to_fd) == 0)
        return 0;
    if (head->copied_bytes + bytes > log->max_copy_bytes)
        return -EFBIG;
    if (bytes >= MIB && fstatvfs(to_fd, &disk) == 0 && disk.f_blocks && disk.f_bavail * disk.f_frsize / 2 < bytes)
        return -ENOSPC;

    int r = saved_file_copy(from_fd, to_fd);
    if (r == 0)
        __atomic_fetch_add(&head->copied_bytes, bytes, __ATOMIC_RELAXED);
    return r;
}

static int make_copy(struct undo_log *log, const char *name, int from_fd, const struct stat *status)
{
    int folder_fd = log->journal.folder_fd, flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    AUTO_CLOSE int fd = openat(folder_fd, name, flags, 0600);

    if (fd < 0 && errno == EEXIST && unlinkat(folder_fd, name, 0) == 0)
        fd = openat(folder_fd, name, flags, 0600);

    int r = fd < 0 ? -errno : copy_within_limit(log, from_fd, fd, status);
    if (r < 0)
        unlinkat(folder_fd, name, 0);
    return r;
}

/* A link saves nothing of an inode that is to change, but stays if the change is going to be refused. */
static int save_copy(struct undo_log *log, struct undo_file *file, int from_fd, const struct stat *status)
{
    struct undo_saved_name name = undo_journal_saved_name(&log->journal, file);
    bool is_linked = undo_entry_has(&file->entry, UNDO_LINKED);
    int folder_fd = log->journal.folder_fd;
    char draft[sizeof(name.text) + 1];

    snprintf(draft, sizeof(draft), "%s%s", name.text, is_linked ? "~" : "");

    int r = make_copy(log, draft, from_fd, status);
    if (is_linked && !is_lack(r)) {
        undo_entry_mark(&file->entry, 0, UNDO_LINKED);
        if (r < 0)
            unlinkat(folder_fd, name.text, 0);
        else if (renameat(folder_fd, draft, folder_fd, name.text) < 0)
            r = -errno;
    }
    if (r == 0)
        undo_entry_mark(&file->entry, UNDO_COPIED, 0);
    return r;
}

static void note_failed_copy(struct undo_log *log, const char *path, int code)
{
    struct error warning;

    if (is_lack(code)) {
        log->failure = code;
        return;
    }
    if (code == -EFBIG)
        error_format(&warning, 0,
                     "'hushbox undo' cannot restore %.600s, nor later files that do not fit: a run may copy %" PRIu64
                     " MiB for it",
                     path, log->max_copy_bytes / MIB);
    else
        error_format(&warning, 0,
                     "'hushbox undo' cannot restore %.600s, and maybe later files: no copy could be saved: %s", path,
                     strerror(-code));
    tell_once(log, code == -EFBIG ? TROUBLE_LIMIT : TROUBLE_COPY, &warning);
}

/* As begin(), for a step that puts a file at `path`. If a removal there is still to happen, it is part of that step. */
static bool begin_putting(struct undo_log *log, const char *path)
{
    struct undo_entry *last = log->step;
    struct stat status;
    bool replaces = last && last->type == UNDO_REMOVE && strcmp(undo_entry_path(last), path) == 0 &&
                    !undo_journal_has_happened(&log->journal, last, UNDO_LIVE_SLACK_NS, 0, &status);

    if (!replaces)
        return begin(log);
    log->replaced = TAKE(log->step);
    return true;
}

static void log_creation(struct undo_log *log, const char *path)
{
    if (!begin_putting(log, path))
        return;
    note_folder_of(log, path);

    const struct undo_file model = {
        .entry = { .type = UNDO_FILE, .flags = UNDO_PENDING | UNDO_GUESTS | UNDO_CHANGING },
        .touched_ns = undo_now_ns(),
    };
    log->step = add(log, &model.entry, span_of(path), SPAN(""));
}

int undo_log_before_create(struct undo_log *log, const char *path)
{
    log_creation(log, path);
    return end_announcement(log);
}

/* Settles the last step without looking, if `status` shows that it has happened. */
static void settle_by(struct undo_log *log, const char *path, const struct stat *status)
{
    struct undo_entry *step = log->step;
    bool is_shown = false;

    if (step && step->type == UNDO_FILE)
        is_shown = is_changing_now(log, (struct undo_file *)step) && strcmp(undo_entry_path(step), path) == 0;
    if (step && step->type == UNDO_RENAME)
        is_shown = file_at(log, step->file)->inode == status->st_ino && span_is(undo_entry_extra(step), path);
    if (is_shown) {
        settle(log, TAKE(log->replaced), status);
        settle(log, TAKE(log->step), status);
    }
    settle_last(log);
}

int undo_log_before_write(struct undo_log *log, const char *path, int fd, const struct stat *status)
{
    struct stat fresh;
    int r;

    if (!begin(log))
        return end_announcement(log);

    struct undo_file *file = find_file(log, status);
    if (file && undo_entry_has(&file->entry, UNDO_GUESTS | UNDO_WRITTEN) && is_changing_now(log, file)) {
        undo_file_begin_change(file);
        return 0;
    }
    /* What is written to a file with no name changes nothing in the shares. */
    if (fstat(fd, &fresh) < 0 || fresh.st_nlink == 0)
        return 0;

    bool is_nameless = file && undo_entry_has(&file->entry, UNDO_GONE) && fresh.st_nlink == 1;
    if (!is_nameless && (!path[0] || !(file = take_file(log, span_of(path), &fresh, 0))))
        return end_announcement(log);
    save_details(log, file, fd, "");
    if (!undo_entry_has(&file->entry, UNDO_GUESTS | UNDO_WRITTEN | UNDO_COPIED) &&
        (r = save_copy(log, file, fd, &fresh)) < 0)
        note_failed_copy(log, path, r);
    if ((r = end_announcement(log)) < 0)
        return r;
    undo_file_begin_change(file);
    undo_entry_mark(&file->entry, UNDO_WRITTEN, 0);
    return 0;
}

int undo_log_before_attributes(struct undo_log *log, const char *path, int dir_fd, const char *name,
                               const struct stat *status)
{
    struct undo_file *file = begin(log) && status->st_nlink ? take_file(log, span_of(path), status, 0) : NULL;

    if (file)
        save_details(log, file, dir_fd, name);

    int r = end_announcement(log);
    if (file && r == 0) {
        undo_file_begin_change(file);
        undo_entry_mark(&file->entry, UNDO_ALTERED, 0);
    }
    return r;
}

static int save_link(struct undo_log *log, struct undo_file *file, int dir_fd, const char *name)
{
    struct undo_saved_name saved = undo_journal_saved_name(&log->journal, file);
    int folder_fd = log->journal.folder_fd;

    if (linkat(dir_fd, name, folder_fd, saved.text, 0) < 0 &&
        (errno != EEXIST || unlinkat(folder_fd, saved.text, 0) < 0 ||
         linkat(dir_fd, name, folder_fd, saved.text, 0) < 0))
        return -errno;
    file->left.links++;
    undo_entry_mark(&file->entry, UNDO_LINKED, 0);
    return 0;
}

static int save_content(struct undo_log *log, struct undo_file *file, int dir_fd, const char *name,
                        const struct stat *status, bool is_in_use)
{
    bool links_first = !is_in_use && (status->st_nlink == 1 || (size_t)status->st_size > COPY_OF_LINKED_MAX_BYTES);

    if (links_first && save_link(log, file, dir_fd, name) == 0)
        return 0;

    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    int r = fd < 0 ? -errno : S_ISREG(fd_type(fd)) ? save_copy(log, file, fd, status) : -ESTALE;
    /* If the file is then written after all, undo_log_before_write() tries the copy again. */
    return r < 0 && !links_first && save_link(log, file, dir_fd, name) == 0 ? 0 : r;
}

/* Tells `undo` whether the host has staged anything since the guest's last index, or has only refreshed that. */
static void note_hosts_index(struct undo_file *file, const char *path)
{
    char dir[PATH_MAX];

    if (!undo_entry_has(&file->entry, UNDO_GUESTS | UNDO_WRITTEN) && S_ISREG(file->before.mode) &&
        span_ends(span_of(path), "/index") && path_parent(dir, path))
        file->index_digest = git_index_file_digest(dir, path_base(path));
}

int undo_log_before_remove(struct undo_log *log, const char *path, int dir_fd, const char *name,
                           const struct stat *status, bool is_in_use)
{
    int r;

    if (!begin(log))
        return end_announcement(log);
    note_folder_of(log, path);

    struct undo_file *file = take_file(log, span_of(path), status, 0);
    if (!file)
        return end_announcement(log);
    log->removal_count++;
    undo_file_end_change(file, status);
    save_details(log, file, dir_fd, name);
    note_hosts_index(file, path);

    uint32_t names = (uint32_t)status->st_nlink - undo_entry_has(&file->entry, UNDO_LINKED);
    if (S_ISREG(status->st_mode) &&
        !undo_entry_has(&file->entry, UNDO_GUESTS | UNDO_WRITTEN | UNDO_COPIED | UNDO_LINKED) &&
        (r = save_content(log, file, dir_fd, name, status, is_in_use)) < 0)
        note_failed_copy(log, path, r);
    if (S_ISDIR(status->st_mode))
        forget_paths(log);
    log->step =
        add(log, &(struct undo_entry){ .type = UNDO_REMOVE, .flags = UNDO_PENDING, offset_of(log, file), names },
            span_of(path), SPAN(""));
    /* A guest that has filled the disk must be able to free it. */
    if (undo_entry_has(&file->entry, UNDO_GUESTS) && is_lack(log->failure))
        log->failure = 0;
    return end_announcement(log);
}

/* A `git status` of the host's replaces the index, after which only this tells what the guest had left in it. */
static void note_index(struct undo_file *file, const char *from)
{
    char dir[PATH_MAX];

    if (undo_entry_has(&file->entry, UNDO_GUESTS) && span_ends(span_of(from), "/index.lock") && path_parent(dir, from))
        file->index_digest = git_index_file_digest(dir, path_base(from));
}

int undo_log_before_rename(struct undo_log *log, const char *from, const char *to, const struct stat *status,
                           bool is_exchange)
{
    struct undo_file *file, *other = NULL;
    struct stat other_status;

    if (!begin_putting(log, to))
        return end_announcement(log);
    note_folder_of(log, from);
    note_folder_of(log, to);
    if (!(file = take_file(log, span_of(from), status, 0)) ||
        (is_exchange &&
         (undo_path_status(to, &other_status) < 0 || !(other = take_file(log, span_of(to), &other_status, 0)))))
        return end_announcement(log);
    note_index(file, from);
    undo_file_begin_change(file);
    if (other)
        undo_file_begin_change(other);
    if (S_ISDIR(status->st_mode) || is_exchange)
        forget_paths(log);

    const struct undo_entry model = {
        .type = UNDO_RENAME, UNDO_PENDING, offset_of(log, file), other ? offset_of(log, other) : 0
    };
    log->step = add(log, &model, span_of(from), span_of(to));
    return end_announcement(log);
}

static void log_unsaved(struct undo_log *log, const char *path)
{
    uint32_t *cached = &log->unsaved[span_hash(SPAN_HASH_START, span_of(path)) % UNSAVED_CACHE_SLOTS];
    struct stat status;

    /* A pending removal may be the other half of a rename into the folder, or out of it. */
    if (log->step && log->step->type == UNDO_REMOVE ? !open_journal(log) : !begin(log))
        return;

    const struct undo_entry *entry = undo_journal_at(&log->journal, *cached, UNDO_UNSAVED);
    struct undo_file *folder = entry ? file_at(log, entry->file) : NULL;
    if (folder && !is_forgotten(folder) && strcmp(undo_entry_path(entry), path) == 0) {
        folder->touched_ns = undo_now_ns();
        return;
    }
    if (undo_path_status(path, &status) < 0) {
        log_creation(log, path);
        return;
    }
    if (!S_ISDIR(status.st_mode) || !(folder = take_file(log, span_of(path), &status, 0)))
        return;
    folder->touched_ns = undo_now_ns();
    entry =
        add(log, &(struct undo_entry){ .type = UNDO_UNSAVED, .file = offset_of(log, folder) }, span_of(path), SPAN(""));
    *cached = entry ? undo_journal_offset(&log->journal, entry) : 0;
}

void undo_log_note_unsaved(struct undo_log *log, const char *path)
{
    log_unsaved(log, path);
    accept_gap(log);
}

bool undo_log_has_changed(const struct undo_log *log, const struct stat *status)
{
    const struct undo_file *file = S_ISREG(status->st_mode) ? find_file(log, status) : NULL;

    return file && undo_entry_has(&file->entry, UNDO_WRITTEN | UNDO_ALTERED) &&
           !undo_entry_has(&file->entry, UNDO_GUESTS);
}

void undo_log_note_failure(struct undo_log *log)
{
    settle(log, TAKE(log->replaced), NULL);
    settle(log, TAKE(log->step), NULL);
}

void undo_log_after_change(struct undo_log *log, const char *path, const struct stat *status)
{
    if (!log->journal.bytes)
        return;
    settle_by(log, path, status);

    struct undo_file *file = find_file(log, status);
    if (file)
        end_change(log, file, status);
}

void undo_log_note_hosts_change(struct undo_log *log, const char *path)
{
    struct stat status;

    /* If an earlier start has logged the file, its times will tell. */
    if (!log->journal.bytes || undo_path_status(path, &status) < 0)
        return;
    settle_last(log);

    struct undo_file *file = find_file(log, &status);
    if (file)
        undo_entry_mark(&file->entry, UNDO_HOSTS, 0);
}
