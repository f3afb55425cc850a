executable('hushbox-tree', 'copy.c', 'main.c', include_directories: includes, link_with: common,
  install: true, install_dir: helper_dir)
