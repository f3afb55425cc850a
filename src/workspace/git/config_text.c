#include "workspace/git/config_text.h"

#include "workspace/git/config.h"

/* The parser cuts much longer ones short. */
#define SECTION_MAX_BYTES 512

void config_text_free(struct config_text *config)
{
    FOR_EACH (struct config_item, item, config->items, config->count) {
        if (item->value)
            explicit_bzero(item->value, strlen(item->value));
        free(item->key);
        free(item->value);
    }
    free(config->items);
    *config = (struct config_text){ 0 };
}

static void add_item(struct config_text *config, struct config_item item, struct span key, const char *value)
{
    item.key = span_dup(key);
    item.value = value ? strdup(value) : NULL;
    item.subsection = span_of(item.key);
    item.name = span_take_last(&item.subsection, '.');
    item.section = span_next(&item.subsection, '.');
    if (item.key && (item.value || !value) && PUSH(config->items, config->count, item))
        return;
    free(item.key);
    free(item.value);
    config->failed = true;
}

void config_text_read(struct config_text *config, struct span text)
{
    AUTO(git_config_parser_free) struct git_config_parser parser = { text };
    AUTO_BUF struct buf section = { 0 };

    config->text = text;
    config->is_malformed = text.len > GIT_CONFIG_MAX_BYTES;
    for (enum git_config_item kind; !config->is_malformed && (kind = git_config_step(&parser)) != GIT_CONFIG_END;) {
        struct config_item item = { .written = parser.written,
                                    .is_entry = kind == GIT_CONFIG_ENTRY,
                                    .is_header = kind == GIT_CONFIG_SECTION };

        if (item.is_header) {
            buf_clear(&section);
            buf_printf(&section, "%s.", buf_string(&parser.section));
        }
        config->is_malformed =
            parser.is_malformed || buf_len(&section) > SECTION_MAX_BYTES || config->count == CONFIG_TEXT_MAX_ITEMS;
        add_item(config, item, buf_span(item.is_entry ? &parser.key : &section),
                 item.is_entry && parser.has_value ? buf_string(&parser.value) : NULL);
    }
    config->failed |= parser.section.failed || parser.key.failed || parser.value.failed || section.failed;
}

const struct config_item *config_text_find(const struct config_text *config, const char *section,
                                           struct span subsection, const char *name)
{
    for (size_t i = config->count; i--;) {
        const struct config_item *item = &config->items[i];

        if (item->is_entry && !item->is_removed && span_equal(item->subsection, subsection) &&
            span_is(item->section, section) && (!name || span_is(item->name, name)))
            return item;
    }
    return NULL;
}

void config_text_add(struct config_text *config, const char *key, const char *value)
{
    add_item(config, (struct config_item){ .is_entry = true, .is_added = true }, span_of(key), value);
}

void config_text_add_comment(struct config_text *config, const char *key, const char *comment)
{
    add_item(config, (struct config_item){ .is_added = true }, span_of(key), comment);
}

/* What precedes the name in the key. */
static struct span prefix_of(const struct config_item *item)
{
    return span_make(item->key, (size_t)(item->name.data - item->key));
}

struct config_writer {
    const struct config_text *config;
    size_t read_count; /* of the items that are in the text */
    bool *is_written;  /* for each item */
    const char *line_end, *copied;
    struct buf *out;
};

static void copy_up_to(struct config_writer *writer, const char *end)
{
    if (end > writer->copied)
        buf_add(writer->out, span_make(writer->copied, (size_t)(end - writer->copied)));
    writer->copied = MAX(writer->copied, end);
}

/* Where the item starts, with the spaces before it. */
static const char *start_of(const struct config_writer *writer, const struct config_item *item)
{
    const char *start = item->written.data;

    while (start > writer->copied && ascii_in(start[-1], " \t"))
        start--;
    return start;
}

static bool is_at_line_start(const struct config_writer *writer)
{
    struct span out = buf_span(writer->out);

    return !out.len || span_ends(out, "\n") || span_is(out, BYTE_ORDER_MARK);
}

static void leave_out(struct config_writer *writer, const struct config_item *item)
{
    struct span text = writer->config->text;
    struct span rest = span_skip(text, (size_t)(item->written.data - text.data) + item->written.len);

    copy_up_to(writer, start_of(writer, item));
    span_eat_all(&rest, " \t\r");
    if (is_at_line_start(writer))
        span_eat(&rest, "\n");
    writer->copied = rest.data;
}

static void write_header(struct buf *out, const struct config_item *item)
{
    AUTO_FREE char *subsection = span_dup(item->subsection);

    out->failed |= !subsection;
    buf_printf(out, "[%.*s%s", SPAN_ARG(item->section), item->subsection.len ? " " : "");
    if (subsection && item->subsection.len)
        git_config_add_quoted(out, subsection);
    buf_add_char(out, ']');
}

