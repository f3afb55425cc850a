#include "spec/units.h"

#include "base/macro.h"

#define QUANTITY_MAX (1ULL << 53)

struct unit {
    const char *names;
    uint64_t factor;
};

/* Takes one number and its unit off `text`. */
static bool take_term(struct span *text, const struct unit *units, size_t count, uint64_t bare_factor, uint64_t *out)
{
    uint64_t whole = 0, fraction = 0, scale = 1, factor = 0;
    struct span decimals = span_eat_all(text, "0123456789."), digits = span_next(&decimals, '.');
    struct span unit = span_take_until(text, "0123456789");

    if (digits.len + decimals.len == 0 || (digits.len && !span_to_number(digits, QUANTITY_MAX, &whole)) ||
        decimals.len > 6 || (decimals.len && !span_to_number(decimals, QUANTITY_MAX, &fraction)))
        return false;
    for (size_t i = 0; i < decimals.len; i++)
        scale *= 10;
    if (unit.len == 0)
        factor = bare_factor;
    for (size_t i = 0; i < count; i++)
        if (span_among_nocase(span_trim(unit), units[i].names))
            factor = units[i].factor;
    if (factor == 0 || whole >= QUANTITY_MAX / factor)
        return false;
    *out = whole * factor + fraction * factor / scale;
    return true;
}

bool units_parse_size(struct span text, uint64_t *bytes)
{
    static const struct unit units[] = {
        { "b", 1 },
        { "k kb ki kib", 1ULL << 10 },
        { "m mb mi mib", 1ULL << 20 },
        { "g gb gi gib", 1ULL << 30 },
        { "t tb ti tib", 1ULL << 40 },
    };

    return take_term(&text, units, COUNT(units), 1, bytes) && text.len == 0 && *bytes > 0;
}

bool units_parse_time(struct span text, uint64_t *ms)
{
    static const struct unit units[] = {
        { "ms", 1 }, { "s sec", 1000 }, { "m min", 60000 }, { "h", 3600000 }, { "d", 86400000 },
    };
    uint64_t term;

    for (*ms = 0; text.len; *ms += term)
        if (*ms >= QUANTITY_MAX || !take_term(&text, units, COUNT(units), *ms ? 0 : 1000, &term))
            return false;
    return *ms > 0;
}

bool units_parse_thousandths(struct span text, uint64_t *thousandths)
{
    return take_term(&text, NULL, 0, 1000, thousandths) && text.len == 0 && *thousandths > 0;
}
