#include "terminal_rules.h"
#include "unit.h"

#define FFFD "\xef\xbf\xbd"
#define SAVE "\0337"
#define RESTORE "\0338"
#define AUTO_FILTER AUTO(terminal_filter_free)
#define RANDOM_ROUNDS 20000

/* clang-format off */
static const char *const passed[] = {
    "plain \xc3\xa9 \xe2\x9c\xb3 \xf0\x9f\x98\x80 \xc3\x9d\a\b\t\r\n",
    CSI "m", CSI "1;38;2;10;20;30;48;5;17m", CSI "4:3m", CSI "38:2::1:2:3m", CSI "12;40H", CSI "9999;9999H", CSI "2J",
    CSI "3J", CSI "K", CSI "5b", CSI "2S", CSI "2;20r", CSI "s", CSI "u", CSI "32;1;1;5;5$x", CSI "4h", CSI "6 q",
    CSI "?69h" CSI "1;40s", SAVE, RESTORE, "\x1bM", "\x1b=", "\x1b(0", "\x0e", "\x1b" "c",
    CSI "?1049h", CSI "?25l", CSI "?1000;1002;1006h", CSI "?2004h", CSI "?1004h", CSI "?2026h",
    CSI ">1u", CSI "<u", CSI "=5;1u", CSI "?u", CSI ">4;2m", CSI ">4;m", CSI "?4m",
    CSI "c", CSI "0c", CSI ">c", CSI ">0q", CSI "6n", CSI "?996n", CSI "?2026$p", CSI "18t", CSI "22;0;0t", CSI "23;2t",
    OSC "0;\xe2\x9c\xb3 title\a", OSC "2;" ST, OSC "8;id=1;https://example.test/a?b;c" ST, OSC "8;;" ST,
    OSC "8;;file:///tmp/a\a", OSC "11;?\a", OSC "10;?" ST, OSC "4;1;?;255;?\a", OSC "12;#ff0000\a", OSC "112\a",
    DCS "$qm" ST, DCS "$q q" ST, DCS "+q5463;524742" ST,
};

static const char *const dropped[] = {
    /* The clipboard, files, notifications and the shell's integration. */
    OSC "52;c;aGk=\a", OSC "52;c;?" ST, OSC "052;c;?\a", OSC "5522;type=read" ST, CSI "?5522h",
    OSC "1337;File=name=YQ==:aGk=\a", OSC "5113;ac=send" ST, "\x1b_Ga=T,t=f;L2V0Yw==" ST, OSC "9;text\a",
    OSC "777;notify;a;b\a", OSC "7;file://host/tmp\a", OSC "133;A\a", OSC "50;?\a", OSC "3;NAME=value\a",
    OSC "8;;ssh://-oProxyCommand=x/" ST, OSC "8;;https" ST,
    /* Other programs behind the terminal. */
    DCS "tmux;\x1b" OSC "0;title\a" ST, DCS "1000p" ST, DCS "@kitty-cmd{}" ST, "\x1bkname" ST, "\x1b^x" ST, "\x1bXx" ST,
    /* Answers that hold chosen text, or what is on the screen. */
    CSI "21t", CSI "20t", CSI "021t", CSI "14;21t", CSI "4294967317t", "\x05", DCS "$qecho" ST, DCS "+q6c73" ST,
    DCS "+q5463;6c73" ST, OSC "4;1;?;x\a", CSI "1;1;1;1;1;1*y", CSI "=c", CSI "?26n", DCS "0;1|17/6c73" ST,
    /* The printer, the window, the palette and the character set. */
    CSI "5i", CSI "?5i", CSI "i", CSI "8;1;1t", CSI "3;0;0t", CSI "2t", CSI "24t", CSI "?3h", CSI "?2l", CSI "?38h",
    CSI "2h", CSI "12l", CSI "20h", CSI "3g", OSC "10;#000000\a", OSC "4;7;#000000\a", OSC "11;?;#000\a", "\x1b%@",
    "\x1b G", CSI "61\"p", CSI "1;1;1;1;1T", CSI "999999999b", CSI ">1;2m",
    /* C1, and sequences that hide another. */
    "\xc2\x9b", "\xc2\x9d", OSC "0;a\xc2\x9c\xc2\x9d" "52;c;?\a", OSC "0;a\x9c\a", OSC "0;a\rb\a", CSI "2\x7f" "1t",
    CSI "1 ;2q", CSI "1?h", CSI "1:2H", "\x18", "\x7f",
};

