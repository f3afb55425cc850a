common_sources += files('backend.c')
inner_sources += files('guest.c', 'keeper.c', 'spare_ids.c', 'spec_rules.c', 'view_server.c')
agent_main = files('agent_main.c')

subdir('remote')
foreach line : import('fs').read('list.h').split('\n')
  if line.startswith('    BACKEND')
    subdir(line.split('(')[1].split(')')[0])
  endif
endforeach
