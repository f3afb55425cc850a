#include "workspace/paths/named_paths.h"

void named_paths_free(struct named_paths *paths)
{
    paths->count -= name_tree_prune(&paths->root.node, NULL);
}

static bool add_flags(struct named_path *named, unsigned flags)
{
    bool is_news = flags & ~named->meaning.flags;

    named->meaning.flags |= flags;
    return is_news;
}

int named_paths_add(struct named_paths *paths, const char *path, const struct path_meaning *meaning, unsigned way_flags,
                    size_t free_depth)
{
    struct named_path *named = &paths->root;
    struct folded_name folded;
    bool is_news = false;
    size_t depth = 0;

    FOR_EACH_PART (component, span_of(path + 1), '/') {
        struct span name = name_fold(component, &folded);
        struct named_path *child = name_tree_find(&named->node, name);

        if (!child) {
            if (paths->count == NAMED_MAX_PATHS)
                return -E2BIG;
            if (!(child = name_tree_add(&named->node, name, sizeof(*child))))
                return -ENOMEM;
            paths->count++;
            is_news = true;
        }
        named = child;
        if (++depth > free_depth)
            is_news |= add_flags(named, way_flags);
    }
    is_news |= add_flags(named, meaning->flags);
    is_news |= path_match_merge(&named->meaning.as_file, &meaning->as_file);
    is_news |= path_match_merge(&named->meaning.as_folder, &meaning->as_folder);
    return is_news;
}
