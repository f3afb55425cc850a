/* Whatever a repository's files hold, an object that is read has its hash, and each parser stays within its input. */
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "fuzz.h"
#include "proto/stand_in_list.h"
#include "workspace/git/index_file.h"
#include "workspace/git/object_format.h"
#include "workspace/git/objects.h"

#define DIGITS_AFTER_FIRST_BYTE "11111111111111111111111111111111111111"
#define MAX_BYTES (64 * KIB)

static char folder[] = "/tmp/hushbox-fuzz-XXXXXX";
static int folder_fd = -1;

static void remove_folder(void)
{
    tree_remove(AT_FDCWD, folder);
}

static void make_folder(void)
{
    REQUIRE(mkdtemp(folder) && (folder_fd = tree_open_folder(AT_FDCWD, folder)) >= 0 && atexit(remove_folder) == 0);
    REQUIRE(!mkdirat(folder_fd, "objects", 0700) && !mkdirat(folder_fd, "objects/pack", 0700) &&
            !mkdirat(folder_fd, "objects/11", 0700));
}

static void put_file(const char *name, struct span content)
{
    AUTO_CLOSE int fd = tree_open(folder_fd, name, O_WRONLY | O_CREAT | O_TRUNC);

    REQUIRE(fd >= 0 && fd_write_all(fd, content) == 0);
}

static void read_object(struct git_hash hash)
{
    AUTO_GIT_OBJECTS struct git_objects *objects = NULL;
    AUTO_BUF struct buf content = { 0 };

    REQUIRE(git_objects_open(folder, &objects) == 0);

    int type = git_objects_read(objects, &hash, MAX_BYTES, &content);
    struct git_hash found = git_hash_object((enum git_type)type, buf_span(&content), hash.len);
    REQUIRE(type < 0 ? buf_len(&content) == 0 : buf_len(&content) <= MAX_BYTES && git_hash_equal(&found, &hash));
}

static int check_entry(void *context, const struct git_listed *entry)
{
    REQUIRE(entry->hash.len == *(size_t *)context && strlen(entry->path) < PATH_MAX && entry->stage <= 3);
    return 0;
}

static void walk_index(size_t hash_len)
{
    AUTO_CLOSE int fd = tree_open(folder_fd, "index", O_RDONLY);

    REQUIRE(git_index_file_walk(fd, folder, hash_len, check_entry, &hash_len) <= 0);
}

static void parse(struct span first, struct span second, size_t hash_len)
{
    AUTO_BUF struct buf made = { 0 };
    struct git_tree_entry entry;

    REQUIRE(git_delta_apply(first, second, MAX_BYTES, &made) <= 0 && buf_len(&made) <= MAX_BYTES);
    stand_in_list_match(second, SPAN(".env"), first, true);
    git_object_target(GIT_COMMIT, first);
    while (git_tree_next(&second, hash_len, &entry) > 0)
        REQUIRE(entry.name.len && !span_has(entry.name, '\0') && entry.hash.len == hash_len);
}

/* The input is a byte that chooses, a length, and two files. */
static void fuzz(struct span input)
{
    uint8_t choice = take_byte(&input);
    size_t hash_len = choice & 4 ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;
    struct reader reader = reader_of(input);
    size_t len = wire_get_u16(&reader);
    struct span first = span_head(reader.rest, len), second = span_skip(reader.rest, len);

    if (folder_fd < 0)
        make_folder();
    if (choice % 4 == 0) {
        put_file("objects/pack/p.idx", first);
        put_file("objects/pack/p.pack", second);
        for (size_t i = 0; i < 4; i++)
            read_object(git_hash_from_bytes(span_head(span_skip(first, 8 + 256 * 4 + i * hash_len), hash_len)));
    } else if (choice % 4 == 1) {
        put_file("objects/pack/p.idx", SPAN(""));
        put_file("objects/11/" DIGITS_AFTER_FIRST_BYTE, reader.rest);
        read_object(git_hash_from_hex(SPAN("11" DIGITS_AFTER_FIRST_BYTE)));
    } else if (choice % 4 == 2) {
        put_file("index", first);
        put_file("sharedindex.11" DIGITS_AFTER_FIRST_BYTE, second);
        walk_index(hash_len);
    } else {
        parse(first, second, hash_len);
    }
}
