#include "gateway/ssh_filter.h"

#include "base/clock.h"
#include "base/fd.h"
#include "credential/hook.h"
#include "credential/ssh/agent_protocol.h"
#include "credential/ssh/judge.h"
#include "gateway/report.h"

#define LENGTH_BYTES sizeof(uint32_t)
#define ONE_BYTE(type) span_make(&(uint8_t){ type }, 1)

/* One connection of the guest's. Its requests are served in order, and the current one stays in `from_guest`. */
struct filtered_client {
    TAILQ_ENTRY(filtered_client) entry;
    struct gateway *gateway;
    int guest_fd, agent_fd;
    struct event *guest_event, *agent_event;
    struct buf from_guest, from_agent;
    struct buf binding;
    enum {
        CLIENT_IDLE,
        CLIENT_WAITING, /* for its turn to ask for a signature */
        CLIENT_ASKING,
    } state;
};

static TAILQ_HEAD(, filtered_client) waiting = TAILQ_HEAD_INITIALIZER(waiting);
static size_t waiting_count;
static struct filtered_client *signing;

static struct span current_request(const struct filtered_client *client)
{
    struct span request = SPAN("");

    ssh_message_peek(buf_span(&client->from_guest), SSH_REQUEST_MAX_BYTES, &request);
    return request;
}

static struct ssh_question question_of(const struct filtered_client *client)
{
    return (struct ssh_question){ &client->gateway->spec, buf_span(&client->binding), clock_wall_ms() / 1000 };
}

/* A socket has room for any one message, so a peer that leaves it none is not reading. */
static bool send_message(int fd, struct span message)
{
    AUTO_BUF struct buf framed = { 0 };

    wire_put_blob(&framed, message);
    return !framed.failed && write(fd, buf_string(&framed), buf_len(&framed)) == (ssize_t)buf_len(&framed);
}

static void stop_waiting(struct filtered_client *client)
{
    TAILQ_REMOVE(&waiting, client, entry);
    waiting_count--;
    client->state = CLIENT_IDLE;
}

static void drop_guest(struct filtered_client *client)
{
    if (client->state == CLIENT_WAITING)
        stop_waiting(client);
    event_drop(&client->guest_event);
    fd_close(&client->guest_fd);
}

static void drop_agent(struct filtered_client *client)
{
    event_drop(&client->agent_event);
    fd_close(&client->agent_fd);
}

/* Ends the current request. */
static void answer(struct filtered_client *client, struct span message)
{
    buf_consume(&client->from_guest, LENGTH_BYTES + current_request(client).len);
    client->state = CLIENT_IDLE;
    if (!send_message(client->guest_fd, message))
        drop_guest(client);
}

static void ask_agent(struct filtered_client *client)
{
    if (!client->agent_event || !send_message(client->agent_fd, current_request(client))) {
        drop_agent(client);
        answer(client, ONE_BYTE(SSH_AGENT_FAILURE));
        return;
    }
    client->state = CLIENT_ASKING;
    event_add_ms(client->agent_event, SSH_FILTER_ANSWER_MAX_MS);
}

/* Returns whether the request may go ahead. */
static bool report(struct gateway *gateway, const struct ssh_verdict *verdict, bool is_allowed)
{
    const struct query server = { .name = verdict->server.host, .port = verdict->server.port };
    const struct hook_fact facts[] = { { "user", span_of(verdict->user) }, { "key", span_of(verdict->key.text) } };
    const struct strv secrets = { (char *[]){ (char *)verdict->secret_name }, verdict->secret_name != NULL };
    const struct record record = { "sign", &server, .reason = is_allowed ? NULL : verdict->refusal.message,
                                   .secrets = &secrets };

    if (!is_allowed)
        report_notice(gateway, "blocked a request to your SSH agent: %s", record.reason);
    return report_facts(gateway, &record, facts, COUNT(facts)) && is_allowed;
}

/* Refusals are always reported. A request is judged again at each step, as an update may come in between. */
static bool may_sign(const struct filtered_client *client, bool is_recorded)
{
    struct ssh_question question = question_of(client);
    struct ssh_verdict verdict;
    bool is_allowed = ssh_judge_request(&question, current_request(client), &verdict);

    return is_allowed && !is_recorded ? true : report(client->gateway, &verdict, is_allowed);
}

