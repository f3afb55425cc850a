common_sources += files('kind.c')
