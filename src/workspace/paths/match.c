/* The patterns form a tree of components. Plain ones are found by their hash, and those with a "*" in a short list. */
#include "workspace/paths/match.h"

#include "base/text.h"

#define MAX_PARTS 768
#define BUCKET_COUNT 1024
/* As in ".npmrc.bak.2~". */
#define MAX_COPY_ENDINGS 4

/* What the rows say of a name. */
struct name_meaning {
    uint16_t kinds;
    uint8_t format_row, marker_row; /* counted from 1 */
};

/* One component of one or more patterns. Parts are counted from 1, and ways too: way 0 is any folder. */
struct pattern_part {
    struct span text;
    uint16_t next;   /* in its bucket or list */
    uint8_t way;     /* that it follows */
    uint8_t own_way; /* 0 if no pattern goes on after it */
    uint16_t kinds_below;
    struct name_meaning as_file, as_folder;
};

struct path_matcher {
    struct pattern_part parts[MAX_PARTS];
    uint16_t buckets[BUCKET_COUNT], wildcards[MATCH_MAX_WAYS];
    size_t part_count, way_count;
};

static bool is_ignorable(uint32_t c)
{
    return c == 0xad || (c >= 0x200b && c <= 0x200f) || (c >= 0x202a && c <= 0x202e) || (c >= 0x2060 && c <= 0x206f) ||
           (c >= 0xfe00 && c <= 0xfe0f) || c == 0xfeff;
}

/* The letters that a character which is not ASCII folds into, or NULL. None is longer than the character's bytes. */
static const char *fold_character(uint32_t c)
{
    static const char *const ligatures[] = { "ff", "fi", "fl", "ffi", "ffl", "st", "st" };

    if (c >= 0xfb00 && c < 0xfb00 + COUNT(ligatures))
        return ligatures[c - 0xfb00];
    if (c == 0xdf || c == 0x1e9e)
        return "ss";
    if (c == 0x17f || c == 0x212a)
        return c == 0x17f ? "s" : "k";
    return is_ignorable(c) ? "" : NULL;
}

struct span name_fold(struct span name, struct folded_name *out)
{
    size_t len = 0;

    for (struct span rest = span_head(name, NAME_MAX); rest.len;) {
        uint32_t c = 0;
        size_t taken = rest.data[0] & 0x80 ? utf8_decode(rest, &c) : 0;
        const char *letters = taken ? fold_character(c) : NULL;

        if (!letters)
            out->text[len++] = ascii_lower(rest.data[0]);
        for (const char *letter = letters; letter && *letter; letter++)
            out->text[len++] = *letter;
        rest = span_skip(rest, letters ? taken : 1);
    }
    while (len && (out->text[len - 1] == '.' || out->text[len - 1] == ' '))
        len--;
    out->text[len] = '\0';
    out->len = len;
    return span_make(out->text, len);
}

bool name_matches(struct span name, struct span pattern)
{
    return span_glob(pattern, name, true);
}

bool name_matches_any(struct span name, const char *patterns)
{
    FOR_EACH_PART (pattern, span_of(patterns), ' ')
        if (name_matches(name, pattern))
            return true;
    return false;
}

static bool is_rotation_suffix(struct span rest, struct span extension)
{
    if (rest.len < 2 || !ascii_in(rest.data[0], ".-_"))
        return false;
    rest = span_skip(rest, 1);
    if (span_among(rest, "old bak gz bz2 xz zst"))
        return true;
    if (!ascii_is_digit(rest.data[0]))
        return false;
    span_eat_all(&rest, "0123456789.-_:TZ");
    if (extension.len && span_equal(span_head(rest, extension.len), extension))
        rest = span_skip(rest, extension.len);
    span_eat(&rest, ".");
    return rest.len == 0 || span_among(rest, "gz bz2 xz zst");
}

bool name_is_rotated(struct span name, const char *original)
{
    const char *dot = strrchr(original, '.');
    struct span stem = dot && dot != original ? span_make(original, (size_t)(dot - original)) : span_of(original);
    struct span extension = span_skip(span_of(original), stem.len + 1);

    if (span_eat(&name, original))
        return is_rotation_suffix(name, SPAN(""));
    return span_equal(span_head(name, stem.len), stem) && is_rotation_suffix(span_skip(name, stem.len), extension);
}

static size_t bucket_of(size_t way, struct span name)
{
    size_t hash = way;

    for (size_t i = 0; i < name.len; i++)
        hash = hash * 33 + ((unsigned char)name.data[i] | 0x20U);
    return hash % BUCKET_COUNT;
}