/* Writes the added items that have `prefix` and are not written yet. */
static void write_added(struct config_writer *writer, struct span prefix, bool needs_header)
{
    for (size_t i = writer->read_count; i < writer->config->count; i++) {
        const struct config_item *item = &writer->config->items[i];

        if (writer->is_written[i] || item->is_removed || !span_equal(prefix_of(item), prefix))
            continue;
        buf_add_string(writer->out, is_at_line_start(writer) ? "" : writer->line_end);
        if (needs_header) {
            write_header(writer->out, item);
            buf_add_string(writer->out, writer->line_end);
        }
        buf_add_string(writer->out, prefix.len ? "\t" : "");
        if (item->is_entry)
            buf_printf(writer->out, "%.*s = ", SPAN_ARG(item->name));
        if (!item->is_entry || span_is_word(span_of(item->value), "-._~/:@+*%,="))
            buf_add_string(writer->out, item->value);
        else
            git_config_add_quoted(writer->out, item->value);
        buf_add_string(writer->out, writer->line_end);
        writer->is_written[i] = true;
        needs_header = false;
    }
}

/* Writes the items from `first`, which is a header unless it starts the file, up to the next header. */
static size_t write_section(struct config_writer *writer, size_t first)
{
    const struct config_text *config = writer->config;
    const struct config_item *items = config->items;
    bool has_removed = false, has_kept = false, is_last = items[first].is_header;
    size_t end = first + 1;

    for (; end < writer->read_count && !items[end].is_header; end++)
        *(items[end].is_removed ? &has_removed : &has_kept) = true;
    if (items[first].is_removed || (items[first].is_header && has_removed && !has_kept)) {
        leave_out(writer, &items[first]);
        is_last = false;
    }
    for (size_t i = first + 1; i < end; i++)
        if (items[i].is_removed)
            leave_out(writer, &items[i]);
    copy_up_to(writer, end < writer->read_count ? start_of(writer, &items[end]) : config->text.data + config->text.len);

    /* What is added must come after every entry of its key, as the last one counts. */
    bool has_added = false;
    for (size_t i = writer->read_count; is_last && i < config->count; i++)
        has_added |= !writer->is_written[i] && span_is(prefix_of(&items[i]), items[first].key);
    for (size_t i = end; has_added && is_last && i < writer->read_count; i++)
        is_last = strcmp(items[i].key, items[first].key) != 0;
    if (has_added && is_last)
        write_added(writer, span_of(items[first].key), false);
    return end;
}

int config_text_write(const struct config_text *config, struct buf *out)
{
    AUTO_FREE bool *is_written = calloc(config->count + 1, sizeof(*is_written));
    AUTO_CONFIG_TEXT struct config_text reread = { 0 };
    struct span text = config->text;
    struct config_writer writer = { config,    0,  is_written, span_contains(text, SPAN("\r\n")) ? "\r\n" : "\n",
                                    text.data, out };

    if (!is_written || config->failed)
        return -ENOMEM;
    while (writer.read_count < config->count && !config->items[writer.read_count].is_added)
        writer.read_count++;
    if (span_eat(&text, BYTE_ORDER_MARK))
        copy_up_to(&writer, text.data);
    write_added(&writer, SPAN(""), false);
    for (size_t i = 0; i < writer.read_count;)
        i = write_section(&writer, i);
    if (text.len)
        copy_up_to(&writer, text.data + text.len);
    for (size_t i = writer.read_count; i < config->count; i++)
        write_added(&writer, prefix_of(&config->items[i]), true);

    /* The text that stays may swallow what follows it, as a last line that ends in a backslash does. */
    config_text_read(&reread, buf_span(out));

    int r = out->failed ? -ENOMEM : config_text_compare(config, &reread, NULL, NULL);
    return r < 0 ? r : r || reread.is_malformed ? -EINVAL : 0;
}

static int compare_entries(const void *a, const void *b)
{
    const struct config_item *x = *(const struct config_item *const *)a, *y = *(const struct config_item *const *)b;
    int order = strcmp(x->key, y->key);

    return order ? order : (x > y) - (x < y);
}

/* The entries by key, and then a NULL. */
static const struct config_item **sort_entries(const struct config_text *config)
{
    const struct config_item **sorted = config->failed ? NULL : calloc(config->count + 1, sizeof(void *));
    size_t count = 0;

    if (!sorted)
        return NULL;
    FOR_EACH (const struct config_item, item, config->items, config->count)
        if (item->is_entry && !item->is_removed)
            sorted[count++] = item;
    qsort((void *)sorted, count, sizeof(void *), compare_entries);
    return sorted;
}

static size_t count_with_key(const struct config_item *const *entries, const char *key)
{
    size_t count = 0;

    while (entries[count] && strcmp(entries[count]->key, key) == 0)
        count++;
    return count;
}

int config_text_compare(const struct config_text *a, const struct config_text *b, config_text_visitor *visit,
                        void *context)
{
    AUTO_FREE const struct config_item **all_old = sort_entries(a);
    AUTO_FREE const struct config_item **all_new = sort_entries(b);
    int differences = 0;

    if (!all_old || !all_new)
        return -ENOMEM;
    for (const struct config_item **old = all_old, **fresh = all_new; *old || *fresh;) {
        const struct config_item *key = !*fresh || (*old && strcmp((*old)->key, (*fresh)->key) < 0) ? *old : *fresh;
        size_t old_count = count_with_key(old, key->key), new_count = count_with_key(fresh, key->key);
        bool is_same = old_count == new_count;

        for (size_t i = 0; is_same && i < new_count; i++)
            is_same =
                !old[i]->value == !fresh[i]->value && span_equal(span_of(old[i]->value), span_of(fresh[i]->value));
        differences += !is_same;
        if (!is_same && visit)
            visit(context, key, fresh, new_count);
        old += old_count;
        fresh += new_count;
    }
    return differences;
}
