#include "backend/jail/view.h"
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
    AUTO(view_free) struct view view = { 0 };

    view_add(&view, ENTRY_SYSTEM, "/", "/");
    assert_int_equal(view_entry_at(&view, "/etc/later")->kind, ENTRY_SYSTEM);
    view_freeze_folder(&view, "/etc");
    assert_int_equal(view_entry_at(&view, "/etc/later")->kind, ENTRY_FRAME);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_that_cannot_be_read_is_frozen_all_the_same),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
