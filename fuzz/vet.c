/*
 * Whatever a guest writes, the host's config gains only listed keys, keeps all but its branches' entries, and stays
 * valid. The input is a byte of settings, the host's file, a NUL, and the guest's file.
 */
#include "workspace/git/vet.h"

#include "fuzz.h"
#include "workspace/git/config_text.h"

#define ANYWHERE "active description fetch merge rebase remote update url"
#define NEVER "command fsmonitor helper hookspath pager path proxy pushremote pushurl sshcommand uploadpack worktree"

struct sides {
    const struct config_text *host;
    bool is_guests;
};

static void check_key(void *context, const struct config_item *key, const struct config_item *const *entries,
                      size_t count)
{
    const struct sides *sides = context;
    bool is_branch = span_is(key->section, "branch"), had = false;

    FOR_EACH (const struct config_item, item, sides->host->items, sides->host->count)
        had |= strcmp(item->key, key->key) == 0;
    if (!sides->is_guests) {
        REQUIRE(is_branch || (count && span_among(key->name, ANYWHERE)));
        REQUIRE(!had || !count || span_is(key->name, "fetch"));
    }
    for (size_t i = 0; i < count && !is_branch; i++)
        REQUIRE(entries[i]->value && !span_among(key->name, NEVER) && !ascii_in(entries[i]->value[0], "!") &&
                !strchr(entries[i]->value, '\n') && !span_starts(span_of(entries[i]->value), "ext::"));
}

static void fuzz(struct span input)
{
    static const char *const pointers[] = { "/no-such/a/.git", "/no-such/.git/worktrees/a/commondir",
                                            "/no-such/.git/worktrees/a/gitdir" };
    struct path_rules rules = { .shares = &(struct path_share){ "/no-such", true }, .share_count = 1 };
    bool is_guests = take_byte(&input) & 1;
    struct span host = span_next(&input, '\0');
    struct vet_change change = { "/no-such/.git/config", host, host, input, true, is_guests };
    AUTO_CONFIG_TEXT struct config_text was = { 0 };
    AUTO_CONFIG_TEXT struct config_text now = { 0 };
    AUTO_BUF struct buf out = { 0 };

    REQUIRE(vet_admit(&rules, &change, &out) == 1);
    config_text_read(&was, host);
    config_text_read(&now, buf_span(&out));
    REQUIRE(span_equal(buf_span(&out), host) || (!was.is_malformed && !now.is_malformed));
    REQUIRE(config_text_compare(&was, &now, check_key, &(struct sides){ &was, is_guests }) >= 0);

    for (size_t i = 0; i < COUNT(pointers); i++) {
        buf_clear(&out);
        change = (struct vet_change){ pointers[i], SPAN(""), SPAN(""), input, .is_guests = true };
        if (vet_admit(&rules, &change, &out) == 1)
            REQUIRE(vet_is_same(pointers[i], buf_span(&out), input) &&
                    span_until(buf_span(&out), "\n").len + 1 == buf_len(&out));
    }
}
