lib_sources = files(
  'builtin.c', 'changes.c', 'cluster.c', 'config_file.c', 'doctor.c', 'environment.c', 'files.c', 'fork.c', 'grant.c',
  'grant_check.c', 'hiding.c', 'images.c', 'launch.c', 'listing.c', 'machine.c', 'monitor.c', 'policy.c', 'process.c',
  'remote.c', 'sandbox.c', 'show.c', 'spec.c', 'stored_spec.c', 'update.c', 'values.c', 'volumes.c',
)
