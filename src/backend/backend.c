#include "backend/backend.h"

#include "backend/jail/keeper.h"
#include "backend/kubernetes/keeper.h"
#include "backend/ssh/keeper.h"
#include "backend/vm/keeper.h"
#include "base/fd.h"
#include "spec/where.h"

static const struct backend *const backends[] = {
    [WHERE_JAIL] = &jail_backend,
    [WHERE_MACHINE] = &vm_backend,
    [WHERE_POD] = &kubernetes_backend,
    [WHERE_HOST] = &ssh_backend,
};

const struct backend *backend_at(size_t index)
{
    return index < WHERE_HOST ? backends[index] : NULL;
}

enum option_id backend_feature_option(enum feature feature)
{
    static const enum option_id options[FEATURE_COUNT] = {
        [FEATURE_MEMORY] = OPTION_MEMORY,
        [FEATURE_CPUS] = OPTION_CPUS,
        [FEATURE_PIDS] = OPTION_PIDS,
        [FEATURE_DISK] = OPTION_DISK,
    };

    return options[feature];
}

int backend_choose(const struct spec *spec, const struct backend **out, struct error *error)
{
    const struct backend *backend = backends[where_of(spec)];

    if (backend == &ssh_backend) {
        *out = backend;
        return 0;
    }
    /* Whoever gives an option of another backend believes that the guest runs there. */
    for (enum option_id id = 0; id < OPTION_COUNT; id++) {
        const char *owner = option_traits[id].backend;

        if (owner && spec_get(spec, id) && strcmp(owner, backend->name) != 0)
            return error_refuse(error, "--%s is for %s; add --backend %s, or leave it out", option_table[id].name,
                                strcmp(owner, MACHINE_BACKEND) == 0 ? "a VM" : "a pod", owner);
    }

    for (enum feature feature = 0; feature < FEATURE_COUNT && backend->probe; feature++) {
        enum option_id id = backend_feature_option(feature);
        int r = spec_get(spec, id) ? backend->probe(spec, feature, error) : 0;

        if (r < 0)
            return error_wrap(error, r, "--%s cannot be enforced", option_table[id].name);
    }
    *out = backend;
    return 0;
}

void guest_init(struct guest *guest, const struct spec *spec)
{
    *guest = (struct guest){ .spec = spec, .folders_fd = -1, .data_fd = -1, .channel_fd = -1, .attention_fd = -1 };
}

int guest_check_rules(const struct guest *guest, const struct policy *policy, struct error *error)
{
    int refusal = guest->capture.redirect_errno;

    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count; rule++) {
        if (rule->role == ROLE_DENY || !rule->udp || rule->kind == RULE_HOST)
            continue;
        if (guest->is_pod)
            return error_refuse(error,
                                "the rule '%s' cannot be enforced, as nothing in a pod may ask where a datagram was "
                                "going; leave out udp: rules, or use another backend",
                                rule->text);
        if (refusal)
            return error_refuse(error,
                                "the rule '%s' needs nftables, which this kernel refuses (%s); load the modules "
                                "nft_redir and nft_chain_nat, or leave it out",
                                rule->text, strerror(refusal));
    }
    return 0;
}

void guest_destroy(struct guest *guest, const struct backend *backend)
{
    if (backend && guest->state)
        backend->destroy(guest);
    guest->state = NULL;
    fd_close(&guest->channel_fd);
    fd_close(&guest->attention_fd);
    capture_free(&guest->capture);
}

void guest_free(struct guest *guest)
{
    spec_free(&guest->former);
    strv_free(&guest->variables);
    strv_free(&guest->protected);
    buf_free(&guest->git_excludes);
    strv_free(&guest->notices);
    strv_free(&guest->warnings);
}
