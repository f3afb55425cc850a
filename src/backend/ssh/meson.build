common_sources += files('caller.c')
inner_sources += files('keeper.c', 'slot.c')
ssh_helper_sources = files(
  'helper/client.c', 'helper/command_line.c', 'helper/server.c', 'helper/session.c',
)
helpers += {'remote': {'main': files('helper/main.c'), 'sources': ssh_helper_sources}}
