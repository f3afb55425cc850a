#include "gateway/login/refresh.h"

#include "base/clock.h"
#include "base/process.h"
#include "credential/minted/table.h"
#include "gateway/http/own_request.h"
#include "gateway/report.h"

/* The host's tool takes no lock. If it has just spent the token, it needs a moment to save the new one. */
#define HOST_SAVES_WITHIN_MS 1000

struct login_refresh {
    struct destination destination;
    struct oauth_wish wish;
    struct buf spent; /* the refresh token of the last request */
    unsigned request_count;
    uint64_t old_end_ms; /* when the access token that is being replaced expires */
    struct oauth_reply reply;
    struct event *pause;
    /* The outcome, as in a waiter, if it is a failure. */
    unsigned status;
    bool is_refusal;
    struct buf text;
};

struct gateway_login {
    SLIST_ENTRY(gateway_login) entry;
    struct gateway *gateway;
    char *name;
    uint64_t known_version; /* of the last access token that the guest was given, or was refused with */
    uint64_t known_end_ms;  /* when that expires, if the server has said so; the file may have no place for it */
    bool is_present;        /* in the spec. An entry stays after a revocation, as its refresh may be under way */
    bool is_reading;
    struct login_refresh *refresh; /* or NULL */
    /* A ring of the times at which the access tokens expire that this sandbox has had replaced. */
    uint64_t former_ends_ms[LOGIN_FORMER_TOKENS];
    size_t former_count;
    LIST_HEAD(, login_waiter) waiters;
};

static SLIST_HEAD(, gateway_login) logins;

static struct gateway_login *find_login(struct span name)
{
    struct gateway_login *login = SLIST_FIRST(&logins);

    while (login && !span_is(name, login->name))
        login = SLIST_NEXT(login, entry);
    return login;
}

static const struct spec_secret *secret_of(const struct gateway_login *login)
{
    const struct spec_secret *secret = spec_find_secret(&login->gateway->spec, span_of(login->name));

    return secret && secret->kind == SECRET_KIND_login && secret->value ? secret : NULL;
}

uint64_t refresh_token_version(const struct spec_secret *secret)
{
    const struct secret_part *part = login_part(secret, TOKEN_ACCESS);

    return part ? span_hash(SPAN_HASH_START, secret_expose(part->value)) : 0;
}

static void note_known(struct gateway_login *login, const struct spec_secret *secret, uint64_t end_ms)
{
    login->known_version = refresh_token_version(secret);
    login->known_end_ms = end_ms;
}

static uint64_t end_of_token(const struct gateway_login *login, const struct spec_secret *secret,
                             const struct login_file *file, uint64_t now_ms)
{
    if (login->known_end_ms && login->known_version == refresh_token_version(secret))
        return login->known_end_ms;
    return now_ms + oauth_seconds_left(file, now_ms) * 1000ULL;
}

void refresh_meet_logins(struct gateway *gateway)
{
    struct gateway_login *login;

    FOR_EACH (const struct spec_secret, secret, gateway->spec.secrets, gateway->spec.secret_count) {
        if (secret->kind != SECRET_KIND_login || find_login(span_of(secret->name)))
            continue;
        if (!(login = calloc(1, sizeof(*login))) || !(login->name = strdup(secret->name)))
            report_fatal("the gateway is short of memory");
        login->gateway = gateway;
        SLIST_INSERT_HEAD(&logins, login, entry);
    }
    for (login = SLIST_FIRST(&logins); login; login = SLIST_NEXT(login, entry)) {
        const struct spec_secret *secret = secret_of(login);

        if (secret && !login->is_present)
            note_known(login, secret, 0);
        login->is_present = secret;
    }
}

void refresh_note_refusal(const struct spec_secret *secret, uint64_t version)
{
    struct gateway_login *login = find_login(span_of(secret->name));

    if (login && version == refresh_token_version(secret) && version != login->known_version)
        note_known(login, secret, 0);
}

void refresh_end_sandbox(const char *why)
{
    const struct gateway_login *login = SLIST_FIRST(&logins);

    while (login && !login->refresh)
        login = SLIST_NEXT(login, entry);
    if (!login)
        report_fatal(why);
    message_send(PROCESS_CONTROL_FD, GATEWAY_FATAL, span_of(why), NULL, 0);
}

