inner_sources += files(
  'findings.c', 'folder_move.c', 'git_layout.c', 'git_names.c', 'judge.c', 'key_head.c', 'marks.c', 'match.c',
  'name_tree.c', 'named_paths.c', 'place.c', 'planting.c', 'rechecks.c', 'rules.c', 'survey.c', 'table.c',
)
