#include "backend/kubernetes/helper/manifest.h"

#include "base/encoding.h"
#include "base/fd.h"
#include "net/capture.h"
#include "policy/blocks.h"

#include <stdio.h>

#define GRACE_SECONDS 30
#define SMALL_MEMORY "128Mi"
#define FILES_MEMORY "64Mi"

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#error "name this architecture as Kubernetes does"
#endif

#define AGENT_MAX_BYTES (760 * KIB)
#define FINISHED_SECONDS 10 /* time for a keeper to read why the pod ended */
#define NAME_ANNOTATION "hushbox/name"

/* json_put() and json_push() take over `value`. If anything fails, the container becomes NULL. */
static void json_put(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) < 0)
        json_decref(TAKE(*object));
}

static void json_push(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) < 0)
        json_decref(TAKE(*array));
}

/* Writes a size in the form in which the cluster gives it back, so that the two compare equal. */
static json_t *make_bytes(uint64_t bytes)
{
    const char *unit = "KMGTP";
    unsigned long long count = bytes / KIB;

    for (; count % 1024 == 0 && unit[1]; unit++)
        count /= 1024;
    return json_sprintf("%llu%ci", count, *unit);
}

static json_t *make_cpus(uint64_t millicpus)
{
    return millicpus % 1000 ? json_sprintf("%llum", (unsigned long long)millicpus)
                            : json_sprintf("%llu", (unsigned long long)millicpus / 1000);
}

static json_t *make_resources(const struct kubernetes *kubernetes, bool is_guest)
{
    const struct spec_limits *given = &kubernetes->spec.limits;
    json_t *limits = json_object();

    if (!is_guest || given->memory_bytes)
        json_put(&limits, "memory", is_guest ? make_bytes(given->memory_bytes) : json_string(SMALL_MEMORY));
    if (given->millicpus)
        json_put(&limits, "cpu", make_cpus(is_guest ? given->millicpus : 1000));
    return is_guest ? json_pack("{so}", "limits", limits)
                    : json_pack("{so s{ss ss}}", "limits", limits, "requests", "cpu", "10m", "memory", "16Mi");
}

static json_t *make_security(const struct kubernetes *kubernetes, const char *role)
{
    bool is_lock = strcmp(role, POD_LOCK) == 0;
    int64_t uid = is_lock ? 0 : kubernetes->options.uid;
    json_t *capabilities = json_pack("{s[s]}", "drop", "ALL");

    if (is_lock)
        json_put(&capabilities, "add", json_pack("[s]", "NET_ADMIN"));

    json_t *security = json_pack("{sb sb sb so s{ss}}", "privileged", false, "allowPrivilegeEscalation", false,
                                 "readOnlyRootFilesystem", strcmp(role, POD_GUEST) != 0, "capabilities", capabilities,
                                 "seccompProfile", "type", "RuntimeDefault");
    if (uid >= 0) {
        json_put(&security, "runAsUser", json_integer(uid));
        json_put(&security, "runAsNonRoot", json_boolean(uid > 0));
    }
    if (kubernetes->options.gid >= 0)
        json_put(&security, "runAsGroup", json_integer(kubernetes->options.gid));
    return security;
}

static json_t *make_mount(const char *volume, struct span path, bool is_read_only)
{
    json_t *mount = json_pack("{ss ss%}", "name", volume, "mountPath", path.data, path.len);

    if (is_read_only)
        json_put(&mount, "readOnly", json_true());
    return mount;
}

static json_t *make_workspace_mount(const struct kubernetes *kubernetes, const char *path, bool is_read_only)
{
    json_t *mount = make_mount("workspace", span_of(path), is_read_only);

    /* Use a subfolder of the claim, as a file system's root may have a lost+found. */
    if (kubernetes->claim[0])
        json_put(&mount, "subPath", json_string("copy"));
    return mount;
}

/* The arguments of POD_LOCK. */
static void add_direct_words(const struct blocks *direct, json_t **command)
{
    FOR_EACH (const struct block, block, direct->items, direct->count)
        for (size_t i = 0; i < block->except.count; i++)
            json_push(command, json_sprintf(POD_LOCK_EXCEPT "%s", network_text(&block->except.items[i]).text));
    FOR_EACH (const struct block, block, direct->items, direct->count)
        for (size_t i = 0; i < block->rule->port_count; i++)
            json_push(command, json_sprintf("%s,%u-%u", network_text(&block->rule->network).text,
                                            block->rule->ports[i].first, block->rule->ports[i].last));
}

/* Takes over `mounts`. `direct` is NULL except for the POD_LOCK container. */
static json_t *make_container(const struct kubernetes *kubernetes, const char *role, json_t *mounts,
                              const struct blocks *direct)
{
    json_t *command = json_pack("[sss]", kubernetes->agent_path, POD_WORD, role);
    struct span agent = span_of(kubernetes->agent_path);

    if (direct)
        add_direct_words(direct, &command);
    json_push(&mounts, make_mount("agent", span_head(agent, agent.len - strlen("/agent")), true));
    return json_pack("{ss ss so so so so ss}", "name", role, "image", kubernetes->image, "command", command,
                     "securityContext", make_security(kubernetes, role), "resources",
                     make_resources(kubernetes, strcmp(role, POD_GUEST) == 0), "volumeMounts", mounts,
                     "terminationMessagePolicy", "FallbackToLogsOnError");
}

