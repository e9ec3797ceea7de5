import { DockerfileParser, From, ModifiableInstruction } from 'dockerfile-ast';
import { interpolate } from '../tasks/compose-values.ts';
import type { Env } from '../tasks/task.ts';

export interface BuildNeeds {
  /** The images that it starts from or copies from, as far as they can be told before the build. */
  images: { name: string; platform?: string }[];
  /** The image that a `# syntax=` line names. */
  frontend?: string;
  /** Whether Docker's classic builder would reject it, or silently build something else. */
  buildkit: boolean;
  here_documents: boolean;
  host_network: boolean;
}

const CLASSIC_FLAGS = /^(from|chown|platform|interval|timeout|start-period|retries)$/;

export function buildNeeds(text: string, args: Env = {}): BuildNeeds {
  const dockerfile = DockerfileParser.parse(text);
  const variables: Env = {};
  /** Empty if it takes more than the file and the arguments to work out. */
  const expand = (word: string) => {
    try {
      const strict = word.replace(/\$\{(\w+)\}|\$(\w+)/g, '$${$1$2:?}');
      return interpolate(strict.replace(/["']/g, ''), variables, (name) => {
        throw new Error(`${name} is not known`);
      });
    } catch {
      return '';
    }
  };
  for (const declaration of dockerfile.getInitialARGs().flatMap((arg) => arg.getArguments())) {
    const [name = '', value = ''] = declaration.getValue().split(/=(.*)/s);
    variables[name] = args[name] ?? expand(value);
  }

  const stages = dockerfile.getFROMs().map((from) => from.getBuildStage()?.toLowerCase());
  const isImage = (name: string, earlier = stages) =>
    !/^(scratch|\d*)$/.test(name) && !earlier.includes(name.toLowerCase());
  const instructions = dockerfile.getInstructions().filter((each) => each instanceof ModifiableInstruction);
  const flags = instructions.flatMap((each) => each.getFlags());
  const platformOf = (from: From) => expand(from.getFlags()[0]?.getValue() ?? '') || undefined;
  const bases = dockerfile
    .getFROMs()
    .map((from) => ({ name: expand(from.getImage() ?? ''), platform: platformOf(from) }));
  const copied = flags.map((flag) => /(?:^|[=,])from=([^,]+)/.exec(`${flag.getName()}=${flag.getValue()}`)?.[1] ?? '');
  const used = [
    ...bases.filter(({ name }, index) => isImage(name, stages.slice(0, index))),
    ...copied.map(expand).flatMap((name) => (isImage(name) ? { name } : [])),
  ];

  // The parser gives a here-document's lines to its instruction, so one spans more than its continued first line.
  const here_documents = instructions.some(
    (each) =>
      !(each instanceof From) && /<</.test(each.getTextContent()) && /[^\\\s][ \t]*\n/.test(withoutComments(each)),
  );
  const buildkit =
    here_documents ||
    flags.some((flag) => !CLASSIC_FLAGS.test(flag.getName())) ||
    /\$\{?(TARGET|BUILD)(PLATFORM|OS|ARCH|VARIANT)\b/.test(text);
  const syntax = buildkit ? /^(?:#\s*\w+\s*=.*\n)*?#\s*syntax\s*=\s*(\S+)/i.exec(text)?.[1] : undefined;
  return {
    images: used,
    frontend: syntax,
    buildkit,
    here_documents,
    host_network: flags.some((flag) => flag.getName() === 'network' && flag.getValue()?.includes('host')),
  };
}

export function checkNetwork({ host_network }: BuildNeeds, dockerfile: string, build_network: string): void {
  if (host_network && build_network !== 'host')
    throw new Error(`${dockerfile} has RUN --network=host, and sandbox.build_network is not host`);
}

const withoutComments = (instruction: ModifiableInstruction) =>
  instruction.getTextContent().replace(/^[ \t]*#.*\n/gm, '');
