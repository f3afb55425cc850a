inner_sources += files(
  'baseline.c', 'commands.c', 'conflicts.c', 'content.c', 'git_notes.c', 'held_line.c', 'ignored.c', 'kept_commits.c',
  'last_diff.c', 'layer_edit.c', 'path_list.c', 'report.c', 'review.c', 'review_set.c', 'rewrite.c', 'unified.c',
  'write.c', 'write_guard.c',
)
