#include "spec/shell_words.h"
#include "unit.h"

static const char *look_up(void *context, struct span name)
{
    return span_is(name, "HOME") ? "/home/me" : NULL;
}

/* A program in (), an argument in [] and an output in {}. */
static int take(void *out, enum shell_role role, const char *word)
{
    buf_printf(out, "%c%s%c", "([{"[role], word, ")]}"[role]);
    return 0;
}

static void words_have_their_roles(void **state)
{
    static const char *const rows[][2] = {
        { "gh auth  token", "(gh)[auth][token]" },
        { "A=b ~/x 'a b'\\ c", "[A=b](/home/me/x)[a b c]" },
        { "a|b&&c;d\n(e)", "(a)(b)(c)(d)(e)" },
        { "2>/dev/null <in a >>out 2>&1 b", "{/dev/null}[in](a){out}{1}[b]" },
        { "a \"x$(b \"c\")y\" `d` e", "(a)[x](b)[c][y](d)[e]" },
        { "$(a) b", "(a)(b)" },
        { "${HOME}/a $NONE ${NONE:-/b} --c=~/d e~", "(/home/me/a)[/b][--c=/home/me/d][e~]" },
        { "if ! a; then b; fi", "[if][!](a)[then](b)[fi]" },
        { "sh -c '$HOME/a; b'", "(sh)[-c][/home/me/a; b]" },
        { "a 'open \\", "(a)[open \\]" },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf out = { 0 };

        assert_int_equal(shell_words_read(span_of(rows[i][0]), &(struct shell_reader){ look_up, take, &out }), 0);
        assert_holds(&out, span_of(rows[i][1]));
    }
}

static void no_quoting_hides_a_path(void **state)
{
    static const char path[] = "/work/my project/(bin);x", *const forms[] = { "\\%", "'%'", "\"%\"" };
    unsigned seed = 1;

    for (int round = 0; round < 1000; round++) {
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf out = { 0 };

        for (const char *c = path; *c; c++) {
            for (const char *form = forms[(size_t)rand_r(&seed) % COUNT(forms)]; *form; form++)
                buf_add(&text, span_make(*form == '%' ? c : form, 1));
        }
        assert_int_equal(shell_words_read(buf_span(&text), &(struct shell_reader){ look_up, take, &out }), 0);
        assert_holds(&out, SPAN("(/work/my project/(bin);x)"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_have_their_roles),
        cmocka_unit_test(no_quoting_hides_a_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
