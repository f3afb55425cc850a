/* The undo log and `undo`, on real trees. UNDO_SEEDS sets how many runs the model test makes. */
#include "workspace/record/undo.h"
#include "base/fd.h"
#include "base/tree.h"
#include "base/walk.h"
#include "unit.h"
#include "workspace/record/undo_log.h"
#include "workspace/record/undo_model.h"

#include <sys/wait.h>
#include <sys/xattr.h>
#include <time.h>

static struct {
    char top[64], far[64], share[96];
    struct spec spec;
    struct run_record record;
    struct undo_log *log;
    struct buf told;
    bool is_terse; /* the writer says no more than it must */
    unsigned seed, steps_to_live;
} bench;

/* A killed `undo` ends at one of these. */
static void step_towards_death(void)
{
    if (bench.steps_to_live && --bench.steps_to_live == 0)
        _exit(0);
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
int __real_undo_name_path(const struct undo_name *name, enum undo_when when, struct buf *out);
int __wrap_undo_name_path(const struct undo_name *name, enum undo_when when, struct buf *out);
void __real_undo_journal_settle(const struct undo_journal *journal, struct undo_entry *step, const struct stat *status);
void __wrap_undo_journal_settle(const struct undo_journal *journal, struct undo_entry *step, const struct stat *status);

int __wrap_undo_name_path(const struct undo_name *name, enum undo_when when, struct buf *out)
{
    step_towards_death();
    return __real_undo_name_path(name, when, out);
}

void __wrap_undo_journal_settle(const struct undo_journal *journal, struct undo_entry *step, const struct stat *status)
{
    step_towards_death();
    __real_undo_journal_settle(journal, step, status);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static unsigned pick(unsigned count)
{
    return (unsigned)rand_r(&bench.seed) / 7 % count;
}

static void hear(void *context, const char *warning)
{
    buf_printf(&bench.told, "%s\n", warning);
}

static void open_log(void)
{
    assert_int_equal(undo_log_open(bench.record.fd, hear, NULL, &bench.log), 0);
}

static void begin_run(void)
{
    AUTO_STRV struct strv shares = { 0 };
    AUTO_STRV struct strv warnings = { 0 };

    strv_add(&shares, span_of(bench.share));
    assert_int_equal(run_record_begin(&bench.spec, &shares, &bench.record, &warnings, NULL), 0);
    open_log();
}

static void end_run(void)
{
    undo_log_close(TAKE(bench.log));
    run_record_end(&bench.record);
}

/* With `is_far`, the records are on another file system. */
static void enter(bool is_far)
{
    snprintf(bench.top, sizeof(bench.top), "/tmp/hushbox-undo-XXXXXX");
    snprintf(bench.far, sizeof(bench.far), "/dev/shm/hushbox-undo-XXXXXX");
    assert_true(mkdtemp(bench.top) && mkdtemp(bench.far));
    snprintf(bench.share, sizeof(bench.share), "%s/share", bench.top);
    assert_true(mkdir(bench.share, 0755) == 0 && chdir(bench.share) == 0);
    strv_printf(&bench.spec.caller, "HUSHBOX_HOME=%s/state", is_far ? bench.far : bench.top);
    strv_printf(&bench.spec.caller, "PWD=%s", bench.share);
    snprintf(bench.spec.workspace, sizeof(bench.spec.workspace), "%s", bench.share);
    bench.record = RUN_RECORD_INIT;
}

static int set_up(void **state)
{
    enter(false);
    return 0;
}

static int leave(void **state)
{
    end_run();
    spec_free(&bench.spec);
    buf_free(&bench.told);
    bench.spec = (struct spec){ 0 };
    bench.is_terse = false;
    return chdir("/") < 0 || tree_remove(AT_FDCWD, bench.far) < 0 ? -1 : tree_remove(AT_FDCWD, bench.top);
}

struct real_path {
    char text[256];
};

static struct real_path real(const char *path)
{
    struct real_path out;

    snprintf(out.text, sizeof(out.text), "%s/%s", bench.share, path);
    return out;
}

static void ended(const char *path, int result)
{
    struct stat status;

    if (!bench.log)
        return;
    if (result < 0 && !bench.is_terse)
        undo_log_note_failure(bench.log);
    if (result >= 0 && path && lstat(path, &status) == 0)
        undo_log_after_change(bench.log, real(path).text, &status);
}

/* These act for the guest while there is a log, and otherwise for the host. Each may fail, as a guest's call may. */

static void do_write(const char *path, const char *text, off_t at)
{
    struct stat status;
    bool is_new = lstat(path, &status) < 0;

    if (!is_new && !S_ISREG(status.st_mode))
        return;
    if (is_new && bench.log)
        undo_log_before_create(bench.log, real(path).text);

    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT, 0644);
    if (fd >= 0 && bench.log && fstat(fd, &status) == 0)
        undo_log_before_write(bench.log, real(path).text, fd, &status);
    if (fd >= 0)
        assert_true((at || ftruncate(fd, 0) == 0) && pwrite(fd, text, strlen(text), at) >= 0);
    ended(path, fd);
}

enum making {
    FOLDER,
    SYMLINK,
    HARD_LINK,
    PIPE,
};

static void do_make(enum making what, const char *path, const char *target)
{
    if (lstat(path, &(struct stat){ 0 }) == 0)
        return;
    if (bench.log)
        undo_log_before_create(bench.log, real(path).text);
    ended(path, what == FOLDER    ? mkdir(path, 0755)
                : what == SYMLINK ? symlink(target, path)
                : what == PIPE    ? mkfifo(path, 0640)
                                  : link(target, path));
}

static int open_parent(const char *path)
{
    char parent[PATH_MAX];

    path_parent(parent, real(path).text);
    return open(parent, O_PATH | O_CLOEXEC);
}

static bool announce_removal(const char *path, bool is_in_use)
{
    AUTO_CLOSE int dir_fd = open_parent(path);
    struct stat status;

    if (lstat(path, &status) < 0)
        return false;
    if (bench.log)
        undo_log_before_remove(bench.log, real(path).text, dir_fd, path_base(real(path).text), &status, is_in_use);
    return true;
}

static void do_remove(const char *path, bool is_in_use)
{
    if (announce_removal(path, is_in_use))
        ended(NULL, remove(path));
}

static void do_remove_all(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_NONBLOCK);
    AUTO_STRV struct strv names = { 0 };
    char below[PATH_MAX];

    if (fd >= 0)
        tree_list(fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        snprintf(below, sizeof(below), "%s/%s", path, names.items[i]);
        do_remove_all(below);
    }
    do_remove(path, false);
}

