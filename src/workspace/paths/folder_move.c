#include "workspace/paths/folder_move.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/walk.h"
#include "workspace/paths/key_head.h"

struct move_walk {
    struct findings *findings;
    bool from_is_shown, to_is_shown;
};

/* One folder in the moving tree, at its old and its new place. */
struct move_level {
    struct path_place from, to;
};

int file_starts_as_key(int dir_fd, const char *name, enum stand_in_format *format)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUF struct buf head = { 0 };
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (!S_ISREG(status.st_mode) || (size_t)status.st_size > JUDGE_HEAD_MAX_FILE_BYTES)
        return 0;

    ssize_t len = fd_read_some(fd, &head, JUDGE_HEAD_BYTES);
    return len < 0 ? (int)len : key_head_find(buf_span(&head), (size_t)len == JUDGE_HEAD_BYTES, format);
}

static bool are_alike(const struct move_level *level)
{
    const struct path_match *a = &level->from.match, *b = &level->to.match;

    return a->kinds == b->kinds && a->format == b->format && memcmp(a->ways, b->ways, sizeof(a->ways)) == 0 &&
           level->from.area == level->to.area && !((level->from.flags ^ level->to.flags) & NAMED_INHERITED);
}

static int enter_moving(const struct walk_folder *folder)
{
    const struct move_walk *move = folder->walk->context;
    struct move_level *level = folder->context;
    struct folder_facts facts = { 0 };
    struct folded_name folded;

    FOR_EACH (const struct listed, entry, folder->listing.items, folder->listing.count)
        facts.signs |= git_sign_of(name_fold(span_of(entry->name), &folded), entry->type == DT_DIR);
    place_settle(move->findings->matcher, &level->from, &facts);
    place_settle(move->findings->matcher, &level->to, &facts);
    return 0;
}

static struct move_level step_down(const struct move_walk *move, const struct walk_entry *entry,
                                   struct entry_name *name)
{
    const struct move_level *level = entry->folder->context;
    bool is_folder = entry->listed->type == DT_DIR;

    entry_name_set(name, span_of(entry->name));
    return (struct move_level){ place_step(move->findings->matcher, &level->from, name, is_folder),
                                place_step(move->findings->matcher, &level->to, name, is_folder) };
}

static int check_entry(struct walk *walk, const struct walk_entry *entry)
{
    const struct move_walk *move = walk->context;
    const struct move_level *level = entry->folder->context;
    const struct path_matcher *matcher = move->findings->matcher;
    mode_t mode = DTTOIF(entry->listed->type);
    enum stand_in_format format;
    struct entry_name name;
    struct move_level own = step_down(move, entry, &name);
    struct path_verdict before = place_verdict(matcher, &level->from, &own.from, &name, mode, move->from_is_shown);
    struct path_verdict after = place_verdict(matcher, &level->to, &own.to, &name, mode, move->to_is_shown);
    bool comes_to_show = move->to_is_shown && !move->from_is_shown;

    if (before.writing != after.writing || (before.reading != READING_PLAIN && before.reading != after.reading))
        return -EXDEV;
    if (S_ISDIR(mode))
        return are_alike(&own) && !comes_to_show ? 0 : walk_descend(entry, &own);
    /* Tools make a cache under another name and then rename it, which loses nothing that `undo` would need. */
    if (after.is_rebuilt && !before.is_rebuilt &&
        file_birth_ns(entry->folder->fd, entry->name) < move->findings->start_ns)
        return -EXDEV;
    if (!S_ISREG(mode) || !after.is_shown || before.is_shown)
        return 0;

    int r = comes_to_show ? 1 : file_starts_as_key(entry->folder->fd, entry->name, &format);
    return r > 0 ? -EXDEV : r;
}

/* What links and configs in the folder name in it moves along, and is found again at the new place. */
static struct move_level top_level(const struct move_end *from, const struct move_end *to)
{
    struct move_level level = { from->place, to->place };

    level.from.named = level.to.named = NULL;
    return level;
}

static int walk_moving(struct walk *walk, const char *path, struct move_level *level)
{
    AUTO_CLOSE int fd = tree_open_real(path, O_RDONLY | O_DIRECTORY | O_NONBLOCK);

    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    walk->enter = enter_moving;
    walk->max_entries = MOVE_MAX_FOLDER_ENTRIES;
    buf_add_string(&walk->path, path);
    return walk_tree(walk, fd, -1, level);
}

static bool are_siblings(const char *a, const char *b)
{
    size_t len = (size_t)(path_base(a) - a);

    return len == (size_t)(path_base(b) - b) && strncmp(a, b, len) == 0;
}

int folder_move_check(struct findings *findings, const struct move_end *from, const struct move_end *to)
{
    struct move_walk move = { findings, from->is_shown, to->is_shown };
    AUTO_WALK struct walk walk = { .visit = check_entry, .context = &move };
    struct move_level level = top_level(from, to);
    enum git_area area = from->place.area;

    if (((from->place.flags | to->place.flags) & NAMED_FIXED) || (to->place.flags & NAMED_ABOVE_TREE) ||
        ((from->place.flags & NAMED_OUTWARD) && !are_siblings(from->path, to->path)))
        return -EXDEV;
    if (area != to->place.area || (area != AREA_NONE && !git_area_is_data(area)))
        return -EXDEV;
    if (are_alike(&level) && (from->is_shown || !to->is_shown))
        return 0;

    int r = walk_moving(&walk, from->path, &level);
    return r < 0 && !errno_is_scarcity(-r) ? -EXDEV : r;
}

static int follow_entry(struct walk *walk, const struct walk_entry *entry)
{
    const struct move_walk *move = walk->context;
    struct entry_name name;
    struct move_level own = step_down(move, entry, &name);
    unsigned lost = own.from.match.kinds & ~own.to.match.kinds & (KINDS_SECRET | KIND_HIDDEN);

    if (entry->listed->type == DT_REG && lost)
        return findings_mark(move->findings, buf_string(&walk->path), &own.from, false);
    if (entry->listed->type != DT_DIR || are_alike(&own) ||
        !(lost || (own.from.match.kinds_below & (KINDS_SECRET | KIND_HIDDEN))))
        return 0;

    int r = walk_descend(entry, &own);
    return r == -ENOENT || r == -EACCES ? 0 : r;
}

int folder_move_follow(struct findings *findings, const struct move_end *from, const struct move_end *to)
{
    struct move_walk move = { findings };
    AUTO_WALK struct walk walk = { .visit = follow_entry, .context = &move };
    struct move_level level = top_level(from, to);
    unsigned kinds = from->place.match.kinds | from->place.match.kinds_below;

    if (are_alike(&level) || !(kinds & (KINDS_SECRET | KIND_HIDDEN)))
        return 0;

    int r = walk_moving(&walk, to->path, &level);
    if (r >= 0 || r == -EACCES)
        return 0;
    /* What cannot be walked keeps its meaning as a whole. */
    return findings_name(findings, to->path, &(struct path_meaning){ .as_folder = from->place.match }, NAMED_FIXED);
}
