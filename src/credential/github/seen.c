#include "credential/github/seen.h"

#include "base/clock.h"

/* A full row drops the fact that was told least lately, so no choice of ids makes a look-up slow. */
#define ROW_FACTS 8
#define ROW_COUNT (GITHUB_SEEN_MAX_FACTS / ROW_FACTS)

struct seen_fact {
    enum github_fact fact;
    uint64_t told_ms;
    size_t subject_len;
    char text[]; /* the subject, and then the value with its terminator */
};

/* In each row, the latest comes first. */
static struct seen_fact *rows[ROW_COUNT][ROW_FACTS];
static struct strv followed;
static unsigned generation;

static struct seen_fact **row_of(enum github_fact fact, struct span subject)
{
    uint64_t hash = span_hash(SPAN_HASH_START + fact, subject);

    return rows[(hash ^ hash >> 32) % ROW_COUNT];
}

static bool is_about(const struct seen_fact *seen, enum github_fact fact, struct span subject)
{
    return seen && seen->fact == fact && span_equal(span_make(seen->text, seen->subject_len), subject);
}

void github_seen_add(enum github_fact fact, struct span subject, struct span value)
{
    struct seen_fact **row = row_of(fact, subject), *seen = NULL;
    size_t at = 0;

    if (subject.len == 0)
        return;
    if (subject.len + value.len <= GITHUB_SEEN_MAX_BYTES && !span_has(value, '\0'))
        seen = calloc(1, sizeof(*seen) + subject.len + value.len + 1);
    if (seen) {
        *seen = (struct seen_fact){ fact, clock_now_ms(), subject.len };
        memcpy(seen->text, subject.data, subject.len);
        span_copy(value, seen->text + subject.len, value.len + 1);
    }
    /* An older value goes even if the new one cannot be kept. */
    while (at < ROW_FACTS - 1 && !is_about(row[at], fact, subject))
        at++;
    free(row[at]);
    for (; at; at--)
        row[at] = row[at - 1];
    row[0] = seen;
}

const char *github_seen_get(enum github_fact fact, struct span subject)
{
    struct seen_fact **row = row_of(fact, subject);

    for (size_t i = 0; i < ROW_FACTS; i++)
        if (is_about(row[i], fact, subject) &&
            !(fact == GITHUB_BASE_OF_PULL && clock_is_due(row[i]->told_ms + GITHUB_SEEN_BASE_MS)))
            return row[i]->text + subject.len;
    return NULL;
}

unsigned github_seen_follow(const struct spec *spec)
{
    const struct strv *named = &spec->options[OPTION_GITHUB];
    bool has_grown = named->count != followed.count, has_lost = followed.failed;

    for (size_t i = 0; i < followed.count; i++) {
        if (i < named->count && strcmp(followed.items[i], named->items[i]) == 0)
            continue;
        has_grown = true;
        has_lost |= !strv_has(named, followed.items[i]);
    }
    for (size_t i = 0; i < GITHUB_SEEN_MAX_FACTS && has_lost; i++)
        free(TAKE(rows[i / ROW_FACTS][i % ROW_FACTS]));
    if (has_grown || has_lost) {
        strv_free(&followed);
        strv_add_all(&followed, named);
    }
    return generation += has_lost;
}
