// Holds the GraphQL parser to the reference one, and the lists of fields to GitHub's published schema.
// Usage: github_graphql.js DRIVER [SEED [DOCUMENTS]]
'use strict';
const assert = require('node:assert/strict');
const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const SKIPPED = 77;
const modules = path.join(__dirname, '../../../node_modules');
if (!fs.existsSync(path.join(modules, '@octokit/graphql-schema'))) process.exit(SKIPPED);
const graphql = require('graphql');

function ask(queries) {
  const input = queries.map((query) => JSON.stringify({ query }) + '\n').join('');
  const output = execFileSync(process.argv[2], { input, maxBuffer: 1 << 28, encoding: 'utf8' });
  return output.split('\n').slice(0, -1).map((line) => JSON.parse(line));
}

let state = Number(process.argv[3] ?? 1);
function below(limit) {
  state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
  return Math.floor((state / 2 ** 32) * limit);
}
const pick = (...choices) => choices[below(choices.length)];
const maybe = (make) => (below(3) ? '' : make());
const some = (make, least = 1) => Array.from({ length: least + below(3) }, make).join('');

const gap = () => pick(' ', ' ', ' ', ',', '\n', '\r', '\t', '\ufeff', '# "{\n', '#}\r', '\r\n');
const name = () => gap() + (below(8) ? pick('a', '_b', 'C') + below(99) : pick('on', 'query', 'fragment', 'null', 'e'));
const text = () => pick('a', ' ', '#', '}', 'é', '😀', '\t', '\\"', '\\\\', '\\/', '\\n', '\\u0041',
  '\\ud83d\\ude00', '\\u{1F600}', '\\u{0}', '\0');
const blockText = () => pick('a', ' ', '  ', '\t', '\n', '\n ', '\r', '\r\n', '" ', '"" ', '\\"""', '\\ ', '\\n',
  '#', 'é');
const directives = (constant) => maybe(() => `@${name()}${maybe(() => `(${member(0, constant)})`)}`);
const member = (depth, constant) => `${name()}:${value(depth, constant)}`;
const type = () => (below(3) ? name() : `[${type()}]`) + maybe(() => '!');

function value(depth, constant) {
  return gap() + pick(
    () => pick('0', '-0', '12', '-1.50', '1e3', '1.0E-2'),
    name,
    () => `"${some(text, 0)}"`,
    () => `"""${some(() => some(blockText), 0)}"""`,
    () => (constant ? 'null' : `$${name()}`),
    () => `[${depth > 2 ? '' : some(() => value(depth + 1, constant), 0)}]`,
    () => `{${depth > 2 ? '' : some(() => member(depth + 1, constant), 0)}}`,
  )();
}

function selections(depth) {
  const field = () => maybe(() => `${name()}:`) + name() + maybe(() => `(${some(() => member(0))})`) + directives() +
    (depth > 2 ? '' : maybe(() => selections(depth + 1)));
  const spread = () => `${gap()}...${name()}${directives()}`;
  const inline = () => `${gap()}...${maybe(() => `on${name()}`)}${directives()}${selections(depth + 1)}`;
  return `{${some(() => pick(field, field, spread, depth > 2 ? field : inline)())}}`;
}

function randomDocument() {
  const variable = () => `$${name()}:${type()}${maybe(() => `=${value(0, true)}`)}${directives(true)}`;
  const operation = () => pick('query', 'mutation', 'subscription') + name() + maybe(() => `(${some(variable)})`) +
    directives() + selections(0);
  const fragment = () => `fragment${name()} on${name()}${directives()}${selections(0)}`;
  const letters = [...(maybe(() => selections(0)) + some(() => pick(operation, fragment)()))];
  // Half of them are damaged, most often where lexers differ.
  for (let edits = below(2) * (1 + below(2)); edits > 0; edits--) {
    letters.splice(below(letters.length), below(2), pick('', '"', '"""', '\\', '#', '\n', '\r', '.', '0', '-', '$', '{',
      '}', '(', ')', '[', ']', ':', '!', '@', '|', '\\u', '\\ud800', '\\u{', '\\u{110000}', '\u00a0', '\u2028'));
  }
  return letters.join('');
}

// The reference's tree, in the driver's form.
const node = (kind, key, words, given = null, children = []) => [kind, key, words, given, children];
const members = (list, convert) => (list?.length ? node('object', '', '', null, list.map(convert)) : null);
const fromMember = (from) => fromValue(from.value, from.name.value);

function fromValue(from, key) {
  switch (from.kind) {
    case 'Variable': return node('variable', key, from.name.value);
    case 'StringValue': return node('string', key, from.value);
    case 'ListValue': return node('list', key, '', null, from.values.map((item) => fromValue(item, '')));
    case 'ObjectValue': return node('object', key, '', null, from.fields.map(fromMember));
    default: return node('word', key, String(from.value ?? null));
  }
}

function fromSelection(from) {
  const children = from.selectionSet?.selections.map(fromSelection);
  const fromVariable = (one) => fromValue(one.defaultValue ?? {}, one.variable.name.value);
  switch (from.kind) {
    case 'Field':
      return node('field', (from.alias ?? from.name).value, from.name.value, members(from.arguments, fromMember),
        children);
    case 'FragmentSpread': return node('spread', '', from.name.value);
    case 'OperationDefinition':
      return node('operation', from.name?.value ?? '', from.operation, members(from.variableDefinitions, fromVariable),
        children);
    default: return node('fragment', from.name?.value ?? '', '', null, children);
  }
}

