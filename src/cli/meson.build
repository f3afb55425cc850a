cli_sources = files(
  'arguments.c', 'attach.c', 'completion.c', 'help.c', 'manual.c', 'outlet.c', 'output.c', 'playback.c', 'run.c',
  'sandboxes.c', 'store.c', 'terminal/filter.c', 'terminal/lexer.c', 'terminal/modes.c', 'tools.c',
)
