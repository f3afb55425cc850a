common_sources += files('unbrokerable.c')
inner_sources += files('given.c')
gateway_sources += files('field_name.c', 'field_value.c', 'hooks.c', 'known.c', 'replies.c')
