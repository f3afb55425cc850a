#include "workspace/record/held_notes.h"

#include "base/encoding.h"

#include <limits.h>
#include <search.h>

enum note_kind {
    NOTE_PATH = 1,
    NOTE_MOVE,
};

enum {
    NOTE_IS_LINKED = 1,
    NOTE_IS_STAND_IN = 2,
    NOTE_IS_LOSSY = 4,
    NOTE_IS_APPLIED = 8,
};

/* One component of a path. It names its folder, so moving a folder costs the same whatever is in it. */
struct noted_name {
    const struct noted_name *folder; /* NULL at the top */
    struct span text;                /* owned */
    bool has_note;
    struct held_note note;
};

static void put_line(struct buf *out, const struct buf *body)
{
    buf_add_char(out, '\n');
    base64_encode(out, buf_span(body));
    buf_add_char(out, '.');
    out->failed |= body->failed;
}

void held_notes_put(struct buf *out, const char *path, const struct held_note *note)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u8(&body, NOTE_PATH);
    wire_put_blob(&body, span_of(path));
    wire_put_u8(&body, (uint8_t)(note->host.is_linked * NOTE_IS_LINKED | note->is_stand_in * NOTE_IS_STAND_IN |
                                 note->is_lossy * NOTE_IS_LOSSY | note->is_applied * NOTE_IS_APPLIED));
    stamp_put(&body, &note->host);
    value_swaps_put(&body, &note->swaps);
    put_line(out, &body);
}

void held_notes_put_move(struct buf *out, const char *from, const char *to)
{
    AUTO_BUF struct buf body = { 0 };

    wire_put_u8(&body, NOTE_MOVE);
    wire_put_blob(&body, span_of(from));
    wire_put_blob(&body, span_of(to));
    put_line(out, &body);
}

static int compare(const void *left, const void *right)
{
    const struct noted_name *a = left, *b = right;

    if (a->folder != b->folder)
        return (uintptr_t)a->folder < (uintptr_t)b->folder ? -1 : 1;
    if (a->text.len != b->text.len)
        return a->text.len < b->text.len ? -1 : 1;
    return memcmp(a->text.data, b->text.data, a->text.len);
}

static struct noted_name *find_in(const struct held_notes *notes, const struct noted_name *folder, struct span text)
{
    struct noted_name *const *found = tfind(&(struct noted_name){ folder, text }, &notes->index, compare);

    return found ? *found : NULL;
}

static struct noted_name *find(const struct held_notes *notes, struct span path)
{
    struct noted_name *name = NULL;

    FOR_EACH_PART (text, path, '/')
        if (!(name = find_in(notes, name, text)))
            break;
    return name;
}

/* Puts a name that is not in the index at a place that is free. */
static bool attach(struct held_notes *notes, struct noted_name *name, const struct noted_name *folder, struct span text)
{
    char *copy = malloc(text.len + 1);

    if (!copy)
        return false;
    memcpy(copy, text.data, text.len);
    free((char *)name->text.data);
    name->folder = folder;
    name->text = span_make(copy, text.len);
    return tsearch(name, &notes->index, compare);
}

/* Finds a path that is not empty, and adds what is missing of it. NULL without memory. */
static struct noted_name *reach(struct held_notes *notes, struct span path)
{
    struct noted_name *name = NULL;

    FOR_EACH_PART (text, path, '/') {
        const struct noted_name *folder = name;

        if ((name = find_in(notes, folder, text)))
            continue;

        /* NOLINTNEXTLINE(bugprone-sizeof-expression) */
        struct noted_name **slot = APPEND(notes->names, notes->count);
        if (!slot || !(name = *slot = calloc(1, sizeof(*name))) || !attach(notes, name, folder, text))
            return NULL;
    }
    return name;
}

