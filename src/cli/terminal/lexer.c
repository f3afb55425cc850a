#include "cli/terminal/lexer.h"

#include "base/text.h"

#define BEL 0x07
#define CAN 0x18
#define SUB 0x1a
#define ESC 0x1b
#define DEL 0x7f
#define FIRST_AFTER_C1 0xa0
#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"

/* What became of a byte. */
enum {
    TAKEN = 1 << 0, /* otherwise it is read again, in the new state */
    HAS_TOKEN = 1 << 1,
};

size_t lexer_text_len(const struct lexer *lexer, struct span bytes)
{
    size_t at = 0;

    while (at < bytes.len) {
        uint32_t c = (uint8_t)bytes.data[at];
        size_t len = c <= DEL || lexer->is_eight_bit ? 1 : utf8_decode(span_skip(bytes, at), &c);

        if (len == 0 || c < ' ' || (c >= DEL && c < FIRST_AFTER_C1))
            break;
        at += len;
    }
    return at;
}

static void begin(struct lexer *lexer, unsigned state)
{
    lexer->state = state;
    lexer->len = 0;
    lexer->is_too_long = false;
}

static void keep(struct lexer *lexer, uint8_t byte)
{
    if (lexer->len < sizeof(lexer->body))
        lexer->body[lexer->len++] = (char)byte;
    else
        lexer->is_too_long = true;
}

static unsigned complete(struct lexer *lexer, enum token_kind kind, struct token *out)
{
    *out = (struct token){ kind, span_make(lexer->body, lexer->len), lexer->is_too_long };
    lexer->state = LEXER_GROUND;
    return TAKEN | HAS_TOKEN;
}

static unsigned replace(struct lexer *lexer, struct token *out)
{
    *out = (struct token){ TOKEN_TEXT, SPAN(REPLACEMENT_CHARACTER) };
    lexer->state = LEXER_GROUND;
    return HAS_TOKEN;
}

static unsigned read_high_byte(struct lexer *lexer, uint8_t byte, struct token *out)
{
    if (lexer->is_eight_bit)
        return TAKEN;
    if (byte < 0xc2 || byte > 0xf4)
        return TAKEN | replace(lexer, out);
    begin(lexer, LEXER_CHARACTER);
    keep(lexer, byte);
    return TAKEN;
}

static unsigned read_character(struct lexer *lexer, uint8_t byte, struct token *out)
{
    uint8_t first = (uint8_t)lexer->body[0];
    size_t whole_len = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    uint32_t c;

    if ((byte & 0xc0) != 0x80)
        return replace(lexer, out);
    keep(lexer, byte);
    if (lexer->len < whole_len)
        return TAKEN;
    if (!utf8_decode(span_make(lexer->body, lexer->len), &c))
        return TAKEN | replace(lexer, out);
    lexer->state = LEXER_GROUND;
    return c < FIRST_AFTER_C1 ? TAKEN : complete(lexer, TOKEN_TEXT, out);
}

static unsigned read_escape(struct lexer *lexer, uint8_t byte, struct token *out)
{
    if (lexer->len == 0 && byte == '[') {
        lexer->state = LEXER_CSI;
        return TAKEN;
    }
    /* Beside the standard's strings, ESC k starts the name of a window in screen and tmux. */
    if (lexer->len == 0 && ascii_in((char)byte, "]PX^_k")) {
        lexer->state = LEXER_STRING;
        lexer->string_kind = byte == ']' ? TOKEN_OSC : byte == 'P' ? TOKEN_DCS : TOKEN_OTHER_STRING;
        return TAKEN;
    }
    keep(lexer, byte);
    return byte >= '0' ? complete(lexer, TOKEN_ESCAPE, out) : TAKEN;
}

static unsigned read_string(struct lexer *lexer, uint8_t byte, struct token *out)
{
    if (byte == BEL && lexer->string_kind == TOKEN_OSC) {
        complete(lexer, TOKEN_OSC, out);
        out->ends_in_bell = true;
        return TAKEN | HAS_TOKEN;
    }
    /* No string that we pass has a line end, so a stray opening swallows only the rest of its line. */
    if (byte == CAN || byte == SUB || byte == '\n') {
        lexer->state = LEXER_GROUND;
        return 0;
    }
    if (byte == ESC)
        lexer->state = LEXER_STRING_ESCAPE;
    else
        keep(lexer, byte);
    return TAKEN;
}

static unsigned read_string_escape(struct lexer *lexer, uint8_t byte, struct token *out)
{
    if (byte == '\\')
        return complete(lexer, lexer->string_kind, out);
    /* A doubled ESC is how tmux's passthrough quotes the sequences that it wraps. */
    if (byte == ESC && lexer->string_kind == TOKEN_DCS) {
        keep(lexer, byte);
        lexer->state = LEXER_STRING;
        return TAKEN;
    }
    begin(lexer, LEXER_ESCAPE);
    return 0;
}

/* Within an escape sequence, a control character acts at once, and the sequence goes on. */
static unsigned read_control(struct lexer *lexer, const char *at, struct token *out)
{
    if (*at == ESC) {
        begin(lexer, LEXER_ESCAPE);
        return TAKEN;
    }
    if (*at == CAN || *at == SUB)
        lexer->state = LEXER_GROUND;
    *out = (struct token){ TOKEN_CONTROL, span_make(at, 1) };
    return TAKEN | HAS_TOKEN;
}

static unsigned read_byte(struct lexer *lexer, const char *at, struct token *out)
{
    uint8_t byte = (uint8_t)*at;

    if (lexer->state == LEXER_CHARACTER)
        return read_character(lexer, byte, out);
    if (lexer->state == LEXER_STRING)
        return read_string(lexer, byte, out);
    if (lexer->state == LEXER_STRING_ESCAPE)
        return read_string_escape(lexer, byte, out);
    if (byte < ' ')
        return read_control(lexer, at, out);
    if (byte == DEL)
        return TAKEN;
    if (lexer->state == LEXER_GROUND)
        return read_high_byte(lexer, byte, out);
    if (byte > DEL) {
        lexer->state = LEXER_GROUND;
        return 0;
    }
    if (lexer->state == LEXER_ESCAPE)
        return read_escape(lexer, byte, out);
    keep(lexer, byte);
    return byte >= '@' ? complete(lexer, TOKEN_CSI, out) : TAKEN;
}

bool lexer_next(struct lexer *lexer, struct span *input, struct token *out)
{
    while (input->len) {
        size_t text_len = lexer->state == LEXER_GROUND ? lexer_text_len(lexer, *input) : 0;

        if (text_len) {
            *out = (struct token){ TOKEN_TEXT, span_head(*input, text_len) };
            *input = span_skip(*input, text_len);
            return true;
        }

        unsigned result = read_byte(lexer, input->data, out);
        *input = span_skip(*input, result & TAKEN ? 1 : 0);
        if (result & HAS_TOKEN)
            return true;
    }
    return false;
}
