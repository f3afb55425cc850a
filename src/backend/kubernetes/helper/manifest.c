#include "backend/kubernetes/helper/manifest.h"

#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/pod_spec.h"
#include "base/encoding.h"
#include "base/fd.h"

#include <stdio.h>

#define AGENT_MAX_BYTES (760 * KIB)
#define FINISHED_SECONDS 10 /* time for a keeper to read why */
#define NAME_ANNOTATION "hushbox/name"

static int read_agent(struct buf *out, struct error *error)
{
    AUTO_BUF struct buf bytes = { 0 };
    char path[PATH_MAX];
    int r = process_find_helper("hushbox-agent", path, error);

    if (r == 0 && (r = file_read(AT_FDCWD, path, &bytes, AGENT_MAX_BYTES)) < 0)
        return error_set(error, r, "read %s; install hushbox again", path);
    base64_encode(out, buf_span(&bytes));
    return r == 0 && out->failed ? error_memory(error) : r;
}

static json_t *make_selector(const struct kubernetes *kubernetes, const char *role)
{
    return json_pack("{ss ss}", KUBERNETES_LABEL, kubernetes->id, KUBERNETES_ROLE_LABEL, role);
}

static json_t *make_labels(const struct kubernetes *kubernetes, const char *role)
{
    json_t *labels = role ? make_selector(kubernetes, role) : json_object();

    json_put(&labels, "app.kubernetes.io/managed-by", json_string("hushbox"));
    return labels;
}

/* Takes over `name`. */
static json_t *make_object(const struct kubernetes *kubernetes, const char *version, const char *kind, json_t *name,
                           const char *role, const json_t *owner)
{
    json_t *metadata = json_pack("{so so}", "name", name, "labels", make_labels(kubernetes, role));

    if (kubernetes->namespace[0])
        json_put(&metadata, "namespace", json_string(kubernetes->namespace));
    if (spec_get(&kubernetes->spec, OPTION_NAME) && role)
        json_put(&metadata, "annotations",
                 json_pack("{ss}", NAME_ANNOTATION, spec_get(&kubernetes->spec, OPTION_NAME)));
    if (owner)
        json_put(&metadata, "ownerReferences",
                 json_pack("[{sO sO ss sO}]", "apiVersion", json_object_get(owner, "apiVersion"), "kind",
                           json_object_get(owner, "kind"), "name", object_name(owner), "uid",
                           json_get2(owner, "metadata", "uid")));
    return json_pack("{ss ss so}", "apiVersion", version, "kind", kind, "metadata", metadata);
}

static json_t *make_egress(const struct block *block)
{
    const struct rule *rule = block->rule;
    json_t *ports = json_array(), *except = json_array();
    json_t *addresses = json_pack("{ss}", "cidr", network_text(&rule->network).text);

    for (size_t i = 0; i < block->except.count; i++)
        json_push(&except, json_string(network_text(&block->except.items[i]).text));
    if (block->except.count)
        json_put(&addresses, "except", json_incref(except));
    json_decref(except);
    FOR_EACH (const struct port_range, range, rule->ports, rule->port_count) {
        json_t *port = json_pack("{ss}", "protocol", "TCP");

        if (!rule_has_every_port(rule))
            json_put(&port, "port", json_integer(range->first));
        if (!rule_has_every_port(rule) && range->last > range->first)
            json_put(&port, "endPort", json_integer(range->last));
        json_push(&ports, port);
    }
    return json_pack("{s[{so}] so}", "to", "ipBlock", addresses, "ports", ports);
}

int manifest_prepare(struct kubernetes *kubernetes, bool is_locked, struct error *error)
{
    AUTO_BLOCKS struct blocks blocks = { 0 };
    int r = folder_choose_name(kubernetes->id);

    if (r < 0)
        return error_set(error, r, "choose a name");
    kubernetes->is_locked = is_locked;
    snprintf(kubernetes->name, sizeof(kubernetes->name), KUBERNETES_PREFIX "%s", kubernetes->id);
    /* An image that knew the path could have a link there, and so get its own program run to set the lock. */
    snprintf(kubernetes->agent_path, sizeof(kubernetes->agent_path), "/.%s/agent", kubernetes->name);
    snprintf(kubernetes->copy_path, sizeof(kubernetes->copy_path), "/.%s-workspace", kubernetes->name);
    if ((buf_len(&kubernetes->agent) == 0 && (r = read_agent(&kubernetes->agent, error)) < 0) ||
        (spec_is_on(&kubernetes->spec, OPTION_KUBE_DIRECT) &&
         (r = blocks_of_policy(&kubernetes->spec.policy, &blocks, error)) < 0))
        return r;

    json_decref(kubernetes->egress);
    kubernetes->egress = json_array();
    for (size_t i = 0; i < blocks.count; i++)
        json_push(&kubernetes->egress, make_egress(&blocks.items[i]));
    if (!kubernetes->egress)
        return error_memory(error);

    json_decref(kubernetes->asked);
    kubernetes->asked = make_object(kubernetes, "v1", "Pod", json_string(kubernetes->name), POD_GUEST, NULL);
    json_put(&kubernetes->asked, "spec", pod_spec_of_guest(kubernetes, &blocks));
    if (!kubernetes->asked)
        return error_refuse(error, "a path or a name is not UTF-8, which Kubernetes needs; rename it");
    return 0;
}

