import { parseTags } from '../agent/command-tags.ts';
import { type Message, parseObject } from '../models/model.ts';

/** The kinds are TMax's. A program that is not here is `other`. */
const PROGRAMS = {
  shell_nav: 'cd pwd ls tree find locate which whereis type pushd popd realpath du df',
  file_read: 'cat head tail less more stat file wc xxd hexdump od strings nl readlink',
  file_write: 'tee truncate dd',
  file_manip: 'cp mv rm mkdir rmdir touch ln rsync install mktemp patch',
  text_proc: 'grep egrep fgrep rg sed awk gawk cut sort uniq tr paste join comm jq yq xargs column iconv base64',
  archive: 'tar zip unzip gzip gunzip zcat bzip2 bunzip2 xz unxz zstd 7z cpio ar',
  perm: 'chmod chown chgrp umask setfacl getfacl useradd usermod groupadd passwd su',
  code_run:
    'python node ruby perl php java javac go cargo rustc gcc g++ cc clang make cmake bash sh Rscript julia gdb npx',
  pkg_install: 'apt apt-get dpkg apk yum dnf pip conda mamba uv npm yarn gem',
  service: 'systemctl service supervisorctl nginx crontab ps pgrep kill pkill killall docker redis-server',
  db: 'sqlite psql mysql mariadb mongo mongosh redis-cli duckdb pg_dump',
  net: 'curl wget nc ncat socat ssh scp ping ss netstat ip dig nslookup tcpdump',
  env_var: 'export unset env printenv source . set',
  verify: 'test [ [[ diff cmp pytest md5sum sha256sum sha1sum',
};
export type CommandKind = keyof typeof PROGRAMS | 'code_write' | 'other';

const KINDS = new Map(
  Object.entries(PROGRAMS).flatMap(([kind, names]) => names.split(' ').map((name) => [name, kind as CommandKind])),
);
/** Words that come before the program. */
const PRELUDE = /^(sudo|time|timeout|nohup|nice|exec|if|then|elif|else|while|until|do|[!{]|\w+=.*|-.*|\d+[smh]?)$/;
const NO_PROGRAM = /^(for|done|fi|case|esac|\})$/;
const WRITERS = ['cat', 'echo', 'printf', 'tee'];
const SOURCE_FILE = /\.(py|sh|js|mjs|ts|c|h|cc|cpp|hpp|rs|go|rb|pl|java|R|jl)$/;

const TOKEN = /#[^\n]*|\d?>&\d|<<<|<<-?|[&\d]?>>?|[;&|()\n]|(?:'[^']*'?|"(?:[^"\\]|\\.)*"?|\\.|[^\s;&|()<>'"\\])+/gs;

/** The words of each simple command. Unlike a plain split, it takes no quoted text or here-document for commands. */
function simpleCommands(script: string): string[][] {
  const commands: string[][] = [[]];
  const delimiters: string[] = [];
  const text = script.replaceAll('\\\n', ' ');
  const tokens = new RegExp(TOKEN);
  for (let match = tokens.exec(text); match; match = tokens.exec(text)) {
    const [token] = match;
    const words = commands.at(-1) as string[];
    const word = token.replace(/['"\\]/g, '');
    if (/^<<-?$/.test(words.at(-1) ?? '')) delimiters.push(word);
    if (/^[;&|()\n]$/.test(token)) commands.push([]);
    else if (!token.startsWith('#')) words.push(word);
    while (token === '\n' && delimiters.length > 0 && tokens.lastIndex < text.length) {
      const end = text.indexOf('\n', tokens.lastIndex) + 1 || text.length;
      if (text.slice(tokens.lastIndex, end).trim() === delimiters[0]) delimiters.shift();
      tokens.lastIndex = end;
    }
  }
  return commands;
}

export function commandKinds(script: string): CommandKind[] {
  return simpleCommands(script).flatMap((words) => {
    const start = words.findIndex((word) => !PRELUDE.test(word));
    const [path, ...rest] = start < 0 ? [] : words.slice(start);
    if (path === undefined || NO_PROGRAM.test(path)) return [];
    const program = path.slice(path.lastIndexOf('/') + 1);
    const targets = rest.filter(
      (word, at) => (program === 'tee' || /^1?>>?$/.test(rest[at - 1] ?? '')) && word !== '/dev/null',
    );
    if (WRITERS.includes(program) && targets.length > 0)
      return targets.some((target) => SOURCE_FILE.test(target)) ? 'code_write' : 'file_write';
    // python3.11 is python, and `python -m pip` is pip.
    const kindOf = (name = '') => KINDS.get(name) ?? KINDS.get(name.replace(/(?<=[a-z])\d[\d.]{0,5}$/, ''));
    return (rest[0] === '-m' && kindOf(rest[1])) || kindOf(program) || (path.includes('/') ? 'code_run' : 'other');
  });
}

/** What the model sent to the shell, under either built-in harness. */
export const scriptsOf = (messages: Message[]): string[] =>
  messages.flatMap((message) => {
    if (message.role !== 'assistant') return [];
    const sent = message.tool_calls?.map((call) => parseObject(call.function.arguments).command);
    return (sent ?? [parseTags(message.content).command]).filter((script) => typeof script === 'string');
  });