static void do_rename(const char *from, const char *to, bool is_exchange)
{
    struct stat status, other;
    bool is_taken = lstat(to, &other) == 0;

    /* The kernel answers these without asking a file system. */
    if (lstat(from, &status) < 0 || (is_taken ? other.st_ino == status.st_ino : is_exchange) ||
        path_within(real(to).text, real(from).text) || path_within(real(from).text, real(to).text))
        return;
    if (!is_exchange)
        announce_removal(to, false);
    if (bench.log)
        undo_log_before_rename(bench.log, real(from).text, real(to).text, &status, is_exchange);
    ended(to, renameat2(AT_FDCWD, from, AT_FDCWD, to, is_exchange ? RENAME_EXCHANGE : 0));
}

static void do_alter(const char *path, unsigned how)
{
    AUTO_CLOSE int dir_fd = open_parent(path);
    struct stat status;

    if (lstat(path, &status) < 0)
        return;
    if (bench.log)
        undo_log_before_attributes(bench.log, real(path).text, dir_fd, path_base(real(path).text), &status);
    if (how % 4 == 0 && !S_ISLNK(status.st_mode))
        chmod(path, 0700 | (how & 077));
    else if (how % 4 == 1)
        lsetxattr(path, "user.note", &how, sizeof(how), 0);
    else if (how % 4 == 2)
        lremovexattr(path, "user.note");
    else
        utimensat(AT_FDCWD, path, (struct timespec[]){ { how }, { how, how } }, AT_SYMLINK_NOFOLLOW);
    ended(path, 0);
}

struct picture {
    struct buf *text;
    bool is_full;
    struct strv inodes; /* INODE=PATH of the first name of each */
};

