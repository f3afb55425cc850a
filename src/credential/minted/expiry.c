#include "credential/minted/expiry.h"

#include "base/macro.h"

#define MINUTE 60
#define HOUR 3600
#define DAY 86400

uint64_t expiry_after(struct span text, uint64_t now)
{
    uint64_t seconds;

    return span_to_number(span_until(text, "."), UINT32_MAX, &seconds) && seconds ? now + seconds : 0;
}

/* Takes a number and the one byte that follows it. */
static bool take_number(struct span *text, size_t digits, uint64_t min, uint64_t max, uint64_t *out)
{
    bool is_valid = text->len >= digits && span_to_number(span_head(*text, digits), max, out) && *out >= min;

    *text = span_skip(*text, digits + 1);
    return is_valid;
}

/* timegm() would open the time zone's file, which the gateway may not do. */
static uint64_t read_date(struct span text)
{
    static const uint16_t days_before[] = { 0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334 };
    uint64_t year, month, day, hour, minute, second, zone_hour = 0, zone_minute = 0;

    if (!take_number(&text, 4, 1971, 2099, &year) || !take_number(&text, 2, 1, 12, &month) ||
        !take_number(&text, 2, 1, 31, &day) || !take_number(&text, 2, 0, 23, &hour) ||
        !take_number(&text, 2, 0, 59, &minute) || !span_to_number(span_head(text, 2), 60, &second))
        return 0;
    span_take_until(&text, "+-");

    struct span zone = span_skip(text, 1);
    if (text.len && !(take_number(&zone, 2, 0, 23, &zone_hour) && take_number(&zone, 2, 0, 59, &zone_minute)))
        return 0;

    uint64_t leap_days = (year - 1969) / 4 + (year % 4 == 0 && month > 2);
    uint64_t days = (year - 1970) * 365 + leap_days + days_before[month - 1] + day - 1;
    uint64_t local = days * DAY + hour * HOUR + minute * MINUTE + second,
             shift = zone_hour * HOUR + zone_minute * MINUTE;
    return span_starts(text, "-") ? local + shift : local - shift;
}

uint64_t expiry_at(struct span text)
{
    char digits[32], *end;

    if (span_has(text, ':'))
        return read_date(text);
    if (!span_copy(text, digits, sizeof(digits)))
        return 0;

    double number = strtod(digits, &end);
    if (number > UINT32_MAX)
        number /= 1000;
    return *end == '\0' && number > 0 && number <= UINT32_MAX ? (uint64_t)number : 0;
}
