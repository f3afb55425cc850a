#include "cli/terminal/filter.h"

#include <stdio.h>

/* Some terminals hang on a count of billions, or wrap it round to another meaning. */
#define NUMBER_MAX_DIGITS 5
#define CSI_MAX_BYTES 256
#define CSI_MAX_NUMBERS 32
#define TITLE_MAX_BYTES 1024
#define COLOUR_MAX_BYTES 32
#define USUAL_COLUMNS 80

#define PASSED_CONTROLS "\a\b\t\n\v\f\r\x0e\x0f"
#define LINK_SCHEMES "http https ftp file mailto"
/* The terminal's answer repeats the name that was asked for, so only these names may be asked for. */
#define SETTING_NAMES "m r s \"p \"q"
#define CAPABILITY_NAMES "Co colors TN name RGB Tc setrgbf setrgbb Smulx Setulc Su Se Ss Sync indn"

/* A control sequence, cut up. */
struct csi {
    char name[4];           /* its private marker, intermediate and final byte, as far as it has them */
    struct span parameters; /* digits, ';' and ':' */
    unsigned numbers[CSI_MAX_NUMBERS], count;
    struct span whole;
    struct buf *out; /* for a handler that passes something else in its place */
};

/* Notes what a sequence changes. Returns false if the sequence is not to be passed as it stands. */
typedef bool csi_handler(struct terminal_filter *filter, const struct csi *csi);

static void set_or_clear(struct terminal_filter *filter, enum setting setting, bool is_set, struct span sequence)
{
    if (is_set)
        modes_set(&filter->modes, setting, sequence);
    else
        modes_clear(&filter->modes, setting);
}

static bool set_pen(struct terminal_filter *filter, const struct csi *csi)
{
    modes_set_pen(&filter->modes, csi->parameters);
    return true;
}

/* Each mode of a list is passed by itself, so that an unknown one does not take the others with it. */
static bool set_private_modes(struct terminal_filter *filter, const struct csi *csi)
{
    bool has_any = false;

    for (unsigned i = 0; i < csi->count; i++) {
        if (modes_set_private(&filter->modes, csi->numbers[i], csi->name[1] == 'h')) {
            buf_printf(csi->out, "%s%u", has_any ? ";" : CSI "?", csi->numbers[i]);
            has_any = true;
        }
    }
    if (has_any)
        buf_add_char(csi->out, csi->name[1]);
    return false;
}

static bool set_margins(struct terminal_filter *filter, const struct csi *csi)
{
    unsigned top = csi->numbers[0], bottom = csi->numbers[1];
    bool is_whole_screen = top <= 1 && (bottom == 0 || (filter->rows && bottom >= filter->rows));

    set_or_clear(filter, SETTING_MARGINS, csi->count, is_whole_screen ? SPAN("") : csi->whole);
    return true;
}

/* CSI s saves the cursor, except in the mode in which it sets the side margins. */
static bool set_side_margins(struct terminal_filter *filter, const struct csi *csi)
{
    bool has_mode = filter->modes.redo[SETTING_SIDE_MARGIN_MODE][0];

    set_or_clear(filter, SETTING_SIDE_MARGINS, has_mode && csi->count, csi->whole);
    return has_mode || csi->count == 0;
}

static bool move_up(struct terminal_filter *filter, const struct csi *csi)
{
    (void)csi;
    filter->modes.has_moved_up = true;
    return true;
}

static bool restore_cursor(struct terminal_filter *filter, const struct csi *csi)
{
    (void)csi;
    modes_restore_cursor(&filter->modes);
    return true;
}

static bool set_simple_mode(struct terminal_filter *filter, const struct csi *csi)
{
    if (csi->name[0] == ' ')
        set_or_clear(filter, SETTING_CURSOR_SHAPE, csi->numbers[0], csi->whole);
    else if (csi->name[0] == '>')
        set_or_clear(filter, SETTING_OTHER_KEYS, csi->numbers[1], csi->whole);
    else
        set_or_clear(filter, SETTING_INSERT, csi->name[0] == 'h', csi->whole);
    return true;
}

static bool set_keyboard(struct terminal_filter *filter, const struct csi *csi)
{
    struct keyboard_stack *keys = modes_keyboard(&filter->modes);
    unsigned number = csi->numbers[0], how = csi->numbers[1];

    if (csi->name[0] == '<') {
        keys->depth -= MIN(keys->depth, MAX(number, 1));
    } else if (csi->name[0] == '>') {
        if (keys->depth == MODES_MAX_DEPTH)
            return false;
        keys->depth++;
        keys->flags = number;
    } else {
        keys->has_changed_base |= keys->depth == 0;
        keys->flags = how == 2 ? keys->flags | number : how == 3 ? keys->flags & ~number : number;
    }
    return true;
}

