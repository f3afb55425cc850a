helpers += {'view': {
  'main': files('main.c'),
  'sources': files(
    'attributes.c', 'chain_table.c', 'changes.c', 'confine.c', 'content.c', 'create.c', 'entry.c', 'file.c', 'folder.c',
    'hold.c', 'locks.c', 'lookup.c', 'node.c', 'remove.c', 'rename.c', 'replay.c', 'replayer.c', 'saving.c', 'server.c',
    'top.c', 'vetting.c', 'watch.c', 'xattr.c',
  ),
  'libraries': [dependency('fuse3'), dependency('threads')],
}}
