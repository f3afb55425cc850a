/* Text that came from outside: making it safe to show, and reading it as editors save it. */
#pragma once

#include "base/buf.h"

/* The length of the well-formed UTF-8 character that starts `s`, or 0. */
size_t utf8_decode(struct span s, uint32_t *code_point);
void utf8_add(struct buf *out, uint32_t code_point);

#define UTF16_MARK_LITTLE "\xff\xfe"
#define UTF16_MARK_BIG "\xfe\xff"
/* Malformed bytes become U+FFFD. */
void text_encode_utf16(struct buf *out, struct span s, bool is_big_endian);
/* Stops at a fault, and returns false. A byte-order mark is converted like any character. */
bool text_decode_utf16(struct buf *out, struct span s, bool is_big_endian);

/* Copies `s` with control, direction-changing and malformed bytes as \xNN. What does not fit is cut. */
void text_plain(struct span s, char *out, size_t size);
void text_add_plain(struct buf *out, struct span s);

/* One word of a command for the user to paste, in quotes if a shell would need them. */
void text_add_for_shell(struct buf *out, const char *word);

/* A JSON string of plain ASCII, and valid YAML too up to U+FFFF. Malformed bytes become U+FFFD. */
void text_add_quoted(struct buf *out, struct span s);

/*
 * A file's bytes as UTF-8 with LF line ends and no byte-order mark; a file that is marked as UTF-16 is converted.
 * Returns -EILSEQ for a NUL or for broken UTF-16, and `out` then ends where the fault is.
 */
int text_decode_file(struct span bytes, struct buf *out);
#define TEXT_NOT_DECODED "this is not text, or is UTF-16 without a byte-order mark; save the file as UTF-8"

/* A time of clock_wall_ms(), as in 2030-01-02T03:04:05.678Z. */
void text_add_time(struct buf *out, uint64_t wall_ms);

/* The number of the line on which `prefix` ends. */
size_t text_line_at(struct span prefix);

/* The edit distance between two short words, for suggestions. */
size_t text_distance(struct span a, struct span b);
