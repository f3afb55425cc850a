#include "backend/kubernetes/helper/probe.h"

#include "backend/kubernetes/helper/admitted.h"
#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/manifest.h"
#include "backend/kubernetes/helper/status.h"
#include "base/clock.h"
#include "proto/helper.h"

#include <stdio.h>

#define SETTLE_MS 6000 /* for a change of policy to take effect */
#define POLL_MS 300

struct policy_probe {
    const struct kubernetes *kubernetes;
    char name[sizeof(((struct kubernetes *)NULL)->name) + sizeof(PROBE_SUFFIX)];
    char opening[sizeof(((struct kubernetes *)NULL)->name) + sizeof(PROBE_OPENING_SUFFIX)];
    json_t *pod;
    bool tries_all;
    struct error reached;
};

static int await_pod(struct policy_probe *probe, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + PROBE_MAX_SECONDS * 1000ULL;
    uint64_t held_up_ms = clock_now_ms() + probe->kubernetes->options.wait_ms;
    struct error why = { "it took too long" };

    for (;; poll(NULL, 0, POLL_MS)) {
        json_decref(TAKE(probe->pod));

        int r = kubectl(probe->kubernetes, WORDS("get", "pod", probe->name, "-ojson"), NULL, &probe->pod, error);
        enum progress progress = status_judge(probe->pod, &why);
        if (r < 0 || progress == PROGRESS_RUNNING)
            return r;
        if (progress == PROGRESS_FAILED || clock_is_due(progress == PROGRESS_HELD_UP ? held_up_ms : deadline_ms) ||
            helper_is_abandoned())
            return error_refuse(error, "the pod that probes it cannot start (%s); mend that", why.message);
    }
}

static int start_dial(const struct policy_probe *probe, const json_t *from, const json_t *to, struct kubectl_call *call,
                      struct error *error)
{
    const char *const *command =
        WORDS("exec", object_name(from), "-c", POD_SIDECAR, "--", probe->kubernetes->agent_path, POD_WORD, POD_DIAL);
    AUTO_STRV struct strv words = { 0 };

    while (*command)
        strv_add(&words, span_of(*command++));
    bool has_addresses = status_add_addresses(to, "podIP", &words);
    if (probe->tries_all) {
        strv_add(&words, SPAN(POD_DIAL_NODE));
        has_addresses &= status_add_addresses(from, "hostIP", &words);
    }
    /* What is not dialled would pass for blocked. */
    if (!has_addresses)
        return error_refuse(error, "the cluster does not tell the address of a pod or of its node; use a namespace "
                                   "that admits NET_ADMIN");
    return words.failed ? error_memory(error) : call_start(probe->kubernetes, call, (const char **)words.items, error);
}

/* Counts the pods that reach something. */
static int dial_both_ways(struct policy_probe *probe, struct error *error)
{
    const json_t *pods[] = { probe->kubernetes->seen, probe->pod };
    AUTO_CALL struct kubectl_call out = CALL_INIT;
    AUTO_CALL struct kubectl_call in = CALL_INIT;
    struct kubectl_call *calls[] = { &out, &in };
    int reached = 0, r = 0;

    for (size_t i = 0; i < COUNT(calls) && r == 0; i++)
        r = start_dial(probe, pods[i], pods[!i], calls[i], error);
    for (size_t i = 0; i < COUNT(calls) && r == 0; i++) {
        if ((r = call_finish(calls[i], NULL, error)) < 0 || span_is(buf_span(&calls[i]->out), POD_BLOCKED))
            continue;
        error_format(&probe->reached, 0, "%.40s", buf_string(&calls[i]->out));
        reached++;
    }
    return r < 0 ? r : reached;
}

/* Returns whether the count of pods that reach something came to `wanted`. */
static int await_reach(struct policy_probe *probe, int wanted, struct error *error)
{
    uint64_t deadline_ms = clock_now_ms() + SETTLE_MS;
    int r;

    while ((r = dial_both_ways(probe, error)) >= 0 && r != wanted && !clock_is_due(deadline_ms))
        poll(NULL, 0, POLL_MS);
    return r < 0 ? r : r == wanted;
}

static int check_policies(const struct kubernetes *kubernetes, struct error *error)
{
    AUTO_JSON json_t *ours = manifest_policy(kubernetes, NULL);
    AUTO_JSON json_t *list = NULL;
    int r =
        ours ? kubectl(kubernetes, WORDS("get", "networkpolicies", "-ojson"), NULL, &list, error) : error_memory(error);

    return r < 0 ? r : admitted_check_policies(ours, list, kubernetes->seen, error);
}

static int run(struct policy_probe *probe, struct error *error)
{
    const struct kubernetes *kubernetes = probe->kubernetes;
    int r;

    if ((r = check_policies(kubernetes, error)) < 0 ||
        (r = kubectl_create(kubernetes, manifest_probe(kubernetes), error)) < 0 || (r = await_pod(probe, error)) < 0 ||
        (r = await_reach(probe, 2, error)) < 0)
        return r;
    if (r == 0)
        return error_refuse(error, "two of our pods do not reach each other even where that is allowed, so a probe "
                                   "shows nothing; use a namespace that admits NET_ADMIN");
    if ((r = kubectl(kubernetes, WORDS("delete", "networkpolicy", probe->opening), NULL, NULL, error)) < 0 ||
        (r = await_reach(probe, 0, error)) < 0)
        return r;
    if (r == 0)
        return error_refuse(error,
                            "this cluster accepts a NetworkPolicy and does not enforce it; use a namespace that "
                            "admits an init container with NET_ADMIN, or a network plug-in that enforces policies");
    /* A second time, too, so that lost packets do not pass for a policy. */
    probe->tries_all = true;
    if ((r = dial_both_ways(probe, error)) != 0)
        return r < 0 ? r
                     : error_refuse(error,
                                    "in spite of it, a pod reaches %s; use a namespace that admits an init "
                                    "container with NET_ADMIN",
                                    strcmp(probe->reached.message, POD_REACHED) ? probe->reached.message : "another");
    /* If this fails, the probe's pod and policies go with the Job. */
    kubectl(kubernetes, WORDS("delete", "pod,networkpolicy", probe->name, "--wait=false"), NULL, NULL, NULL);
    return 0;
}

int probe_enforcement(const struct kubernetes *kubernetes, struct error *error)
{
    struct policy_probe probe = { kubernetes };

    snprintf(probe.name, sizeof(probe.name), "%s" PROBE_SUFFIX, kubernetes->name);
    snprintf(probe.opening, sizeof(probe.opening), "%s" PROBE_OPENING_SUFFIX, kubernetes->name);

    int r = run(&probe, error);
    json_decref(probe.pod);
    return r < 0
               ? error_wrap(error, r, "the pod may not lock its own network, and its NetworkPolicy cannot be relied on")
               : 0;
}
