/* The keeper's half of --host. Only the other machine is probed for what it can enforce. */
#include "backend/remote/keeper.h"
#include "backend/ssh/caller.h"
#include "backend/ssh/slot.h"
#include "base/fd.h"
#include "base/text.h"
#include "store/folder.h"

#include <sys/socket.h>

struct ssh_guest {
    struct remote_guest shared;
    char id[FOLDER_NAME_BYTES + 1];
    int slot_fd;
    bool stays_until_fetched; /* see REMOTE_RETURNS */
    bool has_ended;
    struct error why; /* why the guest ended, as the other machine reports it */
};

/* The other machine is told only the forwarded options, the workspace's path and the ports of host:PORT rules. */
static bool is_forwarded(const struct spec *spec, enum option_id id)
{
    /* A fork's "from" is only the local name of its source, which means nothing on the other machine. */
    return option_traits[id].is_forwarded && !(id == OPTION_FROM && spec_get(spec, OPTION_FORK));
}

static int ssh_plan(struct guest *guest, bool for_real, struct error *error)
{
    const struct spec *spec = guest->spec;
    const struct backend_keeper *relayed = backend_keeper_of(backend_named(spec_get(spec, OPTION_BACKEND)));
    struct ssh_guest *ssh = remote_guest_new(guest, sizeof(*ssh), SSH_HELPER);
    int r;

    if (!ssh)
        return error_memory(error);
    ssh->slot_fd = -1;
    for (size_t i = 0; i < spec->mount_count; i++)
        if (spec->mounts[i].source[0] == '/')
            return error_refuse(error,
                                "-v %s is a path of this machine, and --host takes only the workspace along; put it "
                                "in that, or use a named volume",
                                spec->mounts[i].source);
    if ((relayed->check_relayed && (r = relayed->check_relayed(spec, error)) < 0) ||
        (r = remote_guest_plan_copy(guest, for_real, error)) < 0)
        return r;
    /* The other machine mounts the copy with -v, whose parts a colon separates. */
    if (strchr(ssh->shared.copy.path, ':'))
        return error_refuse(error, "--host cannot share %s, as its path has a colon; rename it", ssh->shared.copy.path);
    if (ssh->shared.copy.path[0])
        return remote_guest_choose_folder(guest, "/", error);
    span_copy(span_of(spec_get(spec, OPTION_WORKDIR) ? spec_get(spec, OPTION_WORKDIR) : "as there"), guest->folder,
              sizeof(guest->folder));
    return 0;
}

static void ssh_describe(const struct guest *guest, struct buf *out)
{
    const struct spec *spec = guest->spec;

    buf_printf(out, "host: %s, which was not asked what it can enforce\n", spec_get(spec, OPTION_HOST));
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        for (size_t i = 0; i < spec->options[id].count && is_forwarded(spec, id); i++) {
            buf_printf(out, "  %-11s ", option_table[id].name);
            text_add_plain(out, span_of(spec->options[id].items[i]));
            buf_add_char(out, '\n');
        }
    }
    buf_add_string(out, "files:\n");
    remote_guest_describe_copy(guest, out);
}

static int choose_id(struct guest *guest, uint32_t *flags, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct ssh_guest *ssh = guest->state;
    char left_id[FOLDER_NAME_BYTES + 1] = "";
    int r;

    if (spec->storage.is_named) {
        ssh->stays_until_fetched = guest->is_fleeting && ssh->shared.copy.returns;
        *flags |= REMOTE_NAMED | (ssh->stays_until_fetched ? REMOTE_RETURNS : 0) |
                  (guest->is_fleeting ? REMOTE_FLEETING : 0) |
                  (faccessat(guest->data_fd, SSH_MARK, F_OK, 0) == 0 ? REMOTE_AGAIN : 0);
        span_copy(span_of(spec->storage.folder), ssh->id, sizeof(ssh->id));
        ssh->shared.copy.folder_fd = guest->data_fd;
        r = file_replace(guest->data_fd, SSH_MARK, span_of(spec_get(spec, OPTION_HOST)), 0600);
        return r < 0 ? error_set(error, r, "record the sandbox's host; free some space in the store") : 0;
    }
    if (!ssh->shared.copy.path[0])
        return (r = folder_choose_name(ssh->id)) < 0 ? error_set(error, r, "choose a name") : 0;
    ssh->shared.copy.folder_fd = ssh->slot_fd = slot_take(spec, ssh->shared.copy.path, ssh->id, left_id, error);
    if (left_id[0])
        strv_printf(&guest->warnings,
                    "not all changes of an earlier run came back; they stay in the volume " REMOTE_VOLUME_PREFIX
                    "%s on %s, until 'hushbox volume rm' there",
                    left_id, ssh->shared.remote.peer);
    return MIN(ssh->slot_fd, 0);
}

