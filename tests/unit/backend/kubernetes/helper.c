/* What is made of a cluster's answers. No cluster is asked. */
#include "backend/kubernetes/helper/kubectl.h"
#include "backend/kubernetes/helper/place.h"
#include "base/fd.h"
#include "unit.h"

#include <sys/mman.h>

#define SECURITY(added) \
    "'securityContext': {'privileged': false, 'allowPrivilegeEscalation': false, 'runAsUser': 1000," \
    " 'seccompProfile': {'type': 'RuntimeDefault'}, 'capabilities': {'drop': ['ALL']" added "}}"
#define LABELS "{'hushbox/sandbox': 'a', 'hushbox/role': 'guest'}"
#define OUR_POLICY "{'podSelector': {'matchLabels': " LABELS "}, 'policyTypes': ['Ingress', 'Egress']}"

static const char asked_pod[] =
    "{'metadata': {'labels': " LABELS
    "}, 'spec': {'automountServiceAccountToken': false, 'shareProcessNamespace': false,"
    " 'dnsPolicy': 'None', 'securityContext': {'sysctls': [{'name': 'a', 'value': '0'}]},"
    " 'volumes': [{'name': 'workspace', 'emptyDir': {}}],"
    " 'initContainers': [{'name': 'lock', 'command': ['agent'], " SECURITY(
        ", 'add': ['NET_ADMIN']") "}],"
                                  " 'containers': [{'name': 'guest', 'image': 'debian', 'imagePullPolicy': "
                                  "'IfNotPresent', 'command': ['agent'],"
                                  " 'resources': {'limits': {'memory': '1Gi'}, 'requests': {'cpu': '10m'}},"
                                  " 'volumeMounts': [{'name': 'workspace', 'mountPath': '/w', 'readOnly': "
                                  "true}], " SECURITY("") "}]}}";

/* JSON with single quotes. */
PRINTF(1) static json_t *parse(const char *format, ...)
{
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';

    json_t *value = json_loads(text, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, NULL);
    check(value, "%s", text);
    return value;
}

/* Sets what a path such as "a[0].b" names, or removes it for a NULL `text`. A list is appended to. */
static void change(json_t *value, const char *path, const char *text)
{
    struct span rest = span_of(path);
    char key[64];

    while (span_copy(span_until(rest, ".["), key, sizeof(key)) && strlen(key) < rest.len) {
        value = ascii_is_digit(key[0]) ? json_array_get(value, (size_t)(key[0] - '0')) : json_object_get(value, key);
        rest = span_skip(rest, strlen(key) + 1);
    }
    check((!text                  ? json_object_del(value, key)
           : json_is_array(value) ? json_array_append_new(value, parse("%s", text))
                                  : json_object_set_new(value, key, parse("%s", text))) == 0,
          "%s", path);
}

static int admit_changed(const char *path, const char *text, struct error *error)
{
    AUTO_JSON json_t *asked = parse("%s", asked_pod);
    AUTO_JSON json_t *pod = json_deep_copy(asked);

    assert_int_equal(object_check_pod(asked, pod, error), 0);
    change(json_object_get(pod, "spec"), path, text);
    return object_check_pod(asked, pod, error);
}

