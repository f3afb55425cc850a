/* The objects that are asked for. They are built as JSON values, so no text can change their shape. */
#include "base/encoding.h"
#include "base/fd.h"
#include "capture/capture.h"
#include "cluster/cluster.h"
#include "policy/blocks.h"

#include <stdio.h>

#define AGENT_MAX_BYTES (760 * KIB)
#define FINISHED_SECONDS 10 /* time for a keeper to read why */
#define GRACE_SECONDS 30
#define NAME_ANNOTATION "hushbox/name"
#define SMALL_MEMORY "128Mi"
#define FILES_MEMORY "64Mi"

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#error "name this architecture as Kubernetes does"
#endif

/* These two take over `value`. If anything fails, the container becomes NULL. */

static void set(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) < 0)
        json_decref(TAKE(*object));
}

static void append(json_t **array, json_t *value)
{
    if (json_array_append_new(*array, value) < 0)
        json_decref(TAKE(*array));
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

static int list_blocks(const struct cluster *cluster, struct blocks *out, struct error *error)
{
    return spec_is_on(&cluster->spec, OPTION_KUBE_DIRECT) ? blocks_of_policy(&cluster->spec.policy, out, error) : 0;
}

int manifest_prepare(struct cluster *cluster, bool is_locked, struct error *error)
{
    AUTO_BLOCKS struct blocks blocks = { 0 };
    int r = folder_choose_name(cluster->id);

    if (r < 0)
        return error_set(error, r, "choose a name");
    cluster->is_locked = is_locked;
    snprintf(cluster->name, sizeof(cluster->name), CLUSTER_PREFIX "%s", cluster->id);
    /* An image that knew the path could have a link there, and so get its own program run to set the lock. */
    snprintf(cluster->agent_path, sizeof(cluster->agent_path), "/.%s/agent", cluster->name);
    snprintf(cluster->copy_path, sizeof(cluster->copy_path), "/.%s-workspace", cluster->name);
    if (buf_len(&cluster->agent) == 0 && (r = read_agent(&cluster->agent, error)) < 0)
        return r;
    return list_blocks(cluster, &blocks, error);
}

static json_t *make_selector(const struct cluster *cluster, const char *role)
{
    return json_pack("{ss ss}", CLUSTER_LABEL, cluster->id, CLUSTER_ROLE_LABEL, role);
}

static json_t *make_labels(const struct cluster *cluster, const char *role)
{
    json_t *labels = role ? make_selector(cluster, role) : json_object();

    set(&labels, "app.kubernetes.io/managed-by", json_string("hushbox"));
    return labels;
}

/* Takes over `name`. */
static json_t *make_object(const struct cluster *cluster, const char *version, const char *kind, json_t *name,
                           const char *role, const json_t *owner)
{
    json_t *metadata = json_pack("{so so}", "name", name, "labels", make_labels(cluster, role));

    if (cluster->namespace[0])
        set(&metadata, "namespace", json_string(cluster->namespace));
    if (spec_get(&cluster->spec, OPTION_NAME) && role)
        set(&metadata, "annotations", json_pack("{ss}", NAME_ANNOTATION, spec_get(&cluster->spec, OPTION_NAME)));
    if (owner)
        set(&metadata, "ownerReferences",
            json_pack("[{sO sO ss sO}]", "apiVersion", json_object_get(owner, "apiVersion"), "kind",
                      json_object_get(owner, "kind"), "name", object_name(owner), "uid",
                      json_get2(owner, "metadata", "uid")));
    return json_pack("{ss ss so}", "apiVersion", version, "kind", kind, "metadata", metadata);
}

/* In the one form in which the cluster gives it back. */
static json_t *make_size(uint64_t bytes)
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

static json_t *make_resources(const struct cluster *cluster, bool is_guest)
{
    const struct spec_limits *given = &cluster->spec.limits;
    json_t *limits = json_object();

    if (!is_guest || given->memory_bytes)
        set(&limits, "memory", is_guest ? make_size(given->memory_bytes) : json_string(SMALL_MEMORY));
    if (given->millicpus)
        set(&limits, "cpu", make_cpus(is_guest ? given->millicpus : 1000));
    return is_guest ? json_pack("{so}", "limits", limits)
                    : json_pack("{so s{ss ss}}", "limits", limits, "requests", "cpu", "10m", "memory", "16Mi");
}

static json_t *make_security(const struct cluster *cluster, const char *role)
{
    bool is_lock = strcmp(role, POD_LOCK) == 0;
    int64_t uid = is_lock ? 0 : cluster->pod.uid;
    json_t *capabilities = json_pack("{s[s]}", "drop", "ALL");

    if (is_lock)
        set(&capabilities, "add", json_pack("[s]", "NET_ADMIN"));

    json_t *security = json_pack("{sb sb sb so s{ss}}", "privileged", false, "allowPrivilegeEscalation", false,
                                 "readOnlyRootFilesystem", strcmp(role, POD_GUEST) != 0, "capabilities", capabilities,
                                 "seccompProfile", "type", "RuntimeDefault");
    if (uid >= 0) {
        set(&security, "runAsUser", json_integer(uid));
        set(&security, "runAsNonRoot", json_boolean(uid > 0));
    }
    if (cluster->pod.gid >= 0)
        set(&security, "runAsGroup", json_integer(cluster->pod.gid));
    return security;
}

static json_t *make_mount(const char *volume, struct span path, bool is_read_only)
{
    json_t *mount = json_pack("{ss ss%}", "name", volume, "mountPath", path.data, path.len);

    if (is_read_only)
        set(&mount, "readOnly", json_true());
    return mount;
}

static json_t *make_workspace_mount(const struct cluster *cluster, const char *path, bool is_read_only)
{
    json_t *mount = make_mount("workspace", span_of(path), is_read_only);

    /* A file system's root may have a lost+found. */
    if (cluster->claim[0])
        set(&mount, "subPath", json_string("copy"));
    return mount;
}

static void add_direct_words(const struct cluster *cluster, json_t **command)
{
    AUTO_BLOCKS struct blocks blocks = { 0 };

    if (list_blocks(cluster, &blocks, NULL) < 0)
        json_decref(TAKE(*command));
    for (const struct block *block = blocks.items; block < blocks.items + blocks.count; block++)
        for (size_t i = 0; i < block->except.count; i++)
            append(command, json_sprintf(CAPTURE_EXCEPT "%s", network_text(&block->except.items[i]).text));
    for (const struct block *block = blocks.items; block < blocks.items + blocks.count; block++)
        for (size_t i = 0; i < block->rule->port_count; i++)
            append(command, json_sprintf("%s,%u-%u", network_text(&block->rule->network).text,
                                         block->rule->ports[i].first, block->rule->ports[i].last));
}

/* Takes over `mounts`. */
static json_t *make_container(const struct cluster *cluster, const char *role, json_t *mounts)
{
    json_t *command = json_pack("[sss]", cluster->agent_path, POD_WORD, role);
    struct span agent = span_of(cluster->agent_path);

    if (strcmp(role, POD_LOCK) == 0)
        add_direct_words(cluster, &command);
    append(&mounts, make_mount("agent", span_head(agent, agent.len - strlen("/agent")), true));
    return json_pack("{ss ss so so so so ss}", "name", role, "image", cluster->image, "command", command,
                     "securityContext", make_security(cluster, role), "resources",
                     make_resources(cluster, strcmp(role, POD_GUEST) == 0), "volumeMounts", mounts,
                     "terminationMessagePolicy", "FallbackToLogsOnError");
}

/* Unless the volume itself is read-only, the kubelet gives its files to the pod's group. */
static json_t *make_claimed(const char *volume, const char *claim, bool is_read_only)
{
    return json_pack("{ss s{ss so*}}", "name", volume, "persistentVolumeClaim", "claimName", claim, "readOnly",
                     is_read_only ? json_true() : NULL);
}

/* A pod does not start with two volumes of one claim. */
static void add_claim(json_t **volumes, json_t **mounts, const char *claim, const char *path, bool is_read_only)
{
    size_t index = 0;
    char name[32];

    while (index < json_array_size(*volumes) &&
           !span_is(json_span(json_get2(json_array_get(*volumes, index), "persistentVolumeClaim", "claimName")), claim))
        index++;
    snprintf(name, sizeof(name), "claim-%zu", index);
    if (index == json_array_size(*volumes))
        append(volumes, make_claimed(name, claim, is_read_only));
    else if (!is_read_only)
        json_object_del(json_object_get(json_array_get(*volumes, index), "persistentVolumeClaim"), "readOnly");
    append(mounts, make_mount(name, span_of(path), is_read_only));
}

/* Takes over both lists. */
static json_t *make_pod_spec(const struct cluster *cluster, json_t *containers, json_t *volumes)
{
    const char *class = spec_get(&cluster->spec, OPTION_RUNTIME_CLASS);
    /* The gateway's sockets have low ports, and so may a guest's servers. */
    json_t *security = json_pack("{s{ss} s[{ss ss}]}", "seccompProfile", "type", "RuntimeDefault", "sysctls", "name",
                                 "net.ipv4.ip_unprivileged_port_start", "value", "0");

    if (cluster->pod.uid > 0) {
        set(&security, "fsGroup", json_integer(cluster->pod.gid >= 0 ? cluster->pod.gid : cluster->pod.uid));
        set(&security, "fsGroupChangePolicy", json_string("OnRootMismatch"));
    }
    append(&volumes,
           json_pack("{ss s{ss si}}", "name", "agent", "configMap", "name", cluster->name, "defaultMode", 0555));

    json_t *spec = json_pack("{ss si sb sb sb ss ss s{s[s] s[{ss ss}]} s{ss ss} so so so}", "restartPolicy", "Never",
                             "terminationGracePeriodSeconds", GRACE_SECONDS, "automountServiceAccountToken", false,
                             "enableServiceLinks", false, "shareProcessNamespace", false, "hostname", "hushbox",
                             "dnsPolicy", "None", "dnsConfig", "nameservers", "127.0.0.1", "options", "name", "timeout",
                             "value", "10", "nodeSelector", "kubernetes.io/os", "linux", "kubernetes.io/arch",
                             ARCHITECTURE, "securityContext", security, "containers", containers, "volumes", volumes);
    if (class)
        set(&spec, "runtimeClassName", json_string(class));
    return spec;
}

static json_t *make_guest_spec(const struct cluster *cluster)
{
    const struct spec *given = &cluster->spec;
    json_t *volumes =
        json_pack("[{ss s{ss ss}}]", "name", "files", "emptyDir", "medium", "Memory", "sizeLimit", FILES_MEMORY);
    json_t *links = json_pack("[o]", make_mount("files", SPAN(GUEST_FILES_PATH), false));
    json_t *guests = json_pack("[o]", make_mount("files", SPAN(GUEST_FILES_PATH), true));

    if (cluster->workspace[0]) {
        append(&volumes, cluster->claim[0] ? make_claimed("workspace", cluster->claim, false)
                                           : json_pack("{ss s{}}", "name", "workspace", "emptyDir"));
        append(&links, make_workspace_mount(cluster, cluster->copy_path, false));
        append(&guests,
               make_workspace_mount(cluster, cluster->workspace, given->workspace_mode == WORKSPACE_READ_ONLY));
    }
    if (spec_get(given, OPTION_HOME))
        add_claim(&volumes, &guests, spec_get(given, OPTION_HOME), POD_HOME, false);
    for (const struct spec_mount *mount = given->mounts; mount < given->mounts + given->mount_count; mount++)
        add_claim(&volumes, &guests, mount->source, mount->target, mount->read_only);

    json_t *link = make_container(cluster, POD_LINK, links), *guest = make_container(cluster, POD_GUEST, guests);
    /* So that all have the image that the first got. */
    set(&guest, "imagePullPolicy", json_string("IfNotPresent"));
    if (cluster->is_locked)
        set(&link, "imagePullPolicy", json_string("IfNotPresent"));

    json_t *spec = make_pod_spec(cluster, json_pack("[oo]", link, guest), volumes);
    if (cluster->is_locked)
        set(&spec, "initContainers", json_pack("[o]", make_container(cluster, POD_LOCK, json_array())));
    /* The keeper ends it on time. This also counts its start, and holds if the keeper is stopped. */
    if (given->limits.ttl_ms)
        set(&spec, "activeDeadlineSeconds",
            json_integer((json_int_t)MIN(given->limits.ttl_ms / 1000 + POD_START_MAX_SECONDS, INT32_MAX)));
    return spec;
}

json_t *manifest_pod(const struct cluster *cluster)
{
    json_t *pod = make_object(cluster, "v1", "Pod", json_string(cluster->name), POD_GUEST, NULL);

    set(&pod, "spec", make_guest_spec(cluster));
    return pod;
}

/* Its deadline is for a pod that never starts and whose caller has died. It is lifted once the pod runs. */
json_t *manifest_job(const struct cluster *cluster)
{
    const char *name = spec_get(&cluster->spec, OPTION_NAME);
    json_t *job = make_object(cluster, "batch/v1", "Job", json_string(cluster->name), POD_GUEST, NULL);

    set(&job, "spec",
        json_pack("{si si si s{s{so s{ss ss*}} so}}", "backoffLimit", 0, "ttlSecondsAfterFinished", FINISHED_SECONDS,
                  "activeDeadlineSeconds", POD_START_MAX_SECONDS, "template", "metadata", "labels",
                  make_labels(cluster, POD_GUEST), "annotations", "kubectl.kubernetes.io/default-container", POD_GUEST,
                  NAME_ANNOTATION, name, "spec", make_guest_spec(cluster)));
    return job;
}

json_t *manifest_agent(const struct cluster *cluster, const json_t *owner)
{
    json_t *map = make_object(cluster, "v1", "ConfigMap", json_string(cluster->name), POD_GUEST, owner);

    set(&map, "immutable", json_true());
    set(&map, "binaryData", json_pack("{ss}", "agent", buf_string(&cluster->agent)));
    return map;
}

static json_t *make_egress(const struct block *block)
{
    const struct rule *rule = block->rule;
    json_t *ports = json_array(), *except = json_array();
    json_t *addresses = json_pack("{ss}", "cidr", network_text(&rule->network).text);

    for (size_t i = 0; i < block->except.count; i++)
        append(&except, json_string(network_text(&block->except.items[i]).text));
    if (block->except.count)
        set(&addresses, "except", json_incref(except));
    json_decref(except);
    for (const struct port_range *range = rule->ports; range < rule->ports + rule->port_count; range++) {
        json_t *port = json_pack("{ss}", "protocol", "TCP");

        if (!rule_has_every_port(rule))
            set(&port, "port", json_integer(range->first));
        if (!rule_has_every_port(rule) && range->last > range->first)
            set(&port, "endPort", json_integer(range->last));
        append(&ports, port);
    }
    return json_pack("{s[{so}] so}", "to", "ipBlock", addresses, "ports", ports);
}

static json_t *make_policy(const struct cluster *cluster, const char *suffix, const char *role, const json_t *owner)
{
    json_t *policy = make_object(cluster, "networking.k8s.io/v1", "NetworkPolicy",
                                 json_sprintf("%s%s", cluster->name, suffix), role, owner);

    set(&policy, "spec",
        json_pack("{s{so} s[ss]}", "podSelector", "matchLabels", make_selector(cluster, role), "policyTypes", "Ingress",
                  "Egress"));
    return policy;
}

static void set_in_spec(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(json_object_get(*object, "spec"), key, value) < 0)
        json_decref(TAKE(*object));
}

