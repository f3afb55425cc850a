/* Whatever a journal holds, reading it ends, and every path that comes of it is absolute and has no "..". */
#include "base/path.h"
#include "fuzz.h"
#include "workspace/record/saved_file.h"
#include "workspace/record/undo_model.h"

static void fuzz(struct span input)
{
    AUTO_FREE char *bytes = malloc(input.len + 1);
    AUTO_UNDO_MODEL struct undo_model model = { 0 };
    AUTO_BUF struct buf path = { 0 };
    const struct undo_journal journal = { -1, -1, memcpy(bytes, input.data, input.len), (uint32_t)input.len };

    undo_journal_is_damaged(&journal);
    REQUIRE(undo_model_read(&model, &journal) == 0);
    for (size_t i = 0; i < model.name_count; i++) {
        const struct undo_node *before = model.names[i]->before;
        const struct undo_entry *details =
            before && before->file ? undo_journal_at(&journal, before->file->details, UNDO_DETAILS) : NULL;

        REQUIRE(!details || saved_file_target(undo_entry_extra(details)).len <= details->extra_len);
        for (enum undo_when when = UNDO_BEFORE; when <= UNDO_NOW; when++)
            if (undo_name_path(model.names[i], when, &path) == 0)
                REQUIRE(buf_string(&path)[0] == '/' && strlen(buf_string(&path)) == buf_len(&path) &&
                        !path_has_dot_dot(buf_string(&path)));
    }
}
