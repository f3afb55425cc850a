#include "keeper/cp_job.h"

#include "backend/spec_rules.h"
#include "proto/cp_messages.h"
#include "proto/tree_messages.h"
#include "store/state.h"
#include "workspace/stand_in/value_mask.h"

struct cp_order {
    struct cp_task task;
    struct guest *guest;
    struct buf values; /* written out before the fork, which does not inherit a secret's own memory */
};

/* The sandbox's rules cover its shares, but a copy may come from anywhere. This changes only the job's own memory. */
static int widen_rules(struct path_rules *rules, const struct spec *spec, const char *copied)
{
    char path[PATH_MAX], real[PATH_MAX];

    for (size_t i = 0; i < spec->options[OPTION_HIDE].count; i++) {
        int r = spec_rules_find_hidden(spec, spec->workspace, i, path, real, NULL);

        if (r < 0 && r != -ENOENT && r != -ENOTDIR)
            return r;
        if (r == 0)
            strv_add_once(&rules->hidden, real);
    }
    /* A path in the state folder, such as a volume's, is copied if it is named. */
    if (state_locate(spec, path) && realpath(path, real) && !path_within(copied, real))
        strv_add_once(&rules->hidden, real);
    while (rules->share_count)
        free(rules->shares[--rules->share_count].path);
    return rules->hidden.failed ? -ENOMEM : path_rules_add_share(rules, &(struct path_share){ "/", true });
}

static int ask_helper(void *context, struct buf *out, struct error *error)
{
    struct cp_order *order = context;
    AUTO_MESSAGE struct message request = { .type = TREE_CP };
    AUTO_MESSAGE struct message answer = { 0 };
    int r = widen_rules(&order->guest->rules, order->guest->spec, order->task.path);

    if (r < 0)
        return error_set(error, r, "find out what is hidden from the sandbox");
    cp_task_put(&request, &order->task);
    path_rules_put(&request.body, &order->guest->rules);
    buf_add(&request.body, buf_span(&order->values));
    buf_free(&order->values);
    if ((r = helper_call(TREE_HELPER, &request, &answer, error)) < 0)
        return r;
    buf_add(out, buf_span(&answer.body));
    return out->failed ? error_memory(error) : 0;
}

int cp_job_start(struct job *job, struct guest *guest, const struct message *request, struct reader *body,
                 struct error *error)
{
    struct cp_order order = { .guest = guest };
    const struct spec *spec = guest->spec;

    if (cp_task_get(request, body, &order.task) < 0 || body_end(body) < 0)
        return error_set(error, -EPROTO, "read the request");
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count)
        order.task.lacks_values |= secret_stays_outside(secret) && !secret->value;
    if (order.task.lacks_values && !order.task.is_out)
        return error_refuse(error, "the sandbox does not have its secrets' values, to keep them out; start it first");
    value_mask_put(&order.values, spec, &guest->former);

    int r =
        order.values.failed ? error_memory(error) : job_start(job, ask_helper, &order, &order.task.stream_fd, 1, error);
    buf_free(&order.values);
    return r;
}
