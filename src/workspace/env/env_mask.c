#include "workspace/env/env_mask.h"

#include "credential/encoded_search.h"
#include "credential/guess.h"
#include "credential/kind.h"
#include "credential/placeholder.h"
#include "credential/variables.h"
#include "spec/key_shapes.h"
#include "spec/secret_value.h"
#include "workspace/env/env_file.h"

/* A value with more credentials than this is withheld whole. */
#define PARTS_MAX 8
/* Stands for a placeholder in the JUDGED table. guess_credential() takes it for a reference, not a credential. */
#define BLANK "{{_}}"

/* Each entry is expanded four times, since its references stand for something else in each table. */
enum env_table {
    REAL,   /* as on the host */
    PASSED, /* for -e NAME: real values, except that secrets are as the guest has them */
    GUEST,  /* with a placeholder for each secret and each withheld credential */
    JUDGED, /* what is searched for credentials: as GUEST, with BLANK for each placeholder */
    TABLE_COUNT
};

/* One reading of all the files. */
struct mask_pass {
    struct strv tables[TABLE_COUNT];
    struct env_expansion spent[TABLE_COUNT];
    struct buf values[TABLE_COUNT]; /* of the current entry */
    struct strv holding;            /* NAME=VALUE of each entry that holds a brokered value, to be refused */
    struct strv withheld;           /* NAME=1, or NAME= once a later entry of that name has won */
};

/* A credential may be copied into an earlier entry, so what the first pass finds is kept for a second pass. */
struct env_masker {
    struct env_mask *mask;
    struct strv parts, placeholders;      /* what is withheld, and what stands in for each */
    struct span copies[ENV_MAX_WITHHELD]; /* the parts that are long enough to be sought elsewhere; others are empty */
    struct strv composed;                 /* the values of secrets that are built from other entries */
    struct mask_pass pass;
    struct error *error;
};

static void pass_free(struct mask_pass *pass)
{
    for (size_t t = 0; t < TABLE_COUNT; t++) {
        strv_free(&pass->tables[t]);
        buf_free(&pass->values[t]);
    }
    strv_free(&pass->holding);
    strv_free(&pass->withheld);
    *pass = (struct mask_pass){ 0 };
}

static void masker_free(struct env_masker *masker)
{
    strv_free(&masker->parts);
    strv_free(&masker->placeholders);
    strv_free(&masker->composed);
    pass_free(&masker->pass);
}

void env_mask_free(struct env_mask *mask)
{
    strv_free(&mask->variables);
    strv_free(&mask->withheld);
    strv_free(&mask->texts);
}

static bool has_name(const struct strv *list, struct span name)
{
    for (size_t i = 0; i < list->count; i++)
        if (span_equal(span_until(span_of(list->items[i]), "="), name))
            return true;
    return false;
}

static void set_text(struct buf *text, struct span to)
{
    buf_clear(text);
    buf_add(text, to);
}

static bool holds_secret(const struct env_mask *mask, struct span text)
{
    return variables_find_held(mask->spec, text, false) ||
           (mask->grant && variables_find_held(mask->grant, text, false));
}

static bool find_copy(const struct env_masker *masker, struct span text, size_t *index)
{
    return encoded_search_value(text, masker->copies, masker->parts.count, index);
}

/* Gives a withheld part its placeholder, once. Returns the part's index, or a negative errno. */
static int note_part(struct env_masker *masker, struct span part)
{
    AUTO_FREE char *placeholder = NULL;
    size_t index;

    for (index = 0; index < masker->parts.count; index++)
        if (span_is(part, masker->parts.items[index]))
            return (int)index;
    if (index == ENV_MAX_WITHHELD)
        return error_refuse(masker->error, "the env files have more than %d credentials; give files with fewer",
                            ENV_MAX_WITHHELD);

    int r = placeholder_make_like(part, &placeholder);
    if (r < 0)
        return error_set(masker->error, r, "make a placeholder");
    if (strv_add(&masker->placeholders, span_of(placeholder)) < 0 || strv_add(&masker->parts, part) < 0)
        return error_memory(masker->error);
    masker->copies[index] = span_of(part.len >= KEY_SHAPES_MIN_BYTES ? masker->parts.items[index] : NULL);
    return (int)index;
}

