#include "image/registry/login.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/process.h"
#include "image/caller.h"
#include "image/limits.h"
#include "spec/reference.h"
#include "store/host_program.h"

#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define CREDENTIAL_HELPER_PREFIX "docker-credential-"

#define NOT_FOUND "credentials not found"
#define STATUS_NOT_RUN 127

/* What Docker files Docker Hub's login under. */
#define HUB_KEY "https://index.docker.io/v1/"
#define HUB_HOSTS REFERENCE_DEFAULT_REGISTRY " index.docker.io registry-1.docker.io"
/* A credential helper's user name for an identity token. */
#define TOKEN_USER "<token>"

/* Docker's credential helpers, which run on the host as the caller. A helper's output is never shown. */

/* Starts a credential helper with `server` as its input, and returns the descriptor of its output. */
static int start_helper(struct process *out, const char *path, const char *server, const struct strv *environment)
{
    AUTO_CLOSE int input_fd = -1;
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    char *const argv[] = { (char *)path, "get", NULL };
    int r = fd_make_pipe(&input_fd, &ours);

    if (r == 0)
        r = fd_write_all(ours, span_of(server));
    fd_close(&ours);
    if (r < 0 || (r = fd_make_pipe(&ours, &theirs)) < 0)
        return r;

    struct process_plan plan = {
        path, argv, environment->items, { input_fd, theirs, -1, -1 }, .cannot_run_status = STATUS_NOT_RUN
    };
    r = process_start_bound(out, &plan);
    return r < 0 ? r : fd_take(&ours);
}

static int collect_answer(pid_t pid, int fd, struct buf *out)
{
    uint64_t deadline_ms = clock_now_ms() + LIMIT_CREDENTIAL_HELPER_MS;
    AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, pid, 0);

    if (pid_fd < 0)
        return -errno;
    for (;;) {
        int r = caller_wait(fd, POLLIN, deadline_ms);
        ssize_t n = r < 0 ? r : fd_read_some(fd, out, 4 * KIB);

        if (n == 0)
            return caller_wait(pid_fd, POLLIN, deadline_ms);
        if (n < 0 && n != -EINTR)
            return (int)n;
        if (buf_len(out) > LIMIT_LOGIN_BYTES)
            return -EFBIG;
    }
}

/* Returns 1 with the credential helper's answer in `out`, or 0 if the helper has no login for `server`. */
static int credential_helper_get(const struct spec *spec, const char *name, const char *server, struct buf *out,
                                 struct error *error)
{
    AUTO_STRV struct strv environment = { 0 };
    struct process process = { 0 };
    char file[NAME_MAX + 1], path[PATH_MAX];
    int r = -ENOENT;

    if (strv_add_all(&environment, &spec->source_environment) < 0)
        return error_memory(error);
    if (snprintf(file, sizeof(file), CREDENTIAL_HELPER_PREFIX "%s", name) < (int)sizeof(file) && !strchr(name, '/'))
        r = host_program_prepare(spec, file, &environment, path, error);
    if (r == -ENOENT)
        return error_refuse(error, "%s is not on PATH; install it, or take it out of Docker's config.json", file);
    if (r < 0)
        return r;

    AUTO_CLOSE int fd = start_helper(&process, path, server, &environment);
    r = fd < 0 ? fd : collect_answer(process.pid, fd, out);
    if (r < 0) {
        process_kill_group(&process);
        return error_set(error, r, "get a login from %s; run 'echo %s | %s get' to see why", file, server, file);
    }

    int status = process_wait(&process);
    if (status == 0 || span_contains_nocase(buf_span(out), NOT_FOUND))
        return status == 0;
    return error_refuse(error, "%s failed with status %d; run 'echo %s | %s get' to see why", file,
                        WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), server, file);
}

/* Docker's config.json. */

void login_free(struct login *login)
{
    secret_free(TAKE(login->basic));
    secret_free(TAKE(login->identity_token));
    secret_free(TAKE(login->token));
}

static int keep(struct span value, struct secret **out, struct error *error)
{
    int r = value.len ? secret_new(value, out) : 0;

    return r < 0 ? error_set(error, r, "keep the login in locked memory; raise 'ulimit -l'") : 0;
}

static int keep_pair(struct span user, struct span password, struct login *out, struct error *error)
{
    AUTO_BUF struct buf pair = { 0 };

    if (password.len)
        buf_printf(&pair, "%.*s:%.*s", SPAN_ARG(user), SPAN_ARG(password));
    return pair.failed ? error_memory(error) : keep(buf_span(&pair), &out->basic, error);
}

static bool is_hub(const char *registry)
{
    return strcmp(registry, REFERENCE_DEFAULT_REGISTRY) == 0;
}

