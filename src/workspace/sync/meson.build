common_sources += files('server.c', 'transfer.c')
agent_sources += files('server.c', 'transfer.c')
inner_sources += files(
  'gate.c', 'hold.c', 'ignore.c', 'pull.c', 'push.c', 'scan.c', 'served_file.c', 'session.c', 'state.c', 'sync.c',
  'vetting.c',
)
