#include "store/run_record.h"

#include "base/fd.h"
#include "base/listing.h"
#include "base/secret.h"
#include "base/tree.h"
#include "base/wire.h"
#include "store/run_expiry.h"
#include "store/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#define FACTS_FILE "facts"
#define FACTS_FORMAT 1
#define FACTS_END_OFFSET 4
#define FACTS_MAX_BYTES (4 * MIB)
/* A link, whose target is the digest of run_record_note_work(), or NO_WORK. A link is written all at once. */
#define WORK_LINK "work"
#define NO_WORK "-"
/* Beside the records: a folder for each workspace, with a link to a record's id for each digest. */
#define WAITING_FOLDER "waiting"
/* Beside the records: an emptied one, for the next run. Freeing a folder's block can wait for the disk. */
#define SPARE_FOLDER "spare"
/* The bytes of a record's folder that are locked while it runs, and while a command has it open. */
#define LOCK_OF_RUN ((struct flock){ .l_type = F_RDLCK, .l_start = 0, .l_len = 1 })
#define LOCK_OF_READER ((struct flock){ .l_type = F_RDLCK, .l_start = 1, .l_len = 1 })
#define LONGEST_TICK_NS 10000000

/* /var/tmp comes first, as it outlasts a restart. */
static const char *const temporary_folders[] = { "/var/tmp", "/tmp" };

void run_record_close(struct run_record *record)
{
    fd_close(&record->fd);
    free(record->path);
    free(record->folder);
    free(record->workspace);
    free(record->user);
    strv_free(&record->shares);
    *record = RUN_RECORD_INIT;
}

static uint64_t wall_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static bool is_id(const char *name)
{
    return strlen(name) == RUN_ID_BYTES && strspn(name, "0123456789abcdef") == RUN_ID_BYTES;
}

/* True also after a failure to look, so that nothing is taken for gone. */
static bool has_entry(int dir_fd, const char *name)
{
    struct stat status;

    return fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

static void put_facts(struct buf *out, const struct run_record *record)
{
    wire_put_u32(out, FACTS_FORMAT);
    wire_put_u64(out, record->ended_ns);
    wire_put_u64(out, record->started_ns);
    buf_add(out, span_make(record->salt, sizeof(record->salt)));
    wire_put_u8(out, record->is_layered);
    wire_put_blob(out, span_of(record->id));
    wire_put_blob(out, span_of(record->name));
    wire_put_blob(out, span_of(record->folder));
    wire_put_blob(out, span_of(record->workspace));
    wire_put_strv(out, &record->shares);
}

static int read_facts(int fd, struct run_record *out)
{
    AUTO_BUF struct buf bytes = { 0 };
    int r = file_read(fd, FACTS_FILE, &bytes, FACTS_MAX_BYTES);

    if (r < 0)
        return r == -ENOENT ? -EBADMSG : r;

    struct reader reader = reader_of(buf_span(&bytes));
    uint32_t format = wire_get_u32(&reader);
    out->ended_ns = wire_get_u64(&reader);
    out->started_ns = wire_get_u64(&reader);

    struct span salt = wire_get_bytes(&reader, sizeof(out->salt));
    out->is_layered = wire_get_u8(&reader);

    bool is_its_own = span_is(wire_get_blob(&reader), out->id);
    bool has_name = span_copy(wire_get_blob(&reader), out->name, sizeof(out->name));
    out->folder = span_dup(wire_get_blob(&reader));
    out->workspace = span_dup(wire_get_blob(&reader));
    wire_get_strv(&reader, &out->shares);
    if (!out->folder || !out->workspace || out->shares.failed)
        return -ENOMEM;
    if (reader.failed || format != FACTS_FORMAT || !is_its_own || !has_name)
        return -EBADMSG;
    memcpy(out->salt, salt.data, sizeof(out->salt));
    return 0;
}

/* Takes over `fd`, which may be the negative errno of opening it. */
static int load(int fd, const char *id, struct run_record *out)
{
    if (fd < 0)
        return fd;
    out->fd = fd;
    span_copy(span_of(id), out->id, sizeof(out->id));
    fcntl(fd, F_OFD_SETLK, &LOCK_OF_READER);
    return read_facts(fd, out);
}

static int set_path(struct run_record *record, const char *records)
{
    char path[PATH_MAX];

    if (!path_join(path, records, span_of(record->id)))
        return -ENAMETOOLONG;
    free(record->path);
    return (record->path = strdup(path)) ? 0 : -ENOMEM;
}

static int open_folder(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int run_record_open(const char *records, const char *id, struct run_record *out)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    int r;

    if (!is_id(id))
        return -ENOENT;
    span_copy(span_of(id), record.id, sizeof(record.id));
    if ((r = set_path(&record, records)) < 0 || (r = load(open_folder(record.path), id, &record)) < 0)
        return r;
    *out = record;
    record = RUN_RECORD_INIT;
    return 0;
}

/* Anyone can make a name in /tmp, so the folder counts only if it is the caller's alone. */
static int find_temporary(const char *base, bool makes, char *out)
{
    struct stat status;

    snprintf(out, PATH_MAX, "%s/hushbox-%ju", base, (uintmax_t)geteuid());
    if ((makes && mkdir(out, 0700) < 0 && errno != EEXIST) || lstat(out, &status) < 0)
        return -errno;
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077))
        return -EPERM;
    return path_join(out, out, SPAN(RUN_RECORDS_NAME)) ? 0 : -ENAMETOOLONG;
}

