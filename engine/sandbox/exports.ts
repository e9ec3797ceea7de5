import type { Env } from '../tasks/task.ts';
import { shellQuote } from '../text.ts';

/** A script that takes on the variables that `packed` carries, and becomes its arguments. No command line shows them. */
export const WITH_VARIABLES = 'eval "unset TMAX_VARIABLES; export $TMAX_VARIABLES"; exec "$@"';

export const isVariableName = (name: string): boolean => /^[a-z_]\w*$/i.test(name);

/** All variables as one, so that those such as PATH and LD_PRELOAD do nothing to the programs that pass them on. */
export const packed = (env: Env): Env => ({
  TMAX_VARIABLES: Object.entries(env)
    .filter(([name]) => isVariableName(name))
    .map(([name, value]) => shellQuote(`${name}=${value}`))
    .join(' '),
});