/*
 * The Job's deadline is for a pod that never starts and whose caller has died. The deadline is lifted once the pod
 * runs.
 */
json_t *manifest_job(const struct kubernetes *kubernetes)
{
    const char *name = spec_get(&kubernetes->spec, OPTION_NAME);
    json_t *job = make_object(kubernetes, "batch/v1", "Job", json_string(kubernetes->name), POD_GUEST, NULL);

    json_put(&job, "spec",
             json_pack("{si si si s{s{so s{ss ss*}} sO}}", "backoffLimit", 0, "ttlSecondsAfterFinished",
                       FINISHED_SECONDS, "activeDeadlineSeconds", POD_START_MAX_SECONDS, "template", "metadata",
                       "labels", make_labels(kubernetes, POD_GUEST), "annotations",
                       "kubectl.kubernetes.io/default-container", POD_GUEST, NAME_ANNOTATION, name, "spec",
                       json_object_get(kubernetes->asked, "spec")));
    return job;
}

json_t *manifest_agent(const struct kubernetes *kubernetes, const json_t *owner)
{
    json_t *map = make_object(kubernetes, "v1", "ConfigMap", json_string(kubernetes->name), POD_GUEST, owner);

    json_put(&map, "immutable", json_true());
    json_put(&map, "binaryData", json_pack("{ss}", "agent", buf_string(&kubernetes->agent)));
    return map;
}

static json_t *make_policy(const struct kubernetes *kubernetes, const char *suffix, const char *role,
                           const json_t *owner)
{
    json_t *policy = make_object(kubernetes, "networking.k8s.io/v1", "NetworkPolicy",
                                 json_sprintf("%s%s", kubernetes->name, suffix), role, owner);

    json_put(&policy, "spec",
             json_pack("{s{so} s[ss]}", "podSelector", "matchLabels", make_selector(kubernetes, role), "policyTypes",
                       "Ingress", "Egress"));
    return policy;
}

static void set_in_spec(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(json_object_get(*object, "spec"), key, value) < 0)
        json_decref(TAKE(*object));
}

json_t *manifest_policy(const struct kubernetes *kubernetes, const json_t *owner)
{
    json_t *policy = make_policy(kubernetes, "", POD_GUEST, owner);

    if (json_array_size(kubernetes->egress))
        set_in_spec(&policy, "egress", json_incref(kubernetes->egress));
    return policy;
}

json_t *manifest_claim(const struct kubernetes *kubernetes, const char *name)
{
    json_t *claim = make_object(kubernetes, "v1", "PersistentVolumeClaim", json_string(name), NULL, NULL);

    json_put(&claim, "spec",
             json_pack("{s[s] s{s{so}}}", "accessModes", "ReadWriteOnce", "resources", "requests", "storage",
                       quantity_of_bytes(kubernetes->options.claim_bytes)));
    return claim;
}

static json_t *make_opening(const struct kubernetes *kubernetes, const char *suffix, const char *role, const char *peer)
{
    json_t *policy = make_policy(kubernetes, suffix, role, kubernetes->job);

    set_in_spec(&policy, "ingress",
                json_pack("[{s[{s{so}}]}]", "from", "podSelector", "matchLabels", make_selector(kubernetes, peer)));
    set_in_spec(&policy, "egress",
                json_pack("[{s[{s{so}}]}]", "to", "podSelector", "matchLabels", make_selector(kubernetes, peer)));
    return policy;
}

json_t *manifest_probe(const struct kubernetes *kubernetes)
{
    json_t *pod = make_object(kubernetes, "v1", "Pod", json_sprintf("%s" PROBE_SUFFIX, kubernetes->name), PROBE_ROLE,
                              kubernetes->job);

    json_put(&pod, "spec", pod_spec_of_probe(kubernetes));
    return json_pack("{ss ss s[ooo]}", "apiVersion", "v1", "kind", "List", "items",
                     make_opening(kubernetes, PROBE_SUFFIX, PROBE_ROLE, POD_GUEST),
                     make_opening(kubernetes, PROBE_OPENING_SUFFIX, POD_GUEST, PROBE_ROLE), pod);
}
