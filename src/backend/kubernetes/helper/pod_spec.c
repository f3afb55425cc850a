#include "backend/kubernetes/helper/pod_spec.h"

#include "net/capture.h"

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

json_t *quantity_of_bytes(uint64_t bytes)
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
        json_put(&limits, "memory", is_guest ? quantity_of_bytes(given->memory_bytes) : json_string(SMALL_MEMORY));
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

    /* A file system's root may have a lost+found. */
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

/* Takes over `mounts`. `direct` is NULL but for the lock. */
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
        json_push(volumes, make_claimed(name, claim, is_read_only));
    else if (!is_read_only)
        json_object_del(json_object_get(json_array_get(*volumes, index), "persistentVolumeClaim"), "readOnly");
    json_push(mounts, make_mount(name, span_of(path), is_read_only));
}

/* Takes over both lists. */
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

json_t *pod_spec_of_guest(const struct kubernetes *kubernetes, const struct blocks *direct)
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
    /* So that every container has the image that the init container pulled. */
    json_put(&guest, "imagePullPolicy", json_string("IfNotPresent"));
    if (kubernetes->is_locked)
        json_put(&sidecar, "imagePullPolicy", json_string("IfNotPresent"));

    json_t *spec = make_pod_spec(kubernetes, json_pack("[oo]", sidecar, guest), volumes);
    if (kubernetes->is_locked)
        json_put(&spec, "initContainers", json_pack("[o]", make_container(kubernetes, POD_LOCK, json_array(), direct)));
    /*
     * The keeper ends the pod at its --ttl. This deadline allows for the start too, and holds if the keeper is stopped.
     */
    if (given->limits.ttl_ms)
        json_put(&spec, "activeDeadlineSeconds",
                 json_integer((json_int_t)MIN(given->limits.ttl_ms / 1000 + POD_START_MAX_SECONDS, INT32_MAX)));
    return spec;
}

json_t *pod_spec_of_probe(const struct kubernetes *kubernetes)
{
    json_t *sidecar = make_container(kubernetes, POD_SIDECAR, json_array(), NULL);
    json_t *spec = make_pod_spec(kubernetes, json_pack("[o]", sidecar), json_array());

    /* So that the probe knows where the cluster's DNS is. */
    json_put(&spec, "dnsPolicy", json_string("ClusterFirst"));
    json_put(&spec, "activeDeadlineSeconds", json_integer(PROBE_MAX_SECONDS));
    return spec;
}
