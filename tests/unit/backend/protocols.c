/* The messages whose two ends are both in backend/: each get gives back what its put was given, and only if it is
 * whole. */
#include "backend/kubernetes/helper_protocol.h"
#include "backend/kubernetes/protocol.h"
#include "backend/ssh/protocol.h"
#include "backend/vm/boot_layout.h"
#include "unit.h"

#define TRIALS 200

/* Each gets a message and, if that works, puts it again. */
#define ECHO(name, type, get, put, release) \
    static bool name(struct reader *reader, struct buf *out) \
    { \
        type value = { 0 }; \
        bool is_valid = get(reader, &value); \
        if (is_valid) \
            (put); \
        release; \
        return is_valid; \
    }

ECHO(echo_request, struct remote_request, remote_get_request, remote_put_request(out, &value),
     remote_request_free(&value))
ECHO(echo_facts, struct remote_facts, remote_get_facts, remote_put_facts(out, &value), remote_facts_free(&value))
ECHO(echo_ssh, struct ssh_request, ssh_get_request, ssh_put_request(out, &value), strv_free(&value.caller))
ECHO(echo_pod, struct pod_facts, pod_get_facts, pod_put_facts(out, &value), pod_facts_free(&value))
ECHO(echo_started, struct kubernetes_started, kubernetes_get_started, kubernetes_put_started(out, &value),
     strv_free(&value.ranges))
ECHO(echo_check, struct kubernetes_check, kubernetes_get_check,
     kubernetes_put_check(out, value.name, value.works, value.detail), (void)0)
ECHO(echo_layout, struct boot_layout, boot_layout_get, boot_layout_put(out, &value), (void)0)
ECHO(echo_step, struct boot_layout_step, boot_layout_get_step,
     boot_layout_put_step(out, value.kind, value.path, value.detail), (void)0)

/* Empties `message`. */
static void assert_echoes(bool (*echo)(struct reader *, struct buf *), struct buf *message)
{
    AUTO_BUF struct buf again = { 0 };
    struct reader reader = reader_of(buf_span(message));

    assert_true(echo(&reader, &again) && reader.rest.len == 0);
    assert_holds(&again, buf_span(message));
    for (size_t len = 0; len < buf_len(message); len++) {
        reader = reader_of(span_head(buf_span(message), len));
        check(!echo(&reader, &again), "cut to %zu of %zu bytes", len, buf_len(message));
    }
    buf_clear(message);
}

static void messages_come_back_only_whole(void **state)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789";
    unsigned seed = 13;

    for (int trial = 0; trial < TRIALS; trial++) {
        uint32_t a = (uint32_t)rand_r(&seed), b = (uint32_t)rand_r(&seed);
        struct span first = span_make(letters, a % 30), second = span_make(letters + 3, b % 30);
        AUTO_STRV struct strv list = { 0 };
        AUTO_BUF struct buf out = { 0 };

        while (list.count < a % 4)
            strv_add(&list, span_make(letters, 1 + (size_t)rand_r(&seed) % 30));
        remote_put_request(&out, &(struct remote_request){ a, first, second, list });
        assert_echoes(echo_request, &out);
        remote_put_facts(&out, &(struct remote_facts){ "vm", a, b, EPERM, a & 1, a & 2, a & 4, a & 8, "/root", "/",
                                                       .variables = list });
        assert_echoes(echo_facts, &out);
        ssh_put_request(&out, &(struct ssh_request){ first, list, second, a % 3 });
        assert_echoes(echo_ssh, &out);
        pod_put_facts(&out, &(struct pod_facts){ a, b, "/app", list, a & 1 });
        assert_echoes(echo_pod, &out);
        kubernetes_put_started(&out, &(struct kubernetes_started){ first, second, SPAN("digest"), a & 1, list });
        assert_echoes(echo_started, &out);
        kubernetes_put_check(&out, "lock", a & 1, letters + b % 30);
        assert_echoes(echo_check, &out);
        boot_layout_put(
            &out, &(struct boot_layout){ span_make(letters, LAYOUT_SEED_BYTES), a, b, a, b & 0777, a & 1, first });
        assert_echoes(echo_layout, &out);
        boot_layout_put_step(&out, a % (STEP_COVER + 1), "/tmp", second);
        assert_echoes(echo_step, &out);
    }
}

static void a_server_cannot_name_a_relative_folder(void **state)
{
    AUTO_BUF struct buf remote = { 0 };
    AUTO_BUF struct buf pod = { 0 };
    AUTO_BUF struct buf again = { 0 };

    remote_put_facts(&remote, &(struct remote_facts){ .home = "/root", .folder = "app" });
    assert_false(echo_facts(&(struct reader){ buf_span(&remote) }, &again));
    pod_put_facts(&pod, &(struct pod_facts){ .folder = "app" });
    assert_false(echo_pod(&(struct reader){ buf_span(&pod) }, &again));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_come_back_only_whole),
        cmocka_unit_test(a_server_cannot_name_a_relative_folder),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
