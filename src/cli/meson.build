cli_sources = files(
  'arguments.c', 'attach.c', 'caller_output.c', 'commands.c', 'help.c', 'print.c', 'review_commands.c',
  'store_commands.c', 'terminal/filter.c', 'terminal/lexer.c', 'terminal/modes.c',
)