int run_records_locate(const struct spec *spec, struct strv *out)
{
    char path[PATH_MAX];

    if (state_folder(spec, RUN_RECORDS_NAME, false, path, NULL) == 0 && S_ISDIR(path_type(path)))
        strv_add(out, span_of(path));
    for (size_t i = 0; i < COUNT(temporary_folders); i++)
        if (find_temporary(temporary_folders[i], false, path) == 0 && S_ISDIR(path_type(path)))
            strv_add_once(out, path);
    return out->failed ? -ENOMEM : 0;
}

/* Where the record's work is listed, relative to the record. */
struct waiting_path {
    char text[sizeof("../" WAITING_FOLDER "/") + 16 + 1 + RUN_WORK_MAX_BYTES + 1];
};

static const char *place_of(const struct run_record *record)
{
    return record->workspace[0] ? record->workspace : record->folder;
}

static struct waiting_path waiting_path_of(const struct run_record *record, const char *digest)
{
    struct waiting_path path;

    snprintf(path.text, sizeof(path.text), "../" WAITING_FOLDER "/%016" PRIx64 "/%.*s",
             span_hash(SPAN_HASH_START, span_of(place_of(record))), RUN_WORK_MAX_BYTES, digest);
    return path;
}

/* Gives "" if there is no such link. `out` holds RUN_WORK_MAX_BYTES + 1. */
static void read_link(int dir_fd, const char *path, char *out)
{
    ssize_t len = readlinkat(dir_fd, path, out, RUN_WORK_MAX_BYTES);

    out[MAX(len, 0)] = '\0';
}

static int replace_link(const struct run_record *record, const char *target, const char *path)
{
    char draft[32];

    snprintf(draft, sizeof(draft), "link-%jd", (intmax_t)gettid());
    unlinkat(record->fd, draft, 0);
    return file_end_draft(record->fd, draft, path, symlinkat(target, record->fd, draft) < 0 ? -errno : 0);
}

static bool is_listed_as(const struct run_record *record, const char *digest)
{
    char id[RUN_WORK_MAX_BYTES + 1];

    read_link(record->fd, waiting_path_of(record, digest).text, id);
    return strcmp(id, record->id) == 0;
}

static int list_as(const struct run_record *record, const char *digest)
{
    mkdirat(record->fd, "../" WAITING_FOLDER, 0700);
    mkdirat(record->fd, waiting_path_of(record, "").text, 0700);
    return replace_link(record, record->id, waiting_path_of(record, digest).text);
}

