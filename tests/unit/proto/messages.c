#include "messages.h"

#include "proto/frame.h"
#include "unit.h"

#include <sys/resource.h>
#include <sys/socket.h>

#define SEED 13
#define ROUNDS 20
#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

/* What the samples are made of. No two fields are likely to be equal, so a get that swaps them is noticed. */
static struct strv words;
static struct spec spec;
static int null_fd;

static uint32_t any(void)
{
    return (uint32_t)mrand48();
}

static uint64_t any64(void)
{
    return ((uint64_t)any() << 32 | any()) & INT64_MAX;
}

static char *word(void)
{
    return words.items[any() % words.count];
}

static struct span text(void)
{
    return span_of(word());
}

static struct strv list(void)
{
    return (struct strv){ words.items + any() % 8, 1 + any() % 4 };
}

static int new_fd(void)
{
    return fcntl(null_fd, F_DUPFD_CLOEXEC, 0);
}

static int set_up(void **state)
{
    srand48(SEED);
    for (int i = 0; i < 64; i++)
        strv_printf(&words, "%.*s%d", (int)(any() % 9), "abcdefgh", i);
    null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    strv_add(&spec.caller, SPAN("HOME=/nowhere"));
    strv_add(&spec.command, SPAN("true"));
    if (spec_set(&spec, OPTION_ALLOW, SPAN("shop.test"), "/", NULL) < 0 ||
        spec_set(&spec, OPTION_AUDIT, SPAN("/nowhere/audit"), "/", NULL) < 0)
        return -1;
    return spec_compile(&spec, NULL);
}

static int tear_down(void **state)
{
    strv_free(&words);
    spec_free(&spec);
    return close(null_fd);
}

#define SAMPLE(name, ...) \
    static void sample_##name(struct message *out) \
    { \
        name##_put(&out->body, &(struct name){ __VA_ARGS__ }); \
    }

SAMPLE(window_size, (uint16_t)any(), (uint16_t)any())
SAMPLE(frame_file, text(), text(), any())
SAMPLE(frame_exec, list(), word(), word(), any(), { (uint16_t)any(), (uint16_t)any() })
SAMPLE(frame_connect, (uint16_t)any(), any() & 1)
SAMPLE(frame_failed, any() % (STAGE_EXEC + 1), (int)(any() % 4096))
SAMPLE(frame_exited, any() & 1, (uint8_t)any())
SAMPLE(builtin_entry, any(), any64(), any64(), "name")
SAMPLE(builtin_usage, any64(), any64(), any64())
SAMPLE(host_port, any() & 1, (uint16_t)any())
SAMPLE(control_check, text(), text(), any() & 1, any() & 1, text())
SAMPLE(gateway_trust, { text(), text(), text(), text() })
SAMPLE(image_progress, text(), any64(), any64())
SAMPLE(image_done_layer, any(), SPAN(DIGEST), any64())
SAMPLE(work_unpacked, SPAN(DIGEST), any64(), any() & 1, any() & 1)

static void sample_number32(struct message *out)
{
    buf_add(&out->body, NUMBER32_BODY(any()));
}

static void sample_number64(struct message *out)
{
    buf_add(&out->body, NUMBER64_BODY(any64()));
}

static void sample_frame_environment(struct message *out)
{
    frame_environment_put(&out->body, (struct strv[]){ list() });
}

static void sample_image_done_fields(struct message *out)
{
    image_done_fields_put(&out->body, (struct strv[]){ list() });
}

static void sample_capture(struct message *out)
{
    capture_put(out, &(struct capture){ { new_fd(), new_fd() }, { SOCKET_DNS_UDP, SOCKET_TCP }, 2, (int)(any() % 99) });
}

static void sample_control_exec(struct message *out)
{
    int streams[] = { new_fd(), new_fd(), new_fd() };

    control_exec_put(out, &spec, &(struct control_launch){ LAUNCH_STREAMS, any(), { 24, 80 }, streams });
}

static void sample_control_run(struct message *out)
{
    AUTO(control_run_free) struct control_run run = CONTROL_RUN_INIT;

    run.launch = (struct control_launch){ LAUNCH_RELAY | LAUNCH_DISK, any(), { 24, 80 }, (int[]){ new_fd() } };
    run.audit_fd = new_fd();
    run.disk_fd = new_fd();
    assert_int_equal(control_run_put(out, &spec, &run), 0);
}

static void sample_control_doctor(struct message *out)
{
    control_doctor_put(&out->body, &spec, (struct strv[]){ list() });
}

static void sample_gateway_start(struct message *out)
{
    gateway_start_put(out, &spec, &(struct gateway_start){ any(), any() & 1 ? null_fd : -1 });
}

static void sample_gateway_opened(struct message *out)
{
    gateway_opened_put(out, &(struct gateway_opened){ any() % (FILE_HOSTS + 1), new_fd(), -(int)(any() % 99) });
}

static void sample_tree_task(struct message *out)
{
    tree_task_put(out, &(struct tree_task){ TREE_REMOVE + any() % (TREE_DONE - TREE_REMOVE), word(), word(), any(),
                                            list(), word(), text(), null_fd, null_fd, null_fd, null_fd, null_fd,
                                            any() & 1 ? null_fd : -1, word(), any64() });
}

