/* Hex, base64, percent and JSON string encodings. */
#pragma once

#include "base/buf.h"

/* Lower case. `out` gets two digits for each byte, and a NUL. */
void hex_encode(char *out, struct span bytes);

/* The digit's value in the standard or the URL alphabet, or -1. */
int base64_value(char digit);
char base64_digit(unsigned value, bool url);
/* Standard alphabet, padded. */
void base64_encode(struct buf *out, struct span bytes);
/* Either alphabet; padding is optional and white space is skipped. False on any other byte. */
bool base64_decode(struct buf *out, struct span text);

/* A letter, a digit or one of "-._~": the same in every encoding here but base64. */
bool percent_is_unreserved(char c);
void percent_encode(struct buf *out, struct span bytes);
/* As percent_encode(), but the bytes in `kept` are not encoded either. */
void percent_encode_except(struct buf *out, struct span bytes, const char *kept);
/* The byte that a leading "%XX" stands for, or -1. */
int percent_peek(struct span text);
/* A stray "%" stays as it is. */
void percent_decode(struct buf *out, struct span text);

/* The UTF-16 code unit that a leading "\uXXXX" stands for, or -1. */
int json_peek_unit(struct span text);
/* The inside of a JSON string, with no more escapes than JSON demands. */
void json_escape(struct buf *out, struct span bytes);
