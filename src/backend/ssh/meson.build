common_sources += files('caller.c', 'protocol.c')
inner_sources += files('keeper.c', 'slot.c')
remote_client_sources += files('helper/client.c')