static void sample_tree_result(struct message *out)
{
    AUTO_BUF struct buf due = { 0 };
    AUTO_BUF struct buf stranded = { 0 };

    buf_add(&due, text());
    buf_add(&stranded, text());
    tree_result_put(&out->body, &(struct tree_result){ any64(), list(), list(), due, stranded, due, stranded });
}

static void sample_image_task(struct message *out)
{
    out->type = IMAGE_PULL + any() % 3;
    image_task_put(out, &(struct image_task){ word(), word(), list(), null_fd, &null_fd, out->type == IMAGE_EXPORT },
                   &spec);
}

#define ROW(name) { #name, sample_##name, copy_##name },

static const struct row {
    const char *name;
    void (*sample)(struct message *out);
    int (*copy)(struct message *in, struct message *out);
} rows[] = { EACH_MESSAGE(ROW) };

/* What the get makes of the sample's first `len` bytes, with `fd_count` descriptors. */
static int get_part(const struct row *row, const struct message *sample, size_t len, size_t fd_count)
{
    AUTO_MESSAGE struct message part = { .type = sample->type };
    AUTO_MESSAGE struct message again = { .type = sample->type };

    buf_add(&part.body, span_head(buf_span(&sample->body), len));
    fill_fds(&part, fd_count);

    int r = row->copy(&part, &again);
    if (r == 0 && len == buf_len(&sample->body) && fd_count == sample->fd_count)
        check(span_equal(buf_span(&again.body), buf_span(&sample->body)) && again.fd_count == fd_count, "%s",
              row->name);
    return r;
}

static void each_message_arrives_as_it_was_put_or_not_at_all(void **state)
{
    for (const struct row *row = rows; row < rows + COUNT(rows); row++) {
        for (int round = 0; round < ROUNDS; round++) {
            AUTO_MESSAGE struct message sample = { 0 };

            row->sample(&sample);
            check(get_part(row, &sample, buf_len(&sample.body), sample.fd_count) == 0, "%s", row->name);
            for (size_t len = 0; len < buf_len(&sample.body); len++)
                check(get_part(row, &sample, len, sample.fd_count) < 0, "%s cut to %zu bytes", row->name, len);
        }
    }
}

static void a_message_without_a_descriptor_that_it_needs_is_refused(void **state)
{
    for (const struct row *row = rows; row < rows + COUNT(rows); row++) {
        for (int round = 0;
             round < ROUNDS && span_among(span_of(row->name), "capture control_exec control_run tree_task"); round++) {
            AUTO_MESSAGE struct message sample = { 0 };

            row->sample(&sample);
            check(get_part(row, &sample, buf_len(&sample.body), sample.fd_count - 1) == -EPROTO, "%s", row->name);
        }
    }
}

static void fields_out_of_range_are_refused(void **state)
{
    static const struct {
        int (*copy)(struct message *in, struct message *out);
        struct span good, bad;
    } bodies[] = {
        { copy_frame_exited, BYTES("\1\2"), BYTES("\1\2\3") },
        { copy_gateway_opened, BYTES("\2\0\0"), BYTES("\3\0\0") },
        { copy_frame_environment, BYTES("\0\0\0\1\0\0\0\1x"), BYTES("\0\0\0\1\0\0\0\1\0") },
        { copy_frame_exec, BYTES("\0\0\0\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"),
          BYTES("\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0") },
        { copy_work_unpacked, BYTES("\0\0\0\x47" DIGEST "\0\0\0\0\0\0\0\0\0\0"),
          BYTES("\0\0\0\2..\0\0\0\0\0\0\0\0\0\0") },
    };

    for (size_t i = 0; i < COUNT(bodies); i++) {
        AUTO_MESSAGE struct message in = { 0 };
        AUTO_MESSAGE struct message out = { 0 };

        buf_add(&in.body, bodies[i].good);
        check(bodies[i].copy(&in, &out) == 0, "row %zu", i);
        buf_clear(&in.body);
        buf_add(&in.body, bodies[i].bad);
        check(bodies[i].copy(&in, &out) == -EPROTO, "row %zu", i);
    }
}

/* A keeper that was started before an upgrade must still stop, and say so. */
static void stops_and_events_keep_their_bytes(void **state)
{
    AUTO_MESSAGE struct message message = { 0 };
    AUTO_BUF struct buf body = { 0 };
    struct hushbox_event event = { HUSHBOX_EVENT_ENDED, "why", 137, HUSHBOX_REASON_MEMORY };
    const char bytes[] = { HUSHBOX_EVENT_ENDED, (char)137, HUSHBOX_REASON_MEMORY, 'w', 'h', 'y' };
    struct error why;
    int pair[2];

    control_stop_put(&body, &(struct control_stop){ 0x102, true });
    assert_holds(&body, SPAN("\0\0\0\0\0\0\1\2\1"));

    struct control_stop stop = control_stop_get((struct reader[]){ reader_of(buf_span(&body)) });
    assert_true(stop.grace_ms == 0x102 && stop.removes);

    assert_int_equal(fd_make_pair(&pair[0], &pair[1], NULL), 0);
    assert_int_equal(control_event_send(pair[0], &event), 0);
    assert_int_equal(message_receive(pair[1], &message), 0);
    assert_holds(&message.body, span_make(bytes, sizeof(bytes)));
    assert_int_equal(control_event_get(&message, &event, &why), 0);
    assert_true(event.exit_code == 137 && event.reason == HUSHBOX_REASON_MEMORY && strcmp(event.message, "why") == 0);
    buf_truncate(&message.body, 2);
    assert_int_equal(control_event_get(&message, &event, &why), -EPROTO);
    close(pair[0]);
    close(pair[1]);
}

