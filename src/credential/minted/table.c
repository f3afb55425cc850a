#include "credential/minted/table.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/secret.h"
#include "credential/minted/jwt.h"
#include "credential/minted/slots.h"
#include "spec/key_shapes.h"

#include <openssl/crypto.h>

#define MARK_BYTES (sizeof(MINTED_MARK) - 1)
/* The random digits after the mark, by which an entry is found. */
#define ID_BYTES (MINTED_PLACEHOLDER_MIN_BYTES - MARK_BYTES)
#define MAX_RUNS 4
/* The signs that the scrubber expects inside a value. */
#define TOKEN_SIGNS "-_+/.~=%"

_Static_assert(LIMIT_MINTED_VALUE_BYTES <= SLOTS_VALUE_MAX_BYTES, "any value fits in a block");

struct spelling {
    struct span run; /* of the value */
    struct buf text;
};

struct entry {
    struct minted minted; /* first, so that one can be cast to its entry */
    char id[ID_BYTES];
    size_t mark_at; /* in the placeholder */
    char *names;    /* the owners, the label, the endpoint and the placeholder */
    struct spelling *spellings;
    size_t spelling_count;
    uint64_t label_hash, value_hash;
    uint64_t last_turn; /* when it was last minted or used */
    bool is_used, is_revoked;
};

/* Cookies have room of their own, so that a table full of tokens refuses no reply for a CDN's cookie. */
struct room {
    size_t used_bytes, max_bytes;
};

static struct entry *entries; /* the oldest first */
static size_t entry_count;
static struct room tokens = { 0, LIMIT_MINTED_TOKENS_BYTES }, cookies = { 0, LIMIT_MINTED_COOKIES_BYTES };
static struct minted_scrubber scrubber;
static uint64_t turn;

static struct room *room_of(enum minted_kind kind)
{
    return kind == MINTED_COOKIE ? &cookies : &tokens;
}

static void free_entry(struct entry *entry)
{
    for (size_t i = 0; i < entry->spelling_count; i++) {
        scrubber.take_back(entry->spellings[i].run);
        buf_free(&entry->spellings[i].text);
    }
    free(entry->spellings);
    room_of(entry->minted.kind)->used_bytes -= slots_cost(entry->minted.value.len);
    slots_wipe(entry->minted.value);
    free(entry->names);
}

static void forget(struct entry *entry)
{
    free_entry(entry);
    entry_count--;
    memmove(entry, entry + 1, (size_t)(entries + entry_count - entry) * sizeof(*entry));
}

void minted_forget_all(void)
{
    while (entry_count)
        forget(&entries[entry_count - 1]);
    free(TAKE(entries));
    scrubber = (struct minted_scrubber){ 0 };
}

static struct entry *find_id(struct span id)
{
    FOR_EACH (struct entry, entry, entries, entry_count)
        if (id.len >= ID_BYTES && memcmp(entry->id, id.data, ID_BYTES) == 0)
            return entry;
    return NULL;
}

/*
 * The lower, the sooner an entry gives way; UINT64_MAX for never. A token that is still valid stays: a guest could
 * have a server store it, push it out of the scrubber, and then read it.
 */
static uint64_t worth_of(const struct entry *entry, uint64_t now)
{
    if (entry->minted.expires && entry->minted.expires <= now)
        return entry->minted.expires;
    if (entry->minted.kind == MINTED_COOKIE)
        return now + entry->last_turn + (entry->is_used ? turn : 0);
    return entry->is_revoked ? now + entry->last_turn : UINT64_MAX;
}

/* Forgets the entry of `room`, or of any if that is NULL, that is worth least, if it is worth less than `bound`. */
static bool forget_least(const struct room *room, uint64_t now, uint64_t bound)
{
    struct entry *least = NULL;

    FOR_EACH (struct entry, entry, entries, entry_count) {
        if ((room && room_of(entry->minted.kind) != room) || worth_of(entry, now) >= bound)
            continue;
        least = entry;
        bound = worth_of(entry, now);
    }
    if (least)
        forget(least);
    return least;
}

/* Moves the value into locked memory. */
static int lock_value(struct minted *minted)
{
    struct room *room = room_of(minted->kind);
    uint64_t now = clock_wall_ms() / 1000;
    size_t cost = slots_cost(minted->value.len);
    int r;

    /* Expired values do not wait for a full table, which would slow the scrubber down. */
    for (int left = 2; left && room->used_bytes > room->max_bytes / 4 && forget_least(room, now, now); left--)
        continue;
    while (room->used_bytes + cost > room->max_bytes)
        if (!forget_least(room, now, UINT64_MAX))
            return -ENOSPC;
    while ((r = slots_keep(minted->value, &minted->value)) == -EAGAIN && forget_least(NULL, now, UINT64_MAX))
        continue;
    room->used_bytes += r == 0 ? cost : 0;
    return r;
}