/* The note goes first: without one, whatever is in the record counts as work. */
static void drop_note(const struct run_record *record)
{
    char digest[RUN_WORK_MAX_BYTES + 1];

    read_link(record->fd, WORK_LINK, digest);
    unlinkat(record->fd, WORK_LINK, 0);
    if (digest[0] && is_listed_as(record, digest))
        unlinkat(record->fd, waiting_path_of(record, digest).text, 0);
    unlinkat(record->fd, waiting_path_of(record, record->id).text, 0);
}

/* Whether a :cow layer or the held files have anything, applied or not. */
static bool may_have_work(const struct run_record *record)
{
    if (has_entry(record->fd, RUN_RECORD_HELD))
        return true;
    if (!record->is_layered)
        return false;

    AUTO_CLOSE int sandbox_fd = run_record_open_sandbox(record);
    AUTO_LISTING struct listing layer = { 0 };
    if (sandbox_fd < 0)
        return sandbox_fd != -ENOENT;

    /* A named sandbox may have its layer on a disk of its own. */
    int r = listing_read(sandbox_fd, FOLDER_CHANGES, 0, 1, &layer);
    return r == -ENOENT ? record->name[0] != '\0' : r < 0 || layer.count > 0;
}

int run_record_note_work(const struct run_record *record, const char *digest)
{
    if (record->fd < 0 || run_record_is_running(record))
        return 0;
    if (digest[0] && (strlen(digest) > RUN_WORK_MAX_BYTES || !span_is_word(span_of(digest), "")))
        return -EINVAL;
    drop_note(record);
    if (!digest[0])
        return may_have_work(record) ? replace_link(record, NO_WORK, WORK_LINK) : 0;

    /* A named sandbox goes on using its files, so another run's cannot stand for them. */
    const char *key = record->name[0] ? record->id : digest;
    int r = list_as(record, key);
    return r < 0 ? r : replace_link(record, key, WORK_LINK);
}

bool run_record_has_work(const struct run_record *record)
{
    char digest[RUN_WORK_MAX_BYTES + 1];

    read_link(record->fd, WORK_LINK, digest);
    if (digest[0] && (strcmp(digest, NO_WORK) == 0 || !is_listed_as(record, digest)))
        return false;
    return may_have_work(record);
}

int run_record_drop_work(const struct run_record *record, const char *user, struct error *error)
{
    drop_note(record);
    return folder_remove(record->fd, RUN_RECORD_HELD, user, error);
}

void run_record_list_work(const struct run_record *record)
{
    if (!has_entry(record->fd, WORK_LINK) && !is_listed_as(record, record->id) && may_have_work(record))
        list_as(record, record->id);
}

int run_record_visit_waiting(const struct run_record *record, run_record_visitor *visit, void *context)
{
    AUTO_LISTING struct listing links = { 0 };
    char records[PATH_MAX], id[RUN_WORK_MAX_BYTES + 1];

    if (record->fd < 0 || !path_parent(records, record->path))
        return 0;

    int r = listing_read(record->fd, waiting_path_of(record, "").text, 0, 0, &links);
    for (size_t i = 0; i < links.count && r == 0; i++) {
        AUTO_RUN_RECORD struct run_record other = RUN_RECORD_INIT;
        struct waiting_path link = waiting_path_of(record, links.items[i].name);

        read_link(record->fd, link.text, id);
        if (strcmp(id, record->id) == 0)
            continue;

        int opened = run_record_open(records, id, &other);
        if (opened == -ENOENT)
            unlinkat(record->fd, link.text, 0);
        if (opened == 0 && strcmp(place_of(&other), place_of(record)) == 0 && run_record_has_work(&other))
            r = visit(context, &other);
    }
    return links.count || r != -ENOENT ? r : 0;
}

static char *real_or_given(const char *path)
{
    char *real = path[0] ? realpath(path, NULL) : NULL;

    return real ? real : strdup(path);
}

