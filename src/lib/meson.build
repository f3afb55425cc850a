common_sources += files(
  'backend_calls.c', 'builtin.c', 'changes.c', 'config_file.c', 'doctor.c', 'environment.c', 'files.c', 'fork.c',
  'grant.c', 'handle.c', 'hiding.c', 'images.c', 'launch.c', 'listing.c', 'monitor.c', 'policy.c', 'process.c',
  'sandbox.c', 'show.c', 'stored_spec.c', 'update.c', 'values.c', 'volumes.c',
)
