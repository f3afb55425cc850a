'use strict';
const js = require('@eslint/js');
const globals = require('globals');

module.exports = [
  { ignores: ['build*/'] },
  js.configs.recommended,
  { languageOptions: { ecmaVersion: 2022, globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  { files: ['**/*.js'], languageOptions: { sourceType: 'commonjs' } },
];