static void take_sign_request(struct filtered_client *client)
{
    if (waiting_count == SSH_FILTER_MAX_WAITING) {
        report_limit(client->gateway, "refused a signature: %d wait for your SSH agent, which is the limit",
                     SSH_FILTER_MAX_WAITING);
    } else if (may_sign(client, false)) {
        TAILQ_INSERT_TAIL(&waiting, client, entry);
        waiting_count++;
        client->state = CLIENT_WAITING;
        return;
    }
    answer(client, ONE_BYTE(SSH_AGENT_FAILURE));
}

/*
 * ssh binds every connection, also one that will log in with a key of the guest's own. So a binding is refused in
 * silence, and the reason is given when a signature is asked for. The agent needs a sound one for `ssh-add -h`'s keys.
 */
static void take_binding(struct filtered_client *client)
{
    bool is_first = buf_len(&client->binding) == 0;

    if (is_first)
        buf_add(&client->binding, current_request(client));

    struct ssh_question question = question_of(client);
    if (client->binding.failed)
        drop_guest(client);
    else if (is_first && ssh_judge_binding(&question))
        ask_agent(client);
    else
        answer(client, ONE_BYTE(SSH_AGENT_FAILURE));
}

static void take_request(struct filtered_client *client, struct span request)
{
    static const struct ssh_verdict other = { .refusal = { "a guest can only list keys and ask for signatures; to add "
                                                           "keys of its own, it can start its own ssh-agent" } };
    uint8_t type = (uint8_t)request.data[0];

    if (type == SSH_AGENT_LIST && request.len == 1) {
        ask_agent(client);
    } else if (type == SSH_AGENT_SIGN) {
        take_sign_request(client);
    } else if (ssh_is_binding(request)) {
        take_binding(client);
    } else {
        /* Clients try these two by themselves, and do without. */
        if (type != SSH_AGENT_LIST_OLD && type != SSH_AGENT_EXTENSION)
            report(client->gateway, &other, false);
        answer(client, ONE_BYTE(SSH_AGENT_FAILURE));
    }
}

/* Serves the requests that have come. A client whose guest has gone is freed, unless the agent is signing for it. */
static void advance(struct filtered_client *client)
{
    struct span request;
    int r = 0;

    while (client->guest_fd >= 0 && client->state == CLIENT_IDLE &&
           (r = ssh_message_peek(buf_span(&client->from_guest), SSH_REQUEST_MAX_BYTES, &request)) > 0)
        take_request(client, request);
    if (r < 0 || buf_len(&client->from_guest) > LENGTH_BYTES + SSH_REQUEST_MAX_BYTES) {
        report_limit(client->gateway, "closed a connection to the SSH agent: a request was empty, or over %zu KiB",
                     SSH_REQUEST_MAX_BYTES / KIB);
        drop_guest(client);
    }
    if (client->guest_fd >= 0 || client == signing)
        return;
    drop_agent(client);
    buf_free(&client->from_guest);
    buf_free(&client->from_agent);
    buf_free(&client->binding);
    free(client);
}

static void give_turn(void)
{
    while (!signing && waiting_count) {
        struct filtered_client *client = TAILQ_FIRST(&waiting);

        stop_waiting(client);
        if (may_sign(client, true))
            ask_agent(client);
        else
            answer(client, ONE_BYTE(SSH_AGENT_FAILURE));
        if (client->state == CLIENT_ASKING)
            signing = client;
        advance(client);
    }
}

static void pass_keys(struct filtered_client *client, struct span message)
{
    AUTO_BUF struct buf shown = { 0 };
    AUTO_BUF struct buf list = { 0 };
    struct ssh_keys keys = ssh_keys_of(message);
    uint32_t count = 0;

    while (ssh_keys_next(&keys)) {
        if (!ssh_judge_listed_key(&client->gateway->spec, keys.key))
            continue;
        wire_put_blob(&shown, keys.key);
        wire_put_blob(&shown, keys.comment);
        count++;
    }
    wire_put_u8(&list, SSH_AGENT_KEYS);
    wire_put_u32(&list, count);
    buf_add(&list, buf_span(&shown));
    answer(client,
           ssh_keys_are_whole(&keys) && !shown.failed && !list.failed ? buf_span(&list) : ONE_BYTE(SSH_AGENT_FAILURE));
}