/* Finds the registry's entry in a map of Docker's config, whose keys are hosts or URLs. */
static const json_t *find_entry(json_t *entries, const char *registry)
{
    const json_t *exact = json_object_get(entries, is_hub(registry) ? HUB_KEY : registry);

    for (void *at = json_object_iter(entries); at && !exact; at = json_object_iter_next(entries, at)) {
        struct span host = span_of(json_object_iter_key(at));

        if (!span_eat(&host, "https://"))
            span_eat(&host, "http://");
        host = span_until(host, "/");
        if (is_hub(registry) ? span_among_nocase(host, HUB_HOSTS) : span_is_nocase(host, registry))
            return json_object_iter_value(at);
    }
    return exact;
}

static int read_entry(const json_t *entry, const char *path, struct login *out, struct error *error)
{
    AUTO_BUF struct buf pair = { 0 };
    struct span user = json_text(entry, "username"), password = json_text(entry, "password");
    int r;

    if (json_text(entry, "auth").len) {
        if (!base64_decode(&pair, json_text(entry, "auth")) || !span_has(buf_span(&pair), ':'))
            return error_refuse(error, "the login in %s is not USER:PASSWORD in base64; run 'docker login' again",
                                path);
        password = buf_span(&pair);
        user = span_next(&password, ':');
    }
    if ((r = keep_pair(user, password, out, error)) < 0 ||
        (r = keep(json_text(entry, "identitytoken"), &out->identity_token, error)) < 0)
        return r;
    return keep(json_text(entry, "registrytoken"), &out->token, error);
}

static int ask_helper(const struct spec *spec, const char *name, const char *registry, struct login *out,
                      struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    int r = credential_helper_get(spec, name, is_hub(registry) ? HUB_KEY : registry, &text, error);

    if (r <= 0)
        return r;

    AUTO_JSON json_t *answer = json_parse(buf_span(&text));
    if (!json_is_object(answer))
        return error_refuse(error, CREDENTIAL_HELPER_PREFIX "%.100s does not answer in JSON; install it again", name);
    if (span_is(json_text(answer, "Username"), TOKEN_USER))
        return keep(json_text(answer, "Secret"), &out->identity_token, error);
    return keep_pair(json_text(answer, "Username"), json_text(answer, "Secret"), out, error);
}

static bool find_config(const struct spec *spec, char *out)
{
    struct span chosen = span_of(strv_get(&spec->source_environment, "DOCKER_CONFIG"));
    const char *home = spec_caller(spec, "HOME");
    char folder[PATH_MAX];

    return (chosen.len ? path_join(folder, spec_caller(spec, "PWD"), chosen)
                       : home[0] && path_join(folder, home, SPAN(".docker"))) &&
           path_join(out, folder, SPAN("config.json"));
}

int login_find(const struct spec *spec, const char *registry, struct login *out, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };
    char path[PATH_MAX];
    int r = find_config(spec, path) ? file_read(AT_FDCWD, path, &text, LIMIT_LOGIN_BYTES) : -ENOENT;

    if (r < 0)
        return r == -ENOENT ? 0 : error_set(error, r, "read %s; make it a file of yours, or set DOCKER_CONFIG", path);

    struct span content = buf_span(&text);
    span_eat(&content, BYTE_ORDER_MARK);
    if (span_trim(content).len == 0)
        return 0;

    AUTO_JSON json_t *config = json_parse(content);
    if (!json_is_object(config))
        return error_refuse(error, "%s is not valid JSON; mend it, or run 'docker login' again", path);

    const json_t *own_helper = find_entry(json_object_get(config, "credHelpers"), registry);
    struct span helper = own_helper ? json_span(own_helper) : json_text(config, "credsStore");
    if (helper.len && ((r = ask_helper(spec, helper.data, registry, out, error)) < 0 || login_exists(out)))
        return r;
    return read_entry(find_entry(json_object_get(config, "auths"), registry), path, out, error);
}

static bool shows(struct span value, struct span text)
{
    AUTO_BUF struct buf encoded = { 0 };

    percent_encode(&encoded, value);
    return encoded.failed || span_contains(text, value) || span_contains(text, buf_span(&encoded));
}

bool login_shows_in(const struct login *login, struct span text)
{
    if (login->basic) {
        AUTO_BUF struct buf encoded = { 0 };
        struct span password = secret_expose(login->basic);

        base64_encode(&encoded, password);
        span_next(&password, ':');
        if (shows(password, text) || shows(span_until(buf_span(&encoded), "="), text))
            return true;
    }
    return (login->identity_token && shows(secret_expose(login->identity_token), text)) ||
           (login->token && shows(secret_expose(login->token), text));
}
