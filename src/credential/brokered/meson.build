common_sources += files('kind.c')
gateway_sources += files('credential_header.c', 'hooks.c')
