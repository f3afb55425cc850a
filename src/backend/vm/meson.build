common_sources += files('caller.c', 'protocol.c', 'template.c')
inner_sources += files('boot_layout.c', 'keeper.c', 'migration.c', 'qemu.c')
agent_sources += files('boot_layout.c', 'guest/init.c')
vm_helper_sources = files('helper/kernel.c', 'helper/maker.c')
helpers += {'vm': {'main': files('helper/main.c'), 'sources': vm_helper_sources, 'libraries': dependency('libarchive')}}
