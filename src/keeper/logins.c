#include "keeper/logins.h"

#include "base/clock.h"
#include "credential/login/host_file.h"
#include "credential/login/tokens.h"
#include "credential/source.h"
#include "keeper/update.h"
#include "proto/view_messages.h"
#include "workspace/paths/marks.h"

#define READING_INTERVAL_MS 1000
/* How long a job may go on in one phase: beyond its own wait for the lock, and beyond a request and its repetition. */
#define LOCKING_MAX_MS (LOGIN_LOCK_WAIT_MS + 5000)
#define HOLDING_MAX_MS (2 * LOGIN_REQUEST_MAX_MS + 10000)
#define SAVING_MAX_MS 60000
#define NOTICE_AFTER_MS 2000
/* No answer is queued for a gateway with this many unread messages. */
#define OUTBOX_MAX_MESSAGES 32
/* The type of both messages between the keeper and a job: that the lock is held, and then the LOGIN_FINISH. */
#define JOB_STEP 16

struct kept_login {
    char *name;
    uint64_t text_hash; /* of the last reading, whose outcome is in the next two fields */
    int reading;
    struct error reading_error;
    unsigned bad_seconds; /* for how long the readings have failed */

    struct job job;
    enum {
        LOCK_NONE,
        LOCK_AWAITED,
        LOCK_HELD,
        LOCK_SAVING,
    } phase;
    uint64_t deadline_ms, notice_ms;
    struct error job_error;

    bool owes[LOGIN_STEP_COUNT]; /* an answer, as soon as the file view has caught up */
};

struct login_job {
    const struct spec *spec;
    const struct path_rules *rules;
    const char *path;
};

static int lock_and_save(void *context, struct buf *answer, struct error *error)
{
    const struct login_job *job = context;
    AUTO(login_lock_release) struct login_lock lock = LOGIN_LOCK_INIT;
    AUTO_MESSAGE struct message message = { 0 };
    struct login_ask ask;
    int r = login_lock_take(&lock, job->spec, job->path, PROCESS_CONTROL_FD, error);

    (void)answer;
    if (r < 0)
        return r;
    if (message_send(PROCESS_CONTROL_FD, JOB_STEP, SPAN(""), NULL, 0) < 0 ||
        message_receive(PROCESS_CONTROL_FD, &message) < 0 || login_ask_get(buf_span(&message.body), &ask) < 0)
        return error_refuse(error, "the refresh was given up");
    /* The new file is to be a source for other sandboxes too, though this one may be ending. */
    if (ask.grant.spent.len && (r = login_lock_save(&lock, &ask.grant, error)) == 0)
        marks_add_sources(job->rules);
    return r;
}

static struct spec_secret *find_secret(const struct sandbox *sandbox, struct span name)
{
    struct spec_secret *secret = spec_find_secret(sandbox->spec, name);

    return secret && secret->kind == SECRET_KIND_login && secret->value ? secret : NULL;
}

static struct kept_login *find_login(const struct logins *logins, struct span name)
{
    FOR_EACH (struct kept_login, login, logins->items, logins->count)
        if (span_is(name, login->name))
            return login;
    return NULL;
}

/* A login that is revoked keeps its entry, as its refresh may be under way. */
static void add_new_logins(struct sandbox *sandbox)
{
    static const struct error short_of_memory = { "the keeper is out of memory, so the sandbox was ended" };
    struct logins *logins = &sandbox->logins;

    FOR_EACH (const struct spec_secret, secret, sandbox->spec->secrets, sandbox->spec->secret_count) {
        if (secret->kind != SECRET_KIND_login || find_login(logins, span_of(secret->name)))
            continue;

        struct kept_login login = { .name = strdup(secret->name), .job.child = HELPER_INIT("the job of its refresh") };
        if (!login.name || !PUSH(logins->items, logins->count, login)) {
            free(login.name);
            loop_abandon(sandbox, &short_of_memory);
        }
        logins->next_reading_ms = clock_now_ms() + READING_INTERVAL_MS;
    }
}

static int take_text(struct sandbox *sandbox, struct spec_secret *secret, struct span text, struct error *error)
{
    AUTO_LOGIN_FILE struct login_file file = { 0 };
    int r = login_file_parse(text, &file, error);

    /* What is left after a logout may be a credential for another host. */
    if (r == 0 && !login_is_in(secret, &file))
        r = error_report(error, -ENOKEY, "it has another kind of login now; start the sandbox again");
    if (r < 0)
        return error_wrap(error, r, "%s", secret->source_detail);
    if ((r = update_rotate(sandbox, secret, text, error)) == 0)
        records_save_rules(sandbox, NULL); /* marks the new file as a source, for other sandboxes */
    return r;
}

