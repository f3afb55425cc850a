#include "backend/kubernetes/helper/check.h"

#include "backend/kubernetes/helper/admitted.h"
#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/manifest.h"
#include "backend/kubernetes/helper/place.h"
#include "backend/kubernetes/helper_protocol.h"

int check_admission(const struct kubernetes *kubernetes, json_t **out, struct error *error)
{
    return kubectl(kubernetes, WORDS("create", "--validate=false", "--dry-run=server", "-ojson", "-f-"),
                   kubernetes->asked, out, error);
}

static int admits(struct kubernetes *kubernetes, bool is_locked, struct error *error)
{
    AUTO_JSON json_t *pod = NULL;
    int r;

    if ((r = manifest_prepare(kubernetes, is_locked, error)) < 0 || (r = check_admission(kubernetes, &pod, error)) < 0)
        return r;
    return admitted_check_pod(kubernetes->asked, pod, error);
}

void check_kubernetes(struct kubernetes *kubernetes, struct buf *out)
{
    struct error detail;
    int r = kubectl_find(kubernetes, &detail);

    kubernetes_put_check(out, "kubectl", r >= 0, r < 0 ? detail.message : kubernetes->kubectl);
    if (r < 0)
        return;
    place_pin(kubernetes, -1, NULL);
    if (!kubernetes->context[0] && !strv_get(&kubernetes->spec.source_environment, "KUBERNETES_SERVICE_HOST")) {
        kubernetes_put_check(out, "cluster", false,
                             "kubectl has no current context; choose one with 'kubectl config use-context'");
        return;
    }

    bool locks = (r = admits(kubernetes, true, &detail)) == 0;
    if (r == -EPERM)
        r = admits(kubernetes, false, &detail);
    if (r >= 0)
        error_format(&detail, 0, "%s admits the pod", kubernetes->context[0] ? kubernetes->context : "this one");
    kubernetes_put_check(out, "cluster", r >= 0, detail.message);
    if (r >= 0)
        kubernetes_put_check(
            out, "lock", locks,
            locks ? "the pod may lock its own network"
                  : "the pod may not lock its own network, so each start probes whether NetworkPolicy is enforced; "
                    "use a namespace that admits NET_ADMIN");
}
