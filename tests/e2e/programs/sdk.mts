// Uses the TypeScript package: node sdk.mjs SCENARIO.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { setTimeout } from 'node:timers/promises';
import { inspect } from 'node:util';
import { HushboxError, removeSnapshot, run, Sandbox, type Chunk, type CommandOptions } from 'hushbox';

const CURL = 'curl -sf -H "Authorization: Bearer $KEY" https://api.example.test/echo';
const BIG = Buffer.alloc(5_000_000, Buffer.from([0, 255, 10, 128, 7]));

const show = (thing: unknown) => console.log(inspect(thing, { depth: null, showHidden: true }));
const names = async () => (await Sandbox.list()).map(({ name }) => name);
const out = async (box: Sandbox, command: string, options?: CommandOptions) =>
  (await box.exec(command, options)).check().stdout;

async function first(chunks: AsyncIterable<Chunk>): Promise<string> {
  for await (const { stream, data } of chunks) return `${stream} ${Buffer.from(data)}`;
  throw new Error('no output');
}

async function ends(box: Sandbox, program: string) {
  while ((await box.exec(['pgrep', '-x', program])).exitCode === 0) await setTimeout(10);
}

function raises(code: string, call: Promise<unknown>) {
  return assert.rejects(call, (error) => (show(error), error instanceof HushboxError && error.code === code));
}

async function commands() {
  writeFileSync('mine', 'shared');
  let result = await run('cat; echo err >&2; cat mine 2>&-; test -t 1 || exit 125', { input: 'é', tty: true });
  assert.deepEqual([result.stdout, result.stderr, result.exitCode, result.reason], ['é', 'err\n', 125, 'exited']);
  assert.equal((await run(['cat', 'mine'], { workspace: '.' })).stdout, 'shared');
  assert.equal((await run(['cat', 'mine'], { workspace: undefined, noWorkspace: undefined })).exitCode, 1);
  assert.equal((await run('cat "$M_FILE"', { mountSecret: { M: 'held-by-guest' } })).stdout, 'held-by-guest');
  const github = { 'acme/app': 'ghp_made0up0token0123456789' };
  assert.match((await run('echo $GH_TOKEN', { github, onForeign: 'pass' })).stdout, /^ghp_hushbox/);

  const box = await Sandbox.create();
  assert.equal(await out(box, 'echo "$A" "$B" $PWD', { env: { A: 'x=y\n', B: '' }, workdir: '/tmp' }), 'x=y\n  /tmp\n');
  assert(BIG.equals((await box.exec(['cat'], { input: BIG })).stdoutBytes));
  async function* endless(failure?: Error) {
    for (yield 'y'; !failure; ) yield 'y'.repeat(4096);
    throw failure;
  }
  assert.equal(await out(box, 'head -c 3', { input: endless() }), 'yyy');
  await assert.rejects(box.exec('cat', { input: endless(new Error('no more')) }), /no more/);
  assert.equal((await box.exec(['--help'])).exitCode, 127);
  result = await box.exec('sleep 60', { timeout: 0.1 });
  assert.deepEqual([result.exitCode, result.reason], [124, 'timeout']);
  await raises('command', out(box, 'false'));
  await raises('too_large', box.exec(['yes'], { maxOutput: 100000 }));
  await ends(box, 'yes');

  const dialogue = box.spawn('read a; echo $a; read b; echo $b >&2; cat; exit 3');
  for (const stream of ['stdout', 'stderr']) {
    await dialogue.write('ping\n');
    assert.equal(await first(dialogue), `${stream} ping\n`);
  }
  await dialogue.write('rest');
  dialogue.endInput();
  result = await dialogue.wait();
  assert.deepEqual([result.stdout, result.exitCode], ['rest', 3]);
  await assert.rejects(dialogue.write('late'));

  // Output that nobody reads holds the command up, and none of it is lost.
  const unread = box.spawn('head -c 50000000 /dev/zero; touch done');
  await setTimeout(300);
  assert.equal((await box.exec('test -e done')).exitCode, 1);
  assert.equal((await unread.wait()).stdoutBytes.length, 50000000);

  for (const [signal, status] of [['SIGTERM', 143], ['SIGKILL', 137]] as const) {
    const sleeper = box.spawn('echo; exec sleep 60');
    await first(sleeper);
    sleeper.kill(signal);
    result = await sleeper.wait();
    assert.deepEqual([result.exitCode, result.reason], [status, 'signal']);
  }
  {
    await using sleeper = box.spawn('echo; exec sleep 600');
    await first(sleeper);
  }
  await assert.rejects(box.exec('exec sleep 600', { signal: AbortSignal.timeout(300) }), { name: 'TimeoutError' });
  await ends(box, 'sleep');
  await Promise.all(Array.from({ length: 20 }, async (_, n) => assert.equal(await out(box, `echo ${n}`), `${n}\n`)));

  for (const options of [{ alow: 'x' }, { env: ['A=b'] }, { env: { A: 'b\0C=d' } }, { env: { A: undefined } },
    { env: new Set(['A']) }, { user: 'x' }])
    await raises('invalid', box.exec('true', options as CommandOptions));
  process.env.HUSHBOX_BIN = '/missing';
  await raises('unavailable', box.exec('true'));
  await raises('unavailable', Sandbox.create());
}