/* The file is small and local, and a stamp would miss a second change within a tick of the clock. */
static void read_again(struct sandbox *sandbox, struct kept_login *login)
{
    struct spec_secret *secret = find_secret(sandbox, span_of(login->name));
    AUTO_BUF struct buf text = { 0 };

    if (!secret || life_is_ending(&sandbox->life))
        return;

    int r = source_read_again(sandbox->spec, secret, &text, &login->reading_error);
    uint64_t hash = r < 0 ? 0 : span_hash(SPAN_HASH_START, buf_span(&text));
    if (r < 0)
        login->reading = r;
    else if (hash != login->text_hash || login->reading < 0)
        login->reading = take_text(sandbox, secret, buf_span(&text), &login->reading_error);
    login->text_hash = hash;
}

/* A tool that writes in place leaves its file broken for a moment, which is not worth a word. */
static void read_in_turn(struct sandbox *sandbox, struct kept_login *login)
{
    read_again(sandbox, login);
    login->bad_seconds = login->reading < 0 && find_secret(sandbox, span_of(login->name)) ? login->bad_seconds + 1 : 0;
    if (login->bad_seconds == 2)
        clients_warn(sandbox, "%s cannot follow the host's file: %s", login->name, login->reading_error.message);
}

static void owe(struct sandbox *sandbox, struct kept_login *login, enum login_step step)
{
    read_again(sandbox, login);
    login->owes[step] = true;
}

static void enter_phase(struct kept_login *login, unsigned phase, uint64_t max_ms)
{
    login->phase = phase;
    login->deadline_ms = max_ms ? clock_now_ms() + max_ms : 0;
}

static void begin_locking(struct sandbox *sandbox, struct kept_login *login)
{
    const struct spec_secret *secret = find_secret(sandbox, span_of(login->name));

    login->job_error = (struct error){ "" };
    if (!secret || life_is_ending(&sandbox->life)) {
        error_format(&login->job_error, 0, secret ? "the sandbox is ending" : "it was revoked");
    } else if (job_start(&login->job, lock_and_save,
                         &(struct login_job){ sandbox->spec, &sandbox->guest.rules, secret->source_detail }, NULL, 0,
                         &login->job_error) == 0) {
        enter_phase(login, LOCK_AWAITED, LOCKING_MAX_MS);
        login->notice_ms = clock_now_ms() + NOTICE_AFTER_MS;
        return;
    }
    owe(sandbox, login, LOGIN_LOCK);
}

static void begin_saving(struct sandbox *sandbox, struct kept_login *login, const struct login_ask *ask,
                         struct span body)
{
    if (login->phase == LOCK_HELD) {
        /* The message fits in the socket, and a failure shows in the job's end. */
        message_send(login->job.child.fd, JOB_STEP, body, NULL, 0);
        enter_phase(login, LOCK_SAVING, SAVING_MAX_MS);
        return;
    }
    login->job_error = (struct error){ "" };
    if (ask->grant.spent.len) {
        error_format(&login->job_error, 0, "its lock was lost before the new tokens came; log in again on the host");
        clients_warn(sandbox, "%s: %s", login->name, login->job_error.message);
    }
    owe(sandbox, login, LOGIN_FINISH);
}

bool logins_take_ask(struct sandbox *sandbox, struct span body)
{
    struct login_ask ask;
    struct kept_login *login;

    add_new_logins(sandbox);
    if (login_ask_get(body, &ask) < 0 || !(login = find_login(&sandbox->logins, ask.name)) ||
        (ask.step != LOGIN_READ && (login->phase == LOCK_AWAITED || login->phase == LOCK_SAVING)))
        return false;
    if (ask.step == LOGIN_FINISH)
        begin_saving(sandbox, login, &ask, body);
    else if (ask.step == LOGIN_LOCK && login->phase == LOCK_NONE)
        begin_locking(sandbox, login);
    else
        owe(sandbox, login, ask.step);
    return true;
}

