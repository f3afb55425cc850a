common_sources += files(
  'changes.c', 'config_file.c', 'explain.c', 'files.c', 'grant.c', 'handle.c', 'images.c', 'inspect.c', 'launch.c',
  'process.c', 'review.c', 'review_request.c', 'sandbox.c', 'show.c', 'stored_spec.c', 'undo.c', 'update.c', 'values.c',
  'values_sources.c', 'values_variables.c', 'volumes.c',
)
