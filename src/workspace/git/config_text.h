/* One of git's config files as a list of its items, which can be changed while all other text stays as it is. */
#pragma once

#include "base/buf.h"

#define CONFIG_TEXT_MAX_ITEMS 20000

struct config_item {
    char *key;   /* "section.subsection.name"; of a header, the name is empty */
    char *value; /* NULL for a header, a comment, or a key without "=" */
    struct span written;
    struct span section, subsection, name; /* in `key` */
    bool is_entry, is_header, is_removed;
    bool is_added; /* then a comment is in `value` */
};

/* A zeroed one is empty. */
struct config_text {
    struct span text;
    struct config_item *items; /* in the order of the text, and then those that were added */
    size_t count;
    bool is_malformed; /* git would refuse it, or it is past a limit */
    bool failed;       /* for want of memory */
};

#define AUTO_CONFIG_TEXT AUTO(config_text_free)

void config_text_free(struct config_text *config);
/* Borrows `text`. */
void config_text_read(struct config_text *config, struct span text);

/* The last such entry that is not removed, or NULL. A NULL `name` fits any. Adding makes it stale. */
const struct config_item *config_text_find(const struct config_text *config, const char *section,
                                           struct span subsection, const char *name);
/* Adds an entry at the end of its section. `value` is not NULL. */
void config_text_add(struct config_text *config, const char *key, const char *value);
/* Adds a comment of one line to the section of `key`, or with an empty `key` at the top of the file. */
void config_text_add_comment(struct config_text *config, const char *key, const char *comment);
/* Returns 0, -ENOMEM, or -EINVAL if git would not read the result as the items say. */
int config_text_write(const struct config_text *config, struct buf *out);

/* Called with each key whose values differ, and all its entries in the second config, in order. */
typedef void config_text_visitor(void *context, const struct config_item *key, const struct config_item *const *entries,
                                 size_t count);
/* Returns how many keys differ, or -ENOMEM. `visit` may be NULL. */
int config_text_compare(const struct config_text *a, const struct config_text *b, config_text_visitor *visit,
                        void *context);