static struct pattern_part *add_part(struct path_matcher *matcher, uint8_t way, struct span text)
{
    uint16_t *first = span_has(text, '*') ? &matcher->wildcards[way] : &matcher->buckets[bucket_of(way, text)];

    for (size_t i = *first; i; i = matcher->parts[i].next)
        if (matcher->parts[i].way == way && span_equal_nocase(matcher->parts[i].text, text))
            return &matcher->parts[i];
    if (++matcher->part_count == MAX_PARTS)
        return NULL;
    matcher->parts[matcher->part_count] = (struct pattern_part){ text, *first, way };
    *first = (uint16_t)matcher->part_count;
    return &matcher->parts[*first];
}

static void add_meaning(struct name_meaning *meaning, const struct name_meaning *more)
{
    meaning->kinds |= more->kinds;
    if (more->format_row && (!meaning->format_row || more->format_row < meaning->format_row))
        meaning->format_row = more->format_row;
    if (more->marker_row)
        meaning->marker_row = more->marker_row;
}

static bool add_pattern(struct path_matcher *matcher, struct span pattern, size_t row_index)
{
    const struct path_row *row = &path_table[row_index];
    struct name_meaning meaning = { .kinds = row->marker ? 0 : (uint16_t)row->kinds };
    bool is_folder = span_ends(pattern, "/");
    struct pattern_part *part = add_part(matcher, 0, span_next(&pattern, '/'));

    for (; part && pattern.len; part = add_part(matcher, part->own_way, span_next(&pattern, '/'))) {
        if (!part->own_way && (part->own_way = (uint8_t)++matcher->way_count) == MATCH_MAX_WAYS)
            return false;
        part->kinds_below |= (uint16_t)row->kinds;
    }
    if (!part)
        return false;
    meaning.format_row = row->kinds & KINDS_SECRET ? (uint8_t)(row_index + 1) : 0;
    meaning.marker_row = row->marker ? (uint8_t)(row_index + 1) : 0;
    if (is_folder)
        add_meaning(&part->as_folder, &meaning);
    /* A link in a guarded folder's place is guarded too. */
    if (row->kinds & KINDS_GUARDED)
        add_meaning(&part->as_file, &meaning);
    return true;
}

struct path_matcher *path_matcher_make(void)
{
    AUTO_FREE struct path_matcher *matcher = calloc(1, sizeof(*matcher));

    for (size_t i = 0; matcher && i < path_table_count; i++)
        FOR_EACH_PART (pattern, span_of(path_table[i].patterns), ' ')
            if (!add_pattern(matcher, pattern, i))
                return NULL;
    return TAKE(matcher);
}

static void take_part(const struct pattern_part *part, bool is_folder, struct name_meaning *meaning,
                      struct path_match *out)
{
    add_meaning(meaning, is_folder ? &part->as_folder : &part->as_file);
    if (is_folder && part->own_way) {
        out->ways[part->own_way / 64] |= 1ULL << part->own_way % 64;
        out->kinds_below |= part->kinds_below;
    }
}

static void look_after(const struct path_matcher *matcher, size_t way, struct span name, bool is_folder,
                       struct name_meaning *meaning, struct path_match *out)
{
    const struct pattern_part *parts = matcher->parts;

    for (size_t i = matcher->buckets[bucket_of(way, name)]; i; i = parts[i].next)
        if (parts[i].way == way && span_equal_nocase(parts[i].text, name))
            take_part(&parts[i], is_folder, meaning, out);
    for (size_t i = matcher->wildcards[way]; i; i = parts[i].next) {
        char first = parts[i].text.data[0], last = parts[i].text.data[parts[i].text.len - 1];

        /* The ends rule out nearly all. */
        if ((first == '*' || (name.len && ascii_lower(first) == name.data[0])) &&
            (last == '*' || (name.len && ascii_lower(last) == name.data[name.len - 1])) &&
            name_matches(name, parts[i].text))
            take_part(&parts[i], is_folder, meaning, out);
    }
}

static struct name_meaning look_up(const struct path_matcher *matcher, const struct path_match *folder,
                                   struct span name, bool is_folder, struct path_match *out)
{
    struct name_meaning meaning = { 0 };

    look_after(matcher, 0, name, is_folder, &meaning, out);
    for (size_t word = 0; word < COUNT(folder->ways); word++)
        for (uint64_t bits = folder->ways[word]; bits; bits &= bits - 1)
            look_after(matcher, word * 64 + (size_t)__builtin_ctzll(bits), name, is_folder, &meaning, out);
    return meaning;
}

