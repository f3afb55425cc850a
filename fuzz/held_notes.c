/* Lines of raw notes, which are encoded here. Whatever comes before it, a whole note is found. */
#include "workspace/record/held_notes.h"
#include "base/encoding.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    AUTO(held_notes_free) struct held_notes notes = { 0 };
    AUTO_BUF struct buf text = { 0 };

    FOR_EACH_PART (note, input, '\n') {
        base64_encode(&text, note);
        buf_add_string(&text, ".\n");
    }
    held_notes_put(&text, "a/b", &(struct held_note){ { .inode = 7 }, .is_stand_in = true });
    if (held_notes_parse(buf_span(&text), &notes) == 0)
        REQUIRE(held_notes_find(&notes, "a/b")->host.inode == 7);
}
