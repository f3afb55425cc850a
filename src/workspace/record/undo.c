#include "workspace/record/undo.h"

#include "base/fd.h"
#include "workspace/record/undo_choice.h"
#include "workspace/record/undo_clear.h"
#include "workspace/record/undo_put_back.h"

#include <stdio.h>
#include <sys/file.h>
#include <time.h>

/* Beside the records: when each `undo` began and ended, so that what it restored is not taken for the host's work. */
#define TIMES_FILE "../undone"
#define TIMES_MAX_COUNT 4096
#define LONGEST_TICK_MS 20

void undo_result_free(struct undo_result *result)
{
    FOR_EACH (struct undo_outcome, outcome, result->outcomes, result->count) {
        free(outcome->path);
        free(outcome->from);
        free(outcome->why);
        free(outcome->saved);
    }
    free(result->outcomes);
    free(result->kept);
    *result = (struct undo_result){ 0 };
}

static void undoing_free(struct undoing *undoing)
{
    undo_steps_free(&undoing->steps);
    buf_free(&undoing->path);
    judge_free(undoing->judge);
    path_rules_free(&undoing->rules);
    FOR_EACH (struct undo_move, move, undoing->moves, undoing->move_count)
        free(move->path);
    free(undoing->moves);
    free(undoing->leftovers);
}

/* A live writer may be about to take the step, and is given a moment. */
static void settle_pending(struct undoing *undoing, bool is_running)
{
    const struct undo_journal *journal = &undoing->steps.journal;
    struct stat status;

    for (struct undo_entry *step = NULL; (step = undo_journal_next(journal, step));) {
        if (!undo_entry_has(step, UNDO_PENDING))
            continue;

        bool has_happened = undo_journal_has_happened(journal, step, UNDO_DEAD_SLACK_NS, undoing->ended_ns, &status);
        if (!has_happened && is_running) {
            nanosleep(&(struct timespec){ .tv_nsec = UNDO_DEAD_SLACK_NS }, NULL);
            has_happened = undo_journal_has_happened(journal, step, UNDO_LIVE_SLACK_NS, 0, &status);
        }
        undo_journal_settle(journal, step, has_happened ? &status : NULL);
    }
}

static int open_judge(struct undoing *undoing, struct error *error)
{
    const struct strv *shares = &undoing->request->record->shares;
    AUTO_STRV struct strv readable = { 0 };
    int r = strv_add_all(&undoing->rules.caller, undoing->request->caller);

    for (size_t i = 0; i < shares->count && r == 0; i++)
        r = path_rules_add_share(&undoing->rules, &(struct path_share){ shares->items[i], .is_writable = true });
    return r < 0 ? error_memory(error) : judge_open(&undoing->rules, &readable, &undoing->judge, error);
}

static void read_periods(struct undoing *undoing, int fd)
{
    const off_t max_bytes = TIMES_MAX_COUNT * sizeof(struct undo_period), size = lseek(fd, 0, SEEK_END);

    if (size > 0 && lseek(fd, MAX(size - max_bytes, 0), SEEK_SET) >= 0)
        fd_read_all(fd, &undoing->steps.periods, 2 * (size_t)max_bytes);
}

/* Waits until the clock that files get their times from has passed, so that the period has no write of the host's. */
static int64_t await_next_tick(void)
{
    int64_t now_ns = undo_now_ns();

    for (unsigned waited_ms = 0; waited_ms < LONGEST_TICK_MS; waited_ms++) {
        struct timespec coarse;

        clock_gettime(CLOCK_REALTIME_COARSE, &coarse);
        if (coarse.tv_sec * 1000000000 + coarse.tv_nsec > now_ns)
            break;
        nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL);
    }
    return now_ns;
}

static int compare_outcomes(const void *a, const void *b)
{
    const struct undo_outcome *x = a, *y = b;
    const unsigned char *p = (const unsigned char *)x->path, *q = (const unsigned char *)y->path;

    for (; *p && *p == *q; p++)
        q++;
    if (*p == *q)
        return (int)x->deed - (int)y->deed;
    return (*p == '/' ? 1 : *p * 2) - (*q == '/' ? 1 : *q * 2);
}

static int undo_locked(struct undoing *undoing, struct error *error)
{
    const struct run_record *record = undoing->request->record;
    struct undo_steps *steps = &undoing->steps;
    bool is_running = run_record_is_running(record);
    int r = undo_journal_open(record->fd, false, &steps->journal);

    if (r < 0)
        return r == -ENOENT ? 0 : error_set(error, r, "read the undo log in %s", record->path);
    undoing->result->has_gaps |= undo_journal_is_damaged(&steps->journal);
    undoing->ended_ns = is_running ? 0 : (int64_t)record->ended_ns;
    settle_pending(undoing, is_running);
    if (undo_model_read(&steps->model, &steps->journal) < 0)
        return error_memory(error);
    if ((r = open_judge(undoing, error)) < 0)
        return r;

    AUTO_CLOSE int times_fd = openat(record->fd, TIMES_FILE, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    struct undo_period period = { await_next_tick() };
    read_periods(undoing, times_fd);
    undo_choose(undoing);
    undo_clear(undoing);
    undo_put_back(undoing);
    r = undo_steps_finish(steps);
    period.ended_ns = await_next_tick();
    fd_write_all(times_fd, span_make(&period, sizeof(period)));

    if (steps->kept_fd >= 0 &&
        asprintf(&undoing->result->kept, "%s/" RUN_RECORD_KEPT "/%u", record->path, steps->kept_number) < 0) {
        undoing->result->kept = NULL;
        return error_memory(error);
    }
    SORT(undoing->result->outcomes, undoing->result->count, compare_outcomes);
    if (r < 0)
        return error_set(error, r, "write the restored files to the disk");
    return undoing->failure ? error_memory(error) : 0;
}

int undo_run(const struct undo_request *request, struct undo_result *out, struct error *error)
{
    AUTO(undoing_free) struct undoing undoing = { UNDO_STEPS_INIT, request, out };
    AUTO_CLOSE int lock_fd = openat(request->record->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    if (lock_fd < 0 || flock(lock_fd, LOCK_EX) < 0 || fstat(lock_fd, &status) < 0)
        return error_set(error, -errno, "lock %s", request->record->path);
    out->has_gaps = status.st_mode & RUN_RECORD_HAS_GAPS;
    undoing.steps.record = request->record;
    undoing.steps.sets_owners = request->sets_owners;
    return undo_locked(&undoing, error);
}
