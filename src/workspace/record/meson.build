inner_sources += files(
  'git_past.c', 'held.c', 'held_notes.c', 'saved_file.c', 'undo.c', 'undo_choice.c', 'undo_clear.c', 'undo_command.c',
  'undo_git.c', 'undo_journal.c', 'undo_log.c', 'undo_model.c', 'undo_put_back.c', 'undo_steps.c', 'undoing.c',
)
