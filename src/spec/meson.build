spec_sources = files(
  'compile.c', 'config.c', 'config_edit.c', 'credential.c', 'env_file.c', 'host.c', 'machine.c', 'options.c',
  'own_addresses.c', 'placeholder.c', 'pod.c', 'proxy.c', 'public_suffix.c', 'reference.c', 'set.c', 'shell_words.c',
  'source.c', 'spec.c', 'syntax.c', 'units.c', 'variables.c', 'where.c',
)