static int draw(struct walk *walk, const struct walk_entry *entry)
{
    struct picture *picture = walk->context;
    const char *path = walk_relative_path(walk);
    AUTO_BUF struct buf content = { 0 };
    char target[64] = "", inode[32];
    struct stat status;
    unsigned note = 0;

    assert_int_equal(lstat(path, &status), 0);
    if (S_ISREG(status.st_mode))
        assert_int_equal(file_read(AT_FDCWD, path, &content, 8 * MIB), 0);
    if (S_ISLNK(status.st_mode))
        assert_true(readlink(path, target, sizeof(target) - 1) > 0);
    snprintf(inode, sizeof(inode), "%ju", (uintmax_t)status.st_ino);
    if (!strv_get(&picture->inodes, inode))
        strv_set(&picture->inodes, span_of(inode), span_of(path));
    lgetxattr(path, "user.note", &note, sizeof(note));
    if (!picture->is_full)
        buf_printf(picture->text, "%s%s%s%s ", path, S_ISDIR(status.st_mode) ? "/" : "=", target, buf_string(&content));
    else
        buf_printf(picture->text, "%s %o %s%jx note %u is %s of %ju at %jd.%ld\n", path, status.st_mode, target,
                   (uintmax_t)span_hash(0, buf_span(&content)), note, strv_get(&picture->inodes, inode),
                   S_ISDIR(status.st_mode) ? 0 : (uintmax_t)status.st_nlink,
                   S_ISDIR(status.st_mode) ? 0 : (intmax_t)status.st_mtime,
                   S_ISDIR(status.st_mode) ? 0 : status.st_mtim.tv_nsec);
    return S_ISDIR(status.st_mode) ? walk_descend(entry, NULL) : 0;
}

static void take_picture(struct buf *out, bool is_full)
{
    struct picture picture = { out, is_full };
    AUTO_WALK struct walk walk = { .visit = draw, .context = &picture };
    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, ".");

    assert_int_equal(walk_tree(&walk, fd, -1, NULL), 0);
    strv_free(&picture.inodes);
}

static void assert_tree(const char *expected)
{
    AUTO_BUF struct buf tree = { 0 };

    take_picture(&tree, false);
    assert_holds(&tree, span_of(expected));
}

/* Gives each outcome as its deed's letter and its path. */
static void undo_of(const char *id, const char *path, struct buf *out, char **kept)
{
    AUTO_RUN_RECORD struct run_record record = RUN_RECORD_INIT;
    AUTO_UNDO_RESULT struct undo_result result = { 0 };
    AUTO_STRV struct strv paths = { 0 };
    struct error error;

    if (run_record_find(&bench.spec, id, RUN_WITH_CHANGES, &record, NULL) == -ENOENT)
        return;
    if (path)
        strv_add(&paths, span_of(real(path).text));
    check(undo_run(&(struct undo_request){ &record, &paths, &bench.spec.caller }, &result, &error) == 0, "%s",
          error.message);
    FOR_EACH (const struct undo_outcome, outcome, result.outcomes, result.count)
        buf_printf(out, "%c:%s ", "+->=~!"[outcome->deed], path_below(outcome->path, bench.share));
    buf_add_string(out, result.has_gaps ? "gaps " : "");
    if (kept)
        *kept = TAKE(result.kept);
}

static void assert_undo(const char *path, const char *expected)
{
    AUTO_BUF struct buf outcomes = { 0 };

    undo_of(NULL, path, &outcomes, NULL);
    assert_holds(&outcomes, span_of(expected));
}

struct random_path {
    char text[16];
};

/* Few names, so that they are soon used again. No link is on the way. */
static struct random_path pick_path(void)
{
    struct random_path path = { { (char)('a' + pick(4)) } };
    struct stat status;

    for (size_t len = 1; len < 7 && lstat(path.text, &status) == 0 && S_ISDIR(status.st_mode) && pick(4); len += 2)
        snprintf(path.text + len, 3, "/%c", (char)('a' + pick(3)));
    return path;
}

static void act(unsigned kinds, struct buf *trace)
{
    struct random_path path = pick_path(), other = pick_path();
    unsigned kind = pick(kinds), number = pick(1000) + 1;
    char text[16];

    snprintf(text, sizeof(text), "text %u", number);
    buf_printf(trace, "%u %s %s %u; ", kind, path.text, other.text, number);
    if (kind < 3)
        do_make(FOLDER, path.text, NULL);
    else if (kind < 6)
        do_write(path.text, text, kind == 5 ? number * 100 : 0);
    else if (kind == 6)
        do_make(number % 4 ? SYMLINK : PIPE, path.text, other.text);
    else if (kind == 7)
        do_make(HARD_LINK, path.text, other.text);
    else if (kind == 8)
        do_alter(path.text, number);
    else if (kind < 11)
        do_remove(path.text, number % 3 == 0);
    else if (kind == 11)
        do_remove_all(path.text);
    else
        do_rename(path.text, other.text, kind == 12);
}