static void ask_keeper(const struct gateway_login *login, enum login_step step, const struct login_grant *grant)
{
    struct login_ask ask = { step, span_of(login->name) };
    AUTO_BUF struct buf body = { 0 };

    if (grant)
        ask.grant = *grant;
    login_ask_put(&body, &ask);
    if (body.failed)
        report_fatal("the gateway is short of memory");
    message_send(PROCESS_CONTROL_FD, GATEWAY_LOGIN_ASK, buf_span(&body), NULL, 0);
}

void refresh_leave(struct login_waiter *waiter)
{
    if (waiter->is_listed)
        LIST_REMOVE(waiter, entry);
    waiter->is_listed = false;
}

static void wake(struct gateway_login *login, bool after_refresh, unsigned status, bool is_refusal,
                 const struct buf *text)
{
    for (struct login_waiter *waiter = LIST_FIRST(&login->waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, entry);
        if (waiter->awaits_refresh != after_refresh)
            continue;
        refresh_leave(waiter);
        waiter->status = status;
        waiter->is_refusal = is_refusal;
        buf_add(&waiter->text, buf_span(text));
        waiter->text.failed |= text->failed;
        waiter->call->gateway->resume(waiter->call);
    }
}

static void enlist(struct gateway_login *login, struct login_waiter *waiter, bool awaits_refresh)
{
    waiter->is_listed = true;
    waiter->awaits_refresh = awaits_refresh;
    LIST_INSERT_HEAD(&login->waiters, waiter, entry);
}

bool refresh_await_reading(struct login_waiter *waiter)
{
    struct gateway_login *login = find_login(span_of(waiter->call->secret->name));

    if (!login)
        return false;
    enlist(login, waiter, false);
    if (!login->is_reading)
        ask_keeper(login, LOGIN_READ, NULL);
    login->is_reading = true;
    return true;
}

/* A file that is only broken may be half written, so its last tokens go on being used. */
static void take_reading(struct gateway_login *login, const struct login_answer *answer)
{
    AUTO_BUF struct buf text = { 0 };

    if (answer->is_logged_out)
        buf_printf(&text, "the host is logged out of %s: %.*s", login->name, SPAN_ARG(answer->problem));
    login->is_reading = false;
    wake(login, false, answer->is_logged_out ? 401 : 0, true, &text);
}

static void read_again(evutil_socket_t fd, short what, void *login)
{
    (void)fd, (void)what;
    ask_keeper(login, LOGIN_LOCK, NULL);
}

bool refresh_await_tokens(struct login_waiter *waiter, const struct destination *destination, struct oauth_wish *wish)
{
    struct gateway_login *login = find_login(span_of(waiter->call->secret->name));

    if (login && !login->refresh) {
        AUTO_FREE struct login_refresh *refresh = calloc(1, sizeof(*refresh));

        if (!refresh || !(refresh->pause = evtimer_new(login->gateway->base, read_again, login)))
            return false;
        refresh->destination = *destination;
        refresh->wish = *wish;
        *wish = (struct oauth_wish){ 0 };
        login->refresh = TAKE(refresh);
        ask_keeper(login, LOGIN_LOCK, NULL);
    }
    if (login)
        enlist(login, waiter, true);
    return login;
}

static void set_refusal(struct gateway_login *login, unsigned status, const char *cause, struct span detail)
{
    struct login_refresh *refresh = login->refresh;

    refresh->status = status;
    refresh->is_refusal = true;
    buf_clear(&refresh->text);
    buf_printf(&refresh->text, "%s was not refreshed: %s%.*s", login->name, cause, SPAN_ARG(detail));
}

static void give_up(struct gateway_login *login, unsigned status, const char *cause, struct span detail)
{
    set_refusal(login, status, cause, detail);
    ask_keeper(login, LOGIN_FINISH, NULL);
}

