tree_sources = files(
  'apply.c', 'attribute_proxy.c', 'baseline.c', 'binary_patch.c', 'census.c', 'conflicts.c', 'content.c', 'copy.c',
  'git_refs.c', 'kept_commits.c', 'listing.c', 'path_list.c', 'report.c', 'review.c', 'scan.c', 'shield.c', 'shown.c',
  'sync/fetch.c', 'sync/ignore.c', 'sync/ledger.c', 'sync/look.c', 'sync/pull.c', 'sync/push.c', 'sync/sync.c',
  'unified.c', 'write.c',
)
tree = static_library('tree', tree_sources, include_directories: includes,
  dependencies: [dependency('libmd'), dependency('zlib')], link_with: host)