static void kill_an_undo(unsigned steps)
{
    AUTO_BUF struct buf outcomes = { 0 };
    pid_t pid = fork();

    if (pid == 0) {
        bench.steps_to_live = steps;
        undo_of(NULL, NULL, &outcomes, NULL);
        _exit(0);
    }

    int status;
    assert_true(waitpid(pid, &status, 0) == pid && status == 0);
}

static void try_seed(unsigned seed)
{
    AUTO_BUF struct buf before = { 0 };
    AUTO_BUF struct buf after = { 0 };
    AUTO_BUF struct buf trace = { 0 };
    AUTO_BUF struct buf outcomes = { 0 };

    enter(seed % 2);
    bench.seed = seed;
    bench.is_terse = seed % 3 == 0;
    for (unsigned i = 0; i < 40; i++)
        act(9, &after);
    buf_clear(&after);
    take_picture(&before, true);
    begin_run();
    for (unsigned i = 5 + pick(60); i > 0; i--) {
        unsigned twist = pick(seed % 5 < 2 ? 40 : 100000);

        act(16, &trace);
        if (twist == 0) {
            undo_log_close(bench.log);
            open_log();
            buf_add_string(&trace, "restart; ");
        } else if (twist < 3) {
            struct random_path path = pick_path();

            buf_printf(&trace, "undo %s: ", twist == 1 ? path.text : "all");
            undo_of(NULL, twist == 1 ? path.text : NULL, &trace, NULL);
        }
    }
    end_run();
    if (seed % 5 == 4) {
        kill_an_undo(1 + pick(300));
        buf_add_string(&trace, "killed; ");
    }
    undo_of(NULL, NULL, &outcomes, NULL);
    take_picture(&after, true);
    if (!span_equal(buf_span(&before), buf_span(&after)) || strpbrk(buf_string(&outcomes), "=!")) {
        fprintf(stderr, "%s\n%s\nbefore:\n%safter:\n%s", buf_string(&trace), buf_string(&outcomes), buf_string(&before),
                buf_string(&after));
        fail_msg("seed %u", seed);
    }
    assert_undo(NULL, "");
    assert_holds(&bench.told, SPAN(""));
    assert_int_equal(leave(NULL), 0);
}

static void random_runs_are_undone(void **state)
{
    uint64_t first = 0, count = 40;

    span_to_number(span_of(getenv("UNDO_FIRST_SEED")), UINT32_MAX, &first);
    span_to_number(span_of(getenv("UNDO_SEEDS")), UINT32_MAX, &count);
    for (uint64_t seed = first; seed < first + count; seed++)
        try_seed((unsigned)seed);
    /* An undo of one path restores two of a file's three names, and the guest then writes through one of them. */
    try_seed(2201);
}

/* Lets the clock of the file system tick. */
static void pause_ms(unsigned ms)
{
    nanosleep(&(struct timespec){ .tv_nsec = ms * 1000000L }, NULL);
}

static void host_writes(const char *path, const char *text)
{
    struct undo_log *log = TAKE(bench.log);

    pause_ms(12);
    do_write(path, text, 0);
    bench.log = log;
}

static void what_is_taken_away_is_kept(void **state)
{
    AUTO_BUF struct buf outcomes = { 0 };
    AUTO_FREE char *kept = NULL;

    do_write("changed", "mine", 0);
    begin_run();
    do_write("changed", "theirs", 0);
    do_make(FOLDER, "new", NULL);
    do_write("new/file", "made", 0);
    end_run();
    undo_of(NULL, NULL, &outcomes, &kept);
    assert_holds(&outcomes, SPAN("+:changed -:new -:new/file "));
    assert_tree("changed=mine ");
    assert_true(kept && chdir(kept) == 0);
    assert_tree("changed=theirs new/ new/file=made ");
}

