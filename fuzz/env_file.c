/*
 * The text that an entry calls its value reads as that value by itself, so a placeholder can take its place. Expansion
 * keeps to its bound, and a masked file is an env file with the same names, which does not show a secret's entry.
 */
#include "workspace/env/env_file.h"
#include "base/text.h"
#include "fuzz.h"
#include "workspace/env/env_mask.h"

#define PLANTED "x7Kq2mZp9Lw4Rt6Vb1Nc"

static void check_entry(const struct env_entry *entry)
{
    static const struct strv nothing;
    AUTO_BUF struct buf line = { 0 };
    AUTO_BUF struct buf expanded = { 0 };
    struct env_entry again = { 0 };

    REQUIRE(env_name_is_valid(entry->name));
    buf_printf(&line, "A=%.*s", SPAN_ARG(entry->written));
    REQUIRE(env_file_next(buf_span(&line), &(size_t){ 0 }, &again, NULL) == 1 && same(&entry->value, &again.value));

    buf_truncate(&line, strlen("A="));
    env_file_add_quoted(&line, buf_span(&entry->value));
    REQUIRE(env_file_next(buf_span(&line), &(size_t){ 0 }, &again, NULL) == 1 &&
            env_file_expand(&again, &nothing, &(struct env_expansion){ 0 }, &expanded, NULL) == 0 &&
            same(&entry->value, &expanded));
    buf_free(&again.value);
}

/* False if the library would refuse the file. */
static bool list_names(struct span text, struct buf *names)
{
    struct env_entry entry = { 0 };
    size_t offset = 0;
    int r;

    while ((r = env_file_next(text, &offset, &entry, NULL)) == 1 && entry.has_value) {
        check_entry(&entry);
        buf_printf(names, "%.*s\n", SPAN_ARG(entry.name));
    }
    buf_free(&entry.value);
    return r == 0;
}

static void check_masked(struct span text, const struct buf *names)
{
    static const struct strv nothing;
    struct spec_secret secret = { .name = "KEY", .placeholder = "placeholder" };
    const struct spec spec = { .secrets = &secret, .secret_count = 1 };
    AUTO(env_mask_free) struct env_mask mask = { &spec, NULL, &nothing, &nothing, &nothing };
    AUTO_STRV struct strv texts = { 0 };
    AUTO_BUF struct buf seen = { 0 };

    strv_add(&texts, SPAN("KEY=" PLANTED));
    strv_add(&texts, text);
    if (env_mask_make(&mask, &texts, NULL) < 0)
        return;
    REQUIRE(list_names(span_of(mask.texts.items[1]), &seen) && same(names, &seen));
    strv_join(&mask.variables, "\n", &seen);
    strv_join(&mask.texts, "\n", &seen);
    /* The fuzzer can learn the value from comparisons, and spell it in pieces. */
    REQUIRE(!span_contains(buf_span(&seen), SPAN(PLANTED)) || span_has(text, PLANTED[3]));
}

static void fuzz(struct span input)
{
    AUTO_STRV struct strv entries = { 0 };
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf names = { 0 };

    if (text_decode_file(input, &text) < 0 || !list_names(buf_span(&text), &names))
        return;
    env_file_set_all(buf_span(&text), &entries, &(struct env_expansion){ 0 }, NULL);
    for (size_t i = 0; i < entries.count; i++)
        REQUIRE(strlen(entries.items[i]) <= ENV_MAX_EXPANDED_BYTES + buf_len(&text));
    check_masked(buf_span(&text), &names);
}