/* Some servers set a fresh cookie in every reply. Those that nobody sends back do not push out those in use. */
static void thin_out_cookies(uint64_t label_hash)
{
    for (int is_used = 0; is_used <= 1; is_used++) {
        for (size_t count = SIZE_MAX; count > LIMIT_MINTED_COOKIES_PER_NAME;) {
            struct entry *stalest = NULL;

            count = 0;
            FOR_EACH (struct entry, entry, entries, entry_count) {
                if (entry->label_hash != label_hash || entry->is_used != is_used || entry->minted.kind != MINTED_COOKIE)
                    continue;
                count++;
                if (!stalest || entry->last_turn < stalest->last_turn)
                    stalest = entry;
            }
            if (count >= LIMIT_MINTED_COOKIES_PER_NAME)
                forget(stalest);
        }
    }
}

static void add_random_digits(struct buf *out, size_t count)
{
    char *digits = buf_reserve(out, count);

    if (!digits || random_fill(digits, count) < 0) {
        out->failed = true;
        return;
    }
    for (size_t i = 0; i < count; i++)
        digits[i] = base64_digit((uint8_t)digits[i] % 62U, false);
    buf_commit(out, count);
}

/* Returns where the mark is. */
static size_t add_placeholder(struct buf *out, struct span value)
{
    struct span signature = jwt_signature(value), prefix = key_shapes_prefix(value);
    AUTO_BUF struct buf filler = { 0 };

    if (value.len < prefix.len + MINTED_PLACEHOLDER_MIN_BYTES)
        prefix.len = 0;

    size_t len = MAX(signature.len ? signature.len - 1 : value.len - prefix.len, MINTED_PLACEHOLDER_MIN_BYTES);
    do {
        buf_clear(&filler);
        buf_add_string(&filler, MINTED_MARK);
        add_random_digits(&filler, len - MARK_BYTES);
    } while (!filler.failed && find_id(span_skip(buf_span(&filler), MARK_BYTES)));
    out->failed |= filler.failed;
    if (signature.len) {
        jwt_add_placeholder(out, value, buf_span(&filler));
        return value.len - signature.len;
    }
    buf_add(out, prefix);
    buf_add(out, buf_span(&filler));
    return prefix.len;
}

/*
 * Chooses what of a value is scrubbed, and returns how many runs that is. A value is cut at its punctuation where it
 * can be: to search for punctuation, the scrubber would have to hold back the end of every piece of a JSON stream.
 */
static size_t choose_runs(const struct minted *minted, struct span runs[MAX_RUNS])
{
    struct span value = minted->value;
    size_t count = 0;

    if ((runs[0] = jwt_signature(value)).len)
        return 1;
    for (struct span rest = value, run; rest.len && count <= MAX_RUNS; rest = span_skip(rest, run.len + 1)) {
        run = span_word(rest, TOKEN_SIGNS);
        if (run.len >= KEY_SHAPES_MIN_BYTES && !key_shapes_is_words(run) && count++ < MAX_RUNS)
            runs[count - 1] = run;
    }
    if (count && count <= MAX_RUNS)
        return count;
    runs[0] = value;
    /* A cookie may hold just a user's name or a setting, which other text has too. */
    return value.len >= KEY_SHAPES_MIN_BYTES && !(minted->kind == MINTED_COOKIE && key_shapes_is_words(value));
}

static int spell(struct entry *entry)
{
    struct span value = entry->minted.value, runs[MAX_RUNS];
    size_t count = scrubber.spell ? choose_runs(&entry->minted, runs) : 0;

    for (size_t i = 0; i < count; i++) {
        struct span to = span_skip(entry->minted.placeholder, (size_t)(runs[i].data - value.data));

        if (!PUSH(entry->spellings, entry->spelling_count, (struct spelling){ runs[i] }))
            return -ENOMEM;
        scrubber.spell(runs[i], runs[i].len == value.len ? to : span_head(to, runs[i].len), &entry->spellings[i].text);
        if (entry->spellings[i].text.failed)
            return -ENOMEM;
    }
    return 0;
}

static int name_entry(struct entry *entry)
{
    struct minted *minted = &entry->minted;
    AUTO_BUF struct buf names = { 0 };
    size_t label_at = strlen(minted->owners) + 1, endpoint_at = label_at + minted->label.len;
    size_t placeholder_at = endpoint_at + minted->endpoint.len;

    buf_add(&names, span_make(minted->owners, label_at));
    buf_add(&names, minted->label);
    buf_add(&names, minted->endpoint);
    entry->mark_at = add_placeholder(&names, minted->value);
    if (names.failed || !(entry->names = malloc(buf_len(&names))))
        return -ENOMEM;
    memcpy(entry->names, buf_string(&names), buf_len(&names));
    minted->owners = entry->names;
    minted->endpoint.data = entry->names + endpoint_at;
    minted->label.data = entry->names + label_at;
    minted->placeholder = span_make(entry->names + placeholder_at, buf_len(&names) - placeholder_at);
    memcpy(entry->id, minted->placeholder.data + entry->mark_at + MARK_BYTES, ID_BYTES);
    return 0;
}

static int lend(const struct minted_scrubber *to, const struct entry *entry)
{
    int r = 0;

    for (size_t i = 0; i < entry->spelling_count && r == 0; i++)
        r = to->lend(entry->spellings[i].run, buf_span(&entry->spellings[i].text));
    return r;
}

