#include "workspace/stand_in/formats.h"

#include "credential/redact.h"
#include "spec/key_shapes.h"

struct span format_take_joined_line(struct span *rest)
{
    struct span start = *rest, end, line = redact_take_line(rest, &end);
    bool is_in_block = false;

    for (;; line = redact_take_line(rest, &end)) {
        is_in_block =
            (is_in_block || span_contains(line, SPAN("-----BEGIN "))) && !span_contains(line, SPAN("-----END "));
        if (!rest->len || (!is_in_block && !span_ends(line, "\\")))
            return span_up_to(start, end);
    }
}

bool format_take_heredoc(struct span line, struct span *rest, struct span *body)
{
    if (!span_cut(&line, SPAN("<<"), NULL))
        return false;
    span_eat_all(&line, "-~ \t'\"\\");

    struct span mark = span_word(line, "_"), start = *rest, end;
    if (!mark.len || ascii_is_digit(mark.data[0]))
        return false;
    *body = start;
    while (rest->len) {
        line = redact_take_line(rest, &end);
        if (span_equal(span_trim(line), mark)) {
            *body = span_up_to(start, line);
            break;
        }
    }
    return true;
}

struct span format_before_comment(struct span line)
{
    for (size_t i = 1; i < line.len; i++)
        if (line.data[i] == '#' && ascii_in(line.data[i - 1], " \t"))
            return span_head(line, i);
    return line;
}

struct span format_name_for(struct span key, struct span label)
{
    return label.len && (span_starts(label, "-") || span_is_nocase(key, "value")) ? label : key;
}

struct span format_label_of(struct sift_entry entry)
{
    bool is_label = span_starts(entry.value, "-") || span_among_nocase(entry.name, "name key");

    return is_label && span_is_word(entry.value, "-_.") && key_shapes_is_words(entry.value) ? entry.value : SPAN("");
}
