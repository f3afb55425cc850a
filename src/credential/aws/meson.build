common_sources += files('export.c', 'kind.c')
gateway_sources += files(
  'chunks.c', 'claim.c', 'errors.c', 'form.c', 'hooks.c', 'keys.c', 'query.c', 'signer.c', 'sigv2.c', 'sigv4.c',
  'swapped_body.c',
)
