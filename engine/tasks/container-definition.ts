import { posix } from 'node:path';
import { UsageError } from '../errors.ts';
import { isWithin, type TaskFile, textFile } from './files.ts';

/** Without the `m` flag, for which a carriage return would end a line too. */
const SECTION =
  /(?<=^|\n)[ \t]*%(post|files|environment|startscript|runscript|setup|pre|test|labels|help|arguments|app[a-z]+)\b([^\n]*)/;
/** Apptainer runs these on the host. */
const ON_THE_HOST = ['setup', 'pre'];
const ASSIGNMENT = /^(?:export\s+)?([A-Za-z_]\w*=(?:"[^"`\\]*"|'[^'\\]*'|[^\s"'`;&|\\]*))(?:\s+#.*)?$/;
const PLAIN_PATH = /^[\w./+@=,-]+$/;
const START_SCRIPT = '/usr/local/lib/task-start.sh';

/** What an Apptainer definition builds, as the parts of a Dockerfile. */
export interface Conversion {
  image: string;
  instructions: string[];
  /** What the instructions copy, by path in the build context. */
  context: TaskFile[];
  /** The command that does what Apptainer does when an instance starts. */
  start?: string;
}

/** `files` are the task's own, and the only ones that `%files` can name. */
export function convertDefinition(text: string, files: TaskFile[]): Conversion {
  const [header = '', ...rest] = text.split(SECTION);
  const sections = new Map<string, string>();
  let shell = '/bin/sh';
  for (let at = 0; at < rest.length; at += 3) {
    const [name = '', options = '', body = ''] = rest.slice(at, at + 3);
    if (ON_THE_HOST.includes(name) && linesOf(body).length > 0)
      throw new UsageError(`container.def has a %${name} section, which would run on the host`);
    if (name === 'post') shell = /^\s*-c\s+([\w/]+)/.exec(options)?.[1] ?? shell;
    sections.set(name, (sections.get(name) ?? '') + body);
  }

  const copies = linesOf(sections.get('files')).map((line) => copyOf(line, files));
  const environment = linesOf(sections.get('environment'));
  const variables = environment.flatMap((line) => (line.includes('$(') ? [] : (ASSIGNMENT.exec(line)?.[1] ?? [])));
  const starts = variables.length < environment.length || linesOf(sections.get('startscript')).length > 0;
  const startScript = `${sections.get('environment') ?? ''}\n${sections.get('startscript') ?? ''}`;
  return {
    image: imageOf(header),
    instructions: [
      ...copies.map(({ instruction }) => instruction),
      'COPY post.sh /.post.sh',
      `RUN cd / && DEBIAN_FRONTEND=noninteractive ${shell} -e /.post.sh && rm /.post.sh`,
      ...variables.map((assignment) => `ENV ${assignment}`),
      ...(starts ? [`COPY start.sh ${START_SCRIPT}`] : []),
    ],
    context: [
      ...new Set(copies.flatMap(({ copied }) => copied)),
      textFile('post.sh', sections.get('post') ?? ''),
      ...(starts ? [textFile('start.sh', startScript)] : []),
    ],
    // A start script may never return, so the agent waits for it only a little.
    start: starts
      ? `sh ${START_SCRIPT} </dev/null >/dev/null 2>&1 & timeout 5 tail -s 0.1 --pid=$! -f /dev/null; true`
      : undefined,
  };
}

const linesOf = (body = '') =>
  body
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith('#'));

function imageOf(header: string): string {
  const [bootstrap, from = ''] = ['bootstrap', 'from'].map(
    (key) => new RegExp(`^[ \\t]*${key}[ \\t]*:[ \\t]*(\\S+)`, 'im').exec(header)?.[1],
  );
  // Endless Terminals builds on a local copy of a public image, and names it ./ubuntu_22.04.sif.
  const [, name, tag] = /^([a-z]+)_(\d[\d.]*)\.sif$/.exec(posix.basename(from)) ?? [];
  if (bootstrap === 'localimage' && name) return `${name}:${tag}`;
  if (bootstrap === 'docker' && /^[\w./:@-]+$/.test(from)) return from.replace('docker://', '');
  throw new UsageError('container.def must start from a Docker image, with "Bootstrap: docker" and "From: IMAGE"');
}

function copyOf(line: string, files: TaskFile[]) {
  const [source = '', destination = source] = line.split(/\s+/);
  // TMax writes the path that the fixture had on the machine that made it.
  const path = posix.normalize(source.replace(/^.*?\/fixtures\//, 'fixtures/')).replace(/\/$/, '');
  const copied = isWithin(path, 'fixtures') ? files.filter((file) => isWithin(file.path, path)) : [];
  if (copied.length === 0) throw new UsageError(`container.def copies ${source}, which is not in the task's fixtures/`);
  if (![path, destination].every((word) => PLAIN_PATH.test(word)))
    throw new UsageError(`container.def copies to or from a path with special characters: ${line}`);
  return { instruction: `COPY ${path} ${posix.join('/', destination)}`, copied };
}
