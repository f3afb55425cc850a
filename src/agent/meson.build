agent_sources += files(
  'agent.c', 'builtin.c', 'command.c', 'files.c', 'git_command.c', 'git_filter.c', 'logins.c', 'port.c',
  'ssh_account.c', 'ssh_programs.c', 'ssh_socket.c', 'tasks.c', 'trust.c', 'user.c',
)
