#include "base/encoding.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/wire.h"
#include "unit.h"

#include <poll.h>

static void numbers_are_plain_decimal_and_bounded(void **state)
{
    static const char *const refused[] = { "", "+1", "-1", " 1", "1 ", "0x1", "1.0", "18446744073709551616" };
    uint64_t value;

    for (size_t i = 0; i < COUNT(refused); i++)
        check(!span_to_number(span_of(refused[i]), UINT64_MAX, &value), "%s", refused[i]);
    assert_true(span_to_number(SPAN("18446744073709551615"), UINT64_MAX, &value) && value == UINT64_MAX);
    assert_false(span_to_number(SPAN("256"), 255, &value));
}

static void a_buffer_is_a_queue_that_ends_in_nul(void **state)
{
    AUTO_BUF struct buf buf = { 0 };

    buf_add_string(&buf, "0000");
    for (unsigned i = 1; i < 10000; i++) {
        char expected[16];

        buf_printf(&buf, "%04u", i);
        buf_consume(&buf, 4);
        snprintf(expected, sizeof(expected), "%04u", i);
        assert_string_equal(buf_string(&buf), expected);
    }
    assert_in_range(buf.capacity, 5, 256);
}

static void a_failed_write_sticks(void **state)
{
    AUTO_BUF struct buf buf = { 0 };

    buf_add_string(&buf, "kept");
    assert_null(buf_reserve(&buf, SIZE_MAX));
    buf_add_string(&buf, "lost");
    assert_holds(&buf, SPAN("kept"));
    assert_int_equal(buf_status(&buf), -ENOMEM);
    assert_null(buf_take_string(&buf));
}

