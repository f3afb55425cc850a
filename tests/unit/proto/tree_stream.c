/* The records of the tree stream, and what its receiver refuses before anything is written. */
#include "proto/tree_stream.h"
#include "base/fd.h"
#include "base/tree.h"
#include "proto/cp.h"
#include "unit.h"

#include <sys/mman.h>

/* A stream that reads back what it has sent. */
struct loopback {
    struct frame_io io;
    struct tree_stream stream;
    struct buf seen;
};

static int note_entry(struct tree_stream *stream, const struct tree_arrival *arrival)
{
    assert_false(!arrival->name[0] || strchr(arrival->name, '/') || span_among(span_of(arrival->name), ". .."));
    buf_printf(stream->context, "%s ", buf_string(&stream->path));
    if (arrival->head.kind == TREE_FOLDER)
        return tree_receive_entries(stream, arrival, -1);
    return arrival->head.kind == TREE_FILE ? tree_receive_data(stream, -1, 4) : 0;
}

static void loopback_open(struct loopback *loop)
{
    int fd = memfd_create("stream", MFD_CLOEXEC);

    *loop = (struct loopback){ .io = FRAME_IO_INIT(fd, fd) };
    loop->stream = (struct tree_stream){
        .io = &loop->io,
        .frame_type = 1,
        .write = note_entry,
        .context = &loop->seen,
        .kinds = TREE_KIND_BIT(TREE_FOLDER) | TREE_KIND_BIT(TREE_FILE) | TREE_KIND_BIT(TREE_LINK),
        .mode_mask = 0777,
    };
}

static void loopback_rewind(struct loopback *loop)
{
    assert_true(frame_io_flush(&loop->io) == 0 && lseek(loop->io.in_fd, 0, SEEK_SET) == 0);
}

static void loopback_free(struct loopback *loop)
{
    fd_close(&loop->io.in_fd);
    frame_io_free(&loop->io);
    tree_stream_free(&loop->stream);
    buf_free(&loop->seen);
}

/* Each word is a record: its kind as a digit, and its bytes. */
static int receive_words(struct loopback *loop, struct span words)
{
    while (words.len) {
        struct span word = span_next(&words, ' ');
        struct tree_record record = { (enum tree_kind)(word.data[0] - '0'), .bytes = span_skip(word, 1) };

        assert_int_equal(tree_record_put(&loop->stream, &record), 0);
    }
    loopback_rewind(loop);
    return tree_receive_entries(&loop->stream, NULL, -1);
}

static void only_well_formed_entries_reach_the_writer(void **state)
{
    static const struct {
        struct span words;
        int code;
        const char *seen;
    } rows[] = {
        { BYTES("1a 3b 6data 7 4c\0../x 7 3d 7 7"), 0, "/a /a/b /a/c /d " },
        { BYTES("3a 7 3b 7 3c 7 3d 7 3e 7 7"), -EFBIG, "/a /b /c /d " },
        { BYTES("1.. 7 7"), -EPROTO, "" },
        { BYTES("1. 7 7"), -EPROTO, "" },
        { BYTES("3 7 7"), -EPROTO, "" },
        { BYTES("3a/b 7 7"), -EPROTO, "" },
        { BYTES("3a\0b 7 7"), -EPROTO, "" },
        { BYTES("4a\0b\0c 7"), -EPROTO, "" },
        { BYTES("5a 7"), -EPROTO, "" },
        { BYTES("6a 7"), -EPROTO, "" },
        { BYTES("za 7"), -EPROTO, "" },
        { BYTES("3a 1b 7 7"), -EPROTO, "/a " },
        { BYTES("3a 6data 6! 7 7"), -EPROTO, "/a " },
        { BYTES("3a 7\0\5 7"), -EPROTO, "/a " },
        { BYTES("1a 7"), -EPIPE, "/a " },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(loopback_free) struct loopback loop;

        loopback_open(&loop);
        loop.stream.max_entries = 4;
        check(receive_words(&loop, rows[i].words) == rows[i].code, "row %zu", i);
        assert_holds(&loop.seen, span_of(rows[i].seen));
    }
}

static void depth_is_bounded(void **state)
{
    for (size_t depth = WALK_MAX_DEPTH; depth <= WALK_MAX_DEPTH + 1; depth++) {
        AUTO(loopback_free) struct loopback loop;
        AUTO_BUF struct buf words = { 0 };

        loopback_open(&loop);
        add_repeated(&words, "1d ", depth);
        add_repeated(&words, "7 ", depth + 1);
        assert_int_equal(receive_words(&loop, buf_span(&words)), depth > WALK_MAX_DEPTH ? -EMLINK : 0);
    }
}

/* note_entry() checks each name. */
static void random_records_yield_only_single_names(void **state)
{
    static const char alphabet[] = "..//a";
    unsigned seed = 1;
    size_t seen_bytes = 0;

    for (int round = 0; round < 2000; round++) {
        AUTO(loopback_free) struct loopback loop;
        AUTO_BUF struct buf words = { 0 };

        loopback_open(&loop);
        for (int i = 0; i < 8; i++) {
            buf_add_char(&words, "113477"[rand_r(&seed) % 6]);
            for (int len = rand_r(&seed) % 4; len; len--)
                buf_add_char(&words, alphabet[(size_t)rand_r(&seed) % sizeof(alphabet)]);
            buf_add_char(&words, ' ');
        }
        receive_words(&loop, buf_span(&words));
        seen_bytes += buf_len(&loop.seen);
    }
    assert_true(seen_bytes > 0);
}

