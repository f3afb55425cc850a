inner_sources += files('rules.c')