static int take_note(struct held_notes *notes, struct span path, struct reader *reader)
{
    AUTO(value_swaps_free) struct value_swaps swaps = { 0 };
    uint8_t flags = wire_get_u8(reader);
    struct stamp host = stamp_get(reader);

    host.is_linked = flags & NOTE_IS_LINKED;
    value_swaps_get(reader, &swaps);
    if (reader->failed)
        return -EBADMSG;

    struct noted_name *name = reach(notes, path);
    if (!name)
        return -ENOMEM;

    bool is_weaker = !(flags & NOTE_IS_STAND_IN) || (name->note.is_applied && name->note.is_stand_in);
    bool is_same_file = name->has_note && stamp_equal(&name->note.host, &host);

    if (is_same_file && is_weaker && !(flags & NOTE_IS_APPLIED))
        return 0;
    value_swaps_free(&name->note.swaps);
    name->note = (struct held_note){ host, flags & NOTE_IS_STAND_IN, flags & NOTE_IS_LOSSY, swaps,
                                     (flags & NOTE_IS_APPLIED) || (is_same_file && name->note.is_applied) };
    name->has_note = true;
    swaps = (struct value_swaps){ 0 };
    return 0;
}

static int take_move(struct held_notes *notes, struct span from, struct span to)
{
    struct noted_name *moved = find(notes, from), *replaced;

    if (to.len == 0)
        return -EBADMSG;
    if (!moved)
        return 0;
    tdelete(moved, &notes->index, compare);
    if (!(replaced = reach(notes, to)))
        return -ENOMEM;
    tdelete(replaced, &notes->index, compare);
    return attach(notes, moved, replaced->folder, replaced->text) ? 0 : -ENOMEM;
}

static int take_line(struct held_notes *notes, struct span line)
{
    AUTO_BUF struct buf body = { 0 };

    if (!span_ends(line, "."))
        return 0;

    bool is_base64 = base64_decode(&body, span_without_suffix(line, "."));
    if (body.failed)
        return -ENOMEM;

    struct reader reader = reader_of(buf_span(&body));
    uint8_t kind = wire_get_u8(&reader);
    struct span path = wire_get_blob(&reader);

    if (!is_base64 || reader.failed || (kind != NOTE_PATH && kind != NOTE_MOVE))
        return -EBADMSG;
    if (path.len == 0)
        return 0;
    return kind == NOTE_PATH ? take_note(notes, path, &reader) : take_move(notes, path, wire_get_blob(&reader));
}

int held_notes_parse(struct span text, struct held_notes *out)
{
    int r = 0;

    while (text.len && r == 0)
        r = take_line(out, span_next(&text, '\n'));
    return r;
}

const struct held_note *held_notes_find(const struct held_notes *notes, const char *path)
{
    const struct noted_name *name = find(notes, span_of(path));

    return name && name->has_note ? &name->note : NULL;
}

/* Spells the path backwards from the end of `path`, which holds PATH_MAX bytes. NULL if it does not fit. */
static const char *spell(const struct noted_name *name, char *path)
{
    size_t at = PATH_MAX;

    for (char after = '\0'; name; name = name->folder, after = '/') {
        if (name->text.len >= at)
            return NULL;
        path[--at] = after;
        at -= name->text.len;
        memcpy(path + at, name->text.data, name->text.len);
    }
    return path + at;
}

int held_notes_visit(const struct held_notes *notes, held_note_visitor *visit, void *context)
{
    char room[PATH_MAX];
    int r = 0;

    for (size_t i = 0; i < notes->count && r >= 0; i++) {
        const struct noted_name *name = notes->names[i];
        const char *path = name && name->has_note ? spell(name, room) : NULL;

        /* A move may have put another name in this one's place. */
        if (path && held_notes_find(notes, path) == &name->note)
            r = visit(context, path, &name->note);
    }
    return MIN(r, 0);
}

static void leave(void *name)
{
    (void)name;
}

void held_notes_free(struct held_notes *notes)
{
    tdestroy(TAKE(notes->index), leave);
    while (notes->count) {
        struct noted_name *name = notes->names[--notes->count];

        if (!name)
            continue;
        value_swaps_free(&name->note.swaps);
        free((char *)name->text.data);
        free(name);
    }
    free(TAKE(notes->names));
}
