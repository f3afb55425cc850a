#include "backend/kubernetes/options.h"

#include "spec/units.h"

#define DEFAULT_WAIT_MS 30000
#define DEFAULT_CLAIM_BYTES (10ULL << 30)

bool kubernetes_name_is_valid(struct span name)
{
    for (size_t i = 0; i < name.len; i++)
        if (ascii_is_alnum(name.data[i]) ? name.data[i] != ascii_lower(name.data[i])
                                         : !ascii_in(name.data[i], "-.") || i == 0 || i == name.len - 1)
            return false;
    return name.len && name.len <= KUBERNETES_NAME_MAX_BYTES;
}

bool kubernetes_context_is_valid(struct span name)
{
    return name.len <= KUBERNETES_NAME_MAX_BYTES && !span_has(name, '\n');
}

int kubernetes_check_option(enum option_id id, struct span value, struct error *error)
{
    const char *wanted = NULL;
    uint64_t ms;

    if (id == OPTION_KUBE_CONTEXT && !kubernetes_context_is_valid(value))
        wanted = "a name that 'kubectl config get-contexts' lists";
    if ((id == OPTION_KUBE_NAMESPACE || id == OPTION_RUNTIME_CLASS) && !kubernetes_name_is_valid(value))
        wanted = "a name of small letters, digits and '-'";
    if (id == OPTION_KUBE_WAIT && (!units_parse_time(value, &ms) || ms > POD_START_MAX_SECONDS * 1000ULL))
        wanted = "a time of at most 10m, such as 90s";
    if (wanted)
        return error_refuse(error, "--%s '%.*s' is not valid; write %s", option_table[id].name, SPAN_ARG(value),
                            wanted);
    return 0;
}

static int read_user(const char *text, struct kubernetes_options *out, struct error *error)
{
    struct span group = span_of(text), user = span_next(&group, ':');
    uint64_t uid, gid = 0;

    if (!span_to_number(user, INT32_MAX, &uid) || (group.len && !span_to_number(group, INT32_MAX, &gid)))
        return error_refuse(error,
                            "Kubernetes cannot look up a name in an image; give -u a number, as in -u 1000:1000");
    out->uid = (int64_t)uid;
    out->gid = group.len ? (int64_t)gid : -1;
    return 0;
}

static int check_claim(const char *flag, const char *source, struct error *error)
{
    if (source[0] == '/')
        return error_refuse(error,
                            "-v %s is a path of this machine, and a pod gets only the workspace; put it in that, or "
                            "name a volume claim",
                            source);
    if (!kubernetes_name_is_valid(span_of(source)))
        return error_refuse(error, "%s %s names a volume claim; use only small letters, digits and '-'", flag, source);
    return 0;
}

int kubernetes_read_options(const struct spec *spec, struct kubernetes_options *out, struct error *error)
{
    const char *user = spec_get(spec, OPTION_USER), *home = spec_get(spec, OPTION_HOME);
    int r = 0;

    *out = (struct kubernetes_options){ -1, -1, DEFAULT_WAIT_MS, DEFAULT_CLAIM_BYTES };
    if (!spec_has_base(spec))
        return error_refuse(error,
                            "a pod has nothing of this machine's system; add --image, such as --image debian:12");
    if (spec->limits.pids)
        return error_refuse(error, "--pids cannot be enforced, as Kubernetes limits processes only for a whole node's "
                                   "pods; leave it out, and set the kubelet's podPidsLimit");
    if (spec->limits.disk_bytes)
        return error_refuse(error, "--disk cannot be enforced, as Kubernetes only polls a pod's use; leave it out, and "
                                   "give the work a volume claim with -v");
    for (size_t i = 0; i < spec->mount_count && r == 0; i++)
        r = check_claim("-v", spec->mounts[i].source, error);
    if (r < 0 || (home && (r = check_claim("--home", home, error)) < 0) ||
        (user && (r = read_user(user, out, error)) < 0))
        return r;
    if (spec_get(spec, OPTION_KUBE_WAIT))
        units_parse_time(span_of(spec_get(spec, OPTION_KUBE_WAIT)), &out->wait_ms);
    if (spec_get(spec, OPTION_KUBE_CLAIM_SIZE))
        units_parse_size(span_of(spec_get(spec, OPTION_KUBE_CLAIM_SIZE)), &out->claim_bytes);
    return 0;
}