/* Drops the ending of an editor's swap or undo file, which has the text in a format of its own. */
static bool eat_swap_ending(struct span *name)
{
    if (name->len > 4 && memcmp(name->data + name->len - 4, ".sw", 3) == 0) {
        name->len -= 4;
        return true;
    }
    return name->len && ascii_in(name->data[name->len - 1], "~p") && span_eat_ending(name, ".un~ .kate-swp");
}

/* Drops one ending that marks a copy: a sign, a word, or a number or a date. */
static bool eat_copy_ending(struct span *name)
{
    size_t len = name->len, cut = 0;
    char last = (char)(len ? name->data[len - 1] : '\0');

    if (last == '~' || last == '#') {
        name->len--;
        return last == '~' || span_eat(name, "#");
    }
    if (last == '_')
        return span_eat_ending(name, "___jb_tmp___ ___jb_old___");
    if (ascii_is_digit(last) || last == ')') {
        for (; len > 1 && (ascii_is_digit(name->data[len - 1]) || ascii_in(name->data[len - 1], ".-_ :~()")); len--)
            cut = len - 1;
    } else {
        while (len && ascii_is_alpha(name->data[len - 1]))
            len--;
        if (len > 1 && name->len - len >= 2 && ascii_in(name->data[len - 1], ".-_ ") &&
            span_among(span_skip(*name, len), PATH_COPY_WORDS))
            cut = len - 1;
    }
    name->len = cut ? cut : name->len;
    return cut;
}

/* If `name` is that of a copy of a file with secrets, gives the original's meaning, and whether it is a swap file. */
static struct name_meaning look_up_original(const struct path_matcher *matcher, const struct path_match *folder,
                                            struct span name, bool *is_swap)
{
    struct name_meaning found = { 0 };

    for (int i = 0; i < MAX_COPY_ENDINGS; i++) {
        bool ends_as_swap = eat_swap_ending(&name);

        if (!ends_as_swap && !eat_copy_ending(&name))
            break;

        struct name_meaning meaning = look_up(matcher, folder, name, false, NULL);
        if (ends_as_swap && !(meaning.kinds & KINDS_SECRET) && span_eat(&name, "."))
            meaning = look_up(matcher, folder, name, false, NULL);
        if (meaning.kinds & KINDS_SECRET) {
            add_meaning(&found, &meaning);
            *is_swap |= ends_as_swap;
        }
    }
    found.kinds &= KINDS_SECRET;
    return found;
}

struct path_match path_match_step(const struct path_matcher *matcher, const struct path_match *folder, struct span name,
                                  bool is_folder)
{
    struct path_match out = { .kinds = folder->kinds, .format = folder->format };
    struct name_meaning meaning = look_up(matcher, folder, name, is_folder, &out);
    bool is_swap = false;

    if (!is_folder) {
        struct name_meaning original = look_up_original(matcher, folder, name, &is_swap);

        add_meaning(&meaning, &original);
    }
    if (meaning.kinds & KIND_WORK_TREES)
        meaning.kinds &= (uint16_t) ~(KIND_WORK_TREES | KIND_CONTROL);
    if (folder->kinds & KIND_PACKAGES) {
        meaning.kinds &= (uint16_t) ~(KIND_CONTROL | KIND_KEY);
        out.kinds_below &= ~(unsigned)(KIND_CONTROL | KIND_KEY);
    }
    out.kinds |= meaning.kinds;
    if (meaning.kinds & KINDS_SECRET)
        out.format = is_swap ? FORMAT_UNKNOWN : path_table[meaning.format_row - 1].format;
    if (meaning.marker_row)
        out.marker = path_table[meaning.marker_row - 1].marker;
    return out;
}

void path_match_assume(const struct path_matcher *matcher, struct path_match *folder, const char *name)
{
    look_after(matcher, 0, span_of(name), true, &(struct name_meaning){ 0 }, folder);
}

bool path_match_merge(struct path_match *match, const struct path_match *other)
{
    bool is_news = other->kinds & KINDS_GUARDED & ~match->kinds;

    if (!(match->kinds & KINDS_SECRET))
        match->format = other->format;
    match->kinds |= other->kinds & KINDS_GUARDED;
    if (!(other->kinds_below & KINDS_GUARDED))
        return is_news;
    match->kinds_below |= other->kinds_below;
    for (size_t i = 0; i < COUNT(match->ways); i++) {
        is_news |= (other->ways[i] & ~match->ways[i]) != 0;
        match->ways[i] |= other->ways[i];
    }
    return is_news;
}