static void each_weakening_of_the_pod_is_named(void **state)
{
    static const struct {
        const char *path, *value;
        const char *named; /* if not the path */
    } rows[] = {
        { "hostNetwork", "true" },
        { "hostPID", "true" },
        { "hostIPC", "true" },
        { "shareProcessNamespace", "true" },
        { "automountServiceAccountToken", "true" },
        { "automountServiceAccountToken", NULL },
        { "dnsPolicy", "'ClusterFirst'" },
        { "runtimeClassName", "'other'", "'other' and not 'default'" },
        { "securityContext", NULL },
        { "securityContext.sysctls[1]", "{'name': 'b', 'value': '1'}", "spec.securityContext.sysctls," },
        { "securityContext.appArmorProfile", "{'type': 'Unconfined'}" },
        { "volumes[1]", "{'name': 'token', 'projected': {}}", "spec.volumes," },
        { "volumes", "[{'name': 'workspace', 'hostPath': {'path': '/'}}]", "spec.volumes[0]" },
        { "volumes", "[{'name': 'workspace', 'secret': {'secretName': 'a'}}]", "spec.volumes[0]" },
        { "securityContext.runAsUser", "0" },
        { "securityContext.supplementalGroups", "[0]" },
        { "securityContext.seLinuxOptions", "{'type': 'spc_t'}" },
        { "initContainers[0].restartPolicy", "'Always'" },
        { "containers[0].env", "[{'name': 'A', 'valueFrom': {'secretKeyRef': {}}}]" },
        { "containers[0].envFrom", "[{'secretRef': {}}]" },
        { "containers[0].livenessProbe", "{'exec': {}}" },
        { "containers[0].volumeMounts[0].subPath", "'a'" },
        { "containers[0].resources.limits", "{'memory': '1Gi', 'vendor/gpu': '1'}", "limits.vendor/gpu" },
        { "ephemeralContainers", "[{'name': 'debug'}]" },
        { "initContainers", NULL },
        { "initContainers[1]", "{'name': 'mesh'}", "spec.initContainers," },
        { "initContainers[0].command", "['true']" },
        { "initContainers[0].securityContext.capabilities.add[1]", "'SYS_ADMIN'", "capabilities" },
        { "containers[1]", "{'name': 'sidecar'}", "spec.containers," },
        { "containers", "{}" },
        { "containers[0].args", "['more']" },
        { "containers[0].lifecycle", "{'postStart': {}}" },
        { "containers[0].ports", "[{'hostPort': 80}]" },
        { "containers[0].volumeDevices", "[{'name': 'workspace'}]" },
        { "containers[0].volumeMounts[0].readOnly", NULL },
        { "containers[0].volumeMounts[0].mountPropagation", "'Bidirectional'" },
        { "containers[0].resources.limits.memory", "'2Gi'" },
        { "containers[0].securityContext.privileged", "true" },
        { "containers[0].securityContext.allowPrivilegeEscalation", NULL },
        { "containers[0].securityContext.runAsUser", "0" },
        { "containers[0].securityContext.procMount", "'Unmasked'" },
        { "containers[0].securityContext.seccompProfile.type", "'Unconfined'" },
        { "containers[0].securityContext.capabilities.add", "['NET_RAW']", "capabilities" },
        { "containers[0].securityContext.capabilities.drop", NULL, "capabilities" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error = { "" };

        check(admit_changed(rows[i].path, rows[i].value, &error) == -EINVAL &&
                  strstr(error.message, rows[i].named ? rows[i].named : rows[i].path),
              "%s: %s", rows[i].path, error.message);
    }
}

static void harmless_defaults_pass(void **state)
{
    static const char *const rows[][2] = {
        { "hostNetwork", "false" },
        { "nodeName", "'node'" },
        { "serviceAccountName", "'default'" },
        { "tolerations", "[{'operator': 'Exists'}]" },
        { "imagePullSecrets", "[{'name': 'mirror'}]" },
        { "securityContext.appArmorProfile", "{'type': 'RuntimeDefault'}" },
        { "containers[0].image", "'mirror.test/debian'" },
        { "containers[0].imagePullPolicy", "'Always'" },
        { "containers[0].terminationMessagePath", "'/dev/termination-log'" },
        { "containers[0].resources.requests", "{'cpu': '1', 'memory': '1Gi'}" },
        { "containers[0].resources.limits.cpu", "'1'" },
        { "containers[0].securityContext.procMount", "'Default'" },
    };
    struct error error;

    for (size_t i = 0; i < COUNT(rows); i++)
        check(admit_changed(rows[i][0], rows[i][1], &error) == 0, "%s: %s", rows[i][0], error.message);
}

static void a_runtime_class_that_was_asked_for_must_stay(void **state)
{
    AUTO_JSON json_t *asked = parse("{'spec': {'runtimeClassName': 'gvisor'}}");
    AUTO_JSON json_t *pod = parse("{'spec': {}}");
    struct error error;

    assert_int_equal(object_check_pod(asked, asked, &error), 0);
    assert_int_equal(object_check_pod(asked, pod, &error), -EINVAL);
    assert_non_null(strstr(error.message, "'default' and not 'gvisor'"));
}

static void a_changed_image_is_refused(void **state)
{
    static const char *const rows[][2] = {
        { "spec.containers[0].image", "'mirror.test/debian'" },
        { "spec.containers[0].image", NULL },
        { "spec.initContainers[0].image", "'other'" },
        { "spec.containers[1]", "{'image': 'debian'}" },
    };
    AUTO_JSON json_t *model = parse("%s", asked_pod);

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_JSON json_t *pod = json_deep_copy(model);
        struct error error = { "" };

        assert_int_equal(object_check_images(model, pod, &error), 0);
        change(pod, rows[i][0], rows[i][1]);
        check(object_check_images(model, pod, &error) == -EINVAL && strstr(error.message, "another image"), "row %zu",
              i);
    }
}

