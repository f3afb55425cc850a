common_sources += files(
  'account.c', 'attributes.c', 'buf.c', 'temp_file.c', 'encoding.c', 'error.c', 'fd.c', 'flush.c', 'json_scan.c',
  'json_writer.c', 'landlock.c', 'listing.c', 'macro.c', 'path.c', 'poller.c', 'process.c', 'secret.c',
  'siphash.c', 'span.c', 'stamp.c', 'strv.c', 'text.c', 'tree.c', 'walk.c', 'wire.c',
)
agent_sources += files(
  'account.c', 'attributes.c', 'buf.c', 'temp_file.c', 'error.c', 'fd.c', 'flush.c', 'listing.c', 'macro.c', 'path.c',
  'poller.c', 'span.c', 'stamp.c', 'strv.c', 'text.c', 'tree.c', 'walk.c', 'wire.c',
)

filter_compiler = executable('compile-filters', 'seccomp/compile.c', 'span.c', include_directories: includes,
  dependencies: dependency('libseccomp'))
common_sources += custom_target('filters', output: 'filters.c', command: filter_compiler, capture: true)