static void the_hosts_writes_stay(void **state)
{
    struct stat status;

    do_write("changed", "0", 0);
    do_write("disguised", "0", 0);
    do_write("moved", "0", 0);
    do_write("removed", "0", 0);
    do_write("untouched", "0", 0);
    begin_run();
    do_write("changed", "1", 0);
    do_write("disguised", "1", 0);
    do_write("made", "1", 0);
    do_rename("moved", "there", false);
    do_remove("removed", false);
    do_make(FOLDER, "new", NULL);
    do_write("new/guests", "1", 0);
    host_writes("made", "2");
    end_run();
    assert_int_equal(stat("disguised", &status), 0);
    FOR_EACH_PART (path, SPAN("changed\0disguised\0there\0removed\0new/hosts\0untouched"), '\0')
        host_writes(path.data, "2");
    assert_int_equal(utimensat(AT_FDCWD, "disguised", (struct timespec[]){ status.st_atim, status.st_mtim }, 0), 0);
    assert_undo(NULL, "=:changed =:disguised =:made =:new -:new/guests =:removed =:there ");
    assert_undo(NULL, "=:changed =:disguised =:made =:new =:removed =:there ");
    assert_tree("changed=2 disguised=2 made=2 new/ new/hosts=2 removed=2 there=2 untouched=2 ");
}

static void what_the_host_wrote_during_the_run_comes_back(void **state)
{
    do_write("file", "0", 0);
    begin_run();
    do_write("file", "1", 0);
    do_make(FOLDER, "new", NULL);
    do_write("new/shared", "1", 0);
    host_writes("file", "2");
    host_writes("new/shared", "2");
    host_writes("new/hosts", "2");
    do_write("file", "3", 0);
    do_remove_all("new");
    end_run();
    assert_undo(NULL, "+:file +:new/hosts +:new/shared ");
    assert_tree("file=2 new/ new/hosts=2 new/shared=2 ");
}

static void a_killed_writer_loses_nothing(void **state)
{
    static const char *const paths[] = { "guests", "hosts", "made" };
    int status;

    do_write("guests", "0", 0);
    do_write("hosts", "0", 0);
    begin_run();
    if (fork() == 0) {
        for (size_t i = 0; i < COUNT(paths); i++) {
            struct stat file;

            if (i == 2)
                undo_log_before_create(bench.log, real(paths[i]).text);

            int fd = open(paths[i], O_RDWR | O_CREAT, 0644);
            if (i < 2 && fstat(fd, &file) == 0)
                undo_log_before_write(bench.log, real(paths[i]).text, fd, &file);
            fd_write_all(fd, SPAN("1"));
        }
        _exit(0);
    }
    assert_true(wait(&status) > 0 && status == 0);
    end_run();
    do_write("hosts", "2", 0);
    assert_undo(NULL, "+:guests =:hosts -:made ");
    assert_tree("guests=0 hosts=2 ");
}

static void runs_are_undone_one_after_another(void **state)
{
    AUTO_BUF struct buf outcomes = { 0 };
    char first[RUN_ID_BYTES + 1];

    do_write("a", "0", 0);
    do_make(FOLDER, "d", NULL);
    begin_run();
    memcpy(first, bench.record.id, sizeof(first));
    do_write("a", "1", 0);
    do_write("b", "1", 0);
    do_rename("d", "e", false);
    end_run();
    begin_run();
    do_write("a", "2", 0);
    do_remove("b", false);
    do_remove("e", false);
    end_run();
    begin_run();
    end_run();
    assert_undo(NULL, "+:a +:b +:e ");
    assert_undo(NULL, "");
    assert_tree("a=1 b=1 e/ ");
    undo_of(first, NULL, &outcomes, NULL);
    assert_tree("a=0 d/ ");
}

static void only_the_named_paths_are_undone(void **state)
{
    do_make(FOLDER, "src", NULL);
    do_write("src/a", "0", 0);
    do_write("src/b", "0", 0);
    do_write("top", "0", 0);
    begin_run();
    do_remove_all("src");
    do_make(FOLDER, "src", NULL);
    do_write("src/c", "1", 0);
    do_rename("top", "moved", false);
    end_run();
    assert_undo("src/a", "+:src +:src/a ");
    assert_tree("moved=0 src/ src/a=0 src/c=1 ");
    assert_undo("moved", ">:top ");
    assert_undo(NULL, "+:src/b -:src/c ");
    assert_tree("src/ src/a=0 src/b=0 top=0 ");
}

