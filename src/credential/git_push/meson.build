common_sources += files('patterns.c')
gateway_sources += files('packet.c', 'refusal.c')
