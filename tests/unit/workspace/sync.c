#include "workspace/sync/state.h"

#include "base/fd.h"
#include "base/tree.h"
#include "masks.h"
#include "store/folder.h"
#include "unit.h"
#include "workspace/sync/served_file.h"

#include <sys/mman.h>

#define KEY "ghp_Zq7Xw2Lk9Vb4Nc8Rt1Ym5Hd3Gf6Js0PaQeUi"
#define PLACEHOLDER "ghp_hushboxAAAAbbbbCCCCddddEEEEffffGGGGh"

static void receive_all(int fd, struct buf *out)
{
    AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(fd, -1);
    AUTO_TREE_STREAM struct tree_stream stream = sync_tree_stream(&io);
    struct tree_record record;

    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    while (tree_record_get(&stream, &record) == 0 && record.kind != TREE_END)
        buf_add(out, record.bytes);
    assert_int_equal(record.kind, TREE_END);
}

static void a_value_is_masked_wherever_the_blocks_part(void **state)
{
    struct value_mask *values = mask_of((const char *const[]){ KEY, PLACEHOLDER }, 1);

    for (size_t at = 64 * KIB - sizeof(KEY) - 1; at <= 64 * KIB + 1; at++) {
        AUTO_CLOSE int fd = memfd_create("file", MFD_CLOEXEC);
        AUTO_CLOSE int sent_fd = memfd_create("sent", MFD_CLOEXEC);
        AUTO_FRAME_IO struct frame_io io = FRAME_IO_INIT(-1, sent_fd);
        AUTO_TREE_STREAM struct tree_stream stream = sync_tree_stream(&io);
        AUTO_SERVED_FILE struct served_file file = { .values = values, .path = "/log", .fd = fd };
        AUTO_BUF struct buf text = { 0 };
        AUTO_BUF struct buf sent = { 0 };

        for (int i = 0; i < 3; i++) {
            add_repeated(&text, " ", at);
            buf_add_string(&text, KEY);
        }
        assert_int_equal(fd_write_all(fd, buf_span(&text)), 0);
        assert_int_equal(served_file_open(&file, (struct path_verdict){ 0 }), 0);
        assert_true(served_file_send(&file, &stream, "") == 0 && frame_io_flush(&io) == 0);
        receive_all(sent_fd, &sent);
        buf_replace(&text, SPAN(KEY), SPAN(PLACEHOLDER));
        check(span_equal(buf_span(&sent), buf_span(&text)) && file.is_stand_in, "at %zu", at);
        check(file.stand_in.swaps.count == 1 && file.stand_in.swaps.items[0].offset == at, "at %zu", at);
    }
    value_mask_free(values);
}

static void put_released_node(struct buf *out, const char *name, struct stamp local)
{
    wire_put_u16(out, 1);
    wire_put_blob(out, span_of(name));
    wire_put_u8(out, 4);
    stamp_put(out, &local);
    stamp_put(out, &(struct stamp){ S_IFREG | 0644, .inode = 9 });
}

static void the_state_of_version_0_2_opens_and_is_saved_anew(void **state)
{
    char folder[] = "/tmp/hushbox-unit.XXXXXX";
    AUTO_CLOSE int fd = tree_open_folder(AT_FDCWD, mkdtemp(folder));
    AUTO_BUF struct buf bytes = { 0 };

    buf_add_string(&bytes, "hushbox ledger 2\n");
    for (uint64_t number = 1; number <= 4; number++)
        wire_put_u64(&bytes, number);
    put_released_node(&bytes, ".env", (struct stamp){ S_IFREG | 0644, .inode = 77 });
    put_released_node(&bytes, "file", (struct stamp){ S_IFREG | 0644, 5, 6, 7, 8 });
    assert_int_equal(file_replace_unflushed(fd, FOLDER_SYNC_STATE, buf_span(&bytes), 0600), 0);
    for (int round = 0; round < 2; round++) {
        AUTO(sync_state_free) struct sync_state loaded = { 0 };

        assert_int_equal(sync_state_load(&loaded, fd), 0);
        assert_true(loaded.hidden_count == 1 && loaded.hidden_files[0].born_ns == 3 && loaded.root.count == 2);

        const struct sync_node *hidden = loaded.root.children[0], *file = loaded.root.children[1];
        assert_true(hidden->given == GIVEN_STAND_IN && file->given == GIVEN_UNJUDGED);
        assert_true(file->differs && file->local.changed_ns == 8 && file->remote.inode == 9);
        assert_int_equal(sync_state_save(&loaded, fd), 0);
    }
    assert_int_equal(tree_remove(AT_FDCWD, folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_value_is_masked_wherever_the_blocks_part),
        cmocka_unit_test(the_state_of_version_0_2_opens_and_is_saved_anew),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
