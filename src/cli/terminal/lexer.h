/*
 * Cuts a terminal's output into text, control characters and whole escape sequences, in the syntax of ECMA-48.
 *
 * Terminals disagree about malformed input, so none of it comes out: a sequence that is interrupted yields nothing, C1
 * controls yield nothing, and bytes that are not UTF-8 become U+FFFD. Where the input is split makes no difference.
 */
#pragma once

#include "base/span.h"

/* Room for a link to a URL as long as terminals take. */
#define LEXER_MAX_BODY_BYTES 4096

enum token_kind {
    TOKEN_TEXT,    /* whole characters, none of them a control */
    TOKEN_CONTROL, /* one of C0 */
    TOKEN_ESCAPE,  /* the body is what follows ESC */
    TOKEN_CSI,     /* ... what follows ESC [ */
    TOKEN_OSC,     /* ... what lies between ESC ] and the terminator */
    TOKEN_DCS,     /* ... between ESC P and the terminator */
    TOKEN_OTHER_STRING,
};

struct token {
    enum token_kind kind;
    struct span body;  /* valid until the next call */
    bool is_too_long;  /* the body is only its start */
    bool ends_in_bell; /* a terminal ends its answer as the question ended */
};

/* A zeroed lexer reads UTF-8. */
struct lexer {
    bool is_eight_bit; /* the terminal has an older character set, in which every byte from 0xa0 is text */
    enum {
        LEXER_GROUND,
        LEXER_CHARACTER,
        LEXER_ESCAPE,
        LEXER_CSI,
        LEXER_STRING,
        LEXER_STRING_ESCAPE,
    } state;
    enum token_kind string_kind;
    bool is_too_long;
    size_t len;
    char body[LEXER_MAX_BODY_BYTES];
};

/* Takes the next token off `input`. False once the input is used up; what is unfinished waits for more. */
bool lexer_next(struct lexer *lexer, struct span *input, struct token *out);
/* How many of the leading bytes are text. */
size_t lexer_text_len(const struct lexer *lexer, struct span bytes);
