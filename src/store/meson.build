common_sources += files(
  'audit_places.c', 'ca_roots.c', 'database.c', 'disk.c', 'folder.c', 'host_command.c', 'host_program.c', 'item.c',
  'journal.c', 'learn_file.c', 'output.c', 'owners.c', 'guest_writable.c', 'state.c', 'status.c', 'store.c', 'trust.c',
  'unsaved_work.c',
)
