#include "credential/login/expiry.h"

#include "base/text.h"

#include <inttypes.h>
#include <time.h>

/* 1973, in seconds and in milliseconds. An earlier time only stands for "expired", and does not show its unit. */
#define SECONDS_MIN 100000000ULL
#define MILLISECONDS_MIN (SECONDS_MIN * 1000)
/* Tools in JavaScript count in milliseconds. */
#define KEYS_IN_MILLISECONDS "expiresAt expiry_date expiryDate expires refreshTokenExpiresAt"
#define DATE_MAX_BYTES 64

static bool read_number(const struct login_field *field, uint64_t *out)
{
    return span_to_number(span_until(field->text, "."), UINT64_MAX, out);
}

static uint64_t unit_ms(const struct login_field *field, uint64_t number)
{
    if (number < SECONDS_MIN)
        return span_among_nocase(field->key, KEYS_IN_MILLISECONDS) ? 1 : 1000;
    return number < MILLISECONDS_MIN ? 1000 : 1;
}

/* A date without a zone is in UTC. */
static bool read_date(struct span text, uint64_t *wall_ms)
{
    char date[DATE_MAX_BYTES];
    struct tm parts = { 0 }, zone = { 0 };
    const char *rest = span_copy(text, date, sizeof(date)) ? strptime(date, "%Y-%m-%d", &parts) : NULL;

    if (!rest || !ascii_in(*rest, "Tt ") || !(rest = strptime(rest + 1, "%H:%M:%S", &parts)))
        return false;
    strptime(rest + strspn(rest, ".0123456789"), "%z", &zone);

    time_t seconds = timegm(&parts) - zone.tm_gmtoff;
    *wall_ms = (uint64_t)MAX(seconds, 0) * 1000;
    return true;
}

bool expiry_read(const struct login_field *field, uint64_t *wall_ms)
{
    if (!read_number(field, wall_ms))
        return read_date(field->text, wall_ms);
    *wall_ms *= unit_ms(field, *wall_ms);
    return true;
}

bool expiry_write_number(const struct login_field *field, uint64_t number, struct buf *out)
{
    const char *quote = field->is_string ? "\"" : "";

    if (!read_number(field, &(uint64_t){ 0 }))
        return false;
    buf_printf(out, "%s%" PRIu64 "%s", quote, number, quote);
    return true;
}

bool expiry_write(const struct login_field *field, uint64_t wall_ms, struct buf *out)
{
    uint64_t old;

    if (read_number(field, &old))
        return expiry_write_number(field, wall_ms / unit_ms(field, old), out);
    if (!read_date(field->text, &old))
        return false;
    buf_add_char(out, '"');
    text_add_time(out, wall_ms);
    buf_add_char(out, '"');
    return true;
}
