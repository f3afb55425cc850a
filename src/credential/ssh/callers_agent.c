#include "credential/ssh/callers_agent.h"

#include "base/clock.h"
#include "base/fd.h"
#include "credential/ssh/agent_protocol.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/key.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

/* A password manager's agent may first ask to be unlocked. */
#define LIST_MAX_MS 60000

int callers_agent_connect(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    if (!span_copy(span_of(path), address.sun_path, sizeof(address.sun_path)))
        return -ENAMETOOLONG;

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : fd_take(&fd);
}

static int ask_for_keys(const char *path, struct buf *bytes, struct span *answer)
{
    static const char request[] = { 0, 0, 0, 1, SSH_AGENT_LIST };
    uint64_t deadline_ms = clock_now_ms() + LIST_MAX_MS;
    AUTO_CLOSE int fd = callers_agent_connect(path);
    int r = fd < 0 ? fd : fd_send_all(fd, span_make(request, sizeof(request)));

    while (r == 0 && (r = fd_await(fd, POLLIN, -1, deadline_ms)) >= 0) {
        ssize_t n = fd_read_some(fd, bytes, SSH_ANSWER_MAX_BYTES);

        if (n == 0 || (n < 0 && !errno_is_transient((int)-n)))
            return n < 0 ? (int)n : -ECONNRESET;
        r = ssh_message_peek(buf_span(bytes), SSH_ANSWER_MAX_BYTES, answer);
    }
    return r;
}

int callers_agent_list_keys(const char *path, struct strv *facts, struct error *error)
{
    AUTO_BUF struct buf bytes = { 0 };
    struct span answer = SPAN("");
    int r = ask_for_keys(path, &bytes, &answer);
    struct ssh_keys keys = ssh_keys_of(answer);
    bool has_keys = keys.left;

    while (ssh_keys_next(&keys)) {
        AUTO_BUF struct buf text = { 0 };

        ssh_key_add_text(&text, keys.key);
        facts->failed |= text.failed;
        strv_printf(facts, SSH_FACT_AGENTS_KEY "=%s", buf_string(&text));
    }
    if (r < 0 || !ssh_keys_are_whole(&keys))
        return error_set(error, r < 0 ? r : -EPROTO,
                         "list the keys of your SSH agent at %s; start one, and check it with 'ssh-add -l'", path);
    return has_keys ? 0 : error_refuse(error, "your SSH agent has no keys, or is locked; add one with ssh-add");
}

const char *callers_agent_next_like(struct strv *facts, struct span blob, size_t *at)
{
    while (*at < facts->count) {
        AUTO_BUF struct buf held = { 0 };
        struct span text = span_of(facts->items[(*at)++]);
        bool is_like = span_eat(&text, SSH_FACT_AGENTS_KEY "=") && ssh_key_from_text(text, &held) &&
                       ssh_key_is_same(buf_span(&held), blob);

        facts->failed |= held.failed;
        if (is_like)
            return text.data;
    }
    return NULL;
}
