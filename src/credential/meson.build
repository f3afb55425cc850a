common_sources += files(
  'encoded_search.c', 'guess.c', 'placeholder.c', 'redact.c', 'source.c', 'storable.c', 'variables.c',
)
