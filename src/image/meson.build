image_sources = files(
  'caller.c', 'export.c', 'format/catalog.c', 'format/config.c', 'format/digest.c', 'format/image.c',
  'format/manifest.c', 'import.c', 'pull.c', 'registry/challenge.c', 'registry/credential_helper.c', 'registry/fetch.c',
  'registry/http.c', 'registry/login.c', 'registry/origin.c', 'registry/registry.c', 'registry/token.c',
  'worker/confine.c', 'worker/layout.c', 'worker/pack.c', 'worker/place.c', 'worker/stream.c', 'worker/unpack.c',
  'worker/work.c', 'worker_link.c',
)
image_libraries = [dependency('libcurl', version: '>=7.77')]
foreach name : ['libarchive', 'jansson', 'libcrypto']
  image_libraries += dependency(name)
endforeach
helpers += {'image': {'main': files('main.c'), 'sources': image_sources, 'libraries': image_libraries}}
