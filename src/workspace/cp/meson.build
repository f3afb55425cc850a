inner_sources += files('host_end.c', 'inward.c', 'outward.c')