/* Replaces a part of the current entry with its placeholder; or the whole value, if the part is not there verbatim. */
static int withhold(struct env_masker *masker, struct span part)
{
    struct buf *guest = &masker->pass.values[GUEST], *judged = &masker->pass.values[JUDGED];
    int index = note_part(masker, part);

    if (index < 0)
        return index;
    part = span_of(masker->parts.items[index]);
    if (span_contains(buf_span(guest), part) && span_contains(buf_span(judged), part)) {
        buf_replace(guest, part, span_of(masker->placeholders.items[index]));
        buf_replace(judged, part, SPAN(BLANK));
    } else {
        set_text(guest, span_of(masker->placeholders.items[index]));
        set_text(judged, SPAN(BLANK));
    }
    return 0;
}

/* Whether a secret is built from the current entry's value, and the value is more than a host's or a user's name. */
static bool is_ingredient(const struct env_masker *masker)
{
    struct span value = buf_span(&masker->pass.values[REAL]);

    for (size_t i = 0; i < masker->composed.count && value.len; i++) {
        struct span secret = span_of(masker->composed.items[i]);

        if (span_contains(secret, value) &&
            (!key_shapes_is_words(value) || span_contains(value, key_shapes_bare(secret))))
            return true;
    }
    return false;
}

/* Returns whether anything of the current entry was withheld, or a negative errno. */
static int withhold_credentials(struct env_masker *masker, const struct env_entry *entry, bool is_whole)
{
    const struct buf *judged = &masker->pass.values[JUDGED];
    struct span part;
    size_t count = 0, index;
    int r = 0;

    for (; r == 0 && buf_len(judged) && !span_is(buf_span(judged), BLANK); count++) {
        if (is_whole || count == PARTS_MAX)
            part = buf_span(judged);
        else if (find_copy(masker, buf_span(judged), &index))
            part = masker->copies[index];
        else if (!guess_credential(entry->name, buf_span(judged), GUESS_LIKELY, &part))
            break;
        r = withhold(masker, part);
    }
    return r < 0 ? r : count > 0;
}

/* Sets what a reference to a secret's name expands to, whatever the files' entries say. */
static void set_secret(struct mask_pass *pass, struct span name, const struct spec_secret *secret)
{
    struct span value = secret_stays_outside(secret) ? span_of(secret_shown(secret))
                        : secret->value              ? secret_expose(secret->value)
                                                     : SPAN("");

    if (value.len == 0)
        return;
    strv_set(&pass->tables[PASSED], name, value);
    strv_set(&pass->tables[GUEST], name, value);
    strv_set(&pass->tables[JUDGED], name, SPAN(BLANK));
}

static void begin_pass(struct env_masker *masker)
{
    const struct env_mask *mask = masker->mask;
    struct mask_pass *pass = &masker->pass;

    pass_free(pass);
    env_mask_free(masker->mask);
    strv_set_all(&pass->tables[PASSED], mask->flags);
    strv_set_all(&pass->tables[GUEST], mask->flags);
    FOR_EACH (const struct spec_secret, secret, mask->spec->secrets, mask->spec->secret_count) {
        set_secret(pass, span_of(secret->name), secret);
        if (credential_kind_of(secret)->alias)
            set_secret(pass, span_of(credential_kind_of(secret)->alias), secret);
        if (secret->source == SOURCE_ENV)
            set_secret(pass, span_of(secret->source_detail), secret);
    }
}

/* In ${NAME:-DEFAULT}, a default that was not taken is still in the file's text, and may be a credential. */
static bool has_unused_credential(const struct env_masker *masker, const struct env_entry *entry)
{
    struct span rest = buf_span(&entry->value), part;

    if (!span_contains(rest, SPAN("${")))
        return false;
    if (find_copy(masker, rest, &(size_t){ 0 }))
        return true;
    while (rest.len) {
        rest = span_skip(rest, span_until(rest, "-+").len + 1);
        if (rest.len && guess_credential(entry->name, span_next(&rest, '}'), GUESS_LIKELY, &part))
            return true;
    }
    return false;
}