json_t *manifest_policy(const struct cluster *cluster, const json_t *owner)
{
    AUTO_BLOCKS struct blocks blocks = { 0 };
    AUTO_JSON json_t *egress = list_blocks(cluster, &blocks, NULL) < 0 ? NULL : json_array();
    json_t *policy = make_policy(cluster, "", POD_GUEST, owner);

    for (size_t i = 0; i < blocks.count; i++)
        append(&egress, make_egress(&blocks.items[i]));
    if (blocks.count || !egress)
        set_in_spec(&policy, "egress", json_incref(egress));
    return policy;
}

json_t *manifest_claim(const struct cluster *cluster, const char *name)
{
    json_t *claim = make_object(cluster, "v1", "PersistentVolumeClaim", json_string(name), NULL, NULL);

    set(&claim, "spec",
        json_pack("{s[s] s{s{so}}}", "accessModes", "ReadWriteOnce", "resources", "requests", "storage",
                  make_size(cluster->pod.claim_bytes)));
    return claim;
}

static json_t *make_opening(const struct cluster *cluster, const char *suffix, const char *role, const char *peer)
{
    json_t *policy = make_policy(cluster, suffix, role, cluster->job);

    set_in_spec(&policy, "ingress",
                json_pack("[{s[{s{so}}]}]", "from", "podSelector", "matchLabels", make_selector(cluster, peer)));
    set_in_spec(&policy, "egress",
                json_pack("[{s[{s{so}}]}]", "to", "podSelector", "matchLabels", make_selector(cluster, peer)));
    return policy;
}

json_t *manifest_probe(const struct cluster *cluster)
{
    json_t *pod =
        make_object(cluster, "v1", "Pod", json_sprintf("%s" PROBE_SUFFIX, cluster->name), PROBE_ROLE, cluster->job);

    set(&pod, "spec",
        make_pod_spec(cluster, json_pack("[o]", make_container(cluster, POD_LINK, json_array())), json_array()));
    /* So that it knows where the cluster's DNS is. */
    set_in_spec(&pod, "dnsPolicy", json_string("ClusterFirst"));
    set_in_spec(&pod, "activeDeadlineSeconds", json_integer(PROBE_MAX_SECONDS));
    return json_pack("{ss ss s[ooo]}", "apiVersion", "v1", "kind", "List", "items",
                     make_opening(cluster, PROBE_SUFFIX, PROBE_ROLE, POD_GUEST),
                     make_opening(cluster, PROBE_OPENING_SUFFIX, POD_GUEST, PROBE_ROLE), pod);
}