static void hear_job(struct sandbox *sandbox, struct kept_login *login)
{
    AUTO_MESSAGE struct message message = { 0 };
    unsigned phase = login->phase;
    int r = poller_ready(&sandbox->poller, login->job.slot)
                ? helper_receive(&login->job.child, &message, &login->job_error)
                : error_refuse(&login->job_error, "its refresh took too long; check the disk that has its file");

    if (r == 0 && phase == LOCK_AWAITED) {
        enter_phase(login, LOCK_HELD, HOLDING_MAX_MS);
    } else {
        job_kill(&login->job);
        enter_phase(login, LOCK_NONE, 0);
    }
    if (r < 0 && phase == LOCK_SAVING)
        clients_warn(sandbox, "%s: %s", login->name, login->job_error.message);
    if (phase != LOCK_HELD)
        owe(sandbox, login, phase == LOCK_AWAITED ? LOGIN_LOCK : LOGIN_FINISH);
}

static void answer(struct sandbox *sandbox, struct kept_login *login, enum login_step step)
{
    AUTO_MESSAGE struct message message = { .type = GATEWAY_LOGIN_ANSWER };
    const char *problem = login->reading < 0 ? login->reading_error.message : "";

    if (step != LOGIN_READ && !problem[0])
        problem = login->job_error.message;
    if (life_is_ending(&sandbox->life))
        problem = "the sandbox is ending";
    login_answer_put(&message.body, &(struct login_answer){ step, span_of(login->name),
                                                            login->reading == -ENOENT || login->reading == -ENOKEY,
                                                            span_of(problem) });
    /* Without memory, this is tried again in the next turn. */
    login->owes[step] = sandbox->network.gateway.fd >= 0 && gateway_link_send(&sandbox->network.gateway, &message) < 0;
}

static bool can_answer(const struct sandbox *sandbox)
{
    bool view_lags = sandbox->view.needs_update || sandbox->view.awaited == VIEW_UPDATE;

    return sandbox->network.gateway.outbox_count < OUTBOX_MAX_MESSAGES &&
           (!view_lags || life_is_ending(&sandbox->life));
}

static void attend_job(struct sandbox *sandbox, struct kept_login *login)
{
    bool is_ending = life_is_ending(&sandbox->life);

    if ((login->phase == LOCK_AWAITED && is_ending) || (login->phase != LOCK_SAVING && sandbox->network.gateway.fd < 0))
        job_cancel(&login->job);
    if (poller_ready(&sandbox->poller, login->job.slot) || clock_is_due(login->deadline_ms)) {
        hear_job(sandbox, login);
    } else if (is_ending && clock_is_due(login->notice_ms)) {
        login->notice_ms = 0;
        clients_tell(sandbox, HUSHBOX_EVENT_NOTICE, "waiting for the refresh of %s, or the host would be logged out",
                     login->name);
    }
}

static void attend(struct sandbox *sandbox)
{
    struct logins *logins = &sandbox->logins;
    bool reads = clock_is_due(logins->next_reading_ms);

    if (reads)
        logins->next_reading_ms = clock_now_ms() + READING_INTERVAL_MS;
    FOR_EACH (struct kept_login, login, logins->items, logins->count) {
        if (reads)
            read_in_turn(sandbox, login);
        if (login->phase != LOCK_NONE)
            attend_job(sandbox, login);
        for (enum login_step step = 0; step < LOGIN_STEP_COUNT; step++)
            if (login->owes[step] && can_answer(sandbox))
                answer(sandbox, login, step);
    }
}

static void watch(struct sandbox *sandbox)
{
    add_new_logins(sandbox);
    FOR_EACH (struct kept_login, login, sandbox->logins.items, sandbox->logins.count)
        job_watch(&login->job, &sandbox->poller);
}

/* An ask may come after this part's turn. A job's deadlines are long, and are noticed at the next reading. */
static uint64_t deadline(const struct sandbox *sandbox)
{
    FOR_EACH (const struct kept_login, login, sandbox->logins.items, sandbox->logins.count)
        for (enum login_step step = 0; step < LOGIN_STEP_COUNT; step++)
            if (login->owes[step] && can_answer(sandbox))
                return clock_now_ms();
    return sandbox->logins.next_reading_ms;
}

bool logins_are_refreshing(const struct sandbox *sandbox)
{
    FOR_EACH (const struct kept_login, login, sandbox->logins.items, sandbox->logins.count)
        if (login->phase != LOCK_NONE)
            return !life_is_forced(&sandbox->life);
    return false;
}

static void close_logins(struct sandbox *sandbox)
{
    FOR_EACH (struct kept_login, login, sandbox->logins.items, sandbox->logins.count) {
        job_kill(&login->job);
        free(login->name);
    }
    free(sandbox->logins.items);
    sandbox->logins = (struct logins){ 0 };
}

const struct loop_part logins_part = {
    .until = LIFE_LOGGING, .watch = watch, .deadline = deadline, .attend = attend, .close = close_logins
};
