// Runs GraphQL on GitHub's published schema. Each line of input is a request's body, and each line of output its reply
// and the mutations that ran. Every repository has issue 1, and pull requests 2 and 3. Nothing ever changes.
'use strict';
const fs = require('node:fs');
const path = require('node:path');
const readline = require('node:readline');
const graphql = require('graphql');

const published = path.join(__dirname, '../../../../node_modules/@octokit/graphql-schema/schema.json');
const schema = graphql.buildClientSchema(JSON.parse(fs.readFileSync(published)));
const me = { __typename: 'User', id: 'U_me', login: 'tester', repositories: { totalCount: 77 } };
const page = (nodes) => ({ nodes, edges: nodes.map((node) => ({ node })), totalCount: nodes.length });

function repository(owner, name) {
  const url = `https://github.com/${owner}/${name}`;
  const check = { __typename: 'CheckRun', name: 'build', status: 'COMPLETED', conclusion: 'SUCCESS' };
  const label = { id: `LA_${name}`, name: 'bug' };
  const common = { state: 'OPEN', author: me, labels: page([label]), comments: page([{ body: 'Seen it', author: me }]) };
  const issue = { ...common, __typename: 'Issue', id: `I_${name}`, number: 1, title: 'It breaks', body: 'I_other',
    url: `${url}/issues/1` };
  const pulls = [[2, 'agent/fix', 'main'], [3, 'agent/more', 'agent/fix']].map(([number, headRefName, baseRefName]) => ({
    ...common, __typename: 'PullRequest', id: `PR_${name}_${number}`, number, title: `Mend ${number}`, headRefName,
    baseRefName, url: `${url}/pull/${number}`, mergeStateStatus: 'CLEAN', headRepositoryOwner: { login: owner },
    commits: page([{ commit: { statusCheckRollup: { contexts: page([check]) } } }]),
  }));
  const byNumber = ({ number }) => [issue, ...pulls][number - 1];
  return {
    id: `R_${name}`, name, nameWithOwner: `${owner}/${name}`, url, owner: { ...me, login: owner },
    description: `All about ${name}`, hasIssuesEnabled: true, viewerPermission: 'WRITE',
    defaultBranchRef: { name: 'main' }, issue: byNumber, pullRequest: byNumber, issueOrPullRequest: byNumber,
    issues: page([issue]), labels: page([label]), label, assignableUsers: page([me]), suggestedActors: page([me]),
    pullRequests: ({ headRefName }) => page(pulls.filter((pull) => !headRefName || pull.headRefName === headRefName)),
    releases: page([{ name: 'First', tagName: 'v1', isLatest: true }]), things: [issue, ...pulls],
  };
}

const app = repository('acme', 'app');
const root = {
  viewer: me,
  repository: ({ owner, name }) => repository(owner, name),
  node: ({ id }) => app.things.find((thing) => thing.id === id),
  search({ query }) {
    const found = app.things.filter((thing) => (thing.number > 1) === /(type|is):pr/.test(query));
    return { ...page(found), issueCount: found.length };
  },
};
const comment = { url: `${app.url}#comment` };
const payload = { issue: app.things[0], pullRequest: app.things[1], commentEdge: { node: comment } };
const plain = { Int: 0, Float: 0, Boolean: false, DateTime: '2030-01-02T03:04:05Z' };

// What is not given above is as empty as its type allows.
function blank(type) {
  const bare = graphql.getNullableType(type);
  if (graphql.isListType(bare)) return [];
  if (bare === type && !bare.name.endsWith('Connection')) return null;
  if (graphql.isEnumType(bare)) return bare.getValues()[0].value;
  return graphql.isLeafType(bare) ? plain[bare.name] ?? '' : {};
}

function fieldResolver(source, given, mutations, { fieldName, parentType, returnType }) {
  if (parentType === schema.getMutationType()) {
    mutations.push([fieldName, given.input]);
    return payload;
  }
  const value = source[fieldName];
  return (typeof value === 'function' ? value(given) : value) ?? blank(returnType);
}

readline.createInterface({ input: process.stdin }).on('line', (line) => {
  const { query, variables, operationName } = JSON.parse(line), mutations = [];
  const typeResolver = (value, _, __, type) => value.__typename ?? schema.getPossibleTypes(type)[0].name;
  const document = graphql.parse(query);
  // gh gives one key to fields of different types, which GitHub accepts.
  const rules = graphql.specifiedRules.filter((rule) => rule !== graphql.OverlappingFieldsCanBeMergedRule);
  const errors = graphql.validate(schema, document, rules);
  const reply = errors.length ? { errors } : graphql.execute({ schema, document, rootValue: root,
    contextValue: mutations, variableValues: variables, operationName, fieldResolver, typeResolver });
  console.log(JSON.stringify({ reply, mutations }));
});
