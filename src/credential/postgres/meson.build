common_sources += files('connection_string.c', 'kind.c', 'ports.c', 'saslprep.c')
gateway_sources += files('hooks.c', 'salted_key.c', 'scram.c', 'startup.c')