// Null for what is not a document to run, or has descriptions, which GitHub does not take.
function reference(query) {
  let document;
  try {
    document = graphql.parse(query);
  } catch {
    return null;
  }
  let fits = document.definitions.every(graphql.isExecutableDefinitionNode);
  graphql.visit(document, { enter: (part) => void (fits &&= !part.description) });
  const of = (kind) => node('object', '', '', null,
    document.definitions.filter((d) => d.kind === kind).map(fromSelection));
  return fits ? { operations: of('OperationDefinition'), fragments: of('FragmentDefinition') } : null;
}

function compareParsers() {
  const queries = Array.from({ length: Number(process.argv[4] ?? 3000) }, randomDocument);
  let accepted = 0, refused = 0;
  ask(queries).forEach(({ fault, plain, operations, fragments }, index) => {
    const expected = reference(queries[index]), shown = JSON.stringify(queries[index]);
    if (fault) {
      assert.ok(!expected || fault.includes('twice'), `${fault}: ${shown}`);
      refused++;
    } else {
      assert.deepEqual({ operations, fragments }, expected, shown);
      assert.deepEqual(reference(plain), expected, shown);
      accepted++;
    }
  });
  assert.ok(accepted > queries.length / 4 && refused > queries.length / 4, `${accepted} and ${refused}`);
}

// Follows every field that is allowed. Two paths to a type are alike if the same of its fields are allowed there.
function explore(schema) {
  const given = (field) => (field.name === 'repository' ? '(owner:"acme",name:"app")'
    : field.name === 'search' ? '(type:ISSUE,query:"repo:acme/app")' : '');
  const found = new Map(), tried = new Set();
  let level = [['query', schema.getQueryType()], ['mutation', schema.getMutationType()]]
    .map(([start, at]) => ({ start, at, steps: [], inside: false }));
  while (level.length) {
    const fieldsOf = ({ at }) => Object.values(at.getFields());
    const isLeaf = (field) => graphql.isLeafType(graphql.getNamedType(field.type));
    const step = (from, field) => field.name + (from.steps.length ? '' : given(field));
    const answers = ask(level.flatMap((from) => fieldsOf(from).map((field) => {
      const steps = [from.start, ...from.steps, step(from, field), ...(isLeaf(field) ? [] : ['__typename'])];
      return steps.join('{') + '}'.repeat(steps.length - 1);
    }))).reverse();
    level = level.flatMap((from) => {
      const allowed = fieldsOf(from).map((field) => ({ field, ...answers.pop() })).filter((one) => one.allowed);
      const names = allowed.map((one) => one.field.name), key = `${from.at} ${from.inside} ${names}`;
      if (found.has(key)) return [];
      found.set(key, { ...from, names });
      // An id leads to whatever was inside when it was seen, which the other paths show.
      const onward = allowed.filter(({ field }) => !isLeaf(field) &&
        (from.steps.length || !/^nodes?$/.test(field.name)));
      return onward.flatMap(({ field, inside }) => {
        const to = graphql.getNamedType(field.type);
        const types = to.name === 'SearchResultItem'
          ? ['Issue', 'PullRequest', 'Discussion'].map((at) => schema.getType(at))
          : graphql.isAbstractType(to) ? schema.getPossibleTypes(to) : [to];
        const steps = [...from.steps, step(from, field)], way = `${from.inside || key} ${field.name}`;
        return types.map((at) => ({ start: from.start, at, steps, inside, way: `${way} ${at}` }));
      });
    });
    level = level.filter((one) => !tried.has(one.way) && tried.add(one.way));
  }
  return [...found.values()];
}

// Each of these belongs to one repository, or is a plain setting. A new one needs the same look before it is added.
const INSIDE = `AutoMergeRequest Blame BlameRange Blob CheckAnnotation CheckRun CheckSuite Commit CommitComment
  Discussion DiscussionCategory DiscussionComment Issue IssueComment Label MergeQueue MergeQueueEntry Milestone
  PinnedIssue PlanningStatus PlanningStatusCategory PullRequest PullRequestChangedFile PullRequestCommit
  PullRequestReview PullRequestReviewComment PullRequestReviewThread Reaction ReactionGroup Ref Release ReleaseAsset
  Repository RepositoryTopic ReviewRequest Status StatusCheckRollup StatusContext SuggestedReviewer
  SuggestedReviewerActor Tag Tree TreeEntry WorkflowRun WorkflowRunFile`.split(/\s+/);
const OWNERS = ['Commit', 'Issue', 'Organization', 'PullRequest', 'Ref', 'Repository', 'Team', 'User'];
const CONTENT = ['body', 'comments', 'issues', 'members', 'message', 'object', 'repositories', 'target', 'tree'];

function checkAgainstSchema() {
  const published = fs.readFileSync(path.join(modules, '@octokit/graphql-schema/schema.json'));
  const found = explore(graphql.buildClientSchema(JSON.parse(published)));
  const inside = found.filter((one) => one.inside && !/(Connection|Edge)$/.test(one.at.name));
  assert.deepEqual([...new Set(inside.map((one) => one.at.name))].sort(), INSIDE);
  assert.deepEqual(inside.filter((one) => one.at.name === 'Repository').map((one) => one.steps.length), [1]);

  const outside = found.filter((one) => !one.inside && OWNERS.includes(one.at.name));
  assert.deepEqual([...new Set(outside.map((one) => one.at.name))].sort(), OWNERS);
  for (const { at, steps, names } of outside) {
    assert.deepEqual(names.filter((field) => CONTENT.includes(field)), [], `${at} at ${steps}`);
  }
}

compareParsers();
checkAgainstSchema();