static int describe(const struct spec *spec, const struct strv *shares, struct run_record *out)
{
    out->started_ns = wall_ns();
    out->is_layered = spec->workspace[0] && spec->workspace_mode == WORKSPACE_COW;
    out->folder = real_or_given(spec_caller(spec, "PWD"));
    out->workspace = real_or_given(spec->workspace);
    out->user = strdup(spec_caller(spec, "USER"));
    if (spec->storage.is_named)
        span_copy(span_of(spec_get(spec, OPTION_NAME)), out->name, sizeof(out->name));
    if (!out->folder || !out->workspace || !out->user || strv_add_all(&out->shares, shares) < 0)
        return -ENOMEM;
    if (is_id(spec->storage.folder))
        return span_copy(span_of(spec->storage.folder), out->id, sizeof(out->id)) ? 0 : -EINVAL;
    return folder_choose_name(out->id);
}

/* Opens the record's folder, and locks it. */
static int enter(struct run_record *record)
{
    if ((record->fd = open_folder(record->path)) < 0)
        return record->fd;
    return fcntl(record->fd, F_OFD_SETLK, &LOCK_OF_RUN) < 0 ? -errno : 0;
}

static int write_facts(const struct run_record *record)
{
    AUTO_BUF struct buf facts = { 0 };

    put_facts(&facts, record);
    if (facts.failed)
        return -ENOMEM;
    /* A named sandbox outlasts a power cut, and cannot be reviewed without its record. */
    return (record->name[0] ? file_replace : file_replace_unflushed)(record->fd, FACTS_FILE, buf_span(&facts), 0600);
}

