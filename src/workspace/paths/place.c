#include "workspace/paths/place.h"

void entry_name_set(struct entry_name *out, struct span name)
{
    out->given = name;
    out->folded = name_fold(name, &out->storage);
}

void place_add_meaning(struct path_place *place, const struct path_meaning *meaning, bool is_folder)
{
    place->flags |= meaning->flags;
    path_match_merge(&place->match, is_folder ? &meaning->as_folder : &meaning->as_file);
}

struct path_place place_step(const struct path_matcher *matcher, const struct path_place *folder,
                             const struct entry_name *name, bool is_folder)
{
    struct path_place place = {
        .match = path_match_step(matcher, &folder->match, name->folded, is_folder),
        .named = folder->named ? name_tree_find(&folder->named->node, name->folded) : NULL,
        .flags = folder->flags & NAMED_INHERITED,
        .area = is_folder ? git_area_step(folder->area, name->given, name->folded) : AREA_NONE,
        .is_shared = folder->is_shared,
        .must_stay = folder->must_stay,
    };

    /* A package that is shared by itself is someone's work. */
    if (!folder->is_shared) {
        place.match.kinds &= ~(unsigned)(KIND_PACKAGES | KIND_REBUILT);
        place.match.marker = NULL;
    }
    if (place.named)
        place_add_meaning(&place, &place.named->meaning, is_folder);
    if ((place.match.kinds & KINDS_GUARDED) || (place.flags & NAMED_CONTROL))
        place.guarded_depth = folder->guarded_depth + 1;
    return place;
}

void place_settle(const struct path_matcher *matcher, struct path_place *place, const struct folder_facts *facts)
{
    place->signs = facts->signs;
    place->area = git_area_settle(place->area, facts->signs);
    place->must_stay |= facts->is_unseen_work_tree;
    if (place->area == AREA_REPOSITORY || place->area == AREA_MODULE)
        path_match_assume(matcher, &place->match, ".git");
    if (facts->has_marker)
        place->match.kinds |= KIND_REBUILT;
    /* A checkout may have work in it, as after `pip install -e`. */
    if (place->area != AREA_NONE || (facts->signs & SIGN_DOT_GIT))
        place->match.kinds &= ~(unsigned)KIND_REBUILT;
}

static enum path_reading choose_reading(const struct path_place *own, mode_t mode, bool is_shown)
{
    bool has_content = S_ISREG(mode) || S_ISFIFO(mode) || !(mode & S_IFMT);

    if ((own->flags & NAMED_HIDDEN) || (own->match.kinds & KIND_DRAFT))
        return READING_HIDDEN;
    if (is_shown)
        return READING_PLAIN;
    if (has_content && (own->flags & NAMED_SOURCE))
        return READING_CREDENTIAL;
    if (own->match.kinds & KIND_HIDDEN)
        return READING_HIDDEN;
    if (!has_content || !(own->match.kinds & KINDS_SECRET))
        return READING_PLAIN;
    return own->match.kinds & KIND_STATE ? READING_REFUSED : READING_CREDENTIAL;
}

static bool is_control(const struct path_matcher *matcher, const struct path_place *folder,
                       const struct path_place *own, const struct entry_name *name, mode_t mode)
{
    if ((own->match.kinds & KIND_CONTROL) || (own->flags & NAMED_CONTROL))
        return true;
    if (S_ISDIR(mode))
        return false;
    if ((own->flags & NAMED_PROGRAM) || (mode & (S_ISUID | S_ISGID)))
        return true;
    if ((own->flags & NAMED_ANY_HOOKS) && folder->area == AREA_NONE && git_names_hook(name->folded))
        return true;
    if (!S_ISLNK(mode))
        return false;

    struct path_place as_folder = place_step(matcher, folder, name, true);
    return (own->flags & NAMED_WAY) || (as_folder.match.kinds & KIND_CONTROL) ||
           (as_folder.match.kinds_below & KIND_CONTROL);
}

struct path_verdict place_verdict(const struct path_matcher *matcher, const struct path_place *folder,
                                  const struct path_place *own, const struct entry_name *name, mode_t mode,
                                  bool is_shown)
{
    struct path_verdict verdict = {
        .reading = choose_reading(own, mode, is_shown),
        .writing = git_area_writing(folder->area, name->given, name->folded, mode),
        .must_stay = own->must_stay && !span_ends(name->given, ".lock"),
        .is_index = !S_ISDIR(mode) && git_names_index(folder->area, name->folded),
        .is_rebuilt = (folder->match.kinds & KIND_REBUILT) && !(git_sign_of(name->folded, false) & SIGN_DOT_GIT),
    };

    if (verdict.reading == READING_CREDENTIAL) {
        verdict.format = own->match.kinds & KINDS_SECRET ? own->match.format : FORMAT_UNKNOWN;
        verdict.is_source = own->flags & NAMED_SOURCE;
    }
    verdict.is_shown = verdict.reading == READING_PLAIN && (is_shown || (folder->match.kinds & KIND_PACKAGES));
    if (verdict.reading == READING_HIDDEN || (own->flags & NAMED_READ_ONLY))
        verdict.writing = WRITING_REFUSED;
    else if (verdict.writing < WRITING_HELD && is_control(matcher, folder, own, name, mode))
        verdict.writing = WRITING_HELD;
    return verdict;
}
