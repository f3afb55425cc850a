#include "backend/guest.h"

#include "proto/view_messages.h"

void guest_init(struct guest *guest, const struct spec *spec)
{
    *guest = (struct guest){ .spec = spec, .folders_fd = -1, .data_fd = -1, .channel_fd = -1, .attention_fd = -1 };
    guest->record = RUN_RECORD_INIT;
    guest->view = (struct helper)HELPER_INIT(VIEW_HELPER);
    guest->confined_by = backend_of_spec(spec);
}

int guest_check_rules(const struct guest *guest, const struct policy *policy, struct error *error)
{
    int refusal = guest->capture.redirect_errno;

    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count) {
        if (rule->role == ROLE_DENY || !rule->udp || rule->kind == RULE_HOST)
            continue;
        if (guest_has(guest, BACKEND_NEEDS_TCP))
            return error_refuse(error, "the rule '%s' cannot be enforced, as %s", rule->text,
                                guest->confined_by->wording.no_udp);
        if (refusal)
            return error_refuse(error,
                                "the rule '%s' needs nftables, which this kernel refuses (%s); load the modules "
                                "nft_redir and nft_chain_nat, or leave it out",
                                rule->text, strerror(refusal));
    }
    return 0;
}

void guest_free(struct guest *guest)
{
    spec_free(&guest->former);
    strv_free(&guest->variables);
    strv_free(&guest->protected);
    buf_free(&guest->git_excludes);
    buf_free(&guest->git_stand_ins);
    path_rules_free(&guest->rules);
    strv_free(&guest->notices);
    strv_free(&guest->warnings);
}