static int write_end(int fd, uint64_t ended_ns)
{
    AUTO_CLOSE int facts_fd = openat(fd, FACTS_FILE, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_BUF struct buf end = { 0 };

    wire_put_u64(&end, ended_ns);
    return facts_fd < 0 || pwrite(facts_fd, buf_string(&end), buf_len(&end), FACTS_END_OFFSET) < 0 ? -errno : 0;
}

/* A named sandbox starts again. */
static int resume(struct run_record *record)
{
    AUTO_RUN_RECORD struct run_record earlier = RUN_RECORD_INIT;
    int r = enter(record);

    memcpy(earlier.id, record->id, sizeof(earlier.id));
    if (r < 0 || ((r = read_facts(record->fd, &earlier)) < 0 && r != -EBADMSG))
        return r;
    drop_note(record);
    if (r < 0)
        return write_facts(record);
    memcpy(record->salt, earlier.salt, sizeof(record->salt));
    /* What an earlier start changed can be undone, even if a share's path leads elsewhere by now. */
    for (size_t i = 0; i < earlier.shares.count; i++)
        if (strv_add_once(&record->shares, earlier.shares.items[i]) < 0)
            return -ENOMEM;
    return write_facts(record) == 0 ? 0 : write_end(record->fd, 0);
}

static int make_in(const char *records, struct run_record *record)
{
    char spare[PATH_MAX];
    int r = set_path(record, records);
    bool has_spare = r == 0 && !record->name[0] && path_join(spare, records, SPAN(SPARE_FOLDER)) &&
                     renameat2(AT_FDCWD, spare, AT_FDCWD, record->path, RENAME_NOREPLACE) == 0;

    if (r == 0 && !has_spare && mkdir(record->path, 0700) < 0)
        r = errno == ENOENT ? path_make_folders(record->path, 0700) : -errno;
    if (r == -EEXIST && record->name[0])
        return resume(record);
    if (r == 0 && ((r = enter(record)) < 0 || (r = write_facts(record)) < 0)) {
        fd_close(&record->fd);
        rmdir(record->path);
    }
    return r;
}

static int make(const struct spec *spec, struct run_record *record, struct strv *warnings, struct error *error)
{
    char records[PATH_MAX], spare[PATH_MAX];
    struct error why;
    int r = state_folder(spec, RUN_RECORDS_NAME, false, records, &why);

    if (r == 0 && (r = make_in(records, record)) == 0)
        return 0;
    if (r != -EINVAL)
        error_format(&why, r, "make a record of the run in %s; %s", records,
                     r == -ENOSPC || r == -EDQUOT ? "free some space there"
                                                  : "set HUSHBOX_HOME to a folder that you can write");
    /* A sandbox with a folder in the store must have its record beside that. */
    for (size_t i = 0; i < COUNT(temporary_folders) && !spec->storage.folder[0] && !errno_is_scarcity(-r); i++)
        if (find_temporary(temporary_folders[i], true, spare) == 0 && make_in(spare, record) == 0)
            return strv_printf(warnings, "this run's record is in %s: %s", spare, why.message) < 0 ? error_memory(error)
                                                                                                   : 0;
    return error_report(error, r, "%s", why.message);
}

int run_record_begin(const struct spec *spec, const struct strv *shares, struct run_record *out, struct strv *warnings,
                     struct error *error)
{
    int r;

    *out = RUN_RECORD_INIT;
    if ((r = random_fill(out->salt, sizeof(out->salt))) < 0 || (r = describe(spec, shares, out)) < 0)
        r = error_set(error, r, "make a record of the run");
    else if (shares->count || out->name[0])
        r = make(spec, out, warnings, error);
    if (r < 0)
        run_record_close(out);
    return r;
}

bool run_record_has_changes(const struct run_record *record)
{
    struct stat status;

    return has_entry(record->fd, RUN_RECORD_UNDO) || fstat(record->fd, &status) < 0 ||
           (status.st_mode & RUN_RECORD_HAS_GAPS);
}

static bool is_locked(const struct run_record *record, struct flock range)
{
    range.l_type = F_WRLCK;
    return fcntl(record->fd, F_OFD_GETLK, &range) < 0 || range.l_type != F_UNLCK;
}

static bool make_spare(struct run_record *record)
{
    AUTO_LISTING struct listing listing = { 0 };

    return listing_read(record->fd, ".", 0, 1, &listing) == 0 && unlinkat(record->fd, FACTS_FILE, 0) == 0 &&
           !is_locked(record, LOCK_OF_READER) &&
           renameat2(AT_FDCWD, record->path, record->fd, "../" SPARE_FOLDER, RENAME_NOREPLACE) == 0;
}

void run_record_end(struct run_record *record)
{
    char records[PATH_MAX];

    if (record->fd >= 0 && path_parent(records, record->path)) {
        bool is_kept = record->name[0] || run_record_has_changes(record) || run_record_has_work(record);

        if (is_kept) {
            write_end(record->fd, wall_ns());
            /* After a kill, `undo` tells by the end who last wrote a file. The times of files lag by up to a tick. */
            if (has_entry(record->fd, RUN_RECORD_UNDO_OPEN))
                nanosleep(&(struct timespec){ .tv_nsec = LONGEST_TICK_NS }, NULL);
            run_record_list_work(record);
        } else if (!make_spare(record)) {
            run_expiry_remove(record, record->user, NULL);
        }
        fd_close(&record->fd);
        run_expiry_sweep_if_due(records, record->user, is_kept);
    }
    run_record_close(record);
}

/* The store's folders are beside the records. */
struct sandbox_path {
    char text[sizeof("../../" FOLDERS_NAME "/") + RUN_ID_BYTES];
};

static struct sandbox_path sandbox_path_of(const struct run_record *record)
{
    struct sandbox_path path;

    snprintf(path.text, sizeof(path.text), "../../" FOLDERS_NAME "/%s", record->id);
    return path;
}

int run_record_open_sandbox(const struct run_record *record)
{
    /* In this order, a folder that moves meanwhile is found. */
    int fd = openat(record->fd, sandbox_path_of(record).text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd >= 0 ? fd : errno == ENOENT ? tree_open_folder(record->fd, RUN_RECORD_SANDBOX) : -errno;
}

int run_record_release_sandbox(int folders_fd, const char *name, const char *user, struct error *error)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "../" RUN_RECORDS_NAME "/%s", name);

    int fd = openat(folders_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int r = load(fd < 0 ? -errno : fd, name, &record);
    if (errno_is_scarcity(-r))
        return error_set(error, r, "read the record of the run %s", name);
    if (r < 0 || record.name[0] || !record.is_layered || !run_record_has_work(&record))
        return folder_remove(folders_fd, name, user, error);

    AUTO_CLOSE int sandbox_fd = tree_open_folder(folders_fd, name);
    if (sandbox_fd < 0)
        return sandbox_fd == -ENOENT ? 0 : error_set(error, sandbox_fd, "open " FOLDERS_NAME "/%s in the store", name);
    if ((r = folder_remove(sandbox_fd, FOLDER_FILES, user, error)) < 0)
        return r;
    return renameat(folders_fd, name, record.fd, RUN_RECORD_SANDBOX) < 0
               ? error_set(error, -errno, "keep the changes of the run %s", name)
               : 0;
}

bool run_record_has_sandbox(const struct run_record *record)
{
    return record->name[0] && has_entry(record->fd, sandbox_path_of(record).text);
}

const char *run_record_label(const struct run_record *record)
{
    return run_record_has_sandbox(record) ? record->name : record->id;
}

bool run_record_is_running(const struct run_record *record)
{
    return is_locked(record, LOCK_OF_RUN);
}

int run_records_visit(const char *records, run_record_visitor *visit, void *context)
{
    AUTO_LISTING struct listing listing = { 0 };
    int r = listing_read(AT_FDCWD, records, 0, 0, &listing);

    for (size_t i = 0; i < listing.count && r == 0; i++) {
        AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;

        /* A record without facts is being made or removed. */
        r = run_record_open(records, listing.items[i].name, &record);
        r = r == 0 ? visit(context, &record) : r == -ENOENT || r == -EBADMSG || r == -ENOTDIR ? 0 : r;
    }
    return r;
}

int run_record_visit_all(const struct spec *spec, run_record_visitor *visit, void *context)
{
    AUTO_STRV struct strv folders = { 0 };
    int r = run_records_locate(spec, &folders);

    for (size_t i = 0; i < folders.count && r == 0; i++)
        r = run_records_visit(folders.items[i], visit, context);
    return r;
}

struct record_search {
    const char *name, *folder;
    enum run_wanted wanted;
    struct run_record best;
};

static bool is_sought(const struct record_search *search, const struct run_record *record)
{
    if (search->name)
        return search->name[0] && (strcmp(record->name, search->name) == 0 || strcmp(record->id, search->name) == 0);
    if (strcmp(record->folder, search->folder) != 0 &&
        !(record->workspace[0] && path_within(search->folder, record->workspace)))
        return false;
    return search->wanted == RUN_WITH_WORK ? run_record_has_work(record)
                                           : search->wanted == RUN_ANY || run_record_has_changes(record);
}

static int keep_latest(void *context, struct run_record *record)
{
    struct record_search *search = context;

    if ((search->best.fd < 0 || record->started_ns > search->best.started_ns) && is_sought(search, record)) {
        run_record_close(&search->best);
        search->best = *record;
        *record = RUN_RECORD_INIT;
    }
    return 0;
}

int run_record_find(const struct spec *spec, const char *name, enum run_wanted wanted, struct run_record *out,
                    struct error *error)
{
    static const char *const qualities[] = {
        [RUN_ANY] = "a record", [RUN_WITH_WORK] = "changes that wait", [RUN_WITH_CHANGES] = "changes on record"
    };
    AUTO_FREE char *folder = real_or_given(spec_caller(spec, "PWD"));
    struct record_search search = { name, folder, wanted, RUN_RECORD_INIT };
    int r = folder ? run_record_visit_all(spec, keep_latest, &search) : -ENOMEM;

    if (r < 0) {
        run_record_close(&search.best);
        return error_set(error, r == -ENOENT ? -EIO : r, "read the records of runs");
    }
    if (search.best.fd < 0 && name)
        return error_report(error, -ENOENT, "no sandbox or run called '%s' has a record; 'hushbox ls' lists sandboxes",
                            name);
    if (search.best.fd < 0)
        return error_report(error, -ENOENT, "no run in %s has %s; go to the run's folder, or give its name", folder,
                            qualities[wanted]);
    *out = search.best;
    return 0;
}
