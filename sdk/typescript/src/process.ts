/** One run of the hushbox command. */
/// <reference lib="esnext.disposable" preserve="true" />
import { spawn, type ChildProcess } from 'node:child_process';
import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { HushboxError, toFlags, type CommandOptions } from './options.js';

const MAX_OUTPUT_BYTES = 64 << 20;
const MAX_NOTICES = 1000;

export type Reason = 'exited' | 'signal' | 'timeout' | 'memory' | 'refused';

export interface Chunk {
  stream: 'stdout' | 'stderr';
  data: Uint8Array;
}

type Report = { message: string } & (
  | { event: 'notice' | 'warning' }
  | { event: 'error'; code: string }
  | { event: 'ended'; exit_code: number; reason: Reason }
);

const text = (bytes: Uint8Array) => new TextDecoder('utf-8', { ignoreBOM: true }).decode(bytes);

/** How a command ended. `notices` are hushbox's own messages, such as a refused destination. */
export class Result {
  // Private, so that logging a result shows no variable that the command printed.
  readonly #stdout: Uint8Array;
  readonly #stderr: Uint8Array;

  constructor(readonly exitCode: number, readonly reason: Reason, readonly notices: string[], stdout: Uint8Array,
    stderr: Uint8Array) {
    this.#stdout = stdout;
    this.#stderr = stderr;
  }

  get stdout(): string { return text(this.#stdout); }
  get stderr(): string { return text(this.#stderr); }
  get stdoutBytes(): Uint8Array { return this.#stdout; }
  get stderrBytes(): Uint8Array { return this.#stderr; }

  /** Throws unless the command succeeded. */
  check(): this {
    if (this.exitCode)
      throw new HushboxError([`the command ended with status ${this.exitCode}`, ...this.notices].join('; '), 'command');
    return this;
  }
}

/** A command that runs. Iterate for its output. Disposing of it kills it. */
export class Process implements AsyncIterable<Chunk>, AsyncDisposable {
  readonly #child: ChildProcess;
  readonly #sockets: Record<'stdin' | 'stdout' | 'stderr' | 'report' | 'values', Socket>;
  readonly #chunks: Readable;
  readonly #closed: Promise<void>;
  readonly #maxOutput: number;
  readonly #notices: string[] = [];
  #failure?: unknown;
  #ending?: [number, Reason];
  #result?: Promise<Result>;

  /** @internal Without `input`, stdin stays open. */
  constructor(words: string[], operands: readonly string[], options: CommandOptions, moreValues = '') {
    const { input, maxOutput = MAX_OUTPUT_BYTES, signal, ...rest } = options;
    const { flags, values } = toFlags(rest);
    const program = process.env.HUSHBOX_BIN || 'hushbox';
    const own = ['--report-fd=3', ...(values || moreValues ? ['--values-fd=4'] : [])];
    const unavailable = (why = 'too many open files') =>
      new HushboxError(`cannot run ${program}: ${why}; install hushbox, or set HUSHBOX_BIN`, 'unavailable');

    signal?.throwIfAborted();
    this.#maxOutput = maxOutput;
    // A program that survives Ctrl-C is to keep its sandboxes.
    this.#child = spawn(program, [...words, ...own, ...flags, '--', ...operands],
      { stdio: Array(5).fill('pipe'), detached: words.includes('--hold') });
    this.#child.on('error', (error: NodeJS.ErrnoException) => (this.#failure ??= unavailable(error.code)));
    if (!this.#child.stdio) throw unavailable();

    const [stdin, stdout, stderr, report, valueSocket] = this.#child.stdio as [Socket, Socket, Socket, Socket, Socket];
    this.#sockets = { stdin, stdout, stderr, report, values: valueSocket };
    // A socket fails only when hushbox has ended, and its report says why.
    for (const socket of Object.values(this.#sockets)) socket.on('error', () => {});
    valueSocket.end(moreValues + values);
    createInterface(report).on('line', (line) => this.#hear(JSON.parse(line))).on('error', () => {});

    this.#chunks = new Readable({ objectMode: true, read: () => [stdout, stderr].forEach((each) => each.resume()) });
    for (const stream of ['stdout', 'stderr'] as const)
      this.#sockets[stream].on('data', (data) => this.#chunks.push({ stream, data }) || this.#sockets[stream].pause());

    const abort = () => this.#abandon(signal?.reason);
    signal?.addEventListener('abort', abort);
    this.#closed = new Promise((resolve) => this.#child.on('close', (status, signalName) => {
      signal?.removeEventListener('abort', abort);
      if (signalName && this.#child.killed) this.#ending ??= [128 + constants.signals[signalName], 'signal'];
      const lost = `hushbox ended with ${signalName ?? status} and no report; try 'hushbox doctor'`;
      if (!this.#ending && status !== 0) this.#failure ??= new HushboxError(lost);
      this.#chunks.push(null);
      resolve();
    }));

    if (typeof input === 'string' || input instanceof Uint8Array) {
      stdin.end(input);
    } else if (input) {
      const source = Readable.from(input).on('error', (error) => this.#abandon(error));
      source.pipe(stdin).on('close', () => source.destroy());
    }
  }

  #hear(report: Report): void {
    if (report.event === 'error') this.#failure ??= new HushboxError(report.message, report.code);
    else if (report.message && this.#notices.length < MAX_NOTICES) this.#notices.push(report.message);
    if (report.event === 'warning') process.emitWarning(report.message, 'HushboxWarning');
    if (report.event === 'ended') this.#ending = [report.exit_code, report.reason];
  }

  #abandon(failure?: unknown): void {
    this.#failure ??= failure;
    this.kill('SIGKILL');
    for (const socket of Object.values(this.#sockets)) socket.destroy();
  }

  /** @internal Whether it keeps the event loop alive. */
  keepAlive(isOn: boolean): void {
    for (const handle of [this.#child, ...Object.values(this.#sockets)]) handle[isOn ? 'ref' : 'unref']();
  }

  /** Leaving the loop early does not end the command. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk, void> {
    yield* this.#chunks.iterator({ destroyOnReturn: false });
    if (this.#failure) throw this.#failure;
  }

  /** Waits as a pipe does, and rejects once the command has gone. */
  write(data: string | Uint8Array): Promise<void> {
    return new Promise((resolve, reject) =>
      this.#sockets.stdin.write(data, (error) => (error ? reject(error) : resolve())));
  }

  endInput(): void {
    this.#sockets.stdin.end();
  }

  kill(signal: `SIG${string}` = 'SIGTERM'): void {
    if (this.#child.pid) this.#child.kill(signal as NodeJS.Signals);
  }

  /** The result has the output that iterating has not taken. */
  wait(): Promise<Result> {
    return (this.#result ??= this.#collect().finally(() => this.close()));
  }

  async #collect(): Promise<Result> {
    const kept = { stdout: [] as Uint8Array[], stderr: [] as Uint8Array[] };
    let size = 0;
    for await (const { stream, data } of this) {
      if ((size += data.length) > this.#maxOutput)
        throw new HushboxError(`output is over ${this.#maxOutput} bytes; raise maxOutput, or iterate`, 'too_large');
      kept[stream].push(data);
    }
    const [exitCode, reason] = this.#ending ?? [0, 'exited'];
    return new Result(exitCode, reason, this.#notices, Buffer.concat(kept.stdout), Buffer.concat(kept.stderr));
  }

  async close(): Promise<void> {
    this.#abandon();
    await this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
