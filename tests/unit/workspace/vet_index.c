/* Indexes that git would read otherwise than a plain walk does. */
#include "workspace/git/vet_index.h"

#include "base/wire.h"
#include "unit.h"

#include <stdio.h>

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

static void put_sha256_entry(struct buf *out, uint32_t version, const char *path, unsigned *seed)
{
    for (size_t i = 0; i < 72; i++)
        wire_put_u8(out, i >= 16 && i < 40 ? 0 : (uint8_t)(rand_r(seed) >> 8));
    wire_put_u16(out, (uint16_t)strlen(path));
    if (version == 4)
        wire_put_u8(out, buf_len(out) > 100 ? (uint8_t)strlen(path) : 0);
    buf_add_string(out, path);
    buf_add(out, span_make(zeros, version == 4 ? 1 : 8 - (74 + strlen(path)) % 8));
}

/* As when a repository is copied, and its index arrives before its config. */
static void few_honest_sha256_indexes_are_misread_as_harmful(void **state)
{
    for (uint32_t version = 2; version <= 4; version += 2) {
        unsigned seed = version, refused = 0;

        for (unsigned round = 0; round < 2000; round++) {
            AUTO_BUF struct buf index = { 0 };
            uint32_t count = 1 + round % 100;

            put_head(&index, version, count);
            for (uint32_t i = 0; i < count; i++) {
                char path[32];

                snprintf(path, sizeof(path), "src/part%03u/file.c", i);
                put_sha256_entry(&index, version, path, &seed);
            }
            buf_add(&index, span_make(zeros, 12));
            refused += !end_and_vet(&index);
        }
        check(refused < (version == 4 ? 600 : 20), "%u of version %u", refused, version);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_stay_in_the_work_tree),
        cmocka_unit_test(a_table_of_offsets_hides_no_entry),
        cmocka_unit_test(few_honest_sha256_indexes_are_misread_as_harmful),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