/* `message` is empty if the agent gave none. */
static void take_answer(struct filtered_client *client, struct span message)
{
    uint8_t asked = (uint8_t)current_request(client).data[0];
    bool has_signed = message.len && message.data[0] == SSH_AGENT_SIGNATURE;

    if (asked == SSH_AGENT_LIST) {
        pass_keys(client, message);
    } else if (asked == SSH_AGENT_EXTENSION) {
        /* The filter holds the binding, whether or not the agent knows of such things. */
        answer(client, ONE_BYTE(SSH_AGENT_SUCCESS));
    } else {
        if (message.len && !has_signed)
            report_notice(client->gateway, "your SSH agent would not sign; check its keys with 'ssh-add -l'");
        signing = NULL;
        answer(client, has_signed && may_sign(client, false) ? message : ONE_BYTE(SSH_AGENT_FAILURE));
    }
}

static bool read_more(int fd, struct buf *out)
{
    ssize_t n = fd_read_some(fd, out, 16 * KIB);

    return n > 0 || (n < 0 && errno_is_transient((int)-n));
}

static void on_agent(evutil_socket_t fd, short what, void *context)
{
    struct filtered_client *client = context;
    struct span message = SPAN("");
    int r = what & EV_TIMEOUT || !read_more(fd, &client->from_agent)
                ? -EPIPE
                : ssh_message_peek(buf_span(&client->from_agent), SSH_ANSWER_MAX_BYTES, &message);

    if (r == 0)
        return;
    event_del(client->agent_event);
    if (r < 0) {
        report_notice(client->gateway, "your SSH agent %s; check it with 'ssh-add -l'",
                      what & EV_TIMEOUT ? "did not answer in time, perhaps for want of a touch" : "gave no answer");
        drop_agent(client);
    }
    take_answer(client, r < 0 ? SPAN("") : message);
    buf_clear(&client->from_agent);
    advance(client);
    give_turn();
}

static void on_guest(evutil_socket_t fd, short what, void *context)
{
    struct filtered_client *client = context;

    (void)what;
    if (!read_more(fd, &client->from_guest))
        drop_guest(client);
    advance(client);
    give_turn();
}

void ssh_filter_take(struct gateway *gateway, int guest_fd, int agent_fd)
{
    struct filtered_client *client = calloc(1, sizeof(*client));

    if (!client) {
        report_no_memory(gateway);
        fd_close(&guest_fd);
        fd_close(&agent_fd);
        return;
    }
    *client = (struct filtered_client){ .gateway = gateway, .guest_fd = guest_fd, .agent_fd = agent_fd };
    client->guest_event = event_new(gateway->base, guest_fd, EV_READ | EV_PERSIST, on_guest, client);
    if (agent_fd >= 0)
        client->agent_event = event_new(gateway->base, agent_fd, EV_READ | EV_PERSIST, on_agent, client);
    if (!client->guest_event || event_add(client->guest_event, NULL) < 0) {
        report_no_memory(gateway);
        drop_guest(client);
        advance(client);
    }
}

static bool leads_to(const struct destination *destination, const struct ssh_server *server)
{
    if (destination->at.port != server->port || destination->to_host != server->is_local)
        return false;
    return server->is_local || strcmp(destination->name.text, server->host) == 0 ||
           strcmp(address_text(&destination->at.address).text, server->host) == 0;
}

void ssh_filter_review(struct gateway *gateway, const struct spec *before)
{
    const struct strv *items = &before->options[OPTION_SSH_AGENT];
    struct ssh_server server;

    for (size_t i = 0; i < items->count; i++) {
        if (strv_has(&gateway->spec.options[OPTION_SSH_AGENT], items->items[i]) ||
            !ssh_server_parse(span_of(items->items[i]), &server))
            continue;
        for (struct connection *each = LIST_FIRST(&gateway->connections); each; each = LIST_NEXT(each, entry))
            if (leads_to(&each->destination, &server))
                connection_cut(each);
    }
}
