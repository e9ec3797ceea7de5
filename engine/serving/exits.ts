import { FatalError } from '../errors.ts';
import { HOPELESS_STATUSES, type JobProcess } from '../launchers/launcher.ts';

export type LoggedProcess = JobProcess & { words(bytes: number): Promise<string> };

/** What the learner says before an exit that every try would repeat. torchrun's status is 1 whatever the cause. */
const HOPELESS_WORDS = /(cannot load the model in|out of memory; use shorter).*/;
/** The other ranks' tracebacks and torchrun's report follow the cause. */
const REPORT_BYTES = 2 ** 18;

/** One host's failure ends the learner on the others too, and any of them may be the first to exit. */
export async function describeExit(ended: LoggedProcess, status: number, all: LoggedProcess[]): Promise<Error> {
  const message = ({ log }: LoggedProcess, words: string) =>
    `The process ${ended.name} ended with status ${status}; see ${log}\n${words}`.trim();
  for (const each of all) {
    const [cause] = HOPELESS_WORDS.exec(await each.words(REPORT_BYTES)) ?? [];
    if (cause) return new FatalError(message(each, cause));
  }
  const Failure = HOPELESS_STATUSES.includes(status) ? FatalError : Error;
  return new Failure(message(ended, await ended.words(1500)));
}
