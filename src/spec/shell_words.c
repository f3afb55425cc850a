#include "spec/shell_words.h"

/* How deep "$(" and "`" may nest. A deeper substitution is read as if it were not nested. */
#define NESTING_MAX 16

/* After one of these words, a program's name is still to come. */
static const char keywords[] = "! { } if then elif else fi while until do done";

struct scanner {
    const struct shell_reader *reader;
    struct span rest;
    struct buf word;
    char quote; /* the open quote, or 0 */
    bool wants_program;
    char redirection; /* the '<' or '>' before the word, or 0 */
    /* For each open substitution: what ends it, and what to go on with after it. */
    struct {
        char closer, quote;
        bool wants_program;
    } outer[NESTING_MAX];
    size_t depth;
};

static void add(struct scanner *scanner, struct span text)
{
    buf_add(&scanner->word, span_head(text, SHELL_WORD_MAX_BYTES - buf_len(&scanner->word)));
}

static int end_word(struct scanner *scanner)
{
    struct span word = buf_span(&scanner->word), name = span_word(word, "_");
    enum shell_role role = scanner->redirection == '>' ? SHELL_OUTPUT : SHELL_ARGUMENT;

    if (word.len == 0)
        return buf_status(&scanner->word);
    if (scanner->wants_program && !scanner->redirection && !span_among(word, keywords) &&
        !(name.len && span_starts(span_skip(word, name.len), "="))) {
        role = SHELL_PROGRAM;
        scanner->wants_program = false;
    }
    scanner->redirection = 0;

    int r = scanner->reader->take(scanner->reader->context, role, buf_string(&scanner->word));
    buf_clear(&scanner->word);
    return r;
}

static void expand(struct scanner *scanner)
{
    bool has_braces = span_eat(&scanner->rest, "{");
    struct span name = span_word(scanner->rest, "_");
    const char *value = name.len ? scanner->reader->look_up(scanner->reader->context, name) : NULL;

    scanner->rest = span_skip(scanner->rest, name.len);
    add(scanner, span_of(value));
    if (!has_braces)
        return;

    struct span fallback = span_next(&scanner->rest, '}');
    if (!value && (span_eat(&fallback, ":-") || span_eat(&fallback, "-")))
        add(scanner, fallback);
}

static int open_substitution(struct scanner *scanner, char closer)
{
    int r = end_word(scanner);

    if (scanner->depth < NESTING_MAX) {
        scanner->outer[scanner->depth].closer = closer;
        scanner->outer[scanner->depth].quote = scanner->quote;
        scanner->outer[scanner->depth++].wants_program = scanner->wants_program;
    }
    scanner->quote = scanner->redirection = 0;
    scanner->wants_program = true;
    return r;
}

static int close_substitution(struct scanner *scanner)
{
    int r = end_word(scanner);

    scanner->quote = scanner->outer[--scanner->depth].quote;
    scanner->wants_program = scanner->outer[scanner->depth].wants_program;
    return r;
}

static int read_operator(struct scanner *scanner, char c)
{
    uint64_t descriptor;

    if (ascii_in(c, "<>") && span_to_number(buf_span(&scanner->word), 9, &descriptor))
        buf_clear(&scanner->word);

    int r = end_word(scanner);
    if (ascii_in(c, "<>")) {
        scanner->redirection = c;
        span_eat(&scanner->rest, "&");
    } else if (!ascii_in(c, " \t")) {
        scanner->redirection = 0;
        scanner->wants_program = true;
    }
    return r;
}

static bool starts_home(const struct scanner *scanner)
{
    struct span word = buf_span(&scanner->word);

    return (word.len == 0 || ascii_in(word.data[word.len - 1], "=: ")) &&
           (scanner->rest.len == 0 || ascii_in(scanner->rest.data[0], "/ ;&|)"));
}

static int step(struct scanner *scanner)
{
    char c = scanner->rest.data[0];

    scanner->rest = span_skip(scanner->rest, 1);
    if (!scanner->quote && scanner->depth && c == scanner->outer[scanner->depth - 1].closer)
        return close_substitution(scanner);
    if (scanner->quote != '\'' && (c == '`' || (c == '$' && span_eat(&scanner->rest, "("))))
        return open_substitution(scanner, c == '`' ? '`' : ')');
    if (!scanner->quote && ascii_in(c, " \t\n;&|()<>"))
        return read_operator(scanner, c);

    if (c == '\\' && scanner->quote != '\'') {
        if (!span_starts(scanner->rest, "\n"))
            add(scanner, span_head(scanner->rest, 1));
        scanner->rest = span_skip(scanner->rest, 1);
    } else if (scanner->quote ? c == scanner->quote : ascii_in(c, "'\"")) {
        scanner->quote = (char)(scanner->quote ? 0 : c);
    } else if (c == '$') {
        expand(scanner);
    } else if (c == '~' && starts_home(scanner)) {
        add(scanner, span_of(scanner->reader->look_up(scanner->reader->context, SPAN("HOME"))));
    } else if (c) {
        add(scanner, span_make(&c, 1));
    }
    return 0;
}

int shell_words_read(struct span text, const struct shell_reader *reader)
{
    struct scanner scanner = { reader, text, .wants_program = true };
    int r = 0;

    while (scanner.rest.len && r == 0)
        r = step(&scanner);
    if (r == 0)
        r = end_word(&scanner);
    buf_free(&scanner.word);
    return r;
}