static int send_workspace(struct guest *guest, struct error *error)
{
    struct ssh_guest *ssh = guest->state;
    uint32_t flags =
        (ssh->shared.copy.path[0] ? REMOTE_WORKSPACE : 0) | (spec_needs_trust_files(guest->spec) ? REMOTE_TRUST : 0);
    struct reader answer;
    int r = choose_id(guest, &flags, error);
    struct remote_request request = { .flags = flags, .id = span_of(ssh->id) };

    if (r < 0 || (r = remote_ask_hushbox(&ssh->shared.remote, REMOTE_OPEN, &request, &answer, error)) < 0)
        return r;
    return remote_guest_push_first(guest, !(flags & REMOTE_AGAIN), error);
}

static void list_options(const struct guest *guest, struct strv *out)
{
    const struct ssh_guest *ssh = guest->state;
    const struct spec *spec = guest->spec;
    const struct policy *policy = &spec->policy;

    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        for (size_t i = 0; i < spec->options[id].count && is_forwarded(spec, id); i++)
            strv_printf(out, "%s=%s", option_table[id].name, spec->options[id].items[i]);
    if (ssh->shared.copy.path[0])
        strv_printf(out, "volume=" REMOTE_VOLUME_PREFIX "%s:%s:%s", ssh->id, ssh->shared.copy.path,
                    spec->workspace_mode == WORKSPACE_READ_ONLY ? "ro" : "rw");
    if (ssh->shared.copy.path[0] || spec_get(spec, OPTION_WORKDIR))
        strv_printf(out, "workdir=%s", guest->folder);
    /* These rules open nothing on the other machine: they only have the guest's localhost listen. */
    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count)
        if (rule->kind == RULE_HOST && rule->role != ROLE_DENY)
            strv_printf(out, "allow=%shost:%u-%u", rule->udp ? "udp:" : "", rule->ports[0].first, rule->ports[0].last);
}

static int start_there(struct guest *guest, struct error *error)
{
    struct ssh_guest *ssh = guest->state;
    AUTO(remote_facts_free) struct remote_facts facts = { 0 };
    AUTO_STRV struct strv options = { 0 };
    struct reader answer;

    list_options(guest, &options);
    if (options.failed)
        return error_memory(error);

    int r = remote_ask_hushbox(&ssh->shared.remote, REMOTE_START, &(struct remote_request){ .options = options },
                               &answer, error);
    if (r < 0)
        return r;
    if (!remote_get_facts(&answer, &facts) || !backend_named(facts.backend))
        return error_refuse(error, "%s sent nonsense about its guest; check hushbox there", ssh->shared.remote.peer);
    guest->uid = facts.uid;
    guest->gid = facts.gid;
    guest->capture.redirect_errno = facts.redirect_errno;
    guest->has_one_id = facts.has_one_id;
    guest->confined_by = backend_named(facts.backend);
    guest->takes_promises = facts.takes_promises;
    guest->caches_writes = facts.caches_writes;
    memcpy(guest->home, facts.home, sizeof(guest->home));
    memcpy(guest->folder, facts.folder, sizeof(guest->folder));
    guest->storage->has_root = facts.has_root;
    strv_free(&guest->storage->image);
    if (strv_add_all(&guest->storage->image, &facts.image) < 0 ||
        strv_add_all(&guest->variables, &facts.variables) < 0 || strv_add_all(&guest->protected, &facts.protected) < 0)
        return error_memory(error);
    return 0;
}

static int ssh_start(struct guest *guest, struct error *error)
{
    struct ssh_guest *ssh = guest->state;
    struct remote *remote = &ssh->shared.remote;
    int r;

    remote->notices = &guest->notices;
    remote->warnings = &guest->warnings;
    remote_guest_begin_start(guest);
    if ((r = ssh_connect(remote, spec_get(guest->spec, OPTION_HOST), &guest->spec->caller, guest->spec, error)) < 0 ||
        (r = send_workspace(guest, error)) < 0 || (r = start_there(guest, error)) < 0 ||
        (r = workspace_copy_mark_unfetched(&ssh->shared.copy, error)) < 0 ||
        (r = remote_guest_end_start(guest, error)) < 0)
        return r;
    guest->attention_fd = fcntl(remote->fds[REMOTE_CONTROL_STREAM], F_DUPFD_CLOEXEC, 0);
    return guest->attention_fd < 0 ? error_set(error, -errno, "open the channel") : 0;
}