static void outside_text_cannot_steer_a_terminal_or_leave_its_quotes(void **state)
{
    static const struct {
        struct span text;
        const char *plain, *quoted;
    } rows[] = {
        { BYTES("caf\xc3\xa9"), "caf\xc3\xa9", "\"caf\\u00e9\"" },
        { BYTES("\x1b[2J\n\0"), "\\x1b[2J\\x0a\\x00", "\"\\u001b[2J\\u000a\\u0000\"" },
        { BYTES("\"\\"), "\"\\", "\"\\\"\\\\\"" },
        { BYTES("\xc2\x9b"), "\\xc2\\x9b", "\"\\u009b\"" },
        { BYTES("\xe2\x80\xa8"), "\\xe2\\x80\\xa8", "\"\\u2028\"" },
        { BYTES("\xf0\x9f\x98\x80"), "\xf0\x9f\x98\x80", "\"\\ud83d\\ude00\"" },
        { BYTES("\xc0\xaf"), "\\xc0\\xaf", "\"\\ufffd\\ufffd\"" },
        { BYTES("\xed\xa0\x80"), "\\xed\\xa0\\x80", "\"\\ufffd\\ufffd\\ufffd\"" },
        { BYTES("\xe2\x80"), "\\xe2\\x80", "\"\\ufffd\\ufffd\"" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        text_add_plain(&out, rows[i].text);
        assert_holds(&out, span_of(rows[i].plain));
        buf_clear(&out);
        text_add_quoted(&out, rows[i].text);
        assert_holds(&out, span_of(rows[i].quoted));
    }
}

static void files_are_read_as_editors_save_them(void **state)
{
    static const struct {
        struct span bytes;
        const char *text;
        int result;
    } rows[] = {
        { BYTES("\xef\xbb\xbfX\r\nY\rZ\n"), "X\nY\nZ\n", 0 },
        { BYTES("\xff\xfeX\0\r\0\n\0"), "X\n", 0 },
        { BYTES("\xfe\xff\0X\xd8\x3d\xde\x00"), "X\xf0\x9f\x98\x80", 0 },
        { BYTES("X\0Y\0"), "X", -EILSEQ },
        { BYTES("XY\n\0Z"), "XY\n", -EILSEQ },
        { BYTES("\xff\xfeX\0\x3d\xd8"), "X", -EILSEQ },
        { BYTES("\xff\xfeX\0Y"), "X", -EILSEQ },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        check(text_decode_file(rows[i].bytes, &out) == rows[i].result, "row %zu", i);
        assert_holds(&out, span_of(rows[i].text));
    }
}

static void encoders_write_what_the_standards_say(void **state)
{
    static const struct {
        void (*convert)(struct buf *, struct span);
        const char *from, *to;
    } rows[] = {
        { base64_encode, "", "" },
        { base64_encode, "f", "Zg==" },
        { base64_encode, "fo", "Zm8=" },
        { base64_encode, "foo\xfb\xff\xfe", "Zm9v+//+" },
        { percent_encode, "a-._~ /+\xff", "a-._~%20%2F%2B%FF" },
        { percent_decode, "%41%2f+%zz%4", "A/+%zz%4" },
        { json_escape, "a\"\\/\n", "a\\\"\\\\/\\u000a" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        rows[i].convert(&out, span_of(rows[i].from));
        assert_holds(&out, span_of(rows[i].to));
    }
}

static void base64_is_read_in_either_alphabet(void **state)
{
    static const char *const rows[][2] = {
        { "Zm8=", "fo" },           { "Zm8", "fo" },    { "Zm\r\n9v", "foo" },
        { "-__-", "\xfb\xff\xfe" }, { "Zg==Zg", NULL }, { "Zm*v", NULL },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };
        bool valid = base64_decode(&out, span_of(rows[i][0]));

        check(rows[i][1] ? valid && span_is(buf_span(&out), rows[i][1]) : !valid, "%s", rows[i][0]);
    }
}

static void a_message_cut_anywhere_fails_to_read(void **state)
{
    AUTO_BUF struct buf message = { 0 };
    AUTO_STRV struct strv list = { 0 };

    strv_add(&list, SPAN("one"));
    strv_add(&list, SPAN(""));
    wire_put_u16(&message, 0x0102);
    wire_put_u64(&message, UINT64_MAX - 1);
    wire_put_strv(&message, &list);
    assert_memory_equal(buf_string(&message), "\1\2\xff", 3);
    for (size_t len = 0; len <= buf_len(&message); len++) {
        struct reader reader = reader_of(span_head(buf_span(&message), len));
        AUTO_STRV struct strv read = { 0 };

        assert_int_equal(wire_get_u16(&reader), len < 2 ? 0 : 0x0102);
        assert_int_equal(wire_get_u64(&reader), len < 10 ? 0 : UINT64_MAX - 1);
        wire_get_strv(&reader, &read);
        assert_int_equal(reader.failed, len < buf_len(&message));
        assert_true(reader.failed || (read.count == 2 && strv_has(&read, "one")));
    }
}

static void a_list_with_a_nul_or_a_false_count_fails_to_read(void **state)
{
    static const struct span rows[] = { BYTES("\0\0\0\1\0\0\0\2x\0"), BYTES("\xff\xff\xff\xff\0\0\0\0") };

    for (size_t i = 0; i < COUNT(rows); i++) {
        struct reader reader = reader_of(rows[i]);
        AUTO_STRV struct strv list = { 0 };

        wire_get_strv(&reader, &list);
        check(reader.failed && list.count <= 2, "row %zu", i);
    }
}

static void paths_join_without_resolving_dot_dot(void **state)
{
    static const char *const rows[][3] = {
        { "/a", "b//./c/", "/a/b/c" },
        { "/a", "/b", "/b" },
        { "/", "", "/" },
        { "/a/", "../b", "/a/../b" },
    };
    AUTO_BUF struct buf name = { 0 };
    char out[PATH_MAX];

    for (size_t i = 0; i < COUNT(rows); i++) {
        assert_true(path_join(out, rows[i][0], span_of(rows[i][1])));
        assert_string_equal(out, rows[i][2]);
    }
    add_repeated(&name, "x", PATH_MAX - 2);
    assert_true(path_join(out, "/", buf_span(&name)));
    assert_false(path_join(out, "/a", buf_span(&name)));
    assert_false(path_join(out, "/", SPAN("a\0b")));
}

static void within_respects_components(void **state)
{
    static const struct {
        const char *path, *folder;
        bool within;
    } rows[] = {
        { "/a/b", "/a", true }, { "/a", "/a", true },    { "/a", "/", true },
        { "/ab", "/a", false }, { "/a", "/a/b", false }, { "/a", "", false },
    };

    for (size_t i = 0; i < COUNT(rows); i++)
        check(path_within(rows[i].path, rows[i].folder) == rows[i].within, "row %zu", i);
}

static void parts_and_elements_are_visited_in_order(void **state)
{
    AUTO_BUF struct buf seen = { 0 };
    AUTO_FREE struct span *parts = NULL;
    size_t count = 0;

    FOR_EACH (const struct span, part, parts, count)
        fail();
    FOR_EACH_PART (part, SPAN("a,,b,"), ',')
        assert_true(PUSH(parts, count, part));
    FOR_EACH (const struct span, part, parts, count)
        buf_printf(&seen, "<%.*s>", SPAN_ARG(*part));
    assert_string_equal(buf_string(&seen), "<a><><b>");
}

static void a_word_ends_at_the_first_other_byte(void **state)
{
    assert_true(span_is(span_word(SPAN("a1_b-c"), "_"), "a1_b"));
    assert_true(span_is_word(SPAN("a1_b-c"), "_-"));
    assert_false(span_is_word(SPAN("a\0"), "_"));
    assert_false(span_is_word(SPAN(""), "_"));
}

static void the_last_line_is_not_blank(void **state)
{
    assert_true(span_is(span_last_line(SPAN("one\ntwo\r\n \n")), "two"));
    assert_int_equal(span_last_line(SPAN(" \n")).len, 0);
}

static void spans_are_taken_apart_from_either_end(void **state)
{
    struct span rest = SPAN("https://me@work@host"), before;

    assert_false(span_cut(&rest, SPAN(":///"), &before));
    assert_true(span_cut(&rest, SPAN("://"), &before));
    assert_true(span_is(before, "https"));
    assert_true(span_is(span_take_last(&rest, '@'), "host"));
    assert_true(span_is(span_take_last(&rest, ':'), "me@work"));
    assert_int_equal(rest.len, 0);

    rest = SPAN("12ms, MyToken");
    assert_true(span_is(span_eat_all(&rest, "0123456789"), "12"));
    assert_true(span_is(span_take_until(&rest, ", "), "ms"));
    assert_int_equal(span_next_of(&rest, " ,").len, 0);
    assert_false(span_eat_ending(&rest, "key secret"));
    assert_true(span_eat_ending(&rest, "key token"));
    assert_true(span_is(rest, " My"));
    assert_true(span_is(span_without_suffix(SPAN("a.git"), ".git"), "a"));
    assert_true(span_is(span_unquote(SPAN("'a'")), "a"));
    assert_true(span_is(span_unquote(SPAN("'a\"")), "'a\""));
}

static void a_replacement_is_not_searched_again(void **state)
{
    AUTO_BUF struct buf text = { 0 };

    percent_encode_except(&text, SPAN("a:a/"), ":");
    buf_replace(&text, SPAN("a"), SPAN("aa"));
    buf_replace(&text, SPAN(""), SPAN("x"));
    assert_string_equal(buf_string(&text), "aa:aa%2F");
}

static void a_list_can_serve_as_a_set(void **state)
{
    AUTO_STRV struct strv set = { 0 };

    assert_false(strv_sorted_has(&set, "a"));
    strv_add_once(&set, "b");
    strv_add_once(&set, "a");
    strv_add_once(&set, "b");
    strv_sort(&set);
    assert_int_equal(set.count, 2);
    assert_true(strv_sorted_has(&set, "a"));
    assert_false(strv_sorted_has(&set, "c"));
}

static void the_root_has_no_parent(void **state)
{
    char parent[PATH_MAX];

    assert_true(path_parent(parent, "/a/b"));
    assert_string_equal(parent, "/a");
    assert_false(path_parent(parent, "/"));
}

static void a_pipe_polls_as_readable_once_written(void **state)
{
    AUTO_CLOSE int read_fd = -1;
    AUTO_CLOSE int write_fd = -1;

    assert_int_equal(fd_make_pipe(&read_fd, &write_fd), 0);
    assert_int_equal(fcntl(read_fd, F_GETFD), FD_CLOEXEC);
    assert_int_equal(fd_poll(read_fd, POLLIN, 0), 0);
    assert_int_equal(fd_write_all(write_fd, SPAN("x")), 0);
    assert_int_equal(fd_poll(read_fd, POLLIN, 0), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_plain_decimal_and_bounded),
        cmocka_unit_test(a_buffer_is_a_queue_that_ends_in_nul),
        cmocka_unit_test(a_failed_write_sticks),
        cmocka_unit_test(outside_text_cannot_steer_a_terminal_or_leave_its_quotes),
        cmocka_unit_test(files_are_read_as_editors_save_them),
        cmocka_unit_test(encoders_write_what_the_standards_say),
        cmocka_unit_test(base64_is_read_in_either_alphabet),
        cmocka_unit_test(a_message_cut_anywhere_fails_to_read),
        cmocka_unit_test(a_list_with_a_nul_or_a_false_count_fails_to_read),
        cmocka_unit_test(paths_join_without_resolving_dot_dot),
        cmocka_unit_test(within_respects_components),
        cmocka_unit_test(parts_and_elements_are_visited_in_order),
        cmocka_unit_test(a_word_ends_at_the_first_other_byte),
        cmocka_unit_test(the_last_line_is_not_blank),
        cmocka_unit_test(spans_are_taken_apart_from_either_end),
        cmocka_unit_test(a_replacement_is_not_searched_again),
        cmocka_unit_test(a_list_can_serve_as_a_set),
        cmocka_unit_test(the_root_has_no_parent),
        cmocka_unit_test(a_pipe_polls_as_readable_once_written),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
