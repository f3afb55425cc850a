store_sources = files(
  'audit_places.c', 'database.c', 'disk.c', 'folder.c', 'item.c', 'journal.c', 'output.c', 'owners.c', 'state.c',
  'status.c', 'store.c', 'template.c',
)
