spec_sources = files(
  'compile.c', 'config.c', 'config_edit.c', 'credential.c', 'credential_guess.c', 'encoded.c', 'env_file.c',
  'env_mask.c', 'host.c', 'machine.c', 'options.c', 'own_addresses.c', 'placeholder.c', 'pod.c', 'proxy.c',
  'public_suffix.c', 'reference.c', 'set.c', 'shell_words.c', 'source.c', 'spec.c', 'storable.c', 'syntax.c', 'units.c',
  'variables.c', 'where.c',
)
