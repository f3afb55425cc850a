/* Any config is read to its end, and names only paths that fit. Any name can be looked up in the table. */
#include "workspace/paths/git_names.h"
#include "fuzz.h"
#include "workspace/paths/key_head.h"
#include "workspace/paths/place.h"

static void fuzz(struct span input)
{
    static struct path_matcher *matcher;
    AUTO_GIT_NAMES struct git_names names = { 0 };
    const struct strv *lists[] = { &names.folders, &names.programs, &names.trees, &names.configs };
    struct path_place folder = { .is_shared = true };
    enum stand_in_format format;
    int r = git_names_parse(&names, input, "/work/.git", "/home/me");

    REQUIRE(r == 0 || r == -E2BIG);
    for (size_t l = 0; l < COUNT(lists); l++)
        for (size_t i = 0; i < lists[l]->count; i++)
            REQUIRE(lists[l]->items[i][0] && strlen(lists[l]->items[i]) < PATH_MAX);
    for (size_t i = 0; i < names.configs.count; i++)
        REQUIRE(names.configs.items[i][0] == '/');

    key_head_find(input, true, &format);

    if (!matcher)
        matcher = path_matcher_make();
    FOR_EACH_PART (component, input, '/') {
        struct entry_name name;

        entry_name_set(&name, component);
        REQUIRE(name.folded.len <= component.len);

        struct path_place file = place_step(matcher, &folder, &name, false);
        struct path_verdict verdict = place_verdict(matcher, &folder, &file, &name, S_IFREG, false);
        REQUIRE(!(folder.match.kinds & KIND_CONTROL) || verdict.writing >= WRITING_HELD);
        folder = place_step(matcher, &folder, &name, true);
    }
}
