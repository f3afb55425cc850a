common_sources += files('patterns.c')
gateway_sources += files('commands.c', 'hooks.c', 'packet.c', 'refusal.c', 'route.c', 'upload.c')