/* Unless the volume itself is read-only, the kubelet gives its files to the pod's group. */
static json_t *make_claimed(const char *volume, const char *claim, bool is_read_only)
{
    return json_pack("{ss s{ss so*}}", "name", volume, "persistentVolumeClaim", "claimName", claim, "readOnly",
                     is_read_only ? json_true() : NULL);
}

/* Mounts a claim, reusing its volume if there is one, as a pod with two volumes of one claim does not start. */
static void add_claim(json_t **volumes, json_t **mounts, const char *claim, const char *path, bool is_read_only)
{
    size_t index = 0;
    char name[32];

    while (index < json_array_size(*volumes) &&
           !span_is(json_span(json_get2(json_array_get(*volumes, index), "persistentVolumeClaim", "claimName")), claim))
        index++;
    snprintf(name, sizeof(name), "claim-%zu", index);
    if (index == json_array_size(*volumes))
        json_push(volumes, make_claimed(name, claim, is_read_only));
    else if (!is_read_only)
        json_object_del(json_object_get(json_array_get(*volumes, index), "persistentVolumeClaim"), "readOnly");
    json_push(mounts, make_mount(name, span_of(path), is_read_only));
}

/* Takes over `containers` and `volumes`. */
static json_t *make_pod_spec(const struct kubernetes *kubernetes, json_t *containers, json_t *volumes)
{
    const char *class = spec_get(&kubernetes->spec, OPTION_RUNTIME_CLASS);
    /* The gateway's sockets have low ports, and so may a guest's servers. */
    json_t *security = json_pack("{s{ss} s[{ss ss}]}", "seccompProfile", "type", "RuntimeDefault", "sysctls", "name",
                                 "net.ipv4.ip_unprivileged_port_start", "value", "0");

    if (kubernetes->options.uid > 0) {
        json_put(&security, "fsGroup",
                 json_integer(kubernetes->options.gid >= 0 ? kubernetes->options.gid : kubernetes->options.uid));
        json_put(&security, "fsGroupChangePolicy", json_string("OnRootMismatch"));
    }
    json_push(&volumes,
              json_pack("{ss s{ss si}}", "name", "agent", "configMap", "name", kubernetes->name, "defaultMode", 0555));

    json_t *spec = json_pack("{ss si sb sb sb ss ss s{s[s] s[{ss ss}]} s{ss ss} so so so}", "restartPolicy", "Never",
                             "terminationGracePeriodSeconds", GRACE_SECONDS, "automountServiceAccountToken", false,
                             "enableServiceLinks", false, "shareProcessNamespace", false, "hostname", "hushbox",
                             "dnsPolicy", "None", "dnsConfig", "nameservers", "127.0.0.1", "options", "name", "timeout",
                             "value", "10", "nodeSelector", "kubernetes.io/os", "linux", "kubernetes.io/arch",
                             ARCHITECTURE, "securityContext", security, "containers", containers, "volumes", volumes);
    if (class)
        json_put(&spec, "runtimeClassName", json_string(class));
    return spec;
}

