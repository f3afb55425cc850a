/* Which request headers carry credentials. Servers store or echo other headers, so those need --secret-in. */
#pragma once

#include "net/http_head.h"
#include "spec/spec.h"

/* Judges by the whole words of the header's name. */
bool header_carries_credentials(struct span name);
/* Whether it carries credentials, or --secret-in names it. */
bool header_takes_secret(struct span name, const struct spec_secret *secret);

/* The text in which a field's placeholders stand: its Basic login, which is decoded into `login`, or else its value. */
struct span header_open(const struct http_field *field, struct buf *login);
/* Makes `swapped` the field's value, or with `is_basic` its Basic login, and marks the field as holding a secret. */
void header_put_swapped(struct http_head *head, struct http_field *field, const struct buf *swapped, bool is_basic);
