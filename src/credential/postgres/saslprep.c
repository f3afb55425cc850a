#include "credential/postgres/saslprep.h"

#include "base/macro.h"
#include "base/text.h"

/* ASCII, the common letters of the large scripts, and emoji. None has another form, or combines with one before it. */
static const struct {
    uint32_t first, last;
} stable[] = {
    { 0x01, 0x7f },     { 0xa1, 0xa7 },     { 0xa9, 0xa9 },     { 0xab, 0xac },     { 0xae, 0xae },
    { 0xb0, 0xb1 },     { 0xb6, 0xb7 },     { 0xbb, 0xbb },     { 0xbf, 0x131 },    { 0x134, 0x13e },
    { 0x141, 0x148 },   { 0x14a, 0x17e },   { 0x180, 0x1c3 },   { 0x1cd, 0x1f0 },   { 0x1f4, 0x24f },
    { 0x388, 0x3ce },   { 0x400, 0x481 },   { 0x48a, 0x52f },   { 0x5d0, 0x5ea },   { 0x621, 0x64a },
    { 0x1ea0, 0x1ef9 }, { 0x2012, 0x2016 }, { 0x2018, 0x2023 }, { 0x20ac, 0x20ac }, { 0x2600, 0x27bf },
    { 0x3041, 0x3096 }, { 0x30a1, 0x30fc }, { 0x4e00, 0x9fff }, { 0xac00, 0xd7a3 }, { 0x1f300, 0x1faff },
};

static bool is_stable(uint32_t point)
{
    for (size_t i = 0; i < COUNT(stable); i++)
        if (point >= stable[i].first && point <= stable[i].last)
            return true;
    return false;
}

bool saslprep_leaves_alone(struct span password)
{
    bool is_all_stable = true;

    for (size_t len; password.len; password = span_skip(password, len)) {
        uint32_t point;

        /* What is not UTF-8 is used as it is. */
        if ((len = utf8_decode(password, &point)) == 0)
            return true;
        is_all_stable &= is_stable(point);
    }
    return is_all_stable;
}
