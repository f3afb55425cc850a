/*
 * Every verdict of a credential's hooks, through both real engines. The linker sends credential_hooks_at() here, so the
 * secret TEST has a last stage whose verdicts each test scripts. The secret KEY is swapped before that.
 */
#include "credential/hook.h"
#include "gateway/http/held.h"
#include "gateway/report.h"
#include "gateway/update.h"
#include "peers.h"

#include <nghttp2/nghttp2.h>

#define VALUE "sk-made-up-0123456789"
#define PLACEHOLDER "sk-hushbox-0123456789abcdef"
#define FILLER '~'
/* Larger than every window and buffer on the way. */
#define LARGE_BYTES (3 * MIB)

enum {
    REQUEST,
    REPLY
};

/* The guest or the server. What it has got of each stream is text: raw in HTTP/1, and much like that in HTTP/2. */
struct party {
    struct peer peer;
    nghttp2_session *http2;
    struct buf unsent;
    struct party_stream {
        struct buf got, body_to_send;
        const char *trailer;
        bool ends;
    } streams[2];
};

static struct party guest, server;
static bool is_http2;

static struct {
    const char *script[2]; /* a letter for each call: see follow_script(); it passes after the last */
    struct hook_call *waiting;
    int calls, live_states;
} kind;

const struct credential_hooks *__real_credential_hooks_at(size_t index);
const struct credential_hooks *__wrap_credential_hooks_at(size_t index);
void __real_event_add_ms(struct event *event, uint64_t timeout_ms);
void __wrap_event_add_ms(struct event *event, uint64_t timeout_ms);

static struct event *wait_timer;

void __wrap_event_add_ms(struct event *event, uint64_t timeout_ms)
{
    if (timeout_ms == LIMIT_HOOK_WAIT_MS)
        wait_timer = event;
    __real_event_add_ms(event, timeout_ms);
}

static enum hook_verdict follow_script(struct hook_call *call, const char **script)
{
    AUTO_BUF struct buf seen = { 0 };

    kind.calls++;
    assert_string_equal(call->secret->name, "TEST");
    switch (**script ? *(*script)++ : 0) {
    case 'B':
        return HOOK_NEEDS_BODY;
    case 'W':
        kind.waiting = call;
        return HOOK_WAIT;
    case 'N': /* a wait that is over before it begins */
        call->gateway->resume(call);
        return HOOK_WAIT;
    case 'F':
    case 'G':
        call->gateway->filter_body(call, (*script)[-1] == 'G');
        return HOOK_PASS;
    case 'A':
    case 'J':
        strv_add(&call->answer.fields, SPAN("content-type: application/json"));
        buf_add_string(&call->answer.body, "[\"" VALUE "\"]");
        call->status = 201;
        return (*script)[-1] == 'A' ? HOOK_ANSWER : hook_refuse(call, 409, "the script says so");
    case 'R':
        return hook_refuse(call, 409, "the script says so");
    }
    buf_printf(&seen, "%zd%s", call->body ? (ssize_t)buf_len(call->body) : -1,
               call->body && span_contains(buf_span(call->body), SPAN(VALUE)) ? " with the value" : "");
    http_head_add(call->head, SPAN("x-seen"), http_head_keep(call->head, &seen));
    if (call->body && call->has_body)
        buf_add_string(call->body, "+hook");
    return HOOK_PASS;
}

static enum hook_verdict on_request(struct hook_call *call)
{
    if (span_is(call->head->target, "/other"))
        return HOOK_PASS;
    kind.live_states += !call->state;
    call->state = &kind;
    return follow_script(call, &kind.script[REQUEST]);
}

static enum hook_verdict on_reply(struct hook_call *call)
{
    return call->state ? follow_script(call, &kind.script[REPLY]) : HOOK_PASS;
}