static json_t *make_guest_pod_spec(const struct kubernetes *kubernetes, const struct blocks *direct)
{
    const struct spec *given = &kubernetes->spec;
    json_t *volumes =
        json_pack("[{ss s{ss ss}}]", "name", "files", "emptyDir", "medium", "Memory", "sizeLimit", FILES_MEMORY);
    json_t *sidecars = json_pack("[o]", make_mount("files", SPAN(GUEST_FILES_PATH), false));
    json_t *guests = json_pack("[o]", make_mount("files", SPAN(GUEST_FILES_PATH), true));

    if (kubernetes->workspace[0]) {
        json_push(&volumes, kubernetes->claim[0] ? make_claimed("workspace", kubernetes->claim, false)
                                                 : json_pack("{ss s{}}", "name", "workspace", "emptyDir"));
        json_push(&sidecars, make_workspace_mount(kubernetes, kubernetes->copy_path, false));
        json_push(&guests, make_workspace_mount(kubernetes, kubernetes->workspace,
                                                given->workspace_mode == WORKSPACE_READ_ONLY));
    }
    if (spec_get(given, OPTION_HOME))
        add_claim(&volumes, &guests, spec_get(given, OPTION_HOME), POD_HOME, false);
    FOR_EACH (const struct spec_mount, mount, given->mounts, given->mount_count)
        add_claim(&volumes, &guests, mount->source, mount->target, mount->read_only);

    json_t *sidecar = make_container(kubernetes, POD_SIDECAR, sidecars, NULL);
    json_t *guest = make_container(kubernetes, POD_GUEST, guests, NULL);
    /* Do not pull again, so that every container has the image that was pulled first. */
    json_put(&guest, "imagePullPolicy", json_string("IfNotPresent"));
    if (kubernetes->is_locked)
        json_put(&sidecar, "imagePullPolicy", json_string("IfNotPresent"));

    json_t *spec = make_pod_spec(kubernetes, json_pack("[oo]", sidecar, guest), volumes);
    if (kubernetes->is_locked)
        json_put(&spec, "initContainers", json_pack("[o]", make_container(kubernetes, POD_LOCK, json_array(), direct)));
    /* The keeper ends the pod at its --ttl. This deadline adds time for the start, and holds without a keeper. */
    if (given->limits.ttl_ms)
        json_put(&spec, "activeDeadlineSeconds",
                 json_integer((json_int_t)MIN(given->limits.ttl_ms / 1000 + POD_START_MAX_SECONDS, INT32_MAX)));
    return spec;
}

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
    json_t *ports = json_array(), *except = block->except.count ? json_array() : NULL;
    json_t *addresses = json_pack("{ss}", "cidr", network_text(&rule->network).text);

    for (size_t i = 0; i < block->except.count; i++)
        json_push(&except, json_string(network_text(&block->except.items[i]).text));
    if (block->except.count)
        json_put(&addresses, "except", except);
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
    /* The path is random: an image that knew it could have a link there, and so run its own program as the lock. */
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
    json_put(&kubernetes->asked, "spec", make_guest_pod_spec(kubernetes, &blocks));
    if (!kubernetes->asked)
        return error_refuse(error, "a path or a name is not UTF-8, which Kubernetes needs; rename it");
    return 0;
}

/* The Job's deadline ends a pod that never starts and whose caller has died. It is lifted once the pod runs. */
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

/* Takes over `rules`: an object with any "ingress" and "egress". */
static json_t *make_policy(const struct kubernetes *kubernetes, const char *suffix, const char *role,
                           const json_t *owner, json_t *rules)
{
    json_t *policy = make_object(kubernetes, "networking.k8s.io/v1", "NetworkPolicy",
                                 json_sprintf("%s%s", kubernetes->name, suffix), role, owner);
    json_t *spec = json_pack("{s{so} s[ss]}", "podSelector", "matchLabels", make_selector(kubernetes, role),
                             "policyTypes", "Ingress", "Egress");

    if (json_object_update_new(spec, rules) < 0)
        json_decref(TAKE(spec));
    json_put(&policy, "spec", spec);
    return policy;
}

json_t *manifest_policy(const struct kubernetes *kubernetes, const json_t *owner)
{
    return make_policy(kubernetes, "", POD_GUEST, owner,
                       json_pack("{sO*}", "egress", json_array_size(kubernetes->egress) ? kubernetes->egress : NULL));
}

json_t *manifest_claim(const struct kubernetes *kubernetes, const char *name)
{
    json_t *claim = make_object(kubernetes, "v1", "PersistentVolumeClaim", json_string(name), NULL, NULL);

    json_put(&claim, "spec",
             json_pack("{s[s] s{s{so}}}", "accessModes", "ReadWriteOnce", "resources", "requests", "storage",
                       make_bytes(kubernetes->options.claim_bytes)));
    return claim;
}

static json_t *make_opening(const struct kubernetes *kubernetes, const char *suffix, const char *role, const char *peer)
{
    AUTO_JSON json_t *peers = json_pack("[{s{so}}]", "podSelector", "matchLabels", make_selector(kubernetes, peer));

    return make_policy(kubernetes, suffix, role, kubernetes->job,
                       json_pack("{s[{sO}] s[{sO}]}", "ingress", "from", peers, "egress", "to", peers));
}

json_t *manifest_probe(const struct kubernetes *kubernetes)
{
    json_t *pod = make_object(kubernetes, "v1", "Pod", json_sprintf("%s" PROBE_SUFFIX, kubernetes->name), PROBE_ROLE,
                              kubernetes->job);
    json_t *sidecar = make_container(kubernetes, POD_SIDECAR, json_array(), NULL);
    json_t *spec = make_pod_spec(kubernetes, json_pack("[o]", sidecar), json_array());

    /* The probe's pod gets the cluster's DNS settings, so that it can try to reach the DNS server. */
    json_put(&spec, "dnsPolicy", json_string("ClusterFirst"));
    json_put(&spec, "activeDeadlineSeconds", json_integer(PROBE_MAX_SECONDS));
    json_put(&pod, "spec", spec);
    return json_pack("{ss ss s[ooo]}", "apiVersion", "v1", "kind", "List", "items",
                     make_opening(kubernetes, PROBE_SUFFIX, PROBE_ROLE, POD_GUEST),
                     make_opening(kubernetes, PROBE_OPENING_SUFFIX, POD_GUEST, PROBE_ROLE), pod);
}