static void save(struct gateway_login *login)
{
    const struct oauth_reply *reply = &login->refresh->reply;
    struct login_grant grant = { .spent = buf_span(&login->refresh->spent),
                                 .lifetime_seconds = reply->lifetime_seconds,
                                 .refresh_lifetime_seconds = reply->refresh_lifetime_seconds };

    for (size_t i = 0; i < TOKEN_COUNT; i++)
        grant.tokens[i] = buf_span(&reply->tokens[i]);
    login->former_ends_ms[login->former_count++ % LOGIN_FORMER_TOKENS] = login->refresh->old_end_ms;
    ask_keeper(login, LOGIN_FINISH, &grant);
}

static void take_reply(void *context, unsigned status, struct span body)
{
    struct gateway_login *login = context;
    struct login_refresh *refresh = login->refresh;
    bool is_success = status / 100 == 2;

    refresh->status = 0;
    buf_clear(&refresh->text);
    if (is_success && oauth_read_reply(body, clock_wall_ms(), &refresh->reply)) {
        save(login);
        return;
    }
    oauth_reply_free(&refresh->reply);
    if (!is_success && status < 400) {
        give_up(login, 502, status ? "the server answered with a redirect" : "the request failed", SPAN(""));
        return;
    }
    /* GitHub reports a bad token with the status 200. */
    refresh->status = is_success ? 400 : status;
    refresh->is_refusal = false;
    oauth_write_error(body, &refresh->text);
    if (refresh->status <= 403 && refresh->request_count == 1)
        event_add_ms(refresh->pause, HOST_SAVES_WITHIN_MS);
    else
        ask_keeper(login, LOGIN_FINISH, NULL);
}

/* The rules may have changed since the guest asked, and the guest may never have the answer that they would audit. */
static bool judge_request(struct gateway_login *login, const struct spec_secret *secret)
{
    const struct policy *policy = &login->gateway->spec.policy;
    struct query query = destination_query(&login->refresh->destination);
    AUTO_URL_PATH struct url_path path = { 0 };
    AUTO_STRV struct strv names = { 0 };
    bool is_bound = false;

    if (url_path_parse(buf_span(&login->refresh->wish.path), &path) < 0 || strv_add(&names, span_of(login->name)) < 0)
        return false;
    query.method = "POST";
    query.path = &path;
    for (size_t i = 0; i < secret->target_count; i++)
        is_bound |= policy_target_binds(policy, &policy->rules[secret->targets[i]], &query);
    return is_bound &&
           report_decision(login->gateway, &(struct record){ "refresh", &query, gateway_decide(login->gateway, &query),
                                                             .secrets = &names });
}

static void send_request(struct gateway_login *login, const struct spec_secret *secret, const struct login_file *file)
{
    struct login_refresh *refresh = login->refresh;
    const char *host = refresh->destination.name.text;
    AUTO_BUF struct buf text = { 0 };

    buf_clear(&refresh->spent);
    login_file_get(file, TOKEN_REFRESH, &refresh->spent);
    if (!oauth_is_endpoint(&login->gateway->spec, secret, file, host, &refresh->wish, &text)) {
        give_up(login, 403, "its refresh token goes only to ", buf_span(&text));
    } else if (!buf_len(&refresh->spent)) {
        give_up(login, 401, "the host's file has no refresh token now", SPAN(""));
    } else if (!judge_request(login, secret)) {
        give_up(login, 403, "the rules have changed, or the audit cannot be written", SPAN(""));
    } else {
        buf_clear(&text);
        oauth_write_request(file, host, &refresh->wish, &text);
        refresh->request_count++;
        refresh->old_end_ms = end_of_token(login, secret, file, clock_wall_ms());
        if (text.failed || !own_request_send(login->gateway, &refresh->destination, buf_span(&text),
                                             LOGIN_REQUEST_MAX_MS, take_reply, login))
            give_up(login, 502, "the gateway is short of memory", SPAN(""));
    }
}

/* After a refusal, whether the file has another refresh token than the one that was sent. */
static bool has_new_token(const struct login_refresh *refresh, const struct login_file *file)
{
    AUTO_BUF struct buf token = { 0 };

    login_file_get(file, TOKEN_REFRESH, &token);
    return !span_equal(buf_span(&token), buf_span(&refresh->spent));
}