async function sandboxes() {
  const secret = (value: string) => ({ 'KEY@api.example.test': value });
  const box = await Sandbox.create({ name: 'first', secret: secret('made-up-first-key'), label: { a: 'b' } });
  await raises('exists', Sandbox.create({ name: 'first' }));
  await raises('not_found', Sandbox.open('missing'));
  await (await Sandbox.open('first')).close();
  assert.deepEqual([(await Sandbox.list('a=b')).length, await Sandbox.list('a=c')], [1, []]);
  assert((await box.stats()).memory_bytes);

  await box.writeFile('d/big', BIG);
  assert(BIG.equals(await box.readBytes('d/big')));
  assert.deepEqual((await box.listFiles('d')).map(({ name, size }) => [name, size]), [['big', BIG.length]]);
  for (const name of ['-', 'a:b']) {
    writeFileSync(name, 'é');
    await box.copyIn(name, 'd/small');
    assert.equal(await box.readText('d/small'), 'é');
  }
  await box.copyOut('d', 'out');
  assert(BIG.equals(readFileSync('out/big')));
  await raises('not_found', box.readText('missing'));

  await out(box, CURL);
  await box.update({ secret: secret('made-up-second-key'), allow: ['other.example.test'] });
  await out(box, `${CURL} && curl -sf https://other.example.test/`);
  await box.update({ revoke: 'KEY', deny: 'other.example.test' });
  for (const command of [CURL, 'curl -sf https://other.example.test/'])
    assert.match((await box.exec(command)).notices.join(), /blocked/);
  for await (const { event, message } of box.events({ follow: true })) {
    if (message === 'id') break;
    if (event === 'start') await box.exec(['id']);
  }

  await box.snapshot('saved');
  assert.equal((await run('cat d/small', { from: 'saved' })).stdout, 'é');
  await removeSnapshot('saved');
  const fork = await box.fork({ name: 'second', detach: true, env: { V: 'given' } });
  await box.close();
  await fork.close();
  assert.deepEqual(await names(), ['second']);

  await fork.exec('echo logged', { detach: true });
  assert.equal(await first(fork.logs({ follow: true })), 'stdout logged\n');
  await fork.stop({ time: 0 });
  assert((await fork.wait()).reason);
  assert.equal((await fork.inspect()).state, 'stopped');
  await raises('not_running', fork.exec('true'));
  await fork.start({ values: { V: 'again' } });
  assert.equal(await out(fork, 'cat d/small; echo $V'), 'éagain\n');
  await fork.remove();
  assert.deepEqual(await names(), []);
}

// It ends with a sandbox open, which must not keep the event loop alive.
async function holding() {
  const controller = new AbortController();
  await Sandbox.create({ name: 'dropped', signal: controller.signal });
  controller.abort();
  {
    await using box = await Sandbox.create();
    process.on('SIGINT', () => {}).kill(0, 'SIGINT');
    await out(box, 'true');
  }
  assert.deepEqual(await names(), ['dropped']);
}

// See owners.py.
async function owner() {
  const lines = createInterface(process.stdin)[Symbol.asyncIterator]();
  const line = async (): Promise<string> => (await lines.next()).value;
  const [secret, variable, mode] = [await line(), await line(), await line()];
  if (mode === 'leak') {
    writeFileSync('leak', `${secret} ${variable}`);
    show([secret, variable]);
  }
  const held = await Sandbox.create({ name: 'held', secret: { 'KEY@api.example.test': secret } });
  const kept = await Sandbox.create({ name: 'kept', secret: { 'KEY@api.example.test': secret }, detach: true });
  await raises('not_found', Sandbox.open('missing'));
  const wrong: CommandOptions['env'][] = [{ V: secret }, { V: `${variable}\0` }, [`V=${variable}`], { '?': variable }];
  for (const env of wrong) await raises('invalid', held.exec('true', { env }));
  await raises('invalid', run('true', { secret: `KEY=${secret}@api.example.test` }));
  await raises('command', out(held, 'echo $V; echo $V >&2; false', { env: { V: variable } }));
  show(await held.exec('echo $V', { env: { V: variable } }));
  const command = kept.spawn(process.env.SCRIPT ?? '', { env: { VARIABLE: variable } });
  const ready = await first(command);
  show([held, command, await kept.inspect()]);
  for await (const event of kept.events()) show(event);
  console.log(ready.replace('stdout ', ''));
}

const scenarios: Record<string, () => Promise<void>> = { commands, sandboxes, holding, owner };
await scenarios[process.argv[2]]();
