inner_sources += files('backend.c', 'spare_ids.c')

foreach folder : ['remote', 'jail', 'vm', 'kubernetes', 'ssh']
  subdir(folder)
endforeach
