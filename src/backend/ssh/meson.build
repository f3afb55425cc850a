common_sources += files('caller.c', 'protocol.c', 'url.c')
inner_sources += files('keeper.c', 'slot.c')
remote_client_sources += files('helper/client.c', 'helper/command_line.c')
