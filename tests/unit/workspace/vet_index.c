/* Indexes that git would read otherwise than a plain walk does. */
#include "workspace/git/vet_index.h"

#include "base/wire.h"
#include "unit.h"

static const char zeros[64];

static void put_head(struct buf *out, uint32_t version, uint32_t count)
{
    buf_add_string(out, "DIRC");
    wire_put_u32(out, version);
    wire_put_u32(out, count);
}

static void put_entry(struct buf *out, const char *path, size_t claimed_len)
{
    buf_add(out, span_make(zeros, 60));
    wire_put_u16(out, (uint16_t)claimed_len);
    buf_add_string(out, path);
    buf_add(out, span_make(zeros, 8 - (62 + strlen(path)) % 8));
}

static bool end_and_vet(struct buf *index)
{
    buf_add(index, span_make(zeros, 20));
    return vet_index_is_harmless("/nonexistent", buf_span(index));
}

static void paths_stay_in_the_work_tree(void **state)
{
    static const struct {
        const char *path;
        size_t more_len;
        bool is_harmless;
    } rows[] = {
        { "a/b", 0, true },     { ".github/..a", 0, true }, { "sparse/", 0, true }, { "", 0, true },
        { "../a", 0, false },   { "a/../../b", 0, false },  { "/etc/a", 0, false }, { "a/.GIT/config", 0, false },
        { ".git/a", 0, false }, { "a/b", 8, false },
    };

    for (size_t i = 0; i < COUNT(rows); i++) {
        AUTO_BUF struct buf index = { 0 };

        put_head(&index, 2, 1);
        put_entry(&index, rows[i].path, strlen(rows[i].path) + rows[i].more_len);
        check(end_and_vet(&index) == rows[i].is_harmless, "%s", rows[i].path);
    }
}

static void a_table_of_offsets_hides_no_entry(void **state)
{
    for (int hides = 0; hides < 2; hides++) {
        AUTO_BUF struct buf index = { 0 };
        AUTO_BUF struct buf hidden = { 0 };

        put_head(&index, 2, 1);
        put_entry(&index, "a", 1);

        uint32_t hidden_at = (uint32_t)buf_len(&index) + 8;
        put_entry(&hidden, "../a", 4);
        buf_add_string(&index, "JUNK");
        wire_put_blob(&index, buf_span(&hidden));
        buf_add_string(&index, "IEOT");
        wire_put_u32(&index, 12);
        wire_put_u32(&index, 1);
        wire_put_u32(&index, hides ? hidden_at : 12);
        wire_put_u32(&index, 1);
        assert_int_equal(end_and_vet(&index), !hides);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_stay_in_the_work_tree),
        cmocka_unit_test(a_table_of_offsets_hides_no_entry),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
