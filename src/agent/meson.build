agent_sources += files(
  'agent.c', 'builtin.c', 'command.c', 'files.c', 'port.c', 'tasks.c', 'trust.c', 'user.c',
)
