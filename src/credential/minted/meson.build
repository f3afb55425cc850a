common_sources += files('jwt.c')
gateway_sources += files('capture.c', 'expiry.c', 'fields.c', 'hooks.c', 'member_watch.c', 'purpose.c', 'slots.c',
  'swap.c', 'table.c')
