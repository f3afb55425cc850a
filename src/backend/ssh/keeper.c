#include "backend/ssh/keeper.h"

#include "backend/remote/remote.h"
#include "backend/remote/workspace_copy.h"
#include "backend/ssh/slot.h"
#include "base/fd.h"
#include "base/text.h"
#include "spec/pod.h"
#include "store/folder.h"

#include <sys/socket.h>

struct distant {
    struct remote remote;
    struct workspace_copy sync;
    char id[FOLDER_NAME_BYTES + 1];
    int slot_fd;
    bool stays_until_fetched; /* see REMOTE_RETURNS */
    bool has_ended;
    struct error why; /* it ended, by the other machine's account */
};

/* With the workspace's path and the ports of host:PORT rules, these are all that the other machine is told. */
static bool is_forwarded(const struct spec *spec, enum option_id id)
{
    /* A fork's "from" is only the name that its source has here. */
    return option_traits[id].is_forwarded && !(id == OPTION_FROM && spec_get(spec, OPTION_FORK));
}

static int ssh_plan(struct guest *guest, bool for_real, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct distant *distant = guest->state = malloc(sizeof(*distant));

    if (!distant)
        return error_memory(error);
    *distant = (struct distant){ .remote = REMOTE_INIT, .sync = WORKSPACE_COPY_INIT, .slot_fd = -1 };
    for (size_t i = 0; i < spec->mount_count; i++)
        if (spec->mounts[i].source[0] == '/')
            return error_refuse(error,
                                "-v %s is a path of this machine, and --host takes only the workspace along; put it "
                                "in that, or use a named volume",
                                spec->mounts[i].source);
    if (span_is(span_of(spec_get(spec, OPTION_BACKEND)), POD_BACKEND) &&
        (spec->workspace[0] || spec_is_on(spec, OPTION_KUBE_DIRECT)))
        return error_refuse(error,
                            "a pod that is started through --host can have neither a workspace nor --kube-direct; "
                            "leave that out, or reach the cluster from here");

    int r = workspace_copy_plan(&distant->sync, guest, for_real, error);
    if (r < 0)
        return r;
    /* It is named there as -v names a target. */
    if (strchr(distant->sync.path, ':'))
        return error_refuse(error, "--host cannot share %s, as its path has a colon; rename it", distant->sync.path);
    if (!distant->sync.path[0])
        span_copy(span_of(spec_get(spec, OPTION_WORKDIR) ? spec_get(spec, OPTION_WORKDIR) : "as there"), guest->folder,
                  sizeof(guest->folder));
    else if (!path_join(guest->folder, distant->sync.folder, span_of(spec_get(spec, OPTION_WORKDIR))))
        return error_set(error, -ENAMETOOLONG, "use -w");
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
    workspace_copy_describe(&((const struct distant *)guest->state)->sync, out);
}

static int choose_id(struct guest *guest, uint32_t *flags, struct error *error)
{
    const struct spec *spec = guest->spec;
    struct distant *distant = guest->state;
    char left_id[FOLDER_NAME_BYTES + 1] = "";
    int r;

    if (spec->storage.is_named) {
        distant->stays_until_fetched = guest->is_fleeting && workspace_copy_returns(&distant->sync, spec);
        *flags |= REMOTE_NAMED | (distant->stays_until_fetched ? REMOTE_RETURNS : 0) |
                  (guest->is_fleeting ? REMOTE_FLEETING : 0) |
                  (faccessat(guest->data_fd, SSH_MARK, F_OK, 0) == 0 ? REMOTE_AGAIN : 0);
        span_copy(span_of(spec->storage.folder), distant->id, sizeof(distant->id));
        distant->sync.folder_fd = guest->data_fd;
        r = file_replace(guest->data_fd, SSH_MARK, span_of(spec_get(spec, OPTION_HOST)), 0600);
        return r < 0 ? error_set(error, r, "record the sandbox's host; free some space in the store") : 0;
    }
    if (!distant->sync.path[0])
        return (r = folder_choose_name(distant->id)) < 0 ? error_set(error, r, "choose a name") : 0;
    distant->sync.folder_fd = distant->slot_fd = slot_take(spec, distant->sync.path, distant->id, left_id, error);
    if (left_id[0])
        strv_printf(&guest->warnings,
                    "not all changes of an earlier run came back; they stay in the volume " REMOTE_VOLUME_PREFIX
                    "%s on %s, until 'hushbox volume rm' there",
                    left_id, distant->remote.peer);
    return MIN(distant->slot_fd, 0);
}

