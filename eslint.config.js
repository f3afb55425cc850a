'use strict';
const js = require('@eslint/js');
const globals = require('globals');
const typescript = require('typescript-eslint');

module.exports = [
  { ignores: ['build*/', 'sdk/typescript/dist/'] },
  js.configs.recommended,
  { languageOptions: { ecmaVersion: 2022, globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  { files: ['**/*.js'], languageOptions: { sourceType: 'commonjs' } },
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ['**/*.ts', '**/*.mts'] })),
];
