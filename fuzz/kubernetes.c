/*
 * What kubectl prints. Any text is a complaint; as JSON, it is a list of the pod that the cluster has, the one that was
 * asked for, the namespace's policies and ours. Whatever is refused is given a reason, in plain text.
 */
#include "backend/kubernetes/helper/kubectl.h"
#include "base/text.h"
#include "fuzz.h"

static void check_plain(const struct error *error)
{
    AUTO_BUF struct buf plain = { 0 };

    text_add_plain(&plain, span_of(error->message));
    REQUIRE(span_is(buf_span(&plain), error->message) && !strchr(error->message, '\n'));
}

/* Returns whether it passed. */
static bool check_verdict(int r, struct error *error)
{
    REQUIRE(r <= 0 && !r == !error->message[0]);
    check_plain(error);
    error->message[0] = '\0';
    return r == 0;
}

static void check_pod(const json_t *asked, const json_t *pod)
{
    static const char *const shared[] = { "hostNetwork", "hostPID", "hostIPC" };
    struct error error = { "" };

    REQUIRE(!json_object_get(asked, "spec") || object_check_pod(asked, asked, NULL) == 0);
    if (!check_verdict(object_check_pod(asked, pod, &error), &error))
        return;
    for (size_t i = 0; i < COUNT(shared); i++)
        REQUIRE(!json_is_true(json_get2(pod, "spec", shared[i])) || json_is_true(json_get2(asked, "spec", shared[i])));
    REQUIRE(json_array_size(json_get2(pod, "spec", "initContainers")) ==
            json_array_size(json_get2(asked, "spec", "initContainers")));
}

static void check_policies(const json_t *ours, const json_t *list, const json_t *pod)
{
    struct error error = { "" };
    const json_t *policy;
    bool has_ours = false;
    size_t index;

    if (!check_verdict(object_check_policies(ours, list, pod, &error), &error))
        return;
    json_array_foreach (json_object_get(list, "items"), index, policy) {
        const json_t *spec = json_object_get(policy, "spec");
        bool is_ours = json_equal(spec, json_object_get(ours, "spec"));

        REQUIRE(is_ours || json_object_size(json_object_get(spec, "podSelector")) ||
                !json_array_size(json_object_get(spec, "egress")));
        has_ours |= is_ours;
    }
    REQUIRE(has_ours);
}

static void check_status(const json_t *pod)
{
    struct error why = { "" }, end = { "" };

    if (object_pod_progress(pod, &why) == PROGRESS_RUNNING)
        REQUIRE(!json_get2(pod, "metadata", "deletionTimestamp"));
    check_plain(&why);
    check_verdict(object_explain_pod_end(pod, &end), &end);
    REQUIRE(object_image_digest(pod).len <= DIGEST_BYTES);
}

static void fuzz(struct span input)
{
    AUTO_JSON json_t *parts = json_parse(input);
    const json_t *pod = json_array_get(parts, 0);
    struct error quote;

    kubectl_quote(input, &quote);
    REQUIRE(quote.message[0]);
    check_plain(&quote);
    check_status(pod);
    check_pod(json_array_get(parts, 1), pod);
    check_policies(json_array_get(parts, 3), json_array_get(parts, 2), pod);
}
