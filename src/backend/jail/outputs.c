#include "backend/jail/outputs.h"

#include "workspace/paths/match.h"

static bool is_audit_name(const char *name, const char *audit_file)
{
    return strcmp(name, path_base(audit_file)) == 0 || name_is_rotated(span_of(name), path_base(audit_file));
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
