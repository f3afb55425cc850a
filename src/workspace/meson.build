common_sources += files('env/env_file.c', 'env/env_mask.c')
inner_sources += files(
  'git/config.c', 'git/git.c', 'git/index.c', 'git/lock.c', 'git/refs.c', 'helper/copy_layer.c',
)
helpers += {'tree': {'main': files('helper/main.c')}}
subdir('paths')
subdir('sync')
subdir('review')
subdir('stand_in')
inner_sources += files(
  'git/blob.c', 'git/commit_guard.c', 'git/hash.c', 'git/index_file.c', 'git/object_format.c', 'git/objects.c',
  'git/committed.c', 'git/excludes.c', 'git/folders.c', 'git/ref_files.c',
)
subdir('record')
inner_sources += files('git/config_text.c', 'git/vet.c', 'git/vet_config.c', 'git/vet_index.c', 'git/vet_places.c',
  'git/vet_values.c')
subdir('view')
subdir('cp')
