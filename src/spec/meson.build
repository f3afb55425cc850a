common_sources += files(
  'config.c', 'config_edit.c', 'github_name.c', 'key_shapes.c', 'option_parse.c', 'options.c', 'own_addresses.c',
  'proxy.c', 'public_suffix.c', 'reference.c', 'secret_kind.c', 'secret_value.c', 'shell_words.c', 'spec.c',
  'ssh_server.c', 'units.c',
)
