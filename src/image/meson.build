image_sources = files(
  'caller.c', 'format/image.c', 'format/manifest.c', 'import.c', 'pull.c', 'registry/challenge.c', 'registry/http.c',
  'registry/login.c', 'registry/origin.c', 'registry/registry.c', 'worker/confine.c', 'worker/pack.c', 'worker/run.c',
  'worker/unpack.c', 'worker_link.c',
)
image_libraries = [dependency('libcurl', version: '>=7.77')]
foreach name : ['libarchive', 'jansson', 'libcrypto']
  image_libraries += dependency(name)
endforeach
helpers += {'image': {'main': files('main.c'), 'sources': image_sources, 'libraries': image_libraries}}