static const struct {
    const char *input, *output;
} changed[] = {
    { CSI "?1000;3;1006h", CSI "?1000;1006h" },
    { "\x9b" "21t", FFFD "21t" },
    { "\xc0\x9b" "c", FFFD FFFD "c" },
    { "\xe0\x82\x9b" "c", FFFD "c" },
    { "\xed\xa0\x80", FFFD },
    { "\xc2" CSI "5i\x9b", FFFD FFFD },
    { "\xe2\x9c" "a", FFFD "a" },
    /* What is dropped does not join what stood around it. */
    { "\x1b" CSI "5i]52;c;?\a", "]52;c;?\a" },
    { CSI "2" OSC "52;\a1t", "1t" },
    { CSI "2\x18" "1t", "1t" },
    { CSI "3\n1m", "\n" CSI "31m" },
    { CSI "3\xc3\xa9", "\xc3\xa9" },
    { OSC "0;title" CSI "1m", CSI "1m" },
    { OSC "52;c;never ended\nshown", "\nshown" },
    { CSI "?7l" CSI "!p", CSI "?7l" CSI "?7h" CSI "?25h" },
};

static const struct {
    const char *input, *reset;
} resets[] = {
    { "text\n", "" },
    { CSI "31mred" CSI "0m", "" },
    { CSI "?1000h" CSI "?1000l" CSI ">1u" CSI "<u", "" },
    { CSI "8m" OSC "0;open", CSI "0m" },
    { CSI "8;38;7;0m", CSI "0m" },
    { CSI "8m" SAVE CSI "m" RESTORE, CSI "0m" },
    { CSI "?25l" CSI "?1003;1006;2004h", CSI "?25h" CSI "?1003l" CSI "?1006l" CSI "?2004l" },
    { CSI "?1049h" CSI ">1u" CSI ">3u", CSI "<2u" CSI "?1049l" },
    { CSI "?1049h" CSI ">1u" CSI "?1049l", CSI "?1049h" CSI "<1u" CSI "?1049l" },
    { CSI "?47h", CSI "?47l" },
    { CSI "=1u" CSI ">4;2m", CSI "=0u" CSI ">4m" },
    { CSI "1;5r", SAVE CSI "r" RESTORE },
    { "\x1b(0\x0e\x1b=", "\x1b(B\x0f\x1b>" },
    { OSC "8;;http://a/" ST OSC "12;red\a" CSI "22;0t", OSC "8;;" ST OSC "112\a" CSI "23;0t" },
};
/* clang-format on */

static void assert_filtered(const char *input, const char *output)
{
    AUTO_FILTER struct terminal_filter filter = { 0 };
    AUTO_BUF struct buf out = { 0 };
    AUTO_BUF struct buf shown = { 0 };

    terminal_filter_pass(&filter, span_of(input), &out);
    text_add_plain(&shown, span_of(input));
    buf_add_string(&shown, " gave ");
    text_add_plain(&shown, buf_span(&out));
    check(span_is(buf_span(&out), output) && filter.lexer.state == LEXER_GROUND, "%.300s", buf_string(&shown));
}

static void what_stays_on_the_screen_passes(void **state)
{
    for (size_t i = 0; i < COUNT(passed); i++)
        assert_filtered(passed[i], passed[i]);
}