static int send_workspace(struct guest *guest, struct error *error)
{
    struct distant *distant = guest->state;
    uint32_t flags =
        (distant->sync.path[0] ? REMOTE_WORKSPACE : 0) | (spec_needs_trust_files(guest->spec) ? REMOTE_TRUST : 0);
    AUTO_BUF struct buf body = { 0 };
    struct reader answer;
    int r = choose_id(guest, &flags, error);

    wire_put_u32(&body, flags);
    wire_put_blob(&body, span_of(distant->id));
    if (r < 0 || (r = remote_ask(&distant->remote, REMOTE_OPEN, &body, &answer, error)) < 0)
        return r;
    distant->sync.in_fd = distant->sync.out_fd = distant->remote.fds[REMOTE_MIRROR_STREAM];
    return remote_explain(&distant->remote, workspace_copy_push(&distant->sync, guest, !(flags & REMOTE_AGAIN), error),
                          error);
}

static void list_options(const struct guest *guest, struct strv *out)
{
    const struct distant *distant = guest->state;
    const struct spec *spec = guest->spec;
    const struct policy *policy = &spec->policy;

    for (enum option_id id = 0; id < OPTION_COUNT; id++)
        for (size_t i = 0; i < spec->options[id].count && is_forwarded(spec, id); i++)
            strv_printf(out, "%s=%s", option_table[id].name, spec->options[id].items[i]);
    if (distant->sync.path[0])
        strv_printf(out, "volume=" REMOTE_VOLUME_PREFIX "%s:%s:%s", distant->id, distant->sync.path,
                    spec->workspace_mode == WORKSPACE_READ_ONLY ? "ro" : "rw");
    if (distant->sync.path[0] || spec_get(spec, OPTION_WORKDIR))
        strv_printf(out, "workdir=%s", guest->folder);
    /* They open nothing there: they only have the guest's localhost listen. */
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++)
        if (rule->kind == RULE_HOST && rule->role != ROLE_DENY)
            strv_printf(out, "allow=%shost:%u-%u", rule->udp ? "udp:" : "", rule->ports[0].first, rule->ports[0].last);
}

static int start_there(struct guest *guest, struct error *error)
{
    struct distant *distant = guest->state;
    AUTO(remote_facts_free) struct remote_facts facts = { 0 };
    AUTO_STRV struct strv options = { 0 };
    AUTO_BUF struct buf body = { 0 };
    struct reader answer;
    int r;

    list_options(guest, &options);
    wire_put_strv(&body, &options);
    if ((r = options.failed ? error_memory(error) : remote_ask(&distant->remote, REMOTE_START, &body, &answer, error)) <
        0)
        return r;
    if (!remote_get_facts(&answer, &facts))
        return error_refuse(error, "%s sent nonsense about its guest; check hushbox there", distant->remote.peer);
    guest->uid = facts.uid;
    guest->gid = facts.gid;
    guest->capture.redirect_errno = facts.redirect_errno;
    guest->has_one_id = facts.has_one_id;
    guest->is_pod = facts.is_pod;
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
    struct distant *distant = guest->state;
    struct remote *remote = &distant->remote;
    int r;

    remote->notices = &guest->notices;
    remote->warnings = &guest->warnings;
    remote->frame_io.cancel_fd = distant->sync.cancel_fd = PROCESS_CONTROL_FD;
    if ((r = remote_open(remote, spec_get(guest->spec, OPTION_HOST), guest->spec, error)) < 0 ||
        (r = send_workspace(guest, error)) < 0 || (r = start_there(guest, error)) < 0 ||
        (r = workspace_copy_mark_unfetched(&distant->sync, guest->spec, error)) < 0)
        return r;
    /* From here on, the guest's changes come back even if the caller has gone. */
    remote->frame_io.cancel_fd = distant->sync.cancel_fd = -1;
    remote->frame_io.waiter = &guest->waiter;
    guest->is_tunnelled = true;
    if ((guest->channel_fd = fcntl(remote->fds[REMOTE_GUEST_STREAM], F_DUPFD_CLOEXEC, 0)) < 0 ||
        (guest->attention_fd = fcntl(remote->fds[REMOTE_CONTROL_STREAM], F_DUPFD_CLOEXEC, 0)) < 0)
        return error_set(error, -errno, "open the channel");
    return 0;
}

