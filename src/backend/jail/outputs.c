#include "backend/jail/outputs.h"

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

/* For audit.jsonl: audit.jsonl.1, audit.jsonl-20270101.gz, audit.1, audit-2027-01-01.jsonl and their kind. */
static bool is_rotated_name(struct span name, const char *original)
{
    const char *dot = strrchr(original, '.');
    struct span stem = dot && dot != original ? span_make(original, (size_t)(dot - original)) : span_of(original);
    struct span extension = span_skip(span_of(original), stem.len + 1);

    if (span_eat(&name, original))
        return is_rotation_suffix(name, SPAN(""));
    return span_equal(span_head(name, stem.len), stem) && is_rotation_suffix(span_skip(name, stem.len), extension);
}

static bool is_audit_name(const char *name, const char *audit_file)
{
    return strcmp(name, path_base(audit_file)) == 0 || is_rotated_name(span_of(name), path_base(audit_file));
}

static int freeze_folder(struct layout *layout, const char *audit_file, struct error *error)
{
    char folder[PATH_MAX], parent[PATH_MAX];

    if (!path_parent(folder, audit_file))
        return 0;
    if (layout_freeze_around(layout, audit_file) < 0)
        return error_refuse(error,
                            "the audit file %s cannot be hidden among more than %d other files that the guest sees; "
                            "move it to a folder of its own",
                            audit_file, LAYOUT_FROZEN_MAX_ENTRIES);
    for (size_t i = layout->entry_count; i--;) {
        const struct layout_entry *entry = &layout->entries[i];

        if (entry->kind == ENTRY_SYSTEM && is_audit_name(path_base(entry->source), audit_file) &&
            path_parent(parent, entry->source) && strcmp(parent, folder) == 0 &&
            !layout_is_shown(layout, entry->source) && !S_ISDIR(path_type(entry->source)))
            layout_remove(layout, i);
    }
    return 0;
}

int outputs_plan_folders(struct plan *plan, struct error *error)
{
    const struct strv *files = &plan->guest->rules.audit_files;
    int r = 0;

    for (size_t i = 0; i < files->count && r == 0; i++)
        if (layout_contains(&plan->layout, files->items[i]))
            r = freeze_folder(&plan->layout, files->items[i], error);
    return r;
}
