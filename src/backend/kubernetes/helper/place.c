#include "backend/kubernetes/helper/place.h"

#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/manifest.h"
#include "backend/kubernetes/helper_protocol.h"
#include "base/fd.h"
#include "proto/helper.h"

#define MARK_MAX_BYTES KIB

int place_read_mark(struct kubernetes *kubernetes, int folder_fd, struct error *error)
{
    char *const fields[] = { kubernetes->context, kubernetes->namespace, kubernetes->claim };
    AUTO_BUF struct buf text = { 0 };
    int r = folder_fd < 0 ? -ENOENT : file_read(folder_fd, KUBERNETES_MARK, &text, MARK_MAX_BYTES);
    struct span lines = buf_span(&text);

    for (size_t i = 0; i < COUNT(fields) && r == 0; i++) {
        struct span line = span_next(&lines, '\n');

        if (line.len && !span_copy(line, fields[i], KUBERNETES_NAME_MAX_BYTES + 1))
            r = -EBADMSG;
    }
    return r < 0 && r != -ENOENT ? error_set(error, r, "read the sandbox's cluster from its folder") : 0;
}

/* Pinned, as the caller may switch contexts while the sandbox lives. Inside a cluster, kubectl has no context. */
int place_pin(struct kubernetes *kubernetes, int folder_fd, struct error *error)
{
    AUTO_JSON json_t *config = NULL;
    AUTO_BUF struct buf text = { 0 };

    if ((!kubernetes->context[0] || !kubernetes->namespace[0]) &&
        kubectl(kubernetes, WORDS("config", "view", "--minify", "-ojson"), NULL, &config, NULL) == 0) {
        const json_t *context = json_array_get(json_object_get(config, "contexts"), 0);
        struct span namespace = json_span(json_get2(context, "context", "namespace"));

        if (kubernetes_context_is_valid(json_text(context, "name")))
            span_copy(json_text(context, "name"), kubernetes->context, sizeof(kubernetes->context));
        if (!kubernetes->namespace[0] && context)
            span_copy(kubernetes_name_is_valid(namespace) ? namespace : SPAN("default"), kubernetes->namespace,
                      sizeof(kubernetes->namespace));
    }
    buf_printf(&text, "%s\n%s\n%s\n", kubernetes->context, kubernetes->namespace, kubernetes->claim);

    int r = folder_fd < 0 ? 0 : text.failed ? -ENOMEM : file_replace(folder_fd, KUBERNETES_MARK, buf_span(&text), 0600);
    return r < 0 ? error_set(error, r, "record the sandbox's cluster; free some space in the store") : 0;
}

static int make_claim(const struct kubernetes *kubernetes, const char *name, struct error *error)
{
    int r = name && name[0] ? kubectl(kubernetes, WORDS("get", "persistentvolumeclaim", name), NULL, NULL, error) : 0;

    if (r != -ENOENT)
        return r;
    if ((r = kubectl_create(kubernetes, manifest_claim(kubernetes, name), error)) == 0 && name != kubernetes->claim)
        helper_tell(KUBERNETES_NOTICE, "made the volume claim %s, which stays until you remove it with kubectl", name);
    return r == -EEXIST ? 0 : r;
}

int place_make_claims(const struct kubernetes *kubernetes, struct error *error)
{
    int r = make_claim(kubernetes, kubernetes->claim, error);

    for (size_t i = 0; i < kubernetes->spec.mount_count && r == 0; i++)
        r = make_claim(kubernetes, kubernetes->spec.mounts[i].source, error);
    return r < 0 ? r : make_claim(kubernetes, spec_get(&kubernetes->spec, OPTION_HOME), error);
}

/* Adds the network, merged into the next larger one for as long as the list has the other half. */
static void add_merged(struct strv *ranges, struct network network)
{
    for (size_t i = 0; i < ranges->count && network.bits > (address_is_v4(&network.base) ? 96U : 0U); i++) {
        struct network other = network;
        uint8_t bit = (uint8_t)(0x80 >> (network.bits - 1) % 8);

        other.base.bytes[(network.bits - 1) / 8] ^= bit;
        if (strcmp(ranges->items[i], network_text(&other).text) != 0)
            continue;
        free(ranges->items[i]);
        ranges->items[i] = ranges->items[--ranges->count];
        ranges->items[ranges->count] = NULL;
        network.base.bytes[--network.bits / 8] &= (uint8_t)~bit;
        i = SIZE_MAX;
    }
    strv_add_once(ranges, network_text(&network).text);
}

/* Whether the caller may not read that kind of object, or the cluster is too old to have it. */
static bool is_withheld(int code, const struct kubectl_call *call)
{
    return code == -EPERM || code == -ENOENT ||
           span_contains(buf_span(&call->complaint), SPAN("doesn't have a resource type"));
}

int place_protect_ranges(struct kubernetes *kubernetes, struct error *error)
{
    static const char *const sources[][2] = {
        { "nodes", "-ojsonpath={.items[*].spec.podCIDRs[*]}" },
        { "servicecidrs", "-ojsonpath={.items[*].spec.cidrs[*]}" },
    };
    struct network network;
    bool is_partial = false;

    for (size_t i = 0; i < COUNT(sources); i++) {
        AUTO(kubectl_call_free) struct kubectl_call call = KUBECTL_CALL_INIT;
        int r = kubectl_call_start(kubernetes, &call, WORDS("get", sources[i][0], sources[i][1]), error);

        if (r < 0 || ((r = kubectl_call_finish(&call, NULL, error)) < 0 && !is_withheld(r, &call)))
            return error_wrap(error, r, "cannot learn the cluster's ranges, to protect them");
        is_partial |= r < 0 || buf_len(&call.out) == 0;
        for (struct span rest = buf_span(&call.out);
             r == 0 && rest.len && kubernetes->ranges.count < REMOTE_MAX_RANGES;)
            if (network_parse(span_next(&rest, ' '), &network))
                add_merged(&kubernetes->ranges, network);
    }
    if (is_partial && spec_is_on(&kubernetes->spec, OPTION_KUBE_DIRECT))
        helper_tell(KUBERNETES_NOTICE,
                    "the cluster's pod or service ranges cannot be read; if a rule covers them, add --protect");
    if (kubernetes->ranges.count == REMOTE_MAX_RANGES)
        helper_tell(KUBERNETES_NOTICE, "only %d of the cluster's ranges are protected; cover them all with --protect",
                    REMOTE_MAX_RANGES);
    return kubernetes->ranges.failed ? error_memory(error)
                                     : spec_protect(&kubernetes->spec, &kubernetes->ranges, error);
}
