common_sources += files('jwt.c')
gateway_sources += files('table.c')