static int mask_plain_entry(struct env_masker *masker, const struct env_entry *entry, struct buf *text)
{
    struct env_mask *mask = masker->mask;
    struct mask_pass *pass = &masker->pass;
    struct buf *values = pass->values;
    bool is_flagged = has_name(mask->flags, entry->name), is_passed = has_name(mask->passed, entry->name);
    bool is_part_of_secret = !is_passed && is_ingredient(masker);
    int withheld = 0;

    /* Refuse a copy of a brokered value: if withheld, it would get a placeholder that is never swapped. */
    bool is_refused = !mask->is_request && !is_part_of_secret && holds_secret(mask, buf_span(&values[PASSED]));
    if (is_refused || pass->holding.count)
        strv_set(&pass->holding, entry->name, is_refused ? buf_span(&values[PASSED]) : SPAN(""));
    if (is_passed) {
        set_text(&values[GUEST], buf_span(&values[PASSED]));
        set_text(&values[JUDGED], SPAN(BLANK));
    } else if ((withheld = withhold_credentials(masker, entry, is_part_of_secret)) < 0) {
        return withheld;
    }
    if (is_part_of_secret)
        set_text(&values[PASSED], buf_span(&values[GUEST]));

    if (holds_secret(mask, withheld ? buf_span(&values[GUEST]) : buf_span(&entry->value)))
        env_file_add_quoted(text, SPAN(""));
    else if (withheld || (!is_passed && has_unused_credential(masker, entry)))
        env_file_add_quoted(text, buf_span(&values[GUEST]));
    else
        buf_add(text, entry->written);
    for (size_t t = PASSED; t < TABLE_COUNT; t++)
        if (t == JUDGED || !is_flagged)
            strv_set(&pass->tables[t], entry->name, buf_span(&values[t]));
    if (is_flagged)
        return 0;
    if (withheld || pass->withheld.count)
        strv_set(&pass->withheld, entry->name, withheld ? SPAN("1") : SPAN(""));
    strv_set(&mask->variables, entry->name, buf_span(&values[GUEST]));
    return 0;
}

/* For a variable that a secret sets beside its own, as an AWS key sets its id and its session token. */
static int mask_companion(struct env_masker *masker, struct span name, struct span shown, struct buf *text)
{
    struct mask_pass *pass = &masker->pass;
    struct span real = key_shapes_bare(buf_span(&pass->values[REAL]));

    if (span_is_word(shown, "-_"))
        buf_add(text, shown);
    else
        env_file_add_quoted(text, shown);
    strv_set(&pass->tables[PASSED], name, shown);
    strv_set(&pass->tables[GUEST], name, shown);
    strv_set(&pass->tables[JUDGED], name, SPAN(BLANK));

    /* The entry may be another key's, and then its copies must be withheld. */
    int r = real.len >= KEY_SHAPES_MIN_BYTES && !span_equal(real, shown) ? note_part(masker, real) : 0;
    return MIN(r, 0);
}

static int mask_entry(struct env_masker *masker, const struct env_entry *entry, struct buf *text)
{
    const struct spec_secret *secret = variables_find_secret(masker->mask->spec, entry->name);
    struct mask_pass *pass = &masker->pass;
    int r = 0;

    for (size_t t = 0; t < TABLE_COUNT && r == 0; t++)
        r = env_file_expand(entry, &pass->tables[t], &pass->spent[t], &pass->values[t], masker->error);

    struct span real = buf_span(&pass->values[REAL]);
    if (r < 0 || strv_set(&pass->tables[REAL], entry->name, real) < 0)
        return r < 0 ? r : error_memory(masker->error);

    const char *companion = secret ? NULL : secret_find_variable(masker->mask->spec, entry->name);
    if (companion)
        return mask_companion(masker, entry->name, span_of(companion), text);

    bool is_retired = has_name(masker->mask->retired, entry->name);
    if (!secret && !is_retired)
        return mask_plain_entry(masker, entry, text);

    if ((!secret || secret_stays_outside(secret)) && !span_equal(real, buf_span(&entry->value)) &&
        !strv_has(&masker->composed, real.data))
        strv_add(&masker->composed, real);
    buf_add_string(text, secret ? secret_shown(secret) : NULL);
    if (secret && !masker->mask->is_request)
        return 0;
    for (size_t t = PASSED; t < TABLE_COUNT && !secret && !has_name(masker->mask->flags, entry->name); t++)
        strv_set(&pass->tables[t], entry->name, SPAN(""));
    /* Seek copies of the file's value: a retired secret may still be valid, and a request's secret has another value.
     */
    r = key_shapes_bare(real).len >= KEY_SHAPES_MIN_BYTES ? note_part(masker, key_shapes_bare(real)) : 0;
    return MIN(r, 0);
}