/* Turns "a" into "b", refuses at "!", and in a reply turns "v" into the value and marks the end. */
static enum hook_verdict pass_body(struct hook_call *call, bool of_response, struct span in, bool is_last,
                                   struct buf *out)
{
    if (span_has(in, '!'))
        return hook_refuse(call, 409, "the filter says so");
    for (size_t i = 0; i < in.len; i++)
        buf_add(out, in.data[i] == 'a' ? SPAN("b") : in.data[i] == 'v' ? SPAN(VALUE) : span_make(in.data + i, 1));
    buf_add_string(out, of_response && is_last ? "<end>" : "");
    return HOOK_PASS;
}

static void free_state(void *state)
{
    kind.live_states--;
    kind.waiting = NULL;
}

static bool is_test(const struct spec_secret *secret)
{
    return strcmp(secret->name, "TEST") == 0;
}

const struct credential_hooks *__wrap_credential_hooks_at(size_t index)
{
    static const struct credential_hooks scripted = {
        .serves = is_test, .request = on_request, .reply = on_reply, .pass_body = pass_body, .free_state = free_state
    };
    const struct credential_hooks *real = __real_credential_hooks_at(index);

    return real ? real : __real_credential_hooks_at(index - 1) ? &scripted : NULL;
}

/* The first stream has the id 1, and the second 3. */
static struct party_stream *stream_of(struct party *party, int32_t id)
{
    return &party->streams[id / 2];
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name, size_t name_len,
                    const uint8_t *value, size_t value_len, uint8_t flags, void *party)
{
    struct buf *got = &stream_of(party, frame->hd.stream_id)->got;

    if (span_is(span_make(name, name_len), ":status"))
        buf_printf(got, "HTTP/1.1 %.*s\r\n", (int)value_len, value);
    else
        buf_printf(got, "%.*s: %.*s\r\n", (int)name_len, name, (int)value_len, value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data, size_t len, void *party)
{
    buf_add(&stream_of(party, id)->got, span_make(data, len));
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *party)
{
    buf_add_string(&stream_of(party, id)->got, code ? "[reset]" : "[closed]");
    return 0;
}

static nghttp2_nv field_of(struct span name, struct span value)
{
    return (nghttp2_nv){ (uint8_t *)name.data, (uint8_t *)value.data, name.len, value.len, 0 };
}

static ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *out, size_t room, uint32_t *flags,
                         nghttp2_data_source *source, void *party)
{
    struct party_stream *stream = stream_of(party, id);
    struct span data = span_head(buf_span(&stream->body_to_send), room);

    memcpy(out, data.data, data.len);
    buf_consume(&stream->body_to_send, data.len);
    if (!stream->ends || buf_len(&stream->body_to_send))
        return data.len ? (ssize_t)data.len : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF | (stream->trailer ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    if (stream->trailer)
        nghttp2_submit_trailer(session, id, (nghttp2_nv[]){ field_of(SPAN("x-last"), span_of(stream->trailer)) }, 1);
    return (ssize_t)data.len;
}

static void open_http2(struct party *party)
{
    nghttp2_session_callbacks *callbacks;

    assert_int_equal(nghttp2_session_callbacks_new(&callbacks), 0);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    (party == &guest ? nghttp2_session_client_new : nghttp2_session_server_new)(&party->http2, callbacks, party);
    nghttp2_session_callbacks_del(callbacks);
    assert_int_equal(nghttp2_submit_settings(party->http2, 0, NULL, 0), 0);
}

/* Returns whether any byte moved. */
static bool serve(struct party *party)
{
    struct peer *peer = &party->peer;
    const uint8_t *bytes;
    size_t len;

    if (!peer->ssl)
        return false;
    receive(peer);

    bool moved = buf_len(&peer->bytes);
    if (party->http2)
        assert_true(nghttp2_session_mem_recv(party->http2, (const uint8_t *)buf_string(&peer->bytes),
                                             buf_len(&peer->bytes)) >= 0);
    else
        buf_add(&party->streams[0].got, buf_span(&peer->bytes));
    buf_clear(&peer->bytes);
    for (ssize_t n; party->http2 && (n = nghttp2_session_mem_send(party->http2, &bytes)) > 0;)
        buf_add(&party->unsent, span_make(bytes, (size_t)n));
    for (;
         buf_len(&party->unsent) && SSL_write_ex(peer->ssl, buf_string(&party->unsent), buf_len(&party->unsent), &len);
         moved = true)
        buf_consume(&party->unsent, len);
    ERR_clear_error();
    return moved;
}

static void settle(void)
{
    for (int quiet = 0; quiet < 4; quiet++) {
        event_base_loop(gateway.base, EVLOOP_NONBLOCK);
        if (serve(&guest) + serve(&server))
            quiet = 0;
    }
}

/* `what` is a path or a status. `fields` has "name value" on each line. A `len` of -1 is a body of unknown length. */
static void send_head(struct party *party, int32_t id, const char *what, ssize_t len, const char *fields)
{
    nghttp2_data_provider provider = { .read_callback = read_body };
    AUTO_BUF struct buf lines = { 0 };
    nghttp2_nv list[16];
    size_t count = 0;

    if (is_http2)
        buf_printf(&lines,
                   party == &guest ? ":method POST\n:scheme https\n:authority api.test\n:path %s\n" : ":status %s\n",
                   what);
    else
        buf_printf(&party->unsent, party == &guest ? "POST %s HTTP/1.1\r\nHost: api.test\r\n" : "HTTP/1.1 %s OK\r\n",
                   what);
    if (len >= 0)
        buf_printf(&lines, "content-length %zd\n", len);
    else if (!is_http2)
        buf_add_string(&lines, "transfer-encoding chunked\n");
    buf_add_string(&lines, fields);
    for (struct span rest = buf_span(&lines); rest.len;) {
        struct span value = span_next(&rest, '\n'), name = span_next(&value, ' ');

        list[count++] = field_of(name, value);
        if (!is_http2)
            buf_printf(&party->unsent, "%.*s: %.*s\r\n", SPAN_ARG(name), SPAN_ARG(value));
    }
    if (!is_http2)
        buf_add_string(&party->unsent, "\r\n");
    else if (party == &guest)
        assert_int_equal(nghttp2_submit_request(party->http2, NULL, list, count, len ? &provider : NULL, NULL), id);
    else
        assert_int_equal(nghttp2_submit_response(party->http2, id, list, count, len ? &provider : NULL), 0);
    settle();
}

/* On the first stream. A body of unknown length ends with a trailer. */
static void send_body(struct party *party, struct span body, bool ends, const char *trailer)
{
    struct party_stream *stream = &party->streams[0];

    stream->ends = ends;
    stream->trailer = trailer;
    if (is_http2) {
        buf_add(&stream->body_to_send, body);
        nghttp2_session_resume_data(party->http2, 1);
    } else if (trailer) {
        buf_printf(&party->unsent, "%zx\r\n", body.len);
        buf_add(&party->unsent, body);
        buf_printf(&party->unsent, "\r\n0\r\nx-last: %s\r\n\r\n", trailer);
    } else {
        buf_add(&party->unsent, body);
    }
    settle();
}

static void send_message(struct party *party, struct span body)
{
    send_head(party, 1, party == &guest ? "/" : "200", (ssize_t)body.len, "");
    send_body(party, body, true, NULL);
}

static struct span filler(size_t len)
{
    static char bytes[LIMIT_HELD_BODY_BYTES + 1];

    return span_make(memset(bytes, FILLER, len), len);
}

static size_t count_filler(const struct party *party)
{
    struct span got = buf_span(&party->streams[0].got);
    size_t count = 0;

    for (size_t i = 0; i < got.len; i++)
        count += got.data[i] == FILLER;
    return count;
}

static size_t count_unsent(const struct party *party)
{
    return buf_len(&party->unsent) + buf_len(&party->streams[0].body_to_send);
}

#define assert_got_on(party, index, text) \
    check(span_contains_nocase(span_head(buf_span(&(party)->streams[index].got), 4096), text), "no '%s' in '%.500s'", \
          text, buf_string(&(party)->streams[index].got))
#define assert_got(party, text) assert_got_on(party, 0, text)
#define assert_got_nothing(party) assert_string_equal(buf_string(&(party)->streams[0].got), "")

static void resume(void)
{
    int calls = kind.calls;
    struct hook_call *call = TAKE(kind.waiting);

    assert_non_null(call);
    call->gateway->resume(call);
    assert_int_equal(kind.calls, calls);
    settle();
}

static void set_spec(bool has_test)
{
    struct spec spec = { 0 };

    assert_false(spec_set(&spec, OPTION_SECRET, SPAN("KEY@api.test"), "/", NULL) ||
                 spec_set(&spec, OPTION_SECRET_IN, SPAN("KEY=body"), "/", NULL) ||
                 (has_test && spec_set(&spec, OPTION_SECRET, SPAN("TEST@api.test"), "/", NULL)) ||
                 spec_set(&spec, OPTION_NO_WORKSPACE, SPAN("true"), "/", NULL) || spec_compile(&spec, NULL));
    for (size_t i = 0; i < spec.secret_count; i++) {
        assert_int_equal(secret_new(i ? SPAN("another-made-up-value") : SPAN(VALUE), &spec.secrets[i].value), 0);
        spec.secrets[i].placeholder = strdup(i ? "hushbox-for-the-test-kind" : PLACEHOLDER);
    }
    spec_free(&gateway.spec);
    gateway.spec = spec;
    assert_int_equal(update_scrubber(&gateway), 0);
}

static void begin(const char *request_script, const char *reply_script)
{
    SSL *to_guest, *to_server;

    kind.script[REQUEST] = request_script;
    kind.script[REPLY] = reply_script;
    kind.calls = 0;
    set_spec(true);
    gateway.report = report_new(gateway.base, -1);

    struct connection *connection = connect_peers(&guest.peer, &server.peer, &to_guest, &to_server);
    if (is_http2) {
        open_http2(&guest);
        open_http2(&server);
    }
    session_start(connection, to_guest, to_server, is_http2 ? &http2_engine : &http1_engine);
    settle();
}

static void leave(struct party *party)
{
    hang_up(&party->peer);
    nghttp2_session_del(party->http2);
    buf_free(&party->unsent);
    for (size_t i = 0; i < COUNT(party->streams); i++) {
        buf_free(&party->streams[i].got);
        buf_free(&party->streams[i].body_to_send);
    }
    *party = (struct party){ .peer.fd = -1 };
    settle();
}

static void end(void)
{
    leave(&server);
    leave(&guest);
    was_keeper_told();
    assert_int_equal(gateway.connection_count, 0);
    assert_int_equal(kind.live_states, 0);
    free(gateway.report);
}

/* Begins with a script for one direction, and returns with that direction's sender about to send. */
static void begin_direction(int direction, const char *script, struct party **from, struct party **to)
{
    begin(direction == REQUEST ? script : "", direction == REPLY ? script : "");
    if (direction == REPLY)
        send_message(&guest, SPAN(""));
    *from = direction == REQUEST ? &guest : &server;
    *to = direction == REQUEST ? &server : &guest;
}

#define FOR_BOTH_DIRECTIONS(script) \
    for (struct party * from, *to, *sender = &guest; \
         sender && (begin_direction(sender == &guest ? REQUEST : REPLY, script, &from, &to), true); \
         end(), sender = sender == &guest ? &server : NULL)

static const char *first_word(const struct party *from)
{
    return from == &guest ? "/" : "200";
}

static void a_passed_message_streams_with_the_hooks_changes(void **state)
{
    FOR_BOTH_DIRECTIONS("")
    {
        send_head(from, 1, first_word(from), LARGE_BYTES, "content-type image/png\n");
        send_body(from, filler(500), false, NULL);
        assert_got(to, "x-seen: -1\r\n");
        assert_true(count_filler(to) > 0);
    }
}

static void a_wait_may_be_over_before_it_begins(void **state)
{
    FOR_BOTH_DIRECTIONS("NN")
    {
        send_message(from, filler(10));
        assert_int_equal(count_filler(to), 10);
    }
}

static void a_hooks_own_answer_is_scrubbed_and_reaches_no_server(void **state)
{
    static const char *const rows[][2] = { { "A", "HTTP/1.1 201" }, { "BA", "HTTP/1.1 201" }, { "J", "HTTP/1.1 409" } };

    for (size_t i = 0; i < COUNT(rows); i++) {
        begin(rows[i][0], "");
        send_message(&guest, filler(10));
        assert_got(&guest, rows[i][1]);
        assert_got(&guest, "content-type: application/json");
        assert_got(&guest, "[\"" PLACEHOLDER "\"]");
        assert_got_nothing(&server);
        assert_int_equal(was_keeper_told(), rows[i][0][0] == 'J');
        end();
    }
}

static void a_filter_sees_a_streamed_or_a_held_body_once(void **state)
{
    static const char *const scripts[][2] = { { "F", "G" }, { "BF", "BG" } };

    for (size_t i = 0; i < COUNT(scripts); i++) {
        AUTO_BUF struct buf body = { 0 };

        buf_printf(&body, "(aa)%.*s", SPAN_ARG(filler(LARGE_BYTES)));
        begin(scripts[i][0], scripts[i][1]);
        send_message(&guest, buf_span(&body));
        assert_got(&server, "(bb)");
        assert_int_equal(count_filler(&server), LARGE_BYTES);
        buf_replace(&body, SPAN("aa"), SPAN("a v "));
        send_message(&server, buf_span(&body));
        assert_got(&guest, "(b " PLACEHOLDER " )");
        assert_int_equal(count_filler(&guest), LARGE_BYTES);
        assert_true(span_contains(buf_span(&guest.streams[0].got), SPAN("<end>")));
        end();
    }
}

static void a_filter_may_refuse_a_request_that_has_begun(void **state)
{
    begin("F", "");
    send_head(&guest, 1, "/", 4, "");
    send_body(&guest, SPAN("~~"), false, NULL);
    send_body(&guest, SPAN("!~"), true, NULL);
    assert_got(&guest, "HTTP/1.1 409");
    assert_got(&guest, "the filter says so");
    assert_true(count_filler(&server) <= 2);
    end();
}

static void a_refusal_has_the_hooks_status_and_reason(void **state)
{
    static const char *const scripts[] = { "R", "BR", "WR", "BWR" };

    for (size_t i = 0; i < COUNT(scripts); i++) {
        FOR_BOTH_DIRECTIONS(scripts[i])
        {
            send_message(from, filler(10));
            if (strchr(scripts[i], 'W'))
                resume();
            assert_got(&guest, "HTTP/1.1 409");
            assert_got(&guest, "the script says so");
            assert_int_equal(count_filler(to), 0);
            assert_true(was_keeper_told());
            if (to == &server)
                assert_got_nothing(&server);
        }
    }
}

static void a_body_is_held_whole_and_its_length_corrected(void **state)
{
    FOR_BOTH_DIRECTIONS("B")
    {
        send_head(from, 1, first_word(from), LARGE_BYTES, "content-type image/png\n");
        send_body(from, filler(LARGE_BYTES - 1), false, NULL);
        assert_int_equal(count_unsent(from), 0);
        assert_got_nothing(to);
        send_body(from, filler(1), true, NULL);
        assert_got(to, "x-seen: 3145728\r\n");
        assert_got(to, "content-length: 3145733\r\n");
        assert_int_equal(count_filler(to), LARGE_BYTES);
        assert_true(span_contains(buf_span(&to->streams[0].got), SPAN("~+hook")));
    }
}

static void a_held_body_keeps_its_trailers(void **state)
{
    FOR_BOTH_DIRECTIONS("B")
    {
        send_head(from, 1, first_word(from), -1, "");
        send_body(from, SPAN("some words."), true, "done");
        assert_got(to, "x-seen: 11\r\n");
        assert_got(to, "+hook");
        assert_got(to, "x-last: done\r\n");
    }
}

static void hooks_see_the_value_in_held_bodies_and_the_guest_does_not(void **state)
{
    begin("B", "B");
    send_message(&guest, SPAN(PLACEHOLDER));
    assert_got(&server, "x-seen: 21 with the value\r\n");
    assert_got(&server, "content-length: 26\r\n");
    assert_got(&server, VALUE "+hook");
    send_message(&server, SPAN(VALUE " "));
    assert_got(&guest, "x-seen: 22 with the value\r\n");
    assert_got(&guest, PLACEHOLDER);
    assert_false(span_contains(buf_span(&guest.streams[0].got), SPAN("made")));
    end();
}

static void a_body_past_the_limit_is_refused(void **state)
{
    for (int is_sized = 0; is_sized < 2; is_sized++) {
        FOR_BOTH_DIRECTIONS("B")
        {
            send_head(from, 1, first_word(from), is_sized ? (ssize_t)LIMIT_HELD_BODY_BYTES + 1 : -1, "");
            send_body(from, filler(LIMIT_HELD_BODY_BYTES + 1), true, is_sized ? NULL : "done");
            assert_got(&guest, from == &guest ? "HTTP/1.1 413" : "HTTP/1.1 502");
            assert_got(&guest, "32 MiB");
            assert_int_equal(count_filler(to), 0);
        }
    }
}

static void all_held_bodies_together_have_a_limit(void **state)
{
    const size_t room = 10;
    struct held_message *others = held_new(&(struct http_head){ 0 });

    /* One body stands for those of other connections, and leaves only `room`. */
    assert_non_null(others);
    others->is_for_hook = true;
    held_read_body(others, LIMIT_HELD_BYTES);
    assert_non_null(buf_reserve(&others->body, LIMIT_HELD_BYTES - room));
    buf_commit(&others->body, LIMIT_HELD_BYTES - room);
    assert_int_equal(held_check_size(others), 0);

    /* The bodies that fit come second, so they also show that a refused or delivered body gives its share back. */
    for (size_t len = room + 1; len >= room; len--) {
        FOR_BOTH_DIRECTIONS("B")
        {
            send_message(from, filler(len));
            assert_int_equal(count_filler(to), len > room ? 0 : len);
            if (len > room) {
                assert_got(&guest, from == &guest ? "HTTP/1.1 503" : "HTTP/1.1 502");
                assert_got(&guest, "too many others are held");
            }
        }
    }
    held_drop(&others);
}

static void a_held_body_that_is_cut_reaches_nobody(void **state)
{
    FOR_BOTH_DIRECTIONS("B")
    {
        send_head(from, 1, first_word(from), 100, "");
        send_body(from, filler(99), false, NULL);

        int calls = kind.calls;
        leave(from);
        assert_int_equal(kind.calls, calls);
        assert_int_equal(count_filler(to), 0);
        if (to == &guest)
            assert_got(&guest, is_http2 ? "[reset]" : "HTTP/1.1 502");
    }
}

static void the_gateway_answers_an_expectation_only_if_it_holds_the_body(void **state)
{
    begin("WB", "");
    send_head(&guest, 1, "/", 5, "expect 100-continue\n");
    assert_got_nothing(&guest);
    resume();
    assert_got(&guest, "HTTP/1.1 100");
    send_body(&guest, filler(5), true, NULL);
    assert_got(&server, "~+hook");
    assert_false(span_contains_nocase(buf_span(&server.streams[0].got), "expect"));
    send_message(&server, SPAN(""));
    assert_got(&guest, "HTTP/1.1 200");
    end();

    /* An encoded body is not swapped in, so HTTP/1 does not gather it for its own sake. */
    begin("W", "");
    send_head(&guest, 1, "/", 5, "expect 100-continue\ncontent-encoding gzip\n");
    resume();
    assert_got(&server, "expect: 100-continue");
    assert_got_nothing(&guest);
    end();
}

static void a_wait_slows_the_sender_and_loses_nothing(void **state)
{
    FOR_BOTH_DIRECTIONS("WW")
    {
        send_message(from, filler(LARGE_BYTES));
        resume();
        assert_true(count_unsent(from) > LARGE_BYTES / 2);
        assert_got_nothing(to);
        resume();
        assert_got(to, "x-seen: -1\r\n");
        assert_int_equal(count_filler(to), LARGE_BYTES);
    }
}

static void a_hook_can_wait_before_and_after_it_has_the_body(void **state)
{
    FOR_BOTH_DIRECTIONS("WBW")
    {
        send_message(from, filler(10));
        resume();
        assert_got_nothing(to);
        resume();
        assert_got(to, "x-seen: 10\r\n");
        assert_got(to, "+hook");
    }
}

static void a_message_without_a_body_can_wait(void **state)
{
    FOR_BOTH_DIRECTIONS("W")
    {
        send_message(from, SPAN(""));
        assert_got_nothing(to);
        resume();
        assert_got(to, "x-seen: 0\r\n");
    }
}

static void a_small_swapped_body_keeps_its_length_after_a_wait(void **state)
{
    begin("W", "");
    send_message(&guest, SPAN(PLACEHOLDER));
    resume();
    assert_got(&server, VALUE);
    if (!is_http2)
        assert_got(&server, "content-length: 21\r\n");
    end();
}

static void a_wait_has_a_time_limit(void **state)
{
    FOR_BOTH_DIRECTIONS("W")
    {
        send_message(from, filler(10));
        __real_event_add_ms(wait_timer, 0);
        settle();
        assert_got(&guest, "HTTP/1.1 504");
        assert_int_equal(count_filler(to), 0);
    }
}

static void a_cancelled_exchange_frees_the_hooks_state(void **state)
{
    FOR_BOTH_DIRECTIONS("W")
    {
        send_message(from, filler(10));
        assert_int_equal(kind.live_states, 1);
        if (is_http2)
            nghttp2_submit_rst_stream(guest.http2, 0, 1, NGHTTP2_CANCEL);
        else /* not a record of TLS, so the gateway sees a reset */
            assert_int_equal(write(guest.peer.fd, "broken", 6), 6);
        settle();
        assert_int_equal(kind.live_states, 0);
        assert_int_equal(count_filler(to), 0);
    }
}

static void a_secret_that_is_revoked_during_a_wait_is_not_used(void **state)
{
    for (int is_kept = 0; is_kept < 2; is_kept++) {
        FOR_BOTH_DIRECTIONS("W")
        {
            send_message(from, filler(10));
            set_spec(is_kept);
            resume();
            assert_int_equal(count_filler(to), is_kept ? 10 : 0);
            if (!is_kept)
                assert_got(&guest, "revoked");
        }
    }
}

static void a_rule_for_methods_that_comes_during_a_wait_cannot_be_overridden(void **state)
{
    for (int has_rule = 0; has_rule < 2; has_rule++) {
        begin("W", "");
        send_head(&guest, 1, "/", 0, "x-http-method-override DELETE\n");
        if (has_rule)
            assert_int_equal(policy_add(&gateway.spec.policy, SPAN("DELETE api.test"), ROLE_DENY, NULL), 0);
        resume();
        if (has_rule) {
            assert_got_nothing(&server);
            assert_got(&guest, "HTTP/1.1 403");
        } else {
            assert_got(&server, "x-http-method-override: DELETE");
        }
        end();
    }
}

static void a_connection_serves_the_next_request_after_a_held_one(void **state)
{
    begin("B", "B");
    send_message(&guest, filler(10));
    send_message(&server, filler(10));
    assert_int_equal(kind.live_states, 0);
    send_head(&guest, 3, "/other", 0, "");
    send_head(&server, 3, "201", 0, "");
    assert_got_on(&guest, is_http2, "HTTP/1.1 201");
    end();
}

static void a_held_stream_holds_up_no_other(void **state)
{
    static const char *const scripts[] = { "W", "B" };

    for (size_t i = 0; i < COUNT(scripts); i++) {
        FOR_BOTH_DIRECTIONS(scripts[i])
        {
            send_head(from, 1, first_word(from), LARGE_BYTES + 1, "");
            send_body(from, filler(LARGE_BYTES), false, NULL);
            send_head(&guest, 3, "/other", 0, "");
            send_head(&server, to == &server ? 1 : 3, "201", 0, "");
            assert_got_on(&guest, 1, "HTTP/1.1 201");
            assert_got_nothing(&guest);
            nghttp2_submit_rst_stream(guest.http2, 0, 1, NGHTTP2_CANCEL);
            settle();
        }
    }
}

int main(void)
{
    const struct CMUnitTest in_both[] = {
        cmocka_unit_test(a_passed_message_streams_with_the_hooks_changes),
        cmocka_unit_test(a_refusal_has_the_hooks_status_and_reason),
        cmocka_unit_test(a_wait_may_be_over_before_it_begins),
        cmocka_unit_test(a_hooks_own_answer_is_scrubbed_and_reaches_no_server),
        cmocka_unit_test(a_filter_sees_a_streamed_or_a_held_body_once),
        cmocka_unit_test(a_filter_may_refuse_a_request_that_has_begun),
        cmocka_unit_test(a_body_is_held_whole_and_its_length_corrected),
        cmocka_unit_test(a_held_body_keeps_its_trailers),
        cmocka_unit_test(hooks_see_the_value_in_held_bodies_and_the_guest_does_not),
        cmocka_unit_test(a_body_past_the_limit_is_refused),
        cmocka_unit_test(all_held_bodies_together_have_a_limit),
        cmocka_unit_test(a_held_body_that_is_cut_reaches_nobody),
        cmocka_unit_test(the_gateway_answers_an_expectation_only_if_it_holds_the_body),
        cmocka_unit_test(a_wait_slows_the_sender_and_loses_nothing),
        cmocka_unit_test(a_hook_can_wait_before_and_after_it_has_the_body),
        cmocka_unit_test(a_message_without_a_body_can_wait),
        cmocka_unit_test(a_small_swapped_body_keeps_its_length_after_a_wait),
        cmocka_unit_test(a_wait_has_a_time_limit),
        cmocka_unit_test(a_cancelled_exchange_frees_the_hooks_state),
        cmocka_unit_test(a_secret_that_is_revoked_during_a_wait_is_not_used),
        cmocka_unit_test(a_rule_for_methods_that_comes_during_a_wait_cannot_be_overridden),
        cmocka_unit_test(a_connection_serves_the_next_request_after_a_held_one),
    };
    const struct CMUnitTest in_http2[] = { cmocka_unit_test(a_held_stream_holds_up_no_other) };

    set_up_gateway();

    int failures = cmocka_run_group_tests_name("HTTP/1", in_both, NULL, NULL);
    is_http2 = true;
    failures += cmocka_run_group_tests_name("HTTP/2", in_both, NULL, NULL);
    return failures + cmocka_run_group_tests_name("HTTP/2 streams", in_http2, NULL, NULL);
}