static bool stack_title(struct terminal_filter *filter, const struct csi *csi)
{
    unsigned *depth = &filter->modes.title_depth;

    if (csi->numbers[0] == 22 && *depth == MODES_MAX_DEPTH)
        return false;
    if (csi->numbers[0] == 22)
        (*depth)++;
    else if (*depth)
        (*depth)--;
    return true;
}

/* Terminals differ in what a soft reset covers, so the reset is spelt out as single sequences. */
static bool reset_softly(struct terminal_filter *filter, const struct csi *csi)
{
    modes_undo_text(&filter->modes, csi->out);
    modes_set_pen(&filter->modes, SPAN(""));
    for (enum setting setting = 0; setting < SETTING_TEXT_COUNT; setting++)
        modes_clear(&filter->modes, setting);
    modes_set_private(&filter->modes, 25, true);
    buf_add_string(csi->out, CSI "?25h");
    return false;
}

/* The first row that fits decides. */
static const struct {
    const char *names;
    unsigned max_count;     /* the most numbers that the sequence may have */
    const char *parameters; /* the only parameters that the sequence may have; NULL for any */
    csi_handler *handle;
} passed_csi[] = {
    /* Drawing. */
    { "m", CSI_MAX_NUMBERS, NULL, set_pen },
    { "H f", 2 },
    { "A F", 1, NULL, move_up },
    { "B C D E G I Z ` a d e", 1 },     /* move the cursor */
    { "J K ?J ?K X @ P L M S T b", 1 }, /* erase, insert, delete, scroll and repeat */
    { "$x $z", 5 },                     /* fill and erase a rectangle */
    { "r", 2, NULL, set_margins },
    { "s", 2, NULL, set_side_margins },
    { "u", 0, NULL, restore_cursor },
    { "!p", 0, NULL, reset_softly },
    /* Modes. */
    { "?h ?l", CSI_MAX_NUMBERS, NULL, set_private_modes },
    { "h l", 1, "4", set_simple_mode },
    { ">m", 2, "4 4; 4;0 4;1 4;2 4;3", set_simple_mode },
    { ">u <u =u", 2, NULL, set_keyboard },
    /* Questions: the terminal's kind and version, the cursor's place, the theme, the size, a mode and the keyboard. */
    { "c >c >q", 1, "0" },
    { "n", 1, "5 6" },
    { "?n", 1, "6 996" },
    { "t", 1, "14 16 18" },
    { "$p ?$p", 1 },
    { "?u", 0 },
    { "?m", 1, "4" },
    /* Saving and restoring the title. */
    { "t", 3, "22 22;0 22;1 22;2 22;0;0 22;1;0 22;2;0 23 23;0 23;1 23;2 23;0;0 23;1;0 23;2;0", stack_title },
};

static bool parse_numbers(struct csi *csi)
{
    unsigned digit_count = 0;

    csi->count = csi->parameters.len > 0;
    for (size_t i = 0; i < csi->parameters.len; i++) {
        char c = csi->parameters.data[i];

        if (ascii_is_digit(c) && ++digit_count <= NUMBER_MAX_DIGITS) {
            csi->numbers[csi->count - 1] = csi->numbers[csi->count - 1] * 10 + (unsigned)(c - '0');
        } else if ((c == ';' || (c == ':' && strcmp(csi->name, "m") == 0)) && csi->count < CSI_MAX_NUMBERS) {
            csi->count++;
            digit_count = 0;
        } else {
            return false;
        }
    }
    return true;
}

static bool parse_csi(struct span body, struct csi *out)
{
    size_t name_len = 0, end = body.len - 1, start = ascii_in(body.data[0], "<=>?");

    if (start)
        out->name[name_len++] = body.data[0];
    if (end > start && body.data[end - 1] < '0')
        out->name[name_len++] = body.data[--end];
    out->name[name_len] = body.data[body.len - 1];
    out->parameters = span_skip(span_head(body, end), start);
    return parse_numbers(out);
}

static void pass_csi(struct terminal_filter *filter, struct span body, struct buf *out)
{
    char whole[CSI_MAX_BYTES];
    struct csi csi = { .out = out };

    if (body.len + sizeof(CSI) > sizeof(whole) || !parse_csi(body, &csi))
        return;
    csi.whole = span_make(whole, (size_t)snprintf(whole, sizeof(whole), CSI "%.*s", SPAN_ARG(body)));

    /* The sequence for the cursor's shape has a space in its name, so it cannot be in passed_csi's lists of words. */
    if (strcmp(csi.name, " q") == 0 && csi.count <= 1 && set_simple_mode(filter, &csi))
        buf_add(out, csi.whole);
    for (size_t i = 0; i < COUNT(passed_csi); i++) {
        const char *parameters = passed_csi[i].parameters;

        if (!span_among(span_of(csi.name), passed_csi[i].names) || csi.count > passed_csi[i].max_count ||
            (parameters && !span_among(csi.count ? csi.parameters : SPAN("0"), parameters)))
            continue;
        if (!passed_csi[i].handle || passed_csi[i].handle(filter, &csi))
            buf_add(out, csi.whole);
        return;
    }
}

