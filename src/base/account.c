#include "base/account.h"

/* UINT32_MAX itself means "no change" to the kernel. */
#define ID_MAX (UINT32_MAX - 1)

struct account_line {
    struct span fields[6];
    uint64_t id;
};

static bool next_line(struct span *text, struct account_line *out)
{
    while (text->len) {
        struct span rest = span_next(text, '\n');

        for (size_t i = 0; i < COUNT(out->fields); i++)
            out->fields[i] = span_next(&rest, ':');
        if (span_to_number(out->fields[2], ID_MAX, &out->id))
            return true;
    }
    return false;
}

/* A numeric id is valid even if no line has it, and so is "root". */
static bool find_line(struct span wanted, struct span text, struct account_line *out)
{
    uint64_t number = 0;
    bool is_number = span_to_number(wanted, ID_MAX, &number);

    while (next_line(&text, out))
        if (is_number ? out->id == number : span_equal(out->fields[0], wanted))
            return true;
    *out = (struct account_line){ .id = number };
    return is_number || span_is(wanted, "root");
}

static void add_memberships(struct span groups, struct account *account)
{
    for (struct account_line line; account->name.len && next_line(&groups, &line);)
        while (line.fields[3].len && account->group_count < ACCOUNT_MAX_GROUPS)
            if (span_equal(span_next(&line.fields[3], ','), account->name))
                account->groups[account->group_count++] = (uint32_t)line.id;
}

bool account_find(struct span wanted, struct span passwd, struct span groups, struct account *out)
{
    struct span group = wanted, user = span_next(&group, ':');
    struct account_line line;
    uint64_t gid = 0;

    if (!find_line(user.len ? user : SPAN("0"), passwd, &line))
        return false;
    span_to_number(line.fields[3], ID_MAX, &gid);
    *out = (struct account){ (uint32_t)line.id, (uint32_t)gid, .name = line.fields[0], .home = line.fields[5] };
    if (group.len == 0) {
        add_memberships(groups, out);
        return true;
    }
    if (!find_line(group, groups, &line))
        return false;
    out->gid = (uint32_t)line.id;
    return true;
}
