/** Options, and how they become a command line. */

/** hushbox failed or refused. `code` is a stable word, such as invalid, not_found, exists or not_running. */
export class HushboxError extends Error {
  override name = 'HushboxError';

  constructor(message: string, readonly code = 'failed') {
    super(message);
  }
}

/** A string is a line for sh. */
export type Command = string | readonly string[];
export type Input = string | Uint8Array | Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;
export type Values = Readonly<Record<string, string>>;
type Many = string | readonly string[];

/** The long flags, in camel case. An array repeats a flag, and an object gives it each KEY=VALUE. */
export interface Options {
  /** `{ 'NAME@HOST': value }`; or only 'NAME@HOST', for a value from this program's environment. */
  secret?: Many | Values;
  /** `{ NAME: value }`, or only names. */
  mountSecret?: Many | Values;
  /** `{ NAME: value }`, or only names. */
  env?: Many | Values;
  /** `{ 'OWNER/REPO': token }`; or only 'OWNER/REPO', for the token of this program's environment or of gh. */
  github?: Many | Values;
  gitPush?: Many;
  /** 'FILE@HOST' */
  login?: Many;
  sshAgent?: Many;
  signCommits?: boolean;
  onForeign?: 'block' | 'pass';
  allow?: Many;
  passthrough?: Many;
  deny?: Many;
  image?: string;
  /** No folder is shared without this. */
  workspace?: string;
  workdir?: string;
  user?: string;
  /** Seconds, or text such as '5m'. */
  timeout?: number | string;
  detach?: boolean;
  /** Ends the call, and its command. */
  signal?: AbortSignal;
  [flag: string]: unknown;
}

export interface CommandOptions extends Options {
  input?: Input;
  /** The most bytes of output that a result may hold; 64 MiB by default. */
  maxOutput?: number;
}

const TAKE_VALUES = ['env', 'secret', 'mount-secret'];
const nameIn = (text: string) => text.split('@', 1)[0] ?? '';

/** @internal */
export function entry(name: string, value: unknown): string {
  if (name.includes('=') || typeof value !== 'string' || (name + value).includes('\0'))
    throw new HushboxError("a secret or variable needs a name without '=', and a string without NUL", 'invalid');
  return `${name}=${value}\0`;
}

/** @internal The long flags, and what is to go on --values-fd. */
export function toFlags(options: Options): { flags: string[]; values: string } {
  const flags = [];
  let values = '';
  for (const [key, given] of Object.entries(options)) {
    if (given === undefined || given === null) continue;
    const flag = key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
    const takesValues = TAKE_VALUES.includes(flag);
    let items: string[];
    if (typeof given !== 'object' || Array.isArray(given)) {
      items = [given].flat().map(String);
    } else if (Symbol.iterator in given || given instanceof URL) {
      // These have no entries of their own, so a rule in one would be dropped without a word.
      throw new HushboxError(`give ${key} a string, an array or a plain object`, 'invalid');
    } else if (flag === 'github') {
      const tokens = new Set(Object.values(given).map((token) => entry('GITHUB_TOKEN', token)));
      if (tokens.size > 1)
        throw new HushboxError('a sandbox has one GitHub token; give each repository the same', 'invalid');
      values += [...tokens].join('');
      items = Object.keys(given);
    } else {
      const pairs = Object.entries(given);
      if (takesValues) values += pairs.map(([name, value]) => entry(nameIn(name), value)).join('');
      items = pairs.map(([name, value]) => (takesValues ? name : `${name}=${value}`));
    }
    if (takesValues && items.some((item) => nameIn(item).includes('=')))
      throw new HushboxError(`NAME=VALUE would show on a command line; give ${key} an object`, 'invalid');
    flags.push(...items.map((item) => `--${flag}=${item}`));
  }
  return { flags, values };
}