static void a_refusal_becomes_the_callers_error(void **state)
{
    AUTO_MESSAGE struct message answer = { 0 };
    struct helper helper = HELPER_INIT("helper");
    struct error why;
    int theirs;

    assert_int_equal(fd_make_pair(&helper.fd, &theirs, NULL), 0);
    helper_refuse(theirs, -EBUSY, &(struct error){ "not now" });
    assert_int_equal(helper_receive(&helper, &answer, &why), -EBUSY);
    assert_string_equal(why.message, "not now");
    close(theirs);
    helper_close(&helper);
}

static void a_lost_descriptor_leaves_the_next_message_whole(void **state)
{
    AUTO_MESSAGE struct message first = { 0 };
    AUTO_MESSAGE struct message second = { 0 };
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    struct rlimit limit;

    (void)state;
    assert_int_equal(fd_make_pair(&ours, &theirs, NULL), 0);
    assert_int_equal(message_send(theirs, 1, SPAN("a body"), &theirs, 1), 0);
    assert_int_equal(message_send(theirs, 2, SPAN("next"), NULL, 0), 0);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }), 0);

    int r = message_receive_some(ours, &first);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(r, -EMFILE);
    assert_int_equal(message_receive_some(ours, &second), 0);
    assert_true(second.type == 2 && span_is(buf_span(&second.body), "next"));
}

static void a_tunnel_packet_is_one_message(void **state)
{
    static char payload[TUNNEL_PACKET_MAX_PAYLOAD_BYTES], buffer[TUNNEL_PACKET_BUFFER_BYTES];
    const struct tunnel_packet datagram = { SOCKET_UDP, 7, .payload = span_make(payload, sizeof(payload)) };
    struct tunnel_packet got;
    AUTO_CLOSE int fd = -1;
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair), 0);
    assert_int_equal(tunnel_packet_send(pair[0], &datagram, -1), 0);
    assert_int_equal(tunnel_packet_send(pair[0], &(struct tunnel_packet){ SOCKET_TCP, 8 }, null_fd), 0);
    assert_int_equal(message_send_raw(pair[0], SPAN("short"), -1), 0);
    assert_int_equal(tunnel_packet_receive(pair[1], buffer, &got, &fd), 0);
    assert_true(got.id == 7 && got.payload.len == sizeof(payload) && fd < 0);
    assert_int_equal(tunnel_packet_receive(pair[1], buffer, &got, &fd), 0);
    assert_true(got.id == 8 && fd >= 0);
    assert_int_equal(tunnel_packet_receive(pair[1], buffer, &got, NULL), -EPROTO);
    assert_int_equal(tunnel_packet_receive(pair[1], buffer, &got, NULL), -EAGAIN);
    close(pair[0]);
    assert_int_equal(tunnel_packet_receive(pair[1], buffer, &got, NULL), -EPIPE);
    close(pair[1]);
}

static void reading_a_frame_leaves_the_next_one(void **state)
{
    AUTO_BUF struct buf bytes = { 0 };
    struct frame frame;
    int ends[2];

    frame_put(&bytes, &(struct frame){ 1, 2, SPAN("one") });
    assert_holds(&bytes, SPAN("\1\0\0\0\2\0\0\0\3one"));
    frame_put(&bytes, &(struct frame){ 3, 4, SPAN("") });
    frame_put(&bytes, &(struct frame){ 5, 6, SPAN("long") });
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_int_equal(fd_write_all(ends[1], buf_span(&bytes)), 0);
    close(ends[1]);

    static const int results[] = { 0, 0, -EPROTO, -EPIPE };
    for (size_t i = 0; i < COUNT(results); i++) {
        buf_clear(&bytes);
        assert_int_equal(frame_read(ends[0], 3, &bytes, &frame), results[i]);
        assert_true(results[i] < 0 || frame.id == 2 + 2 * i);
    }
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_message_arrives_as_it_was_put_or_not_at_all),
        cmocka_unit_test(a_message_without_a_descriptor_that_it_needs_is_refused),
        cmocka_unit_test(fields_out_of_range_are_refused),
        cmocka_unit_test(stops_and_events_keep_their_bytes),
        cmocka_unit_test(a_refusal_becomes_the_callers_error),
        cmocka_unit_test(a_lost_descriptor_leaves_the_next_message_whole),
        cmocka_unit_test(a_tunnel_packet_is_one_message),
        cmocka_unit_test(reading_a_frame_leaves_the_next_one),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