static void times_and_permitted_mode_bits_arrive(void **state)
{
    static const struct timespec times[] = {
        { 0, 0 }, { -1, 5 }, { INT32_MIN, 0 }, { 1700000000, 999999999 }, { 15032385535, 1 }
    };
    AUTO(loopback_free) struct loopback loop;
    struct tree_record record;

    loopback_open(&loop);
    for (size_t i = 0; i < COUNT(times); i++)
        tree_send_head(&loop.stream, TREE_FILE, "a", &(struct stat){ .st_mode = S_IFREG | 06751, .st_mtim = times[i] });
    loopback_rewind(&loop);
    for (size_t i = 0; i < COUNT(times); i++)
        check(tree_record_get(&loop.stream, &record) == 0 && record.mode == 0751 &&
                  record.modified.tv_sec == times[i].tv_sec && record.modified.tv_nsec == times[i].tv_nsec,
              "row %zu", i);
}

static void times_that_a_stored_record_cannot_hold_are_clamped(void **state)
{
    static const time_t rows[][2] = {
        { INT32_MIN - 1LL, INT32_MIN },
        { INT64_MIN, INT32_MIN },
        { 16299260425, 16299260424 },
        { INT64_MAX, 16299260424 },
    };
    struct tree_record record;

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO(loopback_free) struct loopback loop;

        loopback_open(&loop);
        tree_send_head(&loop.stream, TREE_FILE, "a", &(struct stat){ .st_mtim = { rows[i][0], 999999999 } });
        loopback_rewind(&loop);
        check(tree_record_get(&loop.stream, &record) == 0 && record.modified.tv_sec == rows[i][1], "row %zu", i);
    }
}

/* In /dev/shm, since tmpfs can hold any time. */
static void cp_keeps_the_time_of_any_year(void **state)
{
    static const time_t times[] = { -5000000000, -1, 1700000000, 17000000000, 250000000000 };
    char folder[] = "/dev/shm/hushbox-test-XXXXXX";
    AUTO_CLOSE int dir_fd = mkdtemp(folder) ? tree_open_folder(AT_FDCWD, folder) : -1;
    struct stat copies[COUNT(times)] = { 0 };

    assert_int_equal(file_replace(dir_fd, "source", SPAN("x"), 0600), 0);
    for (size_t i = 0; i < COUNT(times); i++) {
        AUTO(loopback_free) struct loopback loop;

        loopback_open(&loop);
        assert_int_equal(utimensat(dir_fd, "source", (struct timespec[]){ { times[i], 0 }, { times[i], 0 } }, 0), 0);
        assert_int_equal(cp_send(&loop.io, dir_fd, "source", NULL, NULL), 0);
        loopback_rewind(&loop);
        assert_int_equal(cp_receive(&loop.io, folder, false, "copy", NULL, NULL), 0);
        assert_int_equal(fstatat(dir_fd, "copy", &copies[i], 0), 0);
    }
    assert_int_equal(tree_remove(AT_FDCWD, folder), 0);
    for (size_t i = 0; i < COUNT(times); i++)
        check(copies[i].st_mtime == times[i], "row %zu", i);
}

static void a_file_that_cannot_be_read_can_leave_the_stream_in_step(void **state)
{
    AUTO_CLOSE int folder_fd = open("/", O_RDONLY | O_CLOEXEC);
    const struct stat status = { .st_mode = S_IFREG, .st_size = 1 };
    AUTO(loopback_free) struct loopback loop;
    struct tree_record head;

    loopback_open(&loop);
    loop.stream.survives_file_errors = true;
    assert_int_equal(tree_send_opened(&loop.stream, "", &status, folder_fd), EISDIR);
    assert_int_equal(tree_send_head(&loop.stream, TREE_FILE, "", &(struct stat){ .st_mode = 0600 }), 0);
    assert_int_equal(tree_record_put(&loop.stream, &(struct tree_record){ TREE_DATA, .bytes = SPAN("next") }), 0);
    assert_int_equal(tree_send_end(&loop.stream), 0);
    loopback_rewind(&loop);
    assert_true(tree_record_get(&loop.stream, &head) == 0 && tree_receive_as(&loop.stream, &head, -1, "a") == EISDIR);
    assert_true(tree_record_get(&loop.stream, &head) == 0 && tree_receive_as(&loop.stream, &head, -1, "b") == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_well_formed_entries_reach_the_writer),
        cmocka_unit_test(depth_is_bounded),
        cmocka_unit_test(random_records_yield_only_single_names),
        cmocka_unit_test(times_and_permitted_mode_bits_arrive),
        cmocka_unit_test(times_that_a_stored_record_cannot_hold_are_clamped),
        cmocka_unit_test(cp_keeps_the_time_of_any_year),
        cmocka_unit_test(a_file_that_cannot_be_read_can_leave_the_stream_in_step),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
