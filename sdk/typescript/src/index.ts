/** Run untrusted code that needs credentials, without handing it the credentials. */
import { randomBytes } from 'node:crypto';
import { entry, type Command, type CommandOptions, type Input, type Options, type Values } from './options.js';
import { Process, type Chunk, type Reason, type Result } from './process.js';

export { HushboxError } from './options.js';
export type { Chunk, Command, CommandOptions, Input, Options, Process, Reason, Result, Values };

export interface SandboxInfo {
  name: string;
  state: string;
  image: string | null;
  created: string;
  exit_code: number | null;
  reason: Reason | null;
  ports: string[];
  labels: Record<string, string>;
  [more: string]: unknown;
}

export interface FileInfo {
  name: string;
  type: 'file' | 'folder' | 'link' | 'other';
  size: number;
  mode: number;
  modified: string | null;
}

export interface SandboxEvent {
  time: string;
  event: string;
  message: string;
}

export interface CreateOptions extends Options {
  name?: string;
  /** The sandbox stops when this ends. */
  command?: Command;
}

export interface FollowOptions {
  /** Go on until the sandbox stops. */
  follow?: boolean;
  signal?: AbortSignal;
}

const randomName = (prefix: string) => `${prefix}-${randomBytes(8).toString('hex')}`;
const argv = (command: Command) => (typeof command === 'string' ? ['sh', '-c', command] : command);
const fresh = (options: Options) => ({ ...options, noWorkspace: options.noWorkspace ?? (!options.workspace || null) });
/** Never taken for NAME:PATH or for '-'. */
const onHost = (path: string) => (/^[^/]/.test(path) ? `./${path}` : path);

async function call(words: string[], operands: string[], options: CommandOptions = {}, values = ''): Promise<Result> {
  return new Process(words, operands, { ...options, input: options.input ?? '' }, values).wait();
}

async function ask<T>(command: string, operands: string[], options?: Options): Promise<T> {
  return JSON.parse((await call([command, '--json'], operands, options)).stdout);
}

/** As run(), but streamed. Without `input`, use write() and endInput(). */
export function spawn(command: Command = [], options: CommandOptions = {}): Process {
  return new Process(['run', '--no-tty'], argv(command), fresh(options));
}

/** Runs a command in a fresh sandbox. */
export async function run(command: Command = [], options: CommandOptions = {}): Promise<Result> {
  return spawn(command, { ...options, input: options.input ?? '' }).wait();
}

/** Its forks keep working. */
export async function removeSnapshot(name: string): Promise<void> {
  await call(['snapshot', 'rm'], [name]);
}

/** A named sandbox. Relative paths in it are taken from where its commands start. */
export class Sandbox implements AsyncDisposable {
  #holder?: Process;

  private constructor(readonly name: string) {}

  /** Makes and starts one. Unless detached, it is removed when it stops, is closed, or this program ends. */
  static async create(options: CreateOptions = {}): Promise<Sandbox> {
    const { name = randomName('box'), command = [], detach, signal, ...rest } = options;
    const box = new Sandbox(name);
    const operands = [name, ...argv(command)];
    if (detach) {
      await call(['create', '--no-tty'], operands, { ...fresh(rest), signal });
      return box;
    }
    // The signal is for this call, not for the sandbox's whole life.
    signal?.throwIfAborted();
    const holder = new Process(['create', '--no-tty', '--hold'], operands, fresh(rest));
    const abort = () => holder.close();
    signal?.addEventListener('abort', abort);
    try {
      for await (const { stream } of holder) if (stream === 'stdout') break;
    } finally {
      signal?.removeEventListener('abort', abort);
    }
    signal?.throwIfAborted();
    holder.keepAlive(false);
    box.#holder = holder;
    return box;
  }

  /** Finds one. Closing it leaves it as it is. */
  static async open(name: string): Promise<Sandbox> {
    const box = new Sandbox(name);
    await box.inspect();
    return box;
  }

  /** `label` is KEY or KEY=VALUE. */
  static list(label?: string): Promise<SandboxInfo[]> {
    return ask('ls', [], { label });
  }

  /** Runs a command to its end. Options include timeout, env, workdir, user and detach. */
  async exec(command: Command, options: CommandOptions = {}): Promise<Result> {
    return this.spawn(command, { ...options, input: options.input ?? '' }).wait();
  }

