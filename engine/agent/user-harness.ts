import pLimit from 'p-limit';
import { FatalError, messageOf } from '../errors.ts';
import { importDefault, type UserModule } from '../recipe/user-module.ts';
import type { Harness } from './harness.ts';

export async function importHarness(module: UserModule): Promise<Harness> {
  const harness = await importDefault<Harness | undefined>(module, 'harness');
  if (typeof harness?.open !== 'function' || typeof harness.respond !== 'function') {
    throw new FatalError('The default export of a harness module must be an object with open and respond methods.');
  }
  return guarded(harness);
}

/** A bug in a user's harness stops the stage with its name on it, and never becomes a score. */
function guarded(harness: Harness): Harness {
  const blame = (error: unknown): never => {
    throw new FatalError(`The harness module failed: ${messageOf(error)}`);
  };
  return {
    tools: harness.tools,
    demonstrate: harness.demonstrate?.bind(harness),
    open(instruction) {
      try {
        return [...harness.open(instruction)];
      } catch (error) {
        return blame(error);
      }
    },
    async respond(reply, terminal) {
      // The module may catch what the terminal throws, but an outage must still end the episode.
      let broken: unknown;
      // The shell takes one command at a time, even from a module that sends several at once.
      const oneAtATime = pLimit(1);
      const run = (command: string) =>
        oneAtATime(() => terminal.run(String(command))).catch((error) => {
          broken = error;
          throw error;
        });
      const [result] = await Promise.allSettled([(async () => harness.respond(reply, { run }))()]);
      if (broken) throw broken;
      if (result.status === 'rejected') return blame(result.reason);
      const turn = result.value;
      const isTurn = Array.isArray(turn?.messages) && ['act', 'submit', 'format_error'].includes(turn.kind);
      return isTurn ? turn : blame('respond must return { kind: "act" | "submit" | "format_error", messages }');
    },
  };
}