/* Copies the text between two values, dropping comments that may hold a credential, such as an old key. */
static void mask_gap(const struct env_masker *masker, struct span gap, bool follows_value, struct buf *text)
{
    for (bool is_own_line = !follows_value; gap.len; is_own_line = true) {
        struct span line = span_until(gap, "\n"), before = span_until(line, "#"), comment = span_skip(line, before.len);
        struct span part;
        bool is_parked =
            comment.len && ((is_own_line && span_has(comment, '=')) || key_shapes_like_value(comment) ||
                            guess_credential(SPAN(""), comment, GUESS_LIKELY, &part) ||
                            find_copy(masker, comment, &(size_t){ 0 }) || holds_secret(masker->mask, comment));
        buf_add(text, is_parked ? before : line);
        buf_add(text, span_head(span_skip(gap, line.len), 1));
        gap = span_skip(gap, line.len + 1);
    }
}

static int mask_file(struct env_masker *masker, struct span text)
{
    AUTO_BUF struct buf masked = { 0 };
    struct env_entry entry = { 0 };
    size_t offset = 0, copied = 0;
    int r;

    while ((r = env_file_next(text, &offset, &entry, masker->error)) > 0) {
        size_t at = (size_t)(entry.written.data - text.data);

        mask_gap(masker, span_make(text.data + copied, at - copied), copied > 0, &masked);
        copied = at + entry.written.len;
        if ((r = mask_entry(masker, &entry, &masked)) < 0)
            break;
    }
    buf_free(&entry.value);
    mask_gap(masker, span_skip(text, copied), copied > 0, &masked);
    if (r == 0 && (masked.failed || strv_add(&masker->mask->texts, buf_span(&masked)) < 0))
        return error_memory(masker->error);
    return r;
}

static int make_pass(struct env_masker *masker, const struct strv *texts)
{
    const struct mask_pass *pass = &masker->pass;
    int r = 0;

    begin_pass(masker);
    for (size_t i = 0; i < texts->count && r == 0; i++)
        r = mask_file(masker, span_of(texts->items[i]));

    bool failed =
        masker->composed.failed || masker->mask->variables.failed || pass->holding.failed || pass->withheld.failed;
    for (size_t t = 0; t < TABLE_COUNT; t++)
        failed |= pass->tables[t].failed || pass->values[t].failed;
    return r == 0 && failed ? error_memory(masker->error) : r;
}

int env_mask_make(struct env_mask *mask, const struct strv *texts, struct error *error)
{
    AUTO(masker_free) struct env_masker masker = { mask, .error = error };
    const struct mask_pass *pass = &masker.pass;
    int r = texts->count ? make_pass(&masker, texts) : 0;

    if (r == 0 && (masker.parts.count || masker.composed.count))
        r = make_pass(&masker, texts);
    for (size_t i = 0; i < pass->holding.count && r == 0; i++) {
        struct span value = span_of(pass->holding.items[i]), name = span_next(&value, '=');

        r = variables_check(mask->spec, name, value, error);
    }
    for (size_t i = 0; i < pass->withheld.count; i++)
        if (span_ends(span_of(pass->withheld.items[i]), "=1"))
            strv_add(&mask->withheld, span_until(span_of(pass->withheld.items[i]), "="));
    mask->hides_credentials = masker.parts.count;
    return r == 0 && mask->withheld.failed ? error_memory(error) : r;
}