static void past_the_limit_the_guest_goes_on(void **state)
{
    do_write("fits", "0123", 0);
    do_write("large", "0123", 0);
    do_write("later", "0123", 0);
    do_write("removed", "0123", 0);
    begin_run();
    undo_log_set_limit(bench.log, 6);
    do_write("fits", "1", 0);
    assert_holds(&bench.told, SPAN(""));
    do_write("large", "1", 0);
    do_write("later", "1", 0);
    do_remove("removed", false);
    end_run();
    if (buf_len(&bench.told) == 0)
        skip(); /* reflinks do not count */
    assert_true(strstr(buf_string(&bench.told), "/large") && !strstr(buf_string(&bench.told), "/later"));
    assert_undo(NULL, "+:fits !:large !:later +:removed ");
    assert_tree("fits=0123 large=1 later=1 removed=0123 ");
}

static void a_log_that_cannot_be_written_says_so(void **state)
{
    begin_run();
    assert_int_equal(mkdirat(bench.record.fd, RUN_RECORD_UNDO, 0700), 0);
    assert_int_equal(mkdirat(bench.record.fd, RUN_RECORD_UNDO "/journal", 0700), 0);
    do_write("unlogged", "1", 0);
    assert_non_null(strstr(buf_string(&bench.told), "cannot take back"));
    assert_int_equal(unlinkat(bench.record.fd, RUN_RECORD_UNDO "/journal", AT_REMOVEDIR), 0);
    do_write("logged", "1", 0);
    end_run();
    assert_undo(NULL, "-:logged gaps ");
}

static void holes_and_a_folders_times_come_back(void **state)
{
    struct stat status;

    do_make(FOLDER, "d", NULL);
    do_write("d/sparse", "end", 1024 * MIB);
    do_alter("d", 3);
    begin_run();
    undo_log_set_limit(bench.log, MIB);
    do_write("d/sparse", "1", 0);
    do_remove_all("d");
    end_run();
    assert_undo(NULL, "+:d +:d/sparse ");
    assert_true(stat("d/sparse", &status) == 0 && status.st_size == 1024 * MIB + 3 && status.st_blocks < 1024);
    assert_true(stat("d", &status) == 0 && status.st_mtime == 3);
}

static void no_link_is_followed(void **state)
{
    do_make(FOLDER, "d", NULL);
    do_make(FOLDER, "elsewhere", NULL);
    do_write("d/file", "0", 0);
    begin_run();
    do_remove("d/file", false);
    end_run();
    assert_true(rmdir("d") == 0 && symlink("elsewhere", "d") == 0);
    assert_undo(NULL, "=:d/file ");
    assert_tree("d=elsewhere elsewhere/ ");
}

static void rebuilt_folders_are_named_or_removed(void **state)
{
    static const char *const folders[] = { "fresh", "old", "shared" };
    char path[32];

    do_make(FOLDER, "old", NULL);
    begin_run();
    for (size_t i = 0; i < COUNT(folders); i++) {
        do_make(FOLDER, folders[i], NULL);
        undo_log_note_unsaved(bench.log, real(folders[i]).text);
        snprintf(path, sizeof(path), "%s/unlogged", folders[i]);
        assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
    }
    end_run();
    host_writes("shared/hosts", "2");
    assert_undo(NULL, "-:fresh ~:old =:shared ");
    assert_tree("old/ old/unlogged= shared/ shared/hosts=2 shared/unlogged= ");
}

static void moves_to_and_from_a_rebuilt_folder_are_undone(void **state)
{
    do_make(FOLDER, "cache", NULL);
    do_write("cache/out", "1", 0);
    do_write("in", "0", 0);
    do_write("replaced", "0", 0);
    begin_run();
    announce_removal("in", true);
    undo_log_note_unsaved(bench.log, real("cache").text);
    assert_int_equal(rename("in", "cache/in"), 0);
    announce_removal("replaced", false);
    undo_log_note_unsaved(bench.log, real("cache").text);
    undo_log_before_create(bench.log, real("replaced").text);
    ended("replaced", rename("cache/out", "replaced"));
    end_run();
    assert_undo(NULL, "~:cache +:in +:replaced ");
    assert_tree("cache/ cache/in=0 in=0 replaced=0 ");
}

