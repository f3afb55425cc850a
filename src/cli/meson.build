cli_sources = files(
  'arguments.c', 'attach.c', 'caller_output.c', 'command.c', 'completion.c', 'help.c', 'playback.c', 'print.c', 'run.c',
  'sandboxes.c', 'store.c', 'terminal/filter.c', 'terminal/lexer.c', 'terminal/modes.c', 'tools.c',
)
