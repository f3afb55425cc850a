/* The text that an entry calls its value reads as that value by itself, so a placeholder can take its place. */
#include "spec/env_file.h"
#include "base/text.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    AUTO_BUF struct buf text = { 0 };
    struct env_entry entry = { 0 }, again = { 0 };

    if (text_decode_file(input, &text) < 0)
        return;
    for (size_t offset = 0; env_file_next(buf_span(&text), &offset, &entry, NULL) == 1;) {
        AUTO_BUF struct buf line = { 0 };

        REQUIRE(env_name_is_valid(entry.name));
        buf_printf(&line, "A=%.*s", SPAN_ARG(entry.written));
        REQUIRE(env_file_next(buf_span(&line), &(size_t){ 0 }, &again, NULL) == 1 && same(&entry.value, &again.value));
    }
    buf_free(&entry.value);
    buf_free(&again.value);
}
