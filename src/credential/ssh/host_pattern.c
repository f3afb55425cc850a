#include "credential/ssh/host_pattern.h"

/* After a mismatch only the last "*" takes more, so no pattern takes longer than the product of the lengths. */
bool host_pattern_matches(struct span pattern, struct span name)
{
    size_t p = 0, n = 0, after_star = 0, star_end = 0;

    while (n < name.len) {
        if (p < pattern.len && pattern.data[p] == '*') {
            after_star = ++p;
            star_end = n;
        } else if (p < pattern.len &&
                   (pattern.data[p] == '?' || ascii_lower(pattern.data[p]) == ascii_lower(name.data[n]))) {
            p++, n++;
        } else if (after_star) {
            p = after_star;
            n = ++star_end;
        } else {
            return false;
        }
    }
    while (p < pattern.len && pattern.data[p] == '*')
        p++;
    return p == pattern.len;
}

bool host_pattern_list_matches(struct span list, char separator, struct span name)
{
    bool matches = false;

    FOR_EACH_PART (pattern, list, separator) {
        bool is_negated = span_eat(&pattern, "!");

        if (!host_pattern_matches(pattern, name))
            continue;
        if (is_negated)
            return false;
        matches = true;
    }
    return matches;
}