static void no_control_file_is_planted(void **state)
{
    AUTO_BUF struct buf outcomes = { 0 };

    do_make(FOLDER, ".vscode", NULL);
    do_make(FOLDER, "plain", NULL);
    begin_run();
    do_rename(".vscode", "a", false);
    do_rename("plain", "b", false);
    /* As another guest's, these are in no log. */
    host_writes("a/tasks.json", "1");
    host_writes("b/tasks.json", "1");
    end_run();
    undo_of(NULL, NULL, &outcomes, NULL);
    assert_tree("a/ a/tasks.json=1 plain/ plain/tasks.json=1 ");
    assert_holds(&outcomes, SPAN("!:.vscode >:plain "));
}

static void writing_again_adds_nothing_and_the_guests_files_are_not_saved(void **state)
{
    AUTO_LISTING struct listing saved = { 0 };
    struct undo_journal journal;
    size_t count = 0;

    do_write("hosts", "0", 0);
    begin_run();
    for (unsigned i = 0; i < 100; i++) {
        do_write("hosts", "1", i);
        do_write("guests", "1", i);
        do_alter("guests", i);
    }
    assert_int_equal(undo_journal_open(bench.record.fd, false, &journal), 0);
    for (const struct undo_entry *entry = NULL; (entry = undo_journal_next(&journal, entry));)
        count++;
    undo_journal_close(&journal);
    assert_int_equal(count, 3);
    assert_int_equal(listing_read(bench.record.fd, RUN_RECORD_UNDO, 0, 0, &saved), 0);
    assert_int_equal(saved.count, 3); /* the journal, its mark and one copy */
}

static void a_damaged_journal_is_read_safely(void **state)
{
    AUTO_BUF struct buf trace = { 0 };
    struct undo_journal journal;
    size_t paths = 0;

    bench.seed = 1;
    begin_run();
    for (unsigned i = 0; i < 60; i++)
        act(16, &trace);
    assert_int_equal(undo_journal_open(bench.record.fd, false, &journal), 0);
    assert_false(undo_journal_is_damaged(&journal));
    for (unsigned round = 0; round < 300; round++) {
        AUTO_FREE char *bytes = malloc(journal.len);
        AUTO_UNDO_MODEL struct undo_model model = { 0 };
        const struct undo_journal copy = { -1, -1, memcpy(bytes, journal.bytes, journal.len), journal.len };

        for (unsigned i = 0; i < 8; i++)
            bytes[pick(MIN(journal.len, 8000))] = "./\0\1\xff"[pick(5)];
        assert_int_equal(undo_model_read(&model, &copy), 0);
        for (size_t i = 0; i < model.name_count; i++)
            if (undo_name_path(model.names[i], UNDO_BEFORE, &trace) == 0 && ++paths)
                assert_false(path_has_dot_dot(buf_string(&trace)));
    }
    assert_true(paths > 300);
    memset(journal.bytes + 16, 0, 64);
    assert_true(undo_journal_is_damaged(&journal));
    undo_journal_close(&journal);
}

#define ON_A_TREE(test) cmocka_unit_test_setup_teardown(test, set_up, leave)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_TREE(what_is_taken_away_is_kept),
        ON_A_TREE(the_hosts_writes_stay),
        ON_A_TREE(what_the_host_wrote_during_the_run_comes_back),
        ON_A_TREE(a_killed_writer_loses_nothing),
        ON_A_TREE(runs_are_undone_one_after_another),
        ON_A_TREE(only_the_named_paths_are_undone),
        ON_A_TREE(past_the_limit_the_guest_goes_on),
        ON_A_TREE(a_log_that_cannot_be_written_says_so),
        ON_A_TREE(holes_and_a_folders_times_come_back),
        ON_A_TREE(no_link_is_followed),
        ON_A_TREE(rebuilt_folders_are_named_or_removed),
        ON_A_TREE(moves_to_and_from_a_rebuilt_folder_are_undone),
        ON_A_TREE(no_control_file_is_planted),
        ON_A_TREE(writing_again_adds_nothing_and_the_guests_files_are_not_saved),
        ON_A_TREE(a_damaged_journal_is_read_safely),
        cmocka_unit_test(random_runs_are_undone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