  /** As exec(), but streamed. Without `input`, use write() and endInput(). */
  spawn(command: Command, options: CommandOptions = {}): Process {
    return new Process(['exec', '--no-tty'], [this.name, ...argv(command)], options);
  }

  async readBytes(path: string, options?: Pick<CommandOptions, 'maxOutput' | 'signal'>): Promise<Uint8Array> {
    return (await call(['cp'], [`${this.name}:${path}`, '-'], options)).stdoutBytes;
  }

  async readText(path: string, options?: Pick<CommandOptions, 'maxOutput' | 'signal'>): Promise<string> {
    return (await call(['cp'], [`${this.name}:${path}`, '-'], options)).stdout;
  }

  /** Makes the folders on the way. */
  async writeFile(path: string, data: Input): Promise<void> {
    await call(['cp'], ['-', `${this.name}:${path}`], { input: data });
  }

  listFiles(path = '.'): Promise<FileInfo[]> {
    return ask('ls', [`${this.name}:${path}`]);
  }

  /** Copies a file or a folder, as cp -R does. */
  async copyIn(hostPath: string, path: string): Promise<void> {
    await call(['cp'], [onHost(hostPath), `${this.name}:${path}`]);
  }

  /** Copies a file or a folder, as cp -R does. */
  async copyOut(path: string, hostPath: string): Promise<void> {
    await call(['cp'], [`${this.name}:${path}`, onHost(hostPath)]);
  }

  /** Saves its files, for the option `from`. */
  async snapshot(name: string): Promise<void> {
    await call(['snapshot', 'create'], [this.name, name]);
  }

  /** A new sandbox with its files, backend, host, limits and user, but no rules, secrets, variables or mounts. */
  fork(options: CreateOptions = {}): Promise<Sandbox> {
    return Sandbox.create({ ...options, fork: this.name });
  }

  /** Takes allow, deny, revoke, and secret, which also rotates one. In force once it resolves. */
  async update(options: Options & { revoke?: string | readonly string[] }): Promise<void> {
    await call(['update'], [this.name], options);
  }

  /** Its state and options, with no values. */
  inspect(): Promise<SandboxInfo> {
    return ask('inspect', [this.name]);
  }

  stats(): Promise<{ processes: number; memory_bytes: number; cpu_ms: number }> {
    return ask('stats', [this.name]);
  }

  async *#journal(words: string[], { follow, signal }: FollowOptions): AsyncGenerator<Chunk, void> {
    const reader = new Process(follow ? [...words, '--follow'] : words, [this.name], { input: '', signal });
    try {
      yield* reader;
    } finally {
      await reader.close();
    }
  }

  /** What its detached commands wrote. */
  logs(options: FollowOptions = {}): AsyncGenerator<Chunk, void> {
    return this.#journal(['logs'], options);
  }

  /** Its starts, commands, refusals and changes. */
  async *events(options: FollowOptions = {}): AsyncGenerator<SandboxEvent, void> {
    const decoder = new TextDecoder();
    let rest = '';
    for await (const { data } of this.#journal(['events', '--json'], options)) {
      const lines = (rest + decoder.decode(data, { stream: true })).split('\n');
      rest = lines.pop() ?? '';
      for (const line of lines) yield JSON.parse(line);
    }
  }

  /** Sends SIGTERM, and SIGKILL after `time` seconds. Only a detached sandbox is still there afterwards. */
  async stop(options: { time?: number } = {}): Promise<void> {
    await call(['stop'], [this.name], options);
  }

  /** Values are never stored, so `values` gives again, by name, the secrets and variables that came from code. */
  async start({ values = {}, ...options }: Options & { values?: Values } = {}): Promise<void> {
    await call(['start'], [this.name], options, Object.entries(values).map((pair) => entry(...pair)).join(''));
  }

  /** Resolves once it has stopped. */
  wait(options: { signal?: AbortSignal } = {}): Promise<{ exit_code: number; reason: Reason }> {
    return ask('wait', [this.name], options);
  }

  /** Kills and removes it, detached or not. One with workspace changes that were not applied needs `discard`. */
  async remove(options: { discard?: boolean } = {}): Promise<void> {
    await call(['rm', '--force', ...(options.discard ? [] : ['--keep-work'])], [this.name]);
    await this.close();
  }

  /** Removes it if this object made it and it is not detached, unless it has such changes. Waits for that. */
  async close(): Promise<void> {
    this.#holder?.keepAlive(true);
    this.#holder?.endInput();
    await this.#holder?.wait();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
