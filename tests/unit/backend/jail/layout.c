#include "backend/jail/layout.h"
#include "base/listing.h"
#include "unit.h"

__typeof__(listing_read) __wrap_listing_read;

/* Plays a folder that opens, and cannot be read. */
int __wrap_listing_read(int dir_fd, const char *path, enum listing_flags flags, size_t max_count, struct listing *out)
{
    return -EIO;
}

static void a_folder_that_cannot_be_read_is_frozen_all_the_same(void **state)
{
    AUTO(layout_free) struct layout layout = { 0 };

    layout_add(&layout, ENTRY_SYSTEM, "/", "/");
    assert_int_equal(layout_entry_at(&layout, "/etc/later")->kind, ENTRY_SYSTEM);
    assert_int_equal(layout_freeze_around(&layout, "/etc/key"), 0);
    assert_int_equal(layout_entry_at(&layout, "/etc/later")->kind, ENTRY_FRAME);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_that_cannot_be_read_is_frozen_all_the_same),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
