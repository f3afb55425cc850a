project('hushbox', 'c', version: '0.2.0', license: 'Apache-2.0', meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'b_pie=true', 'warning_level=2', 'libdir=lib'])

helper_dir = get_option('libexecdir') / 'hushbox'
is_sanitized = get_option('b_sanitize') != 'none'
includes = include_directories('include', 'src')

warnings = ['-Wconversion', '-Wshadow', '-Wformat=2', '-Wvla', '-Wstrict-prototypes',
            '-Wmissing-prototypes', '-Wno-missing-field-initializers']
hardening = ['-fstack-protector-strong', '-fstack-clash-protection', '-ffunction-sections', '-fdata-sections']
add_project_arguments(warnings, hardening, '-D_GNU_SOURCE', '-DHUSHBOX_VERSION="@0@"'.format(meson.project_version()),
  '-DHUSHBOX_HELPER_DIR="@0@"'.format(get_option('prefix') / helper_dir), language: 'c')
add_project_arguments(is_sanitized ? '-fno-sanitize-recover=all' : ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2'],
  language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now,-z,noexecstack,--gc-sections', language: 'c')
add_project_arguments(get_option('fuzz') ? '-fsanitize=fuzzer-no-link' : [], language: 'c')

subdir('src')
subdir(get_option('fuzz') ? 'fuzz' : 'tests/unit')
install_headers('include/hushbox.h')
install_man('packaging/library/libhushbox.3')
# Its paths start from its own folder, so that an install can be moved. The system's are plain, so that pkg-config knows
# to leave them out.
from_own_folder = '${pcfiledir}/..'
foreach folder : get_option('libdir').split('/')
  from_own_folder += '/..'
endforeach
configure_file(input: 'packaging/library/hushbox.pc.in', output: 'hushbox.pc',
  install_dir: get_option('libdir') / 'pkgconfig',
  configuration: {'PREFIX': get_option('prefix') == '/usr' ? '/usr' : from_own_folder,
                  'INCLUDEDIR': get_option('includedir'), 'LIBDIR': get_option('libdir'),
                  'VERSION': meson.project_version()})
install_data('packaging/apparmor/hushbox', install_dir: get_option('datadir') / 'hushbox/apparmor')
