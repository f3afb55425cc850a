#include "workspace/sync/ignore.h"

#include <fnmatch.h>
#include <limits.h>

static bool name_matches(struct span pattern, struct span name)
{
    char pattern_text[NAME_MAX + 1], name_text[NAME_MAX + 1];

    return span_copy(pattern, pattern_text, sizeof(pattern_text)) && span_copy(name, name_text, sizeof(name_text)) &&
           fnmatch(pattern_text, name_text, 0) == 0;
}

/* Compares name by name. After a mismatch, only the last "**" needs to take one more name. */
static bool path_matches(struct span pattern, struct span path)
{
    struct span retry_pattern = { 0 }, retry_path = { 0 };

    while (path.len) {
        struct span part = span_next(&pattern, '/');

        if (span_is(part, "**")) {
            if (pattern.len == 0)
                return true;
            retry_pattern = pattern;
            retry_path = path;
        } else if (!name_matches(part, span_next(&path, '/'))) {
            if (retry_pattern.len == 0)
                return false;
            span_next(&retry_path, '/');
            pattern = retry_pattern;
            path = retry_path;
        }
    }
    return pattern.len == 0;
}

static bool line_matches(struct span line, struct span path, bool is_folder)
{
    if (span_ends(line, "/")) {
        if (!is_folder)
            return false;
        line.len--;
    }
    if (span_has(line, '/')) {
        span_eat(&line, "/");
        return path_matches(line, path);
    }
    return name_matches(line, span_take_last(&path, '/'));
}

bool ignore_matches(const struct ignore *rules, const char *path, bool is_folder)
{
    for (; rules; rules = rules->outer) {
        struct span below = span_skip(span_of(path), rules->folder_len), lines = buf_span(&rules->text);
        bool is_decided = false, is_ignored = false;

        span_eat(&lines, BYTE_ORDER_MARK);
        while (lines.len) {
            struct span line = span_without_suffix(span_next(&lines, '\n'), "\r");

            while (span_ends(line, " ") && !span_ends(line, "\\ "))
                line.len--;
            if (line.len == 0 || span_starts(line, "#"))
                continue;

            bool is_exception = span_eat(&line, "!");
            if (line_matches(line, below, is_folder)) {
                is_decided = true;
                is_ignored = !is_exception;
            }
        }
        if (is_decided)
            return is_ignored;
    }
    return false;
}