static void pass_escape(struct terminal_filter *filter, struct span body, struct buf *out)
{
    char sequence[sizeof("\x1b(0")];

    if (!span_among(body, "7 8 D E M c = > (0 (B )0 )B"))
        return;
    snprintf(sequence, sizeof(sequence), "\x1b%.*s", SPAN_ARG(body));
    if (span_is(body, "8")) {
        modes_restore_cursor(&filter->modes);
    } else if (span_among(body, "= >")) {
        set_or_clear(filter, SETTING_KEYPAD, span_is(body, "="), span_of(sequence));
    } else if (body.len == 2) {
        set_or_clear(filter, body.data[0] == '(' ? SETTING_CHARSET_0 : SETTING_CHARSET_1, body.data[1] == '0',
                     span_of(sequence));
    } else if (span_is(body, "c")) {
        /* Terminals differ in what a full reset leaves, so undo the guest's settings first. */
        modes_undo_all(&filter->modes, out);
        filter->modes = (struct modes){ 0 };
    }
    buf_add_string(out, sequence);
}

static bool asks_for_palette(struct span rest)
{
    uint64_t index;

    do {
        struct span number = span_next(&rest, ';');

        if (number.len > NUMBER_MAX_DIGITS || !span_to_number(number, UINT8_MAX, &index) ||
            !span_is(span_next(&rest, ';'), "?"))
            return false;
    } while (rest.len);
    return true;
}

/* Passes only links with one of LINK_SCHEMES, as a click hands the URL to whatever program has its scheme. */
static bool set_link(struct terminal_filter *filter, struct span rest)
{
    if (!span_has(rest, ';'))
        return false;
    span_next(&rest, ';');
    if (rest.len && (!span_has(rest, ':') || !span_among_nocase(span_until(rest, ":"), LINK_SCHEMES)))
        return false;
    set_or_clear(filter, SETTING_LINK, rest.len, SPAN(""));
    return true;
}

/* The palette may be asked for but not changed: a change recolours hushbox's lines, and cannot be undone exactly. */
static bool judge_osc(struct terminal_filter *filter, struct span body)
{
    struct span rest = body, number = span_next(&rest, ';');
    char sequence[MODES_MAX_SEQUENCE_BYTES];

    if (span_among(number, "0 1 2"))
        return body.len > number.len && rest.len <= TITLE_MAX_BYTES;
    if (span_is(number, "8"))
        return set_link(filter, rest);
    if (span_is(number, "4"))
        return asks_for_palette(rest);
    if (span_is(rest, "?"))
        return span_among(number, "10 11 12 17 19");
    if (!(span_is(number, "12") && span_is_word(rest, "#:/") && rest.len <= COLOUR_MAX_BYTES) &&
        !(span_is(number, "112") && rest.len == 0))
        return false;
    snprintf(sequence, sizeof(sequence), OSC "%.*s\a", SPAN_ARG(body));
    set_or_clear(filter, SETTING_CURSOR_COLOUR, rest.len, span_of(sequence));
    return true;
}

static bool is_known_capability(struct span hex)
{
    char name[16];

    if (hex.len == 0 || hex.len % 2 || hex.len / 2 > sizeof(name))
        return false;
    for (size_t i = 0; i < hex.len; i += 2) {
        int high = ascii_hex(hex.data[i]), low = ascii_hex(hex.data[i + 1]);

        if (high < 0 || low < 0)
            return false;
        name[i / 2] = (char)(high << 4 | low);
    }
    return span_among(span_make(name, hex.len / 2), CAPABILITY_NAMES);
}

/* Passes only two questions: DECRQSS for a setting, and XTGETTCAP for entries of terminfo. */
static bool judge_dcs(struct span body)
{
    struct span names = span_skip(body, 2);

    if (span_starts(body, "$q"))
        return span_among(names, SETTING_NAMES) || span_is(names, " q");
    if (!span_starts(body, "+q"))
        return false;
    do {
        if (!is_known_capability(span_next(&names, ';')))
            return false;
    } while (names.len);
    return true;
}