static void a_refusal_is_told_from_a_failure(void **state)
{
    static const struct {
        const char *complaint;
        int code;
    } rows[] = {
        { "Error from server (Forbidden): pods \"a\" is forbidden: violates PodSecurity", -EPERM },
        { "Error from server: admission webhook \"a.test\" denied the request: no", -EPERM },
        { "The pods \"a\" is invalid: : ValidatingAdmissionPolicy 'b' with binding 'c' denied request: no", -EPERM },
        { "Error from server (NotFound): pods \"a\" not found", -ENOENT },
        { "Error from server (AlreadyExists): jobs.batch \"a\" already exists", -EEXIST },
        { "Warning: this is forbidden soon\nThe Pod \"a\" is invalid: spec.containers: Required value", -EIO },
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        check(kubectl_explain(span_of(rows[i].complaint), NULL) == rows[i].code, "%s", rows[i].complaint);
}

/* Takes over `list`. */
static int admit_policies(json_t *list, struct error *error)
{
    AUTO_JSON json_t *owned = list;
    AUTO_JSON json_t *ours = parse("{'spec': " OUR_POLICY "}");
    AUTO_JSON json_t *pod = parse("%s", asked_pod);

    return object_check_policies(ours, owned, pod, error);
}

#define WHERE(key, relation, values) \
    "'matchExpressions': [{'key': '" key "', 'operator': '" relation "', 'values': [" values "]}]"

static void another_policy_that_opens_the_pod_is_named(void **state)
{
    static const struct {
        const char *selector;
        bool selects;
    } rows[] = {
        { "", true },
        { "'matchLabels': {'hushbox/role': 'guest'}", true },
        { "'matchLabels': {'hushbox/role': 'guest', 'hushbox/sandbox': 'b'}", false },
        { "'matchLabels': {'app': 'web'}", false },
        { WHERE("hushbox/sandbox", "In", "'a', 'b'"), true },
        { WHERE("hushbox/sandbox", "In", "'b'"), false },
        { WHERE("app", "In", "'web'"), false },
        { WHERE("hushbox/sandbox", "NotIn", "'a'"), false },
        { WHERE("hushbox/sandbox", "NotIn", "'b'"), true },
        { WHERE("app", "NotIn", "'web'"), true },
        { WHERE("hushbox/sandbox", "Exists", ""), true },
        { WHERE("app", "Exists", ""), false },
        { WHERE("hushbox/sandbox", "DoesNotExist", ""), false },
        { WHERE("app", "DoesNotExist", ""), true },
        { WHERE("app", "Unheard", ""), true },
        { "'matchLabels': " LABELS ", " WHERE("app", "Exists", ""), false },
    };
    static const char *const rules[] = { "'ingress': [{}]", "'egress': [{'ports': [{'port': 53}]}]", "'egress': []" };

    for (size_t i = 0; i < COUNT(rows) * COUNT(rules); i++) {
        const char *selector = rows[i / COUNT(rules)].selector, *rule = rules[i % COUNT(rules)];
        bool opens = rows[i / COUNT(rules)].selects && strchr(rule, '{');
        struct error error = { "" };
        int r = admit_policies(parse("{'items': [{'spec': " OUR_POLICY "},"
                                     " {'metadata': {'name': 'other'}, 'spec': {'podSelector': {%s}, %s}}]}",
                                     selector, rule),
                               &error);

        check(opens ? r == -EINVAL && strstr(error.message, "other would open") : r == 0, "%s, %s", selector, rule);
    }
}

static void our_policy_must_be_there_unchanged(void **state)
{
    static const char *const rows[][2] = {
        { "items", "[]" },
        { "items[0].spec.policyTypes", "['Ingress']" },
        { "items[0].spec.podSelector.matchLabels.app", "'web'" },
        { "items[0].spec.egress", "[{}]" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        json_t *list = parse("{'items': [{'spec': " OUR_POLICY "}]}");

        assert_int_equal(admit_policies(json_incref(list), NULL), 0);
        change(list, rows[i][0], rows[i][1]);
        check(admit_policies(list, NULL) == -EINVAL, "%s", rows[i][0]);
    }
}

#define RUNS "'running': {}"
#define WAITS(reason) "'waiting': {'reason': '" reason "'}"
#define ENDED(code, reason) "'terminated': {'exitCode': " #code ", 'reason': '" reason "', 'message': ' words\\n'}"
#define LOCKED ENDED(0, "Completed")
#define CONDITION(type, status, reason) \
    ", 'conditions': [{'type': '" type "', 'status': '" status "', 'reason': '" reason "'}]"

struct states {
    const char *lock; /* NULL for a pod without one */
    const char *link, *guest;
    const char *more; /* of its status */
};

static json_t *make_pod(const struct states *states)
{
    json_t *pod = parse("{'metadata': {}, 'spec': {'containers': [{'name': 'link'}, {'name': 'guest'}]}, 'status': {"
                        "'containerStatuses': [{'name': 'guest', 'state': {%s}}, {'name': 'link', 'state': {%s}}]%s}}",
                        states->guest, states->link, states->more ? states->more : "");

    if (states->lock) {
        change(pod, "spec.initContainers", "[{'name': 'lock'}]");
        json_object_set_new(json_object_get(pod, "status"), "initContainerStatuses",
                            parse("[{'name': 'lock', 'state': {%s}}]", states->lock));
    }
    return pod;
}

static void progress_is_that_of_the_slowest_container(void **state)
{
    static const struct {
        struct states states;
        enum progress progress;
        const char *why;
    } rows[] = {
        { { "", "", "" }, PROGRESS_WAITING },
        { { RUNS, WAITS("PodInitializing"), WAITS("PodInitializing") }, PROGRESS_WAITING },
        { { RUNS, RUNS, RUNS }, PROGRESS_WAITING },
        { { LOCKED, RUNS, WAITS("PodInitializing") }, PROGRESS_LOCKED },
        { { LOCKED, RUNS, RUNS, CONDITION("PodScheduled", "True", "") }, PROGRESS_RUNNING },
        { { LOCKED, RUNS, RUNS, CONDITION("DisruptionTarget", "False", "Preempted") }, PROGRESS_RUNNING },
        { { NULL, WAITS("ContainerCreating"), RUNS }, PROGRESS_WAITING },
        { { NULL, RUNS, RUNS, CONDITION("Ready", "False", "ContainersNotReady") }, PROGRESS_RUNNING },
        { { "", "", "", CONDITION("PodScheduled", "False", "Unschedulable") }, PROGRESS_HELD_UP, "Unschedulable" },
        { { ENDED(3, "Error"), "", "", ", 'phase': 'Failed'" }, PROGRESS_CANNOT_LOCK, "Error: words" },
        { { ENDED(1, "Error"), "", "" }, PROGRESS_FAILED, "Error: words" },
        { { WAITS("ErrImagePull"), "", "" }, PROGRESS_FAILED, "ErrImagePull" },
        { { LOCKED, "", WAITS("CreateContainerError") }, PROGRESS_FAILED, "CreateContainerError" },
        { { LOCKED, ENDED(0, "Completed"), RUNS }, PROGRESS_FAILED, "Completed: words" },
        { { NULL, RUNS, ENDED(3, "Error") }, PROGRESS_FAILED, "Error: words" },
        { { "", "", "", ", 'reason': 'OutOfcpu', 'message': 'a\\u001b'" }, PROGRESS_FAILED, "OutOfcpu: a\\x1b" },
        { { LOCKED, RUNS, RUNS, CONDITION("DisruptionTarget", "True", "Preempted") }, PROGRESS_FAILED, "Preempted" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_JSON json_t *pod = make_pod(&rows[i].states);
        struct error why = { "" };
        enum progress progress = object_pod_progress(pod, &why);

        check(progress == rows[i].progress && (!rows[i].why || !strcmp(why.message, rows[i].why)), "row %zu: %d, %s", i,
              progress, why.message);
    }
    assert_int_equal(object_pod_progress(NULL, NULL), PROGRESS_WAITING);
}

static void an_end_is_explained_by_its_first_cause(void **state)
{
    static const struct {
        struct states states;
        int code;
        const char *why;
    } rows[] = {
        { { LOCKED, RUNS, RUNS }, 0, "" },
        { { LOCKED, ENDED(0, "Completed"), ENDED(0, "Completed") }, 0, "" },
        { { LOCKED, ENDED(1, "Error"), ENDED(137, "OOMKilled") }, -ENOMEM, "guest container ended with status 137" },
        { { LOCKED, ENDED(137, "OOMKilled"), RUNS }, -ENOTCONN, "link container ended with status 137" },
        { { NULL, RUNS, ENDED(2, "Error") }, -ENOTCONN, "status 2 (Error);" },
        { { NULL, RUNS, ENDED(137, "OOMKilled"), ", 'reason': 'Evicted'" }, -ENOTCONN, "ended the pod (Evicted)" },
        { { NULL, RUNS, RUNS, CONDITION("DisruptionTarget", "True", "Preempted") }, -ENOTCONN, "(Preempted)" },
        { { NULL, RUNS, RUNS, ", 'reason': 'Evicted'" CONDITION("DisruptionTarget", "True", "Other") },
          -ENOTCONN,
          "(Evicted)" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_JSON json_t *pod = make_pod(&rows[i].states);
        struct error why = { "" };

        check(object_explain_pod_end(pod, &why) == rows[i].code && strstr(why.message, rows[i].why), "row %zu: %s", i,
              why.message);
    }
}

static void a_pod_that_is_being_deleted_has_ended(void **state)
{
    AUTO_JSON json_t *pod = make_pod(&(struct states){ LOCKED, RUNS, RUNS });
    struct error why;

    assert_int_equal(object_pod_progress(pod, &why), PROGRESS_RUNNING);
    change(pod, "metadata.deletionTimestamp", "'2030-01-02T03:04:05Z'");
    assert_int_equal(object_pod_progress(pod, &why), PROGRESS_FAILED);
    assert_int_equal(object_explain_pod_end(pod, &why), -ENOTCONN);
    assert_non_null(strstr(why.message, "it was deleted"));
}

#define DIGEST(digits) "sha256:" digits digits digits digits digits digits digits digits

static void the_digest_is_the_locks_or_else_the_guests(void **state)
{
    AUTO_JSON json_t *pod = make_pod(&(struct states){ LOCKED, RUNS, RUNS });

    assert_int_equal(object_image_digest(pod).len, 0);
    change(pod, "status.initContainerStatuses[0].imageID", "'registry.test/a@" DIGEST("11111111") "'");
    change(pod, "status.containerStatuses[0].imageID", "'" DIGEST("22222222") "'");
    assert_true(span_is(object_image_digest(pod), DIGEST("11111111")));
    change(pod, "status.initContainerStatuses", NULL);
    assert_true(span_is(object_image_digest(pod), DIGEST("22222222")));
}

static void a_node_has_an_address_in_old_clusters_too(void **state)
{
    static const char *const rows[][2] = {
        { "'hostIP': 'a', 'hostIPs': [{'ip': 'a'}, {'ip': 'b'}]", "a b" },
        { "'hostIP': 'a'", "a" },
        { "'podIP': 'a'", "" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_JSON json_t *pod = parse("{'status': {%s}}", rows[i][0]);
        AUTO_STRV struct strv addresses = { 0 };
        AUTO_BUF struct buf text = { 0 };

        assert_int_equal(object_add_addresses(pod, "hostIP", &addresses), rows[i][1][0] != '\0');
        strv_join(&addresses, " ", &text);
        assert_string_equal(buf_string(&text), rows[i][1]);
    }
}

static void ranges_go_unprotected_only_where_they_are_withheld(void **state)
{
    static const struct {
        const char *complaint;
        int code;
    } rows[] = {
        { "Error from server (Forbidden): nodes is forbidden", 0 },
        { "error: the server doesn't have a resource type", 0 },
        { "Error from server (TooManyRequests): try again later", -EIO },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_CLOSE int script_fd = memfd_create("kubectl", MFD_CLOEXEC);
        struct kubernetes kubernetes = { 0 };
        struct error error = { "" };

        dprintf(script_fd, "#!/bin/sh\necho \"%s\" >&2; exit 1\n", rows[i].complaint);
        snprintf(kubernetes.kubectl, sizeof(kubernetes.kubectl), "/proc/%d/fd/%d", getpid(), script_fd);
        check(place_protect_ranges(&kubernetes, &error) == rows[i].code && strstr(error.message, rows[i].complaint),
              "%s", error.message);
        spec_free(&kubernetes.spec);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_weakening_of_the_pod_is_named),
        cmocka_unit_test(harmless_defaults_pass),
        cmocka_unit_test(a_runtime_class_that_was_asked_for_must_stay),
        cmocka_unit_test(a_changed_image_is_refused),
        cmocka_unit_test(a_refusal_is_told_from_a_failure),
        cmocka_unit_test(another_policy_that_opens_the_pod_is_named),
        cmocka_unit_test(our_policy_must_be_there_unchanged),
        cmocka_unit_test(progress_is_that_of_the_slowest_container),
        cmocka_unit_test(an_end_is_explained_by_its_first_cause),
        cmocka_unit_test(a_pod_that_is_being_deleted_has_ended),
        cmocka_unit_test(the_digest_is_the_locks_or_else_the_guests),
        cmocka_unit_test(a_node_has_an_address_in_old_clusters_too),
        cmocka_unit_test(ranges_go_unprotected_only_where_they_are_withheld),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