static int ssh_await_start(struct guest *guest, struct error *error)
{
    return remote_hear(&((struct ssh_guest *)guest->state)->shared.remote, error);
}

/* Losing the connection is no failure here: the channel ends too, but only after the guest's last output. */
static int ssh_attend(struct guest *guest, struct error *error)
{
    if (remote_hear(&((struct ssh_guest *)guest->state)->shared.remote, error) < 0)
        fd_close(&guest->attention_fd);
    return 0;
}

/* Every kill comes as FRAME_MEMORY_KILLS. */
static uint64_t ssh_memory_kills(const struct guest *guest)
{
    (void)guest;
    return 0;
}

/* Returns once the guest has no process left. */
static int end_there(struct ssh_guest *ssh, struct error *error)
{
    struct reader answer;

    if (ssh->has_ended)
        return 0;
    shutdown(ssh->shared.remote.fds[REMOTE_GUEST_STREAM], SHUT_RDWR);

    int r = remote_ask_hushbox(&ssh->shared.remote, REMOTE_END, &(struct remote_request){ 0 }, &answer, error);
    if (r == 0 && answer.rest.len)
        error_format(&ssh->why, 0, "on %s: %.*s", ssh->shared.remote.peer, SPAN_ARG(answer.rest));
    ssh->has_ended = r == 0;
    return r;
}

static bool ssh_explain_loss(struct guest *guest, struct error *why)
{
    struct ssh_guest *ssh = guest->state;

    if (end_there(ssh, why) < 0)
        return true;
    *why = ssh->why;
    return why->message[0];
}

/* If the request is lost, the other machine keeps a copy that nobody needs, which loses nothing. */
static void tell_fetched(struct ssh_guest *ssh)
{
    struct reader answer;

    remote_ask_hushbox(&ssh->shared.remote, REMOTE_END, &(struct remote_request){ .flags = REMOTE_FETCHED }, &answer,
                       NULL);
}

static int ssh_sync(struct guest *guest, enum sync_moment moment, struct error *error)
{
    struct ssh_guest *ssh = guest->state;
    int r = moment == SYNC_AT_END ? end_there(ssh, error) : 0;

    if (r == 0 && moment == SYNC_BEFORE_COMMAND)
        return remote_guest_push(guest, error);
    if (r == 0)
        r = remote_guest_pull(guest, moment == SYNC_AT_END, error);
    if (r == 0 && moment == SYNC_AT_END && ssh->stays_until_fetched && !workspace_copy_is_unfetched(&ssh->shared.copy))
        tell_fetched(ssh);
    if (r == 0 || moment != SYNC_AT_END || !ssh->shared.copy.returns)
        return r;
    if (guest->spec->storage.is_named && (!guest->is_fleeting || ssh->stays_until_fetched))
        strv_printf(&guest->warnings,
                    "the guest's last changes to the workspace are still on %s; start the sandbox, "
                    "and they come back after its next command",
                    ssh->shared.remote.peer);
    else if (guest->is_fleeting)
        strv_printf(&guest->warnings, "the guest's last changes to the workspace are lost");
    else
        strv_printf(&guest->warnings,
                    "the guest's changes to the workspace may not all have come back; they stay "
                    "in the volume " REMOTE_VOLUME_PREFIX "%s on %s",
                    ssh->id, ssh->shared.remote.peer);
    return r;
}

static void ssh_destroy(struct guest *guest)
{
    /* The slot stays locked until the connection has closed. */
    AUTO_CLOSE int slot_fd = ((struct ssh_guest *)guest->state)->slot_fd;

    remote_guest_free(guest);
}

const struct backend_keeper ssh_keeper = {
    .plan = ssh_plan,
    .describe = ssh_describe,
    .start = ssh_start,
    .await_start = ssh_await_start,
    .attend = ssh_attend,
    .shows = remote_guest_shows,
    .memory_kills = ssh_memory_kills,
    .explain_loss = ssh_explain_loss,
    .sync = ssh_sync,
    .destroy = ssh_destroy,
};