static int ssh_await_start(struct guest *guest, struct error *error)
{
    return remote_hear(&((struct distant *)guest->state)->remote, error);
}

/* A link that is lost ends the channel too, after the guest's last output. */
static int ssh_attend(struct guest *guest, struct error *error)
{
    if (remote_hear(&((struct distant *)guest->state)->remote, error) < 0)
        fd_close(&guest->attention_fd);
    return 0;
}

static bool ssh_shows(const struct guest *guest, const char *path)
{
    return workspace_copy_shows(&((const struct distant *)guest->state)->sync, path);
}

/* They come as FRAME_MEMORY_KILLS. */
static uint64_t ssh_memory_kills(const struct guest *guest)
{
    (void)guest;
    return 0;
}

/* Returns once the guest has no process left. */
static int end_there(struct distant *distant, struct error *error)
{
    struct reader answer;

    if (distant->has_ended)
        return 0;
    shutdown(distant->remote.fds[REMOTE_GUEST_STREAM], SHUT_RDWR);

    int r = remote_ask(&distant->remote, REMOTE_END, NULL, &answer, error);
    if (r == 0 && answer.rest.len)
        error_format(&distant->why, 0, "on %s: %.*s", distant->remote.peer, SPAN_ARG(answer.rest));
    distant->has_ended = r == 0;
    return r;
}

static bool ssh_explain_loss(struct guest *guest, struct error *why)
{
    struct distant *distant = guest->state;

    if (end_there(distant, why) < 0)
        return true;
    *why = distant->why;
    return why->message[0];
}

/* If this is not heard, the other machine keeps a copy that nobody needs, which loses nothing. */
static void tell_fetched(struct distant *distant)
{
    AUTO_BUF struct buf body = { 0 };
    struct reader answer;

    wire_put_u8(&body, true);
    remote_ask(&distant->remote, REMOTE_END, &body, &answer, NULL);
}

static int ssh_sync(struct guest *guest, enum sync_moment moment, struct error *error)
{
    struct distant *distant = guest->state;
    int r = moment == SYNC_AT_END ? end_there(distant, error) : 0;

    if (r == 0 && moment == SYNC_BEFORE_COMMAND)
        return remote_explain(&distant->remote, workspace_copy_push(&distant->sync, guest, false, error), error);
    if (r == 0)
        r = remote_explain(&distant->remote, workspace_copy_pull(&distant->sync, guest, moment == SYNC_AT_END, error),
                           error);
    if (r == 0 && moment == SYNC_AT_END && distant->stays_until_fetched && !workspace_copy_is_unfetched(&distant->sync))
        tell_fetched(distant);
    if (r == 0 || moment != SYNC_AT_END || !workspace_copy_returns(&distant->sync, guest->spec))
        return r;
    if (guest->spec->storage.is_named && (!guest->is_fleeting || distant->stays_until_fetched))
        strv_printf(&guest->warnings,
                    "the guest's last changes to the workspace are still on %s; start the sandbox, "
                    "and they come back after its next command",
                    distant->remote.peer);
    else if (guest->is_fleeting)
        strv_printf(&guest->warnings, "the guest's last changes to the workspace are lost");
    else
        strv_printf(&guest->warnings,
                    "the guest's changes to the workspace may not all have come back; they stay "
                    "in the volume " REMOTE_VOLUME_PREFIX "%s on %s",
                    distant->id, distant->remote.peer);
    return r;
}

static void ssh_destroy(struct guest *guest)
{
    struct distant *distant = guest->state;

    remote_close(&distant->remote);
    workspace_copy_free(&distant->sync);
    fd_close(&distant->slot_fd);
    free(distant);
}

const struct backend ssh_backend = {
    .name = "ssh",
    .plan = ssh_plan,
    .describe = ssh_describe,
    .start = ssh_start,
    .await_start = ssh_await_start,
    .attend = ssh_attend,
    .shows = ssh_shows,
    .memory_kills = ssh_memory_kills,
    .explain_loss = ssh_explain_loss,
    .sync = ssh_sync,
    .destroy = ssh_destroy,
};
