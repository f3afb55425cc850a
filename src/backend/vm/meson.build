common_sources += files('caller.c', 'options.c', 'protocol.c', 'template.c')
inner_sources += files('boot_layout.c', 'keeper.c', 'layout.c', 'migration.c', 'qemu.c')
agent_sources += files('boot_layout.c', 'guest/init.c', 'guest/mounts.c')
vm_helper_sources = files(
  'helper/boot.c', 'helper/initramfs.c', 'helper/kernel.c', 'helper/modules.c', 'helper/package.c', 'helper/parts.c',
  'helper/program.c',
)
helpers += {'vm': {'main': files('helper/main.c'), 'sources': vm_helper_sources, 'libraries': dependency('libarchive')}}