/* A guest may be able to choose one of the two, so the time must not tell how much of it matched. */
static bool is_same_value(struct span a, struct span b)
{
    return a.len == b.len && CRYPTO_memcmp(a.data, b.data, a.len) == 0;
}

static struct entry *find_twin(const struct entry *fresh)
{
    FOR_EACH (struct entry, entry, entries, entry_count)
        if (entry->value_hash == fresh->value_hash && entry->label_hash == fresh->label_hash &&
            entry->minted.kind == fresh->minted.kind && !entry->is_revoked &&
            strcmp(entry->minted.owners, fresh->minted.owners) == 0 &&
            is_same_value(entry->minted.value, fresh->minted.value))
            return entry;
    return NULL;
}

int minted_add(const struct minted *wanted, const struct minted **out)
{
    struct entry fresh = { *wanted, .label_hash = span_hash(SPAN_HASH_START, wanted->label),
                           .value_hash = span_hash(SPAN_HASH_START, wanted->value), .last_turn = ++turn };
    struct entry *twin = find_twin(&fresh);
    int r;

    if (wanted->value.len == 0 || wanted->value.len > LIMIT_MINTED_VALUE_BYTES)
        return -EMSGSIZE;
    if (twin) {
        twin->last_turn = turn;
        twin->minted.expires = twin->minted.expires && wanted->expires ? MAX(twin->minted.expires, wanted->expires) : 0;
        *out = &twin->minted;
        return 0;
    }
    if (wanted->kind == MINTED_COOKIE)
        thin_out_cookies(fresh.label_hash);
    if ((r = lock_value(&fresh.minted)) < 0)
        return r;
    if ((r = name_entry(&fresh)) < 0 || (r = spell(&fresh)) < 0 || (r = lend(&scrubber, &fresh)) < 0 ||
        !PUSH(entries, entry_count, fresh)) {
        free_entry(&fresh);
        return r < 0 ? r : -ENOMEM;
    }
    *out = &entries[entry_count - 1].minted;
    return 0;
}

bool minted_is_empty(void)
{
    return entry_count == 0;
}

bool minted_has_tokens(void)
{
    return tokens.used_bytes != 0;
}

const struct minted *minted_find_in(struct span text, size_t *at)
{
    for (struct span rest = text; entry_count && span_cut(&rest, SPAN(MINTED_MARK), NULL);) {
        const struct entry *entry = find_id(rest);
        size_t mark_at = text.len - rest.len - MARK_BYTES;

        if (!entry || entry->is_revoked || mark_at < entry->mark_at)
            continue;
        *at = mark_at - entry->mark_at;
        if (span_equal(span_head(span_skip(text, *at), entry->minted.placeholder.len), entry->minted.placeholder))
            return &entry->minted;
    }
    return NULL;
}

const struct minted *minted_find(struct span text)
{
    size_t at;
    const struct minted *minted = minted_find_in(text, &at);

    return minted && minted->placeholder.len == text.len ? minted : NULL;
}

bool minted_has_stale(struct span text)
{
    while (span_cut(&text, SPAN(MINTED_MARK), NULL)) {
        const struct entry *entry = find_id(text);

        if (span_word(text, "").len >= ID_BYTES && (!entry || entry->is_revoked))
            return true;
    }
    return false;
}

bool minted_find_aws_key(struct span id, const struct strv *bound, struct minted_aws_key *out)
{
    const struct minted *secret = NULL, *session = NULL;

    FOR_EACH (const struct entry, entry, entries, entry_count) {
        if (entry->is_revoked || !span_equal(entry->minted.label, id))
            continue;
        if (entry->minted.kind == MINTED_AWS_SECRET)
            secret = &entry->minted;
        else if (entry->minted.kind == MINTED_AWS_SESSION)
            session = &entry->minted;
    }
    if (!secret || !session || strcmp(secret->owners, session->owners) != 0)
        return false;
    FOR_EACH_PART (owner, span_of(secret->owners), ' ')
        if (!strv_has_span(bound, owner))
            return false;
    *out = (struct minted_aws_key){ secret->owners,      secret->label,  secret->value,
                                    secret->placeholder, session->value, session->placeholder };
    return true;
}

static struct entry *entry_of(const struct minted *minted)
{
    return &entries[(const struct entry *)minted - entries];
}

void minted_note_use(const struct minted *minted)
{
    entry_of(minted)->is_used = true;
    entry_of(minted)->last_turn = ++turn;
}

void minted_note_spent(const struct minted *minted)
{
    entry_of(minted)->minted.expires = clock_wall_ms() / 1000;
}

void minted_revoke(const char *owner)
{
    FOR_EACH (struct entry, entry, entries, entry_count)
        entry->is_revoked |= span_among(span_of(owner), entry->minted.owners);
}

int minted_lend_to(const struct minted_scrubber *to)
{
    int r = 0;

    FOR_EACH (const struct entry, entry, entries, entry_count)
        if (r == 0)
            r = lend(to, entry);
    if (r == 0)
        scrubber = *to;
    return r;
}
