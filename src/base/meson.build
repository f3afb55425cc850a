base_sources = files(
  'account.c', 'attributes.c', 'buf.c', 'draft.c', 'encoding.c', 'error.c', 'fd.c', 'flush.c', 'helper.c', 'landlock.c',
  'macro.c', 'message.c', 'mirror.c', 'pack.c', 'path.c', 'poller.c', 'process.c', 'secret.c', 'span.c', 'strv.c',
  'talk.c', 'text.c', 'tree.c', 'wire.c',
)