/* The file's token is news to the guest; or one more refresh would make the scrubber forget a token that is valid. */
static bool is_answered_from_file(const struct gateway_login *login, const struct spec_secret *secret,
                                  const struct login_file *file)
{
    uint64_t now_ms = clock_wall_ms();

    return login_part(secret, TOKEN_ACCESS) && end_of_token(login, secret, file, now_ms) > now_ms &&
           (refresh_token_version(secret) != login->known_version ||
            login->former_ends_ms[login->former_count % LOGIN_FORMER_TOKENS] > now_ms);
}

static void take_lock(struct gateway_login *login, const struct login_answer *answer)
{
    const struct spec_secret *secret = secret_of(login);
    AUTO_LOGIN_FILE struct login_file file = { 0 };
    bool is_repeat = login->refresh->request_count;

    if (!secret || login_file_parse(secret_expose(secret->value), &file, NULL) < 0)
        give_up(login, 403, secret ? "the gateway is short of memory" : "it was revoked", SPAN(""));
    else if (answer->is_logged_out)
        give_up(login, 401, "the host is logged out: ", answer->problem);
    else if (is_repeat ? !has_new_token(login->refresh, &file) : is_answered_from_file(login, secret, &file))
        ask_keeper(login, LOGIN_FINISH, NULL);
    else if (answer->problem.len)
        give_up(login, 503, "", answer->problem);
    else
        send_request(login, secret, &file);
}

static void write_answer(struct gateway_login *login, const struct spec_secret *secret)
{
    struct login_refresh *refresh = login->refresh;
    struct span access = buf_span(&refresh->reply.tokens[TOKEN_ACCESS]);
    AUTO_LOGIN_FILE struct login_file file = { 0 };
    const struct minted *minted = NULL;
    uint64_t now_ms = clock_wall_ms();
    uint32_t seconds = refresh->reply.lifetime_seconds;
    int r = login_file_parse(secret_expose(secret->value), &file, NULL);

    /* Some files, such as gcloud's, keep only the refresh token. */
    if (r == 0 && !login_part(secret, TOKEN_ACCESS))
        r = minted_add(&(struct minted){ MINTED_TOKEN, login->name, SPAN(""), access,
                                         .expires = seconds ? now_ms / 1000 + seconds : 0 },
                       &minted);
    if (r < 0) {
        set_refusal(login, 502, "the server gave no access token, or the gateway has no room for it", SPAN(""));
        return;
    }
    refresh->status = 200;
    refresh->is_refusal = false;
    oauth_write_answer(secret, &file, &refresh->reply, minted ? minted->placeholder : SPAN(""), now_ms, &refresh->text);
    /* The file's expiry is then still the old token's, by which each new one would count as expired. */
    if (!seconds && access.len)
        seconds = OAUTH_USUAL_LIFETIME_SECONDS;
    if (seconds || login->known_version != refresh_token_version(secret))
        note_known(login, secret, seconds ? now_ms + seconds * 1000ULL : 0);
}

static void take_finish(struct gateway_login *login, const struct login_answer *answer)
{
    struct login_refresh *refresh = login->refresh;
    const struct spec_secret *secret = secret_of(login);

    if (!refresh->status && (!secret || answer->problem.len))
        set_refusal(login, 502, secret ? "" : "it was revoked", answer->problem);
    else if (!refresh->status)
        write_answer(login, secret);
    /* The tool's own advice is to log in, which inside the sandbox would not mend the host's file. */
    if (!refresh->is_refusal && (refresh->status == 400 || refresh->status == 401))
        report_notice(login->gateway, "the server refused to refresh %s; log in again with the tool, on the host",
                      login->name);
    wake(login, true, refresh->status, refresh->is_refusal, &refresh->text);
    oauth_wish_free(&refresh->wish);
    oauth_reply_free(&refresh->reply);
    event_drop(&refresh->pause);
    buf_free(&refresh->spent);
    buf_free(&refresh->text);
    free(TAKE(login->refresh));
}

void refresh_take_answer(struct span body)
{
    struct login_answer answer;
    struct gateway_login *login = login_answer_get(body, &answer) < 0 ? NULL : find_login(answer.name);

    if (login && answer.step == LOGIN_READ)
        take_reading(login, &answer);
    else if (login && login->refresh)
        (answer.step == LOGIN_LOCK ? take_lock : take_finish)(login, &answer);
}
