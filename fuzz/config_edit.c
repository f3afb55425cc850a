/* An edit is refused, or it keeps all of the file's text, and a second one changes nothing. */
#include "spec/config_edit.h"
#include "base/text.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    const struct strv additions[OPTION_COUNT] = {
        [OPTION_ALLOW] = { (char *[]){ "a.test", "b.test:22", NULL }, 2 },
        [OPTION_DENY] = { (char *[]){ "c.test", NULL }, 1 },
        [OPTION_PROTECT_REPLACE] = { (char *[]){ "true", NULL }, 1 },
    };
    const struct strv caller = { 0 };
    AUTO_BUF struct buf edited = { 0 };
    AUTO_BUF struct buf again = { 0 };
    AUTO_BUF struct buf before = { 0 };
    AUTO_BUF struct buf after = { 0 };
    size_t kept = 0;

    if (config_edit_add(input, &caller, additions, "new", &edited, NULL) < 0)
        return;
    REQUIRE(text_decode_file(input, &before) == 0 && text_decode_file(buf_span(&edited), &after) == 0);
    for (const char *c = buf_string(&after); *c; c++)
        kept += *c == buf_string(&before)[kept];
    REQUIRE(kept == buf_len(&before));
    REQUIRE(config_edit_add(buf_span(&edited), &caller, additions, "new", &again, NULL) == 0 && same(&edited, &again));
}
