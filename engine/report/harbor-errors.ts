import type { UngradedCause } from '../agent/outcome.ts';
import { lookup } from '../collections.ts';

/** Harbor's exceptions that mean the same as one of our causes. Any other is only respelt. */
const CAUSES: Record<string, UngradedCause> = {
  RewardFileNotFoundError: 'no_reward',
  RewardFileEmptyError: 'no_reward',
  VerifierOutputParseError: 'bad_reward',
};

/** `VerifierTimeoutError` gives `verifier_timeout`. */
export const causeFor = (exception: string): UngradedCause =>
  lookup(CAUSES, exception) ??
  (exception
    .replace(/(?<=.)Error$/, '')
    .replace(/(?<=[a-z\d])(?=[A-Z])/g, '_')
    .toLowerCase() as UngradedCause);

export const exceptionFor = (cause: UngradedCause): string =>
  Object.keys(CAUSES).find((exception) => CAUSES[exception] === cause) ??
  `${cause.replace(/(?:^|_)(.)/g, (_, letter: string) => letter.toUpperCase())}Error`;
