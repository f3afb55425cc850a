/* Any text is read to its end, and each word is whole, bounded and not empty. */
#include "spec/shell_words.h"
#include "fuzz.h"

static const char *look_up(void *context, struct span name)
{
    (void)context;
    REQUIRE(name.len);
    return name.len % 2 ? NULL : "/a value";
}

static int take(void *has_nul, enum shell_role role, const char *word)
{
    REQUIRE(role <= SHELL_OUTPUT && strlen(word) <= SHELL_WORD_MAX_BYTES && (word[0] || *(bool *)has_nul));
    return 0;
}

static void fuzz(struct span input)
{
    bool has_nul = span_has(input, '\0');

    REQUIRE(shell_words_read(input, &(struct shell_reader){ look_up, take, &has_nul }) == 0);
}