static void the_rest_is_dropped(void **state)
{
    for (size_t i = 0; i < COUNT(dropped); i++)
        assert_filtered(dropped[i], "");
    for (size_t i = 0; i < COUNT(changed); i++)
        assert_filtered(changed[i].input, changed[i].output);
}

static void an_overlong_sequence_is_dropped_whole(void **state)
{
    static const char *const rows[][3] = {
        { OSC "0;", "a", "\aafter" }, { OSC "8;;http://", "a", ST "after" }, { CSI, "1;", "mafter" },
        { CSI, "0", "mafter" },       { DCS "+q", "5463;", ST "after" },     { "\x1b", "(", "0after" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf input = { 0 };

        buf_add_string(&input, rows[i][0]);
        add_repeated(&input, rows[i][1], 3 * LEXER_MAX_BODY_BYTES);
        buf_add_string(&input, rows[i][2]);
        assert_filtered(buf_string(&input), "after");
    }
}

static void an_eight_bit_terminal_gets_no_c1(void **state)
{
    AUTO_FILTER struct terminal_filter filter = { .lexer.is_eight_bit = true };
    AUTO_BUF struct buf out = { 0 };

    terminal_filter_pass(&filter, SPAN("caf\xe9 \xc3\x9d;" OSC "0;\xe2\x9c\a"), &out);
    assert_holds(&out, SPAN("caf\xe9 \xc3;"));
}

static void a_reset_undoes_only_what_was_set(void **state)
{
    for (size_t i = 0; i < COUNT(resets); i++) {
        AUTO_FILTER struct terminal_filter filter = { .rows = 24 };
        AUTO_BUF struct buf out = { 0 };

        terminal_filter_pass(&filter, span_of(resets[i].input), &out);
        buf_clear(&out);
        terminal_filter_reset(&filter, &out);
        assert_holds(&out, span_of(resets[i].reset));
    }
}

static void a_job_that_resumes_has_its_modes_back(void **state)
{
    AUTO_FILTER struct terminal_filter filter = { 0 };
    AUTO_BUF struct buf out = { 0 };

    terminal_filter_pass(&filter, SPAN(CSI "?1049;1002h" CSI ">5u" CSI "3"), &out);
    terminal_filter_reset(&filter, &out);
    buf_clear(&out);
    terminal_filter_resume(&filter, &out);
    terminal_filter_pass(&filter, SPAN("1m"), &out);
    assert_holds(&out, SPAN(CSI "?1049h" CSI ">5u" CSI "?1002h" CSI "31m"));
}

static void our_line_is_legible_and_the_guest_goes_on(void **state)
{
    AUTO_FILTER struct terminal_filter filter = { .rows = 24, .needs_cr = true };
    AUTO_BUF struct buf out = { 0 };

    terminal_filter_pass(&filter, SPAN(CSI "1;8;38;5;0m" CSI "22m\x1b(0text" OSC "0;ti"), &out);
    buf_clear(&out);
    terminal_filter_say(&filter, SPAN("ours"), &out);
    terminal_filter_pass(&filter, SPAN("tle\a"), &out);
    assert_holds(&out, SPAN("\x1b(B" CSI "0m\r\nours\r\n\x1b(0" CSI "8m" CSI "38;5;0m" OSC "0;title\a"));
}

static void our_line_covers_a_full_screen_and_comes_again(void **state)
{
    AUTO_FILTER struct terminal_filter filter = { .rows = 24 };
    AUTO_BUF struct buf out = { 0 };

    terminal_filter_pass(&filter, SPAN(CSI "?1049h"), &out);
    buf_clear(&out);
    terminal_filter_say(&filter, SPAN("ours"), &out);
    terminal_filter_pass(&filter, SPAN(CSI "?1049lnext"), &out);
    assert_holds(&out, SPAN(SAVE CSI "9999H" CSI "J" CSI "7mours" CSI "0m" RESTORE CSI "?1049lours\nnext"));
}

static void our_line_leaves_an_inline_programs_cursor_alone(void **state)
{
    AUTO_FILTER struct terminal_filter filter = { .rows = 24, .columns = 3 };
    AUTO_BUF struct buf out = { 0 };

    terminal_filter_pass(&filter, SPAN(CSI "?1004hbox\n" CSI "A"), &out);
    buf_clear(&out);
    terminal_filter_say(&filter, SPAN("ours"), &out);
    terminal_filter_reset(&filter, &out);
    assert_holds(&out, SPAN(SAVE CSI "9999H" CSI "1A" CSI "J" CSI "7mours" CSI "0m" RESTORE CSI "?1004lours\n"));
}

static void the_judges_can_fail(void **state)
{
    static const char *const harmful[] = { OSC "52;c;?\a", CSI "21t", CSI "5i", "\xc2\x9b", "\x9b",
                                           OSC "0;open",   CSI "3",   "a\x1b",  "\x05" };

    for (size_t i = 0; i < COUNT(harmful); i++)
        check(!is_harmless(span_of(harmful[i])), "row %zu", i);
    assert_false(leaves_no_mode(SPAN(CSI "?1000h")));
}

/* Sequences of the tables, some of them cut short or with a byte changed. */
static void add_random_piece(struct buf *input, unsigned *seed)
{
    size_t choice = (size_t)rand_r(seed), kind = (size_t)rand_r(seed) % 8;
    struct span piece = span_of(kind < 4   ? passed[choice % COUNT(passed)]
                                : kind < 6 ? dropped[choice % COUNT(dropped)]
                                : kind < 7 ? changed[choice % COUNT(changed)].input
                                           : resets[choice % COUNT(resets)].input);
    size_t at = (size_t)rand_r(seed) % MAX(piece.len, 1), damage = (size_t)rand_r(seed) % 6;

    buf_add(input, span_head(piece, at));
    if (damage == 0)
        buf_add_char(input, (char)rand_r(seed));
    if (damage != 1)
        buf_add(input, span_skip(piece, at + (damage == 0)));
}

static void splitting_a_stream_anywhere_changes_nothing(void **state)
{
    for (unsigned round = 0; round < RANDOM_ROUNDS; round++) {
        AUTO_BUF struct buf input = { 0 };
        AUTO_BUF struct buf whole = { 0 };
        unsigned seed = round;

        for (int count = 1 + rand_r(&seed) % 12; count; count--)
            add_random_piece(&input, &seed);

        size_t line_at = (size_t)rand_r(&seed) % (buf_len(&input) + 1);
        filter_in_pieces(buf_span(&input), line_at, 0, &whole);
        check(is_harmless(buf_span(&whole)), "seed %u", round);
        check(leaves_no_mode(buf_span(&whole)), "seed %u", round);
        check(span_contains(buf_span(&whole), SPAN(OWN_LINE "\n")), "seed %u", round);
        for (int i = 0; i < 2; i++) {
            AUTO_BUF struct buf split = { 0 };

            filter_in_pieces(buf_span(&input), line_at, i ? round + 2 : 1, &split);
            check(span_equal(buf_span(&whole), buf_span(&split)), "seed %u", round);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_stays_on_the_screen_passes),
        cmocka_unit_test(the_rest_is_dropped),
        cmocka_unit_test(an_overlong_sequence_is_dropped_whole),
        cmocka_unit_test(an_eight_bit_terminal_gets_no_c1),
        cmocka_unit_test(a_reset_undoes_only_what_was_set),
        cmocka_unit_test(a_job_that_resumes_has_its_modes_back),
        cmocka_unit_test(our_line_is_legible_and_the_guest_goes_on),
        cmocka_unit_test(our_line_covers_a_full_screen_and_comes_again),
        cmocka_unit_test(our_line_leaves_an_inline_programs_cursor_alone),
        cmocka_unit_test(the_judges_can_fail),
        cmocka_unit_test(splitting_a_stream_anywhere_changes_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
