common_sources += files(
  'ca_roots.c', 'disk.c', 'folder.c', 'held_folders.c', 'host_program.c', 'journal.c', 'learn_file.c', 'output.c', 'owners.c',
  'guest_writable.c', 'run_expiry.c', 'run_record.c', 'state.c',
  'status.c', 'store.c', 'trust.c', 'unsaved_work.c',
)