static void pass_string(struct terminal_filter *filter, const struct token *token, struct buf *out)
{
    bool is_osc = token->kind == TOKEN_OSC;

    filter->has_dropped_clipboard |= is_osc && span_starts(token->body, "52;");
    if (token->is_too_long || lexer_text_len(&filter->lexer, token->body) < token->body.len ||
        !(is_osc ? judge_osc(filter, token->body) : judge_dcs(token->body)))
        return;
    buf_add_string(out, is_osc ? OSC : DCS);
    buf_add(out, token->body);
    buf_add_string(out, token->ends_in_bell ? "\a" : ST);
}

static void pass_control(struct terminal_filter *filter, struct span control, struct buf *out)
{
    char c = control.data[0];

    if (!ascii_in(c, PASSED_CONTROLS))
        return;
    if (c == '\n')
        filter->is_mid_line = false;
    else if (c == '\x0e' || c == '\x0f')
        set_or_clear(filter, SETTING_SHIFT, c == '\x0e', control);
    buf_add_char(out, c);
}

static void pass_token(struct terminal_filter *filter, const struct token *token, struct buf *out)
{
    if (token->kind == TOKEN_TEXT) {
        filter->is_mid_line |= !filter->modes.alternate_screen;
        buf_add(out, token->body);
    } else if (token->kind == TOKEN_CONTROL) {
        pass_control(filter, token->body, out);
    } else if (token->kind == TOKEN_ESCAPE) {
        pass_escape(filter, token->body, out);
    } else if (token->kind == TOKEN_CSI) {
        pass_csi(filter, token->body, out);
    } else if (token->kind != TOKEN_OTHER_STRING) {
        pass_string(filter, token, out);
    }
}

static void print_held(struct terminal_filter *filter, struct buf *out)
{
    const char *line_end = filter->needs_cr ? "\r\n" : "\n";

    if (buf_len(&filter->held) == 0 || modes_is_full_screen(&filter->modes))
        return;
    modes_undo_text(&filter->modes, out);
    if (filter->is_mid_line)
        buf_add_string(out, line_end);
    for (struct span lines = buf_span(&filter->held); lines.len;) {
        buf_add(out, span_next(&lines, '\n'));
        buf_add_string(out, line_end);
    }
    if (filter->omitted_count)
        buf_printf(out, "hushbox: %zu more lines were shown only at the foot of the screen%s", filter->omitted_count,
                   line_end);
    modes_redo_text(&filter->modes, out);
    buf_clear(&filter->held);
    filter->omitted_count = 0;
    filter->is_mid_line = false;
}

void terminal_filter_free(struct terminal_filter *filter)
{
    buf_free(&filter->held);
    buf_free(&filter->suspended);
}

void terminal_filter_pass(struct terminal_filter *filter, struct span guests_bytes, struct buf *out)
{
    struct token token;

    while (lexer_next(&filter->lexer, &guests_bytes, &token)) {
        pass_token(filter, &token, out);
        print_held(filter, out);
    }
}

void terminal_filter_resize(struct terminal_filter *filter, unsigned rows, unsigned columns)
{
    /* Most terminals drop their margins when the height changes. */
    if (rows != filter->rows && filter->modes.redo[SETTING_MARGINS][0])
        modes_set(&filter->modes, SETTING_MARGINS, SPAN(""));
    filter->rows = rows;
    filter->columns = columns;
}

void terminal_filter_say(struct terminal_filter *filter, struct span line, struct buf *out)
{
    size_t columns = filter->columns ? filter->columns : USUAL_COLUMNS;

    if (buf_len(&filter->held) < FILTER_MAX_HELD_BYTES)
        buf_printf(&filter->held, "%.*s\n", SPAN_ARG(line));
    else
        filter->omitted_count++;
    out->failed |= filter->held.failed;
    if (modes_is_full_screen(&filter->modes))
        modes_add_overlay(&filter->modes, line, (unsigned)((line.len + columns - 1) / columns), out);
    print_held(filter, out);
}

void terminal_filter_reset(struct terminal_filter *filter, struct buf *out)
{
    buf_clear(&filter->suspended);
    modes_redo_all(&filter->modes, &filter->suspended);
    modes_undo_all(&filter->modes, out);
    filter->modes = (struct modes){ 0 };
    print_held(filter, out);
}

void terminal_filter_resume(struct terminal_filter *filter, struct buf *out)
{
    /* Use a fresh lexer, as the filter's own may be in the middle of a sequence. */
    struct lexer lexer = { 0 };
    struct token token;

    for (struct span rest = buf_span(&filter->suspended); lexer_next(&lexer, &rest, &token);)
        pass_token(filter, &token, out);
    buf_clear(&filter->suspended);
}
