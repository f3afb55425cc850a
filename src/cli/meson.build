cli_sources = files(
  'arguments.c', 'attach.c', 'completion.c', 'help.c', 'main.c', 'manual.c', 'outlet.c', 'output.c',
  'playback.c', 'run.c', 'sandboxes.c', 'store.c', 'tools.c',
)
